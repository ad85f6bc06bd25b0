"""Answers, pauses, failures, finishes, sessions and snapshots, one case at a time."""

import pytest
from msgspec.structs import replace

from runtime import Ruling, Verdict
from runtime.core.pending import CallModel, Observe, Perform, Wait
from runtime.core.policies import Policies
from runtime.core.state import SnapshotDue
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.messages import Call, Image, Reply, Spend, Usage
from runtime.testing.simulator import Simulator, setup_of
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


@pytest.mark.parametrize(("reason", "shown"), [("Why.", "Why."), ("", "my rule")])
def test_a_verdict_is_explained_by_its_reason_or_else_its_rule(reason, shown):
    def policy(case):
        return Verdict(case.action.arguments["command"], "my rule", reason)

    run = until(begin(["deny"], ["ask"], policies=Policies(policy)))
    assert (transcript(run)[2][1], run.state.question.text) == (f"Not run. It is denied: {shown}.", shown)


def test_an_answer_with_no_question_changes_nothing():
    run = begin()
    run.post(ev.UserAnswered(True))
    assert run.state.request


def test_a_message_after_an_approval_does_not_reject_the_approved_action():
    run = until(begin(["make a", "make b"]))
    run.post(ev.UserAnswered(True, (1,)), ev.UserMessage("And then."))
    assert run.performed == [1]


def test_an_approval_of_a_later_action_does_not_answer_the_question_of_a_paused_one():
    run = until(begin([ASK, ASK], mode="yolo", instant=True), Perform)
    for number in 2, 1:
        run.finish(Perform(number), ev.ActionPaused(number, "Which?"))
    run.post(ev.UserAnswered(True, (2, 1)))
    assert (run.running, run.state.question.action) == ([Perform(2)], 1)


def test_facts_that_come_after_their_action_was_skipped_are_ignored():
    run = until(begin(["make"]), Observe)
    run.post(ev.Interrupted())
    run.finish(Observe(1), ev.FactsObserved(1))
    assert (run.performed, run.state.status) == ([], "interrupted")


def test_the_first_reason_to_skip_an_action_stands():
    run = until(begin(["make a", "make b"]))
    run.post(ev.UserAnswered(False, (1,)), ev.Interrupted())
    assert "rejected an earlier action" in transcript(run)[3][1]


def test_a_call_with_blank_arguments_has_none():
    def ping() -> str:
        """Ping."""

    run = Simulator(setup_of("snapshots.enabled=false", tools=[ping]))
    run.post(ev.UserMessage("Task."))
    run.finish(run.running[0], ev.ModelResponded(run.state.request.seq, Reply(calls=(Call("", "ping", " "),))))
    assert run.state.actions[0].action.arguments == {}


def test_an_actions_image_can_be_dropped_by_the_event_that_brought_it():
    run = until(begin(["make"], mode="yolo"), Perform)
    run.finish(Perform(1), ev.ActionFinished(1, Outcome(images=(Image("0" * 64, "image/png"),))))
    run.post(ev.MessageDropped(logged(run, ev.ActionFinished)[0].seq))
    assert not any(message.images for message in run.run.history.messages)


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


def test_a_second_answer_to_a_paused_action_changes_nothing():
    run = paused()
    run.post(ev.UserAnswered(False, (1,)), ev.UserAnswered(True, (1,)))
    assert not run.state.actions[0].answer.allow


def test_a_crashed_resumable_action_takes_a_change_of_mode():
    run = until(begin([ASK], mode="yolo"), Perform)
    run.crash(paused=True)
    run.post(ev.ConfigChanged({"config": {"agent": {"mode": "auto"}}}), ev.UserContinued())
    assert run.performed == [1, 1]


def test_an_action_whose_tool_is_gone_after_a_crash_is_abandoned():
    run = until(begin([ASK], mode="yolo"), Perform)
    run.crash(offline=[ev.ConfigChanged({"tools": []})])
    assert logged(run, ev.ActionAbandoned)


def test_an_answer_to_a_subagent_survives_a_change_of_mode():
    run = paused()
    run.post(ev.UserAnswered(True, (1,)), ev.ConfigChanged({"config": {"agent": {"mode": "auto"}}}))
    assert run.state.actions[0].pause


