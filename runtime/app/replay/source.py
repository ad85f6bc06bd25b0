"""Opens what a replay is given: a stored run, a log, or a bundle, which brings its own starting files."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from runtime.adapters import folders
from runtime.adapters.logs.files import FileStore
from runtime.app.archive import Archive, Recording
from runtime.app.export.bundle import contents
from runtime.app.export.bundle.container import is_zip
from runtime.app.export.bundle.importing import moved, store_files
from runtime.app.services import Services


@asynccontextmanager
async def recorded(services: Services, name: str, workspace: str) -> AsyncIterator[tuple[Archive, Recording]]:
    """Yields a recording, and the archive that has its files.

    A bundle gets a temporary archive, and `workspace` in place of the folder where it was made.
    """
    if not is_zip(Path(name)):
        archive = Archive(services)
        yield archive, await archive.read(name, prefix=False)
        return
    bundle = contents.read(Path(name))
    with tempfile.TemporaryDirectory(prefix="runtime-scratch-") as home:
        archive = Archive(Services(home=Path(home), store=FileStore(Path(home))))
        await store_files(bundle, archive, "bundle")
        yield archive, Recording(name, moved(bundle.logs[0], folders.real(workspace)), outside=True)
