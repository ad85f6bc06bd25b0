"""The engine's order of writing, starting, cancelling and publishing."""

import anyio
import pytest

from runtime import InputError
from runtime.core.fold import fold
from runtime.core.pending import Observe, Perform, Wait, WatchJob
from runtime.core.policies import Policies
from runtime.engine.loop import Engine
from runtime.engine.ports import Ports
from runtime.schemas import events as ev
from runtime.schemas.actions import Facts, Outcome
from runtime.schemas.messages import Delta
from runtime.testing.simulator import setup_of
from tests.core.simulated import begin, logged, until


def test_a_reply_and_the_start_of_its_action_share_one_sync_if_the_facts_come_at_once():
    run = begin(["make"], mode="yolo", instant=True)
    on_disk = []
    run.process.engine.listeners.append(lambda event, state: on_disk.append((ev.tag(event), len(run.disk))))
    run.finish(run.running[0])
    assert (on_disk[0], on_disk[-1]) == (("model.responded", len(run.disk)), ("action.started", len(run.disk)))


def test_an_input_that_comes_while_facts_are_gathered_begins_a_write_of_its_own():
    run, on_disk = begin(["make"], mode="yolo"), {}

    def facts(action, state):
        run.process.post(ev.Noted("Meanwhile."))
        return Facts()

    run.process.instant_facts = facts
    run.process.engine.listeners.append(lambda event, state: on_disk.update({type(event): len(run.disk)}))
    run.finish(run.running[0])
    assert on_disk[ev.ActionsProposed] < on_disk[ev.Noted]


def test_an_interrupt_during_a_sync_cancels_what_that_sync_starts():
    run = until(begin(["make a", "make b"], mode="yolo"), Observe)
    run.process.during_sync = (ev.Interrupted(),)
    run.finish(run.running[0])
    assert run.process.cancelled == {Perform(1)}
    assert (run.settle().status, run.performed) == ("interrupted", [1])


def test_the_engine_does_not_rest_on_an_input_that_came_during_a_sync():
    run, resting = until(begin()), []
    engine = run.process.engine
    engine.listeners.append(lambda event, state: resting.append(engine.resting))
    run.process.during_sync = (ev.Noted("Second."),)
    run.post(ev.Noted("First."))
    assert resting == [False, False]


def test_an_interrupt_right_behind_a_reply_keeps_its_actions_from_starting():
    run = begin(["make"], mode="yolo", instant=True)
    run.close_behind = (ev.Interrupted(),)
    run.finish(run.running[0])
    assert (run.settle().status, run.performed) == ("interrupted", [])


@pytest.mark.parametrize("share", [0, 0.3, 0.6, 0.9, 1])
def test_a_torn_write_never_runs_an_action_twice(share):
    run = until(begin(["make"], mode="yolo"), Observe)
    run.process.tear = share
    run.finish(run.running[0])
    assert (run.settle().status, run.performed) == ("done", [] if share == 1 else [1])


def test_deltas_reach_listeners_and_only_text_is_kept_of_a_reply_that_is_cut_off():
    run, heard = until(begin(["make"], mode="yolo"), Perform), []
    run.process.engine.listeners.append(lambda news, state: heard.append(news))
    run.finish(run.running[0])
    run.post(ev.Interrupted())
    run.settle()
    assert [news.kind for news in heard if isinstance(news, Delta)] == ["thinking", "text"]
    assert [(event.partial, event.uncounted) for event in logged(run, ev.ModelFailed)] == [("Half a rep", 6e-5)]


def test_a_cut_off_reply_of_a_model_with_no_output_price_adds_nothing_to_its_estimate():
    run = begin()
    run.post(ev.Interrupted())
    run.settle()
    run.post(ev.ConfigChanged({"config": {"model": {"model_name": "unpriced"}}}), ev.UserContinued())
    run.post(ev.Interrupted())
    assert run.settle().spend.unpriced and logged(run, ev.ModelFailed)[-1].uncounted == 0


