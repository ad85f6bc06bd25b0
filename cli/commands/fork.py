"""`runtime fork`: copies a run up to an event."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from runtime.cli.options import At, Configs, Json, RunName, Settings, Step
from runtime.cli.text import out, out_json, say
from runtime.cli.waiting import waiting
from runtime.view.wording import describe, line, listed


@waiting("Forking")
async def command(
    run: RunName = "last",
    step: Step = None,
    at: At = None,
    into: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write that moment's files to this new folder, and work there.")
    ] = None,
    tools: Annotated[
        Literal["recorded", "live"] | None,
        typer.Option(help="Whether calls that the parent went on to make take its results, or run again."),
    ] = None,
    model: Annotated[str | None, typer.Option("-m", "--model", help="The model that is to go on.")] = None,
    config: Configs = None,
    json: Json = False,
) -> None:
    """Make a new run from any moment of another, and print its id."""
    from runtime.app.agent import Agent
    from runtime.app.archive import Archive
    from runtime.app.config.load import load, reload
    from runtime.app.travel.fork import fork, read_whole, recorded_results
    from runtime.app.travel.timeline import files_at, spans
    from runtime.core.fold import state_of

    archive = Archive()
    recording = await read_whole(archive, run, at)
    state = state_of(recording.until(step, at))
    folder = Path(os.path.realpath(into)) if into else None
    foreign = recording.is_foreign_at(state.seq) or state.foreign
    if layers := Settings(model=model, config=config).layers():  # a mistake in them must leave nothing behind
        if foreign:
            load(layers)
        else:
            reload(state.config, layers, state.setup.sources)
    made = await fork(archive, recording, state.seq, folder, tools=tools)
    place = Settings(cwd=folder if foreign else None)  # an untrusted log does not choose its workspace
    if json:
        out_json({"id": made, "from": state.run, "at": state.seq, "step": state.step})
    else:
        out(made)
    if layers:
        async with Agent(*layers, *place.layers()).resume(made, paused=True) as opened:
            await opened.rest()

    snapshot, exact = files_at(recording.events, state.seq)
    if folder and snapshot:
        if not exact:
            say(f"Event {state.seq} is in the middle of step {state.step}, so the files are as they were before it.")
        if missing := snapshot.lacks():
            say(f"No snapshot holds these, so they are not in {folder}: {listed(missing, 8)}.")
    elif any(write.seq > state.seq for span in spans(recording.events) for write in span.work):
        say("The workspace still holds the later steps' changes. `--into DIR` forks the files too.")
    if results := recorded_results(recording, state.seq, tools, folder is not None):
        calls = listed([line(describe(result.action), 60) for result in results], 4)
        say(f"These take the parent's results, and do not run again: {calls}. `--tools live` runs them.")
    flag = f" --cwd {shlex.quote(str(folder))}" if place.cwd and not layers else ""
    say(f"To go on: runtime resume {made}{flag}")
