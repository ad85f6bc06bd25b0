"""A simulator that runs the real engine with a fake model, shell, user, clock and disk."""

import hashlib
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from posixpath import join, normpath
from typing import Any, NoReturn, assert_never

from msgspec.structs import astuple, replace

from runtime.adapters import disk
from runtime.adapters.logs.codec import Codec, encode_all
from runtime.adapters.tools.toolbox import gather
from runtime.app.agent import Agent
from runtime.app.archive import Archive
from runtime.app.config.check import checked
from runtime.app.config.load import Spec, explicit, load
from runtime.app.policies import policies_of
from runtime.app.replay.today import ResolvedAgent
from runtime.app.setups import changes
from runtime.app.subagents import inheritance
from runtime.app.subagents.delegate import Subagents
from runtime.core import pending as effects
from runtime.core.fold import Fold, fold, state_of
from runtime.core.policies import Policies
from runtime.core.policies.confirm import wanted
from runtime.core.policies.shell.probes import PathProbe
from runtime.core.state import OpenAction, SnapshotDue, State
from runtime.errors import ToolError
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts, Outcome
from runtime.schemas.config import Config, EnvironmentConfig, ModelConfig, ModelInfo, Setup
from runtime.schemas.hooks import HookAnswer
from runtime.schemas.messages import Completion, Reply
from runtime.testing.process import STREAMED, Process
from runtime.testing.promises import BrokenPromise, check_log, reference_for, require

MAX_ROUNDS = 100_000
PLATFORM = dict.fromkeys(("system", "node", "release", "version", "machine", "processor"), "simulated")


def setup_of(*config: Spec, tools: Sequence[Callable[..., Any]] = ()) -> Setup:
    """Return the setup of a run with these settings, in a workspace that is never touched."""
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
        PLATFORM,
    )


def resolve_agent(agent: Agent) -> ResolvedAgent:
    """Return an agent's setup, policies and tools, in a workspace that is never touched. No MCP server starts."""
    bare = agent.program.bare
    model, environment = ModelConfig("simulated"), EnvironmentConfig(cwd="" if bare else "/workspace")
    config = Config(model=model, environment=environment)
    return agent.today(upgraded=True).resolve(Setup(config, workspace=environment.cwd, platform=PLATFORM, bare=bare))


def saved(events: Sequence[ev.Event], path: Path | None = None) -> Path:
    """Write a log, by default to a temporary file that is named after its content, and return its path."""
    content = encode_all(events)
    path = path or Path(tempfile.gettempdir()) / f"failure-{hashlib.sha256(content).hexdigest()[:10]}.run.jsonl"
    disk.write_private(Path(path), content)
    return path


def _no_subagent(*_: object) -> NoReturn:
    raise BrokenPromise("A simulation has no effects.")


def plain_facts(action: Action, setup: Setup) -> Facts:
    """Return the facts of a workspace with no links, where no search meets a secret."""
    probes = [probe for group in wanted(action, setup) for probe in group]
    places = {
        probe.key: (normpath(join(setup.workspace, probe.key)),) for probe in probes if isinstance(probe, PathProbe)
    }
    return Facts({probe.key: places.get(probe.key, ()) for probe in probes})


class World:
    """The default results of the fake model and tools. Subclass it to give others."""

    def reply(self, state: State) -> Completion:
        """Return the model's reply to the open request."""
        return Completion(Reply("Done."), cost=0.0)

    def facts(self, action: Action, state: State) -> Facts:
        """Return what the disk says about an action."""
        return plain_facts(action, state.setup)

    def outcome(self, action: Action, state: State) -> Outcome:
        """Return the result of running an action."""
        return Outcome("ok", 0)

    def hooks(self, call: ev.HooksCalled, state: State) -> HookAnswer:
        """Return what the hooks of a call say."""
        return HookAnswer()


