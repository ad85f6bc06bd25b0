"""The copy of an image's workspace, once its run has been killed."""

import subprocess
import sys
from contextlib import closing

from runtime.adapters.snapshots.leftovers import LockedFolder
from tests.travel.ground import play, runtime

KILLED = """
import os, pathlib, sys
from runtime.adapters.snapshots.leftovers import LockedFolder
(folder := LockedFolder(pathlib.Path(sys.argv[1]))).open()
(folder.path / "file").touch()
os.kill(os.getpid(), 9)
"""


def test_the_next_copy_or_rm_deletes_a_killed_runs_copy_and_no_live_one(home, workspace):
    def leave_one():
        assert subprocess.run([sys.executable, "-c", KILLED, home / "mirrors"]).returncode == -9

    leave_one()
    with closing(LockedFolder(home / "mirrors")) as live:
        live.open()
        assert list(home.glob("mirrors/*")) == [live.path]
        leave_one()
        runtime("rm", play(workspace, "done"))
        assert list(home.glob("mirrors/*")) == [live.path]
    assert not list(home.glob("mirrors/*"))
