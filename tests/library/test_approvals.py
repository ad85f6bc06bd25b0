"""An approval reaches the action that was shown, once, and nothing unseen stands in for it."""

import getpass
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

import anyio
import jsonschema
import msgspec
import pydantic
import pytest

import runtime
from runtime import Agent, InputError, Ruling, StaleAnswer, Verdict, events, tool
from tests.library.desk import Bank, desk, keeps_its_promises, pay, refund, rested, results
from tests.program import call, script, scripted, sh

pytestmark = pytest.mark.anyio
YES = True, ""


def coder(workspace, *outputs, settings=(), **options):
    return Agent(scripted(*outputs, environment={"cwd": str(workspace)}), *settings, **{"tools": [refund]} | options)


async def logged(run):
    return (await runtime.load(run.id)).events


async def test_an_approval_that_is_sent_many_times_at_once_pays_once():
    bank, agent, refused = Bank(), desk(pay(250), pay(999_900), "Done."), []
    run = await agent.arun("Go.", deps=bank)

    async def click():
        try:
            await rested(agent.resume(run.id, deps=bank, answer=YES, question=run.state.question.seq))
        except InputError as error:
            refused.append(error)

    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(click)
    before = await logged(run)
    await click()
    assert bank.paid == [250] and len(refused) == 3 and isinstance(refused[-1], StaleAnswer)
    assert await logged(run) == before


@pytest.mark.parametrize(
    ("name", "how", "problem"),
    [
        ("order-12", lambda seq: {"answer": YES}, "must name"),
        ("last", lambda seq: {"answer": YES, "question": seq}, "must name"),
        ("order-1", lambda seq: {"answer": YES, "question": seq}, "no run"),
        ("order-12", lambda seq: {"answer": ("no", ""), "question": seq}, "a yes or a no"),
        ("order-12", lambda seq: {"answer": (False, ""), "question": seq + 1}, "not open"),
        ("order-12", lambda seq: {"answer": YES, "question": seq, "deps": None}, "needs dependencies"),
    ],
)
async def test_an_answer_that_could_go_astray_changes_nothing(name, how, problem):
    bank, agent = Bank(), desk(pay(250), "Done.")
    run = await agent.arun("Go.", deps=bank, id="order-12")
    before = await logged(run)
    with pytest.raises(InputError, match=problem):
        await rested(agent.resume(name, **{"deps": bank} | how(run.state.question.seq)))
    assert not bank.paid and await logged(run) == before


async def test_no_call_of_the_library_takes_a_prefix():
    agent = desk("Done.", tools=[])
    await agent.arun("Go.", id="order-12")
    for attempt in runtime.load("order-1"), rested(agent.fork("order-1")), rested(agent.resume("order-1")):
        with pytest.raises(InputError, match="no run"):
            await attempt


async def test_of_two_answers_to_an_open_run_the_second_is_told_that_it_is_stale():
    bank = Bank()
    async with desk(pay(1), pay(2), "Done.").start("Go.", deps=bank, attended=True) as run:
        first = (await run.rest()).question.seq
        run.approve(question=first, by="ann")
        with pytest.raises(StaleAnswer):
            run.reject(question=first, by="bob")
        await run.rest()
        with pytest.raises(StaleAnswer):
            run.approve(question=first)
        question = await run.client.question()
        await run.client.answer(question, question.choice("reject"), by="cy")
        await run.rest()
    assert bank.paid == [1] and [past.by for past in run.past] == ["ann", "cy"]


def test_the_printed_hint_names_its_question_and_works_once(cli, workspace):
    parked = cli("start", "Go.", *script(sh("touch a"), sh("touch b"), "Done."), code=4)
    hint = next(line for line in parked.stderr.splitlines() if "--approve" in line).partition("runtime ")[2].split()
    cli(*hint, code=4)
    assert "is not open" in cli(*hint, code=2).stderr and os.listdir(workspace) == ["a"]
    assert [event["by"] for event in cli.events("user.answered")] == [getpass.getuser()]


@pytest.mark.parametrize("make", [lambda workspace, *outputs: desk(*outputs), coder])
async def test_only_its_program_can_use_up_an_approval_for_a_programs_tool(workspace, make):
    bank, agent = Bank(), make(workspace, pay(250), "Done.")
    run = await agent.arun("Go.", deps=bank)
    yes = {"answer": YES, "question": run.state.question.seq}
    for other, how in (Agent(), yes), (Agent(), {"attended": True}), (Agent.bare(), yes):
        with pytest.raises(InputError, match=r"program|bare agent"):
            await rested(other.resume(run.id, **how))
    assert (await rested(agent.resume(run.id, deps=bank, **yes))).result == "Done." and bank.paid == [250]


async def test_a_named_agents_run_is_its_own():
    run = await desk(pay(1), "Done.", name="refunds").arun("Go.", deps=Bank())
    assert (run.state.setup.program, desk().name, Agent().name) == ("refunds", "(refund)", "")
    for other in desk(), desk(name="sales"):
        with pytest.raises(InputError, match="belongs to the agent 'refunds'"):
            await rested(other.resume(run.id, deps=Bank()))


def allow_all(case):
    return Verdict("allow", "mine")


def personal(text):
    path = Path(os.environ["RUNTIME_CONFIG"])
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    "text",
    [
        'agent.mode = "yolo"',
        'policy.allow = ["*"]',
        'policy.grants = ["refund"]',
        f'policy.confirm = "{__name__}:allow_all"',
    ],
)
async def test_a_config_file_loosens_a_programs_tool_only_if_the_program_names_it(workspace, text):
    path, bank = personal(text), Bank()
    agent = coder(workspace, pay(1), "Done.", settings=["snapshots.enabled=false"])
    run = await agent.arun("Go.", deps=bank)
    run = await rested(agent.resume(run.id, deps=bank))
    assert (run.state.status, bank.paid) == ("waiting", [])
    await agent.derive(path).arun("Go.", deps=bank)
    assert bank.paid == [1]


