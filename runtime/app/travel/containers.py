"""Puts a snapshot's files into a new container of the run's image: for a fork, or to try a command on them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from runtime.adapters.environments.pool import environment_class
from runtime.adapters.environments.protocol import Environment
from runtime.adapters.snapshots.mirror import check_out_inside
from runtime.adapters.snapshots.snapshot import Snapshot
from runtime.adapters.snapshots.store import GitStore
from runtime.app.archive import Archive, new_id
from runtime.app.environments import site_of, temporary_environment
from runtime.app.travel.scratch import Scratch
from runtime.app.travel.timeline import spans
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.config import Config


async def fill_fork(archive: Archive, run: str, environment: Environment, config: Config) -> bool:
    """Gives a fork's first container the files of its moment, and returns whether this is such a container."""
    recording = await archive.read(run)
    sessions = [event for event in recording.events if isinstance(event, ev.RunForked | ev.RunResumed)]
    if not (sessions and isinstance(sessions[-1], ev.RunForked) and recording.native and _is_own(config)):
        return False
    snapshot = spans(recording.events)[-1].before
    if not (snapshot and snapshot.remote):
        return False
    await check_out_inside(archive.snapshots(), environment, snapshot, config.snapshots)
    return True


def _is_own(config: Config) -> bool:
    """Returns whether each run gets its own container, and not a server that is already running."""
    return bool(config.environment.image) and config.environment.options.get("deployment", {}).get("type") != "remote"


@asynccontextmanager
async def scratch_inside(store: GitStore, snapshot: Snapshot, config: Config) -> AsyncIterator[Scratch]:
    """Yields a new container whose workspace holds `snapshot`. All else is as the image has it."""
    if not _is_own(config):  # the run's own workspace would be overwritten
        raise InputError("This run's files were on a machine that was already running, so no copy of it can be made.")
    site = site_of(f"scratch-{new_id()}", config, store.home)
    async with temporary_environment(environment_class(config), site) as environment:
        if environment.shares_files:
            raise InputError("This run's workspace is no longer inside its image, so its steps cannot be tried there.")
        await check_out_inside(store, environment, snapshot, config.snapshots)
        yield Scratch(environment, [])
