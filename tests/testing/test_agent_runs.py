"""`agent_runs` and the laws reach the inputs that matter, and tell a failure briefly."""

import datetime
import decimal
import enum
import functools
import re
import uuid
from dataclasses import dataclass
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st
from msgspec import Meta

from runtime import Agent, Context, InputError, Verdict, tool
from runtime.adapters.tools.tool import as_tool
from runtime.testing import laws
from runtime.testing.constants import constants_of
from runtime.testing.promises import check_log
from runtime.testing.regression import RecordedRun
from runtime.testing.runs import agent_runs, disturbed, replayed
from runtime.testing.simulator import Simulator, setup_of
from runtime.testing.values import Values
from tests.testing import shop
from tests.testing.shop import Ledger, changed, desk, record

FIRST = settings(phases=[Phase.generate], max_examples=2000)


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    (tmp_path / "saved").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "saved"))
    return tmp_path / "saved"


def unapproved(run):
    return sum(
        p.action.arguments["cents"] for p in run.past if p.action.tool == "refund" and p.started and not p.approved
    )


def test_a_sound_agent_passes_and_meets_every_kind_of_trouble(saved):
    agent, seen = desk(), set()

    @settings(max_examples=60)
    @given(agent_runs(agent, Ledger))
    def holds(run):
        assert unapproved(run) <= shop.CAP and min(run.deps.paid, default=1) > 0
        assert (run.state.status == "done") == isinstance(run.output, shop.Decision)
        check_log(run.events, agent.program.policies)
        seen.update(type(event).__name__ for event in run.events)
        seen.update(("answer", event.allow) for event in run.events if hasattr(event, "allow"))
        seen.update("several" for event in run.events if len(getattr(getattr(event, "reply", 0), "calls", ())) > 1)
        seen.update(
            "invalid" for event in run.events for each in getattr(event, "actions", ()) if getattr(each, "slip", 0)
        )

    holds()
    assert {"Interrupted", "ActionAbandoned", ("answer", True), ("answer", False), "several", "invalid"} <= seen
    assert not list(saved.iterdir())


def test_a_forgetful_cap_shrinks_to_two_calls_and_is_saved_as_a_test(saved):
    broken = desk(confirm=shop.forgetful)

    @settings(phases=[Phase.generate, Phase.shrink])
    @given(agent_runs(broken, Ledger))
    def holds(run):
        assert unapproved(run) <= shop.CAP

    with pytest.raises(AssertionError) as failure:
        holds()
    said = "\n".join(failure.value.__notes__)
    assert len(re.findall(r"step \d: refund\(cents=\d+\) -> allow \(cap\) -> Refunded", said)) == 2
    assert len(said.splitlines()) < 14
    (log,) = saved.iterdir()
    assert log.name.endswith(".run.jsonl") and f"runtime inspect {log}" in said
    assert changed(broken, log) == [] and changed(desk(), log)[0][1] == "verdict"

    def check(agent, **how):
        return RecordedRun(log, saved, saved, agent, "recorded", None).check(**how)

    assert "still does the same" in check(broken) and check(broken, accept=True) and check(broken, record=True)
    assert "still does the same" in check(desk(confirm=shop.forgetful, instructions="Never pay over $100."))
    assert "KeyError" in check(desk(confirm=lambda case: case.action.arguments["euros"]))
    assert check(desk()) == "" and check(desk(), accept=True) == "" and check(desk()) == ""
    assert check(desk(confirm=lambda case: Verdict("deny", "none"))) and check(broken)
    assert unapproved(replayed(broken, log, Ledger())) > shop.CAP >= unapproved(replayed(desk(), log, Ledger()))


def raises_when_large(case):
    if case.action.arguments["cents"] > 10_000:
        raise KeyError("manager")
    return Verdict("allow", "small")


def off_by_one(case):
    return Verdict("allow" if case.action.arguments["cents"] <= 73_219 else "ask", "limit")


def test_a_policy_that_raises_fails_any_property_and_the_laws():
    agent = desk(confirm=raises_when_large)
    with pytest.raises(KeyError, match="manager"):
        FIRST(given(agent_runs(agent, Ledger))(lambda run: None))()
    with pytest.raises(KeyError, match="manager"):
        laws.every_action_gets_the_same_named_verdict_twice(agent)


@pytest.mark.parametrize("law", [*laws.CONFIRM_LAWS, *laws.EXIT_LAWS])
def test_a_sound_agent_obeys_the_laws(law):
    law(desk(confirm=off_by_one))


def test_the_numbers_that_a_policy_names_are_tried():
    find(agent_runs(desk(confirm=off_by_one), Ledger), lambda run: 73_219 in run.deps.paid, settings=FIRST)


@dataclass(slots=True)
class Budget:
    most: decimal.Decimal = decimal.Decimal("1234.50")
    until: datetime.date = datetime.date(2027, 12, 24)
    unused: int = 777

    def __call__(self, case):
        given = case.action.arguments
        fits = decimal.Decimal(given["price"]) <= self.most and given["on"] <= str(self.until)
        return Verdict("allow" if fits else "ask", "budget")


def in_another_module(case, *, least=41):
    return least < shop.CAP


def test_constants_are_found_in_objects_modules_and_partials():
    assert {Budget().most, Budget().until} <= set(constants_of(Budget().__call__)) & set(constants_of(Budget()))
    assert 777 not in constants_of(Budget())
    assert {41, 43, shop.CAP} <= set(constants_of(functools.partial(in_another_module, least=43)))


