import pytest

from runtime.schemas import events as ev
from tests.environments.conftest import bubblewrap, docker, image, local, rootfs, server, settings, singularity, swerex
from tests.program import call, sh

__all__ = ["bubblewrap", "docker", "image", "local", "rootfs", "server", "settings", "singularity", "swerex"]
HIDDEN = "\n[Some ignored paths have matches, as in src/out/. Name one to search it.]"
MOVE = "*** Begin Patch\n*** Update File: src/new/c.py\n*** Move to: lib/d.py\n+y=5\n*** End Patch"


@pytest.mark.anyio
async def test_the_tools_give_the_same_results_in_every_environment(bench, settings):
    _, *outcomes = await bench(
        sh(r"mkdir -p src/out; echo out/ > .gitignore; echo x=1 > src/out/b.py; printf 'x=1\r\n' > 'src/é a.py'"),
        call("edit_file", path="src/é a.py", old="x=1\n", new="x=2\ny=3\n"),
        call("write_file", path="src/new/c.py", content="x=4\n"),
        call("read_file", path="src/é a.py"),
        call("grep", pattern="^x=[0-9]$", path="src"),
        call("glob", pattern="*.py"),
        call("bash", command="wc -c < 'src/é a.py'", background=True),
        call("job", id=7, action="wait"),
        call("read_file", path="src"),
        call("apply_patch", patch=MOVE),
        call("grep", pattern="x=[14]", files_only=True),
        environment=settings,
    )
    assert bench.logged(ev.FactsObserved)[1].facts.paths == {"src/é a.py": (f"{bench.workspace}/src/é a.py",)}
    assert [outcome.output or outcome.error for outcome in outcomes] == [
        "Edited src/é a.py, at line 1.",
        "Created src/new/c.py.",
        "1\tx=2\n2\ty=3",
        "src/new/c.py:1:x=4\nsrc/é a.py:1:x=2" + HIDDEN,
        "src/new/c.py\nsrc/é a.py" + HIDDEN,
        "Started job 7.",
        "Job 7 exited with code 0. New output:\n10\n",
        "src is a folder. `glob` lists files.",
        "Success. Updated the following files:\nM lib/d.py",
        "lib/d.py" + HIDDEN,
    ]
