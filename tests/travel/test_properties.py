"""Random trees and random changes, with real git."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime import Agent
from runtime.adapters.tools.tool import tool
from tests.program import call
from tests.travel import ground
from tests.travel.ground import commit, git, look, put, runtime

NAMES = ["a", "b", "sp ace", "ü\n'\"", "-x*", os.fsdecode(b"\xff"), "git~1"]
paths = st.lists(st.sampled_from(NAMES), min_size=1, max_size=3).map("/".join)
contents = st.sampled_from([b"", b"one\n", b"two\n", b"a\r\nb\r\n", b"$Id$\n", b"\xef\xbb\xbfx"]) | st.binary(
    max_size=20
)
changes = st.tuples(st.sampled_from(["write", "write", "program", "link", "delete", "nest"]), paths, contents)
steps = st.lists(st.lists(changes, min_size=1, max_size=4), min_size=1, max_size=3)
OWN = {".gitignore": "*.own\nout/\n", ".gitattributes": "* text=auto ident\n", "k.own": "mine", "out/k": "mine too"}


def change(root, kind, name, content):
    path = root / name
    for above in reversed(path.parents[: len(Path(name).parts) - 1]):
        if above.is_symlink() or above.is_file():
            above.unlink()
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    if kind == "delete":
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "link":
        path.symlink_to(["../..", "out", "nowhere"][len(content) % 3])
    elif kind == "nest":
        put(path, {"inner": content})
        git(path, "init", "-q", "--template=")
    else:
        path.write_bytes(content)
        path.chmod(0o755 if kind == "program" else 0o644)


@pytest.mark.slow
@settings(max_examples=settings().max_examples // 8)
@given(st.lists(changes, max_size=6), steps, st.data())
def test_every_step_comes_back_and_nothing_of_the_users_is_touched(start, steps, data):
    with tempfile.TemporaryDirectory() as temporary, pytest.MonkeyPatch.context() as patch:
        base = Path(temporary).resolve()
        patch.setenv("RUNTIME_HOME", str(base / "home"))
        root = base / "deep" / "work"
        put(root, OWN)
        commit(root)
        for one in start:
            change(root, *one)
        states, repository = [look(root)], look(root / ".git")

        @tool("execute")
        def act(number: int) -> str:
            """Changes files."""
            for one in steps[number]:
                change(root, *one)
            states.append(look(root))
            return "done"

        replies = [call("act", number=number) for number in range(len(steps))]
        run = Agent(ground.settings(root, *replies, "done"), tools=[act]).run("go").id
        step = data.draw(st.integers(0, len(steps)))

        runtime("fork", run, "--step", step, "--into", base / "fork")
        held = {path: value for path, value in states[step].items() if path not in ("k.own", "out/k")}
        assert look(base / "fork") == held

        put(root, {"made later": "mine"})
        before = look(root)
        said = runtime("rewind", run, "--step", step, "--yes")
        # A repository that a step made stays, since no snapshot holds it, and it may stand where a file did.
        if "in the way" not in said:
            assert look(root) == states[step] | {"made later": (b"mine", False)}
        assert {name: look(root)[name] for name in [*OWN, "made later"]}.items() <= before.items()
        runtime("rewind", run, "--undo", "--yes")
        assert look(root) == before
        assert look(root / ".git") == repository
