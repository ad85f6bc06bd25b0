import os
from contextlib import asynccontextmanager

import anyio
import pexpect
import pyte
import pytest
from msgspec.structs import replace

import runtime
from runtime.adapters.logs.codec import encode_all
from runtime.app.archive import Archive
from runtime.app.travel import index
from runtime.app.travel.index import LogIndex
from runtime.app.travel.moments import after_step
from runtime.app.travel.rewind import rewinding
from runtime.cli.inspector import panes
from runtime.cli.inspector.app import Inspector
from runtime.cli.inspector.rows import entry_row, event_row
from runtime.core import patch
from runtime.core.fold import through_step, walk
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.view import captions
from runtime.view.transcript import transcript_of
from runtime.view.wording import UNSAFE
from tests.program import RUNTIME, call, sh
from tests.views.runs import agent, record

pytestmark = pytest.mark.anyio

HOSTILE = "[bold red]x[/] [@click=app.quit]y[/] \x1b[2J\x1b]0;title\x07\u202e\r"


class Driver:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    def text(self):
        screen = self.app.screen
        widgets = [widget for widget in screen.query("*") if not widget.children]
        return "\n".join(strip.text for widget in widgets for strip in widget.render_lines(widget.outer_size.region))

    async def sees(self, *wanted):
        with anyio.move_on_after(30):
            while not all(words in self.text() for words in wanted):
                await anyio.sleep(0.01)
        assert all(words in self.text() for words in wanted), self.text()

    async def press(self, *keys):
        await self.pilot.press(*keys)
        return self

    @property
    def event(self):
        return self.app.screen.index.events[self.app.screen.cursor - 1]


@asynccontextmanager
async def inspecting(name, size=(130, 40), **moment):
    async with (await Inspector.open(str(name), **moment)).run_test(size=size) as pilot:
        yield Driver(pilot)


async def test_every_moment_has_the_state_and_the_request_that_a_fold_gives(recording, monkeypatch):
    monkeypatch.setattr(index, "EVENTS_PER_CHECKPOINT", 8)
    indexed, request = LogIndex(recording), None
    for run, event in zip(walk(recording.events), recording.events, strict=True):
        request = run.request() if isinstance(event, ev.ModelRequested) else request
        assert indexed.state(event.seq) == run.state
        if sent := indexed.sent(event.seq):
            assert (tuple(sent.messages[: sent.length]), sent.tools) == (request.messages, request.tools)
            assert sent.digest == sent.intent.digest
        assert (sent is None) == (request is None)
    assert [indexed.end_of(step) for step in range(10)] == [through_step(recording.events, n) for n in range(10)]


async def test_no_pane_or_row_lets_a_control_code_through(workspace):
    outputs = [
        sh(f"printf %s '{HOSTILE}' | tee '{HOSTILE[-9:]}'", text=HOSTILE, thinking=HOSTILE),
        {"error": HOSTILE, "text": HOSTILE, "retry_after": 0},
        {"calls": [{"name": HOSTILE, "arguments": HOSTILE}]},
        HOSTILE,
    ]
    recording = await record(workspace, *outputs, task=HOSTILE, model={"model_name": HOSTILE})
    indexed = LogIndex(recording)
    for seq in range(1, len(recording.events) + 1):
        shown = (
            pane(indexed, seq) for pane in (panes.transcript, panes.event, panes.request, panes.state, panes.verdict)
        )
        text = "".join(
            text
            for lines in (*shown, [event_row(indexed, seq, 200), entry_row(indexed, seq, 200)])
            for line in lines
            for text, _ in line
        )
        assert not UNSAFE.search(text) and "\n" not in text
    async with inspecting(recording.name, step=1) as user:
        await user.sees("[bold red]x[/] [@click=app.quit]y[/] \\x1b[2J\\x1b]0;title\\x07\\u202e")
        await (await user.press("6")).sees("+[bold red]x[/]")
        assert not UNSAFE.search(user.text())


