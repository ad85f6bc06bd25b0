"""`Services`: the stores, model middleware and fact providers that a run is wired to."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from runtime.adapters.environments.protocol import Environment, FactProvider
from runtime.engine.ports import Blobs, Models, Store

if TYPE_CHECKING:
    from runtime.adapters.snapshots.store import GitStore


@dataclass(frozen=True, kw_only=True)
class Services:
    """What an `Agent` gives its runs, beside settings. Whatever is left out is the built-in one."""

    home: Path | None = None
    """The folder of the built-in stores. By default, `RUNTIME_HOME`."""
    store: Store | None = None
    """Where logs are kept. Events reach it with their secrets already masked."""
    blobs: Blobs | None = None
    """Where images and long outputs are kept."""
    snapshots: "GitStore | None" = None
    """Where stored snapshots are read from."""
    middleware: tuple[Callable[[Models], Models], ...] = ()
    """Each wraps the models port, such as a budget that many runs share. The last is the outermost."""
    facts: FactProvider | None = None
    """Gathers what the confirm policy needs to know of an action. What it returns is logged."""
    environment_hooks: tuple[Callable[[Environment], Awaitable[None]], ...] = ()
    """Each is called with every environment that a run opens, before anything runs there."""


@asynccontextmanager
async def stored_in(url: str, services: Services) -> AsyncIterator[Services]:
    """Yields the services with their logs and blobs in the PostgreSQL database at `url`, if one is given."""
    if not url:
        yield services
        return
    from runtime.adapters.postgres.database import Database
    from runtime.adapters.postgres.hosted import HostedStore
    from runtime.adapters.postgres.store import PostgresBlobs

    database = Database(url, source="`database`")
    store = HostedStore(database)
    try:
        yield replace(services, store=store, blobs=PostgresBlobs(database))
    finally:
        with anyio.CancelScope(shield=True):
            await store.aclose()
