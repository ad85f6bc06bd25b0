"""What crosses a run's socket: one JSON object a line.

No event does. The server says how much of the log is durable, and a client reads that from the file. Each request gets
one reply, in order, and only once what it caused is on disk.
"""

import json
from typing import Any

import msgspec
from msgspec import Struct

from runtime.app.config.layers import Layer
from runtime.core.pending import WatchJob, pending
from runtime.core.state import State
from runtime.errors import Failure, InputError, StaleAnswer
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta
from runtime.schemas.updates import Choice, Question

MAX_REQUEST_BYTES = 16_000_000
TOO_LARGE = f"The message is too large for a run's socket: the limit is {MAX_REQUEST_BYTES:,} bytes."
INTERRUPTED = "The user interrupted you, and now lets you go on."
"""The one note that a person can cause."""
ERRORS = {error.__name__: error for error in (StaleAnswer, InputError, Failure)}
USER_INPUTS = (
    ev.UserMessage, ev.UserCommand, ev.UserDelegated, ev.UserContinued, ev.Interrupted, ev.CompactionRequested,
    ev.MessageDropped, ev.MessageQueued, ev.MessageDequeued, ev.JobStopRequested,
)  # fmt: skip
"""An answer must name its question, and settings must be checked, so those have requests of their own."""


class Message(Struct, tag=str.lower, frozen=True, omit_defaults=True):
    """The base of all that is sent."""


class Post(Message, frozen=True):
    """Logs inputs together, but for those whose key is already in the log."""

    inputs: tuple[ev.Input, ...]


class Answer(Message, frozen=True):
    """Answers the question with this `seq`, unless the key is already in the log."""

    question: int
    choice: Choice
    key: str
    by: str = ""


class Configure(Message, frozen=True):
    """Changes settings."""

    layers: list[Layer]


class Describe(Message, frozen=True):
    """Asks for the open question, with the offers and the preview that only the run's process can make."""


class Command(Message, frozen=True):
    """Runs a slash command in the run's process."""

    line: str


class Hold(Message, frozen=True):
    """Keeps a detached run open for as long as this connection lasts."""


class Borrow(Message, frozen=True):
    """Has the run closed, so that the client can take its lock, until `Return` or the connection's end."""


class Return(Message, frozen=True):
    """Has a borrowed run opened again."""


class Close(Message, frozen=True):
    """Has the run closed for good. The connection ends once it is."""


Request = Post | Answer | Configure | Describe | Command | Hold | Borrow | Return | Close


class Progress(Message, frozen=True):
    """The log is durable up to `seq`. The delta, if there is one, came after that event."""

    seq: int
    delta: Delta | None = None


class Reply(Message, frozen=True):
    """The outcome of the oldest request that had none."""

    text: str = ""
    error: str = ""
    """A name in `ERRORS`, if it was refused. `text` says why."""
    question: Question | None = None


def decode_request(line: bytes) -> Request:
    """Returns the request in a client's line. Most runs never have one, so no decoder is built ahead."""
    request: Request = msgspec.json.decode(line, type=Request)
    return request


def decode_server_message(line: bytes) -> Progress | Reply:
    """Returns the message in a server's line."""
    news: Progress | Reply = msgspec.json.decode(line, type=Progress | Reply)
    return news


def encode(message: Message) -> bytes:
    """Returns a message's line."""
    try:
        return msgspec.json.encode(message) + b"\n"
    except UnicodeEncodeError:  # a lone surrogate
        tree: Any = msgspec.to_builtins(message)
        return json.dumps(tree, ensure_ascii=False).encode(errors="replace") + b"\n"


def refusal(error: Failure) -> Reply:
    """Returns the reply that carries an error."""
    return Reply(str(error), next(name for name, kind in ERRORS.items() if isinstance(error, kind)))


def is_idle(state: State) -> bool:
    """Returns whether nothing more will happen without a client. A proposal to finish needs none."""
    waits = state.status or (state.question and state.question.kind != "finish")
    return bool(waits) and all(isinstance(effect, WatchJob) for effect in pending(state))


def require_user_input(event: ev.Input) -> None:
    """Raises `InputError` unless an input is one that a client may post."""
    if not (isinstance(event, USER_INPUTS) or (isinstance(event, ev.Noted) and event.text == INTERRUPTED)):
        raise InputError(f"A {ev.tag(event)} event cannot be posted through a run's socket.")