def test_a_request_for_approval_that_was_taken_back_takes_no_answer():
    run = paused()
    run.post(ev.ConfigChanged({"config": {"agent": {"mode": "auto"}}}), ev.UserAnswered(True, (1,), grants=("make",)))
    assert (run.state.grants, run.state.actions[0].answer) == ((), None)


def test_a_change_of_settings_leaves_a_running_action_and_the_workspace_alone():
    run = until(begin([f"touch {setup_of().workspace}/a"] * 2, mode="yolo"), Perform)
    configure(run, agent={"step_limit": 9})
    run.finish(Perform(1))
    until(run, Perform).post(ev.ConfigChanged({"workspace": "/elsewhere"}))
    assert run.running == [Perform(2)] and not run.process.cancelled and run.state.actions[0].verdict


def test_leaving_at_a_question_interrupts_what_still_runs():
    run = until(begin([ASK, READ], mode="yolo", instant=True), Perform)
    run.finish(Perform(1), ev.ActionPaused(1, "Which?"))
    run.leave()
    assert run.state.status == "interrupted"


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


def test_a_no_to_an_exit_policy_stops_the_run():
    run = begin(policies=Policies(own_exit=lambda progress: Ruling("ask", "Go on?")))
    run.post(ev.UserAnswered(False))
    assert run.state.status == "limit"


def test_a_yes_to_an_exit_policy_does_not_lift_a_limit():
    run = until(begin(["ls"], policies=Policies(own_exit=lambda progress: Ruling("ask", "Go on?"))))
    run.post(ev.UserAnswered(True))
    until(run).post(ev.UserAnswered(True), ev.ConfigChanged({"config": {"agent": {"step_limit": 1}}}))
    assert run.state.limit.limit == "steps"


def test_a_warning_is_given_once_for_each_step():
    run = begin(["ls"], policies=Policies(own_exit=lambda progress: Ruling("warn", "Hurry.")))
    assert (until(run).state.status, len(logged(run, ev.ModelWarned))) == ("done", 2)


def test_raising_a_limit_at_its_question_lets_the_run_go_on():
    run = until(begin(["ls"], step_limit=1))
    configure(run, agent={"step_limit": 2})
    assert run.state.request


def test_an_interrupt_at_a_limit_takes_the_limit_back():
    run = until(begin(["ls"], step_limit=1))
    run.post(ev.Interrupted())
    assert (run.state.status, run.state.limit) == ("interrupted", None)


@pytest.mark.parametrize("again", [False, True])
def test_a_deadline_that_was_cut_short_ends_no_other_wait(again):
    run = begin()
    fail(run, "transient")
    stale = ev.DeadlinePassed(run.state.retry.seq)
    run.post(ev.UserMessage("Now."))
    if again:
        fail(run, "transient")
    run.post(stale)
    assert (bool(run.state.retry), run.state.waited) == (again, False)


def test_a_reply_that_reached_the_disk_is_charged_once_and_used_after_a_crash():
    run = begin(["make"], mode="yolo")
    run.crash(offline=[ev.ModelResponded(run.state.request.seq, Reply("Done."), cost=0.5)])
    assert (run.state.spend.cost, run.state.finish.answer) == (0.5, "Done.")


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


def test_a_change_of_mode_or_a_users_command_drops_a_finish_only_in_human_mode():
    run = begin(confirm_exit=False)
    until(run).post(ev.ConfigChanged({"config": {"agent": {"mode": "yolo"}}}), ev.UserCommand("ls"))
    assert until(run).state.answer == "Text."
    configure(run, agent={"mode": "human", "submit_marker": "END"})
    run.post(ev.UserCommand("submit"))
    until(run, Perform).finish(Perform(2), ev.ActionFinished(2, Outcome("END\nMine.", 0)))
    configure(run, agent={"step_limit": 9})
    assert run.state.answer == "Mine."
    run.post(ev.UserCommand("ls"))
    assert run.state.answer is None


