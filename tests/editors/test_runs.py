"""A run moves between the terminal and an editor."""

import asyncio
import os
import signal

import pytest
from acp import RequestError

import runtime
from tests.editors.editor import logged, opened, spawned, statuses
from tests.program import alive, call, script, scripted, sh
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.mark.slow
async def test_a_run_begun_in_the_terminal_goes_on_in_the_editor_and_back(workspace, home, cli):
    first = {"thinking": "Hm.", "text": "Writing."} | call("write_file", path="a", content="1\n")
    cli("start", "First", "--mode", "edits", *script(first, "One.", "Two.", "Three.", "Four."))
    [run] = await statuses()
    before = logged(home, run)
    async with spawned(workspace) as editor:
        [listed] = (await editor.agent.list_sessions(cwd=str(workspace))).sessions
        assert (listed.session_id, listed.title) == (run, "First")
        assert (await editor.agent.list_sessions(cwd=str(home))).sessions == []
        assert (await editor.load(run)).modes.current_mode_id == "edits"
        kinds = "user_message_chunk", "agent_thought_chunk", "agent_message_chunk", "tool_call"
        assert [update["sessionUpdate"] for update in editor.updates(*kinds)] == [*kinds, "agent_message_chunk"]
        assert editor.calls()[0]["content"][0]["newText"] == "1\n"
        assert logged(home, run) == before

        await editor.say("Second")
        assert cli("resume", run, "Third", "--mode", "confirm").stdout == "Three.\n"
        editor.wire.clear()
        await editor.say("Fourth")
        assert (editor.said("user_message_chunk"), editor.said()) == ("Third", "Three.\n\nFour.")
        assert editor.updates("current_mode_update")[-1]["currentModeId"] == "confirm"
    cli("replay", run)


async def test_flags_do_not_undo_a_mode_that_was_chosen_since(workspace, home, cli):
    async with opened(workspace, "-y", *script("One.", sh("touch a"), "Two.")) as editor:
        run = await editor.new()
        await editor.say("Go")
        cli("resume", run, "--mode", "confirm")
        editor.answers.append("no")
        await editor.say("Again")
    assert not (workspace / "a").exists()


async def test_a_run_with_a_job_is_kept_until_the_job_ends_or_the_person_lets_go(workspace, cli):
    job = call("bash", command="echo $$ > pid; until [ -e go ]; do sleep 0.05; done", background=True)
    async with opened(workspace, "-y", *script(job, "Started.", job, "Started again.")) as editor:
        run = await editor.new()
        await editor.say("Go")
        assert f"open in process {os.getpid()}" in cli("resume", run, code=2).stderr
        (workspace / "go").touch()
        await until(lambda: "exited with code 0" in editor.said())
        cli("resume", run)

        (workspace / "go").unlink(), (workspace / "pid").unlink()
        await editor.say("Again")
        pid = await until(lambda: (workspace / "pid").exists() and (workspace / "pid").read_text().strip())
        assert await editor.say("/quit") == "end_turn"
        assert not alive(pid)
        cli("resume", run)


async def test_a_run_at_work_in_the_terminal_can_be_read_but_not_taken(workspace, cli):
    terminal = cli.spawn("start", "Wait", "-y", *script(sh("until [ -e go ]; do sleep 0.05; done"), "One.", "Two."))
    try:
        await until(lambda: cli.events("action.started"))
        async with opened(workspace) as editor:
            await editor.load(cli.logs()[-1].parent.name)
            with pytest.raises(RequestError, match=f"open in process {terminal.pid}"):
                await editor.say("Mine")
            (workspace / "go").touch()
            terminal.wait()
            await editor.say("Now mine")
            assert editor.said() == "One.\n\nTwo." and editor.calls()[0]["status"] == "completed"
    finally:
        terminal.kill()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["end of input", signal.SIGTERM, signal.SIGKILL])
