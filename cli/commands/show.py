"""`runtime show`: prints a run's transcript, request or state."""

import sys
from typing import Annotated

import typer

from runtime.cli.options import At, Json, RunName, Step
from runtime.cli.text import out_json, out_json_lines, write
from runtime.cli.waiting import waiting
from runtime.errors import InputError

FOLLOW_SECONDS = 0.1
EVENTS_A_WRITE = 1000


@waiting("Reading the log")
async def command(
    run: RunName = "last",
    step: Step = None,
    at: At = None,
    request: Annotated[bool, typer.Option("--request", help="Print what the model was sent for that step.")] = False,
    state: Annotated[bool, typer.Option("--state", help="Print the state.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing while the run is open.")] = False,
    json: Json = False,
) -> None:
    """Print a run's conversation, or its request or state at any moment."""
    import msgspec

    from runtime.app.archive import Archive
    from runtime.cli.plain import TranscriptRenderer
    from runtime.core.fold import last_request, state_of
    from runtime.schemas.events import Event

    if follow and (request or state or step is not None or at is not None):
        raise InputError("--follow shows the whole conversation, so it takes no --step, --at, --request or --state.")
    if request and state:
        raise InputError("Give --request or --state, not both.")
    archive = Archive()
    recording = await archive.read(run, at)
    events = recording.until(step, at)
    if request:
        sent = last_request(events)
        parts = {"messages": list(map(msgspec.Raw, sent.messages)), "tools": list(map(msgspec.Raw, sent.tools))}
        return out_json(parts, indent=2)
    if state:
        return out_json(state_of(events), indent=2)

    transcript = TranscriptRenderer(archive, events[0])

    async def show(some: list[Event]) -> None:
        if json:
            return out_json_lines(some)
        try:
            return await transcript.add(some)
        finally:  # what comes before an illegal event is still shown
            write(sys.stdout, transcript.take())

    for start in range(0, len(events), EVENTS_A_WRITE):
        await show(events[start : start + EVENTS_A_WRITE])
    if follow:
        async for event in archive.follow(recording, FOLLOW_SECONDS):
            await show([event])
    elif not json and step is None and at is None:
        await transcript.end()
        write(sys.stdout, transcript.take())
    return None
