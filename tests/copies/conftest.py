import pytest

from tests.in_process import cli  # noqa: F401


@pytest.fixture(autouse=True)
def own_git_settings(monkeypatch, tmp_path):
    (tmp_path / "gitconfig").write_text("[user]\nname = T\nemail = t@example.org\n[init]\ndefaultBranch = main\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
