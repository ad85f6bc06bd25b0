"""A run gets new settings, is taken over by another process, is forked, or is rewound."""

from msgspec.structs import replace

from runtime.core.patch import patched
from runtime.core.state import OpenAction, State
from runtime.core.transitions import actions, requests, require, turns
from runtime.schemas import events as ev
from runtime.schemas.config import Setup


def configure(state: State, changes: ev.Changes) -> State:
    """Applies new settings, under which whatever has not started is judged again."""
    setup = patched(state.setup, changes)
    new_mode = setup.config.agent.mode != state.config.agent.mode
    left = state.setup.workspace if setup.workspace != state.setup.workspace else ""

    def unjudged(item: OpenAction) -> OpenAction:
        if item.stage == "proposed" and left and any(left in str(value) for value in item.action.arguments.values()):
            return replace(item, cancelled=item.cancelled or "The workspace has moved, and this names the old one.")
        if item.stage == "paused" and item.pause and item.pause.approval and new_mode and not item.answer:
            return replace(item, pause=None, asked=False)
        return replace(item, facts=None, verdict=None) if item.stage == "proposed" else item

    prompt_due = state.prompt_due or _prompt_sources(setup) != _prompt_sources(state.setup)
    if new_mode and setup.config.agent.mode == "human":
        state = replace(state, finish=None)
    items = tuple(map(unjudged, state.actions))
    return replace(state, setup=setup, actions=items, prompt_due=prompt_due, question=None, limit=None)


def resume(state: State, event: ev.RunResumed) -> State:
    """Takes the run over from a process that is gone."""
    state = configure(requests.drop(state), event.changes)
    survivors = tuple(_survivor(state, item) for item in state.actions)
    state = replace(state, actions=survivors, attended=event.attended, left=False, retry=None)
    if state.foreign:
        state = _adopt(state)
    if event.paused or state.status == "done":
        return _halt(state, "crashed")
    return turns.go_on(turns.begin(state))


def fork(state: State, event: ev.RunForked) -> State:
    """Makes the run a stopped copy, under a new id."""
    state = replace(state, run=event.run, role=event.role, forked_from=(state.run, event.seq - 1), rewinding=None)
    state = replace(state, recorded=state.recorded + event.results)
    state = actions.cancel(state, "It runs in the run that this one was forked from.", ("running",))
    state = _halt(replace(state, foreign=state.foreign or event.foreign, queue=()), "forked")
    return _void_grants(state) if event.drop_grants else state


def rewind(state: State, event: ev.Rewound) -> State:
    """Drops all that was under way. The cost and the step numbers stay."""
    require(0 < event.to < event.seq, "it names no earlier event")
    state = replace(turns.go_on(requests.drop(state)), request=None, response=None, actions=(), finish=None)
    return replace(_halt(state, "rewound"), prompt_due=True, wrote=False, snapshot_due=None, rewinding=None)


def _prompt_sources(setup: Setup) -> tuple[object, ...]:
    agent, model = setup.config.agent, setup.config.model
    templates = agent.system_template, agent.instance_template
    reader = model.model_name, model.context_window, model.dialect  # a task that was cut for one may fit the next
    return templates, reader, agent.mode == "auto", setup.workspace, setup.instructions


def _survivor(state: State, item: OpenAction) -> OpenAction:
    """Returns what is left of an action once its process is gone."""
    tool = state.setup.tool(item.action.tool)
    resumable = tool and tool.resumable and not (state.foreign or item.cancelled)
    return replace(item, stage="paused" if resumable else "lost") if item.stage == "running" else item


def _adopt(state: State) -> State:
    """Takes over an untrusted log, which brings its conversation, but no grant, no action to run and no credit."""
    state = actions.cancel(_void_grants(state), "It was proposed elsewhere.", ("proposed", "paused"))
    state, spend = replace(state, recorded=()), replace(state.spend, cost=max(state.spend.cost, 0))
    return replace(state, foreign=False, request=None, response=None, prompt_due=True, spend=spend, queue=())


def _halt(state: State, reason: str) -> State:
    return state if state.status else replace(state, status="interrupted", reason=reason, interrupted=False)


def _void_grants(state: State) -> State:
    return replace(state, grants=(), actions=tuple(replace(item, answer=None) for item in state.actions))
