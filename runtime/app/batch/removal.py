"""Deletes the folders that `evaluate` made in `RUNTIME_HOME`, once their runs are gone."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from runtime.adapters import disk
from runtime.adapters.environments.scripts import quarantine
from runtime.app.archive import Archive
from runtime.app.batch.results import ID

EVALUATIONS = "evaluations"


async def remove_evaluations(archive: Archive, deleted: Sequence[str]) -> list[Path]:
    """Deletes each folder whose last run is among `deleted`, unless it is in use, and returns them."""
    if not (markers := sorted((archive.home / EVALUATIONS).resolve().glob(f"*/{ID}"))):
        return []
    remaining = [summary async for summary in archive.summaries(cluster=False)]
    removed = []
    for marker in markers:
        with suppress(OSError), marker.open("r+b") as file:
            folder, prefix = marker.parent, f"{file.read().decode(errors='replace').strip()}-"
            # A fork has an id of its own, and may work in one of the folder's workspaces.
            needed = any(run.id.startswith(prefix) or Path(run.cwd).is_relative_to(folder) for run in remaining)
            if not needed and any(run.startswith(prefix) for run in deleted) and disk.try_lock(file):
                quarantine.remove(str(folder))
                removed.append(folder)
    return removed