async def test_when_the_editor_goes_nothing_is_left_running_and_the_runs_resume(workspace, home, cli, how):
    async with spawned(workspace, *script(sh("echo $$ > pid; sleep 600"), "Done.")) as editor:
        editor.answers.append("yes")
        working = await editor.new()
        turns = [editor.begin("Go")]
        pid = await until(lambda: (workspace / "pid").exists() and (workspace / "pid").read_text().strip())
        asking = await editor.new()
        turns.append(editor.begin("Go"))
        await until(lambda: len(editor.asked()) == 2)
        editor.process.stdin.close() if isinstance(how, str) else editor.process.send_signal(how)
        await editor.process.wait()
        await asyncio.gather(*turns, return_exceptions=True)
    await until(lambda: not alive(pid))
    expected = ["crashed"] * 2 if how == signal.SIGKILL else ["interrupted", "waiting"]
    assert await statuses() == dict(zip([working, asking], expected, strict=True))
    assert cli("resume", working).stdout == "Done.\n"

    async with opened(workspace) as editor:
        await editor.load(asking)
        assert "/continue" in editor.said() and not editor.asked()
        editor.answers.append("no")
        assert await editor.say("/continue") == "end_turn"
        assert len(editor.asked()) == 1 and editor.said().endswith("Done.")


async def test_what_a_rewind_took_back_is_not_replayed_and_a_deleted_run_is_not_begun_again(workspace, cli):
    async with opened(workspace, *script("One.", "Two.", "Three.")) as editor:
        run = await editor.new()
        await editor.say("First")
        await editor.say("Second")
        cli("rewind", run, "--step", 1, "--yes")
        editor.wire.clear()
        await editor.load(run)
        assert (editor.said("user_message_chunk"), editor.said()) == ("First", "One.")
        await editor.agent.close_session(session_id=run)
        editor.wire.clear()
        await editor.agent.resume_session(session_id=run, cwd=str(workspace))
        await editor.say("Third")
        assert (editor.said("user_message_chunk"), editor.said()) == ("", "Three.")
        cli("rm", run)
        with pytest.raises(RequestError, match="has been deleted"):
            await editor.say("Fourth")


async def test_a_long_list_comes_in_pages(workspace):
    agent = runtime.Agent(scripted("Done.", environment={"cwd": str(workspace)}, snapshots={"enabled": False}))
    runs = [(await agent.arun("Go")).id for _ in range(52)]
    async with opened(workspace) as editor:
        first = await editor.agent.list_sessions()
        second = await editor.agent.list_sessions(cursor=first.next_cursor)
    assert sorted(each.session_id for each in first.sessions + second.sessions) == sorted(runs)
    assert len(second.sessions) == 2 and second.next_cursor is None


async def test_a_thread_keeps_its_mode_and_model_before_the_first_prompt_and_leaves_no_run(workspace, home):
    flags = *script(sh("touch a"), "Done.", "Again."), "-m", "small", "-c", 'model.fallbacks=["large"]'
    async with opened(workspace, *flags) as editor:
        run = await editor.new()
        await editor.agent.set_session_mode(session_id=run, mode_id="yolo")
        await editor.agent.set_config_option(session_id=run, config_id="model", value="large")
        for option, value, why in ("model", "other", "not on offer"), ("colour", "red", "no option"):
            with pytest.raises(RequestError, match=why):
                await editor.agent.set_config_option(session_id=run, config_id=option, value=value)
    assert await statuses() == {}
    async with opened(workspace, *flags) as editor:
        assert [option.current_value for option in (await editor.load(run)).config_options] == ["yolo", "large"]
        assert await editor.say("Go.") == "end_turn" and (workspace / "a").exists()
        await editor.say("/model small")
        assert editor.updates("config_option_update")[-1]["configOptions"][1]["currentValue"] == "small"
        await editor.agent.set_config_option(session_id=run, config_id="model", value="large")
        await editor.say("Again.")
    assert {event["model"] for event in logged(home, run, "model.requested")} == {"large"}
    assert not any((home / "drafts").iterdir())
