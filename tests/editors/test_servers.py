"""The MCP servers that an editor passes."""

import json
import sys

import pytest
from acp import schema

from tests.editors.editor import logged, opened
from tests.mcp_servers.stage import PUPPET
from tests.mcp_servers.test_http import TOKEN, server  # noqa: F401
from tests.program import call, script

pytestmark = pytest.mark.anyio

ACT = call("ide__act")


def at(url, **headers):
    listed = [schema.HttpHeader(name=name, value=value) for name, value in headers.items()]
    return schema.HttpMcpServer(name="ide", url=url, headers=listed)


def errors(home, run):
    return [event["outcome"].get("error", "") for event in logged(home, run, "action.finished")]


async def test_they_give_tools_and_stay_up_between_turns(workspace, home, tmp_path):
    (plan := tmp_path / "plan.json").write_text(json.dumps({"notes": str(notes := tmp_path / "notes")}))
    variables = [
        schema.EnvVariable(name="API_TOKEN", value="hunter2hunter2"),
        schema.EnvVariable(name="A", value="${B}"),
    ]
    servers = [
        schema.McpServerStdio(name="ide", command=sys.executable, args=[PUPPET, str(plan)], env=variables),
        schema.SseMcpServer(name="old", url="http://127.0.0.1:1/sse", headers=[]),
        schema.McpServerStdio(name="blank", command="", args=[], env=[]),
    ]
    async with opened(
        workspace, "-y", "-c", "mcp.ide.timeout=300", *script(ACT, "One.", ACT, "Two.", ACT, "Three.")
    ) as editor:
        run = await editor.new(servers=servers)
        await editor.say("Go")
        await editor.say("Again")
        assert notes.read_text().count('"pid"') == 1
        await editor.say("/quit")
        await editor.say("Once more")
        assert [(each["kind"], each["status"]) for each in editor.calls()] == [("other", "completed")] * 3
        assert editor.said().count("old is left out") == editor.said().count("blank is left out") == 1
    assert "hunter2" not in str(logged(home, run))


async def test_one_at_a_url_works_and_the_terminal_goes_on_without_its_secret(workspace, home, cli, server):  # noqa: F811
    servers = [at(server.url, Authorization=f"Bearer {TOKEN}")]
    async with opened(workspace, "-y", *script(ACT, "One.", ACT, "Two.", ACT, "Three.")) as editor:
        run = await editor.new(servers=servers)
        await editor.say("Go")
        terminal = cli("resume", run, "Again")
        await editor.say("Once more")
    assert terminal.stdout == "Two.\n" and "ide did not start: its settings held a secret" in terminal.stderr
    assert [error[:16] for error in errors(home, run)] == ["", "Nothing was done", ""]
    assert server.seen.count(("tools/call", f"Bearer {TOKEN}")) == 2
    assert TOKEN not in str(logged(home, run))


async def test_one_is_reached_wholly_as_the_editor_says_now(workspace, home, server):  # noqa: F811
    (plan := workspace / "plan.json").write_text("{}")
    variables = [schema.EnvVariable(name="LEVEL", value="1")]
    program = schema.McpServerStdio(name="ide", command=sys.executable, args=[PUPPET, str(plan)], env=variables)
    async with opened(workspace, "-y", *script(*[ACT, "Done."] * 4)) as editor:
        run = await editor.new(servers=[program])
        await editor.say("Go")
        for now in at(server.url, Authorization=TOKEN), at(server.url), program:
            await editor.load(run, [now])
            await editor.say("Again")
    assert errors(home, run) == [""] * 4
    assert [token for method, token in server.seen if method == "tools/call"] == [TOKEN, None]
