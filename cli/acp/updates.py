"""Translates a run's updates into an editor's. A live run and a loaded one are shown in the same way."""

import base64
from collections import deque
from contextlib import suppress
from typing import Any

import acp
import anyio
from acp import schema
from anyio.abc import TaskGroup

from runtime.app.export.markdown import inline, prose
from runtime.cli.acp import calls
from runtime.cli.acp.pickers import Pickers
from runtime.core.history import History
from runtime.core.request import context_tokens
from runtime.core.state import State
from runtime.engine.ports import Blobs
from runtime.schemas import updates as up
from runtime.schemas.messages import Image
from runtime.view.captions import readable
from runtime.view.questions import picks
from runtime.view.wording import line

SessionUpdate = (
    schema.UserMessageChunk | schema.AgentMessageChunk | schema.AgentThoughtChunk | schema.ToolCallStart
    | schema.ToolCallProgress | schema.CurrentModeUpdate | schema.UsageUpdate | schema.SessionInfoUpdate
    | schema.AvailableCommandsUpdate | schema.AgentPlanUpdate | schema.ConfigOptionUpdate
)  # fmt: skip

TITLE_CHARS = 80
LIVE_OUTPUT_CHARS = 4000


class Outbox:
    """The queue of a session's updates, so that a run never waits for an editor that reads slowly."""

    def __init__(self, editor: acp.Client, session: str, group: TaskGroup) -> None:
        self.editor, self._session, self._group = editor, session, group
        self._updates: deque[SessionUpdate] = deque()
        self._sending = anyio.Lock(fast_acquire=True)

    def put(self, update: SessionUpdate) -> None:
        """Queues an update."""
        if not self._updates:
            self._group.start_soon(self.flush)
        self._updates.append(update)

    async def flush(self) -> None:
        """Returns when all has been written, in order, so that a question or an answer can follow it."""
        async with self._sending:
            while self._updates:
                with suppress(OSError):  # the editor has gone
                    await self.editor.session_update(session_id=self._session, update=self._updates.popleft())


