"""`start` and `resume` with no terminal."""

import json
import os
import re
import signal
import subprocess

import pytest
from PIL import Image

from runtime.cli import slash
from tests.program import Program, alive, call, script, sh, wait_for


def test_the_answer_goes_to_stdout_alone_and_progress_to_stderr(cli):
    flags = "-y", "--check", "true", *script(sh("echo hi", text="Looking."), "The answer.")
    real = Program(cli.workspace, cli.home)
    done = real("start", *flags, input="\ufeffa task\r\nof two lines\r\n", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout == "The answer.\n"
    progress = re.sub(r"import time:.*\n", "", done.stderr)
    assert "Looking.\n$ echo hi" in progress and "The answer." not in progress
    assert cli.events("user.message")[0]["text"] == "a task\nof two lines"
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "msgspec" in imported and not imported & {"rich", "prompt_toolkit", "structlog", "litellm"}

    one_screen = cli.spawn("start", "task", *flags, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert one_screen.communicate()[0].count(b"The answer.") == 1


def test_quiet_json_and_verbose(cli):
    flags = "task", "-y", *script(sh("echo hi"), "Text \x1b[2J stays text.")
    quiet = cli("start", "-q", *flags)
    assert (quiet.stdout, quiet.stderr) == ("Text \\x1b[2J stays text.\n", "")
    loud = cli("start", "--json", "-v", *flags)
    assert [json.loads(line)["seq"] for line in loud.stdout.splitlines()] == [event["seq"] for event in cli.events()]
    assert 'decision=allow rule="mode yolo"' in loud.stderr


def test_a_question_parks_the_run_and_says_how_to_answer(cli, workspace):
    outputs = script(sh("touch a"), call("ask_user", question="Which?"), sh("ls"), "Done.")
    parked = cli("start", "task", "-q", "--step-limit", 3, *outputs, input="y\n", code=4)
    run = cli.logs()[0].parent.name
    assert "touch a" in parked.stderr and f"runtime resume {run} --approve" in parked.stderr
    assert not (workspace / "a").exists()
    assert f'runtime resume {run} "ANSWER"' in cli("resume", "--approve", code=4).stderr
    assert f"runtime resume {run} --step-limit" in cli("resume", run, "that one", input="9\n", code=3).stderr
    assert cli("resume", "--step-limit", 9).stdout == "Done.\n"
    assert (workspace / "a").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_the_command_and_exits_with_130(cli, workspace, number):
    process = cli.spawn("start", "task", "-y", *script(sh("echo $$ > pid; sleep 300")), stderr=subprocess.PIPE)
    pid = wait_for(lambda: (workspace / "pid").exists() and (workspace / "pid").read_text())
    process.send_signal(number)
    assert b"runtime resume" in process.communicate()[1] and process.returncode == 130
    assert not alive(int(pid)) and cli.events("run.stopped")[-1]["status"] == "interrupted"


def test_a_reader_that_goes_away_does_not_stop_the_run(cli):
    process = cli.spawn("start", "task", "-y", "--json", *script(sh("true"), "Done."), stdout=subprocess.PIPE)
    process.stdout.close()
    assert process.wait() == 0 and cli.events("run.stopped")[-1]["status"] == "done"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs /dev/full")
def test_an_answer_that_cannot_be_written_is_a_failure_but_a_closed_stdout_is_not(cli):
    with open("/dev/full", "w") as full:
        process = cli.spawn("start", "task", *script("Done."), stdout=full, stderr=subprocess.PIPE)
    assert b"Cannot write to stdout" in process.communicate()[1] and process.returncode == 1
    assert cli.spawn("resume", preexec_fn=lambda: os.closerange(0, 3)).wait() == 0
    assert cli.events()[-1]["type"] == "run.resumed"


def test_lines_are_turns_and_commands_never_reach_the_model(cli):
    lines = [
        "first", "", "/modle", "/model other", "/tool disable grep", "/tool disable nope", "/tools", "!echo $((6 * 7))",
        "/m", "two", "lines", ".", "/context", "/drop 2", "/drop 99", "/cost", "third", "/quit", "never",
    ]  # fmt: skip
    done = cli(
        "start", "--lines", *script(*({"text": f"Reply {n}.", "cost": 0.5} for n in range(3))), input="\r\n".join(lines)
    )
    assert [event["text"] for event in cli.events("user.message")] == ["first", "two\nlines", "third"]
    assert [event["model"] for event in cli.events("model.requested")] == ["deterministic", "other", "other"]
    for complaint in "Did you mean /mode", "The tools are: bash", "It lists 5 messages":
        assert complaint in done.stderr
    rows = [" ".join(row.split()) for row in done.stdout.splitlines()]
    assert {"Reply 0.", "Reply 2.", "grep disabled read -", "Cost $1.00 of $3"} <= set(rows)
    assert any(re.fullmatch(r"2 \d+ reply Reply 0.", row) for row in rows)
    request = cli("show", "last", "--request").stdout
    assert "42" in request and not any(text in request for text in ("Reply 0.", "/tools", '"name": "grep"'))


def test_lines_go_on_after_a_failure_but_never_answer_a_question(cli, workspace):
    outputs = script({"error": "No luck.", "error_kind": "fatal"}, sh("touch a"), "Done.")
    done = cli("start", "--lines", *outputs, input="one\ntwo\ny\n", code=4)
    assert "No luck." in done.stderr and not (workspace / "a").exists()
    assert len(cli.events("user.message")) == 2


def test_compact_passes_its_focus_and_keeps_the_summary_off_the_screen(cli):
    done = cli(
        "start", "--lines", *script("a " * 900, "b " * 900, "THE NOTES", "Last."), input="1\n2\n/compact the tests\n3\n"
    )
    assert cli.events("compaction.requested")[0]["focus"] == "the tests"
    assert "The context was compacted" in done.stderr and "THE NOTES" not in done.stdout + done.stderr
    assert done.stdout.endswith("Last.\n") and done.stdout.count("b " * 900) == 1


def test_an_image_goes_in_and_a_trajectory_comes_out(cli, workspace):
    Image.new("RGB", (4, 4)).save(workspace / "a picture.png")
    cli("start", "look", "--image", "a picture.png", "-o", "out.json", *script("Seen."))
    [image] = cli.events("user.message")[0]["images"]
    assert (cli.home / "blobs" / image["blob"]).read_bytes() == (workspace / "a picture.png").read_bytes()
    assert json.loads((workspace / "out.json").read_text())["info"]["submission"] == "Seen."


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ([], "blank"),
        (["look", "--image", "fake.png"], "not a usable PNG"),
        (["task", "-o", "nowhere/out.json"], "Cannot write"),
        (["task"], "No model is set"),
    ],
)
def test_unusable_input_starts_no_run(cli, workspace, flags, complaint):
    (workspace / "fake.png").write_text("not an image")
    assert complaint in cli("start", *flags, input=" \n", code=2).stderr
    assert not cli.logs()


