import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from runtime.adapters.secrets.keys import PROVIDER_KEY
from runtime.cli.app import YOUNG_OBJECTS
from tests.loopback import sitecustomize
from tests.program import Program

gc.set_threshold(YOUNG_OBJECTS)
# The tests that start pytest in another folder would each build hypothesis's table of Unicode again.
os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(Path(__file__).parents[1] / ".hypothesis"))
settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("deep", max_examples=3000, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for another process."""
    return (yield) + 1


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Also run the tests that are marked slow.")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("needs --slow")


def pytest_collection_finish():
    gc.freeze()  # what has been imported is never garbage


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test sees the user's runs, settings, keys or providers."""
    for name in list(os.environ):
        if PROVIDER_KEY.fullmatch(name) or name == "RUNTIME_MODEL" or name.endswith(("_BASE_URL", "_API_BASE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("RUNTIME_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("RUNTIME_CONFIG", str(tmp_path / "settings" / "config.toml"))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))
    monkeypatch.setenv("RUNTIME_AGENTS_DIR", str(tmp_path / "agents"))
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    monkeypatch.setenv("LOOPBACK_ONLY", "1")
    monkeypatch.setenv("PYTHONPATH", str(Path(sitecustomize.__file__).parent))
    for name in "http", "https", "all", "no":
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.delenv(f"{name.upper()}_PROXY", raising=False)


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path.resolve() / "workspace"


@pytest.fixture
def cli(workspace, home):
    return Program(workspace, home)
