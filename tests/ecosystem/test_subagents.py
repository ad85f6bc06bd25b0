import json
from typing import get_args

import anyio
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import runtime
from runtime import Agent, InputError
from runtime.app.archive import Archive
from runtime.app.config.check import checked
from runtime.app.subagents import inheritance
from runtime.core.policies import Policies
from runtime.core.state import child_id
from runtime.schemas import events as ev
from runtime.schemas.config import Mode
from runtime.testing import strategies
from runtime.testing.laws import STRICTNESS, case_of
from runtime.testing.promises import check_log
from runtime.testing.simulator import setup_of
from tests.program import alive, call, scripted, sh, wait_for
from tests.waiting import until

pytestmark = pytest.mark.anyio


def delegate(*agents):
    return {"calls": [{"name": "delegate", "arguments": {"agent": agent, "task": "Help."}} for agent in agents]}


def helper(*outputs, **settings):
    return {"description": "Helps.", "model": {"outputs": list(outputs)}, **settings}


def config(workspace, *outputs, mode="yolo", agent=(), **tables):
    return scripted(*outputs, agent={"mode": mode, **dict(agent)}, environment={"cwd": str(workspace)}, **tables)


def results(run):
    return [message.text for message in run.history.messages if message.kind == "result"]


async def child(run, action=1):
    return (await runtime.load(child_id(run.id, action))).at()


async def test_a_subagent_is_an_ordinary_run_whose_answer_and_cost_come_back(workspace):
    agents = {"coder": helper(sh("touch made", cost=0.25), {"text": "I made it.", "cost": 0.25})}
    run = await Agent(config(workspace, delegate("coder"), "Done.", agents=agents)).arun("Task.")
    assert results(run) == ["I made it."] and run.state.spend.total == 0.5 and (workspace / "made").exists()
    state = (await child(run)).state
    assert (state.role, state.status, state.config.agent.cost_limit) == ("subagent", "done", 1.5)
    assert state.title == "Help." and (await child(run)).history.messages[0].text.startswith(
        "Help.\n\nAnother agent gave"
    )
    assert await Archive().find("last", cwd=str(workspace)) == run.id
    for name in run.id, state.run:
        check_log((await runtime.load(name)).events)
    snapshots = [event for event in (await runtime.load(run.id)).events if isinstance(event, ev.SnapshotTaken)]
    assert len({snapshot.tree for snapshot in snapshots}) == 2


@pytest.mark.parametrize("mode", ["confirm", "yolo"])
async def test_the_planners_writes_are_denied_and_never_asked(workspace, mode):
    (workspace / "notes").write_text("the notes")
    outputs = sh("touch a"), call("write_file", path="b", content=""), sh("cat notes"), "A plan."
    agents = {"planner": {"model": {"outputs": list(outputs)}}}
    run = await Agent(config(workspace, delegate("planner"), "Done.", mode=mode, agents=agents)).arun("Task.")
    assert run.result == "Done." and [path.name for path in workspace.iterdir()] == ["notes"]
    denied, unknown, read = results(await child(run))
    assert "turned off" in unknown
    assert "may only read" in denied and read == "the notes"


async def test_readers_work_at_once_and_writers_in_turn(workspace):
    arrived, both = [], anyio.Event()

    @runtime.tool("read")
    async def meet() -> str:
        arrived.append(1)
        if len(arrived) == 2:
            both.set()
        await both.wait()
        return "met"

    agents = {
        "reader": helper(call("meet"), "Read.", read_only=True),
        "writer": helper(sh("echo in >> order; sleep 0.1; echo out >> order"), "Wrote."),
    }
    outputs = delegate("reader", "reader"), delegate("writer", "writer"), "Done."
    with anyio.fail_after(60):
        run = await Agent(config(workspace, *outputs, agents=agents), tools=[meet]).arun("Task.")
    assert results(run) == ["Read.", "Read.", "Wrote.", "Wrote."]
    assert (workspace / "order").read_text().split() == ["in", "out", "in", "out"]