def test_a_users_command_submits_an_answer_over_the_users_own_message():
    run = begin(mode="human", submit_marker="END", attended=False)
    run.post(ev.UserCommand("submit"))
    until(run, Perform).finish(Perform(1), ev.ActionFinished(1, Outcome("END\nMine.", 0)))
    assert run.state.finish.answer == "Mine."


def test_a_check_that_prints_the_marker_submits_nothing():
    run = until(begin(check="make test"), Perform)
    run.post(ev.ConfigChanged({"config": {"agent": {"submit_marker": "END"}}}), ev.UserMessage("Wait."))
    run.finish(Perform(1), ev.ActionFinished(1, Outcome("END\nNot an answer.", 0)))
    assert not logged(run, ev.AnswerSubmitted)


@pytest.mark.parametrize(
    ("check", "command", "status"), [("", False, "done"), ("make", False, "interrupted"), ("", True, "interrupted")]
)
def test_leaving_right_behind_the_last_reply_finishes_unless_something_is_left_to_run(check, command, status):
    run = until(begin())
    changed = ev.ConfigChanged({"config": {"agent": {"check": check}}})
    run.post(changed, *[ev.UserCommand("ls")] * command, ev.UserLeft())
    assert run.settle().status == status


def test_leaving_after_the_check_has_passed_finishes():
    run = until(begin(check="make test"))
    run.post(ev.UserAnswered(True), ev.UserLeft())
    assert run.state.status == "done"


# Compaction on request


def test_a_stopped_run_compacts_only_once_its_command_is_over_and_never_after_the_user_left():
    run = until(begin(["ls"], attended=False))
    run.post(ev.UserCommand("ls"), ev.CompactionRequested())
    assert run.running == [Observe(2)]
    until(run, Perform).post(ev.UserLeft(), ev.CompactionRequested())
    assert not until(run).state.request and not logged(run, ev.ContextCompacted)


def test_an_interrupt_cancels_a_stopped_runs_summary_and_a_new_request_starts_another():
    run = until(begin(["ls"], ["pwd"], attended=False))
    run.post(ev.CompactionRequested())
    run.post(ev.Interrupted())
    assert run.process.cancelled and not logged(until(run), ev.ContextCompacted)
    run.post(ev.CompactionRequested())
    assert len(logged(until(run), ev.ContextCompacted)) == 1


def test_a_request_to_compact_neither_interrupts_a_run_nor_undoes_an_interrupt():
    run = begin()
    run.post(ev.CompactionRequested())
    assert not run.process.cancelled
    run.post(ev.Interrupted(), ev.CompactionRequested())
    assert (until(run).state.status, run.state.interrupted) == ("interrupted", False)


@pytest.mark.parametrize("summary_fails", [False, True])
def test_after_a_compaction_the_step_is_tried_at_once_with_only_its_own_failures(summary_fails):
    run = begin(["ls"], ["pwd"])
    for _ in range(2):
        until(until(run, Perform), CallModel)
    fail(run, "transient")
    run.post(ev.CompactionRequested())
    if summary_fails:
        fail(run, "fatal")
    while not logged(run, ev.ContextCompacted):
        run.finish(run.running[0])
    assert [failed.summary for failed in run.state.failures] == [False] and run.state.request


# Sessions


def test_a_run_with_nothing_to_answer_waits_for_a_task_or_is_done():
    run = Simulator(setup_of("snapshots.enabled=false"))
    run.post()
    assert run.state.status == "waiting"
    run = until(begin())
    run.rewind(run.state.seq)
    run.post(ev.UserContinued())
    assert run.state.status == "done"


def test_a_parked_run_asks_again_when_somebody_resumes_it():
    run = until(begin(["make"], attended=False))
    run.crash(attended=True)
    assert (until(run).state.status, run.state.question.action) == (None, 1)


def test_a_paused_resume_ends_an_interrupt():
    run = begin()
    run.post(ev.Interrupted())
    run.crash(paused=True)
    assert not run.state.interrupted