async def test_it_steps_both_ways_and_each_pane_shows_that_moment(recording):
    async with inspecting(recording.name, step=3) as user:
        await (await user.press("right")).sees("step 4/9", "It takes the upper middle value", "$0.04 of $0.12")
        await (await user.press("2")).sees('"type": "observation.shown"')
        await (await user.press("3")).sees("matches its digest", "7 tool", "def median(values):")
        await (await user.press("left", "left", "tab", "r")).sees("step 2/9", "cost         $0.02", "2,100 tokens")
        seq = user.event.seq
        assert (await user.press("down", "down", "up")).event.seq == seq + 1
        assert (await user.press("home", "left", "up")).event.seq == 1
        await (await user.press("colon", "8", "enter", "1")).sees("Step 8  rewound")
        await (await user.press("colon", "1", "0", "enter")).sees("Give a step up to 9")
        await user.pilot.click("#cost", offset=(2, 2))
        await user.sees("step 1/9")
        await user.pilot.click("#tabs", offset=(15, 0))
        await user.press("home")
        await user.pilot.click("Timeline", offset=(5, 1))
        await (await user.press("t")).sees('"type": "user.message"')
        assert not user.app.current_theme.dark


async def test_the_timeline_has_steps_and_actions_and_a_key_shows_every_event(recording):
    async with inspecting(recording.name, at=1) as user:
        await user.sees("  ok      read_file stats.py", "asked · edit_file stats.py", "  denied  $ rm -rf build")
        assert "characters to the model" not in user.text()
        await (await user.press("down", "down", "down")).sees("▌  exit 2  $ cat stats.py")
        seq = user.event.seq
        await (await user.press("r")).sees("characters to the model")
        assert (await user.press("down")).event.seq == seq + 1


async def test_it_claims_no_answer_to_what_the_user_was_not_asked(workspace):
    batch = {"calls": [{"name": "bash", "arguments": {"command": f"touch {name}"}} for name in "ab"]}
    settings = {"mode": "confirm", "agent": {"confirm_exit": True}}
    async with agent(workspace, batch, sh("touch c"), "Done.", **settings).start("Go.", attended=True) as run:
        late = ev.UserAnswered(True, (1,))
        for inputs in [ev.UserAnswered(True, (1, 2))], [late, ev.UserMessage("Enough.")], [ev.UserAnswered(True)]:
            await run.rest()
            run.post(*inputs)
        assert (await run.rest()).status == "done"
    indexed = LogIndex(await runtime.load(run.id))
    every = range(1, len(indexed.events) + 1)
    rows = ["".join(text for text, _ in event_row(indexed, seq, 200)).lower() for seq in every]
    assert sum("said" in row for row in rows) == 1
    stories = [captions.judgement(item) for item in indexed.transcript.actions()]
    assert ["by the user" in story for story in stories] == [True, False, False]


async def test_a_cache_miss_is_marked_with_its_cause(workspace):
    usages = {"cache_write": 5000}, {"cache_read": 5000, "input": 100}, {"input": 5200}
    outputs = (sh(f"echo {at}", usage=usage) for at, usage in enumerate(usages))
    async with inspecting((await record(workspace, *outputs, "Done.")).name, step=3) as user:
        await user.sees("step 3    cache miss", "Cache miss of 5,100 tokens")
        assert user.text().count("cache miss") == 1


async def test_it_jumps_to_errors_approvals_and_file_changes(recording):
    async with inspecting(recording.name, size=(80, 24), at=1) as user:
        errors = [ev.tag((await user.press("e")).event) for _ in range(4)]
        assert errors == ["action.finished", "model.failed", "reply.rejected", "action.judged"]
        await (await user.press("e")).sees("There is no later error.")
        await (await user.press("A")).sees("verdict      ask", "rule         mode confirm", "approved by the user")
        await (await user.press("c", "c")).sees("What step 8 changed", "+Fix the median")
        await (await user.press("question_mark")).sees("fork from here", "quit")


async def test_search_finds_text_in_any_field_and_scrolls_to_it(workspace):
    recording = await record(workspace, sh('seq 300; echo "Nee"dle; seq 300'), "A needle.")
    async with inspecting(recording.name, at=3) as user:
        assert isinstance((await user.press("slash", *"needle", "enter")).event, ev.ActionFinished)
        await user.sees("│ 300", "│ Needle")
        assert isinstance((await user.press("n")).event, ev.ModelResponded)
        assert isinstance((await user.press("N")).event, ev.ActionFinished)
        await (await user.press("slash", *"zq", "enter")).sees("No event holds 'zq'.")
    assert isinstance(recording.events[LogIndex(recording).search('"nee"', 3, 1) - 1], ev.ModelResponded)


