"""`/detach` and `attach`, through real terminals."""

import os
import signal

import pytest

from tests.attach.runs import is_live, logged, until_file, writer
from tests.program import alive, call, script, sh, wait_for

CTRL_C, CTRL_D = "\x03", "\x04"
READY = "What should be done?"


def pid_in(path):
    return int(wait_for(lambda: path.exists() and path.read_text()))


def test_detach_in_mid_action_keeps_the_command_and_the_jobs(terminal, cli, workspace):
    job = call("bash", command=until_file("job"), background=True)
    first = terminal("start", "-y", *script(job, sh(until_file("go")), "All done.", "Again."))
    first.see(READY)
    first.enter("Go.")
    kept = pid_in(workspace / "job.pid"), pid_in(workspace / "go.pid")
    log = cli.logs()[-1]
    first.enter("/detach")
    assert first.code() == 0
    first.see(f"runtime attach {log.parent.name}")
    first.process.close()

    second = terminal("attach")
    second.see("until [ -e go ]")
    assert all(map(alive, kept))
    (workspace / "go").touch()
    second.see("All done.")
    second.enter("/jobs")
    second.see("until [ -e job ]")
    second.enter("Once more.")
    second.see("Again.")
    second.press(CTRL_D)
    assert second.code() == 0 and alive(kept[0]) and is_live(log)
    assert not logged(log, "run.resumed") and not logged(log, "user.left")


@pytest.mark.slow
def test_two_terminals_share_a_question_a_mode_and_an_undo(terminal, cli, workspace):
    outputs = call("write_file", path="a", content="one\n"), "Wrote it.", "Afresh."
    run = cli("start", "--detach", "Write a.", *script(*outputs)).stdout.strip()
    ann, bob = terminal("attach", run), terminal("resume", run)
    bob.answer("Attach to it?", "y")
    bob.see("write_file")
    ann.answer("write_file", "y")
    bob.see("Wrote it.")
    bob.enter("/mode edits")
    ann.see("edits ·")
    bob.enter("/mcp")
    bob.see("There is no MCP server")

    bob.enter("/undo")
    bob.see("Rewind?")
    ann.enter("Start over.")  # it waits for the rewind
    bob.answer("Rewind?", "y")
    bob.see("Rewound to step 0")
    ann.see("step 0")
    assert not (workspace / "a").exists()
    bob.see("Afresh.")
    assert [event["actions"] for event in logged(cli.logs()[-1], "user.answered") if "actions" in event] == [[1]]

    bob.press(CTRL_C + CTRL_D)
    assert bob.code() == 0
    cli("attach", run, "--stop")
    assert ann.code() == 0
    ann.see("has closed it")


@pytest.mark.slow
def test_a_terminal_follows_the_undo_of_the_runs_own_and_outlives_a_borrower(terminal, cli, workspace):
    own = terminal("start", "-y", *script("First.", sh("touch a"), "Second.", "Third."))
    own.see(READY)
    own.enter("One.")
    wait_for(
        lambda: "done" in [event["status"] for event in cli.events("run.stopped")]
    )  # or the next message steers this turn
    own.enter("Two.")
    own.see("Second.")
    guest, doomed = terminal("attach"), terminal("attach")
    guest.see("Second.")
    doomed.see("Second.")
    doomed.enter("/undo")
    doomed.see("Rewind?")
    doomed.process.kill(signal.SIGKILL)
    wait_for(lambda: logged(cli.logs()[-1], "run.resumed"))
    own.see("context")
    own.enter("/undo")
    own.answer("Rewind?", "y")
    guest.see("step 1")
    guest.enter("Three.")
    own.see("Third.")
    guest.see("Third.")
    assert not (workspace / "a").exists()


@pytest.mark.slow
def test_an_attached_terminal_leaves_the_finish_to_the_runs_own(terminal, cli):
    own = terminal("start", "Go.", *script("First.", "Second."))
    own.see("accept, and leave")
    guest = terminal("attach")
    guest.see("attached to run")
    guest.enter("More.")
    own.see("Second.")
    guest.see("Second.")
    assert not logged(cli.logs()[-1], "user.answered")
    own.press(CTRL_D)
    assert (own.code(), guest.code()) == (0, 0)


@pytest.mark.slow
def test_a_run_stays_detached_through_the_undo_of_its_only_terminal(terminal, cli):
    cli("start", "--detach", "Go.", *script(sh("touch a"), "Done."))
    log, window = cli.logs()[-1], terminal("attach")
    process = writer(log)
    window.answer("Allow this?", "/undo")
    window.answer("Rewind?", "y")
    window.see("Rewound to step 0")
    window.until(lambda: window.prompt == "> Go.")
    window.press(CTRL_C + CTRL_D)
    assert window.code() == 0 and is_live(log) and writer(log) == process


@pytest.mark.slow
def test_slash_resume_attaches_to_a_live_run(terminal, cli):
    run = cli("start", "--detach", "Go.", *script(sh("touch a"), "Done.")).stdout.strip()
    window = terminal("start", *script("Unused."))
    window.see(READY)
    window.enter(f"/resume {run}")
    window.see(f"attached to run {run}")
    window.answer("Allow this?", "y")
    window.see("Done.")


@pytest.mark.slow
def test_a_detached_run_sends_what_was_queued(terminal, cli, workspace):
    window = terminal("start", "-y", "Go.", *script(sh(until_file("go")), "First.", "Second."))
    pid_in(workspace / "go.pid")
    window.press("Then this.\t")
    wait_for(lambda: logged(cli.logs()[-1], "message.queued"))
    window.enter("/detach")
    assert window.code() == 0
    (workspace / "go").touch()
    wait_for(lambda: not is_live(cli.logs()[-1]))
    assert cli("attach").stdout == "Second.\n"


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_to_a_plain_start_ends_it_and_its_command(terminal, cli, workspace, number):
    window = terminal("start", "-y", "Go.", *script(sh(until_file("never"))))
    command = pid_in(workspace / "never.pid")
    worker = writer(cli.logs()[-1])
    window.process.kill(number)
    assert window.code() == (None if number == signal.SIGKILL else 130)
    wait_for(lambda: not (alive(command) or alive(worker)))
    assert bool(logged(cli.logs()[-1], "user.left")) == (number != signal.SIGKILL)


@pytest.mark.slow
def test_the_shell_sees_the_death_of_the_process_that_has_the_run(terminal, cli, workspace):
    window = terminal("start", "-y", "Go.", *script(sh(until_file("never"))))
    pid_in(workspace / "never.pid")
    os.kill(writer(cli.logs()[-1]), signal.SIGKILL)
    assert window.code() is None and window.process.signalstatus == signal.SIGKILL


def test_attaching_shows_the_last_steps_before_the_question(terminal, cli):
    steps = [sh(f"echo step-{number}") for number in range(1, 8)]
    run = cli("start", "--detach", "Go.", *script(*steps, sh("touch a"), "Finished.")).stdout.strip()
    cli("attach", run, code=4)
    window = terminal("attach", run)
    window.see("Allow this?")
    assert [number for number in range(1, 8) if f"│ step-{number}" in window.text] == [4, 5, 6, 7]
    window.answer("Allow this?", "y")
    window.see("Finished.")
    cli("attach", run, "--stop")
