"""What a person's inputs mean in each phase, and which logs are refused."""

import msgspec
import pytest

from runtime.core.fold import state_of
from runtime.core.pending import CallModel, Observe, Perform
from runtime.core.reducer import reduce
from runtime.core.state import SnapshotDue
from runtime.errors import IllegalEvent
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome, Verdict
from runtime.schemas.messages import Call, Reply
from runtime.testing.simulator import Simulator, setup_of
from tests.core.simulated import Script, begin, transcript, until


def test_steering_reaches_the_model_after_the_open_results():
    run = until(begin(["make a", "make b"], mode="yolo"), Perform)
    run.post(ev.UserMessage("Also this."))
    run.settle()
    assert [kind for kind, _ in transcript(run)] == ["user", "reply", "result", "result", "user", "reply"]


def test_a_finish_does_not_stand_over_a_message_that_the_model_has_not_seen():
    run = begin(attended=False)
    run.post(ev.UserMessage("Wait, also this."))
    assert run.settle().step == 2


def test_a_message_at_an_approval_rejects_the_reply_and_never_approves():
    run = until(begin(["make a", "make b"]))
    run.post(ev.UserMessage("Do not."))
    run.settle()
    assert run.performed == []
    assert transcript(run)[2:5] == [
        ("result", "Not run. The user rejected it."),
        ("result", "Not run. The user rejected an earlier action of this reply."),
        ("user", "Do not."),
    ]


def test_an_answer_to_another_action_approves_nothing():
    run = until(begin(["make a", "make b"]))
    run.post(ev.UserAnswered(True, (2,)), ev.UserAnswered(True))
    assert run.performed == [] and run.state.question.action == 1


def test_an_approval_does_not_outrank_a_deny_rule_that_came_later():
    run = until(begin(["make a"], attended=False))
    assert run.state.status == "waiting"
    run.post(ev.RunResumed(changes={"config": {"policy": {"deny": ["make *"]}}}), ev.UserAnswered(True, (1,)))
    run.settle()
    assert run.performed == []


def test_a_command_that_was_interrupted_before_it_began_stays_unrun_after_a_crash():
    run = until(begin(["make a", "make b"], mode="yolo"), Perform)
    run.post(ev.Interrupted())
    run.crash()
    run.settle()
    assert run.performed == [1]


def test_the_model_never_sees_half_a_reply():
    run = until(begin(), CallModel)
    run.post(ev.Interrupted())
    assert run.settle().status == "interrupted"
    assert run.events[-2].partial and transcript(run) == [("user", "Task.")]


def test_a_request_cut_off_by_a_crash_counts_as_a_marked_estimate():
    run = until(begin(), CallModel)
    estimate = run.state.request.estimate
    run.crash()
    assert estimate > 0 and (run.state.spend.cost, run.state.spend.estimated) == (estimate, True)


def test_an_unknown_cost_is_not_zero():
    run = Simulator(setup_of())
    run.post(ev.UserMessage("Task."))
    until(run, CallModel).finish(run.running[0], ev.ModelResponded(run.state.request.seq, Reply("Done.")))
    assert run.state.spend.total is None


def test_time_counts_only_while_the_run_works():
    run = until(begin(["make"]), Observe)
    run.now += 2
    until(run).now += 500
    run.post(ev.UserAnswered(True, (1,)))
    run.now += 3
    run.finish(run.running[0])
    run.crash()
    assert run.state.elapsed == 5


def test_a_users_command_runs_in_a_stopped_run_and_does_not_wake_the_model():
    run = begin(attended=False)
    run.settle()
    run.post(ev.UserCommand("ls"))
    assert (run.settle().status, run.state.step, run.performed) == ("done", 1, [1])


def test_a_rewind_takes_back_the_history_but_not_the_cost_or_the_step_numbers():
    run = begin(["make a"], ["make b"], mode="yolo", attended=False)
    run.settle()
    end, whole = len(run.events), transcript(run)
    run.rewind(next(event.seq for event in run.events if isinstance(event, ev.ObservationShown)))
    assert transcript(run) == whole[:3] and (run.state.step, run.state.spend.cost) == (3, 1.5)
    run.rewind(end)
    assert transcript(run) == whole


def test_the_log_holds_each_text_once_and_the_state_does_not_grow():
    sizes = []
    for steps in 10, 40:
        run = begin(*[[f"make {'y' * 1000}"]] * steps, mode="yolo", cost_limit=0)
        run.settle()
        text = sum(len(m.text) + sum(len(call.arguments) for call in m.calls) for m in run.run.history.messages)
        sizes.append((len(run.disk) - text, len(msgspec.json.encode(run.state))))
    assert (sizes[1][0] - sizes[0][0]) / 30 < 1500
    assert sizes[1][1] - sizes[0][1] < 20