class Simulator:
    """One simulated run. Each method is a move, after which the engine is compared with the reference model.

    A difference raises `BrokenPromise`, with a note that names a log to inspect.
    """

    def __init__(
        self,
        start: Setup | Sequence[ev.Event],
        policies: Policies | None = None,
        world: World | None = None,
        attended: bool = True,
        instant_facts: bool = False,
    ) -> None:
        """`start` is a setup, or the start of a log, whose open effects are taken to be running."""
        if isinstance(start, Setup):
            start = [ev.RunStarted(ev.FORMAT, "simulated", start, attended, seq=1)]
        self.policies, self.world = policies or policies_of(state_of(start).config), world or World()
        self.disk, self.now = bytearray(encode_all(start)), start[-1].time
        self.reference = reference_for(start[0], self.policies)
        self.performed: list[int] = []
        """The actions that have had their effect."""
        self.children: dict[int, Simulator] = {}
        """The subagents, by the action that each works for."""
        self.close_behind: tuple[ev.Input, ...] = ()
        """These arrive with the next input, before anything is decided."""
        self._given, self._instant_facts = len(start), instant_facts
        self._start()
        if len(start) > 1:
            self.post()

    @property
    def run(self) -> Fold:
        """The engine's state and history."""
        return self.process.engine.run

    @property
    def state(self) -> State:
        """The engine's state."""
        return self.run.state

    @property
    def events(self) -> list[ev.Event]:
        """The log so far."""
        return self.process.events

    @property
    def running(self) -> list[effects.Effect]:
        """The effects that the engine has started and that have not ended, oldest first."""
        return list(self.process.calls)

    def post(self, *inputs: ev.Input) -> None:
        """Post these inputs together, and run the engine until it waits."""
        behind, self.close_behind = self.close_behind, ()
        self.process.post(*inputs, *(behind if inputs else ()))
        with self._reporting():
            self.process.run(() if inputs else behind)
            while self.process.started:
                self._perform(self.process.started.pop(0))
        if self.process.dead:
            self.crash()

    def crash(self, paused: bool = False, attended: bool = False, offline: Sequence[ev.Input] = ()) -> None:
        """Kill the process and resume the run in another. In between, `offline` is added to the log."""
        attended = attended or self.state.attended or self.state.left
        self.now += 3600
        self._restart(offline)
        running = [item.id for item in self.state.actions if item.stage == "running" and item.id in self.children]
        found = [ev.SpendFound(number, self.children[number].state.spend) for number in running]
        self.post(*found, ev.RunResumed(attended, paused=paused))

    def rewind(self, to: int) -> None:
        """Rewind the history to that event, and open the run paused."""
        self.crash(paused=True, offline=[ev.Rewound(to)])

    def leave(self) -> None:
        """Close the engine, and let all that it cancels stop."""
        process = self.process
        process.leave()
        self.post()
        while self.process is process and self.running:
            self.finish(self.running[0])

    def finish(self, effect: effects.Effect, report: ev.Input | None = None) -> None:
        """End a running effect with this report, or else with the world's."""
        if report is None and effect in self.process.cancelled and self._child(effect) is None:
            self.process.end(effect, None, self._cancellation(effect))
        else:
            report = report or self._outcome(effect)
            logged = replace(report, partial=STREAMED) if isinstance(report, ev.ModelFailed) else report
            self.process.end(effect, report, logged)
        self.post()

    def settle(self, reject: int = 0) -> State:
        """Let the world answer until the run stops. The user rejects so many actions, and approves the rest."""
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
        """Check the promises that take a reading of the whole disk, and return the state."""
        with self._reporting():
            events = Codec().read(bytes(self.disk).splitlines(keepends=True))
            loaded = fold(events)
            same = loaded.state == self.state and loaded.request() == self.run.request()
            require(same, "The log is the only truth: loading it gives the live run.")
            check_log(events, self.policies, after=self._given)
        return self.state

    def save(self, path: Path | None = None) -> Path:
        """Write the log to a file that `runtime inspect` opens, and return its path."""
        return saved(self.events, path)

    def _start(self) -> None:
        simulator = weakref.proxy(self)  # so that a simulator that is dropped takes its tasks with it
        self.process = Process(self.disk, self.policies, lambda: simulator.now)
        self.process.reference = self.reference
        self.process.instant_facts = self.world.facts if self._instant_facts else None
        self._kill = weakref.finalize(self, self.process.kill)
        for event in self.events[self.reference.seq :]:
            self.reference.see(event, check=event.seq > self._given)

    def _restart(self, offline: Sequence[ev.Input] = ()) -> None:
        self._kill()
        if offline:
            events = Codec().read(bytes(self.disk).splitlines(keepends=True))
            added = [replace(event, seq=seq, time=self.now) for seq, event in enumerate(offline, len(events) + 1)]
            self.disk[:] = encode_all([*events, *added])
        self._start()

    def _perform(self, item: OpenAction) -> None:
        tool = self.state.setup.tool(item.action.tool)
        require(item.id not in self.performed or (tool and tool.resumable), "No action has its effect twice.")
        self.performed.append(item.id)
        if item.action.tool == "delegate" and item.action.arguments.get("agent") in self.state.config.agents:
            with suppress(ToolError):  # there is no budget for it
                self._delegate(item)

    def _delegate(self, item: OpenAction) -> None:
        state, child = self.state, self.children.get(item.id)
        if child:
            child._restart()  # its process has ended too
        layers = inheritance.settings(state.config, item.action.arguments["agent"], state.grants)
        setup = _setup(checked([*layers, inheritance.budget(state, item, child.state if child else None)]))
        if child is None:
            child = self.children[item.id] = Simulator(setup, self.policies, self.world, attended=False)
            return child.post(ev.UserMessage(item.action.arguments["task"]))
        question, answer = child.state.question, inheritance.answer_for(item, child.state)
        answered = [ev.UserAnswered(answer.allow, (question.action,), answer.text)] if answer and question else []
        return child.post(ev.RunResumed(changes=changes(child.state.setup, setup)), *answered)

    def _child(self, effect: effects.Effect) -> "Simulator | None":
        return self.children.get(effect.action) if isinstance(effect, effects.Perform) else None

    def _outcome(self, effect: effects.Effect) -> ev.Input:
        match effect:
            case effects.CallModel(seq):
                return ev.ModelResponded(seq, *astuple(self.world.reply(self.state)))
            case effects.Observe(number):
                return ev.FactsObserved(number, self.world.facts(self.reference.items[number].action, self.state))
            case effects.Perform(number):
                action = self.reference.items[number].action
                if (child := self._child(effect)) is None:
                    return ev.ActionFinished(number, self.world.outcome(action, self.state))
                if effect in self.process.cancelled:
                    child.post(ev.Interrupted())
                result = inheritance.result_of(child.settle(), action.arguments["agent"])
                if isinstance(result, Outcome):
                    return ev.ActionFinished(number, result)
                return ev.ActionPaused(number, *vars(result).values())
            case effects.Wait(retry, seconds):
                self.now += seconds
                return ev.DeadlinePassed(retry)
            case effects.WatchJob(job):
                return ev.JobExited(job, f"Job {job} exited. <<{self.state.seq}0>>", 0)
            case effects.RunHooks(seq):
                call = self.state.hooks.call(seq)
                return ev.HooksAnswered(seq, self.world.hooks(call, self.state) if call else HookAnswer())
            case SnapshotDue(step, cause):
                return ev.SnapshotTaken(step, cause, error="A simulation has no files.")
            case _:
                assert_never(effect)

    def _cancellation(self, effect: effects.Effect) -> ev.Input | None:
        """What the engine must log for an effect that stops when it is cancelled."""
        match effect:
            case effects.CallModel(seq) if request := self.reference.request:
                price = self.state.setup.model(request.model).output_price or 0
                return ev.ModelFailed(
                    seq, "interrupted", "Interrupted.", None, STREAMED, True, len(STREAMED) // 3 * price / 1e6
                )
            case effects.Perform(number):
                return ev.ActionFinished(number, Outcome(error="It was interrupted.", ended="interrupted"))
            case effects.WatchJob(job):
                return ev.JobExited(job, f"Job {job} was stopped.")
            case SnapshotDue(step, cause):
                return ev.SnapshotTaken(step, cause, error="The session ended first.")
        return None

    def _save_failure(self) -> Path:
        """Save the log under the running test's name, so that shrinking leaves one file for each test: the last."""
        if not (test := os.environ.get("PYTEST_CURRENT_TEST")):
            return self.save()
        name = hashlib.sha256(f"{os.getpid()} {test}".encode()).hexdigest()[:10]
        return self.save(Path(tempfile.gettempdir()) / f"failure-{name}.run.jsonl")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not getattr(error, "__notes__", None):
                error.add_note(f"To see the run: runtime inspect {self._save_failure()}")
            raise
