"""Carries out one effect through its port, and says what came of it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import assert_never

import anyio

from runtime.core import pending
from runtime.core.fold import Fold
from runtime.core.history import History
from runtime.core.past import Past
from runtime.core.state import OpenAction, SnapshotDue, State
from runtime.core.tokens import text_tokens
from runtime.engine.ports import Emit, ModelError, Pause, Ports
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.messages import Delta, Request


class EffectTask:
    """An effect, bound to the run as it stood when the effect began."""

    def __init__(self, effect: pending.Effect, run: Fold, ports: Ports, emit: Emit) -> None:
        self.scope = anyio.CancelScope()
        self._ports, self._emit = ports, emit
        self._streamed: list[str] = []
        self._report: ev.Input | None = None
        """What stands if it is cancelled before it can say more."""
        self._work: Callable[[], Awaitable[ev.Input]]
        state, files = run.state, run.history.files
        match effect:
            case pending.CallModel(seq):
                self._work = partial(self._call_model, seq, run.request(), state)
            case pending.Perform(number) | pending.Observe(number):
                item = next(item for item in state.actions if item.id == number)
                if isinstance(effect, pending.Observe):
                    self._work = partial(self._observe, item, state)
                else:
                    self._work = partial(self._perform, item, state, files, Past(run.history.past, state, item))
                    self._report = ev.ActionFinished(number, Outcome(ended="interrupted", error="It was interrupted."))
            case pending.Wait():
                self._work = partial(self._wait, effect)
            case pending.WatchJob(job):
                self._work = partial(ports.tools.watch, job)
                self._report = ev.JobExited(job, f"Job {job} was stopped.")
            case pending.RunHooks(seq):
                call = next(call for call in state.hooks.calls if call.seq == seq)
                self._work = partial(self._run_hooks, call, state, run.history)
            case SnapshotDue(step, cause):
                self._work = partial(ports.snapshots.take, effect, state, files)
                self._report = ev.SnapshotTaken(step, cause, error="The session ended first.")
            case _:
                assert_never(effect)

    async def run(self) -> ev.Input | None:
        """Carries the effect out, and returns the input that reports it."""
        with self.scope:
            self._report = await self._work()
        return self._report

    async def _call_model(self, seq: int, request: Request, state: State) -> ev.Input:
        def emit(delta: Delta) -> None:
            if delta.kind == "text":
                self._streamed.append(delta.text)
            self._emit(delta)

        try:
            done = await self._ports.models.complete(request, state, emit)
        except ModelError as error:
            said = "".join(self._streamed)
            return ev.ModelFailed(
                seq, error.kind, str(error), error.retry_after, said, error.billed, error.uncounted, error.window,
                error.quirk,
            )  # fmt: skip
        except anyio.get_cancelled_exc_class():
            said, price = "".join(self._streamed), state.setup.model(request.model).output_price
            uncounted = text_tokens(said) * (price or 0) / 1e6
            self._report = ev.ModelFailed(seq, "interrupted", "Interrupted.", None, said, True, uncounted)
            raise
        return ev.ModelResponded(seq, done.reply, done.usage, done.cost, done.uncounted, done.window)

    async def _observe(self, item: OpenAction, state: State) -> ev.Input:
        return ev.FactsObserved(item.id, await self._ports.tools.observe(item.action, state))

    async def _perform(self, item: OpenAction, state: State, files: dict[str, str], past: Past) -> ev.Input:
        return reported(item.id, await self._ports.tools.perform(item, state, files, past, self._emit))

    async def _run_hooks(self, call: ev.HooksCalled, state: State, history: History) -> ev.Input:
        return ev.HooksAnswered(call.seq, await self._ports.hooks.run_hooks(call, state, history))

    async def _wait(self, effect: pending.Wait) -> ev.Input:
        await anyio.sleep(effect.seconds)
        return ev.DeadlinePassed(effect.retry)


def reported(action: int, result: Outcome | Pause) -> ev.Input:
    """Returns the input for what a tool returned."""
    if isinstance(result, Pause):
        return ev.ActionPaused(
            action,
            result.text,
            result.approval,
            result.child,
            result.about,
            result.spend,
            result.subject,
            result.verdict,
            result.memo,
            result.plan,
            result.choices,
        )
    return ev.ActionFinished(action, result)
