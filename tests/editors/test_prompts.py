import base64
import io
import json
import os
import subprocess
import sys

import pytest
from acp import RequestError, schema
from PIL import Image

from tests.editors.editor import logged, opened, spawned, statuses
from tests.program import RUNTIME, alive, call, script, sh
from tests.waiting import until

pytestmark = pytest.mark.anyio


def png():
    Image.new("RGB", (4, 4), "red").save(saved := io.BytesIO(), "PNG")
    return base64.b64encode(saved.getvalue()).decode()


async def test_a_turn_streams_thinking_text_calls_and_usage_before_it_ends(workspace, home, cli):
    (workspace / "a.py").write_text("".join(f"line {n}\n" for n in range(1, 21)))
    flags = script(
        {"thinking": "Look first.", "text": "I will read the file now.", "cost": 0.25}
        | call("read_file", path="a.py", offset=5),
        call("edit_file", path="a.py", old="line 10\n", new="ten\n"),
        call("write_file", path="new é.txt", content="fresh\n"),
        call("grep", pattern="ten"),
        sh("printf '```\\n\\033[2J'; exit 3"),
        "All done.",
    )
    async with spawned(workspace, "-y", "-c", "model.context_window=100000", *flags) as editor:
        run = await editor.new()
        assert await editor.say("Fix it") == "end_turn"
        assert "result" in editor.wire[-1]
        assert editor.said("agent_thought_chunk") == "Look first."
        assert editor.said() == "I will read the file now.All done."
        assert len(editor.updates("agent_message_chunk")) == 3
        read, edit, write, grep, bash = editor.calls()
        assert [each["kind"] for each in editor.calls()] == ["read", "edit", "edit", "search", "execute"]
        assert [each["status"] for each in editor.calls()] == ["completed"] * 4 + ["failed"]
        assert read["locations"] == [{"path": f"{workspace}/a.py", "line": 5}]
        assert edit["locations"] == [{"path": f"{workspace}/a.py", "line": 10}]
        [diff] = edit["content"]
        assert "line 9\nline 10\nline 11\n" in diff["oldText"]
        assert diff["oldText"].replace("line 10", "ten") == diff["newText"]
        assert write["content"] == [{"type": "diff", "path": f"{workspace}/new é.txt", "newText": "fresh\n"}]
        assert grep["title"] == "grep ten"
        assert bash["content"][0]["content"]["text"].startswith("````text\n```\n") and "\x1b" not in str(bash)
        assert bash["rawOutput"] == {"exit_code": 3}
        usage = editor.updates("usage_update")[-1]
        assert usage["cost"] == {"amount": 0.25, "currency": "USD"} and 0 < usage["used"] < usage["size"] == 100000
        assert editor.updates("session_info_update")[0]["title"] == "Fix it"
    assert await statuses() == {run: "done"}
    cli("replay", run)


async def test_mentions_attachments_and_images_reach_the_model_and_bad_ones_are_refused(workspace, home):
    selection = schema.TextResourceContents(uri="file:///src/b.py#L2:3", text="x = {{ 1 }}")
    binary = schema.BlobResourceContents(uri="file:///a.zip", blob="AAAA", mime_type="application/zip")
    async with opened(workspace, *script("Seen.", "Again.")) as editor:
        run = await editor.new()
        for block, why in [
            (" \n", "blank"),
            (schema.ImageContentBlock(data="AAAA", mime_type="image/png"), "not a usable PNG"),
            (schema.ImageContentBlock(data="A", mime_type="image/png"), "not base64"),
            (schema.AudioContentBlock(data="AAAA", mime_type="audio/wav"), "Audio"),
        ]:
            with pytest.raises(RequestError, match=why):
                await editor.say(block)
        assert not (home / "runs").exists()
        await editor.say(
            "Compare", schema.ResourceContentBlock(name="a", uri="file:///my%20dir/%C3%A9.py"), " with ",
            schema.EmbeddedResourceContentBlock(resource=selection),
            schema.EmbeddedResourceContentBlock(resource=binary),
            schema.ImageContentBlock(data=png(), mime_type="image/png"),
        )  # fmt: skip
        await editor.say("![a picture](x) and touch nothing")
        editor.wire.clear()
        await editor.load(run)
        assert editor.updates("user_message_chunk")[1]["content"]["data"] == png()
    first, second = logged(home, run, "user.message")
    assert first["text"] == (
        "Compare @/my dir/é.py with @/src/b.py#L2:3 @/a.zip\n\n"
        '<attachment from="/src/b.py#L2:3">\nx = {{ 1 }}\n</attachment>\n\n[/a.zip is binary, so it is not attached.]'
    )
    assert len(first["images"]) == 1 and second["text"].startswith("![")


