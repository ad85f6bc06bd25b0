import pytest

from tests.mcp_servers.stage import Stage


@pytest.fixture
def stage(tmp_path, workspace):
    return Stage(tmp_path, workspace)
