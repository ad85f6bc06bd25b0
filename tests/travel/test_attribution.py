"""Whose change it is, one kind at a time, and what rewinds and patches make of that."""

import json
import os
import shutil
import stat
import subprocess
import time

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from msgspec.structs import replace

from runtime import Agent
from runtime.adapters.snapshots import recorder, restore
from runtime.app.archive import Archive
from runtime.schemas import events as ev
from tests.program import call, sh, wait_for
from tests.travel.ground import carry_on, commit, events_of, git, heard, play, put, runtime, settings, texts
from tests.travel.steered import Steered


@pytest.fixture
def agent(workspace):
    with start_blocking_portal() as portal:
        yield (steered := Steered(portal, workspace))
        steered.close(crash=True)


def bash(command, **more):
    return "bash", {"command": command, **more}


def diff(run):
    return json.loads(runtime("diff", run, "--json"))


def export(run, workspace):
    """What the export says, and then its patch."""
    file = workspace.with_name("out.patch")
    return runtime("export", run, "-o", file) + file.read_text()


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_patch_has_the_runs_lines_without_the_users_between_them(agent, workspace):
    put(workspace, {"f": "".join(f"{number}\n" for number in range(20))})
    agent.open()
    agent.act(bash("sed -i 's/^1$/first/' f"))
    put(workspace, {"f": (workspace / "f").read_text().replace("10\n", "private\n")})
    agent.act(bash("sed -i 's/^19$/second/' f"))
    agent.close()
    found = diff(agent.id)
    assert "+first" in found["diff"] and "+second" in found["diff"] and "private" not in found["diff"]
    assert "omitted" not in found


def test_a_job_is_the_runs_while_it_is_waited_for_and_uncertain_while_it_runs_alone(agent, workspace, tmp_path):
    agent.open()
    job = "w() { until [ -e ../$1 ]; do sleep 0.01; done; }; w 1; echo x > alone; w 2; echo x > waited"
    agent.act(bash(job, background=True))
    put(tmp_path, {"1": ""})
    wait_for(lambda: (workspace / "alone").exists() and (workspace / "alone").read_text())
    agent.send(("job", {"id": 1, "action": "wait"}))
    wait_for(
        lambda: any(
            one.activity.writers == ("agent", "job") for one in events_of(agent.id) if type(one) is ev.SnapshotTaken
        )
    )
    time.sleep(0.05)
    put(tmp_path, {"2": ""})
    agent.thinks()
    agent.close()
    found = diff(agent.id)
    assert (found["files"], list(found["omitted"])) == (["waited"], ["alone"])
    assert runtime("blame", agent.id, "alone").startswith("?")
    runtime("rewind", agent.id, "--yes")
    assert list(texts(workspace)) == ["alone"]


def test_a_diff_says_that_a_job_is_still_at_work(agent):
    agent.open()
    agent.act(bash("sleep 60; touch late", background=True))
    agent.settle()
    assert "background job" in diff(agent.id)["omitted"]["*"]


def test_bisect_tries_what_a_job_left_after_the_last_step(agent, workspace, tmp_path):
    agent.open()
    agent.act(bash("until [ -e ../go ]; do sleep 0.01; done; touch broken", background=True))
    put(tmp_path, {"go": ""})
    wait_for(lambda: not agent.run.state.jobs)
    agent.close()
    assert json.loads(runtime("bisect", agent.id, "--json", "--", "test ! -e broken"))["by"] == "uncertain"


def test_a_save_while_a_subagents_model_thinks_is_the_users(workspace):
    async def go():
        outputs = [sh("echo 1 > first"), call("ask_user", question="Ready?"), sh("echo 2 > second"), "made"]
        agents = {"coder": {"description": "Codes.", "model": {"outputs": outputs}}}
        config = settings(workspace, call("delegate", agent="coder", task="Help."), "done", agents=agents)
        async with Agent(config).start("go", attended=True) as run:
            await run.rest()
            put(workspace, {"mine": "x"})
            run.answer(True, "Yes.")
            await run.rest()
        return run.id

    run = anyio.run(go)
    assert diff(run)["files"] == ["first", "second"] and "omitted" not in diff(run)
    runtime("rewind", run, "--yes")
    assert texts(workspace) == {"mine": "x"}


