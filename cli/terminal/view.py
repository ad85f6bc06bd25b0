"""Turns a run's updates into rows: final ones for the scrollback, and live ones that are drawn above the prompt."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from runtime.app.client import RunClient
from runtime.cli.chat import just_interrupted
from runtime.cli.slash.context import context_use
from runtime.cli.terminal import cards
from runtime.cli.terminal.paint import cut, paragraph, styled
from runtime.cli.text import compact
from runtime.cli.waiting import spinner
from runtime.core.state import State
from runtime.core.text import clip
from runtime.schemas import updates as up
from runtime.schemas.actions import PlanStep
from runtime.schemas.messages import Message
from runtime.view.wording import count, dollars, duration, line

if TYPE_CHECKING:
    from runtime.cli.terminal.markdown import Markdown

LIVE_CHARS = 4000
RECAP_MESSAGES, RECAP_CHARS = 4, 1500
ECHO_CHARS = 4000
LIVE_STEPS = 3
WARNINGS = "settings", "retry", "trouble"
MODE_STYLES = {
    "plan": "blue",
    "confirm": "green",
    "edits": "cyan",
    "auto": "cyan",
    "yolo": "bold red",
    "human": "magenta",
}


def is_busy(state: State) -> bool:
    """Whether the run is working, so that typing steers it and Ctrl-C interrupts it."""
    return state.phase not in ("stopped", "asking") or any(item.by == "user" for item in state.actions)


class View:
    """Renders one run for the terminal."""

    def __init__(self, emit: Callable[[list[Text]], None], width: Callable[[], int], quiet: bool = False) -> None:
        self._emit, self._width, self._quiet = emit, width, quiet
        self._tight = False
        """The last block was one row, so another like it needs no gap."""
        self._stream: tuple[str, Markdown] | None = None
        self._fresh = False
        """The stream has put nothing in the scrollback yet."""
        self._outputs: dict[int, str] = {}
        self._queued: list[up.UserInput] = []
        self._turn_began: float | None = None
        """The run's active time when this turn began."""
        self._last_event_at = time.monotonic()

    def block(self, rows: list[Text], tight: bool = False) -> None:
        """Adds rows to the scrollback, after a gap. `tight` blocks of one row have no gap between them."""
        if rows:
            self._emit(rows if tight and self._tight else [Text(), *rows])
            self._tight = tight and len(rows) == 1

    def note(self, text: str, style: str = "dim") -> None:
        """Adds a remark to the scrollback."""
        self.block(paragraph(text, self._width(), style))

    def echo(self, text: str) -> None:
        """Adds what the user typed to the scrollback."""
        self.block(paragraph(clip(text, ECHO_CHARS), self._width(), "bold", styled("> ", "bold cyan")))

    def recap(self, messages: list[Message]) -> None:
        """Shows the last messages of a resumed conversation."""
        said = [message for message in messages if message.kind in ("user", "reply") and message.text.strip()]
        if (earlier := len(said) - RECAP_MESSAGES) > 0:
            self.note(f"… {count(earlier, 'earlier message')}; /context lists them")
        for message in said[-RECAP_MESSAGES:]:
            if message.kind == "user":
                self.echo(clip(message.text, RECAP_CHARS))
            else:
                self._feed("text", clip(message.text, RECAP_CHARS))
                self._end_stream()

    def show(self, update: up.Update) -> None:
        """Draws an update."""
        match update:
            case up.Chunk():
                self._feed(update.kind, update.text)
            case up.Output():
                self._outputs[update.action] = (self._outputs.get(update.action, "") + update.text)[-LIVE_CHARS:]
            case up.Logged():
                self._last_event_at = time.monotonic()
            case up.ModelCall():
                self._end_stream()
            case up.ActionItem(stage="ended"):
                self._outputs.pop(update.id, None)
                self.block(cards.ended(update, self._width(), self._quiet), tight=True)
            case up.UserInput(queued=True):
                self._queued.append(update)
            case up.UserInput():
                self._echo_input(update)
            case up.StepEnded():
                while self._queued:
                    self._echo_input(self._queued.pop(0))
            case up.Question(kind="finish"):
                self._footer(update.turn)
            case up.Stop():
                if update.status == "interrupted":
                    self.note("Interrupted.", "yellow")
                elif update.status in ("failed", "limit"):
                    self.note(update.text, "red")
                self._footer(update.turn)
            case up.Notice() if update.line and not (self._quiet and update.kind == "settings"):
                self.note(clip(update.line, RECAP_CHARS), "yellow" if update.kind in WARNINGS else "dim")

    def live(self, state: State, checklist: Sequence[PlanStep] = ()) -> list[Text]:
        """Returns the rows that may still change: the open reply, running actions, the spinner, the plan, the queue."""
        width, rows = self._width(), list[Text]()
        if self._stream and (pending := self._indented(self._stream[1].pending(width - 2))):
            rows += [Text(), *pending] if self._fresh else pending
        for item in state.actions:
            if item.stage == "running":
                rows += [Text(), *cards.running(item, self._outputs.get(item.id, ""), width)]
        if is_busy(state):
            rows += [Text(), cut(self._spinner(state), width), *cards.checklist(_ahead(checklist), width)]
        for message in self._queued:
            rows.append(cut(styled(f"  queued: {line(message.text, width)}", "dim"), width))
        for kept in state.queue:
            rows.append(cut(styled("  after the turn: ", "cyan") + styled(line(kept.text, width), "dim"), width))
        return rows

    def _echo_input(self, message: up.UserInput) -> None:
        self.echo(" ".join([message.text, *("[image]" for _ in message.images)]))

    def _feed(self, kind: str, text: str) -> None:
        if kind == "thinking" and self._quiet:
            return
        if self._stream is None or self._stream[0] != kind:
            from runtime.cli.terminal.markdown import Markdown  # the prompt need not wait for it

            self._end_stream()
            self._stream, self._fresh = (kind, Markdown()), True
        self._commit(self._stream[1].feed(text, self._width() - 2))

    def _end_stream(self) -> None:
        if self._stream:
            self._commit(self._stream[1].close(self._width() - 2))
        self._stream = None

    def _commit(self, rows: list[Text]) -> None:
        if rows:
            (self.block if self._fresh else self._emit)(self._indented(rows))
            self._fresh = False

    def _indented(self, rows: list[Text]) -> list[Text]:
        style = "dim italic" if self._stream and self._stream[0] == "thinking" else ""
        return [Text.assemble("  ", row, style=style) if row else row for row in rows]

    def _spinner(self, state: State) -> Text:
        now = time.monotonic()
        if state.retry:
            doing = f"Trying again in {max(state.retry.time + state.retry.wait - time.time(), 0):.0f} s"
        elif state.hooks.holding:
            doing = f"Running {state.hooks.calls[-1].event} hooks"
        elif state.request and state.request.summarize:
            doing = "Compacting"
        elif state.request:
            doing = "Writing" if self._stream and self._stream[0] == "text" else "Thinking"
        else:
            doing = "Running" if state.phase == "executing" else "Working"
        if self._turn_began is None:
            self._turn_began = state.elapsed
        so_far = 0 if state.status else state.elapsed - self._turn_began
        seconds = so_far + now - self._last_event_at
        clock = f"{int(seconds)} s" if seconds < 60 else duration(seconds)
        return styled(spinner(doing), "cyan") + styled(f"  {clock} · Ctrl-C stops it", "dim")

    def _footer(self, turn: up.TurnTotals | None) -> None:
        self._turn_began = None
        if turn and not self._quiet:
            parts = [turn.model, duration(turn.seconds)]
            if turn.usage.total:
                parts.append(f"{compact(turn.usage.prompt)} in, {compact(turn.usage.output)} out")
            self.note(" · ".join([*parts, dollars(turn.cost, turn.estimated)]))


