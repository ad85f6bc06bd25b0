"""A recording drives today's agent: each change of behaviour shows, and nothing else does."""

from dataclasses import dataclass
from typing import Annotated, Literal

import anyio
import pytest
from hypothesis import given, settings
from msgspec import Meta

from runtime import Agent, Context, InputError, Ruling, Verdict, tool
from runtime.app.archive import Archive, Recording
from runtime.app.replay import replay as replaying
from runtime.app.replay.suite import recorded_agent
from runtime.testing.promises import check_log
from runtime.testing.runs import logs
from tests.program import call, scripted, sh
from tests.testing import shop
from tests.testing.shop import Ledger, changed, desk, record, replay
from tests.travel.ground import carry_on, look, needs_sandbox, put, runtime
from tests.travel.ground import settings as coding

CENTS = Annotated[int, Meta(gt=0)]


@pytest.fixture
def run():
    return record(desk(), Ledger())


def refund_with(cents_type=CENTS, doc="Pay money back.", said="Refunded {}."):
    @tool(kind="execute")
    async def refund(context: Context[Ledger], cents: cents_type) -> str:
        context.deps.paid.append(cents)
        return said.format(cents)

    refund.__doc__ = doc
    return refund


@dataclass
class OtherDecision:
    verdict: Literal["paid", "declined"]


def renamed(case):
    return Verdict(shop.confirm(case).decision, "another rule")


def never_content(progress):
    return Ruling("retry", "Apologise first.") if progress.finish else Ruling("continue")


@pytest.mark.parametrize(
    ("config", "changes", "first"),
    [
        ((), {"instructions": "Be curt."}, (1, "system prompt")),
        ((), {"model": "large"}, (1, "model")),
        (["model.model_kwargs.temperature=0.9"], {}, (1, "parameters")),
        (["model.reasoning=high"], {}, (1, "parameters")),
        (["agent.instance_template=Now: {{ task }}"], {}, (1, "messages")),
        (["model.observation_template=<{{ output.output }}>"], {}, (1, "observation")),
        ((), {"tools": [refund_with(str)]}, (1, "tool refund")),
        ((), {"tools": [refund_with(doc="Pay.")]}, (1, "tool refund")),
        ((), {"tools": []}, (1, "tool refund")),
        ((), {"confirm": None}, (1, "verdict")),
        ((), {"confirm": shop.forgetful}, (2, "verdict")),
        (['policy.deny=["refund"]'], {}, (1, "verdict")),
        ((), {"output": OtherDecision}, (1, "tool final_result")),
        ((), {"exit": never_content}, (3, "ending")),
        (["agent.step_limit=2"], {}, (2, "ending")),
    ],
)
def test_a_change_of_behaviour_shows_at_its_first_step(run, config, changes, first):
    assert changed(desk(*config, **changes), run)[0] == first


@pytest.mark.parametrize(
    ("config", "changes"),
    [
        ((), {}),
        ((), {"confirm": renamed}),
        ((), {"tools": [refund_with()], "name": "another"}),
        (["model.input_price=7", "model.output_price=9", "agent.step_limit=99", "model.max_retries=1"], {}),
        (["model.base_url=http://127.0.0.1:1/v1", "model.model_kwargs.timeout=5"], {"replies": ()}),
    ],
)
@pytest.mark.parametrize("tools", ["recorded", "live"])
def test_what_is_not_behaviour_makes_no_difference(run, config, changes, tools):
    assert changed(desk(*config, **changes), run, tools=tools, deps=Ledger()) == []


def test_a_setting_that_is_taken_out_is_a_change():
    run = record(desk("model.model_kwargs.temperature=0.2"), Ledger())
    (found,) = replay(desk(), run).differences
    assert (found.before, found.after, found.also) == ("temperature = 0.2", "", (2, 3))


