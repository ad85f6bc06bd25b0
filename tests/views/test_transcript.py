import pytest

import runtime
from runtime.app.archive import Archive
from runtime.app.export.sharing import shared_transcript
from runtime.app.travel.moments import before_last_rewind
from runtime.app.travel.rewind import rewinding
from runtime.schemas import events as ev
from runtime.schemas.updates import ModelCall, UserInput
from runtime.view.transcript import transcript_of
from tests.program import sh
from tests.views.runs import TASK, agent, exported, record

pytestmark = pytest.mark.anyio


async def test_it_tells_turns_steps_and_what_came_of_each_action(recording):
    transcript = transcript_of(recording.events)
    said = [[entry.text for entry in turn if isinstance(entry, UserInput)] for turn in transcript.turns()]
    assert said == [[TASK], ["Note it in CHANGES."]]
    assert [step.step for step in transcript.steps()] == list(range(1, 10))
    assert [step.step for step in transcript.steps() if step.troubled] == [1, 2, 5]
    acts = [(act.action.tool, act.verdict.decision, act.answer and act.answer.allow) for act in transcript.actions()]
    assert acts[2:4] == [("edit_file", "ask", True), ("bash", "deny", None)]
    assert [act.result for act in transcript.actions()][1:] == ["ok", "ok", "not run", "ok", "ok"]


async def test_the_costs_of_its_parts_add_up_to_the_runs(recording):
    transcript = await shared_transcript(recording, Archive())
    own = sum(entry.cost for entry in transcript.entries if isinstance(entry, ModelCall))
    children = sum(child.state.spend.cost for child in transcript.children.values())
    assert (own, children) == pytest.approx((0.10, 0.02))
    assert transcript.steps()[-1].spent == pytest.approx(0.12)


async def test_context_is_the_providers_count_or_else_a_marked_estimate(workspace):
    first, second = transcript_of(
        (await record(workspace, sh("seq 2000"), {"text": "Done.", "usage": {"input": 7}})).events
    ).steps()
    assert first.context > 100 and not first.counted
    assert second.context == 7 and second.counted


async def test_a_rewind_marks_the_steps_that_it_took_back_until_it_is_undone(recording):
    transcript = transcript_of(recording.events)
    assert [step.step for step in transcript.steps() if transcript.undone(step.seq)] == [8, 9]
    async with rewinding(Archive(), recording.name) as rewind:
        await rewind.apply(await rewind.plan(before_last_rewind(rewind.events)))
    transcript = transcript_of(rewind.events)
    assert not any(transcript.undone(step.seq) for step in transcript.steps())


async def test_a_message_in_place_of_an_approval_is_told_as_a_rejection(workspace):
    async with agent(workspace, sh("touch a"), "Fine.", mode="confirm").start("Go.", attended=True) as run:
        await run.rest()
        run.send("Do not.")
        await run.rest()
        run.post(ev.UserCommand("echo mine"))
        await run.rest()
    refused, typed = transcript_of((await runtime.load(run.id)).events).actions()
    assert (refused.answer.allow, refused.result) == (False, "not run")
    assert (typed.by, typed.outcome.output) == ("user", "mine\n")


@pytest.mark.parametrize("format", ["html", "markdown", "atif"])
async def test_an_export_holds_a_subagents_run_or_says_that_it_is_missing(recording, format):
    [child] = [act.child for act in transcript_of(recording.events).actions() if act.child]
    whole = await exported(recording, format)
    await Archive().store.remove(child)
    without = await exported(recording, format)
    assert whole.count("Review the change") > without.count("Review the change") and "is missing" not in whole
    assert f"The log of subagent {child} is missing." in without


async def test_a_log_cannot_pull_another_run_into_its_export(workspace):
    private = await record(workspace, "A private answer.")

    def helper() -> runtime.Outcome:
        return runtime.Outcome("Done.", child=private.name)

    outputs = {"calls": [{"name": "helper"}]}, "Done."
    run = await runtime.Agent(*agent(workspace, *outputs).layers, tools=[helper]).arun("Go.")
    text = await exported(await runtime.load(run.id), "markdown")
    assert "A private answer" not in text and "is missing" in text