@pytest.mark.parametrize(
    "event",
    [
        ev.ActionStarted(1),
        ev.ActionFinished(1, Outcome()),
        ev.ObservationShown(7, ()),
        ev.ModelRequested("m", "digest"),
        ev.ModelResponded(3, Reply()),
        ev.ActionsProposed(),
        ev.Rewound(999),
        ev.ConfigChanged({"config": {"agent": {"mode": "reckless"}}}),
    ],
    ids=ev.tag,
)
def test_an_impossible_event_is_refused(event):
    state = until(begin(["make"])).state
    with pytest.raises(IllegalEvent, match=f"event {state.seq + 1} "):
        reduce(state, msgspec.structs.replace(event, seq=state.seq + 1))


REPLY = ev.ModelResponded(4, Reply(calls=(Call("", "bash", "{}"),) * 2))
PROPOSED = REPLY, ev.ActionsProposed((ev.Proposal("a"), ev.Proposal("b")))
ASKED = *PROPOSED, ev.ActionJudged(1, Verdict("ask", "rule")), ev.UserAsked("approval", "Run it?", 1)
FAILED = ev.ModelFailed(4, "fatal", "No.")
IMPOSSIBLE = {
    "a second start": [ev.RunStarted(ev.FORMAT, "again", setup_of())],
    "a reply to another request": [ev.ModelResponded(3, Reply())],
    "a second reply": [REPLY, REPLY],
    "rejecting no reply": [ev.ReplyRejected("No.")],
    "more actions than calls": [REPLY, ev.ActionsProposed((ev.Proposal("a"),) * 3)],
    "a start with no verdict": [*PROPOSED, ev.ActionStarted(1)],
    "a start after a no": [*ASKED, ev.UserAnswered(False, (1,)), ev.ActionStarted(1)],
    "a start after a denial": [
        *ASKED, ev.UserAnswered(True, (1,)), ev.ActionJudged(1, Verdict("deny", "rule")), ev.ActionStarted(1),
    ],
    "results out of order": [*PROPOSED, ev.ActionSkipped(2, "No."), ev.ObservationShown(2, ())],
    "a request at a limit": [FAILED, ev.LimitReached("steps", "Enough."), ev.ModelRequested("m", "digest")],
    "a request after a stop": [FAILED, ev.RunStopped("failed"), ev.ModelRequested("m", "digest")],
    "a rewind to nothing": [ev.Rewound(0)],
    "a rewind to itself": [ev.Rewound(5)],
}  # fmt: skip


@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_a_log_that_no_run_could_write_is_refused_at_its_last_event(name):
    more = [msgspec.structs.replace(event, seq=seq) for seq, event in enumerate(IMPOSSIBLE[name], 5)]
    with pytest.raises(IllegalEvent, match=f"event {more[-1].seq} .* is impossible"):
        state_of(begin().events + more)


def test_a_log_begins_with_its_start_and_skips_no_number():
    start, task, _, request = begin().events
    for first in msgspec.structs.replace(start, seq=2), msgspec.structs.replace(task, seq=1):
        with pytest.raises(IllegalEvent, match="begins with"):
            state_of([first])
    with pytest.raises(IllegalEvent, match="it should be event 3"):
        state_of([start, task, request])


def test_leaving_while_the_last_snapshot_is_taken_leaves_the_run_done():
    run = Simulator(setup_of("agent.mode=yolo"), world=Script(["make"]))
    run.post(ev.UserMessage("Task."))
    until(run, Perform).finish(run.running[0])
    run.finish(next(effect for effect in run.running if isinstance(effect, CallModel)))
    run.post(ev.UserLeft())
    assert run.settle().status == "done"


def test_an_action_that_names_a_workspace_which_the_run_has_left_is_not_run():
    run = begin([f"touch {setup_of().workspace}/a", "touch b"], mode="yolo")
    until(run, Observe).post(ev.ConfigChanged({"workspace": "/elsewhere"}))
    run.settle()
    assert run.performed == [2]


def test_what_a_person_saves_while_an_approval_waits_is_not_the_commands_work():
    run = Simulator(setup_of(), world=Script(["make"]))
    run.post(ev.UserMessage("Task."))
    until(run).post(ev.UserAnswered(True, (1,)))
    assert run.running == [SnapshotDue(0, "turn")]