def test_a_second_run_says_so_even_from_a_subfolder_and_keeps_its_work(agent, workspace, tmp_path):
    async def second():
        async with Agent(settings(workspace / "d", "$ echo b > b", "done")).start("go") as run:
            await run.rest()
        return " ".join(run.notices)

    (workspace / "d").mkdir()
    agent.open()
    agent.send(bash("touch ../began; until [ -e ../over ]; do sleep 0.01; done; echo a > a"))
    wait_for((tmp_path / "began").exists)
    assert agent.id in anyio.run(second)
    put(tmp_path, {"over": ""})
    agent.thinks()
    agent.close()
    runtime("rewind", agent.id, "--yes")
    assert texts(workspace) == {"d/b": "b"} and "Another run" not in anyio.run(second)


def test_a_log_without_brackets_rewinds_but_spares_what_is_older_than_its_command(agent, workspace):
    agent.open()
    agent.settle()
    put(workspace, {"mine": "x"})
    os.utime(workspace / "mine", (time.time() - 1,) * 2)
    agent.act(bash("echo 1 > a"))
    agent.settle()
    agent.close()
    kept = [one for one in events_of(agent.id) if getattr(one, "cause", "") != "action"]
    seqs = {one.seq: seq for seq, one in enumerate(kept, 1)}
    kept = [replace(one, activity=None) if type(one) is ev.SnapshotTaken else one for one in kept]
    kept = [replace(one, request=seqs[one.request]) if hasattr(one, "request") else one for one in kept]
    anyio.run(Archive().store.create, "old", [replace(one, seq=seqs[one.seq]) for one in kept])
    runtime("rewind", "old", "--yes")
    assert texts(workspace) == {"mine": "x"}


@pytest.mark.parametrize(
    "commands",
    [
        ["tar -czf kept data && rm -r data"],
        ["cp data/deep/x kept", "rm data/deep/x"],
        ["gzip -c ../out > kept; rm ../o*t"],
        ["cat ../out > data/y; rm ../out", "gzip -c data/y > kept; rm data/y"],
    ],
)
def test_whatever_may_hold_a_vanished_file_stays_and_later_work_goes(workspace, tmp_path, commands):
    put(workspace, {".gitignore": "data/\n", "data/deep/x": "rows"})
    put(tmp_path, {"out": "mine"})
    run = play(workspace, *(f"$ {command}" for command in commands), "$ echo 1 > later", "done")
    assert "only copy" in runtime("rewind", run, "--yes")
    assert (workspace / "kept").exists() and not (workspace / "later").exists()


def test_nothing_is_lost_when_the_run_deletes_what_it_made_itself(workspace):
    put(workspace, {".gitignore": "*.o\n"})
    run = play(workspace, "$ echo 1 | tee a a.o ../tmp", "$ rm a.o ../tmp; echo 2 > b", "done")
    runtime("rewind", run, "--yes")
    assert list(texts(workspace)) == [".gitignore"]


def test_rm_keeps_what_a_rewind_removed_of_a_command_but_not_of_a_file_tool(workspace):
    by_command = play(workspace, "$ echo 1 > a", "done")
    runtime("rewind", by_command, "--yes")
    by_tool = play(workspace, call("write_file", path="b", content="x"), "done")
    runtime("rewind", by_tool, "--yes")
    said = runtime("rm", "--all", code=1)
    assert f"{by_command} holds the only copy of a" in said and f"Deleted {by_tool}" in said
    assert by_command in runtime("rm", "--all", "--force")


def test_permissions_go_back_and_come_again_unless_the_user_has_set_them_since(workspace):
    put(workspace, dict.fromkeys(["key", "plain", "mine", "d/a"], "x"))
    before = {"key": 0o600, "plain": 0o644, "mine": 0o644, "d": 0o700}
    for name, bits in before.items():
        (workspace / name).chmod(bits)
    run = play(workspace, "$ chmod 666 key plain mine; chmod 777 d", "done")
    (workspace / "mine").chmod(0o400)
    runtime("rewind", run, "--yes")
    assert {name: mode(workspace / name) for name in before} == before | {"mine": 0o400}
    runtime("rewind", run, "--undo", "--yes")
    assert [mode(workspace / name) for name in before] == [0o666, 0o666, 0o400, 0o777]


def test_hard_links_survive_and_one_that_a_step_made_is_not_written_through(workspace, tmp_path):
    put(workspace, {"edited": "0", "split": "1", "joined": "2", "other": "3"})
    os.link(workspace / "edited", tmp_path / "twin")
    os.link(workspace / "split", workspace / "twin")
    runtime("rewind", play(workspace, "$ echo x >> edited; sed -i s/1/y/ split; ln -f other joined", "done"), "--yes")
    assert texts(workspace) == {"edited": "0", "split": "1", "twin": "1", "joined": "2", "other": "3"}
    assert (workspace / "edited").samefile(tmp_path / "twin") and (workspace / "split").samefile(workspace / "twin")


