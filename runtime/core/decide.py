"""`decide`: what happens next. It is the only caller of policies, parsers and templates, and is free to change."""

from runtime.core import compaction, prompts
from runtime.core.history import History
from runtime.core.hooks import gate
from runtime.core.past import Past
from runtime.core.policies import Case, Policies, PolicyFailed, Progress, Ruling, attempts, writes
from runtime.core.replies import dialect
from runtime.core.request import step_request
from runtime.core.state import Finish, OpenAction, State
from runtime.schemas import events as ev
from runtime.schemas.actions import Verdict

AFTER_FAILED_EDIT = "An earlier edit of this reply was not made ({}), and this call may count on it. Settle that first."


def decide(state: State, history: History, policies: Policies) -> ev.Decision | None:
    """Returns the next decision, or None while the run waits for an effect or the user. What is open comes first."""
    try:
        decision = (
            _close_actions(state, history)
            or _ask_for_action(state)
            or _start_action(state, history, policies)
            or _read_reply(state, history)
            or _steer(state, history, policies)
        )
    except (prompts.TemplateFailed, PolicyFailed) as error:
        decision = None if state.status else ev.RunStopped("failed", str(error))
    return gate.gate(state, history, decision) if state.has_hooks else decision


def _close_actions(state: State, history: History) -> ev.Decision | None:
    """Ends every action with exactly one observation, in call order."""
    for item in state.actions:
        if item.stage == "lost":
            return ev.ActionAbandoned(item.id)
        if item.stage in ("proposed", "paused") and (reason := _refusal(item)):
            return ev.ActionSkipped(item.id, reason)
    if not state.actions or (outcome := state.actions[0].outcome) is None:
        return None
    first = state.actions[0]
    if first.by != "check" and not state.finish:
        start = dialect.submission(first.action, outcome, state.setup)
        if start is not None:
            return ev.AnswerSubmitted(first.id, start)
    return prompts.observation(state, history, first, outcome)


def _refusal(item: OpenAction) -> str:
    if item.stage == "paused":
        return item.cancelled
    if item.answer and not item.answer.allow:
        return f"The user rejected it{': ' + item.answer.text if item.answer.text else '.'}"
    if item.verdict and item.verdict.decision == "deny":
        return f"It is denied: {item.verdict.reason or item.verdict.rule}."
    return item.cancelled


def _ask_for_action(state: State) -> ev.Decision | None:
    """Asks one question at a time, and resumes a paused action that has its answer or needs none."""
    if state.status:
        return None
    for item in state.actions:
        if item.stage == "paused" and (item.answer or not item.pause):
            return ev.ActionResumed(item.id)
    for item in () if state.question else state.actions:
        if item.stage == "paused" and item.pause:
            return _question(item.pause)
        if item.stage == "proposed" and item.verdict and item.verdict.decision == "ask" and not item.answer:
            return ev.UserAsked("approval", item.verdict.reason or item.verdict.rule, item.id)
    return None


def _question(pause: ev.ActionPaused) -> ev.UserAsked:
    if pause.plan:
        return ev.UserAsked("plan", pause.question, pause.action)
    return ev.UserAsked("approval" if pause.approval else "question", pause.question, pause.action)


def _start_action(state: State, history: History, policies: Policies) -> ev.Decision | None:
    """Judges the next action once it has its facts, and starts it once it is allowed and no snapshot is due."""
    item = state.next_action()
    if item is None or item.facts is None:
        return None
    grants = state.grants + state.config.policy.grants
    case = Case(item.action, item.facts, state.setup, grants, Past(history.past, state, item), state.step, item.checked)
    if item.failed_edit and writes(case):
        return ev.ActionSkipped(item.id, AFTER_FAILED_EDIT.format(item.failed_edit))
    if item.verdict is None:
        verdict = gate.verdict(item, case, policies.confirm) if state.is_judged(item) else Verdict("allow", item.by)
        return ev.ActionJudged(item.id, verdict)
    if item.verdict.decision == "ask" and not item.answer:
        return None
    writing = writes(case)
    return None if writing and state.snapshot_due else ev.ActionStarted(item.id, writing)


