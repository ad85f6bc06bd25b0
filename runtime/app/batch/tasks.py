"""Checks tasks, keeps them on disk until each is needed, and picks among them."""

import hashlib
import re
import sqlite3
from array import array
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from runtime.app.batch.entries import Entry, entries, place
from runtime.core.patch import too_deep
from runtime.errors import Failure, InputError
from runtime.view.wording import line

NAMES = {
    "id": ("id", "instance_id"),
    "task": ("task", "problem_statement"),
    "cwd": ("cwd",),
    "repo": ("repo",),
    "ref": ("ref", "base_commit"),
    "image": ("image", "image_name", "docker_image"),
    "workdir": ("workdir",),
    "check": ("check",),
}
"""Each field's keys: ours, then those of SWE-bench and its kin."""
KNOWN = [name for keys in NAMES.values() for name in keys]
ARGUMENTS = "repo", "ref", "image"
"""These reach git or a container engine, which must not take one for an option."""
MAX_FIELD_CHARS = 4096
MAX_PROBLEMS, MAX_DEPTH, MAX_KEYS_CHECKED = 10, 200, 1000
MAX_RUNS = 500_000
"""Each takes about 1.3 kB of memory."""
EXAMPLE = '{"id": "fix-1", "task": "Fix the failing test"}'


