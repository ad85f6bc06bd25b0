"""A request to the model: it is opened, then answered or failed, and its reply is accepted or rejected."""

from typing import Any

import msgspec
from msgspec.structs import replace

from runtime.core.state import Failed, Finish, OpenAction, State
from runtime.core.tokens import text_tokens
from runtime.core.transitions import require
from runtime.core.transitions.actions import STEERED
from runtime.errors import IllegalEvent
from runtime.schemas import events as ev
from runtime.schemas.actions import Action
from runtime.schemas.messages import Reply, Spend, Usage

MISTAKES_KEPT = 128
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
    reply, forgiving = state.response.reply, state.config.agent.forgive_slips
    cancelled = ""
    if state.interrupted:
        cancelled = "The user interrupted."
    elif state.steered and forgiving:
        cancelled = STEERED
    actions = list(state.actions)
    for index, proposal in enumerate(event.actions):
        action = _action(state, reply, index, proposal)
        meant = state.setup.tool(proposal.tool or action.tool)
        edits = forgiving and meant is not None and meant.kind == "write"
        item = OpenAction(state.last_action + 1 + index, action, "model", proposal.call_id, edits=edits)
        actions.append(replace(item, cancelled=proposal.slip or cancelled, slip=bool(proposal.slip)))
    if event.actions and all(proposal.slip for proposal in event.actions):
        state = _count_mistake(state, event.actions[0].slip.partition("\n")[0])
    elif state.format_errors:
        state = replace(state, format_errors=0, mistakes=())
    return replace(
        state, request=None, response=None,
        actions=tuple(actions), last_action=state.last_action + len(event.actions),
        finish=None if event.actions or state.steered else Finish(reply.text),
    )  # fmt: skip


def reject(state: State, event: ev.ReplyRejected) -> State:
    """Drops a reply that cannot be used."""
    require(state.response is not None, "there is no reply")
    return _count_mistake(replace(state, request=None, response=None), event.text)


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


def _action(state: State, reply: Reply, index: int, proposal: ev.Proposal) -> Action:
    """Returns the action that the policy, the user and the tool all get. That of a slip is the call as it came."""
    if proposal.span:
        return Action("bash", {"command": reply.text[slice(*proposal.span)].strip()})
    require(index < len(reply.calls), "the reply has no such call")
    call = proposal.stand_in or reply.calls[index]
    arguments = _arguments(call.arguments.strip() or "{}")
    if proposal.slip:
        return Action(call.name, arguments)
    arguments = {key: value for key, value in arguments.items() if key not in proposal.dropped} | proposal.changed
    name = proposal.tool or call.name
    if tool := state.setup.tool(name):
        arguments |= {key: value for key, value in tool.defaults.items() if arguments.get(key) is None}
    return Action(name, arguments)


def _count_mistake(state: State, mistake: str) -> State:
    """Counts a reply that could not be used. Where slips are forgiven, only those with the same mistake add up."""
    if not state.config.agent.forgive_slips:
        return replace(state, format_errors=state.format_errors + 1)
    mistakes = (*state.mistakes[-MISTAKES_KEPT:], mistake)
    return replace(state, format_errors=mistakes.count(mistake), mistakes=mistakes)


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