async def test_it_forks_from_the_cursor_and_goes_into_a_subagent(recording):
    async with inspecting(recording.name, step=6) as user:
        await (await user.press("f")).sees("runtime resume")
        fork = (await runtime.load(user.app.forks[0])).at().state
        assert (fork.step, fork.forked_from) == (6, (recording.name, user.event.seq))
        await (await user.press("enter")).sees("subagent", "step 2/2", "Sound.")
        await (await user.press("escape")).sees("step 6/9")
        for child in {act.child for act in transcript_of(recording.events).actions() if act.child}:
            await Archive().store.remove(child)
        await (await user.press("enter")).sees("is missing")


async def test_it_goes_into_a_subagent_that_is_still_at_work(workspace):
    wait = sh("touch begun; until [ -e go ]; do sleep 0.01; done")
    agents = {"slow": {"description": "Waits.", "model": {"outputs": [wait, "Waited."]}}}
    async with agent(workspace, call("delegate", agent="slow", task="Wait."), "Done.", agents=agents).start(
        "Go."
    ) as run:
        while not (workspace / "begun").exists():
            await anyio.sleep(0.01)
        async with inspecting(run.id) as user:
            await (await user.press("enter")).sees("subagent", "live", "touch begun")
            (workspace / "go").touch()
            await user.sees("Waited.")
            await (await user.press("escape")).sees("Done.")


async def test_the_diff_pane_masks_a_key_that_lies_in_a_file(workspace, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "a-key-of-some-length-1234")
    (workspace / "keys").write_text("a-key-of-some-length-1234\n")
    async with inspecting((await record(workspace, sh("echo more >> keys"), "Done.")).name, step=1) as user:
        await (await user.press("6")).sees("+more", "[masked:SOME_API_KEY]")


async def test_it_follows_a_live_run_and_a_rewind_of_it(workspace):
    async with agent(workspace, sh("touch a"), "All done.", mode="confirm").start("Go.", attended=True) as run:
        await run.rest()
        async with inspecting(run.id) as user:
            await user.sees("live", "step 1/1")
            run.approve()
            await user.sees("All done.", "step 2/2", "Stopped: done")
            seq = (await user.press("left")).event.seq
            run.post(ev.Noted("Something new."))
            await user.sees("Something new.")
            assert user.event.seq == seq
    async with inspecting(run.id) as user:
        async with rewinding(Archive(), run.id) as rewind:
            await rewind.apply(await rewind.plan(after_step(rewind.events, 0)))
        await user.sees("Rewound to step 0", "↶")


async def test_a_foreign_log_runs_nothing_and_a_false_digest_is_named(workspace, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    first, *rest = (await record(workspace, sh("touch a"), "Done.")).events
    names = {
        "policy": {"confirm": "planted:f"},
        "model": {"model_class": "planted:M"},
        "tools": {"custom": ["planted:t"]},
    }
    events = [replace(first, setup=patch.patched(first.setup, {"config": names}))]
    events += [replace(event, digest="0") if isinstance(event, ev.ModelRequested) else event for event in rest]
    (tmp_path / "foreign.jsonl").write_bytes(encode_all(events))
    async with inspecting(tmp_path / "foreign.jsonl", step=1) as user:
        await (await user.press("3")).sees("does not match the recorded digest")
        await (await user.press(*"4561f")).sees("runtime resume")
    assert not (tmp_path / "ran").exists() and (await runtime.load(user.app.forks[0])).at().state.foreign


async def test_a_damaged_log_is_refused_but_opens_up_to_the_damage(workspace, home):
    recording = await record(workspace, sh("echo hi"), "Done.")
    log = home / "runs" / recording.name / "events.jsonl"
    log.write_bytes(log.read_bytes().replace(b'"output":"hi', b'"output":"ho'))
    with pytest.raises(InputError, match="checksum"):
        await Inspector.open(recording.name)
    async with inspecting(recording.name, at=4) as user:
        await user.sees("event 4/4")


def test_in_a_real_terminal(cli, workspace):
    agent(workspace, sh("echo one"), "UserInput.").run("Say it.")
    screen, environ = pyte.Screen(80, 24), os.environ | {"TERM": "xterm-256color"}
    stream = pyte.ByteStream(screen)
    with pexpect.spawn(RUNTIME[0], [*RUNTIME[1:], "inspect"], cwd=cli.workspace, env=environ) as terminal:
        for keys, wanted in ("", "step 2/2"), ("\x1b[D\x1b[D", "│ one"), ("f", "Forked at event"):
            terminal.send(keys)
            while wanted not in "\n".join(screen.display):
                stream.feed(terminal.read_nonblocking(65536, timeout=60))
        terminal.send("q")
        terminal.expect_exact("To go on with the fork: runtime resume")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0
