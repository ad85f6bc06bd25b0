"""A run as plain text, for pipes and for `show`."""

from typing import TextIO

from runtime.cli.text import write
from runtime.core.state import State
from runtime.core.text import clip
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.messages import Delta
from runtime.view.wording import count, describe, dollars, line, visible

LIVE_OUTPUT_CHARS = 1200


def remark(event: ev.Event, state: State) -> str:
    """What is said of an event that happens beside the conversation."""
    match event:
        case ev.RetryScheduled() if state.failures:
            return f"{line(state.failures[-1].event.message, 300).rstrip('.')}. Trying again in {event.wait:g} s."
        case ev.ReplyRejected():
            return f"The reply could not be used. The model is told: {event.text}"
        case ev.ModelWarned() | ev.Noted():
            return f"The model is told: {event.text}"
        case ev.JobExited():
            return event.text
        case ev.SnapshotTaken() if event.error:
            return f"No snapshot: {event.error}"
        case ev.ContextCompacted():
            return f"The context was compacted: {count(event.cut - len(event.keep), 'message')} summarised."
        case ev.RewindStarted():
            return "The rewind is undone." if event.undoes else f"Rewound to step {event.step}."
    return ""


class Plain:
    def __init__(self, stream: TextIO, live: bool = False) -> None:
        """If `live`, replies stream as they come, and long outputs are cut short."""
        self._stream, self._live = stream, live
        self._streamed = False

    def show(self, news: ev.Event | Delta, state: State) -> None:
        if isinstance(news, Delta):
            if news.kind == "text" and news.text:
                write(self._stream, visible(news.text))
                self._streamed = True
            return
        if self._streamed and isinstance(news, ev.ModelResponded | ev.ModelFailed):
            self._streamed = False
            write(self._stream, "\n")
            if isinstance(news, ev.ModelResponded):
                return
        if text := self._text(news, state):
            write(self._stream, visible(text.rstrip("\n")) + "\n")

    def _text(self, event: ev.Event, state: State) -> str:
        config = state.config
        match event:
            case ev.RunStarted() | ev.RunResumed() | ev.RunForked():
                verb = ev.tag(event).removeprefix("run.")
                return f"[run {state.run} {verb}: {config.model.model_name}, {config.agent.mode} mode]"
            case ev.UserMessage():
                return "" if self._live else f"> {event.text}" + " [image]" * len(event.images)
            case ev.ModelRequested(summarize=0) if not (self._live or state.failures):
                return f"\n[step {state.step + 1}]"
            case ev.ModelResponded():
                return event.reply.text
            case ev.ModelFailed() if self._live:
                return ""  # the retry or the stop that follows says it
            case ev.ModelFailed():
                return f"{event.partial}\n[{event.message}]".lstrip()
            case ev.ActionStarted() | ev.ActionSkipped() | ev.UserAsked(kind="approval") if item := state.action(
                event.action
            ):
                text = self._cut(describe(item.action))
                if isinstance(event, ev.UserAsked):
                    return f"{describe(item.action)}\n[This needs approval: {event.text}]"
                return f"{text}\n[Not run. {event.reason}]" if isinstance(event, ev.ActionSkipped) else text
            case ev.ActionFinished():
                return self._outcome(event.outcome)
            case ev.ActionAbandoned():
                return "[The last action was cut off by a crash. The model is told that it may have run.]"
            case ev.UserAnswered() if event.actions:
                return f"[{'Approved' if event.allow else 'Rejected'}{': ' + event.text if event.text else '.'}]"
            case ev.UserAsked() if event.kind != "finish":
                return f"[{event.text}]"
            case ev.RunStopped() if state.title or not self._live:
                totals = f"{count(state.step, 'step')}, {dollars(state.spend.total, state.spend.estimated)}"
                return f"[{event.status}: {totals}] {event.reason}".rstrip()
        text = remark(event, state)
        return text and f"[{self._cut(text)}]"

    def _outcome(self, outcome: Outcome) -> str:
        note = outcome.error or (f"exit code {outcome.code}" if outcome.code else "")
        lines = self._cut(outcome.diff or outcome.output).replace("\r\n", "\n").rstrip("\n").split("\n")
        return "\n".join(f"  {text}" for text in [*lines, note and f"[{note}]"] if text)

    def _cut(self, text: str) -> str:
        return clip(text, LIVE_OUTPUT_CHARS) if self._live else text
