import pytest

from tests.mcp_servers.stage import Stage
from tests.models.conftest import pytest_configure  # noqa: F401 (litellm is used here too)


@pytest.fixture
def stage(tmp_path, workspace):
    return Stage(tmp_path, workspace)
