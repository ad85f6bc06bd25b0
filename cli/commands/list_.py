"""`runtime list`: lists the stored runs."""

from typing import Annotated

import typer

from runtime.cli.options import Json
from runtime.cli.text import local_date, out, out_json, say
from runtime.cli.waiting import waiting
from runtime.view.wording import dollars, line


@waiting("Reading the logs")
async def command(
    everywhere: Annotated[bool, typer.Option("--all", help="The runs of every folder.")] = False, json: Json = False
) -> None:
    """List the runs of this folder, the latest first."""
    from runtime.adapters import folders
    from runtime.app.archive import Archive

    archive, here = Archive(), folders.real()
    runs = [run async for run in archive.summaries() if everywhere or run.cwd in (here, "")]
    if json:
        return out_json(runs)
    if not runs:
        return say("There are no runs." if everywhere else "There are no runs in this folder. `--all` lists the rest.")
    width = max(len(run.id) for run in runs)
    names = [line(run.branch, 24) for run in runs if run.branch]
    column = max(map(len, ["BRANCH", *names])) + 2 if names else 0
    heading = "BRANCH".ljust(column) if names else ""
    rows = [f"{'ID':{width}}  {'STATUS':11}  STEPS  {'COST':>8}  {'LAST USED':16}  {heading}TASK"]
    for run in runs:
        cost = "unknown" if run.cost is None else dollars(run.cost)
        origin = "(fork of {} at {}) ".format(*run.forked_from) if run.forked_from else ""
        if run.role != "main":
            origin = f"({run.role}) {origin}"
        if run.live:
            origin = f"(live) {origin}"
        task = run.reason if run.status == "damaged" else origin + line(run.task, 60)
        branch = line(run.branch, 24).ljust(column)
        folder = f"  {run.cwd}" if everywhere else ""
        used = local_date(run.time)
        rows.append(f"{run.id:{width}}  {run.status:11}  {run.steps:5}  {cost:>8}  {used:16}  {branch}{task}{folder}")
    out("\n".join(rows))
    return say(f"All stored runs take {archive.space_used() / 1e6:,.1f} MB. `runtime rm --older-than DAYS` frees some.")
