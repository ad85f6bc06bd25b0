"""What a scorer is given and gives, and the scorer that is a Python function."""

import inspect
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import anyio

from runtime.app.archive import Archive, Recording
from runtime.app.batch.fingerprints import code_digest
from runtime.app.batch.results import TaskResult
from runtime.errors import Failure

LOST = object()


@dataclass(frozen=True)
class Trial:
    """One ended run of a task, as a scorer sees it."""

    task: dict[str, Any]
    """All of the task's keys."""
    result: TaskResult
    recording: Recording
    workspace: Path | None
    """A throwaway copy of the run's files. None if they are inside an image, or the agent is bare."""
    output: Any = None
    """The answer as the agent's output type. None if the run did not finish."""
    _deps: Any = None

    @property
    def deps(self) -> Any:
        """The dependencies that the run's tools worked on."""
        if self._deps is LOST:
            raise Failure("The run began in an earlier call, and its own deps ended with that. Use another folder.")
        return self._deps

    @property
    def answer(self) -> str:
        """The model's final answer, or nothing if the run did not finish."""
        return self.result.answer


class Score(NamedTuple):
    """A trial's score, and the scorer's word on it."""

    value: float
    note: str = ""


class Scorer(Protocol):
    """Judges trials."""

    files: Sequence[Path]
    """Its own files and folders, which the model must not see."""
    digest: str
    """It changes when the scorer does."""
    variables: set[str]
    """The variables for a task's keys that it reads."""

    async def __call__(self, trial: Trial, archive: Archive, hidden: Sequence[str]) -> Score:
        """Returns the score. If it raises, the trial has none. The model's code must not read what is `hidden`."""


ScoreFunction = Callable[[Trial], float | Awaitable[float]]


class FunctionScorer:
    """The scorer that calls a function, in a thread unless it is async. A failed `assert` is a score of 0."""

    def __init__(self, function: ScoreFunction) -> None:
        self._function = function
        self.files: Sequence[Path] = ()
        self.variables: set[str] = set()
        with suppress(TypeError):  # it is an object
            path = Path(inspect.getsourcefile(inspect.unwrap(function)) or "").resolve()
            self.files = [path] if path.is_file() else []
        self.digest = code_digest(function)

    async def __call__(self, trial: Trial, archive: Archive, hidden: Sequence[str]) -> Score:
        """Returns what the function makes of the trial."""
        try:
            value: Any = await anyio.to_thread.run_sync(self._function, trial)
            if inspect.isawaitable(value):
                value = await value
        except AssertionError as error:
            return Score(0.0, str(error))

        if not (hasattr(value, "__float__") and math.isfinite(value)):
            raise Failure(f"A scorer returns True, False or a finite number, not {value!r:.80}.")
        return Score(float(value))
