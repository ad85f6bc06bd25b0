import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "examples", max_examples=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("examples")


@pytest.fixture(autouse=True)
def keep_out_of_the_users_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("RUNTIME_CONFIG", str(tmp_path / "config.toml"))
    monkeypatch.chdir(tmp_path)
