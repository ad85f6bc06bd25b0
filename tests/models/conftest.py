import pytest

from tests.models.runs import ROUTES, Runs


@pytest.fixture
def runs(workspace):
    return Runs(workspace)


@pytest.fixture(params=ROUTES)
def route(request):
    """The model settings for each transport and API in turn."""
    return ROUTES[request.param]


def pytest_configure(config):
    """litellm silences these as it is imported, but pytest resets the filters for each test."""
    for text in "`ReadOnly` qualifier", "attribute on the instance is deprecated":
        config.addinivalue_line("filterwarnings", f"ignore:.*{text}")
