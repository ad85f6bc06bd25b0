import pytest


@pytest.fixture(autouse=True)
def empty_home(home, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.delenv("RUNTIME_AGENTS_DIR")


@pytest.fixture
def put(workspace):
    def write(name, text):
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text(text, encoding="utf-8")

    return write
