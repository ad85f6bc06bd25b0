"""A run as a trajectory, which mini-swe-agent's inspector opens."""

import base64
import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from runtime import __version__
from runtime.adapters.secrets.scrubber import Scrubber
from runtime.app.archive import Archive, Recording
from runtime.app.export.mini.shapes import FORMAT, Origin
from runtime.core import patch, prompts
from runtime.core.fold import state_of, walk
from runtime.core.state import OpenAction, State
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Outcome
from runtime.schemas.messages import Message, Reply

LIMIT_STATUSES = {"time": "TimeExceeded", "format": "RepeatedFormatError"}
SAVED_SETTINGS = {
    "agent": (
        "system_template", "instance_template", "step_limit", "cost_limit", "wall_time_limit_seconds",
        "max_consecutive_format_errors", "mode", "confirm_exit",
    ),
    "model": ("model_name", "model_kwargs", "observation_template", "format_error_template"),
    "environment": ("env", "timeout", "image"),
}  # fmt: skip
Json = dict[str, Any]


async def export(recording: Recording, archive: Archive) -> bytes:
    """Returns the run as a trajectory's JSON, with secrets masked."""
    events = recording.events
    state = state_of(events)
    origin = _origin(events[0]) if state.foreign else Origin()
    messages = list(Conversation(events, origin, await _images(events, archive)).messages())
    status = _exit_status(state)
    info: Json = {
        "model_stats": {"instance_cost": state.spend.cost, "api_calls": state.step + (status == "ModelError")},
        "config": origin.info.get("config") or _config(state),
        "exit_status": status,
    }
    # Until it is cut or resumed, an import says of its end what its file did.
    after = events[origin.events - 1 :]
    resumed = not origin.events or any(type(event) is not ev.RunForked for event in after[1:])
    if after and type(after[0]) is ev.RunStopped and not resumed:
        info, last = info | origin.info, origin.exit
    else:
        info, last = info | {"runtime_version": __version__}, None
    extra = {"exit_status": info["exit_status"] or status, "submission": ""}
    if last or status:
        messages.append(last or {"role": "exit", "content": state.reason, "extra": extra})

    document = {"info": info, "messages": messages, "trajectory_format": FORMAT, **origin.rest}
    # A mask is a guess. It must change neither what came from a trajectory, nor a patch that a command submits.
    scrub, submission = Scrubber(state.setup, homes=False), state.finish.answer if state.finish else ""
    if resumed:
        document = scrub(document)
        submission = submission if state.config.agent.submit_marker else scrub(submission)
    submission = document["info"]["submission"] = submission if status == "Submitted" else ""
    if submission or status == "Submitted":
        document["messages"][-1] |= {"content": submission, "extra": extra | {"submission": submission}}
    return scrub.secrets.mask(json.dumps(document, indent=2).encode()) + b"\n"


def _origin(first: ev.Event) -> Origin:
    try:
        return msgspec.convert(getattr(first, "origin", {}), Origin, str_keys=True)
    except msgspec.ValidationError as error:
        raise InputError(f"The log's first event has an `origin` that no import wrote: {error}.") from None


def _exit_status(state: State) -> str:
    """Returns mini-swe-agent's name for how the run ended, or an empty string if it has not."""
    match state.status:
        case "done":
            return "Submitted"
        case "limit":
            return LIMIT_STATUSES.get(state.limit.limit if state.limit else "", "LimitsExceeded")
        case "failed":
            return "ModelError" if state.failures else "RuntimeError"
    return ""


def _config(state: State) -> Json:
    config = patch.tree(state.config)
    saved = {table: {key: config[table][key] for key in keys} for table, keys in SAVED_SETTINGS.items()}
    saved["environment"]["cwd"] = state.setup.workspace
    if state.config.model.dialect == "text":
        saved["model"]["action_regex"] = state.config.model.action_regex
    return saved


async def _images(events: Sequence[ev.Event], archive: Archive) -> dict[str, str]:
    holders = [e.outcome if type(e) is ev.ActionFinished else e for e in events]
    urls = {}
    for image in {image for holder in holders for image in getattr(holder, "images", ())}:
        if content := await archive.blobs.get(image.blob):
            urls[image.blob] = f"data:{image.media_type};base64,{base64.b64encode(content).decode()}"
    return urls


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
    return _assistant(replace(response.reply, calls=tuple(calls))) | {
        "extra": {"actions": actions, **_response_fields(response)}
    }


def _rejection(response: ev.ModelResponded, text: str) -> Json:
    return {"role": "user", "content": text, "extra": {"interrupt_type": "FormatError", **_response_fields(response)}}


def _assistant(reply: Reply) -> Json:
    calls = [
        {**call.opaque, "id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reply.calls
    ]
    message = reply.opaque | {"role": "assistant", "content": reply.text}
    if reply.thinking:
        message["reasoning_content"] = reply.thinking
    if calls:
        message["tool_calls"] = calls
    return message


def _response_fields(response: ev.ModelResponded) -> Json:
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