def test_a_backoff_waits_as_long_as_the_provider_asks():
    run = begin()
    run.finish(run.running[0], ev.ModelFailed(run.state.request.seq, "rate_limit", "Slow down.", 7.0))
    assert run.running == [Wait(run.state.seq, 7.0)]
    assert (run.settle().status, run.now) == ("done", 7)


def test_a_job_outlives_its_turn_and_a_crash_and_is_stopped_when_the_user_leaves():
    run = until(begin(["serve"], mode="yolo"), Perform)
    run.finish(Perform(1), ev.ActionFinished(1, Outcome(job=True)))
    run.settle()
    run.crash()
    assert run.running == [WatchJob(1)] and run.process.engine.resting
    run.leave()
    assert (run.events[-1].text, run.state.jobs) == ("Job 1 was stopped.", ())


def test_leaving_cancels_a_turns_snapshot_but_waits_for_a_steps():
    run = begin(["make"], mode="yolo", snapshots=True)
    run.leave()
    run.crash()
    until(run, Perform).leave()
    taken = [(event.cause, event.error) for event in logged(run, ev.SnapshotTaken)]
    assert (taken[0], taken[-1]) == (("turn", "The session ended first."), ("step", "A simulation has no files."))


def test_a_closed_engine_refuses_all_but_a_request_to_stop():
    run = begin(attended=False)
    run.settle()
    assert not run.process.engine.told_to_stop
    run.leave()
    engine = run.process.engine
    assert engine.told_to_stop and not logged(run, ev.UserLeft)
    engine.post(ev.Interrupted(), ev.UserLeft())
    assert engine.resting
    with pytest.raises(InputError, match="is closed"):
        engine.post(ev.UserMessage("More."))


def test_an_interrupt_shows_before_it_is_logged():
    run = begin()
    engine = run.process.engine
    engine.post(ev.UserMessage("More."))
    assert not engine.told_to_stop
    engine.post(ev.Interrupted())
    assert engine.told_to_stop


def test_leaving_is_logged_once_a_session_and_parks_an_open_question():
    run = until(begin(["make"]))
    run.leave()
    assert run.state.status == "waiting"
    run.crash()
    run.post(ev.UserLeft())
    run.leave()
    assert len(logged(run, ev.UserLeft)) == 2


class Disk:
    def append(self, event):
        pass

    async def sync(self):
        await anyio.lowlevel.checkpoint()


def idle_engine(*events):
    start = ev.RunStarted(ev.FORMAT, "run", setup_of("agent.mode=human", "snapshots.enabled=false"), seq=1)
    return Engine(fold([start, *events]), Ports(Disk(), None, None, None, None, float, lambda event: event), Policies())


@pytest.mark.anyio
async def test_rest_waits_for_what_was_posted_and_what_was_written_earlier_is_published_first():
    earlier, heard = ev.Noted("Earlier.", seq=2), []
    engine = idle_engine(earlier)
    engine.listeners.append(lambda event, state: heard.append(ev.tag(event)))
    async with anyio.create_task_group() as group:
        group.start_soon(engine.serve, [earlier])
        assert (await engine.rest()).seq == 3
        engine.post(ev.UserMessage("Hello."))
        assert (await engine.rest()).seq == 5
        engine.post(ev.UserMessage("Bye."))
        await engine.turn()
        assert heard == ["note.added", *["run.stopped", "user.message"] * 2, "run.stopped"]
        group.start_soon(engine.turn)  # the end of `serve` must release it
        engine.post(ev.UserMessage("Wait."))
        engine.close()
    assert heard.count("user.left") == 1


@pytest.mark.anyio
async def test_what_is_posted_during_the_last_sync_is_logged_before_the_engine_closes():
    engine = idle_engine()
    async with anyio.create_task_group() as group:
        group.start_soon(engine.serve)
        while engine.run.state.seq == 1:
            await anyio.lowlevel.checkpoint()
        engine.post(ev.Noted("Late."))
        engine.close()
    assert engine.run.state.left
