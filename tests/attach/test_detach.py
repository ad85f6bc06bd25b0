"""`--detach` and `attach` with no terminal, as a script uses them."""

import json
import os
import signal
import subprocess

import anyio
import pytest

from runtime.app.attach.client import connect
from runtime.cli.hosting.detached import resume_detached
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.events import MessageQueued
from tests.attach.runs import is_live, logged, until_file, writer
from tests.in_process import InProcess
from tests.program import alive, call, script, sh, wait_for


@pytest.fixture
def here(workspace, home):
    """The program in this process, for the commands that do not detach."""
    return InProcess(workspace, home)


def detach(cli, *arguments):
    run = cli("start", "--detach", "Go.", *arguments).stdout.strip()
    return run, cli.home / "runs" / run / "events.jsonl"


def test_a_detached_run_works_asks_is_answered_and_ends(cli, here, workspace):
    run, log = detach(cli, *script(sh(until_file("go")), call("ask_user", question="Which?"), "All done."))
    assert os.getsid(writer(log)) == writer(log)
    asked = here("attach", run, code=4)
    assert asked.stdout == "" and "needs approval" in asked.stderr
    assert [(each["id"], each["status"], each["live"]) for each in here.json("list", "--json")] == [
        (run, "waiting", True)
    ]
    assert "(live) Go." in here("list").stdout
    assert f"runtime attach {run}" in here("resume", run, code=2).stderr

    process = writer(log)
    hint = asked.stderr.partition("To allow it:  runtime ")[2].splitlines()[0]
    (workspace / "go").touch()
    answered = here(*hint.split(), code=4)
    assert "saw go" in answered.stderr and "Which?" in answered.stderr
    assert here("resume", run, "The red one.").stdout == "All done.\n"
    assert writer(log) == process and not is_live(log) and not log.with_name("socket").exists()
    assert [event["text"] for event in logged(log, "user.message")] == ["Go.", "The red one."]

    assert here("attach", run).stdout == "All done.\n"
    assert "(live)" not in here("list").stdout
    printed = here("attach", run, "--json", "--after", 2).stdout.splitlines()
    assert [json.loads(line)["seq"] for line in printed] == list(range(3, len(log.read_bytes().splitlines()) + 1))


def test_a_question_that_nobody_answers_parks_the_run(cli, here):
    run, log = detach(cli, "-c", "agent.park_after_seconds=0.5", *script(sh("touch a"), "Done."))
    wait_for(lambda: here("attach", run, code=4) and not is_live(log))
    assert logged(log, "run.stopped")[-1]["status"] == "waiting"
    assert here("resume", run, "--approve").stdout == "Done.\n"


def test_a_detached_run_that_asks_fires_the_notification_hook(cli, here, tmp_path):
    told = tmp_path / "told.json"
    hooks = tmp_path / "hooks.toml"
    hooks.write_text(f"""
[[hooks.Notification]]
hooks = [{{ type = "command", command = "cat > {told}.new; mv {told}.new {told}" }}]
""")
    run, log = detach(cli, "-c", hooks, *script(sh("touch a"), "Done."))
    said = json.loads(wait_for(lambda: told.exists() and told.read_text()))
    assert (said["session_id"], said["notification_type"]) == (run, "permission_prompt") and is_live(log)
    assert here("resume", run, "--approve", "--question", said["question"]).stdout == "Done.\n"


def test_attach_prints_no_answer_that_was_rewound(here):
    here("start", "Go.", *script("Undone."))
    here("rewind", "last", "--step", 0, "--yes")
    assert here("attach", code=130).stdout == ""


def test_an_error_at_the_start_reaches_the_user(cli):
    done = cli("start", "--detach", "Go.", *script("x"), "--cwd", "nowhere", code=2)
    assert done.stdout == "" and "nowhere" in done.stderr and not cli.logs()


