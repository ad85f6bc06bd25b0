"""Makes a run of a trajectory file. It is untrusted: nothing that the file names is imported, run or fetched."""

import base64
import json
import math
import re
import time
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from runtime.adapters import disk, folders
from runtime.adapters.logs.codec import sanitized
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.secrets.settings import masked_settings
from runtime.adapters.tools.mini import SPEC
from runtime.app.archive import Archive, new_id
from runtime.app.export.mini import templates
from runtime.app.export.mini.shapes import FORMATS, MARKER, Origin, SavedConfig, TrajectoryFile
from runtime.app.export.mini.trajectory import CommandResult, InputMessage, Trajectory, TrajectoryStep, parse_trajectory
from runtime.core import patch, prompts
from runtime.core.decide import decide
from runtime.core.fold import Fold
from runtime.core.policies import Policies, Progress
from runtime.core.replies import dialect
from runtime.core.state import State
from runtime.core.text import join
from runtime.errors import InputError
from runtime.schemas import config as settings
from runtime.schemas import events as ev
from runtime.schemas.actions import ToolSpec
from runtime.schemas.config import Setup
from runtime.schemas.messages import Call, Image, Reply

MAX_FILE_BYTES = 250_000_000
INLINE_IMAGE = re.compile(
    r"data:(image/(?:png|jpeg|gif|webp));base64,((?:[\w+/]{4})*+(?:[\w+/]{2}==|[\w+/]{3}=)?)", re.A
)
Tables = dict[str, dict[str, Any]]

NO_COMMAND = "(?!)"
LIMITS = "step_limit", "cost_limit", "wall_time_limit_seconds", "max_consecutive_format_errors"
OBSERVATIONS = (
    "<returncode>{{output.returncode}}</returncode>\n<output>\n{{output.output}}</output>",
    "{{output.output}}",
)
"""The older format kept no outputs, only these two forms of them."""


