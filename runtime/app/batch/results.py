"""A batch's output folder. Its files are a view of the logs, so a line that a crash has lost is made again."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from runtime.adapters import disk
from runtime.adapters.logs.codec import UNREADABLE
from runtime.app.batch.jobs import BatchJob, key_of
from runtime.core.state import State
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev
from runtime.view.wording import describe

RESULTS, PREDICTIONS, PATCHES, ID = "results.jsonl", "preds.jsonl", "patches", "batch-id"
ENDED = "done", "limit", "failed"
GOES_ON = "It goes on in the cluster."
OUTAGES = "transient", "rate_limit", "fatal"
"""A run that failed after such a failure of its provider's says nothing about the agent."""
MISTAKES = "answers", "format", "stuck"
"""The limits on the model's mistakes, whose counts start again when a run is resumed."""


class TaskResult(msgspec.Struct, frozen=True, omit_defaults=True):
    """A job's line in `results.jsonl`."""

    id: str
    run: str | None
    """None if it never started."""
    status: ev.Status
    steps: int
    cost: float | None
    reason: str = ""
    answer: str = ""
    waits_for: str = ""
    """`approval`, or the answer to a `question`."""
    limit: str = ""
    model: str = ""
    cwd: str = ""
    patch: str | None = None
    """It is kept in `patch_file`, and in the predictions."""
    patch_file: str = ""
    question: int = 0
    """The `seq` of the question that it waits on."""
    variant: str = ""
    try_: int = msgspec.field(default=1, name="try")
    score: float | None = None
    score_note: str = ""
    """The scorer's last line, or why there is no score."""
    scorer: str = ""
    """A digest of the scorer and of the task's keys, so that a change to either is scored again."""
    gave_up: bool = False
    """The run ended by the agent's own failure, such as a refusal. Resuming it would be a second try."""
    outdated: bool = False
    """Its task, its variant or the scorer has changed since, in a command that did not include it."""

    @property
    def key(self) -> str:
        """The key of its job."""
        return key_of(self.id, self.variant, self.try_)

    @property
    def has_ended(self) -> bool:
        """Whether its run came to an end of its own, and not at a limit of the whole batch."""
        return bool(self.run) and self.status in ENDED and self.limit != "shared"

    @classmethod
    def of(cls, job: BatchJob, state: State) -> Self:
        """Returns the result of a job whose run is in this state."""
        question = state.question if state.status == "waiting" else None
        item = question and state.action(question.action)
        return cls(
            job.task.id, job.run, state.status or "interrupted", state.step, state.spend.total,
            describe(item.action) if item and item.stage == "proposed" else state.reason,
            state.answer or "", question.kind if question else "", state.limit.limit if state.limit else "",
            state.config.model.model_name, "" if job.inside else state.config.environment.cwd,
            question=question.seq if question else 0, variant=job.variant, try_=job.try_, gave_up=gave_up(state),
        )  # fmt: skip

    @classmethod
    def unstarted(cls, job: BatchJob, status: ev.Status, reason: str = "") -> Self:
        """Returns the result of a job that has no run."""
        return cls(job.task.id, None, status, 0, 0.0, reason, variant=job.variant, try_=job.try_)


def met_outage(state: State) -> bool:
    """Returns whether the provider failed a run's last request."""
    return bool(state.failures) and state.failures[-1].event.kind in OUTAGES


def gave_up(state: State) -> bool:
    """Returns whether a run has ended by the agent's own failure."""
    if state.status == "limit":
        return state.limit is not None and state.limit.limit in MISTAKES
    return state.status == "failed" and not met_outage(state)


class Prediction(msgspec.Struct, frozen=True):
    """A line of `preds.jsonl`, in SWE-bench's format."""

    instance_id: str
    model_name_or_path: str
    model_patch: str


class LineFile:
    """A file of JSON Lines with one line for each key. Only the place of each is held in memory."""

    def __init__(self, path: Path, key_in: Callable[[bytes], str]) -> None:
        """Finds the lines that are there. One for which `key_in` raises is dropped at the next `rewrite`."""
        self.path, offset = path, 0
        self.offsets: dict[str, int] = {}
        for line in lines_of(path):
            with suppress(*UNREADABLE):
                self.offsets[key_in(line)] = offset
            offset += len(line)

    def read(self, key: str) -> Any:
        """Returns the value on a key's line."""
        with self.path.open("rb") as file:
            file.seek(self.offsets[key])
            return json.loads(file.readline())

    def append(self, key: str, value: object) -> None:
        """Adds a line. It is in ASCII, since SWE-bench's loader reads in the locale's encoding."""
        with _writing(self.path), open(self.path, "ab", opener=partial(os.open, mode=0o600)) as file:
            offset = file.tell()
            file.write(json.dumps(msgspec.to_builtins(value)).encode() + b"\n")
            file.flush()
            self.offsets[key] = offset

    def rewrite(self, order: Iterable[str] = ()) -> None:
        """Rewrites the file with the lines that it still has, those of the keys in `order` first."""
        moved: dict[str, int] = {}

        def lines() -> Iterator[bytes]:
            offset = 0
            for key in chain(order, self.offsets):
                if key in self.offsets and key not in moved:
                    old.seek(self.offsets[key])
                    line = old.readline().rstrip() + b"\n"
                    moved[key], offset = offset, offset + len(line)
                    yield line

        if self.path.exists():
            with _writing(self.path), self.path.open("rb") as old:
                disk.write_private(self.path, lines())
        self.offsets = moved


