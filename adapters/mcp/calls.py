"""Calls of a server's tools, which can wait in mid-call for the user to fill in a form.

A call has a task of its own, so it lives on while its action is paused. If the run parks, it dies with the session, and
is never repeated unasked: the model is told, and the answers hold for its next call with the same arguments.
"""

from collections.abc import Awaitable, Callable

import anyio
import msgspec

from runtime.adapters.environments.protocol import Sink
from runtime.adapters.mcp.forms import MAX_FIELDS, Form
from runtime.adapters.tasks import Countdown, Signal, first
from runtime.adapters.tools.commands import live
from runtime.adapters.tools.context import Context
from runtime.engine.ports import Pause
from runtime.schemas.actions import Outcome

MAY_HAVE_RUN = "The call may have had some of its effects."
Work = Callable[[Sink], Awaitable[Outcome]]


class Memo(msgspec.Struct, frozen=True):
    """What the log keeps of a call that waits."""

    form: Form
    filled: list[Form]


class Call:
    """One call, and the form that it waits for."""

    def __init__(self, seconds: float, ready: list[Form]) -> None:
        """`ready` are the forms that were filled in for an earlier call like this one."""
        self.scope, self.countdown = anyio.CancelScope(), Countdown(seconds)
        self.outcome: Outcome | None = None
        self.form: Form | None = None
        self.shown: Form | None = None
        """The form over which its action is paused. The server may have withdrawn that since."""
        self.filled: list[Form] = []
        self.screen: Sink | None = None
        self.ended = anyio.Event()
        self._ready, self._changed, self._asking = ready, Signal(), anyio.Lock()

    async def run(self, work: Work) -> None:
        """Carries the call out."""
        with self.scope:
            self.outcome = await work(lambda data: self.screen(data) if self.screen else None)
        self.ended.set()
        self._changed.notify()

    async def ask(self, form: Form) -> Form | None:
        """Returns the form as the user has filled it in, or None if the call ends first."""
        async with self._asking:
            if known := next(filter(form.asks_the_same, self._ready), None):
                self._ready.remove(known)
                self.filled.append(known)
                return known
            self.form, asked = form, len(self.filled)
            self._changed.notify()
            try:
                while len(self.filled) == asked and not self.ended.is_set():
                    await self._changed.wait()
            finally:
                self.form = None
            return self.filled[asked] if self.filled[asked:] else None

    def answer(self, form: Form) -> None:
        """Gives the server the form that it waits for, unless it has withdrawn that."""
        shown, self.shown = self.shown, None
        if self.form and self.form is shown:
            self.form = None
            self.filled.append(form)
            self._changed.notify()

    async def wait(self) -> None:
        """Waits until it ends or asks."""
        while not (self.form or self.ended.is_set()):
            await self._changed.wait()

    async def stop(self) -> None:
        """Cancels it, and waits until it has ended."""
        self.scope.cancel()
        with anyio.CancelScope(shield=True):
            await self.ended.wait()


class Calls:
    """The open calls of one server."""

    def __init__(self, server: str, seconds: float, start_soon: Callable[..., object]) -> None:
        self._server, self._seconds, self._start_soon = server, seconds, start_soon
        self._open: dict[tuple[str, int], Call] = {}
        self._kept: dict[str, list[Form]] = {}
        """The answers that came too late for their call, by its tool and arguments."""

    async def elicit(self, form: Form) -> Form | None:
        """Puts a form to the user, as part of the latest call. A request does not say which call it belongs to."""
        call = next(reversed(self._open.values()), None)
        return await call.ask(form) if call and len(form.fields) <= MAX_FIELDS else None

    async def start(self, context: Context, work: Work) -> Outcome | Pause:
        """Makes an action's call, and waits until it ends or asks."""
        for key, paused in list(self._open.items()):
            if paused.shown:  # its question was interrupted, or the run would not have gone on
                self._open.pop(key).scope.cancel()
        call = self._open[_key(context)] = Call(self._seconds, self._kept.pop(_likeness(context), []))
        self._start_soon(call.run, work)
        return await self._wait(context, call)

    async def resume(self, context: Context) -> Outcome | Pause:
        """Takes the answer to a paused action's question."""
        memo, answer = msgspec.convert(context.item.memo, Memo), context.item.answer
        form = memo.form.answered(answer.allow, answer.text) if answer else memo.form
        if not form.result:
            return self._pause(form, memo.filled)
        call = self._open.get(_key(context))
        if call and not call.ended.is_set():
            call.answer(form)
            return await self._wait(context, call)
        self._open.pop(_key(context), None)
        self._kept[_likeness(context)] = [*memo.filled, form]
        said = "The user declined." if form.result == "decline" else "The answers hold if you repeat the call."
        problem = f"It ended while the server waited for the user's input. {MAY_HAVE_RUN} {said}"
        outcome = call.outcome if call and call.outcome else Outcome(ended="interrupted")
        return msgspec.structs.replace(outcome, error=f"{outcome.error} {problem}".strip())

    async def _wait(self, context: Context, call: Call) -> Outcome | Pause:
        """Waits for a call. Only this time counts towards its timeout."""
        try:
            async with live(context) as call.screen:
                await first(call.wait, call.countdown.wait)
        except anyio.get_cancelled_exc_class():
            await self._close(context, call)
            if call.outcome is None:
                raise
            return call.outcome
        finally:
            call.screen = None
        if call.form and not call.ended.is_set():
            call.shown = call.form
            return self._pause(call.form, call.filled)
        await self._close(context, call)
        late = f"The MCP server gave no answer in {self._seconds:g} s. {MAY_HAVE_RUN}"
        return call.outcome or Outcome(error=late, ended="timeout")

    async def _close(self, context: Context, call: Call) -> None:
        self._open.pop(_key(context), None)
        await call.stop()

    def _pause(self, form: Form, filled: list[Form]) -> Pause:
        return Pause(form.question(self._server), memo=msgspec.to_builtins(Memo(form, filled)))


def _key(context: Context) -> tuple[str, int]:
    return context.state.run, context.item.id


def _likeness(context: Context) -> str:
    return msgspec.json.encode(context.item.action, order="sorted").decode()
