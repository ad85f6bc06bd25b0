"""The keys, signals and commands around a turn, through a real terminal."""

import signal
import subprocess
import time

import pytest

from tests.program import alive, call, script, sh

READY, WAIT = "What should be done?", sh("until [ -e go ]; do sleep 0.05; done")
ENDINGS = signal.SIGKILL, signal.SIGTERM
SHIFT_TAB, UP = "\x1b[Z", "\x1b[A"


def said(cli):
    return [event["text"] for event in cli.events("user.message")]


def test_new_lines_the_editor_the_title_and_the_bell(terminal, cli):
    window = terminal("start", *script("One.", "Two."), VISUAL="sed -i s/draft/edited/")
    window.see(READY)
    window.press("\x1b[200~\a\x1b]2;x\x1b[201~")
    window.enter("a\x1b[13;2ub\nc\x1b[27;2;13~d\x1b[13;5ue")
    window.until(lambda: window.screen.title == r"Done · \x07\x1b]2;xa b c d e · runtime")
    window.until(lambda: b"\a" in window.raw)
    assert window.raw.count(b"\a") == 1
    window.press("a draft\x18\x05")
    window.until(lambda: window.prompt == "> a edited")
    window.enter("")
    window.see("Two.")
    window.press("\x04")
    assert window.code() == 0 and window.screen.title == ""
    assert said(cli) == ["\a\x1b]2;xa\nb\nc\nd\ne", "a edited"]


def test_a_question_can_notify_the_desktop_and_leaving_it_gives_the_title_back(terminal):
    window = terminal("start", "task\x1b\\", *script(sh("touch a")), RUNTIME_NOTIFY="desktop")
    window.until(lambda: "\x1b]9;runtime: Waiting for you · task\\x1b\\\x1b\\".encode() in window.raw)
    window.press("\x04")
    assert window.code() == 4 and window.screen.title == ""


@pytest.mark.slow
def test_shift_tab_never_reaches_yolo_and_no_mode_on_the_way_applies(terminal, cli):
    window = terminal("start", "-y", *script("Done."))
    window.see(READY)
    for presses, mode in (3, "edits"), (4, "plan"), (1, "confirm"):
        window.press(SHIFT_TAB * presses)
        window.see(f"Now in {mode} mode")
    modes = [event["changes"]["config"]["agent"]["mode"] for event in cli.events("config.changed")]
    assert modes == ["edits", "plan", "confirm"]


@pytest.mark.parametrize("ending", [None, *(pytest.param(each, marks=pytest.mark.slow) for each in ENDINGS)])
def test_queued_messages_follow_the_turn_in_order_and_outlast_the_process(terminal, cli, workspace, ending):
    window = terminal("start", "task", "-y", "--exit-immediately", *script(WAIT, "One.", "Two.", "Three."))
    window.see("Running")
    window.press("second\tthird\tmistake\t")
    window.see("after the turn: mistake")
    window.press(UP)
    window.until(lambda: window.prompt == "> mistake" and "turn: mistake" not in window.text)
    assert said(cli) == ["task"]
    if ending:
        window.process.kill(ending)
        window.code()
        window = terminal("resume", "--exit-immediately")
    (workspace / "go").touch()
    assert window.code() == 0
    assert said(cli) == ["task", "second", "third"]
    assert window.text.index("One.") < window.text.index("> second") < window.text.index("Two.")


def test_an_interrupt_holds_the_queue_until_enter(terminal, cli):
    window = terminal("start", "task", "-y", *script(WAIT, "One."))
    window.see("Running")
    window.press("next\t\x03")
    window.see("Enter sends the queued message")
    assert said(cli) == ["task"]
    window.enter("")
    window.see("One.")
    assert said(cli) == ["task", "next"]


def test_diff_jobs_export_and_init(cli, workspace):
    (workspace / "mine.md").write_text("kept")
    outputs = call("write_file", path="a.py", content="x = 1\n"), call("bash", command="sleep 300", background=True)
    lines = "/diff", "/jobs", "task", "/diff", "/jobs", "/export out.md", "/export mine.md", "/export a.xyz", "/init"
    done = cli("start", "--lines", "-y", *script(*outputs, "Made.", "Written."), input="\n".join(lines))
    text = done.stdout + done.stderr
    for expected in "No file was changed.", "No job is running.", "+++ b/a.py", "s  sleep 300", "File exists", ".html":
        assert expected in text
    assert "Made." in (workspace / "out.md").read_text() and (workspace / "mine.md").read_text() == "kept"
    assert "AGENTS.md" in said(cli)[-1]


def test_the_user_stops_one_job_while_the_model_waits_for_it(terminal, cli, workspace):
    jobs = [call("bash", command=f"echo $$ > {name}; exec sleep 300", background=True) for name in "ab"]
    window = terminal("start", "-y", *script(*jobs, call("job", id=1, action="wait", timeout=300), "Seen."))
    window.see(READY)
    window.enter("task")
    window.see("○ job")
    first, second = (
        int(window.until(lambda path=workspace / name: path.exists() and path.read_text())) for name in "ab"
    )
    window.enter("/jobs stop 9")
    window.see("running job: 1, 2")
    window.enter("/jobs stop 1")
    window.see("Seen.")
    assert (alive(first), alive(second)) == (False, True)
    window.enter("/jobs stop all")
    window.see("Job 2 was stopped")
    assert not alive(second)
    cli("replay", "last")


def test_runs_are_listed_with_dates_and_branches_and_a_lone_message_resumes_the_last(cli, workspace):
    subprocess.run(["git", "init", "-qb", "trunk"], cwd=workspace, check=True)
    cli("start", "task", "-y", *script(sh("git checkout -qb topic/x; touch a"), "One.", "Two."))
    assert cli("resume", "and the docs").stdout == "Two.\n"
    cli("resume", "0badc0de", code=2)
    assert said(cli) == ["task", "and the docs"]
    date = time.strftime("%Y-%m-%d %H:%M", time.localtime(cli.events()[-1]["time"]))
    assert f"{date}  topic/x  task" in cli("list").stdout
    picker = cli("start", "--lines", *script("Unused."), input="/resume\n")
    assert f"{date} · topic/x · task" in picker.stdout + picker.stderr
