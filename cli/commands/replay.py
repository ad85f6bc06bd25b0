from typing import Annotated

import typer

from runtime.cli.options import Json
from runtime.cli.text import count, line, out, out_json


async def command(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Ids, `last`, or paths of logs.")],
    json: Json = False,
) -> None:
    """Make every decision of a run again, offline, and name any that differs."""
    import msgspec

    from runtime.adapters.logs.archive import Archive
    from runtime.adapters.session import policies_of
    from runtime.core.fold import state_of
    from runtime.core.policies import Policies
    from runtime.core.replay import replay

    archive, reports = Archive(), []
    for name in runs:
        recording = await archive.read(name)
        state = state_of(recording.events)
        policies = Policies() if recording.outside or state.foreign else policies_of(state.config)
        reports.append((recording, list(replay(recording.events, policies))))
    if json:
        out_json([{"run": r.name, "events": len(r.events), "differences": found} for r, found in reports])
    for recording, differences in () if json else reports:
        verdict = count(len(differences), "difference") if differences else "every decision matches"
        out(f"{recording.name}: {count(len(recording.events), 'event')}, {verdict}.")
        for difference in differences:
            out(f"  step {difference.step}, event {difference.recorded.seq}")
            for label, event in ("recorded", difference.recorded), ("now", difference.recomputed):
                out(f"    {label:9}{line(msgspec.json.encode(event).decode(), 300)}")
    raise typer.Exit(any(differences for _, differences in reports))
