"""A conversation at the prompt, through a real terminal."""

import json
import re
import signal

import pytest
from PIL import Image

from tests.program import alive, call, script, sh, wait_for

CTRL_C, CTRL_D, UP, LEFT, TAB, ALT_ENTER = "\x03", "\x04", "\x1b[A", "\x1b[D", "\t", "\x1b\r"
ESCAPE = "\x1b"
READY = "What should be done?"
COLOUR = re.compile(rb"\x1b\[(?:\d+;)*(?:3[0-8]|4[0-8]|9[0-7])(?:;\d+)*m")
SLOW = {"text": "The start of a reply.\n" + "and on " * 3000, "delay": 200}
NOISY = """
import logging, anyio
from runtime.schemas.messages import Completion, Reply

class Model:
    def __init__(self, route): pass

    async def complete(self, request, emit):
        logging.getLogger("asyncio").warning("Unknown child process")
        await anyio.to_thread.run_sync(logging.getLogger("runtime").warning, "It was \\x1b[H dropped.")
        return Completion(Reply("Quiet now."), None, 0)
"""


def said(cli):
    return [event["text"] for event in cli.events("user.message")]


def test_the_prompt_edits_completes_and_remembers(terminal, cli, workspace):
    (workspace / "src").mkdir()
    (workspace / "src" / "the parser.py").touch()
    window = terminal("start", *script(*(f"Reply {n}." for n in range(9))), MY_API_KEY="k" * 30)
    window.see(READY)
    window.enter("   ")
    window.press("thrown away" + CTRL_C)
    window.press("一二三四" + LEFT * 2 + "中")
    window.until(lambda: window.prompt == "> 一二中三四")
    assert window.screen.cursor.x == 8
    window.press("\r")
    window.see("Reply 0.")
    window.press("\x1b[200~first\rsecond\r\x1b[201~")
    window.see("> first\n  second")
    assert len(said(cli)) == 1
    window.press("\r")
    window.see("Reply 1.")
    window.enter(f"a{ALT_ENTER}b\\\rc")
    window.see("Reply 2.")
    window.enter("/m")
    window.see("Enter is a new line")
    window.enter("d\re\r.")
    window.see("Reply 3.")
    window.press("read @pars")
    window.see("src/the parser.py")
    window.enter(TAB + "\r")
    window.see("Reply 4.")
    window.press("/cos")
    window.see("Show what this run has used")
    window.enter(TAB)
    window.see("Tokens out")
    Image.new("RGB", (2, 2)).save(workspace / "a shot.PNG")
    window.enter('see @"a shot.PNG", not @gone.png or me@x.png')
    window.see("me@x.png [image]\n\n  Reply 5.")
    window.enter("/etc/hosts holds " + "k" * 30)
    window.see("Reply 6.")
    window.press(CTRL_D)
    assert window.code() == 0
    assert said(cli) == [
        "一二中三四", "first\nsecond", "a\nb\nc", "d\ne", 'read @"src/the parser.py"',
        'see @"a shot.PNG", not @gone.png or me@x.png', "/etc/hosts holds [masked:MY_API_KEY]",
    ]  # fmt: skip
    assert window.text.endswith(f"runtime resume {cli.logs()[-1].parent.name}")
    assert (cli.home / "history.jsonl").stat().st_mode & 0o777 == 0o600

    window = terminal("resume")
    window.see("resumed in confirm mode")
    window.see("Reply 5.")
    window.press(UP)
    window.until(lambda: window.prompt == "> /etc/hosts holds [masked:MY_API_KEY]")