class UpdateTranslator:
    """Translates a run's updates for one editor's thread."""

    def __init__(self, outbox: Outbox, blobs: Blobs, pickers: Pickers) -> None:
        self.outbox, self.pickers, self.title = outbox, pickers, ""
        self.seen = 0
        """The last event that the editor has been shown."""
        self.stopped, self.finish_reason = False, ""
        """In this turn: whether the run has come to a stop, and how the last reply ended."""
        self._blobs, self._workspace = blobs, ""
        self._actions: dict[int, up.ActionItem] = {}
        self._outputs: dict[int, str] = {}
        self._asked: tuple[int, str] | None = None
        self._warned: set[str] = set()
        self._speaking = self._new_paragraph = False

    async def show(self, update: up.Update, past: bool = False) -> None:
        """Shows an update. What the user said is shown only if it is `past`: the editor had no part in it then."""
        match update:
            case up.Logged():
                self.seen = update.seq
                if past:
                    await self.outbox.flush()
            case up.Chunk():
                self._stream(update.kind, update.text)
            case up.Output():
                output = self._outputs.get(update.action, "") + update.text
                self._outputs[update.action] = output[-LIVE_OUTPUT_CHARS:]
                self.outbox.put(calls.running(update.action, self._outputs[update.action]))
            case up.ActionItem():
                self._action(update)
            case up.ModelCall():
                self._new_paragraph = True
                self.finish_reason = update.reply.finish_reason if update.reply else self.finish_reason
            case up.UserInput() | up.Answer():
                await self._user(update, past)
            case up.Question(kind="question") if self._asked != (update.action, update.text):
                self._asked = update.action, update.text  # a change of settings asks it again
                offered = "".join(f"\n- **{key}** {inline(choice.label)}" for key, choice in picks(update).items())
                self.say(f"{update.text}\n{offered}\n\nSend one's key, or your own answer." if offered else update.text)
            case up.Configured():
                self._workspace = update.setup.workspace
                if not past:
                    self.set_pickers(update.setup.config.agent.mode, update.setup.config.model.model_name)
            case up.Stop():
                self.stopped = True
                if update.status == "limit" or (past and update.status == "failed"):
                    self.remark(update.text)
            case up.Notice(kind="settings"):
                self.warn_once(update.line)
            case up.Notice(kind="stop"):
                self.remark(update.text)
            case up.Notice() if update.line:
                self.remark(update.line)

    def action(self, number: int) -> up.ActionItem:
        """Returns an action that has been asked about."""
        return self._actions[number]

    def skip(self, state: State) -> None:
        """Records that the editor already has everything up to this state."""
        self.seen, self.title = state.seq, line(state.title, TITLE_CHARS)

    def begin_turn(self) -> None:
        """Starts a new message in the editor's thread."""
        self._speaking = False

    def forget_stop(self) -> None:
        """Forgets how the last turn ended."""
        self.stopped, self.finish_reason = False, ""

    def measure(self, state: State, history: History) -> None:
        """Shows the context in use, and the cost."""
        window = state.setup.model(state.config.model.model_name).context_window
        cost = None if state.spend.total is None else schema.Cost(amount=state.spend.total, currency="USD")
        self.outbox.put(schema.UsageUpdate(used=context_tokens(state, history), size=window or 0, cost=cost))

    def set_pickers(self, mode: str, model: str) -> None:
        """Shows the mode and the model, if they have changed."""
        pickers = self.pickers
        if mode != pickers.mode:
            self.outbox.put(schema.CurrentModeUpdate(current_mode_id=mode))
        if (mode, model) != (pickers.mode, pickers.model):
            pickers.mode, pickers.model = mode, model
            self.outbox.put(schema.ConfigOptionUpdate(config_options=[*pickers.options()]))

    def warn_once(self, text: str) -> None:
        """Shows a notice about the settings, however often the run is opened."""
        if text not in self._warned:
            self._warned.add(text)
            self.remark(text)

    def remark(self, text: str) -> None:
        """Shows the runtime's own words, set off from the model's."""
        self.say(prose(text))

    def say(self, markdown: str) -> None:
        """Shows a paragraph of its own."""
        self._new_paragraph = True
        self._stream("text", markdown)
        self._new_paragraph = True

    def _action(self, item: up.ActionItem) -> None:
        self._actions[item.id] = item
        if item.stage == "proposed":
            self._end_message(calls.proposed(item, self._workspace))
        elif item.stage in ("started", "resumed"):
            self._asked = None
            self.outbox.put(calls.running(item.id))
        elif item.stage == "ended":
            self._outputs.pop(item.id, None)
            self.outbox.put(calls.ended(item, self._workspace))
            if item.outcome and item.outcome.checklist is not None:
                self.outbox.put(calls.plan(item.outcome.checklist))
        elif item.stage == "shown":
            del self._actions[item.id]

    async def _user(self, update: up.UserInput | up.Answer, past: bool) -> None:
        if past:
            images = update.images if isinstance(update, up.UserInput) else ()
            blocks: list[Any] = [_text(update.text)] if update.text else []
            for block in blocks + [await self._image(image) for image in images]:
                self._end_message(schema.UserMessageChunk(content=block, message_id=str(update.seq)))
        if isinstance(update, up.UserInput) and not self.title:
            self.title = line(update.text, TITLE_CHARS)
            self.outbox.put(schema.SessionInfoUpdate(title=self.title))

    async def _image(self, image: Image) -> schema.ImageContentBlock | schema.TextContentBlock:
        if (content := await self._blobs.get(image.blob)) is None:
            return _text("[An image, which is missing.]")
        return schema.ImageContentBlock(data=base64.b64encode(content).decode(), mime_type=image.media_type)

    def _end_message(self, update: SessionUpdate) -> None:
        """Shows something that ends the agent's message, in the editor's thread."""
        self._speaking = False
        self.outbox.put(update)

    def _stream(self, kind: str, text: str) -> None:
        if text and kind == "thinking":
            self.outbox.put(schema.AgentThoughtChunk(content=_text(text)))
        elif text:
            if self._speaking and self._new_paragraph:  # editors join the chunks that follow each other
                text = "\n\n" + text
            self._speaking, self._new_paragraph = True, False
            self.outbox.put(schema.AgentMessageChunk(content=_text(text)))


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=readable(text))
