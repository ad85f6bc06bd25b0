"""The list of stored runs, as `runtime list` and the web page both show it."""

from msgspec.structs import replace

from runtime.adapters import copies
from runtime.adapters.logs.files import FileStore
from runtime.adapters.logs.outlines import RunSummary
from runtime.app.archive import Archive
from runtime.errors import Failure


async def reachable(archive: Archive) -> tuple[list[RunSummary], str]:
    """Returns every run's summary. If the cluster is down, it returns this machine's, and a note that says so."""
    try:
        return [_with_landing(archive, run) async for run in archive.summaries()], ""
    except Failure as error:
        if not archive.cluster:
            raise
        runs = [_with_landing(archive, run) async for run in archive.summaries(cluster=False)]
        return runs, f"The cluster's runs are left out. {error}"


def labels(run: RunSummary) -> list[str]:
    """Returns what sets a run apart: that it is live, its role, and where it came from."""
    found = ["live"] if run.live else []
    if run.role == "batch" and run.cwd.startswith(f"{copies.root()}/"):
        found.append("attempt")
    elif run.role != "main":
        found.append(run.role)
    if run.forked_from:
        found.append("fork of {} at {}".format(*run.forked_from))
    if run.imported:
        found.append("imported")
    if run.continued_as:
        found.append(f"goes on as {run.continued_as}")
    return found


def _with_landing(archive: Archive, run: RunSummary) -> RunSummary:
    """Marks the first run of a best of N that has landed. Its log cannot tell."""
    continued = copies.landed_as(FileStore(archive.home).path(run.id))
    return replace(run, status="landed", continued_as=continued) if continued else run
