"""Renders what the model reads: the opening, observations and rejections. Only config is ever a template."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any, get_args

from msgspec.structs import asdict

from runtime.core.history import History
from runtime.core.replies.dialect import FormatError
from runtime.core.state import OpenAction, State
from runtime.core.text import split
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Outcome
from runtime.schemas.config import Config, Mode, Setup
from runtime.schemas.messages import Reply

if TYPE_CHECKING:
    import jinja2

MAX_RENDERED_CHARS = 50_000_000
BY_USER = "The user ran a command: {}\n"
BY_SUBAGENT = (
    "The user asked a subagent for a review, and has its answer:\n{}\n\n"
    "Say briefly which of its points hold. Change nothing until the user asks."
)
MAY_HAVE_RUN = (
    "The runtime stopped while this action was running, so its outcome is unknown. It may have run in full, in part "
    "or not at all. Check its effects before you repeat it."
)


class TemplateFailed(Exception):
    """A template raised, or gave too much text."""


def opening(state: State, history: History) -> ev.PromptRendered:
    """Renders the system prompt and the task. It keeps to the mode that it first described, to stay cached."""
    agent, task = state.config.agent, history.task.text if history.task else ""
    mode = agent.mode if history.opening_mode is None else history.opening_mode
    note = mode and _mode_note(agent.mode_template, mode, "", _can_propose(state.setup))
    names = _names(state) | {"task": task, "mode_note": note}
    system = _render("agent.system_template", agent.system_template, names)
    return ev.PromptRendered(
        split(system, state.setup.instructions),
        split(_render("agent.instance_template", agent.instance_template, names), task),
        mode if note and note in system else "",
    )


def announcement(state: State, history: History) -> ev.ModeAnnounced | None:
    """Renders what the model is told of a mode that it does not know it is in, if there is anything to tell."""
    agent = state.config.agent
    if agent.mode == history.mode or not agent.mode_template:
        return None
    text = _mode_note(agent.mode_template, agent.mode, history.mode, _can_propose(state.setup))
    return ev.ModeAnnounced(agent.mode, text) if text else None


def observation(state: State, history: History, item: OpenAction, outcome: Outcome) -> ev.ObservationShown:
    """Renders what the model is told of an action's outcome."""
    command = item.action.arguments.get("command")
    if outcome.ended == "unknown":  # these two are too important to leave to a template
        text = MAY_HAVE_RUN
    elif outcome.ended == "skipped":
        text = f"Not run. {outcome.error}"
    elif state.setup.takes_answer(item.action.tool) and not outcome.error:
        text = "Your answer is submitted."
    else:
        code = -1 if outcome.code is None and outcome.error else outcome.code
        output = {"output": outcome.output, "returncode": code, "exception_info": outcome.error}
        names = _names(state) | {"task": history.task.text if history.task else "", "output": output}
        text = _render("model.observation_template", state.config.model.observation_template, names)
    if item.by == "user" and item.action.tool == "delegate":
        text = BY_SUBAGENT.format(text)
    elif item.by == "user":
        text = BY_USER.format(command) + text
    elif item.by == "check":
        text = "" if outcome.code == 0 else f"You are not finished: the check `{command}` did not pass.\n{text}"
    return ev.ObservationShown(item.id, split(text, outcome.output))


def rejection(state: State, reply: Reply, error: FormatError) -> ev.ReplyRejected:
    """Renders what the model is told in place of a reply that cannot be used."""
    names = _names(state) | {
        "error": str(error), "actions": list(error.commands), "finish_reason": reply.finish_reason,
        "has_tool_calls": bool(reply.calls),
    }  # fmt: skip
    return ev.ReplyRejected(_render("model.format_error_template", state.config.model.format_error_template, names))


def problem(setup: Setup, old: Setup | None = None) -> str:
    """Tries the templates, and returns what is wrong with them. Those that passed in `old` are not tried again."""
    if old and _templates(old.config) == _templates(setup.config):
        return ""
    state, history = State(run="", setup=setup), History()
    try:
        opening(state, history)
        for mode in get_args(Mode):
            _mode_note(setup.config.agent.mode_template, mode, "plan", True)
        observation(state, history, OpenAction(1, Action("bash", {})), Outcome("output", 0))
        rejection(state, Reply(), FormatError("error"))
    except TemplateFailed as error:
        return str(error)
    return ""


def forwarded(config: Config, environ: dict[str, str]) -> dict[str, str]:
    """Returns the forwarded variables that a template mentions. Only these need to be in the log."""
    names = (name for name in config.environment.forward_env if name in environ)
    return {name: environ[name] for name in names if any(name in source for source in _templates(config))}


def _templates(config: Config) -> tuple[str, ...]:
    agent, model = config.agent, config.model
    opening = agent.system_template, agent.instance_template, agent.mode_template
    return *opening, model.observation_template, model.format_error_template


def _can_propose(setup: Setup) -> bool:
    tools = setup.config.tools
    offered = "propose_plan" not in tools.disabled and "propose_plan" in (tools.only or ["propose_plan"])
    return offered and setup.config.model.dialect == "tools"


@lru_cache(maxsize=64)
def _mode_note(source: str, mode: str, before: str, can_propose: bool) -> str:
    return _render("agent.mode_template", source, {"mode": mode, "before": before, "can_propose": can_propose}).strip()


def _names(state: State) -> dict[str, Any]:
    setup, config = state.setup, state.config
    return {
        **config.environment.env, **setup.platform,
        **config.environment.options, **asdict(config.environment), **asdict(config.model), **asdict(config.agent),
        "timeout": _whole(config.environment.timeout),
        "wall_time_limit_seconds": _whole(config.agent.wall_time_limit_seconds),
        "cwd": setup.workspace, "workspace": setup.workspace, "instructions": setup.instructions,
        "surroundings": setup.surroundings, "read_only": config.policy.read_only,
        "tools": [tool.name for tool in setup.offered],
        "n_model_calls": state.step, "model_cost": state.spend.cost, "elapsed_seconds": int(state.elapsed),
    }  # fmt: skip


def _whole(seconds: float) -> float:
    """Returns whole seconds as an int, so that a template prints 30, not 30.0."""
    return int(seconds) if seconds == int(seconds) else seconds


def _render(key: str, source: str, names: dict[str, Any]) -> str:
    pieces, chars = [], 0
    try:
        for piece in compiled(source).generate(names):
            if (chars := chars + len(piece)) > MAX_RENDERED_CHARS:
                raise ValueError(f"it gives over {MAX_RENDERED_CHARS} characters")
            pieces.append(piece)
    except Exception as error:  # a template can raise whatever Python can
        raise TemplateFailed(f"{key} failed: {str(error) or type(error).__name__}") from error
    return "".join(pieces)


@lru_cache(maxsize=64)
def compiled(source: str) -> "jinja2.Template":
    """Compiles a template in Jinja's sandbox."""
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    return ImmutableSandboxedEnvironment(undefined=StrictUndefined).from_string(source)
