"""The interactive side of a merge: the preview, the confirmation and the report."""

from runtime.adapters.copies import Copy
from runtime.adapters.snapshots.snapshot import logged
from runtime.app.archive import Archive, Recording
from runtime.app.copies.merge import MergePlan, merging
from runtime.cli.confirm import agreed
from runtime.cli.rewinding import ROWS_SHOWN
from runtime.cli.text import from_home, say
from runtime.cli.waiting import waiting
from runtime.view.wording import count


@waiting("Comparing the files")
async def merge(
    archive: Archive, recording: Recording, copy: Copy, *, undo: bool = False, ask: bool = False, write: bool = True
) -> MergePlan | None:
    """Previews a merge or its undo, and applies it if it is to `write`. It returns None if the user says no."""
    async with merging(archive, copy, recording.events) as merger:
        plan = await (merger.plan_undo() if undo else merger.plan())
        doing = "Undoing the merge of" if undo else "Merging"
        say(f"{doing} run {recording.name} in {from_home(copy.origin)}:")
        _preview(plan)
        if not write:
            return plan
        if ask and plan.changes and not await agreed("Undo it?" if undo else "Merge?"):
            say("Nothing was changed.")
            return None
        await merger.apply(plan)
    if plan.changes or not plan.clean:
        troubles = f", {count(len(plan.conflicts), 'conflict')}" if plan.conflicts else ""
        troubles += f", {len(plan.left):,} left out" if plan.left else ""
        say(f"{'The merge is undone' if undo else 'Merged'}: {count(len(plan.changes), 'file')} changed{troubles}.")
    if plan.changes and not undo:
        say(f"To reverse it: runtime merge {recording.name} --undo")
    return plan


def report(plan: MergePlan) -> dict[str, object]:
    """Returns a merge as `--json` prints it."""
    return {
        "changed": list(map(logged, plan.changes)),
        "conflicts": {logged(path): why for path, why in plan.conflicts.items()},
        "left": {logged(path): why for path, why in plan.left.items()},
    }


def _preview(plan: MergePlan) -> None:
    rows = [("conflict", path, why) for path, why in plan.conflicts.items()]
    rows += [("leave", path, why) for path, why in plan.left.items()]
    for path, (old, new) in plan.changes.items():
        if path not in plan.conflicts:
            rows.append(("change" if old and new else "delete" if old else "add", path, ""))
    width = min(max((len(path) for _, path, _ in rows), default=0), 48)
    for verb, path, why in rows[:ROWS_SHOWN]:
        say(f"  {verb:10}{path:{width}}  {why}".rstrip().replace("\n", "\\n"))
    if len(rows) > ROWS_SHOWN:
        say(f"  and {len(rows) - ROWS_SHOWN:,} more")
    if not rows:
        say("  No file changes.")
