import pytest

from tests.models.runs import ROUTES, Runs


@pytest.fixture
def runs(workspace):
    return Runs(workspace)


@pytest.fixture(params=ROUTES)
def route(request):
    """The model settings for each transport and API in turn."""
    return ROUTES[request.param]