def test_a_tools_body_runs_only_when_it_is_live_and_nothing_is_stored(run, home):
    agent, ledger, stored = desk(tools=[refund_with(said="Paid {}.")]), Ledger(), look(home)
    assert changed(agent, run, deps=ledger) == [] and ledger.paid == []
    first, _ = replay(agent, run, tools="live", deps=ledger).differences
    assert "-Refunded 6000.\n  +Paid 6000." in str(first) and "refund(cents=6000)" in str(first)
    assert ledger.paid == [6000, 7000] and look(home) == stored
    with pytest.raises(InputError, match="needs dependencies"):
        replay(agent, run, tools="live")


@pytest.mark.parametrize("limit", [Meta(gt=0, le=6500), Meta(gt=0, lt=6500), Meta(gt=0, multiple_of=3000)])
def test_each_call_must_fit_todays_schema(run, limit):
    found = changed(desk(tools=[refund_with(Annotated[int, limit])]), run)
    assert {step for step, what in found if what != "tool refund"} == {2}


def test_one_difference_hides_no_later_one_and_causes_none(run):
    def backwards(case):
        return Verdict("ask" if case.action.arguments["cents"] == 6000 else "allow", "backwards")

    ledger = Ledger()
    assert changed(desk(confirm=backwards), run) == [(1, "verdict"), (2, "verdict")]
    (unapproved,) = replay(desk(confirm=backwards), run, tools="live", deps=ledger).skipped
    assert ledger.paid == [7000] and unapproved.step == 1 and unapproved.refused


def test_a_policy_that_raises_is_named_first(run):
    first = replay(desk(confirm=lambda case: case.action.arguments["euros"]), run).differences[0]
    assert (first.step, first.what) == (1, "policy") and "KeyError: 'euros'" in first.after


def test_a_call_that_was_rejected_never_runs_though_it_is_allowed_today():
    run, ledger = record(desk(), Ledger(), allow=False), Ledger()
    assert (2, "verdict") in changed(desk(confirm=shop.forgetful), run, tools="live", deps=ledger)
    assert ledger.paid == [6000]


def test_a_run_that_stops_early_says_that_the_rest_is_not_compared(run):
    assert changed(desk("agent.step_limit=1"), run) == [(1, "ending"), (2, "request"), (2, "the rest")]


@settings(max_examples=30)
@given(logs())
def test_whatever_happened_to_a_run_it_replays_against_its_own_agent(events):
    replayed = anyio.run(replaying.replay, Archive(), Recording("log", events, outside=True), recorded_agent([]))
    assert replayed.differences == []


@settings(max_examples=15)
@given(logs())
def test_whatever_happened_to_a_run_another_agent_gets_through_it(events):
    other = Agent({"agent": {"mode": "yolo", "check": "make", "confirm_exit": False}, "snapshots": {"enabled": False}})
    replayed = anyio.run(replaying.replay, Archive(), Recording("log", events, outside=True), other.today())
    check_log(replayed.events)


def test_a_forked_rewound_and_reconfigured_run_replays(workspace, cli):
    agent = Agent(coding(workspace, "$ touch a", "$ touch b", "done", "$ touch c", "done", "$ ls", "done"))
    run = runtime("fork", agent.run("Go.").id, "--step", 1).strip()
    carry_on(run)
    runtime("rewind", run, "--step", 1, "--yes")
    cli("resume", run, "Again.", "-c", "model.model_kwargs.temperature=1")
    assert changed(agent, run) == []
    assert changed(agent.derive('policy.deny=["touch c"]'), run)[0] == (4, "verdict")


