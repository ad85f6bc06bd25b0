"""A run's messages in a trajectory's form: all that the model was told, whatever has been compacted since."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from runtime.app.export.mini.origin import Origin
from runtime.core import prompts
from runtime.core.fold import walk
from runtime.core.state import OpenAction, State
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Outcome
from runtime.schemas.messages import Message, Reply

Json = dict[str, Any]


class Conversation:
    """A run's messages in a trajectory's form: all that the model was told, whatever has been compacted since.

    The history gives the messages and their order, and the events give what goes in each `extra`.
    """

    def __init__(self, events: Sequence[ev.Event], origin: Origin, images: dict[str, str]) -> None:
        """Folds the events. `images` has a URL for each blob."""
        self._events, self._origin, self._images = events, origin, images
        self._steps: dict[int, tuple[ev.ModelResponded, list[OpenAction]]] = {}
        """By the `seq` of the request; and for a rejected reply, of the rejection."""
        self._shown: dict[int, OpenAction] = {}
        self._submitted = 0
        moments = walk([_uncut(event) for event in events])
        run = next(moments)
        before = run.state
        for event, _ in zip(events[1:], moments, strict=True):
            self._note(event, before, run.state)
            before = run.state
        self.state, self._history = run.state, run.history

    def messages(self) -> Iterator[Json]:
        """Yields the trajectory's messages, all but the exit message."""
        yield {"role": "system", "content": self._history.system}
        for message in self._history.everything():
            event = self._events[message.seq - 1]
            if message.kind == "reply":
                yield _reply(*self._steps[message.seq])
            elif item := self._shown.get(message.seq):
                yield from self._observation(message, item, event.time)
            elif isinstance(event, ev.ReplyRejected):
                yield _rejection(self._steps[message.seq][0], event.text)
            elif not isinstance(event, ev.ActionFinished):  # which stands for images that its observation has
                yield {"role": "user", "content": self._content(message.text, message)}

    def _note(self, event: ev.Event, before: State, after: State) -> None:
        match event:
            case ev.ActionsProposed() if before.response:
                items = [item for item in after.actions if item.id > before.last_action]
                self._steps[before.response.request] = before.response, items
            case ev.ReplyRejected() if before.response:
                self._steps[event.seq] = before.response, []
            case ev.ObservationShown() if item := before.action(event.action):
                self._shown[event.seq] = item
            case ev.AnswerSubmitted():
                self._submitted = event.action

    def _observation(self, message: Message, item: OpenAction, time: float) -> Iterator[Json]:
        text, command, outcome = message.text, _command(item.action), item.outcome or Outcome()
        if item.by == "user":
            lead = prompts.BY_USER.format(command)
            typed = self._origin.typed.get(item.id, lead.rstrip())
            yield {"role": "user", "content": typed, "extra": {"actions": [{"command": command}]}}
            text = text.removeprefix(lead)
        if self._origin.events:
            silent = item.id in self._origin.unrecorded
        else:  # the exit message stands for the command that submitted, and for those after it
            silent = self.state.status == "done" and 0 < self._submitted <= item.id
        if silent:
            return
        extra = {
            "raw_output": outcome.output,
            "returncode": -1 if outcome.code is None and (outcome.error or outcome.ended) else outcome.code or 0,
            "timestamp": time,
            "exception_info": outcome.error,
        }
        if outcome.ended == "timeout":
            extra["exception_type"] = "TimeoutExpired"
        head = {"role": "tool", "tool_call_id": item.call_id} if item.call_id else {"role": "user"}
        yield head | {"content": self._content(text, outcome), "extra": extra}

    def _content(self, text: str, holder: Message | Outcome) -> str | list[Json]:
        urls = [self._images[image.blob] for image in holder.images if image.blob in self._images]
        images: list[Json] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        return [{"type": "text", "text": text}, *images] if images else text


def _uncut(event: ev.Event) -> ev.Event:
    """Returns the event changed so that it takes nothing out of the history."""
    if isinstance(event, ev.ContextCompacted):
        return replace(event, cut=0, summary=(), keep=(), clip={})
    return replace(event, message=0) if isinstance(event, ev.MessageDropped) else event


def _reply(response: ev.ModelResponded, items: list[OpenAction]) -> Json:
    actions = [
        {"command": _command(item.action)} | ({"tool_call_id": item.call_id} if item.call_id else {}) for item in items
    ]
    calls = (replace(c, id=item.call_id) for c, item in zip(response.reply.calls, items, strict=False) if item.call_id)
    return _assistant(replace(response.reply, calls=tuple(calls))) | {"extra": {"actions": actions, **_bill(response)}}


def _rejection(response: ev.ModelResponded, text: str) -> Json:
    return {"role": "user", "content": text, "extra": {"interrupt_type": "FormatError", **_bill(response)}}


def _assistant(reply: Reply) -> Json:
    calls = [
        {**call.opaque, "id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reply.calls
    ]
    thinking = {"reasoning_content": reply.thinking} if reply.thinking else {}
    return (
        reply.opaque
        | {"role": "assistant", "content": reply.text}
        | thinking
        | ({"tool_calls": calls} if calls else {})
    )


def _bill(response: ev.ModelResponded) -> Json:
    choice = {"index": 0, "finish_reason": response.reply.finish_reason or None, "message": _assistant(response.reply)}
    whole: Json = {"choices": [choice]}
    if usage := response.usage:
        whole["usage"] = {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.output,
            "total_tokens": usage.prompt + usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read},
            "cache_creation_input_tokens": usage.cache_write,
        }
    return {"response": whole, "cost": response.cost or 0.0, "timestamp": response.time}


def _command(action: Action) -> str:
    if action.tool == "bash":
        return str(action.arguments.get("command"))
    return f"{action.tool} {msgspec.json.encode(action.arguments).decode()}"
