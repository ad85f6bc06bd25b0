import json
import os
import shutil
import time
from contextlib import closing

import anyio
import pytest

from runtime import Agent
from runtime.adapters.snapshots import recorder, snapshotter
from runtime.adapters.snapshots.store import GitStore
from runtime.adapters.tasks import task_group
from runtime.app.archive import Archive
from runtime.app.travel.diffs import work_so_far
from runtime.app.travel.timeline import spans
from runtime.errors import Failure
from runtime.schemas import events as ev
from runtime.schemas.config import SnapshotsConfig
from runtime.schemas.updates import Logged
from tests.program import call
from tests.travel.ground import commit, events_of, git, look, play, put, runtime, settings, stored


def taken(run):
    return [event for event in events_of(run) if isinstance(event, ev.SnapshotTaken)]


def held(run):
    return set(anyio.run(GitStore(Archive().home).files, taken(run)[-1].tree))


def changed_steps(run):
    return [span.step for span in spans(events_of(run)) if span.changed]


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_the_events_alone_say_which_steps_changed_files(workspace):
    run = play(workspace, "$ echo one > a", call("read_file", path="a"), "$ touch a", "$ echo two >> a", "done")
    assert changed_steps(run) == [1, 4]
    assert runtime("diff", run, "--step", 4).endswith(" one\n+two\n")
    assert "No file was changed" in runtime("diff", run, "--step", 3)


def test_a_reader_can_wait_for_a_snapshot_that_is_taken_while_the_model_answers(workspace):
    put(workspace, {str(number): "" for number in range(recorder.QUICK_PATHS)})

    async def changed_after_the_action():
        async with Agent(settings(workspace, "$ echo new > a", "done")).start("go") as run:
            async for update in run.client.updates():
                if type(update) is Logged and type(update.event) is ev.ObservationShown:
                    await run.client.wait_for_snapshot()
                    archive = Archive()
                    work, note = await work_so_far(archive.snapshots(), await archive.store.read(run.id))
                    return list(work.changes), note
        return None

    assert anyio.run(changed_after_the_action) == (["a"], "")


def test_what_is_skipped_is_recorded_once_with_its_reason(workspace):
    put(workspace, {".gitignore": "*.log\n", "a.log": "x", "big": "x" * 99, "node_modules/p/i.js": "x"})
    run = play(workspace, "$ touch a", "$ touch b.log; rm big", "done", snapshots={"max_file_bytes": 50})
    assert [event.skipped for event in taken(run) if event.skipped] == [
        {"a.log": "ignored", "big": "too large", "node_modules/": "ignored"},
        {"b.log": "ignored", "big": None},
    ]
    assert set(spans(events_of(run))[-1].before.skipped) == {"a.log", "b.log", "node_modules/"}


def test_tracked_files_and_those_of_the_file_tools_are_held_though_ignored(workspace):
    put(workspace, {"build/kept": "x", "local": "x"})
    git(workspace, "init", "-q")
    git(workspace, "add", "build")
    put(workspace, {".gitignore": "build/\n*.gen\n", "build/junk": "x", ".git/info/exclude": "/local\n"})
    run = play(workspace, call("write_file", path="a.gen", content="x"), "done")
    assert held(run) == {".gitignore", "build/kept", "a.gen"}
    assert held(play(workspace, "done")) == {".gitignore", "build/kept"}


def test_in_a_subfolder_the_ignore_files_above_it_hold(workspace):
    put(workspace, {".gitignore": "\ufeff*.o\r\n/app/dist/\r\n/top\r\n*/gen\r\n", "app/a": "x", "outside": "x"})
    commit(workspace)
    put(workspace / "app", {"x.o": "x", "dist/x": "x", "top": "x", "gen": "x", "deep/gen": "x"})
    assert held(play(workspace / "app", "done")) == {"a", "top", "deep/gen"}


def test_nested_repositories_are_read_and_never_changed(workspace):
    put(workspace, {"done/a": "1", "bare/b": "1", "bare/deeper/c": "1", "file": "1"})
    commit(workspace / "done")
    for folder in "bare", "bare/deeper":
        git(workspace / folder, "init", "-q")
    git(workspace, "init", "-q", "empty")
    inner = look(workspace / "done" / ".git")
    run = play(workspace, "$ echo 2 > done/a; rm file; git init -q file; touch file/d", "done")
    assert held(run) == {"done/a", "bare/b", "bare/deeper/c", "file/d"}
    assert look(workspace / "done" / ".git") == inner


