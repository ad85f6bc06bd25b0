import json
import os
import signal
import stat

import anyio
import pytest

from runtime import Agent
from runtime.adapters.snapshots import restore
from runtime.app.archive import Archive
from runtime.cli.rewinding import rewind
from runtime.errors import InputError
from tests.program import call, script, sh, wait_for
from tests.travel.ground import carry_on, commit, git, heard, look, play, play_meddling, put, runtime, settings, texts


def answering(run, *answers, **options):
    remaining = list(answers)

    async def ask(question):
        answer = remaining.pop(0)
        return answer() if callable(answer) else answer

    return anyio.run(lambda: rewind(Archive(), run, ask=ask, **options))


def test_files_and_conversation_go_back_and_come_again_and_the_log_only_grows(workspace, cli):
    put(workspace, {"a": "0"})
    run = play(workspace, "$ echo 1 > a", "$ echo 2 > a; mkdir -p d/e; touch d/e/f", "finished")
    log, whole = cli.logs()[-1].read_bytes(), heard(run)
    runtime("rewind", run, "--step", 1, "--yes")
    assert (texts(workspace), os.listdir(workspace), heard(run)) == ({"a": "1"}, ["a"], whole[:3])
    runtime("rewind", run, "--undo", "--yes")
    assert (texts(workspace), heard(run)) == ({"a": "2", "d/e/f": ""}, whole)
    assert cli.logs()[-1].read_bytes().startswith(log)
    assert "no rewind to undo" in runtime("rewind", run, "--undo", "--yes", code=2)
    runtime("replay", run)


def test_turns_are_undone_and_redone_one_by_one_and_edits_between_them_stay(workspace):
    run = play(workspace, "$ echo 1 > a", "first", "$ echo 2 >> a", "second")
    put(workspace, {"a": "mine\n", "b": "mine"})
    carry_on(run, "again")
    assert answering(run, "y").moment.step == 2
    assert texts(workspace) == {"a": "mine", "b": "mine"} and heard(run)[-1] == "first"
    answering(run, "force")
    assert (texts(workspace), heard(run)) == ({"b": "mine"}, [])
    with pytest.raises(InputError, match="nothing to undo"):
        answering(run)
    answering(run, "y", undo=True)
    assert texts(workspace)["a"] == "mine"
    answering(run, "y", undo=True)
    assert texts(workspace)["a"] == "mine\n2" and heard(run)[-1] == "second"


def test_a_step_that_was_rewound_can_be_gone_back_to(workspace):
    run = play(workspace, "$ touch a", "$ touch b", "done", "$ touch c", "done")
    runtime("rewind", run, "--step", 1, "--yes")
    carry_on(run, "another way")
    assert set(texts(workspace)) == {"a", "c"}
    runtime("rewind", run, "--step", 2, "--yes")
    assert set(texts(workspace)) == {"a", "b"}


def test_a_file_that_the_user_has_edited_since_stays_unless_it_is_forced(workspace):
    run = play(workspace, "$ echo 1 | tee a b", "done")
    put(workspace, {"a": "mine"})
    assert "not among" in runtime("rewind", run, "--step", 0, "--yes", "--force", "--keep", "typo", code=2)
    assert "you have edited it since" in runtime("rewind", run, "--step", 0, "--yes")
    assert texts(workspace) == {"a": "mine"} and heard(run)[-1].endswith("later changes: a")
    runtime("rewind", run, "--step", 0, "--yes", "--force")
    assert texts(workspace) == {}
    runtime("rewind", run, "--undo", "--yes")
    runtime("rewind", run, "--step", 0, "--yes")
    assert texts(workspace) == {"a": "mine"}


def test_an_edit_that_a_later_step_built_on_stays_too(workspace):
    run = play(workspace, "$ echo 1 > a", "first", "$ echo 2 >> a", "second")
    put(workspace, {"a": "1\nmine\n"})
    carry_on(run, "again")
    runtime("rewind", run, "--step", 0, "--yes")
    assert texts(workspace) == {"a": "1\nmine\n2"}