@pytest.mark.parametrize(("then", "expected"), [([], "before"), (["--undo"], "after")])
def test_a_rewind_that_died_while_writing_in_place_is_finished_or_undone(workspace, monkeypatch, then, expected):
    def die(target, content, _):
        target.write_bytes(content[:2])
        raise OSError("killed")

    put(workspace, {"a": "before"})
    os.link(workspace / "a", workspace.parent / "twin")
    run = play(workspace, "$ echo after > a", "done")
    with monkeypatch.context() as patch:
        patch.setattr(restore, "_overwrite", die)
        runtime("rewind", run, "--yes", code=1)
    runtime("rewind", run, "--yes", *then)
    assert texts(workspace) == {"a": expected}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_owners_survive(workspace):
    put(workspace, {"edited": "0", "d/deleted": "0"})
    for name in "edited", "d", "d/deleted":
        os.chown(workspace / name, 1234, 5678)
    runtime("rewind", play(workspace, "$ echo 1 > edited; rm -r d", "done"), "--yes")
    assert [(path.stat().st_uid, path.stat().st_gid) for path in workspace.rglob("*")] == [(1234, 5678)] * 3


@pytest.mark.parametrize("first", ["git checkout -qb feat", "git checkout -q --detach", "git branch -qD old"])
def test_the_printed_command_undoes_what_the_steps_did_to_git(workspace, first):
    def state():
        return git(workspace, "status", "-sb"), git(workspace, "show-ref", "--head")

    put(workspace, {"a": "1"})
    commit(workspace)
    git(workspace, "branch", "old")
    before = state()
    run = play(
        workspace, f"$ {first}; echo 2 > a; git -c user.name=t -c user.email=t@example.org commit -qam 2", "done"
    )
    command = json.loads(runtime("rewind", run, "--yes", "--json"))["git"]
    assert "git was not" in heard(run)[-1] and state() != before
    subprocess.run(command, shell=True, cwd=workspace, check=True)
    assert state() == before


