"""Answers, pauses, failures, finishes, sessions and snapshots, one case at a time."""

import pytest

from runtime import Ruling
from runtime.core.pending import CallModel, Perform, Wait
from runtime.core.policies import Policies
from runtime.core.state import SnapshotDue
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.messages import Reply, Spend, Usage
from tests.core.simulated import ASK, READ, begin, logged, transcript, until


def configure(run, **tables):
    run.post(ev.ConfigChanged({"config": tables}))


def fail(run, kind, **more):
    call = until(run, CallModel).running[0]
    run.finish(call, ev.ModelFailed(call.request, kind, "It failed.", **more))


def paused(*more, approval=True, **options):
    run = until(begin([ASK, *more], mode="yolo", **options), Perform)
    run.finish(Perform(1), ev.ActionPaused(1, "May I?", approval, "child", spend=Spend(0.25)))
    return run


def snapshots(run):
    return [(event.step, event.cause) for event in logged(run, ev.SnapshotTaken)]


# Answers


def test_a_rejection_keeps_no_grant_and_tells_the_model_why():
    run = until(begin(["make"], ["make"]))
    run.post(ev.UserAnswered(False, (1,), "not now", run.state.actions[0].verdict.grants))
    assert (until(run).state.grants, run.state.question.action) == ((), 2)
    assert transcript(run)[2] == ("result", "Not run. The user rejected it: not now")


def test_always_allows_the_same_command_unasked():
    run = until(begin(["make"], ["make"]))
    run.post(ev.UserAnswered(True, (1,), grants=run.state.actions[0].verdict.grants))
    assert until(run).performed == [1, 2]


def test_one_answer_approves_the_actions_that_it_names_and_no_other():
    run = until(begin(["make a", "make b", "make c"]))
    run.post(ev.UserAnswered(True, (1, 2)))
    assert (until(run).performed, run.state.question.action) == ([1, 2], 3)


def test_a_second_answer_to_one_question_changes_nothing():
    run = until(begin(["make"]))
    run.post(ev.UserAnswered(True, (1,)), ev.UserAnswered(False, (1,)))
    assert run.performed == [1]


def test_an_answer_behind_an_interrupt_runs_nothing_and_keeps_no_grant():
    run = until(begin(["make"]))
    run.post(ev.Interrupted(), ev.UserAnswered(True, (1,), grants=("make",)))
    assert (run.performed, run.state.grants, run.state.status) == ([], (), "interrupted")


def test_a_denied_action_tells_the_model_the_rule():
    run = begin(["make"])
    configure(run, policy={"deny": ["make"]})
    assert "`make` matches the deny rule" in transcript(until(run))[2][1]


def test_a_users_command_goes_ahead_of_an_action_that_waits_for_approval():
    run = until(begin(["make"]))
    run.post(ev.UserCommand("touch a"))
    assert (until(run).performed, run.state.question.action) == ([2], 1)


def test_a_users_command_waits_for_the_running_action_and_goes_ahead_of_the_next():
    run = until(begin(["make a", "make b"], mode="yolo"), Perform)
    run.post(ev.UserCommand("ls"), ev.UserCommand("pwd"))
    assert until(run).performed == [1, 3, 4, 2]


def test_reads_overlap_and_are_shown_in_call_order():
    run = until(begin([READ, READ], instant=True), Perform)
    run.finish(Perform(2))
    assert not logged(run, ev.ObservationShown)
    assert [event.action for event in logged(until(run), ev.ObservationShown)] == [1, 2]


# Pauses


@pytest.mark.parametrize("allow", [True, False])
def test_a_paused_action_gets_either_answer_and_is_charged_once(allow):
    run = paused("make")
    run.post(ev.UserAnswered(allow, (1,)))
    run.finish(Perform(1), ev.ActionPaused(1, "And now?", spend=Spend(0.5)))
    assert run.state.question.kind == "question"
    run.post(ev.UserAnswered(True, (1,)))
    run.finish(Perform(1), ev.ActionFinished(1, Outcome(child="child", spend=Spend(1.0))))
    assert (until(run).performed, run.state.spend.cost, run.state.children) == ([1, 1, 1, 2], 2.0, 1)


def test_an_interrupted_pause_ends_as_interrupted_and_keeps_its_subagent():
    run = paused()
    run.post(ev.Interrupted())
    assert run.state.children == 1 and not transcript(run)[2][1].startswith("Not run")


