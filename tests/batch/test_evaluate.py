"""`runtime.evaluate`."""

import asyncio
import json
import os
from dataclasses import dataclass, field

import pytest

import runtime
from runtime import Agent, Context, InputError, tool
from tests.program import call, scripted, sh
from tests.provider import Provider

pytestmark = pytest.mark.anyio
TASKS = [{"id": cents, "task": "Refund it.", "cents": cents} for cents in (100, 250)]


@dataclass
class Ledger:
    paid: list[int] = field(default_factory=list)


@dataclass
class Decision:
    refunded: bool


@tool
async def refund(context: Context[Ledger], cents: int) -> str:
    """Pay money back."""
    context.deps.paid.append(cents)
    return "Paid."


def desk(cents):
    replies = scripted(call("refund", cents=cents), call("final_result", refunded=True), agent={"mode": "yolo"})
    return Agent.bare(replies, tools=[refund], output=Decision)


def paid_what_was_due(trial):
    return trial.output == Decision(True) and trial.deps.paid == [trial.task["cents"]]


async def test_bare_agents_are_compared_each_try_on_its_own_deps(tmp_path, cli):
    options = {"variants": {"low": desk(100), "none": desk(1)}, "deps": Ledger, "folder": tmp_path / "out"}
    await runtime.evaluate(desk(0), TASKS, score=paid_what_was_due, **options)
    report = await runtime.evaluate(desk(0), TASKS, score=paid_what_was_due, tries=2, **options)
    assert {name: (each.mean, each.scored) for name, each in report.variants.items()} == {
        "low": (0.5, 4), "none": (0, 4),
    }  # fmt: skip
    assert [each.id for each in report.comparisons[0].disagreements] == ["100"] and len(cli.logs()) == 8

    again = await runtime.evaluate(desk(0), TASKS, score=lambda trial: not trial.deps.paid, **options)
    assert all(result.score is None and "earlier call" in result.score_note for result in again.results)


async def test_deps_can_be_shared_or_made_from_the_task():
    shared = Ledger()
    await runtime.evaluate(desk(7), TASKS, deps=shared)
    assert shared.paid == [7, 7]
    report = await runtime.evaluate(
        desk(7), TASKS, deps_for=lambda task: Ledger([task["cents"]]), score=lambda trial: sum(trial.deps.paid)
    )
    assert [result.score for result in report.results] == [107, 257]


async def test_a_coding_agent_is_scored_on_a_copy_of_its_files_and_never_sees_the_other_keys(tmp_path):
    async def score(trial):
        (trial.workspace / "residue").touch()
        assert (trial.workspace / "out").read_text() == trial.task["expected"], "It differs."
        return 0.5

    tasks = [{"id": "a", "task": "x", "expected": "hi\n"}, {"id": "b", "task": "x", "expected": "SECRET"}]
    (tmp_path / "tasks.json").write_text(json.dumps(tasks))
    with Provider(*[sh(f"cat {__file__}"), sh("echo hi >out"), "Done."] * 2) as provider:
        agent = Agent({"model": {"base_url": provider.url}}, model="fake")
        variants = {"bold": ["agent.mode=yolo", {"agent": {"step_limit": 5}}]}
        report = await runtime.evaluate(agent, tmp_path / "tasks.json", score=score, variants=variants, jobs=1)
    assert [(result.score, result.score_note[:11]) for result in report.results] == [(0.5, ""), (0, "It differs.")]
    assert "SECRET" not in json.dumps(provider.requests) and not list(tmp_path.rglob("residue"))


@pytest.mark.parametrize(
    ("score", "why"),
    [(lambda trial: 1 / 0, "ZeroDivisionError"), (lambda trial: None, "not None"), (lambda _: float("nan"), "finite")],
)
async def test_a_broken_scorer_gives_no_score_and_says_why(score, why):
    report = await runtime.evaluate(Agent.bare(scripted("Done.")), TASKS[:1], score=score)
    assert report.variants["default"].mean is None and why in report.results[0].score_note
    assert "where the scorer failed" in report.notes[0]


@pytest.mark.parametrize(
    ("tasks", "options", "why"),
    [
        ([{"id": "a"}], {}, "item 1: it has no 'task'"),
        ([{"id": "a", "task": "x", "more": object()}], {}, "fit for JSON"),
        ([{"id": "a", "task": "x", "repo": "r"}], {}, "no workspace"),
        (TASKS, {"score": "true"}, "with a function"),
        (TASKS, {"tries": 0}, "at least one try"),
        (TASKS, {"variants": {"a": "agent.nope=1"}}, "nope"),
    ],
)
async def test_bad_input_starts_nothing(home, tasks, options, why):
    with pytest.raises(InputError, match=why):
        await runtime.evaluate(Agent.bare(scripted("Done.")), tasks, **options)
    assert not home.exists()


def test_rm_takes_a_default_folder_with_its_last_run(cli, tmp_path):
    first, second = [asyncio.run(runtime.evaluate(desk(1), TASKS, deps=Ledger)) for _ in range(2)]
    own = asyncio.run(runtime.evaluate(desk(1), TASKS, deps=Ledger, folder=tmp_path / "out"))
    cli("rm", first.results[0].run, *(result.run for result in second.results))
    assert [os.path.exists(each.folder) for each in (first, second, own)] == [True, False, True]
    cli("rm", "--all")
    assert [os.path.exists(each.folder) for each in (first, second, own)] == [False, False, True]


async def test_running_it_again_gives_a_scored_failure_no_second_chance(tmp_path):
    agent = Agent.bare(scripted(*[call("no_such_tool")] * 3, "Done.", agent={"max_consecutive_format_errors": 3}))
    options = {"tasks": TASKS[:1], "folder": tmp_path / "out"}
    first = await runtime.evaluate(agent, score=lambda trial: trial.answer == "Done.", **options)
    assert [(result.status, result.score) for result in first.results] == [("limit", 0)]
    again = await runtime.evaluate(agent, score=lambda trial: 2 * (trial.answer == "Done."), **options)
    assert [(result.status, result.score, result.steps) for result in again.results] == [("limit", 0, 3)]
