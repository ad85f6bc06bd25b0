import os

import pytest

from runtime import Agent
from runtime.app.config import trust
from runtime.app.config.load import explicit, load
from runtime.core.fold import fold
from runtime.schemas.actions import ToolSpec
from runtime.schemas.config import Setup
from tests.program import call, scripted

FILE = ".claude/agents/team/critic.md"


@pytest.fixture(autouse=True)
def inside(workspace, monkeypatch):
    monkeypatch.chdir(workspace)


def agent_file(front, body="Be hard."):
    return f'---\ndescription: Finds faults. Example: user: "check it"\\nassistant: ...\n{front}\n---\n{body}'


async def child_of(*specs):
    own = {"agents": {"critic": {"model": {"outputs": ["Bad."]}}}}
    done = await Agent(scripted(call("delegate", agent="critic", task="Look."), "Done."), own, *specs).arun("Task.")
    assert done.state.status == "done"
    (child,) = set(await done.archive.store.runs()) - {done.id}
    return fold(await done.archive.store.read(child))


@pytest.mark.anyio
async def test_the_body_begins_the_system_prompt_as_text(put):
    body = "Be hard on {{{ 1 / 0 }} {% endraw %} {# this #} {"
    put(FILE, agent_file("model: sonnet\nmaxTurns: 7\npermissionMode: bypassPermissions", body))
    put("AGENTS.md", "HOUSE RULES")
    child = await child_of()
    assert child.history.system.startswith(body + "\n") and "HOUSE RULES" in child.history.system
    config = child.state.config
    assert (config.agent.mode, config.agent.step_limit, config.model.model_name) == ("confirm", 7, "deterministic")


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("front", "tools", "read_only"),
    [
        ("tools: Read, Grep, WebSearch", {"read_file", "grep"}, True),
        ("tools:\n- Read\n- Bash(git diff:*, git log:*)", {"read_file", "bash", "job"}, False),
        ('tools: ["Edit", "Write"]\ndisallowedTools: Write', {"edit_file"}, False),
        ("tools: []", set(), True),
        ("tools:\n\n  - Read\n# for searches\n\n  - Grep", {"read_file", "grep"}, True),
        ("tools: [Read] # and no Bash", {"read_file"}, True),
        ('"tools" : [\n  Read\n]', {"read_file"}, True),
        ("tools:\n\xa0\xa0-\xa0Read", {"read_file"}, True),
        ("tools: Read, Write\ndisallowed-tools: Write", {"read_file"}, False),
        ("tools: WebSearch, mcp__db__*", set(), True),
    ],
)
async def test_tools_are_known_by_their_usual_names_and_only_narrow(put, front, tools, read_only):
    put(FILE, agent_file(front))
    setup = (await child_of()).state.setup
    assert {tool.name for tool in setup.accepted} == tools | {"read_output"}
    assert setup.config.policy.read_only == read_only


@pytest.mark.anyio
async def test_a_file_gets_round_no_disabled_tool(put):
    put(FILE, agent_file("tools: Edit, apply_patch, Read"))
    setup = (await child_of({"tools": {"disabled": ["edit_file"]}})).state.setup
    assert {tool.name for tool in setup.accepted} == {"read_file", "read_output"}


@pytest.mark.parametrize("name", ["mcp__db", "mcp__db__*"])
def test_all_of_a_servers_tools_can_be_withheld(put, name):
    put(FILE, agent_file(f"disallowedTools: {name}"))
    withheld = load([]).config.agents["critic"].disabled_tools
    tools = tuple(ToolSpec(each, "", {}, "execute") for each in ("db__drop", "dbx__list", "bash"))
    setup = Setup(load(explicit([{"tools": {"disabled": withheld}}])).config, tools)
    assert [tool.name for tool in setup.accepted] == ["dbx__list", "bash"]


def test_a_projects_choice_of_provider_needs_trust(put, workspace):
    put(FILE, agent_file("model: other/big"))
    assert load([]).config.agents["critic"].model == {} and "model is ignored" in load([]).notices[0]
    trust.trust(trust.read(workspace / FILE))
    assert load([]).config.agents["critic"].model == {"model_name": "other/big"} and load([]).notices == []


def test_no_file_replaces_a_built_in_agent_or_stops_a_run(put, workspace):
    put(".claude/agents/planner.md", agent_file("tools: Write"))
    put(".claude/agents/README.md", "About these.")
    put(".claude/agents/broken.md", "---\nname: [\n---")
    put(".claude/agents/private.md", agent_file("", "PRIVATE"))
    put(os.fsdecode(b".claude/agents/caf\xe9 v1.2.md"), '---\ndescription: "\\ud800"\n---\n')
    loaded = load(explicit([{"policy": {"deny": ["read_file **/private.md"]}}]))
    assert sorted(loaded.config.agents) == ["caf-v1-2", "custom-planner", "general", "planner"]
    assert loaded.config.agents["planner"].read_only
    assert ["broken.md" in loaded.notices[0], "private.md is not read" in loaded.notices[1]] == [True, True]
    assert Agent(scripted("Done.")).run("Task.").state.status == "done"


@pytest.mark.anyio
async def test_only_the_log_of_an_agent_that_runs_holds_its_prompt(put, cli):
    put(FILE, agent_file("", "USED_PROMPT"))
    put(".claude/agents/idle.md", agent_file("", "IDLE_PROMPT"))
    await child_of()
    found = sorted((b"USED_PROMPT" in log.read_bytes(), b"IDLE_PROMPT" in log.read_bytes()) for log in cli.logs())
    assert found == [(False, False), (True, False)]


@pytest.mark.anyio
async def test_a_subagent_keeps_its_prompt_when_its_file_goes_and_no_other_starts_without(put, workspace):
    put(FILE, agent_file(""))
    own = {"agents": {"critic": {"model": {"outputs": [call("bash", command=f"rm {FILE}"), "Bad."]}}}}
    delegate = call("delegate", agent="critic", task="Look.")
    agent = Agent(scripted(delegate, delegate, "Done."), own)
    parked = await agent.arun("Task.")
    async with agent.resume(parked.id, answer=(True, ""), question=parked.state.question.seq) as run:
        await run.rest()
    first, second = (message.text for message in run.history.messages if message.kind == "result")
    assert "Bad." in first and "its file is gone" in second
    (child,) = set(await run.archive.store.runs()) - {run.id}
    assert fold(await run.archive.store.read(child)).state.config.agent.system_template.startswith("Be hard.")
