"""What the engine needs from the world."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from runtime.core.history import History
from runtime.core.past import Past
from runtime.core.state import OpenAction, SnapshotDue, State
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts, Outcome, Verdict
from runtime.schemas.hooks import HookAnswer
from runtime.schemas.messages import Completion, Delta, Request, Spend

Emit = Callable[[Delta], None]


class Log(Protocol):
    """One run's log, held for writing."""

    repaired: str
    """What had to be set aside to open it, in words for a person; or nothing."""

    def append(self, event: ev.Event) -> None:
        """Buffers the event until the next `sync`."""

    async def sync(self) -> None:
        """Makes what was appended durable, or raises `Failure`."""

    async def close(self) -> None:
        """Gives the run up, for another writer to take."""


class Store(Protocol):
    """Where logs are kept."""

    async def create(self, run: str, events: Sequence[ev.Event]) -> None:
        """Makes a log of these events, whole or not at all, or raises `RunExists`."""

    async def open(self, run: str) -> tuple[Log, list[ev.Event]]:
        """Takes the run for writing, or raises `RunLocked` if another writer has it."""

    async def read(self, run: str, upto: int | None = None) -> list[ev.Event]:
        """Returns the events up to `upto`. It takes no lock and repairs nothing."""

    def tail(self, run: str) -> Callable[[], Awaitable[list[ev.Event]]]:
        """Returns a function that gives the events that it has not given before."""

    async def runs(self) -> list[str]:
        """Returns the ids, the most recently written first."""

    async def has(self, run: str) -> bool:
        """Whether there is such a run."""

    async def has_writer(self, run: str) -> bool:
        """Whether a process has the run open."""

    async def remove(self, run: str) -> None:
        """Deletes the run's log."""


class Blobs(Protocol):
    """Large payloads, by the hash of their content."""

    async def put(self, content: bytes) -> str:
        """Stores the content, and returns its SHA-256."""

    async def get(self, digest: str) -> bytes | None:
        """Returns the content, or None if it is missing."""

    async def remove(self, digest: str) -> None:
        """Deletes the content, if it is there."""


class Stores(Protocol):
    """The stores that a tool can reach."""

    @property
    def store(self) -> Store:
        """The runs' logs."""

    @property
    def blobs(self) -> Blobs:
        """Their images and long outputs."""


class ModelError(Exception):
    """A failed attempt. Whether to try again is the core's decision, never an adapter's."""

    uncounted, window, quirk = 0.0, 0, ""
    """As in the `ModelFailed` that reports it."""

    def __init__(self, kind: ev.FailureKind, message: str, retry_after: float | None = None, billed: bool = False):
        super().__init__(message)
        self.kind, self.retry_after, self.billed = kind, retry_after, billed


class Models(Protocol):
    """The port to the language models."""

    async def complete(self, request: Request, state: State, emit: Emit) -> Completion:
        """Makes one attempt, or raises `ModelError`."""


@dataclass(frozen=True)
class Pause:
    """What a resumable tool returns to pause. It is called again with the answer."""

    text: str
    approval: bool = False
    child: str = ""
    about: int = 0
    spend: Spend | None = None
    subject: Action | None = None
    verdict: Verdict | None = None
    memo: dict[str, Any] = field(default_factory=dict)
    plan: bool = False
    choices: tuple[str, ...] = ()


class Tools(Protocol):
    """The port to the tools.

    `perform` and `watch` return even when they are cancelled, once their work has stopped, with what came of it.
    """

    async def observe(self, action: Action, state: State) -> Facts:
        """Gathers the facts for an action's verdict."""

    async def perform(
        self, item: OpenAction, state: State, files: dict[str, str], past: Past, emit: Emit
    ) -> Outcome | Pause:
        """Carries out an action."""

    async def watch(self, job: int) -> ev.JobExited:
        """Waits for a background job's exit."""


class Snapshots(Protocol):
    """The port to the workspace's history."""

    async def take(self, due: SnapshotDue, state: State, files: dict[str, str]) -> ev.SnapshotTaken:
        """Takes the snapshot that is due.

        `files` are those that the model has read or written. A failure is in the event, not raised.
        """


class HookRunner(Protocol):
    """The port to the user's hooks."""

    async def run_hooks(self, call: ev.HooksCalled, state: State, history: History) -> HookAnswer:
        """Runs the hooks of a call, and merges their answers. A failure is in the answer, not raised."""


@dataclass(frozen=True)
class Ports:
    """All that one engine is wired to."""

    log: Log
    models: Models
    tools: Tools
    snapshots: Snapshots
    hooks: HookRunner
    clock: Callable[[], float]
    sanitize: Callable[[ev.Event], ev.Event]
    """Returns an event as it will read back from the log: valid Unicode, with secrets masked."""
