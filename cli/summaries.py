"""The list of stored runs, as `runtime list` and the web page both show it."""

from runtime.adapters import copies
from runtime.adapters.logs.outlines import RunSummary
from runtime.app.archive import Archive
from runtime.errors import Failure


async def reachable(archive: Archive) -> tuple[list[RunSummary], str]:
    """Returns every run's summary. If the cluster is down, it returns this machine's, and a note that says so."""
    try:
        return [run async for run in archive.summaries()], ""
    except Failure as error:
        if not archive.cluster:
            raise
        return [run async for run in archive.summaries(cluster=False)], f"The cluster's runs are left out. {error}"


def labels(run: RunSummary) -> list[str]:
    """Returns what sets a run apart: that it is live, its role, and where it came from."""
    found = ["live"] if run.live else []
    if run.role == "batch" and run.cwd.startswith(f"{copies.root()}/"):
        found.append("attempt")
    elif run.role != "main":
        found.append(run.role)
    if run.forked_from:
        found.append("fork of {} at {}".format(*run.forked_from))
    return found