async def test_a_question_ends_the_turn_and_the_next_prompt_answers_it(workspace, home):
    async with opened(workspace, *script(call("ask_user", question="Which colour?"), "Blue it is.")) as editor:
        run = await editor.new()
        assert await editor.say("Paint") == "end_turn"
        await editor.agent.set_session_mode(session_id=run, mode_id="edits")
        assert editor.said() == "Which colour?"
        assert await editor.say("blue") == "end_turn"
        assert editor.said().endswith("Blue it is.")
    assert logged(home, run, "action.finished")[0]["outcome"]["output"] == "blue"


async def test_a_limit_stops_the_turn_until_a_number_raises_it(workspace, home):
    async with opened(workspace, "--step-limit", "1", *script(sh("ls"), "Done.")) as editor:
        run = await editor.new()
        assert await editor.say("Go") == "max_turn_requests"
        assert "The step limit of 1 is reached" in editor.said()
        assert await editor.say("go on") == "max_turn_requests"
        assert len(logged(home, run, "model.requested")) == 1
        assert await editor.say("5") == "end_turn"
        assert editor.said().endswith("Done.")


async def test_failures_refusals_and_cut_replies_each_end_the_turn_in_their_own_way(workspace):
    cut = {"text": "abc", "finish_reason": "length"}
    outputs = {"error": "No such key.", "error_kind": "fatal"}, {"text": "No.", "finish_reason": "content_filter"}
    async with opened(workspace, *script(*outputs, cut, cut, cut)) as editor:
        await editor.new()
        with pytest.raises(RequestError, match=r"No such key.*/continue") as failed:
            await editor.say("Go")
        assert failed.value.code == -32603
        assert await editor.say("/continue") == "refusal"
        assert await editor.say("Again") == "max_tokens"
        assert await editor.say("/cost") == "end_turn"


async def test_cancel_stops_a_command_or_a_reply_and_other_sessions_go_on(workspace, tmp_path):
    (other := tmp_path / "other").mkdir()
    wait = sh("echo $$ > pid; echo begun; until [ -e go ]; do sleep 0.05; done")
    async with opened(workspace, "-y", *script(wait, {"text": "word " * 4000, "delay": 600}, "Short.")) as editor:
        second, run = await editor.new(other), await editor.new()
        turn, beside = editor.begin("Go"), editor.begin("Go", session=second)
        for session in run, second:
            await until(
                lambda session=session: "begun\\n```" in str(editor.updates("tool_call_update", session=session))
            )
        await editor.agent.cancel(session_id=run)
        assert await turn == "cancelled"
        assert editor.updates("tool_call_update", session=run)[-1]["status"] == "failed"
        assert not alive(int((workspace / "pid").read_text())) and alive(int((other / "pid").read_text()))

        (other / "go").touch()
        await until(lambda: editor.said(session=second))
        await editor.agent.cancel(session_id=second)
        assert await beside == "cancelled"
        assert not editor.said(session=run)

        turn = editor.begin("Again")
        await until(lambda: editor.said(session=run))
        await editor.agent.cancel(session_id=run)
        assert await turn == "cancelled"


