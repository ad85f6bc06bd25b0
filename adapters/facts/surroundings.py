"""Looks at the workspace once, for the model's first request: the branch, the dirty files and the top of the tree."""

import posixpath
import shlex
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import anyio
import msgspec

from runtime.adapters.environments.protocol import Environment, run_own
from runtime.core.policies.rules import matches_path
from runtime.schemas.config import Config, Surroundings

HOST_SECONDS = 0.25
"""A repository whose status takes longer starts without it."""
REMOTE_SECONDS = 2
MAX_OUTPUT_BYTES = 200_000
MAX_NAME_CHARS = 80
TOP_BYTES, DIRTY_BYTES = 450, 350

# Each record ends in a NUL. A repository may have come with settings that make `git status` run a program: a monitor,
# a filter, a hook on writing the index, a submodule's own, or a fetch. Each is turned off.
SCRIPT = r"""
exec 2>/dev/null
cd {workspace} || exit
for name in * .[!.]*; do
    if [ -d "$name" ]; then printf 'T%s/\0' "$name"; elif [ -e "$name" ]; then printf 'T%s\0' "$name"; fi
done
prefix=$(git rev-parse --show-prefix) || exit
printf 'B%s\0P%s\0' "$(git symbolic-ref --short -q HEAD || echo HEAD)" "$prefix"
set -f; IFS='
'
for key in $(git config --name-only --get-regexp '^filter\.'); do
    case $key in *=*) exit;; esac
    set -- "$@" -c "$key="
done
GIT_ALLOW_PROTOCOL= exec git "$@" -c core.fsmonitor= --no-optional-locks \
    status --porcelain -z --no-renames --ignore-submodules=all --untracked-files=normal -- .
"""

Report = tuple[bytes, bool]
"""The script's output, and whether it ran to its end."""


@contextmanager
def surveying(
    environment: Environment, config: Config, environ: dict[str, str] | None
) -> Iterator[Callable[[], Awaitable[Surroundings]]]:
    """Yields a function that returns the surroundings.

    Given the user's variables, the look begins at once on this machine, beside the rest of the start-up. Without
    them it goes through the environment.
    """
    script = SCRIPT.format(workspace=shlex.quote(environment.workspace))
    report: Callable[[], Awaitable[Report]] = partial(_through, environment, script)

    async def surroundings() -> Surroundings:
        return _parsed(*await report(), config, environment.workspace)

    if environ is None:
        yield surroundings
        return
    pipes = subprocess.DEVNULL, subprocess.PIPE
    with subprocess.Popen(["/bin/sh", "-c", script], stdin=pipes[0], stdout=pipes[1], env=environ) as process:
        report = partial(anyio.to_thread.run_sync, _collect, process)
        try:
            yield surroundings
        finally:
            process.kill()


def _collect(process: "subprocess.Popen[bytes]") -> Report:
    try:
        return process.communicate(timeout=HOST_SECONDS)[0], process.returncode == 0
    except subprocess.TimeoutExpired as late:
        return late.output or b"", False


async def _through(environment: Environment, script: str) -> Report:
    output, code = bytearray(), None

    def sink(chunk: bytes) -> None:
        if len(output) <= MAX_OUTPUT_BYTES:
            output.extend(chunk)

    # An environment may fail in its own ways, and the run can do without this.
    with suppress(Exception), anyio.move_on_after(REMOTE_SECONDS):
        code = await run_own(environment, script, sink)
    return bytes(output), code == 0


def _parsed(output: bytes, whole: bool, config: Config, workspace: str) -> Surroundings:
    def shown(path: str) -> bool:
        full = posixpath.normpath(posixpath.join(workspace, path))
        return not any(matches_path(rule, ("read_file", "glob"), full, workspace) for rule in config.policy.deny)

    records = output[:MAX_OUTPUT_BYTES].decode(errors="replace").split("\0")[:-1]
    start = next((at for at, record in enumerate(records) if not record.startswith("T")), len(records))
    names = sorted((record[1:] for record in records[:start]), key=lambda name: (name[0] == ".", name[-1] != "/", name))
    top = _fitted((_quoted(name) for name in names if name.rstrip("/") != ".git" and shown(name)), TOP_BYTES)
    date = time.strftime("%Y-%m-%d")
    if len(records) < start + 2:
        return Surroundings(date, top)
    branch, prefix = records[start][1:], records[start + 1][1:]
    changes = ((record[:2].strip(), record[3:].removeprefix(prefix) or "./") for record in records[start + 2 :])
    dirty = _fitted((f"{state} {_quoted(path)}" for state, path in changes if shown(path)), DIRTY_BYTES)
    return Surroundings(date, top, _quoted(branch), dirty if whole else None)


def _fitted(entries: Iterator[str], room: int) -> tuple[str, ...]:
    """Returns the first entries, and an ellipsis if there are more than fit."""
    kept: list[str] = []
    for entry in entries:
        if (room := room - len(entry.encode()) - 2) < 0:
            return (*kept, "…")
        kept.append(entry)
    return tuple(kept)


def _quoted(name: str) -> str:
    """Returns a name so that it cannot pass for the prompt's own words."""
    name = name if len(name) <= MAX_NAME_CHARS else f"{name[:MAX_NAME_CHARS]}…"
    return name if name.isprintable() and not set(name) & set(' ,"') else msgspec.json.encode(name).decode()
