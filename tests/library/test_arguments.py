"""What a program's policies, tools and callers pass each other is checked, and is the same on both sides."""

import asyncio
import datetime
import itertools
import uuid
from dataclasses import dataclass, field
from typing import Annotated

import msgspec
import pydantic
import pytest

import runtime
from runtime import InputError, Ruling, Verdict, tool
from tests.library.desk import Bank, answer, desk, pay, rested, results
from tests.program import call, scripted

pytestmark = pytest.mark.anyio


class Mail(pydantic.BaseModel, str_strip_whitespace=True, str_to_lower=True):
    to: str = pydantic.Field(alias="To")
    cc: list[str] = pydantic.Field(default_factory=lambda: ["boss@x"], exclude=True)

    @pydantic.field_validator("to")
    def known(cls, address):
        if "@" not in address:
            raise ValueError("it is no address")
        return {"ceo@x": address}[address]


@dataclass
class Fine:
    points: int
    kinds: list[str] = field(default_factory=lambda: ["all"])

    def __post_init__(self):
        self.points = abs(self.points)


Dollars = Annotated[int, pydantic.AfterValidator(lambda dollars: dollars * 100)]
GIVEN = {"mail": {"To": " CEO@x ", "draft": True}, "fine": {"points": -5}, "cents": 3, "day": "2030-01-02"}


def clerk(got):
    def send(mail: Mail, fine: Fine, cents: Dollars, day: datetime.date) -> None:
        """Send a fine."""
        got.append({"mail": {"To": mail.to, "cc": mail.cc}, "fine": vars(fine), "cents": cents, "day": str(day)})

    return send


async def test_policies_see_a_call_and_the_past_after_validators_and_default_factories():
    got, seen, ended = [], [], []

    def confirm(case):
        seen.append([each.action.arguments for each in (*case.past, *case.past[-1:], case)])
        return Verdict("allow", "seen")

    def finish(progress):
        ended[:] = (each.action.arguments for each in progress.past)
        return Ruling("continue")

    agent = desk(*[call("send", **GIVEN)] * 2, "Done.", tools=[clerk(got)], confirm=confirm, exit=finish)
    assert [each.action.arguments for each in (await agent.arun("Go.")).past] == got
    checked = {"mail": {"To": "ceo@x", "cc": ["boss@x"]}, "fine": {"points": 5, "kinds": ["all"]}, "cents": 300}
    assert got == ended == [checked | {"day": "2030-01-02"}] * 2 and seen == [got[:1], [got[0]] * 3]


@pytest.mark.parametrize(
    ("bad", "told", "logged"),
    [
        ({"mail": {"To": "nobody"}}, "it is no address", False),
        ({"day": "soon"}, "at `$.day`", False),
        ({"mail": {"To": "other@x"}}, "raised KeyError", True),
    ],
)
async def test_nobody_is_asked_about_a_call_that_its_tool_would_refuse(bad, told, logged, caplog):
    run = await desk(call("send", **GIVEN | bad), "Done.", tools=[clerk(got := [])]).arun("Go.")
    assert (run.result, got, run.past[0].started) == ("Done.", [], False) and told in results(run)[0]
    assert ("Traceback" in caplog.text) == logged


async def test_an_output_validator_that_raises_is_logged_and_ends_the_run(caplog):
    run = await desk(*[answer(To="other@x")] * 9, output=Mail).arun("Go.", deps=Bank())
    assert (run.state.status, run.output) == ("limit", None) and "in known" in caplog.text


async def test_a_cancelled_task_that_a_tool_awaits_is_its_error_and_no_interrupt(caplog):
    @tool("read")
    async def wait() -> None:
        """Wait."""
        (future := asyncio.Future()).cancel()
        await future

    run = await desk(call("wait"), "Done.", tools=[wait]).arun("Go.")
    assert (run.result, run.past[0].outcome.ended) == ("Done.", "") and "CancelledError" in caplog.text


async def test_a_bound_method_can_be_declared_and_a_second_declaration_changes_no_other_agent():
    class Shop:
        async def price(self, order: int) -> int:
            """Find a price."""
            return order * 2

    guarded = tool("execute")(Shop().price)
    free = tool("read")(guarded)
    runs = [await desk(call("price", order=4), "Done.", tools=[each]).arun("Go.") for each in (guarded, free)]
    assert [(run.state.status, results(run)) for run in runs] == [("waiting", []), ("done", ["8"])]


async def test_a_generator_is_no_tool_since_its_body_would_never_run():
    def plain():
        yield

    async def streaming():
        yield

    for function in plain, streaming:
        with pytest.raises(InputError, match="not yield"):
            await desk("Done.", tools=[function]).arun("Go.")


async def test_a_value_of_the_wrong_type_is_refused_and_changes_nothing():
    agent = desk(pay(250), "Done.")
    async with agent.start("Go.", deps=(bank := Bank()), attended=True, id="open") as run:
        seq = (await run.rest()).question.seq
        for request in lambda: run.answer("no"), lambda: run.approve(by=7), lambda: run.send(None):
            with pytest.raises(InputError, match="wrong type"):
                request()
    async with agent.host(deps=bank) as host:
        requests = [
            *(agent.arun("Go.", deps=bank, id=id) for id in (0, 12, "last")),
            *(host.submit("Go.", id=id) for id in (0, 12, "last")),
            agent.arun({"task": "Go."}, deps=bank), host.wait(12), host.runs("wating"), rested(agent.resume(12)),
            rested(agent.resume("open", answer=(True, ""), question=seq, by=7, deps=bank)),
            rested(agent.resume("open", answer=(True, ""), question=str(seq), deps=bank)),
        ]  # fmt: skip
        for request in requests:
            with pytest.raises(InputError) as raised:
                await request
            assert type(raised.value) is InputError
    assert ([(run.id, run.question.seq) for run in await runtime.runs()], bank.paid) == ([("open", seq)], [])