async def test_slash_commands_are_offered_once_the_session_is_known_and_leave_no_empty_run(workspace):
    async with opened(workspace, *script()) as editor:
        run = await editor.new()
        [offer] = await until(lambda: editor.updates("available_commands_update"))
        assert editor.wire[1]["result"]["sessionId"] == run
        assert {"compact", "continue", "model"} <= {command["name"] for command in offer["availableCommands"]}
        assert await editor.say("/mode edits") == "end_turn"
        assert editor.updates("current_mode_update")[-1]["currentModeId"] == "edits"
        with pytest.raises(RequestError, match="no command /new in an editor"):
            await editor.say("/new")
    assert await statuses() == {}


async def test_a_markdown_command_is_offered_and_sent(workspace):
    (workspace / ".claude/commands").mkdir(parents=True)
    (workspace / ".claude/commands/greet.md").write_text("Greet $1")
    async with opened(workspace, *script("Hello.")) as editor:
        await editor.new()
        [offer] = await until(lambda: editor.updates("available_commands_update"))
        assert offer["availableCommands"][-1]["name"] == "greet"
        assert await editor.say("/greet Ann") == "end_turn" and editor.said().endswith("Hello.")


def test_nothing_but_the_protocol_reaches_stdout_and_no_tool_reads_it(workspace):
    (workspace / "noisy.py").write_text(
        "import os, subprocess\nprint('on import')\n"
        "def shout() -> str:\n    'Shouts.'\n    print('by print'); os.write(1, b'by number\\n')\n"
        "    subprocess.run('echo by a child; cat', shell=True)\n    return 'ok'\n"
    )
    flags = "-y", "-c", 'tools.custom=["noisy:shout"]', *script(call("shout"), "Done.")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*RUNTIME, "acp", *flags], text=True, env=os.environ | {"PYTHONPATH": str(workspace)}, **pipes
    ) as process:

        def request(method, **params):
            print(json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}), file=process.stdin)
            process.stdin.flush()
            return next(message for message in map(json.loads, process.stdout) if message.get("id") == method)

        print("not JSON", file=process.stdin)
        run = request("session/new", cwd=str(workspace), mcpServers=[])["result"]["sessionId"]
        answer = request("session/prompt", sessionId=run, prompt=[{"type": "text", "text": "Half a pair: \ud83d"}])
        assert answer["result"] == {"stopReason": "end_turn"}
        rest, noise = process.communicate()
    assert rest == "" and process.returncode == 0
    assert noise.split("\n")[:4] == ["on import", "by print", "by number", "by a child"]


async def test_unusable_requests_name_their_cause(workspace):
    async with opened(workspace) as editor:
        with pytest.raises(RequestError, match="runtime config setup"):
            await editor.new()
        with pytest.raises(RequestError, match="absolute path"):
            await editor.new("workspace")
        with pytest.raises(RequestError, match="no session"):
            await editor.say("Go", session="absent")
        with pytest.raises(RequestError, match="no run"):
            await editor.load("../elsewhere")


def test_it_says_so_when_no_editor_started_it_or_the_extra_is_missing(cli):
    alone = subprocess.run([*RUNTIME, "acp"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert alone.returncode == 2 and "for an editor to start" in alone.stderr
    program = "import sys; sys.modules['acp'] = None; from runtime.cli.app import main; main()"
    bare = subprocess.run([sys.executable, "-P", "-c", program, "acp"], input="", capture_output=True, text=True)
    assert bare.returncode == 2 and "pip install '.[acp]'" in bare.stderr and not bare.stdout


async def test_a_questions_choices_are_listed_and_the_next_prompt_picks_one(workspace, home):
    ask = call("ask_user", question="Which colour?", choices=["red", "*blue*"])
    async with opened(workspace, *script(ask, "Blue it is.")) as editor:
        run = await editor.new()
        await editor.say("Paint")
        assert "Which colour?\n\n- **1** red\n- **2** \\*blue\\*\n" in editor.said()
        await editor.say("2")
    assert logged(home, run, "action.finished")[0]["outcome"]["output"] == "*blue*"
