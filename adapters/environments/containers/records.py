"""Tracks which containers belong to which run. They are kept while the run is, since any run can be resumed."""

import hashlib
import json
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

import anyio

from runtime.adapters.environments.protocol import Site
from runtime.errors import Failure, InputError

RECORD = ".container"
"""A file with this suffix holds an engine's command, as JSON, and is named after its container."""


def engine(chosen: str, usual: Sequence[str]) -> str:
    """Returns the path of the program that runs containers."""
    names = [chosen] if chosen else usual
    if not (found := next(filter(None, map(shutil.which, names)), None)):
        raise InputError(f"Cannot find {' or '.join(names)}. Install it, or name it with environment.executable.")
    return os.path.abspath(found)


def folder_of(home: Path, run: str) -> Path:
    """Returns the folder that records a run's containers."""
    return home / "containers" / _word(run)


def place(site: Site, *identity: object) -> Path:
    """Returns the path that stands for a container, and whose last part is its name.

    It is the same for the same run, unless a setting asks for another container.
    """
    digest = hashlib.sha256(repr((site.run, site.config.environment.image, *identity)).encode()).hexdigest()
    return folder_of(site.home, site.run) / f"runtime-{_word(site.run)}-{digest[:8]}"


async def remove_containers(home: Path, run: str) -> None:
    """Removes the containers of a run that is being deleted."""
    if not (folder := folder_of(home, run)).exists():
        return
    from runtime.adapters.environments.scripts.quarantine import remove

    for record in folder.glob(f"*{RECORD}"):
        if not (command := json.loads(record.read_bytes() or b"[]")):
            continue
        argv = [*command, "rm", "--force", "--volumes", record.stem]
        if os.path.exists(command[0]):
            done = await anyio.run_process(argv, check=False)
            if done.returncode and "no such container" not in (why := done.stderr.decode(errors="replace")).lower():
                raise Failure(f"Run {run}'s container is still there: {why.strip()} To remove it: {shlex.join(argv)}")
    await anyio.to_thread.run_sync(remove, str(folder))


def _word(run: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", run) or "_"
