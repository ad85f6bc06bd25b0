"""The real core and the real log format, under a simulated model, shell, person, clock and disk."""

import io
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from posixpath import join, normpath
from typing import Any, NoReturn, assert_never

from msgspec.structs import replace

from runtime.adapters import disk
from runtime.adapters.logs.codec import Codec, encode_all, sanitized
from runtime.adapters.tools.toolbox import gather
from runtime.app.archive import Archive
from runtime.app.config.check import checked
from runtime.app.config.load import Spec, explicit, load
from runtime.app.policies import policies_of
from runtime.app.setups import changes
from runtime.app.subagents import terms
from runtime.app.subagents.delegate import Subagents
from runtime.core import pending as effects
from runtime.core.decide import decide
from runtime.core.fold import Fold, fold, walk
from runtime.core.policies import Policies
from runtime.core.policies.confirm import wanted
from runtime.core.policies.shell.probes import PathProbe
from runtime.core.state import OpenAction, SnapshotDue, State
from runtime.engine.effects import reported
from runtime.errors import ToolError
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts, Outcome
from runtime.schemas.config import Config, ModelInfo, Setup
from runtime.schemas.messages import Completion, Reply
from runtime.testing.promises import BrokenPromise, Watcher, check_replay, require

MAX_DECISIONS = 2000
MAX_ROUNDS = 100_000


def setup_of(*config: Spec, tools: Sequence[Callable[..., Any]] = ()) -> Setup:
    """What a run with these settings would start with, in a workspace that is never touched."""
    return _setup(load(explicit(config)).config, tools)


def _setup(settings: Config, tools: Sequence[Callable[..., Any]] = ()) -> Setup:
    settings = replace(settings, model=replace(settings.model, model_name=settings.model.model_name or "simulated"))
    model = settings.model
    info = ModelInfo(model.context_window or None, model.input_price, model.output_price)
    delegate = Subagents(Archive(), _no_subagent).tools(settings)
    return Setup(
        settings,
        tuple(tool.spec for tool in gather(settings, [*tools, *delegate]).values()),
        dict.fromkeys((model.model_name, *model.alternatives, *model.fallbacks), info),
        settings.environment.cwd,
        dict.fromkeys(("system", "node", "release", "version", "machine", "processor"), "simulated"),
    )


def _no_subagent(*_: object) -> NoReturn:
    raise BrokenPromise("A simulation has no effects.")


def plain_facts(action: Action, setup: Setup) -> Facts:
    """The facts of a workspace with no links, where no search meets a secret."""
    probes = [probe for group in wanted(action, setup) for probe in group]
    places = {
        probe.key: (normpath(join(setup.workspace, probe.key)),) for probe in probes if isinstance(probe, PathProbe)
    }
    return Facts({probe.key: places.get(probe.key, ()) for probe in probes})


class World:
    """What the effects bring when nobody says otherwise. Subclass it to give others."""

    def reply(self, state: State) -> Completion:
        return Completion(Reply("Done."), cost=0.0)

    def facts(self, action: Action, state: State) -> Facts:
        return plain_facts(action, state.setup)

    def outcome(self, action: Action, state: State) -> Outcome:
        return Outcome("ok", 0)