def test_an_answer_keeps_its_line_ends_and_shows_other_control_codes(cli):
    process = cli.spawn("start", "Task.", *script("-a\r\n+b\x1b\r\n"), stdout=subprocess.PIPE)
    assert process.communicate()[0] == b"-a\r\n+b\\x1b\r\n"


def test_a_slash_command_is_one_decorated_function(cli, monkeypatch):
    builtin = slash.commands()
    monkeypatch.setattr(slash, "_COMMANDS", list(builtin))
    monkeypatch.setattr(slash, "commands", lambda: slash._COMMANDS)

    @slash.command("/id")
    async def run_id(chat, _):
        """Show the run's id."""
        return chat.run.id

    done = cli("start", "--lines", *script("Done."), input="task\n/id\n")
    assert done.stdout == f"Done.\n{cli.logs()[0].parent.name}\n"


def test_a_parked_question_lists_its_choices_and_a_key_picks_one(cli):
    asks = [call("ask_user", question="Which?", choices=each) for each in (["red", "dark\nblue", "red"], ["2", "1"])]
    bad = [call("ask_user", question="Which?", choices=each) for each in ([*"abcdefghij"], [" "], ["x" * 121])]
    parked = cli("start", "task", "--lines", *script(*bad, *asks, asks[0], "Done."), input="1\n", code=4)
    run = cli.logs()[0].parent.name
    assert "[Which?]\n  1. red\n  2. dark blue\n" in parked.stderr
    assert f"runtime resume {run} 2  # dark blue" in parked.stderr
    assert f"runtime resume {run} b  # 1" in cli("resume", run, "2", "-q", code=4).stderr
    cli("resume", run, "b", code=4)
    assert cli("resume", run, "7").stdout == "Done.\n"
    outcomes = [event["outcome"] for event in cli.events("action.finished")]
    assert "at most 9" in outcomes[0]["error"] and all("1 to 120" in each["error"] for each in outcomes[1:3])
    assert [each["output"] for each in outcomes[3:5]] == ["dark blue", "1"]
    assert cli.events("user.message")[-1]["text"] == "7"