def test_live_shell_and_file_tools_run_in_a_copy_of_the_starting_files(workspace, monkeypatch, tmp_path):
    needs_sandbox()
    put(workspace, {"a": "one\n"})
    monkeypatch.setenv("COLOUR", "red")
    agent = Agent(coding(workspace, call("read_file", path="a"), "$ echo $COLOUR >> a; cat a; pwd", "done"))
    run = agent.run("Go.").id
    put(workspace, {"a": "today"})
    replayed = replay(agent, run, tools="live")
    assert (replayed.differences, replayed.skipped, replayed.files_compared) == ([], [], True)
    assert changed(agent, run, tools="live", files=workspace)[0] == (1, "result")
    monkeypatch.setenv("COLOUR", "blue")
    assert changed(agent, run, tools="live") == [(2, "result"), (3, "file")]
    assert changed(agent, run) == [] and look(workspace) == {"a": (b"today", False)}


def test_no_hook_runs_and_its_recorded_answer_stands(workspace):
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "echo x >> ran; echo No. >&2; exit 2"}]}]}
    plain = Agent(coding(workspace, "$ touch a", "done"))
    run = plain.derive({"hooks": hooks}).run("Go.").id
    assert changed(plain.derive({"hooks": hooks}), run) == []
    assert changed(plain, run)[:2] == [(1, "PreToolUse hooks"), (1, "result")]
    assert (workspace / "ran").read_text() == "x\n"


def test_a_programs_hooks_run_only_when_tools_are_live():
    def hooked(most):
        def guard(given):
            return {"decision": "block", "reason": "Too much."} if given["tool_input"]["cents"] > most else None

        return desk(hooks={"PreToolUse": [("refund", guard)]})

    run = record(hooked(6500), ledger := Ledger())
    assert ledger.paid == [6000]
    assert changed(hooked(6999), run, tools="live", deps=Ledger()) == [] == changed(hooked(100), run)
    assert changed(hooked(100), run, tools="live", deps=(ledger := Ledger()))[0][0] == 1 and ledger.paid == []
    assert changed(hooked(9000), run, tools="live", deps=Ledger())[0][0] == 2
    assert changed(desk(), run)[0] == (1, "PreToolUse hooks")


def test_retries_and_summaries_replay_without_their_waits(workspace):
    long = sh("seq 3000")
    outputs = {"error": "Busy.", "retry_after": 0.01}, long, long, *["A summary, or the end."] * 3
    config = scripted(*outputs, agent={"mode": "yolo"}, environment={"cwd": str(workspace)})
    agent = Agent(config, "model.context_window=12000")
    run = agent.run("Go.").id
    replayed = replay(agent, run)
    assert replayed.differences == []
    assert {"RetryScheduled", "ContextCompacted"} <= {type(event).__name__ for event in replayed.events}
    assert changed(agent.derive("model.context_window=500000"), run)


def fork_after_the_approval(agent, run, ledger, **how):
    async def go():
        events = (await Archive().read(run)).events
        seq = next(event.seq for event in events if type(event).__name__ == "UserAnswered")
        async with agent.fork(run, seq=seq, deps=ledger, **how) as fork:
            while (await fork.rest()).question:
                fork.approve()
        return fork

    return anyio.run(go)


@pytest.mark.parametrize(("tools", "paid"), [(None, [8000]), ("recorded", []), ("live", [7000, 8000])])
def test_a_fork_just_after_an_approval_does_not_pay_twice(tools, paid):
    agent, ledger = desk(replies=[*shop.REPLIES[:2], call("refund", cents=8000), shop.REPLIES[2]]), Ledger()
    fork = fork_after_the_approval(agent, record(agent, Ledger()), ledger, tools=tools)
    assert ledger.paid == paid and fork.output == shop.Decision("refunded")
    assert [p.outcome.output for p in fork.past][:3] == ["Refunded 6000.", "Refunded 7000.", "Refunded 8000."]
    assert changed(agent, fork.id) == []


def test_a_recorded_result_stands_in_once():
    agent, ledger = desk(replies=[*shop.REPLIES[:2], *shop.REPLIES[1:]]), Ledger()
    fork_after_the_approval(agent, record(agent, Ledger()), ledger)
    assert ledger.paid == [7000]
