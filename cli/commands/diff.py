"""`runtime diff`: shows a run's changes, or where two runs diverge."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from runtime.cli.omissions import say_omitted
from runtime.cli.options import Json, RunName
from runtime.cli.text import out, out_json, say
from runtime.cli.waiting import waiting
from runtime.errors import InputError

if TYPE_CHECKING:
    from runtime.adapters.snapshots.store import Change, GitStore
    from runtime.app.archive import Recording
    from runtime.app.travel.changes import Omission, Work

SHOWN_CHARS = 2000


@waiting("Comparing")
async def command(
    run: RunName = "last",
    other: Annotated[str | None, typer.Argument(metavar="[RUN]", help="A second run, to compare with.")] = None,
    step: Annotated[int | None, typer.Option("--step", min=1, help="Only what this step changed.")] = None,
    json: Json = False,
) -> None:
    """Show what a run changed in the files, or where two runs diverge."""
    from runtime.adapters.secrets.scrubber import Scrubber
    from runtime.adapters.snapshots.snapshot import logged
    from runtime.app.archive import Archive
    from runtime.core.fold import state_of

    if other and step:
        raise InputError("--step is for one run, not two.")
    archive = Archive()
    store, recordings = archive.snapshots(), [await archive.read(name) for name in (run, other) if name is not None]
    report: dict[str, Any] = {}
    omitted: dict[str, Omission] = {}
    if other:
        report["divergence"] = _divergence(recordings[0], recordings[1], quiet=json)
        changes = await _between(store, *recordings)
    else:
        changes, omitted = await _within(store, recordings[0], step)
        report |= {"omitted": {logged(path): one.why for path, one in omitted.items()}} if omitted else {}
    patch = Scrubber(*(state_of(one.events).setup for one in recordings)).keys(await store.patch(changes))
    if json:
        out_json(report | {"files": list(map(logged, changes)), "diff": patch})
    elif patch:
        out(patch.replace("\r\n", "\n").removesuffix("\n"))
    elif not (other or omitted):
        say("No file was changed.")
    say_omitted(omitted)


async def _within(store: "GitStore", recording: "Recording", step: int | None) -> "Work":
    from runtime.app.travel.changes import work_in
    from runtime.app.travel.diffs import work_so_far
    from runtime.app.travel.timeline import of_step, spans

    if step:
        recording.until(step)
        return await work_in(store, of_step(spans(recording.events), step))
    work, note = await work_so_far(store, recording.events)
    if note:
        say(note)
    return work


async def _between(store: "GitStore", one: "Recording", other: "Recording") -> dict[str, "Change"]:
    from runtime.app.travel.diffs import INCOMPARABLE, changes_between

    if not (changes := await changes_between(store, one.events, other.events)):
        say(INCOMPARABLE if changes is None else "They end with the same files.")
    return changes or {}


def _divergence(one: "Recording", other: "Recording", quiet: bool) -> list[dict[str, Any] | None] | None:
    from runtime.app.travel.divergence import divergence
    from runtime.core.text import clip
    from runtime.view.wording import describe

    points = divergence(one.events, other.events)
    lines = [
        f"They diverge at step {min(point.step for point in points if point)}."
        if points
        else "They say and do the same."
    ]
    for recording, point in zip((one, other), points or (), strict=False):
        if point is None:
            lines.append(f"{recording.name} ends there.")
            continue
        text = clip(point.content if isinstance(point.content, str) else describe(point.content), SHOWN_CHARS)
        lines += [f"{recording.name}, event {point.seq}, {point.kind}:", *(f"  {row}" for row in text.splitlines())]
    if not quiet:
        out("\n".join(lines))
    return points and [point and point._asdict() for point in points]
