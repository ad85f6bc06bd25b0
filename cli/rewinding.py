"""The interactive side of a rewind: the preview, the confirmation and the report."""

import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from runtime.app.archive import Archive
from runtime.app.travel.moments import after_step, before_last_rewind, before_last_turn
from runtime.app.travel.plan import Plan
from runtime.app.travel.rewind import rewinding
from runtime.cli.text import say
from runtime.cli.waiting import waiting
from runtime.errors import InputError
from runtime.view.wording import count

ROWS_SHOWN = 200

Ask = Callable[[str], Awaitable[str]]
"""Shows a question, and returns the line that was typed."""


@waiting("Comparing the files")
async def rewind(
    archive: Archive,
    run: str,
    *,
    step: int | None = None,
    undo: bool = False,
    ask: Ask | None = None,
    keep: Sequence[str] = (),
    force: bool = False,
    files: bool = True,
) -> Plan | None:
    """Takes a closed run back to a step, to before its last rewind, or else to before its last turn.

    With no `ask`, it goes ahead, and leaves what may be the user's. It returns None if the user says no.
    """
    async with rewinding(archive, run) as opened:
        if step is not None:
            moment = after_step(opened.events, step)
        else:
            moment = (before_last_rewind if undo else before_last_turn)(opened.events)
        plan = await opened.plan(moment, files)
        if force:
            plan.force()
        for name in keep:
            plan.leave_out(_named(plan, name))
        say(f"Back to step {moment.step} of run {run}, in {plan.workspace}:")
        _preview(plan, files)
        if ask and not await _agreed(plan, ask):
            say("Nothing was changed.")
            return None
        async with waiting("Rewinding"):
            await opened.apply(plan)
    done = "The rewind is undone" if undo else f"Rewound to step {moment.step}"
    say(f"{done}: {count(len(plan.paths), 'file')} changed.")
    if protected_paths(plan):
        say("What may be yours was left. `--force` rewinds that too, and `--undo` then brings it back.")
    return plan


async def _agreed(plan: Plan, ask: Ask) -> bool:
    """Asks whether to go ahead, and adjusts the plan to the answers."""
    while True:
        mine = protected_paths(plan)
        choices = "y keeps the files that may be yours, `force` rewinds them too" if mine else "y goes ahead"
        if plan.paths:
            choices += ", `keep FILE` leaves one out"
        word, _, name = (await ask(f"Rewind? {choices}, n cancels: ")).strip().partition(" ")
        match word.lower(), name.strip():
            case "y" | "yes", "":
                return True
            case "force", "":
                plan.force()
                return True
            case "keep", path if path:
                try:
                    plan.leave_out(_named(plan, path))
                    _preview(plan)
                except InputError as error:
                    say(str(error))
            case _:
                return False


def protected_paths(plan: Plan) -> list[str]:
    """Returns the paths that only a forced rewind would change."""
    return [
        path for path, item in plan.possible.items() if item.keep_reason and plan.left.get(path) == item.keep_reason
    ]


def _named(plan: Plan, name: str) -> list[str]:
    """Returns the plan's paths under a file or folder, named from here or from the workspace.

    A mistyped name raises, or the file that was meant would change.
    """
    here = Path(os.path.realpath(os.path.dirname(name) or "."), os.path.basename(name))
    for wanted in here, Path(os.path.normpath(plan.workspace / name)):
        if paths := [path for path in [*plan.paths, *plan.left] if (plan.workspace / path).is_relative_to(wanted)]:
            return [path for path in paths if path in plan.possible or path in plan.old_modes]
    raise InputError(f"{name} is not among the files that this would change.")


def planned_change(plan: Plan, path: str) -> tuple[str, str, str]:
    """Returns what a rewind would do to a path, the path, and why."""
    if (item := plan.possible.get(path)) is None or (path in plan.modes and path not in plan.items):
        return "chmod", path, "a step changed its permissions"
    verb = "restore" if item.change.old else "recreate"
    if not item.change.new:
        verb = "delete"
    author = "rewind" if plan.moment.undoes else "agent"
    whose = f"changed by the {author}" if item.certain else "changed during a step: by its command, or by you"
    return verb, path, item.keep_reason or whose


def _preview(plan: Plan, files: bool = True) -> None:
    protected_first = sorted(plan.paths, key=lambda path: not (path in plan.items and plan.items[path].keep_reason))
    rows = [planned_change(plan, path) for path in protected_first]
    left = [("leave", path, why) for path, why in plan.left.items()]
    width = min(max((len(path) for _, path, _ in rows + left), default=0), 48)
    for group in rows, left:
        for verb, path, remark in group[:ROWS_SHOWN]:
            say(f"  {verb:9}{path:{width}}  {remark}".replace("\n", "\\n"))
        if len(group) > ROWS_SHOWN:
            say(f"  and {len(group) - ROWS_SHOWN:,} more")
    if not rows:
        say("  No file changes; only the conversation goes back." if files else "  Only the conversation goes back.")
    if plan.refs:
        say(f"The steps {plan.refs.words}. A rewind leaves git as it is. To undo that too:\n  {plan.refs.command}")