@pytest.mark.parametrize(
    ("approval", "changes", "resumes"),
    [(True, {"mode": "auto"}, True), (False, {"mode": "auto"}, False), (True, {"step_limit": 9}, False)],
)
def test_only_a_new_mode_takes_back_a_subagents_request_for_approval(approval, changes, resumes):
    run = paused(approval=approval)
    configure(run, agent=changes)
    assert run.running == ([Perform(1)] if resumes else [])


def test_a_crash_resumes_a_resumable_action_and_abandons_any_other():
    run = until(begin([ASK, "make"], mode="yolo"), Perform)
    run.crash(paused=True)
    assert (run.running, run.state.status, run.state.reason) == ([], "interrupted", "crashed")
    run.post(ev.UserContinued())
    run.finish(Perform(1))
    until(run, Perform).crash(offline=[ev.SpendFound(2, Spend(1.0))])
    assert (run.performed, run.state.spend.cost) == ([1, 1, 2], 1.5)
    assert [event.action for event in logged(run, ev.ActionAbandoned)] == [2]


# Failures and limits


def test_retries_are_counted_for_each_step_and_then_the_fallback_is_tried():
    run = begin(["ls"], model={"max_retries": 1, "fallbacks": ["spare"]})
    fail(run, "transient")
    until(run, Perform)
    for kind in "transient", "transient", "fatal":
        fail(run, kind)
    assert [event.model for event in logged(run, ev.ModelRequested)] == ["simulated"] * 4 + ["spare"]
    assert (run.state.status, run.state.answered, run.state.spend.cost) == ("failed", 5, 0.5)
    run.post(ev.UserContinued())
    assert (run.state.request.model, run.state.reason) == ("simulated", "")


@pytest.mark.parametrize("event", [ev.Interrupted(), ev.UserMessage("Now.")], ids=ev.tag)
def test_the_user_cuts_a_backoff_short(event):
    run = begin()
    fail(run, "transient", billed=True)
    run.post(event)
    assert not any(isinstance(effect, Wait) for effect in run.running)


def test_a_crash_during_a_backoff_asks_again_at_once():
    run = begin()
    fail(run, "transient")
    run.crash(paused=True)
    assert run.running == []
    run.post(ev.UserContinued())
    assert run.state.request


def test_a_withheld_request_stops_at_the_shared_limit():
    run = begin()
    fail(run, "withheld")
    assert (run.state.status, run.state.limit.limit) == ("limit", "shared")


def test_unusable_replies_count_only_in_a_row_and_since_the_user_spoke():
    run = begin([], ["ls"], max_consecutive_format_errors=2, token_limit=10**6)
    for usable in False, True, False, False:
        call = until(run, CallModel).running[0]
        run.finish(call, None if usable else ev.ModelResponded(call.request, Reply(" " * 30), uncounted=0.125))
    assert (run.state.limit.limit, run.state.step) == ("format", 4)
    run.post(ev.UserContinued())
    assert run.state.request


@pytest.mark.parametrize("allow", [True, False])
def test_a_limit_must_be_raised_and_a_yes_does_not_lift_it(allow):
    run = until(begin(["ls"], step_limit=1))
    run.post(ev.UserAnswered(allow, (1,)))
    assert run.state.question.kind == "limit"
    run.post(ev.UserAnswered(allow))
    assert (run.state.status, len(logged(run, ev.LimitReached))) == ("limit", 1)
    run.post(ev.ConfigChanged({"config": {"agent": {"step_limit": 2}}}), ev.UserContinued())
    assert run.settle().status == "done"


@pytest.mark.parametrize("limit", [{"cost_limit": 0.5}, {"token_limit": 100}, {"wall_time_limit_seconds": 5}], ids=str)
def test_a_limit_that_is_met_exactly_bars_the_next_request(limit):
    run = begin(attended=False, **limit)
    run.now += 5
    run.finish(run.running[0], ev.ModelResponded(run.state.request.seq, Reply(), Usage(90, 10), 0.5))
    assert run.state.status == "limit"


def test_a_yes_to_an_exit_policy_lets_one_step_go():
    run = begin(["ls"], policies=Policies(own_exit=lambda progress: Ruling("ask", "Go on?")))
    run.post(ev.UserAnswered(True))
    assert (until(run).state.step, run.state.question.kind) == (1, "limit")


def test_a_template_that_fails_stops_the_run_once():
    run = begin(["ls"])
    configure(run, model={"observation_template": "{{ missing }}"})
    assert [event.status for event in logged(until(run), ev.RunStopped)] == ["failed"]


# Finishing


def test_a_finish_stands_only_on_a_yes_to_that_question():
    run = until(begin())
    run.post(ev.UserAnswered(False), ev.UserAnswered(True, (1,)), ev.UserContinued())
    assert run.state.question.kind == "finish"
    run.post(ev.UserAnswered(True))
    assert run.state.answer == "Text."
    run.crash()
    assert run.state.status == "done"


