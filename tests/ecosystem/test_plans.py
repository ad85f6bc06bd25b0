"""Plan mode: what it allows, how a plan is answered, and what the provider is sent across the switch."""

import json

import pytest
from msgspec.structs import replace

import runtime
from runtime import Agent
from runtime.core.state import child_id
from runtime.schemas import events as ev
from runtime.schemas.updates import Question
from runtime.testing.promises import check_log
from runtime.view.questions import question_of
from tests.core.simulated import begin
from tests.policy.scratch import needs_bubblewrap
from tests.program import call, script, scripted, sh
from tests.provider import Provider

pytestmark = pytest.mark.anyio
PLAN = call("propose_plan", plan="1. Write a.")
WRITE = call("write_file", path="a", content="x")


def planning(workspace, *outputs, **tables):
    return Agent(scripted(*outputs, agent={"mode": "plan"}, environment={"cwd": str(workspace)}, **tables))


def results(run):
    return [message.text for message in run.history.messages if message.kind == "result"]


async def choose(run, kind, text=""):
    await run.rest()
    async for update in run.client.updates(run.state.question.seq - 1):
        if isinstance(update, Question):
            break
    await run.client.answer(update, replace(update.choice(kind), text=text))


async def test_it_only_reads_whatever_is_allowed_and_so_do_its_subagents(workspace):
    (workspace / "notes").write_text("the notes")
    attempts = [WRITE, sh("touch b"), sh("ls > c"), sh("cat notes")]
    agents = {"general": {"mode": "yolo", "model": {"outputs": [*attempts, PLAN, "Seen."]}}}
    delegate = call("delegate", agent="general", task="Do it.")
    agent = planning(workspace, *attempts, delegate, "An answer.", agents=agents, policy={"allow": ["*"]})
    run = await agent.derive({"agent": {"check": "touch checked"}}).arun("Task.")
    assert run.result == "An answer." and [path.name for path in workspace.iterdir()] == ["notes"]
    assert ["plan mode only reads" in text for text in results(run)] == [True] * 3 + [False] * 2
    child = (await runtime.load(child_id(run.id, 5))).at()
    assert results(child)[3] == "the notes" and "turned off" in results(child)[4]
    assert "read-only" in child.history.system and "tests" not in child.history.system


@pytest.mark.parametrize("start", ["plan", "confirm"])
@pytest.mark.parametrize("mode", ["edits", pytest.param("auto", marks=needs_bubblewrap)])
async def test_each_request_extends_the_last_across_the_switch(workspace, start, mode):
    with Provider(PLAN, WRITE, "Built.") as provider:
        settings = {"agent": {"mode": start, "confirm_exit": False}, "environment": {"cwd": str(workspace)}}
        async with Agent(provider.settings(), settings).start(attended=True) as run:
            await run.configure({"agent": {"mode": "plan"}})
            run.send("Task.")
            await choose(run, mode)
            assert (await run.rest()).answer == "Built." and (workspace / "a").exists()
    first, second, _ = provider.requests
    assert first["tools"] == second["tools"] and second["messages"][:2] == first["messages"]
    assert "Plan mode is on" in first["messages"][0]["content"]
    assert "Plan mode is over" in second["messages"][-1]["content"]
    assert ("in a sandbox" in second["messages"][-1]["content"]) == (mode == "auto")
    check_log((await runtime.load(run.id)).events)


async def test_a_plan_can_be_sent_back_edited_and_approved(workspace):
    async with planning(workspace, PLAN, WRITE, PLAN, WRITE).start("Task.", attended=True) as run:
        await choose(run, "reject", "Think of b too.")
        await choose(run, "revise", "1. Write b.")
        assert (await run.rest()).question.text == "1. Write b." and run.state.config.agent.mode == "plan"
        run.approve()
        await run.rest()
        assert (run.state.config.agent.mode, question_of(run.state).subject.tool) == ("confirm", "write_file")
        await run.configure({"agent": {"mode": "plan"}})
        await run.rest()
    kept, denied, approved, denied_again = results(run)
    assert "Think of b too." in kept and "approved" in approved and approved.endswith("1. Write b.")
    assert denied == denied_again and not (workspace / "a").exists()


def test_with_nobody_there_it_prints_the_plan_and_parks(cli, workspace):
    parked = cli("start", "task", "--mode", "plan", *script(PLAN, PLAN, WRITE, PLAN, "Built."), code=4)
    assert parked.stdout == "1. Write a.\n" and "--approve" in parked.stderr
    assert cli("resume", "--reject", "Again.", code=4).stdout == "1. Write a.\n"
    assert "write_file" in cli("resume", "--approve", code=4).stderr, "it is built in confirm mode"
    assert cli("resume", "--mode", "edits").stdout == "Built.\n" and (workspace / "a").exists()
    assert "Plan mode is off" in json.dumps(cli.events("action.finished")[-1])


def test_the_model_is_told_again_once_a_compaction_has_cut_the_notice():
    run = begin(*[["ls"]] * 6, cost_limit=0, model={"context_window": 9000})
    run.post(ev.ConfigChanged({"config": {"agent": {"mode": "plan"}}}))
    run.settle()
    run.post(ev.CompactionRequested())
    run.settle()
    run.post(ev.UserMessage("Go on."))
    assert run.state.request and b"".join(run.run.request().messages).count(b"Plan mode is on") == 1
    assert [event.mode for event in run.events if isinstance(event, ev.ModeAnnounced)] == ["plan"] * 2