def _ahead(checklist: Sequence[PlanStep]) -> list[PlanStep]:
    """Returns the steps that stay in view while the model works: those under way, and then the next."""
    return [each for status in ("in_progress", "pending") for each in checklist if each.status == status][:LIVE_STEPS]


def hint(run: RunClient, asking: bool) -> str:
    """Returns the placeholder for an empty prompt. `asking` says that a question is about to be shown."""
    state = run.state
    if state.config.agent.mode == "human":
        return "A command. /c or /y hands control back."
    if is_busy(state) or asking:
        return "Type to steer. Tab in place of Enter keeps it for after the turn."
    if state.queue:
        return "Enter sends the queued message. Up takes it back."
    if just_interrupted(state):
        return "What should it do instead? Enter alone goes on."
    if state.status != "done" and state.title and (state.actions or run.history.awaits_reply):
        return "Type a message, or /continue."
    return "" if state.title else "What should be done?"


def status_line(run: RunClient, width: int, mode: str = "") -> Text:
    """Returns the status line, with a `mode` that is about to apply. If room is short, the model's name is cut."""
    state, mode = run.state, mode or run.state.config.agent.mode
    jobs = [count(len(state.jobs), "job")] if state.jobs else []
    rest = " · ".join(["", f"context {context_use(run)}", *jobs, f"run {state.run}"])
    model = line(state.config.model.model_name or "no model", max(width - len(mode) - len(rest) - 5, 8))
    return styled(f"  {mode}", MODE_STYLES[mode]) + styled(f" · {model}{rest}", "dim")