async def test_a_child_is_never_looser_and_its_questions_park_the_parent(workspace):
    agents = {
        "coder": helper(sh("rm x"), sh("touch a", cost=0.5), sh("touch b"), "Helped.", mode="yolo", cost_limit=99)
    }
    settings = config(workspace, delegate("coder"), "Done.", mode="confirm", agents=agents, policy={"deny": ["rm *"]})
    run = await Agent(settings).arun("Task.")
    assert run.state.status == "waiting" and "$ touch a" in run.state.question.text and run.state.spend.cost == 0.5
    for allow in True, False:
        async with Agent().resume(run.id, answer=(allow, ""), question=run.state.question.seq) as run:
            await run.rest()
    assert run.result == "Done." and run.state.spend.cost == 0.5
    assert [path.name for path in workspace.iterdir()] == ["a"]
    assert "denied" in results(await child(run))[0] and (await child(run)).state.config.agent.cost_limit == 1.5


async def test_an_answer_that_the_child_has_used_is_not_used_again_after_a_crash(workspace):
    agents = {"coder": helper(sh("touch a"), sh("touch b"), "Helped.")}
    run = await Agent(config(workspace, delegate("coder"), "Done.", mode="confirm", agents=agents)).arun("Task.")
    async with Agent().resume(run.id, answer=(True, ""), question=run.state.question.seq) as run:
        await run.rest()
    log = Archive().store.path(run.id)
    lines = log.read_bytes().splitlines(keepends=True)
    resumed = max(at for at, line in enumerate(lines) if json.loads(line)["type"] == "action.resumed")
    log.write_bytes(b"".join(lines[: resumed + 1]))
    async with Agent().resume(run.id) as run:
        await run.rest()
    assert "$ touch b" in run.state.question.text and not (workspace / "b").exists()


async def test_a_fork_answers_a_childs_question_without_touching_that_child(workspace):
    agents = {"coder": helper(sh("touch a"), "Helped.")}
    run = await Agent(config(workspace, delegate("coder"), "Done.", mode="confirm", agents=agents)).arun("Task.")
    fork = await Archive().fork((await runtime.load(run.id)).events)
    async with Agent().resume(fork, answer=(True, ""), question=run.state.question.seq) as forked:
        await forked.rest()
    assert forked.result == "Done." and (await child(run)).state.status == "waiting"


async def test_a_change_of_mode_reaches_a_child_at_work_and_one_that_asks(workspace):
    agents = {"coder": helper(sh("touch began; until test -f go; do sleep 0.02; done"), sh("touch a"), "Helped.")}
    async with Agent(config(workspace, delegate("coder"), "Done.", agents=agents)).start("Task.", attended=True) as run:
        await until((workspace / "began").exists)
        await run.configure("agent.mode=confirm")
        (workspace / "go").touch()
        assert "$ touch a" in (await run.rest()).question.text
        await run.configure("agent.mode=yolo")
        assert (await run.rest()).question.kind == "finish"
    assert (workspace / "a").exists()


async def test_an_interrupt_reaches_the_child_and_its_command(workspace):
    agents = {"coder": helper(sh("echo $$ > part; mv part pid; sleep 600", cost=0.5))}
    async with Agent(config(workspace, delegate("coder"), agents=agents)).start("Task.") as run:
        await until((workspace / "pid").exists)
        run.interrupt()
        state = await run.rest()
    assert (state.status, state.spend.cost, (await child(run)).state.status) == ("interrupted", 0.5, "interrupted")
    assert not alive(int((workspace / "pid").read_text()))


def test_a_parent_killed_while_its_child_works_resumes_it_and_repeats_nothing(cli, workspace, tmp_path):

    agents = {
        "coder": helper(sh("echo 1 >> ran"), sh("echo 2 >> ran; touch began; sleep 600"), sh("echo 3 >> ran"), "Ok.")
    }
    (tmp_path / "c.toml").write_text(tomli_w.dumps(config(workspace, delegate("coder"), "Done.", agents=agents)))
    with cli.spawn("start", "Task.", "-c", tmp_path / "c.toml") as process:
        wait_for((workspace / "began").exists)
        process.kill()
    assert "  | $ echo 2" in cli("show", "last").stdout and "(subagent) Help." in cli("list").stdout
    assert cli("resume").stdout == "Done.\n"
    assert (workspace / "ran").read_text().split() == ["1", "2", "3"] and len(cli.logs()) == 2
    assert "echo 3" in cli("show", "last").stdout


