"""Snapshots of a workspace inside an image, with podman and BusyBox."""

import json

import pytest

from tests.environments.conftest import docker, image, local, rootfs  # noqa: F401
from tests.environments.places import containers_of
from tests.program import call
from tests.travel.ground import carry_on, events_of, git, heard, look, play, put, runtime, texts

STEPS = (
    "$ echo one > a; mkdir -p 'd e' out; printf '\\0\\377' > 'd e/b\nin'; ln -s a link; ln a twin; chmod +x a;"
    " echo out/ > .gitignore; echo x > out/x",
    "$ echo two >> a; rm from-image.txt; ln -s /etc etc",
    call("write_file", path="c", content="three\n"),
)


@pytest.mark.slow
def test_a_run_in_an_image_has_a_diff_a_patch_blame_bisect_and_forks(docker, workspace, tmp_path, home):  # noqa: F811
    put(workspace, {"mine": "on this machine"})
    run = play(workspace, *STEPS, "done", environment=docker | {"workdir": "/testbed"})
    assert not [event.error for event in events_of(run) if getattr(event, "error", "")]
    assert "Left out: out/" in runtime("export", run, "-o", tmp_path / "a.patch")
    put(start := tmp_path / "start", {"from-image.txt": "from the image\n"})
    git(start, "apply", tmp_path / "a.patch")
    assert look(start) == {
        ".gitignore": (b"out/\n", False), "a": (b"one\ntwo\n", True), "twin": (b"one\ntwo\n", True), "link": "a",
        "d e/b\nin": (b"\0\xff", False), "c": (b"three\n", False), "etc": "/etc",
    }  # fmt: skip
    assert [row["step"] for row in json.loads(runtime("blame", run, "a", "--json"))] == [1, 2]
    runtime("fork", run, "--into", tmp_path / "copy")
    assert look(tmp_path / "copy") == look(start)

    assert json.loads(runtime("bisect", run, "--json", "--", "test -e /testbed/from-image.txt"))["step"] == 2
    assert [folder.name for folder in home.glob("containers/*")] == [run] and containers_of(run) == ["exited"]
    assert "inside its image" in runtime("rewind", run, "--yes", code=2)
    assert texts(workspace) == {"mine": "on this machine"}


@pytest.mark.slow
def test_a_fork_goes_on_in_a_new_container_with_the_files_of_its_step(docker, workspace):  # noqa: F811
    steps = "$ echo one > a; rm from-image.txt", "$ echo two >> a; cat a; ls", "done"
    fork = runtime("fork", play(workspace, *steps, environment=docker | {"workdir": "/testbed"}), "--step", 1).strip()
    carry_on(fork)
    assert heard(fork)[-2].strip().endswith("one\ntwo\na") and "new container" in " ".join(heard(fork))
