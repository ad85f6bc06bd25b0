"""`runtime merge`: brings a worktree's or an attempt's changes into the checkout."""

from typing import TYPE_CHECKING, Annotated

import typer

from runtime.cli.confirm import agreed, can_ask
from runtime.cli.hosting.launcher import detachable
from runtime.cli.options import Json, RunName, SessionOptions
from runtime.cli.text import out_json, say
from runtime.errors import InputError

if TYPE_CHECKING:
    from runtime.adapters.copies import Copy
    from runtime.app.archive import Archive, Recording


@detachable  # `--resolve` opens the terminal, and so `/detach`
async def command(
    run: RunName = "last",
    undo: Annotated[bool, typer.Option("--undo", help="Reverse the last merge. Your later edits stay.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask after the preview.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the preview.")] = False,
    resolve: Annotated[bool, typer.Option("--resolve", help="Have the run resolve the conflicts.")] = False,
    json: Json = False,
) -> None:
    """Merge the changes of a worktree or an attempt into the checkout that it came from."""
    from runtime.app.archive import Archive
    from runtime.app.copies.continuation import continued
    from runtime.cli.copies import merging

    if resolve and (undo or dry_run or json):
        raise InputError("--resolve goes with none of --undo, --dry-run and --json.")
    archive = Archive()
    recording = await archive.read(str(await archive.find(run, cwd=".")))
    copy, ask = await _source(archive, recording, undo), can_ask() and not (yes or json)
    if (plan := await merging.merge(archive, recording, copy, undo=undo, ask=ask, write=not dry_run)) is None:
        raise typer.Exit(1)
    if json:
        out_json({"run": recording.name, **merging.report(plan)})
    if not (undo or dry_run):
        offered = plan.conflicts and ask and not resolve and await agreed("Let the run resolve the conflicts?")
        if (resolve or offered) and plan.record.merges:
            return await _resolve(archive, recording, plan.record)
        if plan.conflicts:
            say(f"To have the run resolve the conflicts: runtime merge {recording.name} --resolve")
        if not copy.branch:
            say(f"To go on with its conversation: runtime resume {await continued(archive, recording, copy)}")
    raise typer.Exit(0 if plan.clean else 1)


async def _source(archive: "Archive", recording: "Recording", undo: bool) -> "Copy":
    """Returns the copy to merge from; or for an undo, the one that was last merged."""
    from runtime.app.copies.merge import copies_of
    from runtime.core.fold import state_of

    state = state_of(recording.events)
    if not (found := copies_of(archive, recording)):
        raise InputError(
            f"Run {state.run} has no worktree and is no attempt, so there is nothing to merge. Its changes are in"
            f" {state.config.environment.cwd or 'its snapshots'}, and"
            f" `runtime export {state.run} --format patch` prints them."
        )
    if undo:
        return max(found, key=lambda copy: (bool(copy.writing), copy.merges[-1].time if copy.merges else 0))
    if not (state.status or state.question) and await archive.store.has_writer(state.run):
        raise InputError(f"Run {state.run} is still at work. Merge it once it has stopped.")
    return found[0]


async def _resolve(archive: "Archive", recording: "Recording", copy: "Copy") -> None:
    """Has the run's conversation go on in the checkout, with the conflicts of its last merge as the task."""
    from runtime.app.copies.continuation import continued, resolve_message
    from runtime.cli.hosting import host

    if not (conflicts := copy.merges[-1].conflicts):
        return say("The merge had no conflict.")
    run, options = await continued(archive, recording, copy), SessionOptions()
    message, attended = resolve_message(conflicts, copy), host.attended(options)
    return await host.run_session(lambda agent: agent.resume(run, message, attended=attended), [], options, True)
