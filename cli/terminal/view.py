"""Turns a run's events into rows: final ones for the scrollback, and live ones that are drawn above the prompt."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.text import Text

from runtime.cli.plain import remark
from runtime.cli.terminal import cards
from runtime.cli.terminal.paint import cut, paragraph, styled
from runtime.cli.text import compact
from runtime.cli.waiting import sign
from runtime.core.state import State
from runtime.core.text import clip
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.messages import Delta, Message, Spend
from runtime.view.wording import count, dollars, duration, line

if TYPE_CHECKING:
    from runtime.cli.terminal.markdown import Markdown

LIVE_CHARS = 4000
RECAP_MESSAGES, RECAP_CHARS = 4, 1500
ECHO_CHARS = 4000


def is_busy(state: State) -> bool:
    working = state.request is not None or any(item.stage == "running" or item.by == "user" for item in state.actions)
    return working or not (state.status or state.question)


def _has_exact_cost(event: ev.Event) -> bool:
    match event:
        case ev.ModelResponded(cost=None) | ev.ModelFailed(billed=True):
            return False
        case ev.ActionFinished(outcome=Outcome(spend=Spend() as spend)):
            return not (spend.estimated or spend.unpriced)
    return True


class View:
    def __init__(self, emit: Callable[[list[Text]], None], width: Callable[[], int], quiet: bool = False) -> None:
        self._emit, self._width, self._quiet = emit, width, quiet
        self._tight = False
        """The last block was one row, so another like it needs no gap."""
        self._stream: tuple[str, Markdown] | None = None
        self._streamed: set[str] = set()
        self._fresh = False
        """The stream has put nothing in the scrollback yet."""
        self._outputs: dict[int, str] = {}
        self._queued: list[ev.UserMessage] = []
        self._turn: State | None = None
        """The run as it was at the last footer."""
        self._exact = True
        """Every request since then came with its cost."""
        self._heard = time.monotonic()

    def block(self, rows: list[Text], tight: bool = False) -> None:
        if rows:
            self._emit([Text()] * (not (tight and self._tight)) + rows)
            self._tight = tight and len(rows) == 1

    def note(self, text: str, style: str = "dim") -> None:
        self.block(paragraph(text, self._width(), style))

    def echo(self, text: str) -> None:
        self.block(paragraph(clip(text, ECHO_CHARS), self._width(), "bold", styled("> ", "bold cyan")))

    def recap(self, messages: list[Message]) -> None:
        """Where a resumed conversation had got to."""
        said = [message for message in messages if message.kind in ("user", "reply") and message.text.strip()]
        if (earlier := len(said) - RECAP_MESSAGES) > 0:
            self.note(f"… {count(earlier, 'earlier message')}; /context lists them")
        for message in said[-RECAP_MESSAGES:]:
            if message.kind == "user":
                self.echo(clip(message.text, RECAP_CHARS))
            else:
                self._feed("text", clip(message.text, RECAP_CHARS))
                self._end_stream()

    def hear(self, news: ev.Event | Delta, state: State) -> None:
        if isinstance(news, Delta):
            if news.kind == "output":
                self._outputs[news.action] = (self._outputs.get(news.action, "") + news.text)[-LIVE_CHARS:]
            elif news.text and not (state.request and state.request.summarize):
                self._streamed.add(news.kind)
                self._feed(news.kind, news.text)
            return
        self._heard, self._turn = time.monotonic(), self._turn or state
        self._exact &= _has_exact_cost(news)
        self._event(news, state)
        while self._queued and not state.in_step:
            message = self._queued.pop(0)
            self.echo(message.text + " [image]" * len(message.images))

    def live(self, state: State) -> list[Text]:
        width, rows = self._width(), list[Text]()
        if self._stream and (pending := self._indented(self._stream[1].pending(width - 2))):
            rows += [Text()] * self._fresh + pending
        for item in state.actions:
            if item.stage == "running":
                rows += [Text(), *cards.running(item, self._outputs.get(item.id, ""), width)]
        if is_busy(state):
            rows += [Text(), cut(self._spinner(state), width)]
        for message in self._queued:
            rows.append(cut(styled(f"  queued: {line(message.text, width)}", "dim"), width))
        return rows

    def _event(self, event: ev.Event, state: State) -> None:
        match event:
            case ev.UserMessage():
                self._queued.append(event)
            case ev.ModelRequested():
                self._streamed.clear()
            case ev.ModelResponded() if not (state.request and state.request.summarize):
                for kind, text in ("thinking", event.reply.thinking), ("text", event.reply.text):
                    if text and kind not in self._streamed and "text" not in self._streamed:
                        self._feed(kind, text)  # a model need not stream
                self._end_stream()
            case ev.ModelFailed():
                self._end_stream()
            case ev.ActionFinished() | ev.ActionSkipped() | ev.ActionAbandoned() if item := state.action(event.action):
                self._outputs.pop(item.id, None)
                self.block(cards.ended(item, state, self._width(), self._quiet), tight=True)
            case ev.RunStopped():
                if event.status == "interrupted":
                    self.note("Interrupted.", "yellow")
                elif event.status in ("failed", "limit"):
                    self.note(event.reason, "red")
                self.footer(state)
            case _ if text := remark(event, state):
                self.note(
                    clip(text, RECAP_CHARS),
                    "yellow" if isinstance(event, ev.RetryScheduled | ev.SnapshotTaken) else "dim",
                )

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
        elif state.request:
            doing = "Compacting" if state.request.summarize else "Writing" if "text" in self._streamed else "Thinking"
        else:
            doing = "Running" if any(item.stage == "running" for item in state.actions) else "Working"
        so_far = 0 if state.status else state.elapsed - (self._turn or state).elapsed
        seconds = so_far + now - self._heard
        clock = f"{int(seconds)} s" if seconds < 60 else duration(seconds)
        return styled(sign(doing), "cyan") + styled(f"  {clock} · Ctrl-C stops it", "dim")

    def footer(self, state: State) -> None:
        before, exact = self._turn or state, self._exact
        self._turn, self._exact = state, True
        if self._quiet or (state.step == before.step and state.spend == before.spend):
            return
        spend = state.spend.plus(before.spend, times=-1)
        parts = [state.config.model.model_name, duration(state.elapsed - before.elapsed)]
        if spend.usage.prompt or spend.usage.output:
            parts.append(f"{compact(spend.usage.prompt)} in, {compact(spend.usage.output)} out")
        self.note(" · ".join([*parts, dollars(spend.cost) if exact else dollars(spend.total, spend.estimated)]))
