"""`runtime bisect`: finds, by binary search, the step that broke a command."""

import math
import shlex
import tempfile
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from runtime.cli.options import Json, RunName
from runtime.cli.text import out, out_json, say
from runtime.cli.waiting import waiting
from runtime.errors import InputError
from runtime.view.wording import count, listed

if TYPE_CHECKING:
    from runtime.app.archive import Recording
    from runtime.app.travel.bisect import Point

SPARE_SECONDS = 10
AFTER = {"agent": "after", "person": "your edits after", "uncertain": "changes of uncertain origin after"}
CULPRITS = {
    "agent": "step {}",
    "person": "your own edits after step {}",
    "uncertain": "changes around step {}, by you, a background job or a step that a crash cut off",
}


@waiting("Reading the log")
async def command(
    run: RunName,
    words: Annotated[list[str], typer.Argument(metavar="-- CMD", help="A program and its arguments, or a shell line.")],
    good: Annotated[int, typer.Option(min=0, metavar="STEP", help="Begin after this step, where CMD passes.")] = 0,
    every: Annotated[bool, typer.Option("--all", help="Try every earlier step, however long it takes.")] = False,
    timeout: Annotated[float, typer.Option(min=0.01, help="Seconds after which CMD counts as failed.")] = 600,
    json: Json = False,
) -> None:
    """Find the first step after which a command fails, in scratch copies of the files."""
    from msgspec.structs import replace

    from runtime.adapters.secrets.scrubber import Scrubber
    from runtime.adapters.snapshots.replica import Replica
    from runtime.app.archive import Archive
    from runtime.app.travel import bisect
    from runtime.app.travel.bisect_config import run_config, untrusted_config
    from runtime.app.travel.timeline import spans
    from runtime.core.fold import state_of
    from runtime.schemas.config import Setup

    archive, line = Archive(), words[0] if len(words) == 1 else shlex.join(words)
    store, recording = archive.snapshots(), await archive.read(run)
    recording.until(good)
    points = bisect.points(recording.events)
    stack, on_cluster = AsyncExitStack(), not recording.outside and await archive.on_cluster(recording.name)
    if recording.imported and (recording.outside or state_of(recording.events).foreign):
        points = [point._replace(snapshot=point.snapshot._replace(remote=False)) for point in points]
        config = untrusted_config(stack.enter_context(tempfile.TemporaryDirectory(prefix="runtime-workspace-")))
    else:
        config = run_config(recording, points[0].snapshot.remote)
    points = points[max(at for at, point in enumerate(points) if point.step + (point.by != "agent") <= good) :]
    if (last := spans(recording.events)[-1]).work:
        say(f"There is no snapshot after step {last.work[0].step}, so only the steps before it are tried.")
    replica, trials = Replica(store, config.environment.cwd), dict[int, bisect.Trial]()

    async def fails(at: int) -> bool:
        if at not in trials:
            async with waiting(f"Trying step {points[at].step}"):
                tried = trials[at] = await bisect.trial(replica, points[at], points[-1], config, line, timeout)
            if len(trials) == 1 and tried.borrowed:
                say(f"In no snapshot, so as they are today: {listed(tried.borrowed, 8)}")
            result = {0: "passes", None: "times out"}.get(tried.code, f"fails ({tried.code})")
            say(f"{AFTER[points[at].by]} step {points[at].step}: {result}")
        return trials[at].code != 0

    try:
        if on_cluster and not points[0].snapshot.remote:
            from runtime.cli.hosting.remote import workspace_of

            cwd = await stack.enter_async_context(workspace_of(archive, recording.name))
            config = replace(config, environment=replace(config.environment, cwd=cwd))
        if not await fails(len(points) - 1):
            say("The command passes at the end of the run, so there is nothing to find.")
            if json:
                out_json({"step": None})
            raise typer.Exit(1)
        if await fails(0) and trials[0].code == trials[len(points) - 1].code == bisect.NOT_FOUND:
            raise InputError(f"The command cannot be run: {trials[0].output.rstrip()}")
        at, untried = await bisect.search(len(points), fails, math.inf if every else SPARE_SECONDS)
    finally:
        async with waiting("Clearing the copy"):
            replica.close()
            await stack.aclose()
    if not at:
        output = trials[0].output.rstrip()
        advice = " If it passes after some step, name that with --good, or add --all." if untried else ""
        say(f"{output}\nIt fails before step {good + 1} already, and after each step tried.{advice}".lstrip())
        if json:
            out_json({"step": good, "already": True, "untried": untried, "output": output})
        raise typer.Exit(1)

    [changes] = await store.changes([(points[at - 1].snapshot.tree, points[at].snapshot.tree)])
    diff = Scrubber(Setup(config)).keys(await store.patch(changes))
    _report(recording, points[at], diff, line, trials[at].output, untried, json, on_cluster or bool(recording.imported))


def _report(
    recording: "Recording",
    point: "Point",
    diff: str,
    line: str,
    output: str,
    untried: int,
    json: bool,
    elsewhere: bool,
) -> None:
    from runtime.app.travel.bisect import step_before

    reasoning, actions = ("", []) if point.by != "agent" else _step_details(recording, point.step)
    if json:
        found = {"step": point.step, "by": point.by, "untried": untried}
        return out_json(found | {"reasoning": reasoning, "actions": actions, "diff": diff, "output": output})
    culprit = CULPRITS[point.by].format(point.step)
    parts = f"It first fails after {culprit}.", reasoning, "\n".join(actions), diff, output and f"$ {line}\n{output}"
    out("\n\n".join(part.rstrip() for part in parts if part.strip()))
    if untried:
        say(f"\n{count(untried, 'earlier state')} went untried. `--all` also finds a failure that was later fixed.")
    if point.by == "agent" and not recording.outside:
        earlier = step_before(recording.events, point.step)
        moment = f"{recording.name} --step {earlier}"
        say(f"\nTo go back to before it: runtime {f'fork {moment} --into DIR' if elsewhere else f'rewind {moment}'}")
    return None


def _step_details(recording: "Recording", step: int) -> tuple[str, list[str]]:
    """Returns the model's reasoning and reply at a step, and the actions that ran."""
    from runtime.view.transcript import transcript_of
    from runtime.view.wording import describe

    call = transcript_of(recording.events).steps()[step - 1]
    said = [call.reply.thinking, call.reply.text] if call.reply else []
    return "\n\n".join(filter(None, said)), [describe(item.action) for item in call.actions if item.started]
