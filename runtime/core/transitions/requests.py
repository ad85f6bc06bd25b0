"""A request to the model: it is opened, then answered or failed, and its reply is accepted or rejected."""

from typing import Any

import msgspec
from msgspec.structs import replace

from runtime.core.state import Failed, Finish, OpenAction, State
from runtime.core.tokens import text_tokens
from runtime.core.transitions import require
from runtime.errors import IllegalEvent
from runtime.schemas import events as ev
from runtime.schemas.actions import Action
from runtime.schemas.messages import Reply, Spend, Usage

_arguments = msgspec.json.Decoder(dict[str, Any]).decode


def begin(state: State, event: ev.ModelRequested) -> State:
    """Opens a request."""
    stopped = state.status is not None and not event.summarize
    require(not (state.in_step or state.limit or stopped), "no request can be made now")
    return replace(state, request=event, steered=False, waited=False)


def respond(state: State, event: ev.ModelResponded) -> State:
    """Takes a request's reply, and charges the run for it."""
    request = _awaited(state, event.request)
    usage = event.usage or _guess(request, event.reply)
    spend = _charge(state.spend, event.cost, usage, request.estimate, event.uncounted)
    if state.setup.model(request.model).estimated:
        spend = replace(spend, estimated=True)
    state = _with_window(state, request.model, event.window)
    state = replace(state, response=event, spend=spend, answered=state.answered + 1)
    return state if request.summarize else replace(state, step=state.step + 1, failures=(), warned=False)


def accept(state: State, event: ev.ActionsProposed) -> State:
    """Opens the reply's actions; with none, the reply proposes to finish."""
    if state.response is None:
        raise IllegalEvent("there is no reply")
    reply = state.response.reply
    cancelled = "The user interrupted." if state.interrupted else ""
    actions = list(state.actions)
    for index, proposal in enumerate(event.actions):
        if proposal.span:
            action = Action("bash", {"command": reply.text[slice(*proposal.span)].strip()})
        else:
            require(index < len(reply.calls), "the reply has no such call")
            call = reply.calls[index]
            action = Action(call.name, _arguments(call.arguments.strip() or "{}"))
        actions.append(OpenAction(state.last_action + 1 + index, action, call_id=proposal.call_id, cancelled=cancelled))
    return replace(
        state, request=None, response=None, format_errors=0,
        actions=tuple(actions), last_action=state.last_action + len(event.actions),
        finish=None if event.actions or state.steered else Finish(reply.text),
    )  # fmt: skip


def reject(state: State) -> State:
    """Drops a reply that cannot be used."""
    require(state.response is not None, "there is no reply")
    return replace(state, request=None, response=None, format_errors=state.format_errors + 1)


def fail(state: State, event: ev.ModelFailed) -> State:
    """Closes a request that failed."""
    request = _awaited(state, event.request)
    state = drop(state, event.uncounted) if event.billed else replace(state, request=None)
    if event.kind == "interrupted":
        return state
    if event.kind == "withheld":
        return replace(state, limit=ev.LimitReached("shared", event.message))
    state = _with_window(state, request.model, event.window)
    if event.quirk:
        state = replace(state, quirks=(*state.quirks, (request.model, event.quirk)))
    failed = Failed(request.model, event, summary=request.summarize > 0)
    return replace(state, failures=(*state.failures, failed), answered=state.answered + 1)


def drop(state: State, uncounted: float = 0.0) -> State:
    """Closes a request whose reply never came, at its estimate, since it may have been paid for all the same."""
    if state.request is None or state.response:
        return state
    spend = _charge(state.spend, None, _guess(state.request, Reply()), state.request.estimate, uncounted)
    return replace(state, request=None, spend=spend)


def end_compaction(state: State) -> State:
    """Closes the request for a summary, so that the step's own can be tried again at once."""
    failures = tuple(failed for failed in state.failures if not failed.summary)
    return replace(state, request=None, response=None, compaction_due=None, failures=failures, waited=True)


def _awaited(state: State, seq: int) -> ev.ModelRequested:
    if state.request is None or state.request.seq != seq or state.response:
        raise IllegalEvent(f"request {seq} is not open")
    return state.request


def _with_window(state: State, model: str, window: int) -> State:
    """Notes the window that a model's server has told, if it has."""
    if window <= 0:
        return state
    models = state.setup.models | {model: replace(state.setup.model(model), context_window=window)}
    return replace(state, setup=replace(state.setup, models=models))


def _guess(request: ev.ModelRequested, reply: Reply) -> Usage:
    """Estimates tokens that nobody counted, since they must still meet a limit."""
    if not request.tokens:
        return Usage()
    said = "".join([reply.thinking, reply.text, *(call.arguments for call in reply.calls)])
    return Usage(request.tokens, text_tokens(said))


def _charge(spend: Spend, cost: float | None, usage: Usage, estimate: float | None, uncounted: float) -> Spend:
    if cost is None:
        return spend.plus(Spend((estimate or 0) + uncounted, estimate is not None, estimate is None, usage))
    return spend.plus(Spend(cost, usage=usage))