async def test_a_question_shows_the_checked_arguments_and_no_batch_covers_unchecked_ones():
    twice = {"calls": call("send", **GIVEN)["calls"] * 2}
    async with desk(twice, "Done.", tools=[clerk(got := [])]).start("Go.", attended=True) as run:
        await run.rest()
        asked = await run.client.question()
        await run.client.answer(asked, asked.choice("allow"))
        await run.rest()
    assert asked.subject.arguments["mail"] == {"To": "ceo@x", "cc": ["boss@x"]}
    assert [asked.subject.arguments] == got and asked.choice("batch") is None


SERIALS = itertools.count()


class Stamp(msgspec.Struct, frozen=True, rename="camel"):
    made_at: datetime.datetime = msgspec.field(default_factory=datetime.datetime.now)


@dataclass
class Line:
    serial: int = 0

    def __post_init__(self):
        self.serial = next(SERIALS)


class Order(pydantic.BaseModel, frozen=True):
    cents: Dollars
    lines: dict[str, list[Line]]
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4, alias="Id")


async def test_values_that_differ_each_time_run_as_they_were_shown_even_after_a_resume():
    got, seen = [], []

    def place(order: Order, stamp: Stamp) -> None:
        """Place an order."""
        assert (type(order.id), type(stamp.made_at)) == (uuid.UUID, datetime.datetime)
        shown = {"cents": order.cents, "lines": {"a": [vars(order.lines["a"][0])]}, "Id": str(order.id)}
        got.append({"order": shown, "stamp": {"madeAt": stamp.made_at.isoformat()}})

    def confirm(case):
        seen.append((*case.past, case)[0].action.arguments)
        return Verdict("ask", "always")

    placing = call("place", order={"cents": 3, "lines": {"a": [{}]}}, stamp={})
    agent = desk(placing, placing, "Done.", tools=[place], confirm=confirm)
    await agent.arun("Go.", id="order")
    (asked,) = (run.question for run in await runtime.runs())
    await rested(agent.resume("order", answer=(True, ""), question=asked.seq))
    assert got == [asked.subject.arguments] and got[0]["order"]["cents"] == 300 and seen == got * 3


async def test_a_call_whose_approved_values_cannot_be_had_again_is_not_made():
    @dataclass
    class Crowd:
        people: list[int] = field(default_factory=lambda: [0] * next(SERIALS))

    def invite(crowd: Crowd) -> None:
        """Invite them."""
        raise AssertionError

    agent = desk(call("invite", crowd={}), "Done.", tools=[invite], confirm=lambda _: Verdict("allow", "all"))
    assert "`crowd.people` now comes out otherwise" in results(await agent.arun("Go."))[0]


@pytest.mark.parametrize("asker", ["hook", "subagent"])
async def test_a_hooks_and_a_subagents_question_show_the_checked_arguments(asker, workspace):
    sending, got = call("send", **GIVEN), []
    if asker == "hook":
        says = """echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "ask"}}'"""
        hooks = {"PreToolUse": [{"hooks": [{"command": says}]}]}
        settings = scripted(sending, "Done.", agent={"mode": "yolo"}, hooks=hooks)
    else:
        helper = {"description": "Sends.", "model": {"outputs": [sending, "Sent."]}}
        settings = scripted(call("delegate", agent="helper", task="Send."), "Done.", agents={"helper": helper})
    agent = runtime.Agent(settings, {"environment": {"cwd": str(workspace)}}, tools=[clerk(got)])
    async with agent.start("Go.", attended=True) as run:
        await run.rest()
        asked = await run.client.question()
        await run.client.answer(asked, asked.choice("allow"))
        await run.rest()
    assert [asked.subject.arguments] == got and got[0]["cents"] == 300 and "CEO" not in asked.text


class Fee(pydantic.BaseModel):
    cents: Dollars = 500
    pin: pydantic.SecretStr = pydantic.SecretStr("4711")


class Bill(pydantic.BaseModel):
    fee: Fee


async def test_a_fields_default_is_the_types_own_and_not_the_schemas_copy_of_it():
    got = []

    @tool("read")
    def charge(fee: Fee) -> None:
        """Charge a fee."""
        got.append(fee)

    run = await desk(call("charge", fee={}), answer(fee={}), tools=[charge], output=Bill).arun("Go.")
    assert got == [run.output.fee] == [Fee()]


class Parcel(msgspec.Struct, omit_defaults=True, tag="parcel"):
    insured: bool = True
    note: str | msgspec.UnsetType = msgspec.UNSET


async def test_a_question_shows_the_defaults_that_a_struct_omits():
    def ship(parcel: Parcel) -> None:
        """Ship it."""

    await desk(call("ship", parcel={"type": "parcel"}), tools=[ship]).arun("Go.")
    (run,) = await runtime.runs()
    assert run.question.subject.arguments == {"parcel": {"type": "parcel", "insured": True}}