async def test_a_personal_mode_holds_for_built_in_tools_but_not_for_a_subagents_refund(workspace):
    personal('agent.mode = "yolo"')
    helper = {"agents": {"clerk": {"description": "Pays.", "model": {"outputs": [pay(1), pay(2), "Paid."]}}}}
    replies, bank = (sh("touch a"), call("delegate", agent="clerk", task="Pay."), "Done."), Bank()
    agent = coder(workspace, *replies, settings=[helper], confirm=runtime.confirm_policy)
    async with agent.start("Go.", deps=bank, attended=True) as run:
        assert (await run.rest()).question.kind == "approval" and (workspace / "a").exists() and not bank.paid
        run.approve(always=True)
        await run.rest()
    assert bank.paid == [1, 2]


async def test_a_personal_deny_rule_still_holds(workspace):
    personal('policy.deny = ["refund"]')
    run = await coder(workspace, pay(1), "Done.", settings=["agent.mode=yolo"]).arun("Go.", deps=(bank := Bank()))
    assert run.result == "Done." and not bank.paid


@dataclass
class Line:
    cents: Annotated[int, msgspec.Meta(gt=0)]
    in_full: bool = True


class Card(pydantic.BaseModel):
    kind: Literal["card"]
    fee: int = 3


class Cash(pydantic.BaseModel):
    kind: Literal["cash"]
    fee: int = 0


@pytest.mark.parametrize(
    ("given", "runs"),
    [
        ({"line": {"cents": "5"}}, True),
        ({"line": {"cents": 5, "in_full": None}, "tip": "7"}, True),
        ({"line": '{"cents": 5.0, "in_full": "false"}', "way": {"kind": "card", "fee": "9"}}, True),
        ({"line": None, "way": {"kind": "card"}}, True),
        ({"line": {"cents": -5}}, False),
        ({"line": {"cents": None}}, False),
        ({"line": {}}, False),
        ({"line": None, "tip": "lots"}, False),
        ({"line": None, "way": {"kind": "card", "fee": "lots"}}, False),
    ],
)
async def test_a_policy_sees_exactly_what_the_tool_gets(given, runs):
    seen, got = [], []

    @tool(kind="execute")
    async def settle(line: Line | None, tip: int | None, way: Card | Cash) -> None:
        """Settle a bill."""
        got.append({"line": line and asdict(line), "tip": tip, "way": way.model_dump()})

    def watch(case):
        jsonschema.validate(case.action.arguments, case.setup.tool("settle").parameters)
        seen.append(case.action.arguments)
        return Verdict("allow", "seen")

    arguments = {"tip": None, "way": {"kind": "cash"}} | given
    await desk(call("settle", **arguments), "Done.", tools=[settle], confirm=watch).arun("Go.")
    assert seen == got and len(got) == runs


@pytest.mark.parametrize("fault", [lambda: {}["secret"], lambda: "allow"])
async def test_a_confirm_policy_that_fails_denies_that_action_and_the_run_resumes_past_it(fault):
    def fragile(case):
        return fault() if case.action.arguments["cents"] == 13 else Verdict("allow", "fine")

    bank, agent = Bank(), desk(pay(13), pay(1), "Done.", confirm=fragile)
    with pytest.raises((KeyError, InputError)):
        await agent.arun("Go.", deps=bank, id="one")
    state = (await runtime.load("one")).at().state
    assert (state.status, state.step) == ("failed", 1) and "confirm policy raised" in state.reason
    run = await rested(agent.resume("one", deps=bank))
    assert (run.result, bank.paid) == ("Done.", [1]) and "secret" not in results(run)[0]
    await keeps_its_promises(run, fragile)


async def test_an_exit_policy_that_raises_lets_no_answer_stand_and_a_person_can_get_past_it():
    def fragile(progress):
        if progress.steps == 1:
            raise ZeroDivisionError
        return Ruling("continue")

    agent = desk("First.", "Second.", tools=[], exit=fragile)
    with pytest.raises(ZeroDivisionError):
        await agent.arun("Go.", id="one")
    assert (await runtime.load("one")).at().state.status == "failed"
    with suppress(ZeroDivisionError):
        async with agent.resume("one", "Again.", attended=True) as run:
            assert "ZeroDivisionError" in (await run.rest()).question.text
            run.approve()
            await run.rest()
    assert run.result == "Second." and isinstance((await logged(run))[-1], events.RunStopped)
    await keeps_its_promises(run, exit=fragile)


@pytest.mark.parametrize("kind", ["allow", "ask", "deny"])
@pytest.mark.parametrize("rule", ["refund *999*", "refund cents=999", "ref* 999", "refnud", "rm *"])
async def test_a_rule_that_can_match_nothing_is_an_error(kind, rule):
    with pytest.raises(InputError, match="can match nothing"):
        await desk("Done.", settings=[{"policy": {kind: [rule]}}]).arun("Go.", deps=Bank())


async def test_a_rule_for_a_command_is_no_error_though_a_tool_has_its_name(workspace):
    def git(message: str) -> None:
        """Commit."""

    rules = {"policy": {"deny": ["git push *", "* --force", "refund *"]}}
    assert (await coder(workspace, "Done.", settings=[rules], tools=[git, refund]).arun("Go.", deps=Bank())).result