def test_the_preview_marks_what_is_known_to_be_the_agents(workspace):
    run = play(workspace, call("write_file", path="tool", content="x"), "$ touch shell", "done")
    said = runtime("rewind", run, "--step", 0, code=2)
    rows = {row.split()[1]: row for row in said.splitlines() if row.startswith("  ")}
    assert "by the agent" in rows["tool"] and "or by you" in rows["shell"]
    assert "--yes" in said and set(texts(workspace)) == {"tool", "shell"}


def test_at_the_question_a_person_can_decline_or_leave_files_out(workspace):
    run = play(workspace, "$ mkdir d; touch a b c d/e", "done")
    assert answering(run, "") is None
    put(workspace, {"c": "mine"})
    answering(run, "keep nothing", "keep d", "keep a", "y")
    assert set(texts(workspace)) == {"a", "c", "d/e"}


def test_a_save_during_the_preview_is_not_overwritten(workspace):
    run = play(workspace, "$ touch a", "done")
    with pytest.raises(InputError, match="since the preview"):
        answering(run, lambda: put(workspace, {"a": "just now"}) or "y")
    assert texts(workspace) == {"a": "just now"}


def test_what_no_snapshot_holds_is_never_deleted_or_overwritten_and_is_said(workspace):
    put(
        workspace,
        {".gitignore": "secret\ngone\n", "secret": "mine", "gone": "x", "big": "x" * 99, "small": "x", "f": "x"},
    )
    command = "echo '*.log' > .gitignore; rm gone f; echo cut > big; seq 99 > small; mkdir f; touch f/a.log"
    run = play(workspace, sh(command, delay=0.05), "done", snapshots={"max_file_bytes": 50})
    left = json.loads(runtime("rewind", run, "--step", 0, "--yes", "--json"))["left"]
    assert set(left) == {".gitignore", "gone", "big", "small", "f", "f/a.log"}
    assert set(texts(workspace)) == {".gitignore", "secret", "big", "small", "f/a.log"}


def test_an_ignored_file_is_mentioned_only_if_it_changed(workspace):
    put(workspace, {".gitignore": "*.env\n", "changed.env": "1", "same.env": "1"})
    run = play(workspace, sh("echo 2 > changed.env", delay=0.05), "done")
    assert list(json.loads(runtime("rewind", run, "--step", 0, "--yes", "--json"))["left"]) == ["changed.env"]


def test_nothing_is_written_through_a_link(workspace, tmp_path):
    put(workspace, {"d/a": "inside"})
    put(tmp_path, {"elsewhere/a": "outside"})
    run = play(workspace, "$ rm d/a", "done")
    (workspace / "d").rmdir()
    (workspace / "d").symlink_to(tmp_path / "elsewhere")
    assert "d is in the way" in runtime("rewind", run, "--step", 0, "--yes")
    assert texts(tmp_path / "elsewhere") == {"a": "outside"}


def test_modes_go_back_with_the_content(workspace):
    put(workspace, dict.fromkeys(["deleted", "changed", "narrowed", "private/a"], "x"))
    for name, mode in ("deleted", 0o600), ("changed", 0o700), ("narrowed", 0o644), ("private", 0o700):
        (workspace / name).chmod(mode)
    run = play(workspace, "$ rm -r deleted private changed; echo y | tee changed narrowed; chmod 600 narrowed", "done")
    runtime("rewind", run, "--step", 0, "--yes")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in workspace.iterdir()}
    assert modes == {"deleted": 0o600, "changed": 0o700, "narrowed": 0o644, "private": 0o700}


def test_commits_made_since_stay(workspace):
    put(workspace, {"a": "0"})
    commit(workspace)
    run = play(workspace, "$ echo 1 > a", "done")
    git(workspace, "commit", "-qam", "later")
    repository = look(workspace / ".git")
    runtime("rewind", run, "--step", 0, "--yes")
    assert (texts(workspace), look(workspace / ".git")) == ({"a": "0"}, repository)


