"""A batch's output folder. Its files are a view of the logs, so a line that a crash has lost is made again."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import msgspec
from msgspec.structs import replace

from runtime.adapters import disk
from runtime.app.batch.jobs import BatchJob
from runtime.core.state import State
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev
from runtime.view.wording import describe

RESULTS, PREDICTIONS, ID = "results.jsonl", "preds.jsonl", "batch-id"
Line = TypeVar("Line")


class TaskResult(msgspec.Struct, frozen=True, omit_defaults=True):
    """A task's line in `results.jsonl`."""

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
    """It is kept in the predictions alone."""
    question: int = 0
    """The `seq` of the question that it waits on."""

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
            question=question.seq if question else 0,
        )  # fmt: skip

    @classmethod
    def unstarted(cls, job: BatchJob, status: ev.Status, reason: str = "") -> Self:
        """Returns the result of a job that has no run."""
        return cls(job.task.id, None, status, 0, 0.0, reason)


class Prediction(msgspec.Struct, frozen=True):
    """A line of `preds.jsonl`, in SWE-bench's format."""

    instance_id: str
    model_name_or_path: str
    model_patch: str


class Results:
    """The results and predictions files. At every moment, each has at most one line for a task."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lines = {line.id: line for line in _read(folder / RESULTS, TaskResult)}
        self.predictions = {line.instance_id: line for line in _read(folder / PREDICTIONS, Prediction)}

    def withdraw(self, ids: Iterable[str]) -> None:
        """Removes the lines of tasks that are about to get new ones."""
        for id in ids:
            self.lines.pop(id, None)
            self.predictions.pop(id, None)
        self.rewrite()

    def add(self, result: TaskResult) -> None:
        """Appends a task's lines. The prediction is written first, so a result implies that it is there."""
        if result.patch is not None:
            self.predictions[result.id] = Prediction(result.id, result.model, result.patch)
            self._append(PREDICTIONS, self.predictions[result.id])
        self.lines[result.id] = replace(result, patch=None)
        self._append(RESULTS, self.lines[result.id])

    def rewrite(self, order: Sequence[str] = ()) -> None:
        """Rewrites both files, with the lines of the ids in `order` first."""
        for name, lines in (PREDICTIONS, self.predictions), (RESULTS, self.lines):
            if lines or (self.folder / name).exists():
                ordered = [lines[id] for id in dict.fromkeys([*order, *lines]) if id in lines]
                with _writing(self.folder / name):
                    disk.write_private(self.folder / name, b"".join(map(_encoded, ordered)))

    def _append(self, name: str, line: object) -> None:
        with _writing(path := self.folder / name), open(path, "ab", opener=partial(os.open, mode=0o600)) as file:
            file.write(_encoded(line))


@contextmanager
def held(folder: Path) -> Iterator[tuple[str, Results]]:
    """Locks the folder for this process, and yields the batch's id and results. Each run's id starts with that id."""
    if not os.path.exists(folder / ID) and any(os.path.exists(folder / name) for name in (RESULTS, PREDICTIONS)):
        raise InputError(f"{folder} holds results that are not from `runtime batch`. Choose another folder with -o.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = open(folder / ID, "a+b", buffering=0)  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot use {folder} for the output: {error.strerror}. Choose another with -o.") from None
    with file:
        if not disk.try_lock(file):
            raise InputError(f"Another batch is running in {folder}. Wait for it, or choose another -o.")
        if not file.tell():
            with _writing(folder / ID):
                file.write(os.urandom(4).hex().encode() + b"\n")
                os.fsync(file.fileno())
                disk.sync_folder(folder)
        if not re.fullmatch(r"[0-9a-f]{8}", batch := disk.read_text(folder / ID).strip()):
            raise InputError(f"{folder / ID} is damaged. It holds the first 8 characters of the batch's run ids.")
        yield batch, Results(folder)


def _read(path: Path, kind: type[Line]) -> Iterator[Line]:
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError, msgspec.DecodeError):
            yield msgspec.json.decode(line, type=kind)


def _encoded(line: object) -> bytes:
    """Encodes a line in ASCII, since SWE-bench's loader reads in the locale's encoding."""
    return json.dumps(msgspec.to_builtins(line)).encode() + b"\n"


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"Cannot write {path}: {error.strerror}. Once that is fixed, run the same command.") from None
