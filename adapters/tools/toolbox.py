"""The tools port: finds a run's tools, and carries out actions so that no tool can end or poison the run."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Self

import anyio
import msgspec
from msgspec.structs import replace

from runtime.adapters import registry
from runtime.adapters.environments.protocol import Environment, FactProvider
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.tools import TOOLS, bash
from runtime.adapters.tools.commands import capped, collector
from runtime.adapters.tools.context import Context, refuse_masks
from runtime.adapters.tools.entries import HistoryIndex
from runtime.adapters.tools.filesystem.editors import with_editor
from runtime.adapters.tools.images import BadImage, store_image
from runtime.adapters.tools.jobs import Jobs
from runtime.adapters.tools.tool import Tool, as_tool, log
from runtime.core.past import Past
from runtime.core.state import OpenAction, State
from runtime.core.text import clip
from runtime.engine.ports import Emit, Pause, Stores
from runtime.errors import Failure, InputError, ToolError, first_of
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts, Outcome
from runtime.schemas.config import Config
from runtime.schemas.messages import Delta, Image

ADDED_LATER = ("delegate", "skill")
REPLACEABLE = ("apply_patch", "propose_plan", "update_plan", "web_fetch")
"""Programs often have a tool of such a name, which then takes the built-in one's place."""
INTERRUPTED = "The user interrupted it. It may have had some of its effects."
MAX_ERROR_CHARS = 4000
MAX_DIFF_CHARS = 20_000
MAX_IMAGES = 8
FOOTER_CHARS = 400
"""A built-in tool fills the output limit, and then says how to go on."""


def gather(config: Config, own: Sequence[Tool | Callable[..., Any]] = (), for_sandbox: bool = False) -> dict[str, Tool]:
    """Returns the built-in tools, those that `tools.custom` names, and a program's own. It raises `InputError`."""
    tools = {name: _with_limits(_built_in(path), config) for name, path in TOOLS.items()}
    tools["bash"] = Tool(bash.fitted(tools["bash"].spec, config, for_sandbox), tools["bash"].call)
    for given in [*(registry.load(name, "tool") for name in config.tools.custom), *own]:
        added = given if isinstance(given, Tool) else as_tool(given, external=True)
        taken = tools.get(added.spec.name)
        # A whole `Tool` may stand in for any built-in one.
        stands_in = added is given and not added.spec.program
        if taken and not stands_in and (taken.spec.external or taken.spec.name not in REPLACEABLE):
            raise InputError(f"There are two tools named {added.spec.name}. Give yours another name.")
        tools[added.spec.name] = added
    require_known(config, tools)
    return with_editor(tools, config)


def require_known(config: Config, tools: Mapping[str, Tool]) -> None:
    """Raises `InputError` if `tools.only` or `tools.disabled` names what is no tool."""
    for key, names in ("only", config.tools.only), ("disabled", config.tools.disabled):
        for name in names:
            if name not in tools and name not in ADDED_LATER and "__" not in name:
                raise InputError(f"tools.{key} names {name!r}, which is no tool. The tools are: {', '.join(tools)}.")


def _with_limits(tool: Tool, config: Config) -> Tool:
    """Returns a built-in tool with the run's own limits in its description."""
    limits = {"output_limit": config.tools.output_limit, "timeout": f"{config.environment.timeout:g}"}
    return Tool(replace(tool.spec, description=tool.spec.description.format_map(limits)), tool.call)


@cache
def _built_in(path: str) -> Tool:
    return as_tool(registry.load(path, "tool"))


