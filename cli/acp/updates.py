"""Events and deltas, as an editor's updates. A live run and a loaded one are told the same way."""

from collections.abc import Callable

from acp import schema

from runtime.app.export.markdown import prose
from runtime.cli.acp import calls
from runtime.cli.plain import remark
from runtime.core.history import History
from runtime.core.request import context_tokens
from runtime.core.state import State
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta
from runtime.view.captions import readable
from runtime.view.wording import line

Update = (
    schema.UserMessageChunk | schema.AgentMessageChunk | schema.AgentThoughtChunk | schema.ToolCallStart
    | schema.ToolCallProgress | schema.CurrentModeUpdate | schema.UsageUpdate | schema.SessionInfoUpdate
    | schema.AvailableCommandsUpdate
)  # fmt: skip
TITLE_CHARS = 80
LIVE_OUTPUT_CHARS = 4000


class Narrator:
    def __init__(self, send: Callable[[Update], None], mode: str) -> None:
        self.mode = mode
        """As the editor knows it."""
        self.seen = 0
        """The last event that the editor has been told of."""
        self._send = send
        self._announced = 0
        self.title = ""
        self._asked: tuple[int, str] | None = None
        self._streamed: dict[str, list[str]] = {}
        self._outputs: dict[int, str] = {}
        self._speaking = self._new_paragraph = False

    def hear(self, news: ev.Event | Delta, state: State) -> None:
        """What the person says is left out, since the editor has shown it."""
        if isinstance(news, Delta):
            self._delta(news, state)
            return
        self.seen = news.seq
        for item in state.actions:
            if item.id > self._announced:
                self.show(calls.proposed(item, state))
        self._announced = state.last_action
        self._event(news, state)
        if state.title and not self.title:
            self.title = line(state.title, TITLE_CHARS)
            self._send(schema.SessionInfoUpdate(title=self.title))

    def retell(self, event: ev.Event, state: State) -> None:
        """An event that the editor had no part in."""
        if isinstance(event, ev.UserMessage | ev.UserAnswered) and event.text:
            self.show(schema.UserMessageChunk(content=_text(event.text), message_id=str(event.seq)))
        self.hear(event, state)
        if isinstance(event, ev.RunStopped) and event.status == "failed":
            self.remark(event.reason)

    def skip(self, state: State) -> None:
        """The editor has all up to here."""
        self.seen, self._announced, self.title = state.seq, state.last_action, line(state.title, TITLE_CHARS)

    def begin_turn(self) -> None:
        self._speaking = False

    def measure(self, state: State, history: History) -> None:
        window = state.setup.model(state.config.model.model_name).context_window
        cost = None if state.spend.total is None else schema.Cost(amount=state.spend.total, currency="USD")
        self._send(schema.UsageUpdate(used=context_tokens(state, history), size=window or 0, cost=cost))

    def set_mode(self, mode: str) -> None:
        if mode != self.mode:
            self.mode = mode
            self._send(schema.CurrentModeUpdate(current_mode_id=mode))

    def remark(self, text: str) -> None:
        """The runtime's own words, set off from the model's."""
        self.say(prose(text))

    def say(self, markdown: str) -> None:
        self._new_paragraph = True
        self._stream("text", markdown)
        self._new_paragraph = True

    def show(self, update: Update) -> None:
        """Something that ends the agent's message, in the editor's thread."""
        self._speaking = False
        self._send(update)

    def _event(self, event: ev.Event, state: State) -> None:
        summary = state.request and state.request.summarize
        match event:
            case ev.ModelRequested():
                self._streamed, self._new_paragraph = {}, True
            case ev.ModelResponded() if not summary:
                self._complete("thinking", event.reply.thinking)
                self._complete("text", event.reply.text)
            case ev.ActionStarted() | ev.ActionResumed():
                self._asked = None
                self._send(calls.running(event.action))
            case ev.ActionFinished() | ev.ActionSkipped() | ev.ActionAbandoned() if item := state.action(event.action):
                self._outputs.pop(item.id, None)
                self._send(calls.ended(item, state))
            case ev.UserAsked(kind="question") if self._asked != (event.action, event.text):
                self._asked = event.action, event.text  # a change of settings asks it again
                self.say(event.text)
            case ev.AnswerSubmitted() if state.finish:
                self.remark(state.finish.answer)
            case ev.RunStopped(status="limit"):
                self.remark(event.reason)
            case _ if text := remark(event, state):
                self.remark(text)

    def _delta(self, delta: Delta, state: State) -> None:
        if delta.kind == "output":
            output = (self._outputs.get(delta.action, "") + delta.text)[-LIVE_OUTPUT_CHARS:]
            self._outputs[delta.action] = output
            self._send(calls.running(delta.action, output))
        elif not (state.request and state.request.summarize):  # a summary is for the model
            self._streamed.setdefault(delta.kind, []).append(delta.text)
            self._stream(delta.kind, delta.text)

    def _complete(self, kind: str, whole: str) -> None:
        """What has not been streamed: all of it, from a log or from a model that does not stream."""
        streamed = "".join(self._streamed.pop(kind, ()))
        if whole.startswith(streamed):
            self._stream(kind, whole[len(streamed) :])

    def _stream(self, kind: str, text: str) -> None:
        if text and kind == "thinking":
            self._send(schema.AgentThoughtChunk(content=_text(text)))
        elif text:
            gap = "\n\n" * (self._speaking and self._new_paragraph)  # editors join the chunks that follow each other
            self._speaking, self._new_paragraph = True, False
            self._send(schema.AgentMessageChunk(content=_text(gap + text)))


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=readable(text))