@pytest.mark.slow
@pytest.mark.parametrize("edge", ["1234.50", "1234.51", "-1234.50", "2027-12-24", "2027-12-25"])
def test_both_sides_of_a_decimal_or_a_date_are_tried(edge):
    def book(price: decimal.Decimal, on: datetime.date) -> None:
        """Books."""

    runs = agent_runs(Agent.bare(tools=[book], confirm=Budget()), by=[])
    find(runs, lambda run: any(edge in p.action.arguments.values() for p in run.past), settings=FIRST)


def test_a_programs_hook_guards_its_tools():
    def guard(given):
        return {"decision": "block", "reason": "No."} if given["tool_input"]["cents"] > 5 else None

    paid = []

    @settings(max_examples=20)
    @given(agent_runs(desk(hooks={"PreToolUse": [("refund", guard)]}), Ledger, arguments={"cents": st.integers(5, 6)}))
    def holds(run):
        paid.extend(run.deps.paid)

    holds()
    assert max(paid) == 5


def test_a_crash_can_fall_on_either_side_of_a_tools_effect():
    def lost(run):
        return [p for p in run.past if p.outcome.ended == "unknown"]

    runs = agent_runs(desk(), Ledger, by=["crash"])
    find(runs, lambda run: lost(run) and len(run.deps.paid) == sum(p.started for p in run.past[:-1]), settings=FIRST)
    find(runs, lambda run: lost(run) and len(run.deps.paid) < sum(p.started for p in run.past[:-1]), settings=FIRST)


@pytest.mark.slow
def test_a_run_can_start_from_a_recording_whose_calls_reach_the_dependencies(home):
    log = home / "runs" / record(desk(), Ledger()) / "events.jsonl"
    runs = agent_runs(desk(), Ledger, start=log, arguments={"cents": st.just(5)}, by=[])
    for paid in [5], [6000, 5], [6000, 7000, 5]:
        find(runs, lambda run, paid=paid: run.deps.paid == paid, settings=FIRST)


def test_no_built_in_tool_runs_and_no_path_leads_out(workspace, monkeypatch):
    monkeypatch.chdir(workspace)

    @tool(kind="write", paths=["path"])
    def stamp(context: Context[list], path: str) -> None:
        """Stamps."""
        context.deps.append(path)

    used = set()

    @settings(max_examples=30)
    @given(agent_runs(Agent("agent.mode=yolo", tools=[stamp]), list))
    def holds(run):
        assert not any(path.startswith(("/", "..")) for path in run.deps)
        used.update(p.action.tool for p in run.past if p.started)

    holds()
    assert {"bash", "stamp"} <= used and not list(workspace.iterdir())


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ({"deps": Ledger()}, "for each run"),
        ({}, "needs dependencies"),
        ({"deps": Ledger, "by": ["flood"]}, "flood"),
        ({"deps": Ledger, "arguments": {"cent": st.just(1)}}, "cent"),
    ],
)
def test_a_mistake_in_the_call_is_named(how, said):
    with pytest.raises(InputError, match=said):
        agent_runs(desk(), **how)


class Colour(enum.Enum):
    RED, BLUE = "red", "blue"


@dataclass
class Line:
    sku: Annotated[str, Meta(pattern=r"^[A-Z]{2}-[0-9]{3}$")]
    share: Annotated[float, Meta(gt=0, lt=1)]
    colour: Colour | None = None


def plain(
    lines: Annotated[list[Line], Meta(min_length=1)], on: datetime.date, at: datetime.datetime, id: uuid.UUID,
    price: decimal.Decimal, pair: tuple[int, str], counts: dict[str, Annotated[int, Meta(ge=-3, lt=0)]], tags: set[str],
    either: int | Literal["all"], fives: Annotated[int, Meta(multiple_of=5, ge=1)], wait: datetime.timedelta,
    code: Annotated[str, Meta(min_length=40, max_length=41)] = "",
) -> None:  # fmt: skip
    """Takes everything."""


class Order(pydantic.BaseModel):
    cents: int = pydantic.Field(gt=0, le=99)
    on: datetime.date
    price: decimal.Decimal
    lines: list[Literal[1, 2]] | None = None


def modelled(order: Order) -> None:
    """Takes a model."""


@pytest.mark.parametrize("function", [plain, modelled])
def test_drawn_arguments_fit_the_schema_and_the_tool_takes_them(function):
    schema = as_tool(function).spec.parameters
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)

    @settings(max_examples=20, phases=[Phase.generate])
    @given(agent_runs(Agent.bare("agent.mode=yolo", tools=[function]), by=[], max_calls=2), Values().of(schema))
    def fit(run, arguments):
        validator.validate(arguments)
        assert all(p.started and not p.outcome.error for p in run.past)
        assert not any(
            each.slip for event in run.events if type(event).__name__ == "ActionsProposed" for each in event.actions
        )

    fit()


def test_cases_hold_only_the_tools_that_are_offered():
    @given(laws.cases(setup_of({"tools": {"only": ["modelled"]}}, tools=[modelled])))
    @settings(max_examples=20)
    def offered(case):
        assert case.action.tool == "modelled"

    offered()


def test_a_disturbed_run_has_the_policy_that_its_log_names(home):
    log = home / "runs" / record(desk(output=None, replies=[shop.REPLIES[0], "Done."]), Ledger()) / "events.jsonl"

    @settings(max_examples=10)
    @given(disturbed(log, by=["crash"]))
    def judged(run):
        assert {event.verdict.rule for event in run.events if type(event).__name__ == "ActionJudged"} <= {"cap"}

    judged()


def test_two_runs_are_saved_in_two_files():
    assert Simulator(setup_of()).save() != Simulator(setup_of("agent.mode=yolo")).save()