@pytest.mark.parametrize("colour", [True, False])
def test_a_turn_shows_thinking_tools_diffs_markdown_and_its_cost(terminal, workspace, colour):
    (workspace / "a.py").write_text("x = 1\n")
    answer = "# Done\n\nIt is **fixed**.\n```python\nreturn 'text'\n```"
    outputs = [
        sh(r"seq 100; printf '1%%\r9%%'; until [ -e go ]; do sleep 0.05; done", thinking="Let me think."),
        call("edit_file", path="a.py", old="x = 1", new="x = 2"),
        {"error": "Overloaded", "retry_after": 0.01},
        {"text": answer, "usage": {"input": 5000, "output": 70}, "cost": 0.25},
    ]
    flags = "-y", "-m", "tiny", "-c", "model.context_window=10000"
    window = terminal("start", *flags, *script(*outputs), **({} if colour else {"NO_COLOR": "1"}))
    window.see(READY)
    window.enter("fix it")
    window.see("│ 99\n  │ 100\n  │ 9%")
    window.until(lambda: re.search(rf"Running  {'[1-9]' * colour}\d* s", window.text))  # once is enough to see it count
    (workspace / "go").touch()
    window.until(lambda: re.search(r"tiny · [\d.]+ m?s · 5.0k in, 70 out · \$0.25", window.text))
    assert "│ 1\n  │ 2\n  │ … 95 more lines\n  │ 98" in window.text
    assert "edit_file a.py  +1 -1\n     1 - x = 1\n     1 + x = 2" in window.text
    assert "Overloaded. Trying again in 0.01 s." in window.text
    assert "  Done\n\n  It is fixed.\n\n    return 'text'" in window.text
    assert re.search(rb"\x1b\[2;3m *Let me think", window.raw)
    window.until(lambda: re.search(r"yolo · tiny · context 50% of 10k · run \w{10}$", window.text))
    assert b"\x1b[?1049h" not in window.raw, "it stays in the normal scrollback"
    if colour:
        assert [window.colour(text) for text in ("- x = 1", "+ x = 2", "return")] == ["red", "green", "magenta"]
    assert bool(COLOUR.search(window.raw)) == colour


def test_steering_is_logged_at_once_and_follows_the_open_results(terminal, cli, sent, workspace):
    flood = "until [ -e go ]; do yes | head -c 2000000; done"
    window = terminal("start", "task", "-y", "--exit-immediately", *script(sh(flood), "Done."))
    window.see("│ y")
    window.enter("use tabs")
    window.see("queued: use tabs")
    assert said(cli) == ["task", "use tabs"] and not cli.events("action.finished")
    (workspace / "go").touch()
    assert window.code() == 0
    assert [message["role"] for message in json.loads(sent())[-2:]] == ["tool", "user"]


def test_ctrl_c_stops_the_work_and_asks_what_to_do_instead(terminal, cli, sent, workspace):
    command = sh("echo $$ > pid; echo so $((6 * 7)) far; sleep 300")
    window = terminal("start", "task", "-y", *script(command, SLOW))
    window.see("so 42 far")
    window.press(CTRL_C)
    window.see("What should it do instead?")
    assert not alive(int((workspace / "pid").read_text()))
    window.enter("try another way")
    window.see("The start of a reply.")
    window.press(CTRL_C)
    window.see("Interrupted.", 2)
    assert cli.events("model.failed")[0]["partial"].startswith("The start of a reply.")
    window.enter("")
    window.see("The start of a reply.", 2)
    window.press(ESCAPE)
    window.see("Interrupted.", 3)
    window.enter("/c")
    window.see("The start of a reply.", 3)
    window.press(CTRL_C * 2)
    assert window.code() == 130
    assert "runtime resume" in window.text
    request = sent()
    assert "so 42 far" in request and "The start of a reply" not in request
    assert request.count("try another way") == 1 and request.count("lets you go on") == 2
    assert "Now in confirm mode" in window.text and len(cli.events("config.changed")) == 1


@pytest.mark.parametrize("how", ["ctrl-d", "sigterm", "closed"])
def test_any_way_out_leaves_a_run_that_resumes(terminal, cli, workspace, how):
    window = terminal("start", "task", "-y", *script(sh("echo $$ > pid; echo up$?; sleep 300"), "Done."))
    window.see("up0")
    if how == "closed":
        window.process.ptyproc.fileobj.close()
    else:
        window.press(CTRL_D) if how == "ctrl-d" else window.process.kill(signal.SIGTERM)
        assert window.code() == 130
        assert "runtime resume" in window.text
        assert window.process.getecho(), "the terminal is as it was"
    wait_for(lambda: not window.process.isalive())
    assert window.process.exitstatus == 130
    assert cli.events("run.stopped")[-1]["status"] == "interrupted" and not alive(int((workspace / "pid").read_text()))
    assert cli("resume").stdout == "Done.\n"