async def import_trajectory(path: Path, archive: Archive) -> str:
    """Stores a trajectory as a new run, and returns its id. If it raises `InputError`, no run was made."""
    document = _document(path)
    try:
        file = msgspec.convert(document, TrajectoryFile, strict=False)
    except (msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{path} is not a mini-swe-agent trajectory: {error}.") from None
    if file.trajectory_format not in FORMATS:
        raise InputError(f"{path} is in the format {file.trajectory_format!r}. These are read: {', '.join(FORMATS)}.")
    if odd := [at for at, message in enumerate(file.messages) if not (message.role or message.type or message.output)]:
        raise InputError(f"{path} is not a mini-swe-agent trajectory: `$.messages[{odd[0]}]` has no role.")

    trajectory = parse_trajectory(file)
    setup = _setup(trajectory, file.info.config)
    begun = next((turn.time for turn in trajectory.turns if turn.time), time.time())
    started = ev.RunStarted(ev.FORMAT, new_id(), setup, foreign=True, seq=1, time=round(begun, 3))
    run = LogBuilder(started, await _store_images(trajectory, archive))
    try:
        run.play(trajectory)
    except InputError as error:
        raise InputError(f"Cannot import {path}: {error}") from None
    run.origin.keep(document)
    origin = patch.tree(run.origin)
    await archive.store.create(started.run, list(map(sanitized, [replace(started, origin=origin), *run.events[1:]])))
    return started.run


def _document(path: Path) -> Any:
    """Reads the file as plain data with its keys masked, since mini-swe-agent saves those that a config held."""
    try:
        # Python's own JSON wrote it, so it may hold NaN and lone surrogates, which no log does.
        document = json.loads(disk.read_text(path, MAX_FILE_BYTES, "a trajectory"), parse_constant=lambda _: None)
        document = {"messages": document} if isinstance(document, list) and document else document
        info = document.get("info") if isinstance(document, dict) else None
        config = info.get("config") if isinstance(info, dict) else None
        secrets = Secrets(settings.Config(model=settings.ModelConfig(options={"imported": config})))
        if isinstance(info, dict) and config:
            info["config"] = masked_settings(config)
        return msgspec.json.decode(secrets.mask(json.dumps(document, ensure_ascii=False).encode(errors="replace")))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a mini-swe-agent trajectory, which is JSON: {error}.") from None


def _setup(trajectory: Trajectory, saved: SavedConfig) -> settings.Setup:
    """Returns settings that reproduce the trajectory's messages, and cuts the first message down to its task."""
    instance_template = "{{ task }}"
    if trajectory.turns and isinstance(first := trajectory.turns[0], InputMessage):
        first.text, instance_template = templates.find_task(first.text, saved.agent.instance_template)
    accepted = [step.reply for step in trajectory.steps if step.reply and step.rejection is None]
    names = {call.name for reply in accepted for call in reply.calls}
    in_text = not names and (accepted or saved.model.action_regex or saved.agent.action_regex)

    def plain(template: str, otherwise: str) -> str:
        return template if templates.is_plain(template) else otherwise

    limits = saved.agent
    config = settings.Config(
        settings.AgentConfig(
            mode="yolo", confirm_exit=False, stuck_limit=0, submit_marker=MARKER,
            step_limit=limits.step_limit, cost_limit=limits.cost_limit,
            wall_time_limit_seconds=limits.wall_time_limit_seconds,
            max_consecutive_format_errors=limits.max_consecutive_format_errors,
            system_template=templates.literal(trajectory.system), instance_template=instance_template,
        ),
        settings.ModelConfig(
            model_name=saved.model.model_name or "unknown",
            dialect="text" if in_text else "tools", action_regex=trajectory.action_regex,
            observation_template=plain(saved.model.observation_template, OBSERVATIONS[0]),
            format_error_template=plain(saved.model.format_error_template, "{{ error }}"),
        ),
        settings.EnvironmentConfig(
            cwd=folders.real(), timeout=saved.environment.timeout or 30, image=saved.environment.image or ""
        ),
        context=settings.ContextConfig(compact=False),
        snapshots=settings.SnapshotsConfig(enabled=False),
    )  # fmt: skip
    others = (ToolSpec(name, "", {"type": "object"}, "execute") for name in sorted(names - {SPEC.name, ""}))
    return settings.Setup(config, (SPEC, *others), workspace=saved.environment.cwd or config.environment.cwd)


async def _store_images(trajectory: Trajectory, archive: Archive) -> dict[str, Image]:
    """Stores the inline images, and returns them by URL. One that is not in the file is not fetched."""
    shown = [result.shown for step in trajectory.steps for result in step.results]
    links = {
        link
        for incoming in (*trajectory.turns, *shown)
        if isinstance(incoming, InputMessage)
        for link in incoming.links
    }
    inline = filter(None, map(INLINE_IMAGE.fullmatch, links))
    return {found[0]: Image(await archive.blobs.put(base64.urlsafe_b64decode(found[2])), found[1]) for found in inline}


class LogBuilder:
    """Builds a log by driving the core with a trajectory's inputs, so that its decisions are real ones, and replay.

    Where the current settings would not give the recorded message, they are changed first, and the log says so.
    """

    def __init__(self, started: ev.RunStarted, images: dict[str, Image]) -> None:
        self.events: list[ev.Event] = [started]
        self.origin = Origin()
        self._run, self._time, self._images = Fold(started), started.time, images
        self._usual = started.setup.config.model

    @property
    def state(self) -> State:
        """The state after the events so far."""
        return self._run.state

    def play(self, trajectory: Trajectory) -> None:
        """Appends the events for a whole trajectory, or raises `InputError`."""
        for turn in trajectory.turns:
            if isinstance(turn, InputMessage):
                self._add_message(turn)
            elif turn.reply:
                self._reply(turn, turn.reply)
            else:
                self._time = max(self._time, turn.time)
                for command in turn.commands:
                    self._log(ev.UserCommand(command))
                    self.origin.typed[self.state.last_action] = turn.typed
            for result in turn.results if isinstance(turn, TrajectoryStep) else ():
                self._finish(result)
        self._end(trajectory.status, trajectory.final_text)
        self.origin.events = len(self.events)

    def _add_message(self, incoming: InputMessage) -> None:
        self._time, first = max(self._time, incoming.time), self._run.history.task is None
        self._log(ev.UserMessage(incoming.text, self._images_of(incoming)))
        if first:
            self._lift_limits()
            self._until(lambda state: not state.prompt_due)

    def _reply(self, step: TrajectoryStep, recorded: Reply) -> None:
        request = self._request()
        self._time = max(self._time, step.time)
        for reply, tables in self._readings(step, recorded):
            response = ev.ModelResponded(request, reply, step.usage, step.cost)
            try:
                proposals = dialect.parse(response, self._with(tables), set())
            except dialect.FormatError as error:
                if step.rejection is not None:
                    self._change(tables)
                    self._match_rejection(reply, error, step.rejection)
                    break
            else:
                spans = [reply.text[slice(*proposal.span)].strip() for proposal in proposals if proposal.span]
                if step.rejection is None and len(proposals) == len(step.commands) and spans in ([], step.commands):
                    self._change(tables)
                    break
        else:
            raise InputError(f"the reply of step {self.state.step + 1} has too many calls, or one that is too large")
        self._log(response)
        self._until(lambda state: state.response is None)

    def _readings(self, step: TrajectoryStep, reply: Reply) -> Iterator[tuple[Reply, Tables]]:
        """Yields the replies and settings that may parse as the reply did then, the most faithful first."""

        def reading(dialect: str, pattern: str, marker: str = MARKER) -> Tables:
            return {"model": {"dialect": dialect, "action_regex": pattern}, "agent": {"submit_marker": marker}}

        usual, whole = self._usual, replace(reply, finish_reason="")
        ways = [reading("tools" if reply.calls else usual.dialect, usual.action_regex)]
        if step.rejection is not None:
            ways.append(reading("text", NO_COMMAND))
        elif not step.commands:
            ways = [reading(usual.dialect, NO_COMMAND, marker="")]
        elif not reply.calls and (at := reply.text.rfind(step.commands[0])) >= 0:
            ways.append(reading("text", rf"\A.{{{at}}}(.{{{len(step.commands[0])}}})"))
        yield from product((reply, whole), ways)
        # Nothing in the reply says what ran, or it says so in a way that is refused here.
        ids = [call.id for call in reply.calls] or [""] * len(step.commands)
        arguments = (msgspec.json.encode({"command": command}).decode() for command in step.commands)
        if calls := tuple(Call(call_id, "bash", text) for call_id, text in zip(ids, arguments, strict=False)):
            yield replace(whole, calls=calls), reading("tools", usual.action_regex)
        else:
            yield replace(whole, text="(empty)"), ways[0]

    def _match_rejection(self, reply: Reply, error: dialect.FormatError, text: str) -> None:
        def render(state: State) -> str:
            return prompts.rejection(replace(state, step=state.step + 1), reply, error).text

        self._use_template("format_error_template", text, render, templates.literal(text))

    def _finish(self, result: CommandResult) -> None:
        self._until(lambda state: not state.actions or state.actions[0].stage != "proposed")
        item, outcome = self.state.actions[0], result.outcome
        if result.shown is None:
            self.origin.unrecorded.append(item.id)
        if item.stage == "running":  # those after a submission are not
            if result.shown:
                self._time = max(self._time, result.shown.time)
                outcome = replace(outcome, images=self._images_of(result.shown))
            self._log(ev.ActionFinished(item.id, outcome))

            def render(state: State) -> str:
                shown = prompts.observation(state, self._run.history, replace(item, by="model"), outcome)
                return join(shown.text, outcome.output)

            text = result.shown.text if result.shown else None
            exact = templates.around(outcome.error or outcome.output if text is None else text, outcome.output)
            self._use_template("observation_template", text, render, *OBSERVATIONS, exact)
        self._until(lambda state: state.action(item.id) is None)

    def _use_template(self, key: str, text: str | None, render: Callable[[State], str], *fallbacks: str) -> None:
        """Switches to the first template that renders `text`; with no text, to the first that works."""
        for template in getattr(self._usual, key), getattr(self.state.config.model, key), *fallbacks:
            tables = {"model": {key: template}}
            try:
                if text in (None, render(replace(self.state, setup=self._with(tables)))):
                    return self._change(tables)
            except prompts.TemplateFailed:
                continue
        raise InputError(f"a message of step {self.state.step} cannot be reproduced")

    def _end(self, status: str, final_text: str) -> None:
        state, agent = self.state, self.state.config.agent
        limit: dict[str, Any] = {}
        if status == "TimeExceeded":
            limit = {"wall_time_limit_seconds": agent.wall_time_limit_seconds or 1}
            self._time += math.ceil(max(limit["wall_time_limit_seconds"] - state.elapsed, 0))
        elif status == "RepeatedFormatError" and state.format_errors:
            limit = {"step_limit": 0, "cost_limit": 0, "max_consecutive_format_errors": state.format_errors}
        elif status == "LimitsExceeded" and state.step:
            reached = 0 < agent.step_limit <= state.step or 0 < agent.cost_limit <= state.spend.cost
            limit = {"step_limit": agent.step_limit if reached else state.step}

        if limit and not state.finish:
            self._change({"agent": {"wall_time_limit_seconds": 0} | limit})
            self._log(ev.UserContinued())  # an input, so that the time has passed
        elif status in ("", "KeyboardInterrupt", "Submitted") or limit or not self._run.history.task:
            if not (status == "Submitted" and state.finish):
                self._log(ev.Interrupted())
        else:
            self._log(ev.ModelFailed(self._request(), "fatal", f"{status}: {final_text}".removesuffix(": ")))
        self._until(lambda state: state.status is not None)

    def _request(self) -> int:
        if self.state.finish or not self._run.history.awaits_reply:
            self._log(ev.UserMessage(""))  # only a scripted model goes on unasked
        self._lift_limits()
        self._until(lambda state: state.request is not None)
        return self.events[-1].seq

    def _lift_limits(self) -> None:
        """Removes the limits if they would stop the run. It went on, so they did not hold at the time."""
        if Policies().exit(Progress.of(self.state, self._run.history)).decision != "continue":
            self._change({"agent": dict.fromkeys(LIMITS, 0)})

    def _until(self, reached: Callable[[State], bool]) -> None:
        while not reached(self.state):
            if decision := decide(self.state, self._run.history, Policies()):
                self._log(decision)
            elif (item := self.state.next_action()) and item.facts is None:
                self._log(ev.FactsObserved(item.id))
            else:
                raise InputError(f"no run could go on as it does after step {self.state.step}. {self.state.reason}")

    def _with(self, tables: Tables) -> Setup:
        config = self.state.config
        changed = {name: replace(getattr(config, name), **values) for name, values in tables.items()}
        return replace(self.state.setup, config=replace(config, **changed))

    def _change(self, tables: Tables) -> None:
        if (setup := self._with(tables)) != self.state.setup:
            self._log(ev.ConfigChanged(patch.difference(patch.tree(self.state.setup), patch.tree(setup))))

    def _log(self, event: ev.Event) -> None:
        self.events.append(replace(event, seq=len(self.events) + 1, time=round(self._time, 3)))
        self._run.apply(self.events[-1])

    def _images_of(self, incoming: InputMessage) -> tuple[Image, ...]:
        return tuple(self._images[link] for link in incoming.links if link in self._images)
