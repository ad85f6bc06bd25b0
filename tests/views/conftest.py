import pytest

from tests.views.runs import eventful


@pytest.fixture
async def recording(workspace):
    return await eventful(workspace)