def test_a_failed_call_returns_to_the_prompt(terminal, cli):
    window = terminal("start", "task", *script({"error": "The key is wrong.", "error_kind": "fatal"}, "Back."))
    window.see("The key is wrong.")
    window.see("/continue")
    window.enter("/continue")
    window.answer("wants to finish", "")
    assert window.code() == 0
    assert said(cli) == ["task"]


def test_a_failed_call_ends_a_task_that_was_to_exit_immediately(terminal):
    window = terminal("start", "task", "--exit-immediately", *script({"error": "No credit.", "error_kind": "fatal"}))
    assert window.code() == 1
    assert "No credit." in window.text and "runtime resume" in window.text


def test_warnings_take_their_place_in_the_scrollback(terminal, workspace):
    (workspace / "noisy.py").write_text(NOISY)
    window = terminal("start", "--model-class", "noisy.Model", PYTHONPATH=str(workspace))
    window.see(READY)
    window.enter("task")
    window.see("Quiet now.")
    assert "> task\n\n  It was \\x1b[H dropped.\n" in window.text and b"child process" not in window.raw


def test_resume_picks_another_run_and_an_unused_prompt_leaves_none(terminal, cli):
    cli("start", "the older task", *script("The older answer.", "And more."))
    older = cli.logs()[0].parent.name
    window = terminal("start", "--mode", "human")
    window.see("A command.")
    window.enter("/resume nowhere")
    window.see("There is no run or log")
    window.enter("/resume")
    window.see("the older task (done, 1 step)")
    window.enter(TAB)
    window.see("The older answer.")
    window.see(f"run {older}", 2)
    window.enter("/q")
    assert window.code() == 0
    assert [log.parent.name for log in cli.logs()] == [older]


def test_undo_takes_a_turn_back_with_its_files_and_redo_returns_it(terminal, sent, workspace):
    window = terminal("start", "-y", *script(sh("echo new > file"), "Made.", "Fine."))
    window.see(READY)
    window.enter("make a file")
    window.see("Made.")
    window.enter("/undo")
    window.see("delete   file")
    window.see("Rewind?")
    window.press(CTRL_C)
    window.see("Nothing was changed.")
    window.until(lambda: window.prompt == ">")
    window.enter("/undo")
    window.see("Rewind?", 2)
    window.enter("y")
    window.until(lambda: window.prompt == "> make a file")
    assert not (workspace / "file").exists()
    window.enter("/redo")
    window.see("Rewind?", 3)
    window.enter("y")
    window.see("The rewind is undone")
    window.until(lambda: window.prompt == ">")
    window.enter("thanks")
    window.see("Fine.")
    assert (workspace / "file").read_text() == "new\n" and "Made." in sent()
    assert window.text.count("Made.") == 1, "the conversation is not printed again"


def test_the_prompt_is_ready_before_litellm_has_loaded(terminal, cli):
    window = terminal(
        "start",
        hasty=False,
        ANTHROPIC_API_KEY="k" * 30,
        ANTHROPIC_API_BASE="http://127.0.0.1:9",
        PYTHONPROFILEIMPORTTIME="1",
    )
    window.until(lambda: READY.encode() in window.raw)
    before = window.raw.partition(READY.encode())[0]
    assert b" prompt_toolkit\r" in before and b" litellm\r" not in before
    assert b"Found ANTHROPIC_API_KEY, so the model is anthropic/" in before


def test_a_notice_about_the_settings_is_not_repeated_when_undo_reopens_the_run(terminal, workspace):
    (workspace / ".env").write_text("KEY=1\n")
    (workspace / "AGENTS.md").symlink_to(".env")
    window = terminal("start", *script("One.", "Two."))
    window.see(READY)
    window.enter("task")
    window.see("One.")
    window.enter("/undo")
    window.see("Rewind?")
    window.enter("y")
    window.until(lambda: window.prompt == "> task")
    window.enter("")
    window.see("Two.")
    assert " ".join(window.text.split()).count("leads to a secret") == 1