def _read_reply(state: State, history: History) -> ev.Decision | None:
    if state.request is None or state.response is None:
        return None
    if state.request.summarize:
        summary = dialect.summary(state.response.reply)
        return compaction.conclude(state, history, state.request.model, state.request.summarize, summary)
    try:
        return ev.ActionsProposed(dialect.parse(state.response, state.setup, history.call_ids))
    except dialect.FormatError as error:
        return prompts.rejection(state, state.response.reply, error)


def _steer(state: State, history: History, policies: Policies) -> ev.Decision | None:
    """Decides what ends the run's phase, once no action and no reply needs a decision."""
    match state.phase:
        case "stopped" if state.compaction_due and not (state.actions or state.left):
            return compaction.begin(state, history, state.config.model.model_name)
        case "asking" if state.question and not state.attended:
            asked = state.question
            return _stop(state, "waiting", "The plan needs approval." if asked.kind == "plan" else asked.text)
        case "interrupting":
            return ev.RunStopped("interrupted")
        case "limited" if limit := state.limit:
            ask = limit.ask and state.attended
            return ev.UserAsked("limit", limit.reason) if ask else _stop(state, "limit", limit.reason)
        case "finishing" if state.finish:
            return _finish(state, state.finish, policies.exit(Progress.of(state, history)))
        case "ready":
            return _next_step(state, history, policies)
    return None  # an effect or the user has the next move


def _next_step(state: State, history: History, policies: Policies) -> ev.Decision | None:
    """Turns to the model, if it has something to answer and the exit policy lets it."""
    if state.config.agent.mode == "human":
        return _stop(state, "waiting", "In human mode, the commands are yours.")
    if history.policy_failure:
        return _stop(state, "failed", f"An action was denied, since {history.policy_failure}.")
    if not history.awaits_reply:
        return _stop(state, "done") if state.step else _stop(state, "waiting", "There is no task yet.")
    return _hold_back(state, policies.exit(Progress.of(state, history))) or _call_model(state, history)


def _finish(state: State, finish: Finish, ruling: Ruling) -> ev.Decision | None:
    """Lets a proposal to finish stand, once it has passed its check and a user who is asked has agreed."""
    if ruling.decision == "check":
        return ev.CheckRequested(state.config.agent.check)
    if ruling.decision == "retry" and not finish.confirmed:
        return ev.ModelWarned(f"Your answer was not accepted. {ruling.reason}".strip())
    if ruling.decision == "ask" and state.attended and not finish.confirmed:
        return ev.UserAsked("finish", ruling.reason)
    return _stop(state, "done")


def _hold_back(state: State, ruling: Ruling) -> ev.Decision | None:
    """Returns what the exit policy puts before the next request, if anything."""
    match ruling.decision:
        case "ask" if state.warned and ruling.limit == "policy":
            return None  # a person has let this one step go
        case "ask" | "stop":
            return ev.LimitReached(ruling.limit, ruling.reason, ask=ruling.decision == "ask")
        case "warn" if not state.warned:
            return ev.ModelWarned(ruling.reason)
    return None


def _call_model(state: State, history: History) -> ev.Decision | None:
    if state.prompt_due:
        return prompts.opening(state, history)
    attempt = attempts.next_attempt(state.config.model, state.step, state.failures)
    if attempt is None:
        return _stop(state, "failed", attempts.failure_reason(state.config.model, state.failures))
    if attempt.wait and not state.waited:
        return ev.RetryScheduled(attempt.wait, attempt.model)
    if compaction.due(state, history, attempt.model):
        return compaction.begin(state, history, attempt.model)
    return prompts.announcement(state, history) or step_request(state, history, attempt.model)


def _stop(state: State, status: ev.Status, reason: str = "") -> ev.RunStopped | None:
    """Stops the run, but only after a snapshot that is due, since that belongs to the turn."""
    return None if state.snapshot_due else ev.RunStopped(status, reason)