def test_a_message_during_the_check_takes_the_finish_back():
    run = until(begin(check="make test"), Perform)
    run.post(ev.UserMessage("Also this. <<1>>"))
    assert (run.settle().step, run.performed) == (2, [1, 2])


def test_a_failed_check_takes_the_finish_back():
    run = until(begin(check="make test"), Perform)
    run.finish(Perform(1), ev.ActionFinished(1, Outcome("No.", 1)))
    assert run.state.finish is None and run.state.request


@pytest.mark.parametrize("steered", [False, True])
def test_a_submitted_answer_skips_the_rest_and_stands_unless_the_user_spoke(steered):
    run = until(begin(["make a", "make b"], mode="yolo", submit_marker="END", attended=False), Perform)
    if steered:
        run.post(ev.UserMessage("Wait. <<1>>"))
    run.finish(Perform(1), ev.ActionFinished(1, Outcome("END\nThe answer.", 0)))
    assert (run.performed, run.state.answer) == ([1], None if steered else "The answer.")


@pytest.mark.parametrize(("stop_at", "status"), [(Perform, "interrupted"), (None, "done")])
def test_leaving_finishes_a_run_only_once_its_check_has_passed(stop_at, status):
    run = until(begin(check="make test"), stop_at)
    run.leave()
    assert run.state.status == status


def test_human_mode_drops_a_proposed_finish_and_waits():
    run = until(begin())
    configure(run, agent={"mode": "human"})
    assert (run.state.status, run.state.finish) == ("waiting", None)


# Sessions


@pytest.mark.parametrize(("foreign", "drop"), [(False, False), (True, False), (False, True)])
def test_a_fork_keeps_grants_and_approvals_unless_it_is_untrusted_or_drops_them(foreign, drop):
    run = until(begin([ASK, "make"]))
    while run.state.question.action != 2:
        run.post(ev.UserAnswered(True, (1,)))
        until(run)
    run.post(ev.UserCommand("ls"), ev.UserAnswered(True, (2,), grants=("other",)))
    at = run.state.seq
    run.crash(offline=[ev.RunForked("fork", foreign, drop, "batch")])
    assert (run.state.run, run.state.role, run.state.forked_from) == ("fork", "batch", ("simulated", at))
    assert not run.state.foreign
    kept = not (foreign or drop)
    assert (2 in until(run).performed, run.state.grants) == (kept, ("other",) if kept else ())


def test_a_fork_does_not_resume_what_runs_in_its_parent():
    run = until(begin([ASK], mode="yolo"), Perform)
    run.crash(paused=True, offline=[ev.RunForked("fork")])
    assert (run.state.reason, run.settle().actions, run.performed) == ("forked", (), [1])


@pytest.mark.parametrize("during", [CallModel, Perform, None])
def test_a_rewind_drops_all_that_is_under_way(during):
    run = until(begin(["make"], mode="yolo", snapshots=True), during)
    run.post(ev.UserMessage("Undone. <<1>>") if during else ev.UserAnswered(True))
    run.crash(paused=True, offline=[ev.RewindStarted(0)])
    assert run.state.rewinding
    run.rewind(2)
    state = run.state
    assert (state.status, state.reason) == ("interrupted", "rewound")
    assert not (state.request or state.actions or state.finish or state.rewinding or state.wrote or run.running)
    run.post(ev.UserContinued())
    assert run.settle().status == "done"


def test_the_title_is_the_first_message():
    run = begin()
    run.post(ev.UserMessage("More."))
    assert run.state.title == "Task."


# Snapshots


def test_snapshots_open_a_turn_and_follow_each_step_that_wrote_or_read_a_file():
    run = begin(["make"], ["ls"], [READ], mode="yolo", snapshots=True)
    run.settle()
    run.post(ev.UserCommand("make"))
    run.settle()
    run.post(ev.UserMessage("More."))
    assert snapshots(until(run)) == [(0, "turn"), (1, "step"), (3, "turn"), (4, "turn"), (4, "turn")]


def test_a_write_waits_for_a_snapshot_and_a_read_does_not_but_calls_for_another():
    run = begin([READ], ["make"], mode="yolo", snapshots=True)
    while len(run.running) > 1:
        run.finish(next(effect for effect in run.running if effect != SnapshotDue(0, "turn")))
    assert run.performed == [1]
    assert snapshots(until(run)) == [(0, "turn"), (1, "turn"), (2, "step")]
