"""`runtime rm`: deletes runs."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runtime.cli.text import say
from runtime.cli.waiting import waiting
from runtime.errors import Failure, InputError
from runtime.view.wording import count, listed

if TYPE_CHECKING:
    from runtime.app.archive import Archive

DAY_SECONDS, IDS_SHOWN = 86_400, 20


@waiting("Deleting")
async def command(
    runs: Annotated[list[str] | None, typer.Argument(metavar="RUN...", help="Ids, or `last`.")] = None,
    older_than: Annotated[
        float | None, typer.Option(metavar="DAYS", min=0, help="The runs of every folder that are unused for so long.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="The runs of every folder.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Even if a run holds unmerged work, or the only copy of a file of yours.")
    ] = False,
) -> None:
    """Delete runs, and the worktrees, snapshots, subagents and stored files that no other run refers to."""
    from runtime.app.archive import Archive
    from runtime.app.batch.removal import remove_evaluations
    from runtime.app.copies.removal import remove_copies
    from runtime.app.travel.removal import finish_removals, remove

    if bool(runs) == (every or older_than is not None):
        raise InputError("Name the runs, or give --older-than DAYS or --all.")
    archive = Archive()
    finished: list[str] = []
    try:
        finished = await finish_removals(archive)
    except Failure as error:  # deleting more may make the room that it needs
        say(str(error))
    if finished:
        say(f"Finished deleting {listed(finished, IDS_SHOWN)}.")
    if runs:
        names = [name for name in runs if not any(run.startswith(name) for run in finished)]
        ids, kept = await _named(archive, names, force), False
    else:
        ids, kept = await _matching(archive, older_than, force)
    if ids:
        for report in await remove_copies(archive, ids):
            say(report)
        say(f"Deleted {listed(await remove(archive, ids), IDS_SHOWN)}.")
        for folder in await remove_evaluations(archive, ids):
            say(f"Deleted {folder}, whose runs are all gone.")
    elif not finished:
        say("No run was deleted.")
    if kept:
        raise typer.Exit(1)


async def _named(archive: "Archive", names: list[str], force: bool) -> list[str]:
    ids = []
    for name in names:
        found = await archive.find(name, cwd=".")
        if isinstance(found, Path):
            raise InputError(f"{found} is not in {archive.home}, so it is not this program's to delete.")
        ids.append(found)
    for run in () if force else ids:
        if why := await _only_copy(archive, run, ids):
            raise InputError(f"Nothing was deleted: {why}")
    return list(dict.fromkeys(ids))


async def _matching(archive: "Archive", days: float | None, force: bool) -> tuple[list[str], bool]:
    """Returns this machine's runs that are so old and may go, and whether any other had to stay."""
    summaries = [summary async for summary in archive.summaries(cluster=False)]
    if days is not None:
        summaries = [summary for summary in summaries if 0 < summary.time < time.time() - days * DAY_SECONDS]
    ids, kept = [], 0
    matching = [summary.id for summary in summaries if summary.role != "subagent"]  # those go with their parents
    for run in matching:
        why = f"run {run} is open." if await archive.store.has_writer(run) else ""
        if why := why or ("" if force else await _only_copy(archive, run, matching)):
            say(f"Kept: {why}")
            kept += 1
        else:
            ids.append(run)
    if kept:
        say(f"{count(kept, 'run')} stayed.")
    return ids, bool(kept)


async def _only_copy(archive: "Archive", run: str, going: list[str]) -> str:
    """Returns why deleting a run could lose something of the user's, or an empty string."""
    from runtime.app.copies.removal import unsaved_work
    from runtime.app.travel.removal import only_copies

    if work := await unsaved_work(archive, run, going):
        return f"the worktree of run {run} has {work} To delete it too, add --force."
    if not (paths := await only_copies(archive, run)):
        return ""
    return (
        f"since a rewind, run {run} holds the only copy of {listed(paths, 8)}, where you may have saved work of your"
        f" own. To get it back: runtime rewind {run} --undo. To delete it too, add --force."
    )