class Results:
    """The results, predictions and patches. At every moment, each file has at most one line for a job."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lines: dict[str, TaskResult] = {}
        """Each job's result, by its key."""
        self._results = LineFile(folder / RESULTS, self._take)
        self._predictions: dict[tuple[str, int], LineFile] = {}

    @property
    def prediction_files(self) -> list[Path]:
        """The files that hold the predictions of the jobs that it has been asked about."""
        return [file.path for file in self._predictions.values() if file.offsets]

    def lacks_prediction(self, job: BatchJob) -> bool:
        """Returns whether a job is a SWE-bench instance with no prediction."""
        return job.task.instance and job.task.id not in self._predictions_of(job).offsets

    def withdraw(self, jobs: Iterable[BatchJob]) -> None:
        """Removes the lines of jobs that are about to get new ones."""
        for job in jobs:
            self.lines.pop(job.key, None)
            self._results.offsets.pop(job.key, None)
            if job.task.instance:
                self._predictions_of(job).offsets.pop(job.task.id, None)
        with _writing(self._results.path):
            self._results.path.touch(0o600)  # a sandbox must restart to hide a file that comes later
        self.rewrite()

    def outdate(self, keys: Sequence[str]) -> None:
        """Marks these results as outdated."""
        if keys := [key for key in keys if not self.lines[key].outdated]:
            self._results.rewrite()  # a crash may have left half a line at its end
            for key in keys:
                self.lines[key] = replace(self.lines[key], outdated=True)
                self._results.append(key, self._results.read(key) | {"outdated": True})
            self._results.rewrite()

    def add(self, job: BatchJob, result: TaskResult, other_keys: Mapping[str, Any]) -> dict[str, Any]:
        """Stores a job's result, and returns its line. That is written last, so it implies that the rest is there."""
        if result.patch is not None and job.task.instance:
            self._predictions_of(job).append(result.id, Prediction(result.id, result.model, result.patch))
        with _writing(patch := self.folder / PATCHES / f"{job.name}.patch"):
            if result.patch:
                disk.write_private(patch, result.patch.encode())
            else:
                patch.unlink(missing_ok=True)
        result = replace(result, patch=None, patch_file=str(patch) if result.patch else "")
        line: dict[str, Any] = msgspec.to_builtins(result) | {"try": result.try_}
        for key, value in other_keys.items():
            name = key
            while name in TaskResult.__struct_encode_fields__ or (name != key and name in other_keys):
                name = f"task_{name}"
            line[name] = value
        self._results.append(job.key, line)
        self.lines[job.key] = result
        return line

    def rewrite(self, order: Sequence[BatchJob] = ()) -> None:
        """Rewrites the files, with the lines of the jobs in `order` first."""
        for file in self._predictions.values():
            file.rewrite(job.task.id for job in order)
        self._results.rewrite(job.key for job in order)

    def _take(self, line: bytes) -> str:
        result = msgspec.json.decode(line, type=TaskResult)
        self.lines[result.key] = result
        return result.key

    def _predictions_of(self, job: BatchJob) -> LineFile:
        """Returns the file of a job's variant and try, since SWE-bench takes one line for each instance."""
        if (which := (job.variant, job.try_)) not in self._predictions:
            name = PREDICTIONS if which == ("", 1) else f"preds.{job.variant or 'try'}.{job.try_}.jsonl"
            self._predictions[which] = LineFile(
                self.folder / name, lambda line: msgspec.json.decode(line, type=Prediction).instance_id
            )
        return self._predictions[which]


@contextmanager
def locked_output(folder: Path, busy: str = "") -> Iterator[tuple[str, Results]]:
    """Locks the folder for this process, and yields the batch's id and results. Each run's id starts with that id.

    `busy` replaces the message for a folder that another process has locked.
    """
    if not os.path.exists(folder / ID) and any(os.path.exists(folder / name) for name in (RESULTS, PREDICTIONS)):
        raise InputError(f"{folder} holds results that are not from `runtime batch`. Choose another folder with -o.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = open(folder / ID, "a+b", buffering=0)  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot use {folder} for the output: {error.strerror}. Choose another with -o.") from None
    with file:
        if not disk.try_lock(file):
            raise InputError(busy or f"Another batch is running in {folder}. Wait for it, or choose another -o.")
        if not file.tell():
            with _writing(folder / ID):
                file.write(os.urandom(4).hex().encode() + b"\n")
                disk.sync(file.fileno())
                disk.sync_folder(folder)
        if not re.fullmatch(r"[0-9a-f]{8}", batch := disk.read_text(folder / ID).strip()):
            raise InputError(f"{folder / ID} is damaged. It holds the first 8 characters of the batch's run ids.")
        yield batch, Results(folder)


def lines_of(path: Path) -> Iterator[bytes]:
    """Yields the lines of one of the folder's files, if it is there."""
    try:
        with suppress(FileNotFoundError), path.open("rb") as file:
            yield from file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"Cannot write {path}: {error.strerror}. Once that is fixed, run the same command.") from None