@pytest.mark.slow
def test_detach_refuses_what_it_cannot_do(cli):
    assert "--lines" in cli("start", "--detach", "--lines", *script("x"), code=2).stderr
    assert "no run" in cli("resume", "--detach", "nothing", code=2).stderr
    assert "model" in cli("start", "--detach", "Go.", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("how", ["--stop", signal.SIGTERM, signal.SIGKILL])
def test_ending_a_detached_run_ends_its_command_and_tells_its_client(cli, here, workspace, how):
    run, log = detach(cli, "-y", *script(sh(until_file("never")), "Done."))
    command = int(wait_for(lambda: (workspace / "never.pid").exists() and (workspace / "never.pid").read_text()))
    with (workspace.parent / "seen").open("w+") as seen:
        client = cli.spawn("attach", run, stderr=seen)
        wait_for(lambda: os.fstat(seen.fileno()).st_size)
        here("attach", run, how) if how == "--stop" else os.kill(writer(log), how)
        assert client.wait() == (1 if how == signal.SIGKILL else 130)
        assert f"runtime resume {run}" in (workspace.parent / "seen").read_text()
    wait_for(lambda: not alive(command) and not is_live(log))
    assert cli("resume", run, "--detach", "--json").stdout == f'{{"id":"{run}"}}\n'
    assert here("attach", run).stdout == "Done.\n"


@pytest.mark.slow
def test_a_plan_is_approved_with_a_new_mode_as_the_hint_says(cli, here, workspace):
    outputs = call("propose_plan", plan="Write a."), call("write_file", path="a", content="a"), "Built."
    run, _ = detach(cli, "--mode", "plan", *script(*outputs))
    hint = here("attach", run, code=4).stderr.partition("To build it:      runtime ")[2].splitlines()[0]
    assert here(*hint.split()).stdout == "Built.\n" and (workspace / "a").exists()


@pytest.mark.slow
def test_a_stale_approval_or_a_rejection_brings_in_no_mode_that_never_asks(cli, here, workspace):
    run, log = detach(cli, *script(sh("touch a"), "Fine."))
    here("attach", run, code=4)
    seq = logged(log, "user.asked")[0]["seq"]
    assert "no longer open" in here("resume", run, "--approve", "--question", seq - 1, "-y", code=2).stderr
    assert "--stop" in here("resume", run, "--reject", "No.", "-y", code=2).stderr
    assert here("resume", run, "--reject", "No.", "--question", seq).stdout == "Fine.\n"
    assert not (workspace / "a").exists()


def test_a_program_wakes_a_stopped_run_and_talks_to_it(here, home):
    here("start", "Go.", *script("One.", "Two."))
    log = here.logs()[-1]
    run = log.parent.name

    async def talk():
        with pytest.raises(InputError, match="no run or log"):
            await resume_detached("nothing")
        await resume_detached(run, "--paused")
        async with connect(run) as client:
            await client.send(ev.UserMessage("More."))
            assert (await client.rest()).answer == "Two."
            await client.disconnected()

    anyio.run(talk)
    assert not is_live(log)


def test_a_detached_run_keeps_to_its_worktree_until_it_is_merged(cli, here, workspace):
    commit = "git -c user.name=a -c user.email=a@b.c commit -qm first"
    subprocess.run(f"git init -q && touch old && git add old && {commit}", shell=True, cwd=workspace, check=True)
    started = cli("start", "--detach", "Go.", "--worktree", "side", "-y", *script(sh("echo hi > new"), "Done."))
    run = started.stdout.strip()
    log, attached = cli.home / "runs" / run / "events.jsonl", here("attach", run)
    assert attached.stdout == "Done.\n"
    assert started.stderr.endswith(f"runtime merge {run}\n") and attached.stderr.endswith(f"runtime merge {run}\n")
    wait_for(lambda: not is_live(log))
    assert not (workspace / "new").exists()
    here("merge", run, "-y")
    assert (workspace / "new").read_text() == "hi\n"


@pytest.mark.anyio
async def test_a_queued_message_with_an_unusable_image_stays_queued(cli, workspace):
    (workspace / "a.png").write_text("no image")
    run, log = detach(cli, "-y", *script(sh(until_file("go")), "Done."))
    async with connect(run) as client:
        await client.send(MessageQueued("See @a.png"))
    (workspace / "go").touch()
    wait_for(lambda: not is_live(log))
    errors = log.with_name("stderr").read_text()
    assert errors.startswith(f"{workspace / 'a.png'} is") and not logged(log, "message.dequeued")
