"""`runtime replay`: checks a log's decisions offline."""

from pathlib import Path
from typing import Annotated

import typer

from runtime.cli.options import Configs, Json
from runtime.cli.text import out, out_json
from runtime.cli.waiting import waiting
from runtime.errors import InputError
from runtime.view.wording import count


@waiting("Replaying")
async def command(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Ids, `last`, logs, or folders of logs.")],
    config: Configs = None,
    replace_rules: Annotated[
        bool, typer.Option("--replace-rules", help="A deny or ask list in -c replaces the run's own.")
    ] = False,
    json: Json = False,
) -> None:
    """Make a run's decisions again, offline. With -c, list those that the new settings would change."""
    from runtime.app.archive import Archive
    from runtime.app.config.load import explicit
    from runtime.app.travel.what_if import differences, explain

    archive, layers, reports = Archive(), explicit(config or ()), []
    refusals: dict[str, str] = {}
    for name in [name for given in runs for name in _logs(given)]:
        try:
            recording = await archive.read(name)
            found = differences(recording.events, layers, trusted=recording.native, replace_rules=replace_rules)
        except InputError as error:  # one bad log must not hide what the others show
            refusals.setdefault(str(error), name)
            continue
        reports.append({"run": recording.name, "events": len(recording.events), "differences": found})
        if not json:
            verdict = count(len(found), "difference") if found else "every decision matches"
            head = f"{recording.name}: {count(len(recording.events), 'event')}, {verdict}."
            out("\n".join([head, *map(explain, found)]))
    if json:
        out_json(reports)
    if refusals:
        raise InputError("\n".join(why if name in why else f"{name}: {why}" for why, name in refusals.items()))
    raise typer.Exit(any(report["differences"] for report in reports))


def _logs(name: str) -> list[str]:
    if name == "last" or not Path(name).is_dir():
        return [name]
    found = sorted({*Path(name).rglob("events.jsonl"), *Path(name).rglob("*.run.jsonl")} or Path(name).rglob("*.jsonl"))
    if not found:
        raise InputError(f"There is no log in {name}.")
    return list(map(str, found))
