import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime import Agent
from runtime.core.pending import CallModel
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.messages import Call, Completion, Image, Reply
from runtime.testing.simulator import Simulator, World, setup_of
from tests.program import sh
from tests.provider import Provider

AGENT = {"mode": "yolo", "cost_limit": 0, "step_limit": 0, "system_template": "Be brief."}


class Busy(World):
    """A model that works for so many steps, each with outputs of these sizes."""

    def __init__(self, steps, sizes=(900,)):
        self.steps, self.sizes = steps, sizes

    def reply(self, state):
        if state.request.summarize:
            return Completion(Reply("NOTES " * 2000))
        calls = [Call("", "bash", json.dumps({"command": f"step {state.step}"}))] * len(self.sizes)
        return Completion(Reply("Working.", tuple(calls)) if state.step < self.steps else Reply("Done."))

    def outcome(self, action, state):
        return Outcome("x" * self.sizes[state.actions[0].id % len(self.sizes)], 0)


def simulate(world, window, task="The task.", **tables):
    config = {"agent": AGENT, "model": {"context_window": window}, "tools": {"only": ["bash"]}}
    run = Simulator(setup_of(config, tables), world=world, attended=False)
    run.post(ev.UserMessage(task))
    return run


def drive(run, limit, steer=()):
    """Plays a provider whose window is `limit` tokens of four bytes. Returns how many requests were too large."""
    refused, steer = 0, dict(steer)
    while run.running:
        effect = run.running[0]
        if text := steer.pop(run.state.step, None):
            run.post(ev.UserMessage(text))
        request = run.run.request()
        if isinstance(effect, CallModel) and sum(map(len, request.messages + request.tools)) > limit * 4:
            refused += 1
            run.finish(effect, ev.ModelFailed(effect.request, "overflow", "Too long."))
        else:
            run.finish(effect)
    run.check()
    return refused


def compactions(run):
    return [event for event in run.events if isinstance(event, ev.ContextCompacted)]


@settings(max_examples=25)
@given(st.lists(st.sampled_from((0, 300, 3000, 30_000)), min_size=1, max_size=4), st.sampled_from((1500, 4000, 8000)))
def test_a_known_window_never_overflows(sizes, window):
    run = simulate(Busy(15, sizes), window)
    assert drive(run, window) == 0
    assert run.state.status == "done"
    assert run.run.history.messages[0].text == "The task."


@pytest.mark.parametrize("stated", [0, 100_000])
def test_an_overflow_is_answered_by_compacting_until_it_fits(stated):
    run = simulate(Busy(30, (30_000, 900)), stated)
    assert drive(run, 2000) > 0
    assert run.state.status == "done"


def test_an_unknown_window_is_never_guessed():
    run = simulate(Busy(20, (30_000,)), 0)
    assert drive(run, 10**9) == 0 and not compactions(run)


def test_the_users_messages_stay_word_for_word_and_a_summary_says_whose_it_is():
    run = simulate(Busy(60), 3000)
    drive(run, 3000, steer={3: "Never touch the tests.", 20: "Use tabs."})
    messages = run.run.history.messages
    assert len(compactions(run)) > 3
    assert [m.text for m in messages if m.kind == "user"] == ["The task.", "Never touch the tests.", "Use tabs."]
    assert [m.text[:42] for m in messages if m.kind == "summary"] == ["[Earlier steps, as summarised by a model. "]


def test_a_task_past_half_the_window_keeps_its_head_and_tail_and_a_pointer():
    run = simulate(Busy(10), 4000, task="HEAD " + "word " * 20_000 + "TAIL", tools={"only": ["bash", "recall"]})
    assert drive(run, 4000) == 0
    task = run.run.history.messages[0].text
    assert task.startswith("HEAD") and task.endswith("TAIL") and "`recall`" in task
    assert 4000 < len(task) <= 2000 * 3


def test_compaction_needs_no_model():
    run = simulate(Busy(20), 2000)
    while run.running:
        summarizing = isinstance(run.running[0], CallModel) and run.state.request.summarize
        run.finish(run.running[0], ev.ModelFailed(run.state.request.seq, "fatal", "No.") if summarizing else None)
    assert run.check().status == "done"
    assert "step " in next(m.text for m in run.run.history.messages if m.kind == "summary")


def test_a_prompt_that_cannot_fit_stops_the_run_and_says_why():
    run = simulate(Busy(3), 0, agent={"system_template": "rule " * 5000})
    assert drive(run, 1000) <= 7
    assert run.state.status == "failed" and "the system prompt and the tools" in run.state.reason


def test_compacting_a_finished_run_does_not_set_it_to_work():
    run = simulate(Busy(10), 0)
    run.settle()
    before = run.run.history.tokens_from(0)
    run.post(ev.CompactionRequested("the parser"))
    assert b"the parser" in run.run.request().messages[0]
    assert (run.settle().status, run.state.step) == ("done", 11)
    assert run.run.history.tokens_from(0) < before * 0.7


def test_a_dropped_result_leaves_its_call_answered():
    run = simulate(Busy(2), 0)
    run.settle()
    run.post(ev.MessageDropped(run.run.history.messages[2].seq), ev.UserMessage("More."))
    sent = [json.loads(message) for message in run.run.request().messages]
    assert [len(message["content"]) > 800 for message in sent if message["role"] == "tool"] == [False, True]


@pytest.mark.parametrize("stated", [0, 3000])
def test_a_real_provider_accepts_every_request_of_a_run_that_outgrows_its_window(workspace, stated):
    steps = iter(range(40))

    def model(body):
        if not body.get("tools"):
            return "A summary."
        return "Done." if (step := next(steps, None)) is None else sh(f"seq {step} {step + 300}")

    with Provider(then=model, window=3000) as provider:
        tables = {"agent": AGENT, "environment": {"cwd": str(workspace)}, "tools": {"only": ["bash"]}}
        done = Agent(provider.settings(context_window=stated), tables).run("Count.")
    assert done.result == "Done."
    assert any(message.kind == "summary" for message in done.history.messages)


def test_a_task_that_was_cut_for_a_small_model_is_whole_again_for_the_next():
    task = "word " * 3000
    run = simulate(Busy(0), 1000, task=task)
    run.settle()
    assert len(run.run.history.messages[0].text) < 2000
    run.post(ev.ConfigChanged({"config": {"model": {"model_name": "larger"}}}), ev.UserMessage("More."))
    assert run.run.history.messages[0].text == task


def test_a_dropped_task_stays_dropped_when_the_prompt_is_rendered_again():
    run = simulate(Busy(0), 0)
    run.settle()
    run.post(ev.MessageDropped(2), ev.ConfigChanged({"instructions": "New."}), ev.UserMessage("More."))
    assert b"The task." not in b"".join(run.run.request().messages)


def test_the_model_is_told_of_images_that_there_was_no_room_for():
    run = simulate(Busy(0), 8000)
    run.settle()
    run.post(ev.UserMessage("See.", (Image("0" * 64, "image/png"),) * 6))
    assert b"The images are left out" in run.run.request().messages[-1]
