"""Gathers from the disk what the confirm policy needs for a verdict. What cannot be seen is left out, and so asks."""

import posixpath
from collections.abc import Iterable
from contextlib import suppress

import anyio

from runtime.adapters.environments.protocol import Environment
from runtime.adapters.policies.surveys import survey
from runtime.core.policies.confirm import wanted
from runtime.core.policies.looks import LONGEST_PATH_CHARS, OBEYED_FLAG, Look, Place, Survey, objections
from runtime.core.policies.readers import MOST_LOOKS
from runtime.core.policies.verdicts import brief
from runtime.schemas.actions import Action, Facts
from runtime.schemas.config import Setup

PATIENCE_SECONDS = 10


async def observe(action: Action, setup: Setup, environment: Environment) -> Facts:
    groups = wanted(action, setup)
    named = dict.fromkeys(look.key for group in groups for look in group if isinstance(look, Place))
    keys = [key for key in named if len(key) <= LONGEST_PATH_CHARS][:MOST_LOOKS]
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


async def _add_surveys(group: Iterable[Look], facts: Facts, setup: Setup, environment: Environment) -> None:
    for look in group:
        if isinstance(look, Survey) and look.key not in facts.paths:
            problem = await survey(look, setup, environment)
            facts.paths[look.key] = (brief(problem.encode(errors="replace").decode(), 120),) if problem else ()
        if objections([look], facts, setup):
            return


def _flags(action: Action, reals: list[str], setup: Setup) -> tuple[str, ...]:
    tool = setup.tool(action.tool)
    if not (tool and tool.paths) or tool.kind == "read":
        return ()
    from runtime.adapters.policies.obeyed import is_obeyed_here

    return (OBEYED_FLAG,) if any(is_obeyed_here(real, setup.workspace) for real in reals) else ()