def test_the_programs_home_is_left_out_of_a_workspace_that_holds_it(workspace, monkeypatch):
    monkeypatch.setenv("RUNTIME_HOME", str(workspace / "my [home]"))
    put(workspace, {".gitignore": "!*\n"})
    assert held(play(workspace, "$ touch a", "done")) == {".gitignore", "a"}


def test_a_change_that_keeps_size_and_time_is_seen(workspace):
    same = "touch -d 2020-01-01 a"
    run = play(workspace, f"$ echo 1 > a; {same}", f"$ echo 2 > a; {same}", f"$ echo 3 > a; {same}", "done")
    assert changed_steps(run) == [1, 2, 3]


def test_a_rule_that_comes_or_goes_holds_from_then_on_and_a_held_file_stays_held(workspace):
    put(workspace, {".gitignore": "*.a\n", "d/x.a": "x", "d/x.b": "x", ":(top)y.a": "x", ":!z": "x"})
    run = play(workspace, "$ printf '*.b\\n!*.a' > d/.gitignore; touch d/new.b", "$ echo 2 > d/x.b", "done")
    assert held(run) == {".gitignore", ":!z", "d/.gitignore", "d/x.a", "d/x.b"}
    assert changed_steps(run) == [1, 2]


@pytest.mark.parametrize("many", [1, 1000])
def test_a_tree_is_the_one_that_git_makes(workspace, monkeypatch, many):
    monkeypatch.setattr(snapshotter, "MANY_FILES", many)
    monkeypatch.setattr(snapshotter, "PACK_FILES", 2)
    put(workspace, dict.fromkeys(["a.b", "a/x", "a-", "a0", "é", "f", "g/h/i", "q/r"], "x"))
    run = play(workspace, "$ rm -r f g/h q; mkdir f; touch f/y q; chmod +x a0; ln -s a l", "done")
    commit(workspace)
    assert taken(run)[-1].tree == git(workspace, "rev-parse", "HEAD^{tree}").decode().strip()


def test_a_step_that_makes_no_new_name_starts_no_git(workspace, home, monkeypatch):
    async def twice():
        with closing(snapshotter.Snapshotter(GitStore(home), str(workspace))) as eye:
            first = await eye.take("run", SnapshotsConfig())
            put(workspace, {"d/a": "2"})
            monkeypatch.setenv("PATH", "")
            return first.tree != (await eye.take("run", SnapshotsConfig())).tree

    put(workspace, {"d/a": "1"})
    assert anyio.run(twice)


