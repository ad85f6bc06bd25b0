"""`runtime list`: lists the stored runs."""

from typing import TYPE_CHECKING, Annotated

import typer

from runtime.cli.options import Json
from runtime.cli.text import local_date, out, out_json, say
from runtime.cli.waiting import waiting
from runtime.errors import InputError
from runtime.view.wording import dollars, line

if TYPE_CHECKING:
    from runtime.adapters.logs.outlines import RunSummary
    from runtime.app.archive import Archive
    from runtime.app.search import Match


@waiting("Reading the logs")
async def command(
    everywhere: Annotated[bool, typer.Option("--all", help="The runs of every folder.")] = False,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only runs with this in a message, a call or a result.")
    ] = None,
    json: Json = False,
) -> None:
    """List the runs of this folder, the latest first."""
    from msgspec.structs import asdict

    from runtime.adapters import folders
    from runtime.app.archive import Archive, belongs_to
    from runtime.cli import summaries

    if search is not None and not search.strip():
        raise InputError("--search takes the text to look for.")
    archive, here = Archive(), folders.real()
    runs, note = await summaries.reachable(archive)
    if note:
        say(note)
    runs = [run for run in runs if everywhere or belongs_to(run, here)]
    matches = await _matches(archive, runs, search) if search else {}
    runs = [run for run in runs if run.id in matches or not search]
    if json:
        return out_json([asdict(run) | {"match": matches[run.id]._asdict()} for run in runs] if search else runs)
    if not runs:
        none = f"There are no runs with {line(search, 60)!r}" if search else "There are no runs"
        rest = f" in this folder. `--all` {'searches' if search else 'lists'} the rest"
        return say(f"{none}{'' if everywhere else rest}.")
    width = max(len(run.id) for run in runs)
    names = [line(run.branch, 24) for run in runs if run.branch]
    column = max(map(len, ["BRANCH", *names])) + 2 if names else 0
    heading = "BRANCH".ljust(column) if names else ""
    rows = [f"{'ID':{width}}  {'STATUS':11}  STEPS  {'COST':>8}  {'LAST USED':16}  {heading}TASK"]
    for run in runs:
        cost = "unknown" if run.cost is None else dollars(run.cost)
        labels = "".join(f"({label}) " for label in summaries.labels(run))
        task = run.reason if run.status == "damaged" else labels + line(run.task, 60)
        branch = line(run.branch, 24).ljust(column)
        folder = f"  {run.cwd}" if everywhere else ""
        used = local_date(run.time)
        rows.append(f"{run.id:{width}}  {run.status:11}  {run.steps:5}  {cost:>8}  {used:16}  {branch}{task}{folder}")
        if match := matches.get(run.id):
            rows.append(f"  event {match.seq}, {match.kind}: {line(match.excerpt, 160)}")
    out("\n".join(rows))
    if search:
        return None
    return say(f"All stored runs take {archive.space_used() / 1e6:,.1f} MB. `runtime rm --older-than DAYS` frees some.")


async def _matches(archive: "Archive", runs: list["RunSummary"], text: str) -> dict[str, "Match"]:
    from runtime.app.search import first_match

    matches = {}
    for run in runs:
        try:
            if match := first_match(await archive.store.read(run.id), text):
                matches[run.id] = match
        except InputError as error:
            say(f"Run {run.id} was not searched. {error}")
    return matches
