"""The space that snapshots take, and deleting runs."""

import errno
import json
import os
import random
import time
from pathlib import Path

import pytest

from runtime.adapters import disk
from runtime.adapters.snapshots import packs
from runtime.adapters.snapshots.store import GitStore
from tests.program import call
from tests.travel.ground import carry_on, git, play, put, runtime, stored, texts


def files(home):
    return {path: path.stat() for path in (home / "snapshots" / "objects").rglob("*") if path.is_file()}


def ids():
    return [run["id"] for run in json.loads(runtime("list", "--all", "--json"))]


def test_small_changes_to_a_large_file_take_little_space_across_sessions_and_each_comes_back(workspace, home):
    put(workspace, {"db": (content := random.Random(0).randbytes(300_000))})
    run = play(workspace, *["$ echo row >> db"] * 5, "first", "$ echo row >> db", "second")
    carry_on(run, "again")
    assert sum(found.st_size for found in files(home).values()) < 330_000
    runtime("rewind", run, "--step", 2, "--yes")
    assert (workspace / "db").read_bytes() == content + b"row\n" * 2


def test_rm_rewrites_only_the_packs_that_hold_something_of_the_run(workspace, home, tmp_path, monkeypatch):
    monkeypatch.setattr(packs, "PACK_BYTES", 10_000)
    put(workspace, {f"{number:02}": random.Random(number).randbytes(1000) for number in range(40)} | {"zz": "a key"})
    first = play(workspace, "$ rm zz", "done")
    second, before = play(workspace, "done"), files(home)
    runtime("rm", first)
    written = [found.st_size for path, found in files(home).items() if path not in before]
    assert sum(written) < 12_000 and "a key" not in stored(home)
    git(home, "--git-dir=snapshots", "fsck", "--strict", "--no-dangling")
    runtime("fork", second, "--into", tmp_path / "copy")
    assert len(os.listdir(tmp_path / "copy")) == 40


def test_a_snapshot_whose_ref_cannot_be_written_is_a_failure_and_leaves_no_empty_ref(workspace, home, monkeypatch):
    def full(path, text):
        if "refs" not in path.parts:
            return write(path, text)
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    write = Path.write_text
    monkeypatch.setattr(Path, "write_text", full)
    run = play(workspace, "$ touch a", "done")
    assert "no snapshot" in runtime("diff", run, code=2) and not GitStore(home).kept(run)


@pytest.mark.parametrize("dies_in", ["release", "free"])
def test_the_next_rm_finishes_one_that_was_killed(workspace, home, monkeypatch, dies_in):
    def die(*_):
        raise OSError("killed")

    run = play(workspace, "$ echo the-$((6 * 7)) > a; seq 99999", "done")
    with monkeypatch.context() as patch:
        patch.setattr(GitStore, dies_in, die)
        runtime("rm", run, code=1)
    assert "Finished deleting" in runtime("rm", run)
    assert "the-42" not in stored(home) and not list(home.glob("blobs/*"))


def test_the_next_scrub_finishes_one_that_was_killed_when_only_a_subagent_still_has_the_secret(
    workspace, home, monkeypatch
):
    def die_after_one(path, content):
        write(path, content)
        raise SystemExit(9)

    put(workspace, {"conf": "DB_PASSWORD=Zq81hunter2xyz99\n", "raw": "Zq81hunter2xyz99\n"})
    agents = {"reader": {"description": "Reads.", "model": {"outputs": [call("read_file", path="raw"), "read"]}}}
    run, write = (
        play(workspace, "$ cat conf", call("delegate", agent="reader", task="Look."), "done", agents=agents),
        disk.write_private,
    )
    with monkeypatch.context() as patch:
        patch.setattr(disk, "write_private", die_after_one)
        runtime("scrub", run, "--yes", code=9)
    runtime("scrub", run, "--yes")
    assert "hunter2" not in stored(home)


def test_rm_takes_runs_by_age_and_list_shows_dates_and_space(workspace, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1_000_000_000 + time.monotonic() % 1000)
        old = play(workspace, "done", snapshots={"enabled": False})
    new = play(workspace, "$ touch a", "done")
    assert "2001-09-0" in (said := runtime("list", "--all")) and " MB" in said
    assert "Name the runs" in runtime("rm", code=2) + runtime("rm", new, "--all", code=2)
    assert old in runtime("rm", "--older-than", 30) and ids() == [new]
    runtime("rm", "--all")
    assert ids() == [] and texts(workspace) == {"a": ""}