def test_the_users_git_variables_and_settings_have_no_say(workspace, tmp_path, monkeypatch):
    put(tmp_path, {"gitconfig": "[core]\nautocrlf = true\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(tmp_path / "objects"))
    put(workspace, {"a": b"x\r\n"})
    runtime("rewind", play(workspace, "$ rm a", "done"), "--step", 0, "--yes")
    assert (workspace / "a").read_bytes() == b"x\r\n"


@pytest.mark.parametrize("limit", [{"max_files": 2}, {"max_total_bytes": 2}, {}])
def test_a_huge_folder_gets_one_notice_and_the_run_goes_on(workspace, limit, monkeypatch):
    put(workspace, dict.fromkeys("abc", "x"))
    if not limit:
        monkeypatch.setattr(snapshotter, "LISTING_SECONDS", 0)
    run = play(workspace, "$ touch d", "$ touch e", "done", snapshots=limit)
    first, *rest = taken(run)
    assert "cannot be rewound" in first.error and not first.tree and not any(one.tree or one.error for one in rest)
    assert "--no-files" in runtime("rewind", run, "--step", 0, "--yes", code=2)
    assert (workspace / "e").exists()


@pytest.mark.parametrize("held_up", ["waiting for a thread", "reading the workspace"])
def test_only_the_time_spent_reading_makes_a_workspace_too_slow(workspace, home, monkeypatch, held_up):
    put(workspace, {"a": "x"})
    monkeypatch.setattr(snapshotter, "LISTING_SECONDS", 0.2)
    if held_up == "reading the workspace":
        monkeypatch.setattr(os, "scandir", lambda path, scandir=os.scandir: time.sleep(1) or scandir(path))

    async def take():
        anyio.to_thread.current_default_thread_limiter().total_tokens = 1
        async with task_group() as group:
            group.start_soon(anyio.to_thread.run_sync, time.sleep, 0.5)
            with closing(snapshotter.Snapshotter(GitStore(home), str(workspace))) as taker:
                return list(await GitStore(home).files((await taker.take("run", SnapshotsConfig())).tree))

    if held_up == "waiting for a thread":
        assert anyio.run(take) == ["a"]
    else:
        with pytest.raises(Failure, match="to list"):
            anyio.run(take)


def test_without_git_the_failure_is_recorded(workspace, monkeypatch):
    put(workspace, {"a": "x"})
    monkeypatch.setenv("PATH", str(workspace))
    assert [event.error for event in taken(play(workspace, "done"))] == ["git is not installed."]


def test_a_spoiled_memo_is_made_again(workspace, home):
    put(workspace, {"a": "x"})
    play(workspace, "done")
    [index] = (home / "snapshots" / "indexes").iterdir()
    index.write_bytes(b"\0" * 99)
    assert held(play(workspace, "done")) == {"a"}


def test_runs_share_a_workspace_at_once(workspace):
    runs = []

    async def one(name):
        runs.append((await Agent(settings(workspace, f"$ echo {name} > {name}", "done")).arun("go")).id)

    async def together():
        async with anyio.create_task_group() as group:
            for name in "abcd":
                group.start_soon(one, name)

    anyio.run(together)
    assert all(event.tree for run in runs for event in taken(run))
    assert set().union(*map(held, runs)) == set("abcd")


def test_runs_share_storage_and_rm_frees_what_no_run_or_fork_needs(workspace, home, tmp_path):
    put(workspace, {"noise": os.urandom(300_000)})
    first = play(workspace, "$ head -c 300000 /dev/urandom > more", "$ rm more", "done")
    alone = size(home / "snapshots")
    second = play(workspace, "done")
    assert 600_000 < alone <= size(home / "snapshots") < alone + 10_000

    fork = runtime("fork", first, "--step", 1).strip()
    runtime("rm", first)
    runtime("fork", fork, "--into", tmp_path / "copy")
    assert (tmp_path / "copy" / "more").stat().st_size == 300_000

    runtime("rm", *(run["id"] for run in json.loads(runtime("list", "--all", "--json")) if run["id"] != second))
    assert 300_000 < size(home / "snapshots") < 320_000
    assert held(second) == {"noise"}
    runtime("rm", second)
    assert not (home / "snapshots").exists()


def test_rm_frees_a_key_that_lay_in_a_file_whatever_else_has_read_it(workspace, home, tmp_path):
    (tmp_path / "other").mkdir()
    put(workspace, {"key": "the key itself"} | dict.fromkeys(map(str, range(30)), "packed"))
    other, run = play(tmp_path / "other", "$ touch a", "done"), play(workspace, "$ echo >> key", "done")
    put(workspace, {"key": "the key itself, edited"})
    runtime("rewind", run, code=2)
    runtime("rerun", run, "--cwd", workspace)
    assert "the key itself" in stored(home)
    runtime("rm", run)
    assert "the key itself" not in stored(home) and held(other) == {"a"}


def test_a_run_goes_on_when_its_store_is_taken_away(workspace, home):
    put(workspace, {"a": "x"})
    run = play(workspace, f"$ rm -r {home}/snapshots; touch b", "done")
    assert held(run) == {"a", "b"}
    shutil.rmtree(home / "snapshots")
    assert "missing" in runtime("diff", run, code=2)


def test_a_home_folder_is_never_copied(workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(workspace))
    assert "home folder" in taken(play(workspace, "done"))[0].error


def test_rm_takes_a_subagent_along_once_no_fork_names_it(workspace, cli):
    agents = {"coder": {"description": "Codes.", "model": {"outputs": ["made"]}}}
    parent = play(workspace, call("delegate", agent="coder", task="Help."), "done", agents=agents)
    fork = runtime("fork", parent).strip()
    runtime("rm", parent)
    assert len(cli.logs()) == 2
    runtime("rm", fork)
    assert cli.logs() == []


def test_rm_takes_along_a_subagent_that_a_crash_cut_off(workspace, cli):
    agents = {"coder": {"description": "Codes.", "model": {"outputs": ["made"]}}}
    parent = play(workspace, call("delegate", agent="coder", task="Help."), "done", agents=agents)
    log = cli.logs()[-1]
    log.write_bytes(log.read_bytes().partition(b'{"type":"action.finished"')[0])
    runtime("rm", parent)
    assert cli.logs() == []


def test_names_outside_ascii_survive_an_ascii_locale(workspace, cli):
    put(workspace, {"café": "one"})
    (workspace / "vidé").mkdir()
    mode = (workspace / "café").stat().st_mode
    run = play(workspace, "$ chmod 600 caf*", "done")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    cli("fork", run, "--into", workspace.parent / "copy", env=ascii_only)
    assert sorted(os.listdir(workspace.parent / "copy")) == ["café", "vidé"]
    cli("rewind", run, "--step", 0, "--yes", env=ascii_only)
    assert (workspace / "café").stat().st_mode == mode