def test_a_missing_copy_is_found_before_any_file_is_touched(workspace, home):
    put(workspace, {"a": "first"})
    blob = git(workspace, "hash-object", "a").decode().strip()
    run = play(workspace, "$ echo second > a; touch b", "done")
    (home / "snapshots" / "objects" / blob[:2] / blob[2:]).unlink()
    assert "missing" in runtime("rewind", run, "--step", 0, "--yes", code=2)
    assert texts(workspace) == {"a": "second", "b": ""}


@pytest.mark.parametrize(("then", "expected"), [(["--undo"], "1"), (["--step", 0], "0")])
def test_a_rewind_that_is_cut_short_can_be_finished_or_reversed(workspace, monkeypatch, then, expected):
    put(workspace, dict.fromkeys("abc", "0"))
    run, write = play(workspace, "$ echo 1 | tee a b c", "done"), restore._write

    def fail_at_b(target, *rest):
        if target.name == "b":
            raise OSError("the disk is full")
        write(target, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(restore, "_write", fail_at_b)
        assert "halfway" in runtime("rewind", run, "--step", 0, "--yes", code=1)
    assert texts(workspace) == {"a": "0", "b": "1", "c": "1"}
    with pytest.raises(InputError, match="cut short"):
        carry_on(run, "go on")
    runtime("rewind", run, *then, "--yes")
    assert texts(workspace) == dict.fromkeys("abc", expected)
    if expected == "0":
        runtime("rewind", run, "--undo", "--yes")
        assert texts(workspace) == dict.fromkeys("abc", "1")


def test_an_open_run_is_refused_and_a_crashed_one_goes_back_past_its_last_step(cli, workspace):
    with cli.spawn("start", "-y", "go", *script(sh("touch a"), sh("touch b c; sleep 60"), "done")) as process:
        wait_for((workspace / "c").exists)
        run = cli.logs()[-1].parent.name
        assert "is open" in runtime("rewind", run, "--step", 1, "--yes", code=2)
        process.send_signal(signal.SIGKILL)
    assert "around a crash" in runtime("rewind", run, "--step", 1, "--yes")
    runtime("rewind", run, "--step", 1, "--yes", "--force", "--keep", "c")
    assert set(texts(workspace)) == {"a", "c"}
    carry_on(run, "go on")
    assert heard(run)[-1] == "done"


@pytest.mark.parametrize("resumed", [False, True])
def test_a_file_made_after_a_crash_is_not_taken_for_the_steps(workspace, cli, resumed):
    run = play(workspace, "$ touch made", "done")
    lines = cli.logs()[0].read_bytes().splitlines(keepends=True)
    opened = next(at for at, line in enumerate(lines) if b'"writers":["agent"]' in line)
    cli.logs()[0].write_bytes(b"".join(lines[: opened + 1]))
    put(workspace, {"mine": "x"})
    if resumed:
        carry_on(run)
    assert "may be yours" in runtime("rewind", run, "--step", 0, "--yes")
    assert texts(workspace) == {"made": "", "mine": "x"}


@pytest.mark.parametrize(
    ("command", "stays"),
    [("mv ../old .", True), ("mv ../old . && echo >> old", True), ("sh ../fetch", True), ("cp -p ../old .", False)],
)
def test_a_file_that_was_moved_in_from_outside_stays(workspace, tmp_path, command, stays):
    put(tmp_path, {"old": "mine", "fetch": "mv ../old ."})
    os.utime(tmp_path / "old", (1e9, 1e9))
    run = play(workspace, f"$ {command}; touch made", "done")
    assert ("only copy" in runtime("rewind", run, "--yes")) == stays
    assert list(texts(workspace)) == ["old"] * stays


def test_rm_does_not_take_the_only_copy_of_what_a_rewind_was_forced_to_remove(workspace, tmp_path):
    put(tmp_path, {"old": "mine"})
    run = play(workspace, "$ mv ../old .", "done")
    answering(run, "force")
    assert texts(workspace) == {} and "only copy of old" in runtime("rm", run, code=2)
    runtime("rewind", run, "--undo", "--yes")
    runtime("rm", run)
    assert texts(workspace) == {"old": "mine"}


def test_without_snapshots_only_the_conversation_can_go_back(workspace):
    run = play(workspace, "$ touch a", "done", snapshots={"enabled": False})
    assert "no snapshot" in runtime("rewind", run, "--step", 0, "--yes", code=2)
    runtime("rewind", run, "--step", 0, "--yes", "--no-files")
    assert (workspace / "a").exists() and "the files were not" in heard(run)[-1]


def test_the_first_edit_to_an_ignored_file_that_was_read_can_be_undone(workspace):
    put(workspace, {".gitignore": "local.cfg", "local.cfg": "old"})
    run = play(
        workspace, call("read_file", path="local.cfg"), call("edit_file", path="local.cfg", old="old", new="new")
    )
    assert texts(workspace)["local.cfg"] == "new"
    runtime("rewind", run, "--step", 1, "--yes")
    assert texts(workspace)["local.cfg"] == "old"


def test_the_only_copy_of_a_skipped_file_that_a_step_moved_is_not_deleted(workspace):
    put(workspace, {".gitignore": ".env\ndata/", ".env": "key", "data/x": "rows", "old": "held", "over": "0"})
    for name in ".env", "data/x", "old":
        os.utime(workspace / name, (1e9, 1e9))
    run = play(workspace, "$ mv .env over; mv data moved; mv old new; touch made", "done")
    assert "only copy" in runtime("rewind", run, "--yes")
    assert texts(workspace) == {".gitignore": ".env\ndata/", "over": "key", "moved/x": "rows", "old": "held"}


def test_a_repository_is_mentioned_only_if_a_step_removed_it(workspace):
    put(workspace, {"gone/a": "1", "used/b": "1"})
    for folder in "gone", "used":
        commit(workspace / folder)
    run = play(workspace, "$ rm -rf gone; git -C used branch other", "done")
    assert list(json.loads(runtime("rewind", run, "--yes", "--json"))["left"]) == ["gone/.git/"]
    assert (workspace / "gone" / "a").read_text() == "1" and "gone/.git/" in heard(run)[-1]


def test_the_only_copy_of_a_repository_that_a_step_moved_is_not_deleted(workspace):
    put(workspace, {"a": "1"})
    commit(workspace)
    for path in (workspace / ".git").rglob("*"):
        os.utime(path, (1e9, 1e9))
    run = play(workspace, "$ mv .git aside", "done")
    repository = look(workspace / "aside")
    assert "only copy" in runtime("rewind", run, "--yes")
    assert look(workspace / "aside") == repository


def test_what_a_person_saves_while_a_question_waits_is_not_rewound(workspace):
    put(workspace, {"mine": "0", "d/x": "0"})
    run = play_meddling(workspace, lambda: put(workspace, {"mine": "1", "new": "1"}), "$ touch a; mv d e", "done")
    assert "it is yours" in runtime("rewind", run, "--yes")
    assert texts(workspace) == {"mine": "1", "new": "1", "d/x": "0"}


def test_a_folder_that_was_empty_stays_and_a_fork_has_it(workspace, tmp_path):
    (workspace / "logs" / "today").mkdir(parents=True)
    run = play(workspace, "$ mkdir made", "$ touch logs/today/a made/b", "done")
    runtime("fork", run, "--step", 0, "--into", tmp_path / "copy")
    runtime("rewind", run, "--yes")
    for folder in workspace, tmp_path / "copy":
        assert sorted(folder.rglob("*")) == [folder / "logs", folder / "logs" / "today"]


def test_what_a_job_wrote_between_steps_is_named(workspace, tmp_path):
    async def go():
        job = call("bash", command=f"until [ -e {tmp_path}/go ]; do sleep 0.01; done; touch late", background=True)
        async with Agent(settings(workspace, job, "done")).start("go", attended=True) as run:
            await run.rest()
            put(tmp_path, {"go": ""})
            await anyio.to_thread.run_sync(wait_for, (workspace / "late").exists)
        return run.id

    assert "job" in json.loads(runtime("rewind", anyio.run(go), "--yes", "--json"))["left"]["late"]
