"""Sets up the worktree of `start --worktree`, and says what to do with it afterwards."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from runtime.adapters.copies import moved
from runtime.app.archive import Archive
from runtime.app.config.layers import Layer
from runtime.app.config.load import load
from runtime.app.copies import worktrees
from runtime.app.environments import works_inside_image
from runtime.app.relocation import redirected_settings
from runtime.cli.text import from_home, say
from runtime.cli.waiting import waiting
from runtime.errors import InputError


@asynccontextmanager
async def in_worktree(name: str, layers: list[Layer]) -> AsyncIterator[list[Layer]]:
    """Creates a worktree, and yields the settings of a run that works there. If none comes to, it is removed."""
    archive, config = Archive(), load(layers).config
    if works_inside_image(config):
        raise InputError("--worktree is for files on this machine, and this run would work inside its image.")
    async with waiting("Making the worktree"):
        copy, notices = await worktrees.create(archive, config, name)
    try:
        cwd = moved(config.environment.cwd, copy.origin, copy.folder)
        if not Path(cwd).is_dir():
            raise InputError(f"{config.environment.cwd} has no committed file, so a worktree would not have it.")
        say("\n".join([f"Working on the branch {copy.branch}, in {from_home(cwd)}.", *notices]))
        yield [*layers, Layer("--worktree", {"environment": {"cwd": cwd}, **redirected_settings(config, copy)})]
    finally:
        with anyio.CancelScope(shield=True):
            if runs := await worktrees.runs_in(archive, copy):
                say(f"To bring its changes into your checkout: runtime merge {runs[0]}")
            elif await worktrees.is_untouched(archive, copy, config):
                await worktrees.discard(archive, copy)