class Toolbox:
    """The tools port of one session."""

    def __init__(
        self,
        tools: Mapping[str, Tool],
        environment: Callable[[Config], Environment],
        archive: Stores,
        secrets: Secrets,
        facts: FactProvider | None = None,
        deps: Any = None,
        prelude: Callable[[Environment], str] = lambda _: "",
    ) -> None:
        self._tools, self._environment, self._archive = tools, environment, archive
        self._secrets, self._facts, self._deps, self._prelude = secrets, facts, deps, prelude
        self._jobs, self._entries = Jobs(), HistoryIndex(archive.store)

    def configure(self, tools: Mapping[str, Tool]) -> None:
        """Replaces the tools, after a change of settings."""
        self._tools = tools

    async def __aenter__(self) -> Self:
        await self._jobs.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._jobs.__aexit__()

    async def observe(self, action: Action, state: State) -> Facts:
        """Returns the facts that the confirm policy needs about an action."""
        from runtime.adapters.facts.observe import observe

        return await (self._facts or observe)(action, state.setup, self._environment(state.config))

    async def perform(
        self, item: OpenAction, state: State, files: dict[str, str], past: Past, emit: Emit
    ) -> Outcome | Pause:
        """Carries out an action. Any error or interrupt becomes its outcome."""
        if state.recorded and (recorded := state.recorded_result(item.action)):
            return recorded.outcome

        def show(delta: Delta) -> None:
            emit(replace(delta, text=self._secrets.mask_text(delta.text), action=delta.action or item.id))

        environment = self._environment(state.config)
        context = Context(
            environment, state, item, files, show, self._archive, self._secrets, self._jobs, self._entries, self._deps,
            past, self._prelude(environment),
        )  # fmt: skip
        tool = state.setup.tool(item.action.tool)
        reads = bool(tool and tool.paths and tool.kind == "read")
        try:
            if not (reads and self._secrets.fresh) or _names_restricted_file(context):
                await self._secrets.refresh()
            return await self._call(context)
        except (Exception, SystemExit, anyio.get_cancelled_exc_class()) as error:
            own = tool and (tool.program or state.setup.takes_answer(tool.name))
            # A program's tool may have awaited a task that something else cancelled, which is an error like any other.
            interrupted = not own or anyio.current_effective_deadline() == -math.inf
            if isinstance(error, anyio.get_cancelled_exc_class()) and interrupted:
                return Outcome(error=INTERRUPTED, ended="interrupted")
            if own and not isinstance(error, ToolError):
                log.exception("The tool %s raised in run %s, action %d.", item.action.tool, state.run, item.id)
            return Outcome(error=_bounded(context, _explain(error), MAX_ERROR_CHARS))
        finally:
            if not reads and (item.writes or not self._secrets.fresh):
                with anyio.CancelScope(shield=True):  # it may have made a secret, and shown it too
                    await self._secrets.refresh(item.action.arguments if item.by == "model" else "")

    def follow(self, news: ev.Event | Delta, state: State) -> None:
        """Listens to the engine, since no effect runs for a paused action, though its command does."""
        self._jobs.foreground.follow(state)

    async def watch(self, job: int) -> ev.JobExited:
        """Waits for a background job's exit, and returns it."""
        exited = await self._jobs.watch(job)
        with anyio.CancelScope(shield=True):
            await self._secrets.refresh()
        return exited

    async def _call(self, context: Context) -> Outcome | Pause:
        action = context.item.action
        tool = self._tools.get(action.tool)
        if tool is None:
            raise ToolError(f"The tool {action.tool} is no longer there.")
        if tool.spec.external and tool.spec.kind != "read":
            refuse_masks(msgspec.json.encode(action.arguments).decode())
        result = await tool.call(context, action.arguments)
        if isinstance(result, Pause):
            if not ((tool.spec.resumable or result.memo) and isinstance(result.text, str)):
                raise ToolError("Only a resumable tool can ask a question, and the question must be text.")
            return result
        if context.state.setup.takes_answer(action.tool):  # it is for the program, so it stays whole
            return result
        if not tool.spec.external:
            return await _limited(context, result, FOOTER_CHARS)
        with anyio.CancelScope(shield=True):  # the work is done, so what came of it must be told
            result = await _checked(context, result)
        return await _limited(context, result, 0)


def _names_restricted_file(context: Context) -> bool:
    arguments = context.item.action.arguments.values()
    return bool(context.restriction(*(value for value in arguments if isinstance(value, str))))


async def _checked(context: Context, outcome: Outcome) -> Outcome:
    """Validates the outcome of a user's or a server's tool, and its images.

    Nothing checks a struct as it is made, and the log and the providers take only what is right.
    """
    outcome = msgspec.convert(msgspec.to_builtins(outcome), Outcome)
    images: list[Image] = []
    problems = [outcome.error]
    if len(outcome.images) > MAX_IMAGES:
        problems.append(f"Only the first {MAX_IMAGES} images are shown.")
    for image in outcome.images[:MAX_IMAGES]:
        try:
            images.append(await store_image(context.archive.blobs, await context.archive.blobs.get(image.blob) or b""))
        except BadImage as error:
            problems.append(f"An image was left out: it is {error}.")
    return replace(outcome, images=tuple(images), error=" ".join(filter(None, problems)))


async def _limited(context: Context, outcome: Outcome, slack: int) -> Outcome:
    # Characters are counted here: bytes that were not text have grown threefold since a command's output was cut.
    if len(outcome.output) > context.state.config.tools.output_limit + slack:
        output = collector(context)
        output.add(context.secrets.mask(outcome.output.encode(errors="replace")))
        cut = await capped(context, output)
        outcome = replace(outcome, output=cut.output, spill=cut.spill)
    error, diff = _bounded(context, outcome.error, MAX_ERROR_CHARS), _bounded(context, outcome.diff, MAX_DIFF_CHARS)
    return replace(outcome, error=error, diff=diff)


def _bounded(context: Context, text: str, chars: int) -> str:
    return text and clip(context.secrets.mask_text(text), chars)


def _explain(error: BaseException) -> str:
    error = first_of(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}{f': {error.filename}' if error.filename else ''}"
    if isinstance(error, ToolError | Failure) and str(error):
        return str(error)
    return f"{type(error).__name__}: {error}"