def test_an_untrusted_log_brings_no_reply_no_resumable_action_and_no_credit():
    run = begin()
    reply = ev.ModelResponded(run.state.request.seq, Reply("Done."), cost=-5.0)
    run.crash(offline=[reply, ev.RunForked("copy", foreign=True), ev.RunForked("fork")])
    assert (run.state.spend.cost, run.state.finish, len(logged(run, ev.PromptRendered))) == (0, None, 2)

    first, *rest = until(begin([ASK], mode="yolo"), Perform).events
    run = Simulator([replace(first, foreign=True), *rest])
    run.crash()
    assert logged(run, ev.ActionAbandoned)


def test_a_rewind_drops_an_unread_reply_and_an_open_write_and_renders_the_prompt_again():
    run = begin(["make"], ["make"], mode="yolo")
    run.crash(paused=True, offline=[ev.ModelResponded(run.state.request.seq, Reply("Done.")), ev.Rewound(1)])
    assert not (run.state.request or run.state.response or run.state.finish)
    run.post(ev.UserMessage("Again."))
    assert run.run.history.system == "Be brief."
    until(run, Perform).rewind(2)
    assert not (run.state.wrote or logged(run, ev.ActionAbandoned))


def test_a_fork_leaves_an_unfinished_rewind_behind():
    run = begin()
    run.crash(offline=[ev.RewindStarted(0), ev.RunForked("fork")])
    assert run.state.rewinding is None


def test_new_templates_are_rendered_even_if_another_change_follows():
    run = until(begin())
    configure(run, agent={"system_template": "Be kind."})
    configure(run, agent={"step_limit": 9})
    run.post(ev.UserMessage("More."))
    assert run.run.history.system == "Be kind."


def test_no_time_passes_in_a_stopped_run_or_when_the_clock_goes_back():
    run = begin(attended=False)
    run.now -= 5
    until(run).now += 500
    run.post(ev.Noted("Later."))
    assert run.state.elapsed == 0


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


def test_one_snapshot_follows_a_whole_step_whichever_of_its_actions_touched_a_file():
    run = begin(["make a", "make b"], [READ, "ls"], mode="yolo", snapshots=True)
    assert snapshots(until(run)) == [(0, "turn"), (1, "step"), (2, "turn")]


def test_a_turn_that_begins_within_a_step_does_not_take_the_place_of_the_steps_snapshot():
    run = until(begin(["make a", "make b"], snapshots=True))
    for number in 1, 2:
        until(run).post(ev.UserAnswered(True, (number,)))
    until(run, Perform).finish(Perform(2))
    run.crash()
    assert snapshots(until(run)) == [(0, "turn"), (0, "turn"), (1, "step")]


def test_a_snapshot_after_a_crash_is_of_the_step_before_an_unread_reply():
    run = begin(snapshots=True)
    run.finish(SnapshotDue(0, "turn"))
    run.crash(offline=[ev.ModelResponded(run.state.request.seq, Reply("Done."))])
    assert run.running == [SnapshotDue(0, "turn")]


def test_a_file_that_was_read_during_a_snapshot_does_not_hold_up_leaving():
    run = begin([READ], mode="yolo", snapshots=True, instant=True)
    run.finish(CallModel(run.state.request.seq))
    run.finish(Perform(1))
    assert run.state.opened
    run.leave()
    assert (run.state.status, run.state.snapshot_due) == ("interrupted", None)


def test_a_window_and_a_rule_that_a_server_reveals_hold_for_later_requests():
    run = until(begin(["ls"], mode="yolo"), CallModel)
    request = run.running[0]
    run.finish(request, ev.ModelFailed(request.request, "quirk", "Roles must alternate.", window=9000, quirk="roles"))
    assert run.settle().status == "done"
    assert run.run.request().quirks == ("roles",) and run.state.setup.model("simulated").context_window == 9000


def test_a_parked_run_gives_its_question_as_the_reason():
    assert begin(["touch a"], attended=False).settle().reason == "no rule allows `touch a`"


def test_a_task_for_a_subagent_takes_the_place_of_a_finish():
    run = until(begin())
    assert run.state.question.kind == "finish"
    run.post(ev.UserDelegated("planner", "Review it."))
    assert run.state.finish is None and run.state.actions[0].action.arguments["task"] == "Review it."
