"""Reads a file of tasks, and picks among them."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec

from runtime.adapters import disk
from runtime.errors import InputError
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
ARGUMENTS = "repo", "ref", "image"
"""These reach git or a container engine, which must not take one for an option."""
MAX_FIELD_CHARS = 4096
MAX_PROBLEMS = 10
EXAMPLE = '{"id": "fix-1", "task": "Fix the failing test"}'


class Task(msgspec.Struct, frozen=True, omit_defaults=True):
    """One line of a file of tasks."""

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


def read(path: Path) -> tuple[list[Task], list[str]]:
    """Returns a file's tasks and warnings, or raises `InputError` with the lines that cannot be used."""
    tasks: dict[str, Task] = {}
    problems: list[str] = []
    seen: dict[str, int] = {}
    for number, text in enumerate(disk.read_text(path, what="a file of tasks").split("\n"), 1):
        if not text.strip():
            continue
        try:
            values = _object(text)
            task = _task(values, number)
            if (first := tasks.setdefault(task.id, task)) is not task:
                raise InputError(f"the id {line(task.id, 80)!r} is already on line {first.line}.")
        except InputError as error:
            problems.append(f"{path}, line {number}: {error}")
            if len(problems) == MAX_PROBLEMS:
                break
        else:
            seen |= {key: number for key in values if key not in seen}
    if problems:
        raise InputError("\n".join([*problems, "Nothing was started."]))
    if not tasks:
        raise InputError(f"{path} holds no tasks. Each line is one, such as {EXAMPLE}")
    return list(tasks.values()), [
        f"{path}, line {number}: {key!r} is not read. Did you mean {meant!r}?"
        for key, number in seen.items()
        if (meant := _likely_meant(key))
    ]


def select(tasks: list[Task], pattern: str = "", span: str = "") -> list[Task]:
    """Returns the tasks whose id matches `pattern`, cut to the Python slice `span`."""
    try:
        wanted = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--filter {pattern} is no regular expression: {error}.") from None
    if span and not re.fullmatch(r"(-?\d{1,18})?:(-?\d{1,18})?(:(-?[1-9]\d{0,17})?)?", span):
        raise InputError(f"--slice takes START:STOP or START:STOP:STEP, counted from 0, such as 0:10. It got {span}.")
    bounds = [int(bound) if bound else None for bound in span.split(":")]
    if not (chosen := [task for task in tasks if wanted.search(task.id)][slice(*bounds)]):
        raise InputError(f"--filter and --slice leave none of the {len(tasks):,} tasks.")
    return chosen


def _object(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{error}. Each line is one JSON object, such as {EXAMPLE}") from None


def _task(values: dict[str, Any], number: int) -> Task:
    fields = {name: _field(values, keys) for name, keys in NAMES.items()}
    for name, text in fields.items():
        if name in ("id", "task") and not text:
            raise InputError(f"it has no {' or '.join(map(repr, NAMES[name]))}.")
        if name not in ("task", "check") and (len(text) > MAX_FIELD_CHARS or re.search(r"[\x00-\x1f\x7f]", text)):
            raise InputError(f"its {name} must be one line of at most {MAX_FIELD_CHARS:,} characters.")
        if name in ARGUMENTS and text.startswith("-"):
            raise InputError(f"its {name} cannot start with a dash.")
    task = Task(**fields, instance=values.get("instance_id") is not None, line=number)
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


def _likely_meant(key: str) -> str:
    """Returns the known key that `key` may be a typo of. Data sets hold many other keys, which get no warning."""
    known = [name for keys in NAMES.values() for name in keys]
    return "" if key in known else "".join(get_close_matches(key.strip().lower(), known, 1, 0.8))
