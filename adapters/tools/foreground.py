"""A foreground command in the sandbox, which can wait in mid-run for the user's answer about a host.

The proxy holds the connection while the action is paused, so after a yes the command simply goes on. If the run parks
instead, the command dies with the session. It is never run again unasked: the model is told, and the answers hold for
its next call with the same command.
"""

from collections.abc import Awaitable, Callable

import anyio
import msgspec

from runtime.adapters.environments.protocol import Sink
from runtime.adapters.environments.sandbox.gateway import Gateway
from runtime.adapters.tasks import Countdown, Signal, first
from runtime.adapters.tools.output import HeadTailBuffer
from runtime.core import hosts
from runtime.core.state import OpenAction, State
from runtime.engine.ports import Pause
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome, Verdict

MEMO_BYTES = 4000
Answers = dict[str, str]
"""For each allowlist entry that the user was asked about: an empty string for a yes, or else the refusal."""
Execute = Callable[[Sink], Awaitable[Outcome]]


class Memo(msgspec.Struct, frozen=True):
    """What the log keeps of a command that waits."""

    entry: str
    answers: Answers
    output: str


class ForegroundCommand:
    """One command, with its output so far and the destinations that it waits for."""

    def __init__(self, output: HeadTailBuffer, seconds: float, answers: Answers) -> None:
        self.output, self.answers, self.end = output, answers, Outcome()
        self.ended, self.scope = anyio.Event(), anyio.CancelScope()
        self._seconds, self._countdown = seconds, Countdown(seconds)
        self._waiting: list[hosts.Destination] = []
        self._changed = Signal()
        self._screen: Sink | None = None
        self.asked = ""
        """The entry of its last question. In the log's copy, a part may be masked."""

    async def run(self, execute: Execute, gateway: Gateway) -> None:
        """Runs the command to its end."""
        with self.scope, gateway.asking(self._ask):
            self.end = await execute(self._on_output)
        self.ended.set()
        self._changed.notify()

    def answer(self, answers: Answers) -> None:
        """Lets the connections go on that waited for these answers."""
        self.answers = answers
        self._changed.notify()

    async def wait(self, screen: Sink) -> hosts.Destination | None:
        """Waits until it ends, or returns a destination to ask about. Only this time counts towards its timeout."""
        self._screen = screen
        try:
            if wanted := await first(self._next_destination, self._countdown.wait):
                self.asked = hosts.entry_for(wanted)
                return wanted
            if not self.ended.is_set():
                await self._stop()
                self.end = Outcome(error=f"It timed out after {self._seconds:g} s, and was killed.", ended="timeout")
        except anyio.get_cancelled_exc_class():
            await self._stop()
        finally:
            self._screen = None
        return None

    async def _next_destination(self) -> hosts.Destination | None:
        while not self.ended.is_set():
            if wanted := next(filter(self._unanswered, self._waiting), None):
                return wanted
            await self._changed.wait()
        return None

    async def _stop(self) -> None:
        self.scope.cancel()
        with anyio.CancelScope(shield=True):
            await self.ended.wait()

    async def _ask(self, wanted: hosts.Destination) -> str | None:
        self._waiting.append(wanted)
        self._changed.notify()
        try:
            while self._unanswered(wanted) and not self.ended.is_set():
                await self._changed.wait()
        finally:
            self._waiting.remove(wanted)
        return self.answers.get(hosts.entry_for(wanted))

    def _unanswered(self, wanted: hosts.Destination) -> bool:
        return hosts.entry_for(wanted) not in self.answers

    def _on_output(self, data: bytes) -> None:
        self.output.add(data)
        if self._screen:
            self._screen(data)


class Foreground:
    """One session's foreground commands, each by the number of its action."""

    def __init__(self, start_soon: Callable[..., object]) -> None:
        self._start_soon = start_soon
        self._commands: dict[int, ForegroundCommand] = {}
        self._kept: dict[str, Answers] = {}
        """The answers that came too late for their command, by its text."""

    def start(
        self, item: OpenAction, output: HeadTailBuffer, seconds: float, execute: Execute, gateway: Gateway
    ) -> ForegroundCommand:
        """Starts an action's command."""
        answers = self._kept.pop(item.action.arguments["command"], {})
        command = self._commands[item.id] = ForegroundCommand(output, seconds, answers)
        self._start_soon(command.run, execute, gateway)
        return command

    def resume(self, item: OpenAction) -> ForegroundCommand | Outcome:
        """Gives a paused action's answer to its command. If that died with its session, it returns the outcome."""
        memo = msgspec.convert(item.memo, Memo)
        refusal = _refusal(memo.entry, item.answer)
        command = self._commands.get(item.id)
        earlier, entry = (command.answers, command.asked) if command else (memo.answers, memo.entry)
        answers = earlier | {entry: refusal} if item.answer else earlier
        if command and not command.ended.is_set():
            command.answer(answers)
            return command
        self._kept[item.action.arguments["command"]] = answers
        said = refusal or f"The user has now allowed {memo.entry}."
        advice = f"{said} That holds if you run the same command again." if item.answer else ""
        if command:
            command.output.add(f"\n[It ended while the user was asked about {memo.entry}. {advice}]\n".encode())
            return command
        stopped = f"It was stopped while it waited for {memo.entry}, and may have had some of its effects."
        return Outcome(memo.output, error=f"{stopped} {advice}".strip(), ended="interrupted")

    def follow(self, state: State) -> None:
        """Forgets the commands whose action has ended, and kills any that was interrupted while it was paused."""
        for number in list(self._commands):
            if (item := state.action(number)) is None or item.stage == "ended":
                self._commands.pop(number).scope.cancel()


def question(item: OpenAction, command: ForegroundCommand, wanted: hosts.Destination) -> Pause:
    """Returns the pause that asks the user about a destination."""
    entry, reason = hosts.entry_for(wanted), f"it wants to connect to {wanted}"
    if entry == hosts.REGISTRIES:
        reason += "; the answer covers all the common package registries"
    memo = Memo(entry, command.answers, command.output.cut(MEMO_BYTES).decode(errors="replace"))
    verdict = Verdict("ask", "network", reason, (hosts.grant_for(entry),))
    return Pause(reason, approval=True, subject=item.action, verdict=verdict, memo=msgspec.to_builtins(memo))


def _refusal(entry: str, answer: ev.UserAnswered | None) -> str:
    if answer is None or answer.allow:
        return ""
    return f"The user did not allow {entry}{': ' + answer.text if answer.text else '.'}"
