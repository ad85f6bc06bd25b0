"""Each log in runs/ is a test of the desk as it is today. Their replies were scripted, and no model wrote them."""

import desk
import pytest
from shop import SqliteShop


@pytest.fixture
def runtime_agent():
    return desk.agent


@pytest.fixture
def runtime_deps():
    return SqliteShop(":memory:")


@pytest.fixture
def runtime_tools():
    return "live"
