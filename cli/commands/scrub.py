"""`runtime scrub`: removes secrets from stored runs."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from runtime.cli.options import Json
from runtime.cli.text import out_json, say
from runtime.cli.waiting import waiting
from runtime.errors import InputError
from runtime.view.wording import count, listed

SHORTEST_SECRET, MAX_BYTES = 6, 1_000_000


async def command(
    names: Annotated[list[str] | None, typer.Argument(metavar="RUN...", help="Ids, or `last`.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every run on this machine.")] = False,
    stdin: Annotated[bool, typer.Option("--stdin", help="Also the secrets on stdin, one a line.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask after the preview.")] = False,
    json: Json = False,
) -> None:
    """Take secrets out of a stored run, and out of its forks, subagents and snapshots."""
    from runtime.adapters.logs.files import FileStore
    from runtime.app.archive import Archive
    from runtime.app.scrub import Scrub, relatives
    from runtime.cli.confirm import agreed

    if bool(names) == every:
        raise InputError("Name a run, or give --all.")
    archive, runs = Archive(), []
    for name in names or ():
        if isinstance(found := await archive.find(name, cwd="."), Path) or await archive.on_cluster(found):
            raise InputError(f"{found} is not in {archive.home}. For a scrubbed copy: runtime export {found} -f log")
        runs.append(found)
    given = _secrets() if stdin else []
    async with waiting("Looking for secrets"):
        scrub = Scrub(archive, await (FileStore(archive.home).runs() if every else relatives(archive, runs)), given)
        await scrub.plan()
    for run, (events, outputs, files) in scrub.findings.items():
        places = {"event": events, "stored output": outputs, "file": len(files)}
        say(f"Run {run} has secrets in {', '.join(count(many, noun) for noun, many in places.items() if many)}.")
        if files:
            say(f"  Its snapshots lose their copies of: {listed(files, 20)}")
    if scrub.findings and not yes and not await agreed("Scrub? It cannot be undone."):
        say("Nothing was changed.")
        raise typer.Exit(1)
    async with waiting("Scrubbing"):
        await scrub.apply()

    done = [run for run in scrub.findings if run not in scrub.failed]
    for run, why in scrub.failed.items():
        say(f"Run {run} is NOT scrubbed. {why}")
    for run, seq in scrub.drifted.items():
        say(f"Run {run} loads and resumes, but `runtime replay` finds a difference at event {seq}.")
    if scrub.lingers:
        say("Other runs hold the same outputs or files. Give the secrets to: runtime scrub --all --stdin")
    if done:
        say(f"Scrubbed {count(len(done), 'run')}.")
        say("The workspace, images, exports and what a provider was sent are as they were, so revoke each secret too.")
    elif not scrub.failed:
        say("No secret was found." if stdin else "No secret was found. `--stdin` takes any that the patterns miss.")
    if json:
        out_json({"scrubbed": done, "failed": scrub.failed, "in_other_runs": scrub.lingers})
    raise typer.Exit(bool(scrub.failed))


def _secrets() -> list[str]:
    from getpass import getpass

    if sys.stdin.isatty():
        lines = list(iter(lambda: getpass("A secret (it is not shown), or Enter to go on: "), ""))
    elif len(given := sys.stdin.buffer.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise InputError(f"The secrets on stdin can be {MAX_BYTES:,} bytes at most.")
    else:
        lines = given.decode("utf-8-sig", "replace").split("\n")
    if not (found := list(filter(None, map(str.strip, lines)))) or min(map(len, found)) < SHORTEST_SECRET:
        raise InputError(f"Give one secret a line, each of {SHORTEST_SECRET} characters or more.")
    return found