def test_a_patch_names_what_it_lacks(workspace, tmp_path, monkeypatch):
    put(tmp_path, {"ignore": "*.local\n", "gitconfig": f"[core]\nexcludesFile = {tmp_path}/ignore\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    put(workspace, {".gitignore": "out/\n", "big": "x" * 99, "out/deep/x": "1", "read.local": "pw", "same.local": "1"})
    command = "$ echo >> big; echo 2 > out/deep/x; echo >> read.local; echo new > a"
    run = play(
        workspace,
        "$ touch ../x",
        call("read_file", path="read.local"),
        command,
        "done",
        snapshots={"max_file_bytes": 50},
    )
    said = runtime("export", run, "-o", tmp_path / "patch", "-f", "patch")
    assert [row.split()[2] for row in said.splitlines()] == ["big:", "out/:", "read.local:"]
    assert (tmp_path / "patch").read_text().count("diff --git") == 1


def test_a_patch_applies_through_a_clean_filter(workspace, tmp_path):
    put(workspace, {".gitattributes": "*.txt filter=rot\n", "a.txt": "one\ntwo\n"})
    git(workspace, "init", "-q")
    for side in "clean", "smudge":
        git(workspace, "config", f"filter.rot.{side}", "tr a-z n-za-m")
    commit(workspace)
    start = shutil.copytree(workspace, tmp_path / "start")
    runtime("export", play(workspace, "$ echo three | tee -a a.txt b.txt", "done"), "-o", tmp_path / "a.patch")
    git(start, "apply", tmp_path / "a.patch")
    assert texts(start) == texts(workspace)


def test_a_resume_logs_only_the_skipped_names_that_are_new(workspace):
    put(workspace, {".gitignore": "*.o\n"} | {f"{number}.o": "" for number in range(60)})
    run = play(workspace, "first", "second")
    put(workspace, {"new.o": ""})
    carry_on(run, "again")
    assert [one.skipped for one in events_of(run) if type(one) is ev.SnapshotTaken][1:] == [{"new.o": "ignored"}]


def patch(*lines):
    return call("apply_patch", patch="\n".join(["*** Begin Patch", *lines, "*** End Patch"]))


def test_a_file_that_a_patch_moved_in_from_outside_stays(workspace, tmp_path):
    put(tmp_path, {"thesis": "mine\n"})
    run = play(workspace, patch(f"*** Update File: {tmp_path}/thesis", "*** Move to: t", " mine", "+more"), "done")
    assert "only copy" in runtime("rewind", run, "--yes")
    assert texts(workspace) == {"t": "mine\nmore"}


def test_ignored_files_that_a_patch_changed_unread_go_back(workspace):
    put(workspace, {".gitignore": "*.local\n", "a.local": "mine\n", "node_modules/x/i.js": "mended\n"})
    before = texts(workspace)
    edit = "*** Update File: a.local", "-mine", "+new"
    run = play(
        workspace, patch(*edit, "*** Update File: node_modules/x/i.js", "*** Move to: i", "-mended", "+x"), "done"
    )
    exported = export(run, workspace)
    assert "mine" not in exported and "mended" not in exported and "Left out: a.local" in exported
    runtime("rewind", run, "--yes")
    assert texts(workspace) == before


def test_a_removal_outside_counts_though_its_name_is_used_again_before_the_snapshot(
    agent, workspace, tmp_path, monkeypatch
):
    async def late(*arguments):
        put(tmp_path, {"download": "another"})
        return await take(*arguments)

    put(tmp_path, {"download": "mine"})
    take = recorder.Recorder.take
    agent.open()
    agent.send(bash("touch ../began; until [ -e ../go ]; do sleep 0.01; done; cat ../download > b; rm ../download"))
    wait_for((tmp_path / "began").exists)
    monkeypatch.setattr(recorder.Recorder, "take", late)
    put(tmp_path, {"go": ""})
    agent.thinks()
    agent.close()
    runtime("rewind", agent.id, "--yes")
    assert texts(workspace) == {"b": "mine"}


def test_the_users_edit_is_still_theirs_after_a_stash(agent, workspace):
    put(workspace, {"f": "".join(f"{number}\n" for number in range(20))})
    commit(workspace)
    agent.open()
    agent.act(bash("sed -i 's/^1$/first/' f"))
    put(workspace, {"f": (workspace / "f").read_text() + "private\n"})
    agent.act(bash("git -c user.name=a -c user.email=a@example.com stash"))
    assert "private" not in texts(workspace)["f"]
    agent.act(bash("git stash pop"))
    agent.close()
    assert "+first" in diff(agent.id)["diff"] and "private" not in diff(agent.id)["diff"]
    runtime("rewind", agent.id, "--yes")
    assert "private" in texts(workspace)["f"]


def test_a_patch_lacks_an_ignored_file_that_the_user_made_during_the_run(agent, workspace):
    put(workspace, {".gitignore": "*.local\n"})
    agent.open()
    agent.settle()
    put(workspace, {"a.local": "private\n"})
    agent.act(("read_file", {"path": "a.local"}))
    agent.act(bash("echo more >> a.local; touch b"))
    agent.close()
    exported = export(agent.id, workspace)
    assert "private" not in exported and "Left out: a.local" in exported


def test_what_a_command_left_running_writes_is_named(agent, workspace, tmp_path):
    agent.open()
    agent.act(bash("(until [ -e ../go ]; do sleep 0.01; done; touch late) &"))
    put(tmp_path, {"go": ""})
    wait_for((workspace / "late").exists)
    agent.act(bash("touch own"))
    agent.close()
    found = diff(agent.id)
    assert found["files"] == ["own"] and "background job" in found["omitted"]["late"]


def test_what_the_model_copied_by_hand_outlasts_the_removal_of_its_ignored_source(workspace):
    put(workspace, {".gitignore": "*.local\n", "a.local": "mine\n", "held": "old\n"})
    copies = call("write_file", path="new", content="mine\n"), patch("*** Update File: held", " old", "+mine")
    run = play(workspace, "$ cat a.local", *copies, "$ rm a.local", "done")
    runtime("rewind", run, "--yes")
    assert (texts(workspace)["new"], texts(workspace)["held"]) == ("mine", "old")
    assert "only copy of held" in runtime("rm", run, code=2)


@pytest.mark.parametrize("line", ["cd ../dl && tar -cf {}/t paper && rm paper", "cd ..; cd dl; cat p* > {}/t; rm p*"])
def test_an_archive_of_what_was_removed_in_another_folder_stays(workspace, tmp_path, line):
    put(tmp_path, {"dl/paper": "mine\n"})
    runtime("rewind", play(workspace, f"$ {line.format(workspace)}", "done"), "--yes")
    assert b"mine" in (workspace / "t").read_bytes() and not (tmp_path / "dl/paper").exists()
