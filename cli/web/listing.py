"""The front page: the runs, with those that wait for the user first, and the batches."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runtime.adapters import disk
from runtime.adapters.logs.outlines import RunSummary
from runtime.app.archive import Archive
from runtime.app.batch.results import ID
from runtime.cli import summaries
from runtime.errors import Failure

MAX_ROWS = 200


class Listing(NamedTuple):
    """The runs that match a search, in groups."""

    groups: dict[str, list[RunSummary]]
    batches: dict[str, list[RunSummary]]
    """By their output folder."""
    note: str


async def listing(archive: Archive, search: str = "") -> Listing:
    """Lists the runs. Those of subagents, and a batch's finished ones, are listed only if searched for."""
    runs, note = await summaries.reachable(archive)
    groups: dict[str, list[RunSummary]] = {"Waiting for you": [], "Working": [], "Earlier": []}
    batches: dict[str, list[RunSummary]] = {}
    folders: dict[str, str] = {}
    wanted = search.strip().casefold()
    for run in runs:
        text = f"{run.id} {run.status} {run.task} {run.cwd} {run.branch}".casefold()
        if wanted not in text or (run.role == "subagent" and not wanted):
            continue
        folder = ""
        if run.role == "batch":
            batch = run.id.partition("-")[0]
            if folder := folders.get(batch) or _batch_folder(run.cwd, batch):
                folders[batch] = folder
                batches.setdefault(folder, []).append(run)
        if run.status == "waiting":
            groups["Waiting for you"].append(run)
        elif run.status == "running":
            groups["Working"].append(run)
        elif wanted or not folder:
            groups["Earlier"].append(run)
    return Listing(groups, batches, note)


def _batch_folder(cwd: str, batch: str) -> str:
    """Returns the output folder that a run's workspace is in, if it is in one. No log names that folder."""
    for folder in Path(cwd).parents[:3]:
        with suppress(Failure, OSError, ValueError):
            if (folder / ID).is_file() and disk.read_text(folder / ID).strip() == batch:
                return str(folder)
    return ""
