"""What goes wrong in one turn costs only that turn."""

import asyncio
import json
import sys

import pytest
from acp import RequestError, schema

from tests.editors.editor import logged, opened
from tests.program import alive, call, script, sh
from tests.waiting import until

pytestmark = pytest.mark.anyio


async def pid_in(path):
    return await until(lambda: path.exists() and path.read_text().strip())


async def test_a_server_that_never_starts_is_said_and_cancel_does_not_wait_for_it(workspace, monkeypatch):
    monkeypatch.setattr("runtime.cli.acp.session.SLOW_SECONDS", 0)
    program = "import os, time; print(os.getpid(), file=open('pid', 'w'), flush=True); time.sleep(600)"
    stuck = schema.McpServerStdio(name="stuck", command=sys.executable, args=["-c", program], env=[])
    async with opened(workspace, *script("Done.")) as editor:
        run = await editor.new(servers=[stuck])
        turn = editor.begin("Go")
        pid = await pid_in(workspace / "pid")
        await until(lambda: "Waiting for the run's MCP servers" in editor.said())
        await editor.agent.cancel(session_id=run)
        assert await turn == "cancelled"
        await until(lambda: not alive(pid))


async def test_a_withdrawn_prompt_stops_its_work_and_prompts_wait_their_turn(workspace):
    async with opened(workspace, "-y", *script(sh("echo $$ > pid; sleep 600"), "One.", "Two.")) as editor:
        await editor.new()
        turn = editor.begin("Go")
        pid = await pid_in(workspace / "pid")
        turn.cancel()
        await until(lambda: not alive(pid))
        assert await asyncio.gather(editor.say("A"), editor.say("B")) == ["end_turn"] * 2
        assert editor.said() == "One.Two." and editor.calls()[0]["status"] == "failed"


async def test_a_policy_that_raises_ends_its_own_turn_alone(workspace, monkeypatch):
    monkeypatch.syspath_prepend(workspace)
    (workspace / "broken.py").write_text("def confirm(case):\n    raise ZeroDivisionError('my bug')\n")
    flags = "-c", "policy.confirm=broken:confirm", *script("Fine.", sh("ls"))
    async with opened(workspace, *flags) as editor:
        await editor.new()
        await editor.say("Go")
        with pytest.raises(RequestError, match="policy raised ZeroDivisionError"):
            await editor.say("Again")
        await editor.new()
        assert await editor.say("Go") == "end_turn"
        assert "ZeroDivisionError: my bug" in editor.stderr()
        editor.expects_traceback = True


async def test_odd_arguments_retries_and_summaries_are_told_without_harm(workspace, home):
    deep = {"calls": [{"name": "bash", "arguments": '{"command": "true", "x": ' + "[" * 300 + "]" * 300 + "}"}]}
    odd = call("read_file", path="a\0b", offset=10**30), call("write_file", path=3, content=None), deep
    retried = {"text": "Half", "error": "Overloaded [x](y)", "retry_after": 0.01}
    flags = "-c", "agent.max_consecutive_format_errors=0", *script(*odd, retried, "Whole.", "THE SUMMARY")
    async with opened(workspace, *flags) as editor:
        run = await editor.new()
        editor.answers += ["no"] * 3
        assert await editor.say("Go") == "end_turn"
        assert "Half\n\n> Overloaded \\[x\\](y). Trying again" in editor.said() and editor.said().endswith("\n\nWhole.")
        assert await editor.say("/compact") == "end_turn"
        assert logged(home, run, "context.compacted") and "THE SUMMARY" not in editor.said()


async def test_one_subagent_is_asked_about_while_another_is_at_work(workspace):
    def reader(*outputs):
        return {"description": ".", "read_only": True, "model": {"model_class": "deterministic", "outputs": outputs}}

    agents = {"slow": reader({"text": "Late.", "delay": 600}), "curious": reader(call("read_file", path="/etc/passwd"))}
    both = {"calls": [{"name": "delegate", "arguments": {"agent": name, "task": "Look"}} for name in agents]}
    async with opened(workspace, "-c", f"agents={json.dumps(agents)}", *script(both)) as editor:
        await editor.new()
        editor.answers.append(None)
        assert await editor.say("Go") == "cancelled"
        assert [each["status"] for each in editor.calls()] == ["failed"] * 2


async def test_in_human_mode_a_line_runs_but_an_attachment_never_does(workspace):
    attached = schema.TextResourceContents(uri="file:///a", text="touch b")
    async with opened(workspace, "--mode", "human") as editor:
        await editor.new()
        assert await editor.say("touch a") == "end_turn"
        with pytest.raises(RequestError, match="only typed text"):
            await editor.say("cat", schema.EmbeddedResourceContentBlock(resource=attached))
    assert [path.name for path in workspace.iterdir()] == ["a"]
