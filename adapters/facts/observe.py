"""Gathers from the disk what the confirm policy needs for a verdict. What cannot be seen is left out, and so asks."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import anyio

from runtime.adapters import folders
from runtime.adapters.environments.protocol import Environment
from runtime.adapters.environments.repositories import protected_in
from runtime.adapters.facts.surveys import survey
from runtime.core.policies.confirm import wanted
from runtime.core.policies.paths import PROTECTED, within
from runtime.core.policies.shell.probes import (
    LONGEST_PATH_CHARS,
    PROTECTED_FLAG,
    PathProbe,
    Probe,
    ScanProbe,
    objections,
)
from runtime.core.policies.shell.readers import MAX_PROBES
from runtime.core.policies.verdicts import brief
from runtime.schemas.actions import Action, Facts
from runtime.schemas.config import Setup

PATIENCE_SECONDS = 10


async def observe(action: Action, setup: Setup, environment: Environment) -> Facts:
    groups = wanted(action, setup)
    named = dict.fromkeys(probe.key for group in groups for probe in group if isinstance(probe, PathProbe))
    keys = [key for key in named if len(key) <= LONGEST_PATH_CHARS][:MAX_PROBES]
    facts = Facts({})
    if not keys:
        return facts
    # An environment may fail in its own ways, and none of them may end the run.
    with suppress(Exception), anyio.move_on_after(PATIENCE_SECONDS):
        reals = await environment.resolve([posixpath.join(setup.workspace, key) for key in keys])
        facts = Facts({key: (real,) for key, real in zip(keys, reals, strict=True)}, _flags(action, reals, setup))
        for group in groups:
            await _add_surveys(group, facts, setup, environment)
    return facts


async def _add_surveys(group: Iterable[Probe], facts: Facts, setup: Setup, environment: Environment) -> None:
    for probe in group:
        if isinstance(probe, ScanProbe) and probe.key not in facts.paths:
            problem = await survey(probe, setup, environment)
            facts.paths[probe.key] = (brief(problem.encode(errors="replace").decode(), 120),) if problem else ()
        if objections([probe], facts, setup):
            return


def _flags(action: Action, reals: list[str], setup: Setup) -> tuple[str, ...]:
    tool = setup.tool(action.tool)
    if not (tool and tool.paths) or tool.kind == "read":
        return ()

    return (PROTECTED_FLAG,) if any(is_protected_here(real, setup.workspace) for real in reals) else ()


def is_protected_here(path: str, workspace: str) -> bool:
    """Both are real paths."""
    links = filter(os.path.islink, (f"{workspace}/{name}" for name in PROTECTED))
    places = *links, *_ours(path, workspace), *_of_git(path, workspace), *_of_the_shell(path, workspace)
    return any(within(path.lower(), os.path.realpath(place).lower()) for place in places)


def _ours(path: str, workspace: str) -> Iterator[str | Path]:
    yield (config := folders.user_config())
    if path.endswith(".toml"):  # it may be a preset
        yield config.with_name(os.path.basename(path))
    if not workspace.startswith(f"{os.path.realpath(folders.home())}/"):  # a scratch one may be kept among our data
        yield folders.home()


def _of_git(path: str, workspace: str) -> Iterator[str | Path]:
    for checkout in {folders.down_to(workspace)[0], folders.down_to(os.path.dirname(path))[0]}:
        if os.path.lexists(checkout / ".git"):
            yield checkout / ".git"
            yield from protected_in(str(checkout))


def _of_the_shell(path: str, workspace: str) -> Iterator[str]:
    """The folders on `PATH`, and the home folder's hidden files. Whoever works in one of them means to change it."""
    home = os.path.realpath(Path.home())
    places = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    if path.startswith(f"{home}/."):
        places.append(f"{home}/{Path(path).relative_to(home).parts[0]}")
    return (place for place in places if not within(workspace, os.path.realpath(place)))