class Simulator:
    """Each method is one move. A move that breaks a promise raises `BrokenPromise`, which names a log to inspect."""

    def __init__(
        self,
        start: Setup | Sequence[ev.Event],
        policies: Policies | None = None,
        world: World | None = None,
        attended: bool = True,
    ) -> None:
        """`start` is a setup, or the start of a log, whose open effects are taken to be running."""
        if isinstance(start, Setup):
            policies = policies or policies_of(start.config)
            start = [ev.RunStarted(ev.FORMAT, "simulated", start, attended, seq=1)]
        self.policies, self.world = policies or Policies(), world or World()
        self.disk = bytearray(encode_all(start))
        self._given = len(start)
        self._load()
        self.now = self.state.time
        self.performed: list[int] = []
        """The actions that have had their effect."""
        self.children: dict[int, Simulator] = {}
        """The subagents, by the action that each works for."""
        self.close_behind: tuple[ev.Input, ...] = ()
        """These arrive with the next input, before anything is decided."""
        self.tear: float | None = None
        """If set, the process dies in its next write, when this share of the bytes is on disk."""
        self._match()

    @property
    def state(self) -> State:
        return self.run.state

    def post(self, *inputs: ev.Input) -> None:
        """One round of the engine."""
        with self._reporting():
            synced = len(self.disk)
            inputs, self.close_behind = (*inputs, *self.close_behind), ()
            for event in inputs:
                self._record(event)
            for _ in range(MAX_DECISIONS):
                if not (decision := decide(self.state, self.run.history, self.policies)):
                    break
                self._record(decision)
            require(decision is None, "Deciding comes to an end.")
            if self.tear is not None:
                del self.disk[synced + int((len(self.disk) - synced) * self.tear) :]
                self.tear = None
                return self.crash()
            self._match()
            waits = self.state.status or (self.state.question and self.state.attended)
            busy = any(not isinstance(effect, effects.WatchJob) for effect in self.running)
            return require(waits or busy, "A run is always working, asking or stopped.")

    def crash(self, paused: bool = False, attended: bool = False) -> None:
        """kill -9, and then `runtime resume`."""
        attended = attended or self.state.attended or self.state.left
        self._load()
        self.now += 3600
        self.post(ev.RunResumed(attended, paused=paused))

    def rewind(self, to: int) -> None:
        self.crash(paused=True)
        self.disk[:] = encode_all([*self.events, ev.Rewound(to, seq=len(self.events) + 1, time=self.now)])
        self.crash(paused=True)

    def finish(self, effect: effects.Effect, report: ev.Input | None = None) -> None:
        """A running effect reports: with this, or else as the world has it."""
        self.running.remove(effect)
        self.post(*filter(None, [report or self._outcome(effect)]))

    def settle(self, reject: int = 0) -> State:
        """Lets the world answer until the run stops. The person rejects so many actions, and approves the rest."""
        for _ in range(MAX_ROUNDS):
            question = self.state.question
            if busy := [effect for effect in self.running if not isinstance(effect, effects.WatchJob)]:
                self.finish(busy[0])
            elif question and not self.state.status:
                allow = question.kind == "finish" or (reject <= 0 and question.kind != "limit")
                reject -= question.kind == "approval"
                self.post(ev.UserAnswered(allow, (question.action,) if question.action else ()))
            else:
                return self.check()
        with self._reporting():
            raise BrokenPromise("A run comes to a stop.")

    def check(self) -> State:
        """The promises that take a reading of the whole disk."""
        with self._reporting():
            events = Codec().read(io.BytesIO(self.disk))
            loaded = fold(events)
            same = loaded.state == self.state and loaded.request() == self.run.request()
            require(same, "The log is the only truth: loading it gives the live run.")
            check_replay(events, self.policies, after=self._given)
        return self.state

    def save(self, path: Path | None = None) -> Path:
        path = path or Path(tempfile.gettempdir()) / f"runtime-{os.getpid()}.run.jsonl"
        disk.write_private(path, bytes(self.disk))
        return path

    def _load(self) -> None:
        self._codec, self._watcher = Codec(), Watcher()
        self.events = self._codec.read(io.BytesIO(self.disk))
        self.disk[self._codec.offset :] = b"\n" * self._codec.unterminated
        self.running: list[effects.Effect] = []
        self.run: Fold
        for run, event in zip(walk(self.events), self.events, strict=True):
            self.run = run
            self._watcher.see(event, run, checked=True)

    def _record(self, event: ev.Event) -> None:
        event = sanitized(replace(event, seq=len(self.events) + 1, time=self.now))
        self.disk += self._codec.encode(event)
        self.events.append(event)
        self.run.apply(event)
        self._watcher.see(event, self.run)

    def _match(self) -> None:
        for effect in effects.pending(self.state):
            if effect in self.running:
                continue
            self.running.append(effect)
            if isinstance(effect, effects.Perform) and (item := self.state.action(effect.action)):
                tool = self.state.setup.tool(item.action.tool)
                require(item.id not in self.performed or (tool and tool.resumable), "No action has its effect twice.")
                self.performed.append(item.id)
                if item.action.tool == "delegate" and item.action.arguments.get("agent") in self.state.config.agents:
                    with suppress(ToolError):  # there is no budget for it
                        self._delegate(item)

    def _delegate(self, item: OpenAction) -> None:
        state, child = self.state, self.children.get(item.id)
        if child:
            child._load()  # its process has ended too
        layers = terms.settings(state.config, item.action.arguments["agent"], state.grants)
        setup = _setup(checked([*layers, terms.budget(state, item, child.state if child else None)]))
        if child is None:
            child = self.children[item.id] = Simulator(setup, self.policies, self.world, attended=False)
            return child.post(ev.UserMessage(item.action.arguments["task"]))
        question, answer = child.state.question, terms.answer_for(item, child.state)
        answered = [ev.UserAnswered(answer[0], (question.action,), answer[1])] if answer and question else []
        return child.post(ev.RunResumed(changes=changes(child.state.setup, setup)), *answered)

    def _outcome(self, effect: effects.Effect) -> ev.Input | None:
        cancelled = effect not in effects.pending(self.state)
        match effect:
            case effects.CallModel(seq):
                if cancelled:
                    return ev.ModelFailed(seq, "interrupted", "Interrupted.", partial="Half a rep", billed=True)
                done = self.world.reply(self.state)
                return ev.ModelResponded(seq, done.reply, done.usage, done.cost)
            case effects.Observe(number):
                item = self.state.action(number)
                return (
                    ev.FactsObserved(number, self.world.facts(item.action, self.state))
                    if item and not cancelled
                    else None
                )
            case effects.Perform(number) if (child := self.children.get(number)) and (
                item := self.state.action(number)
            ):
                child.post(*[ev.Interrupted()] * cancelled)
                return reported(number, terms.result_of(child.settle(), item.action.arguments["agent"]))
            case effects.Perform(number):
                item = self.state.action(number)
                stopped = Outcome(error="It was interrupted.", ended="interrupted")
                return ev.ActionFinished(
                    number, self.world.outcome(item.action, self.state) if item and not cancelled else stopped
                )
            case effects.Wait(retry, seconds):
                self.now += 0 if cancelled else seconds
                return None if cancelled else ev.DeadlinePassed(retry)
            case effects.WatchJob(job):
                return ev.JobExited(job, f"Job {job} exited.", 0)
            case SnapshotDue(step, cause):
                return ev.SnapshotTaken(step, cause, error="A simulation has no files.")
            case _:
                assert_never(effect)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not getattr(error, "__notes__", None):
                error.add_note(f"To see the run: runtime inspect {self.save()}")
            raise
