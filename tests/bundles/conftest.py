import shutil

import pytest

from tests.travel.ground import runtime


@pytest.fixture
def send(workspace, tmp_path, monkeypatch):
    """Exports a run, and imports it on another machine: a new home, with the workspace gone. Gives the new id."""

    def send(run, *flags):
        send.file = tmp_path / "sent.run.zip"
        send.said = runtime("export", run, "-o", send.file, *flags)
        shutil.rmtree(workspace)
        monkeypatch.setenv("RUNTIME_HOME", str(tmp_path / "other home"))
        return runtime("import", send.file).split()[-1]

    return send