class Task(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a run needs of one entry in a file of tasks."""

    id: str
    task: str
    cwd: str = ""
    repo: str = ""
    ref: str = ""
    image: str = ""
    workdir: str = ""
    check: str = ""
    instance: bool = False
    """It is a SWE-bench instance, so it gets a prediction."""
    line: int = 0
    item: int = 0
    stored: str = ""
    """Its digest, while its `task` and `check` are left in a `TaskSet`."""

    @property
    def place(self) -> str:
        """Where it is in its file."""
        return place(self.line, self.item)

    @property
    def digest(self) -> str:
        """What identifies it, wherever it is in its file. The model sees no other key, so none counts."""
        return self.stored or hashlib.sha256(msgspec.json.encode(replace(self, line=0, item=0))).hexdigest()[:12]


class TaskSet:
    """Checked tasks, in a temporary database, since they may not fit in memory. Close it after use."""

    def __init__(self, source: str, found: Iterable[Entry]) -> None:
        """Takes in the entries, or raises `InputError` with those that cannot be used."""
        self.path: Path | None = None
        self._source = source
        self._other_keys: dict[str, str] = {}
        self._table = sqlite3.connect("")
        try:
            self._table.execute("create table tasks (id text unique, task blob, entry text)")
            self._fill(found)
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.Error):
                raise Failure(f"Cannot keep the tasks in a temporary file: {error}. TMPDIR names its folder.") from None
            raise

    @classmethod
    def read(cls, path: Path) -> Self:
        """Returns the tasks of a file."""
        tasks = cls(str(path), entries(path))
        tasks.path = path
        return tasks

    @property
    def has_other_keys(self) -> bool:
        """Whether any task has a key that is not read."""
        return bool(self._other_keys)

    @property
    def warnings(self) -> list[str]:
        """A line for each key that may be a typo. Data sets hold many other keys, which get none."""
        return [
            f"{self._source}, {where}: {key!r} is not read. Did you mean {meant!r}?"
            for key, where in self._other_keys.items()
            for meant in get_close_matches(key.strip().lower(), KNOWN, 1, 0.8)
        ]

    def select(self, pattern: str = "", span: str = "") -> list[Task]:
        """Returns the tasks whose id matches `pattern`, cut to the Python slice `span`. `load` gives each its text."""
        try:
            wanted = re.compile(pattern)
        except re.error as error:
            raise InputError(f"--filter {pattern} is no regular expression: {error}.") from None
        if span and not re.fullmatch(r"(-?\d{1,18})?:(-?\d{1,18})?(:(-?[1-9]\d{0,17})?)?", span):
            raise InputError(
                f"--slice takes START:STOP or START:STOP:STEP, counted from 0, such as 0:10. It got {span}."
            )
        bounds = [int(bound) if bound else None for bound in span.split(":")]
        ids = self._table.execute("select rowid, id from tasks order by rowid")
        if not (rows := array("I", (row for row, id in ids if wanted.search(id)))[slice(*bounds)]):
            raise InputError(f"--filter and --slice leave none of the {self._table.total_changes:,} tasks.")
        require_few_enough(len(rows))
        return [self._stored("rowid", row) for row in rows]

    def find(self, id: str) -> Task | None:
        """Returns the task with this id, selected or not."""
        is_there = self._table.execute("select 1 from tasks where id = ?", [id]).fetchone()
        return self._stored("id", id) if is_there else None

    def load(self, task: Task) -> Task:
        """Returns a selected task with its text."""
        return _task(self.values(task), task.line, task.item)

    def values(self, task: Task) -> dict[str, Any]:
        """Returns all of a task's keys, as they were written."""
        return _object(self._table.execute("select entry from tasks where id = ?", [task.id]).fetchone()[0])

    def other_keys(self, task: Task) -> dict[str, Any]:
        """Returns the keys of a task that are not read."""
        values = self.values(task) if self.has_other_keys else {}
        return {key: value for key, value in values.items() if key not in KNOWN}

    def close(self) -> None:
        """Deletes the database."""
        self._table.close()

    def _stored(self, column: str, value: object) -> Task:
        [(task,)] = self._table.execute(f"select task from tasks where {column} = ?", [value])
        return msgspec.json.decode(task, type=Task)

    def _fill(self, found: Iterable[Entry]) -> None:
        problems = []
        for entry in found:
            try:
                self._add(entry)
            except InputError as error:
                problems.append(f"{self._source}, {place(entry.line, entry.item)}: {error}")
                if len(problems) == MAX_PROBLEMS:
                    break
        if problems:
            raise InputError("\n".join([*problems, "Nothing was started."]))
        if not self._table.total_changes:
            raise InputError(f"{self._source} holds no tasks. Each line is one, such as {EXAMPLE}")

    def _add(self, entry: Entry) -> None:
        values = _object(entry.text)
        if entry.text.count("[") + entry.text.count("{") > MAX_DEPTH and too_deep(values, MAX_DEPTH):
            raise InputError(f"it is nested too deeply: the limit is {MAX_DEPTH} levels.")
        task = _task(values, entry.line, entry.item)
        stored = msgspec.json.encode(replace(task, task="", check="", stored=task.digest))
        try:
            self._table.execute("insert into tasks values (?, ?, ?)", [task.id, stored, entry.text])
        except sqlite3.IntegrityError:
            first = self._stored("id", task.id)
            raise InputError(f"the id {line(task.id, 80)!r} is already on {first.place}.") from None
        for key in values:
            if key not in KNOWN and len(self._other_keys) < MAX_KEYS_CHECKED:
                self._other_keys.setdefault(key[:80], task.place)


def require_few_enough(runs: int) -> None:
    """Raises `InputError` for more runs than one command can track."""
    if runs > MAX_RUNS:
        raise InputError(f"That makes {runs:,} runs, and one command takes {MAX_RUNS:,}. Take them in parts: --slice")


def _object(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{error}. Each task is one JSON object, such as {EXAMPLE}") from None


def _task(values: dict[str, Any], number: int, item: int) -> Task:
    fields = {name: _field(values, keys) for name, keys in NAMES.items()}
    for name, text in fields.items():
        if name in ("id", "task") and not text:
            raise InputError(f"it has no {' or '.join(map(repr, NAMES[name]))}.")
        if name not in ("task", "check") and (len(text) > MAX_FIELD_CHARS or re.search(r"[\x00-\x1f\x7f]", text)):
            raise InputError(f"its {name} must be one line of at most {MAX_FIELD_CHARS:,} characters.")
        if name in ARGUMENTS and text.startswith("-"):
            raise InputError(f"its {name} cannot start with a dash.")
    task = Task(**fields, instance=values.get("instance_id") is not None, line=number, item=item)
    if task.cwd and (task.repo or task.workdir):
        raise InputError(f"it has both cwd and {'repo' if task.repo else 'workdir'}. A task has one workspace.")
    if task.ref and not (task.repo or task.instance):
        raise InputError("it has a ref, but no repo to check that out from.")
    if re.search(r"^\+|[:*\s]", task.ref):
        raise InputError(f"its ref must name a branch, a tag or a commit, and {line(task.ref, 80)!r} cannot.")
    return task


def _field(values: dict[str, Any], keys: tuple[str, ...]) -> str:
    """Returns the value of the first key that has one. A null or a blank is no value, as tables export them."""
    for key in keys:
        value = values.get(key)
        if keys[0] == "id" and type(value) is int:
            return str(value)
        if value is not None and not isinstance(value, str):
            raise InputError(f"its {key} must be a string, not {line(msgspec.json.encode(value).decode(), 40)}.")
        if value and value.strip():
            return value if keys[0] == "task" else value.strip()
    return ""