async def test_what_a_child_spent_before_a_crash_counts_though_it_is_never_carried_on(workspace):
    agents = {"coder": helper(sh("touch began; sleep 600", cost=0.5))}
    with anyio.CancelScope() as crash:
        async with Agent(config(workspace, delegate("coder"), agents=agents)).start("Task.") as run:
            await until((workspace / "began").exists)
            crash.cancel()
    assert run.state.spend.cost == 0
    for _ in range(2):
        async with Agent().resume(run.id, paused=True) as run:
            run.interrupt()
            assert (await run.rest()).spend.cost == 0.5 and not run.state.actions


async def test_a_token_limit_is_shared_with_a_child(workspace):
    agents = {"coder": helper(*[sh(f"echo {n}", usage={"input": 900, "output": 100}) for n in range(9)])}
    run = await Agent(config(workspace, delegate("coder"), "Done.", agents=agents), "agent.token_limit=9000").arun("T.")
    state = (await child(run)).state
    assert (state.status, state.limit.limit) == ("limit", "tokens") and state.config.agent.token_limit <= 4500
    assert run.state.spend.usage.total > state.spend.usage.total == 1000 * state.step


async def test_depth_number_and_budget_are_bounded(workspace):
    agents = {"coder": helper(delegate("coder"), "Helped.")}
    outputs = delegate("coder"), delegate("coder", "coder"), "Done."
    run = await Agent(config(workspace, *outputs, agents=agents, delegation={"max_children": 2})).arun("Task.")
    assert results(run)[:2] == ["Helped."] * 2 and "has had its 2 subagents" in results(run)[2]
    assert "no tool 'delegate'" in results(await child(run))[0]

    run = await Agent(config(workspace, delegate("coder") | {"cost": 5}, agents=agents)).arun("Task.")
    assert run.state.status == "limit" and "nothing is left" in results(run)[0]


async def test_a_subagents_settings_are_checked_before_anything_starts(workspace):
    with pytest.raises(InputError, match=r"step_limit \(from agents.coder\)"):
        await Agent(config(workspace, agents={"coder": helper(step_limit="many")})).arun("Task.")
    with pytest.raises(InputError, match=r"Unknown setting agents.coder.toolz"):
        await Agent(config(workspace, agents={"coder": helper(toolz=[])})).arun("Task.")
    with pytest.raises(InputError, match=r"agents.coder.tools .*'raed_file'"):
        await Agent(config(workspace, agents={"coder": helper(tools=["raed_file"])})).arun("Task.")


async def test_a_child_gets_only_the_tools_that_both_it_and_its_parent_name(workspace):
    agents, tools = {"coder": helper("Helped.", tools=["read_file"])}, {"only": ["bash", "delegate"]}
    run = await Agent(config(workspace, delegate("coder"), "Done.", agents=agents, tools=tools)).arun("Task.")
    assert (await child(run)).state.setup.offered == ()


async def test_a_cost_limit_that_is_lowered_on_resume_holds_for_the_child(workspace):
    agents = {"coder": helper(sh("touch a", cost=0.5), {"text": "Helped.", "cost": 0.5})}
    run = await Agent(config(workspace, delegate("coder"), "Done.", mode="confirm", agents=agents)).arun("Task.")
    async with Agent("agent.cost_limit=0.25").resume(run.id, answer=(True, ""), question=run.state.question.seq) as run:
        await run.rest()
    assert (run.state.status, run.state.spend.cost) == ("limit", 0.5)


@given(st.sampled_from(get_args(Mode)), st.sampled_from(get_args(Mode)), st.booleans(), strategies.actions())
def test_whatever_a_child_may_do_unasked_its_parent_may_too(parents_mode, own_mode, read_only, action):
    agents = {"child": {"description": "Helps.", "mode": own_mode, "read_only": read_only}}
    parent = setup_of(
        {"agent": {"mode": parents_mode}, "agents": agents, "policy": {"deny": ["rm *"], "ask": ["ls *"]}}
    )
    own = replace(parent, config=checked(inheritance.settings(parent.config, "child")))
    verdicts = [Policies().confirm(case_of(action, setup)).decision for setup in (parent, own)]
    assert STRICTNESS.index(verdicts[1]) >= STRICTNESS.index(verdicts[0])
