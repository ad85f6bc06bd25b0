"""Gathers from the disk what the confirm policy needs for a verdict. What cannot be seen is left out, and so asks."""

import os
import posixpath
from contextlib import suppress

import anyio

from runtime.adapters import folders
from runtime.adapters.environments.protocol import Environment
from runtime.adapters.surveys import survey
from runtime.core.policies.confirm import wanted
from runtime.core.policies.looks import LONGEST_PATH_CHARS, OURS, Place, Survey, objections
from runtime.core.policies.paths import within
from runtime.core.policies.readers import MOST_LOOKS
from runtime.core.policies.verdicts import brief
from runtime.schemas.actions import Action, Facts
from runtime.schemas.config import Setup

PATIENCE_SECONDS = 10


async def observe(action: Action, setup: Setup, environment: Environment) -> Facts:
    groups, tool = wanted(action, setup), setup.tool(action.tool)
    named = dict.fromkeys(look.key for group in groups for look in group if isinstance(look, Place))
    keys = [key for key in named if len(key) <= LONGEST_PATH_CHARS][:MOST_LOOKS]
    facts = Facts({})
    if not keys:
        return facts
    # An environment may fail in its own ways, and none of them may end the run.
    with suppress(Exception), anyio.move_on_after(PATIENCE_SECONDS):
        found = await _leading_to([*keys, ".git"], setup.workspace, environment)
        paths: dict[str, tuple[str, ...]] = {key: (found[key],) for key in keys if key in found}
        writes = tool and tool.paths and tool.kind != "read"
        ours = writes and any(_is_ours(path, found[".git"], setup.workspace) for (path,) in paths.values())
        facts = Facts(paths, (OURS,) if ours else ())
        for group in groups:
            for look in group:
                if isinstance(look, Survey) and look.key not in facts.paths:
                    problem = await survey(look, setup, environment)
                    facts.paths[look.key] = (brief(problem.encode(errors="replace").decode(), 120),) if problem else ()
                if objections([look], facts, setup):
                    break
    return facts


async def _leading_to(keys: list[str], workspace: str, environment: Environment) -> dict[str, str]:
    """`realpath` gives up at a loop of links, and returns `link` for `loop/../link`. Such an answer is left out."""
    named = {key: posixpath.join(workspace, key) for key in keys}
    found = dict(zip(named, await environment.resolve(list(named.values())), strict=True))
    moved = [found[key] for key, path in named.items() if ".." in key or found[key] != posixpath.normpath(path)]
    again = dict(zip(moved, await environment.resolve(moved), strict=True)) if moved else {}
    return {key: path for key, path in found.items() if again.get(path, path) == path}


def _is_ours(path: str, git: str, workspace: str) -> bool:
    config, home = folders.user_config(), os.path.realpath(folders.home())
    preset = path.endswith(".toml") and posixpath.dirname(path) == os.path.realpath(config.parent)
    places = [git, os.path.realpath(config)]
    if workspace == home or not within(workspace, home):  # a scratch workspace may itself be kept among our data
        places.append(home)
    return preset or any(within(path.lower(), place.lower()) for place in places)
