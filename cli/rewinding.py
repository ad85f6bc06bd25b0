"""A rewind as a person meets it: the preview, the question, and what came of it."""

import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from runtime.adapters.logs.archive import Archive
from runtime.adapters.snapshots.rewind import Rewind, after_step, before_last_rewind, before_last_turn, rewinding
from runtime.cli.text import count, say
from runtime.cli.waiting import waiting
from runtime.errors import InputError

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
) -> Rewind | None:
    """Takes a closed run back to a step, to before its last rewind, or else to before its last turn.

    With no `ask`, it goes ahead after the preview. It returns None if the person says no.
    """
    async with rewinding(archive, run) as plan:
        if step is not None:
            moment = after_step(plan.events, step)
        else:
            moment = (before_last_rewind if undo else before_last_turn)(plan.events)
        await plan.plan(moment, files)
        for name in keep:
            plan.leave_out(_named(plan, name))
        _preview(plan, files)
        edited = [path for path, item in plan.items.items() if item.edited and not force]
        if ask is None and edited:
            raise InputError(
                f"Nothing was rewound: you have since edited {count(len(edited), 'file')} that it would change,"
                f" such as {edited[0]}. Add --keep FILE to leave one as it is, or --force (--undo brings it back)."
            )
        if ask and not await _agreed(plan, ask, edited):
            say("Nothing was changed.")
            return None
        async with waiting("Rewinding"):
            await plan.apply()
    done = "The rewind is undone" if undo else f"Rewound to step {moment.step}"
    say(f"{done}: {count(len(plan.items), 'file')} changed.")
    return plan


async def from_terminal(question: str) -> str:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("Nothing was rewound, since there is no terminal to ask on. Add --yes to go ahead.")
    import anyio

    say(question)
    await anyio.wait_readable(sys.stdin)
    return sys.stdin.readline()


async def _agreed(plan: Rewind, ask: Ask, edited: list[str]) -> bool:
    while True:
        edited = [path for path in edited if path in plan.items]
        choices = "y keeps the files that you edited, `force` rewinds them too" if edited else "y goes ahead"
        choices += ", `keep FILE` leaves one out" * bool(plan.items)
        word, _, name = (await ask(f"Rewind? {choices}, n cancels: ")).strip().partition(" ")
        if word.lower() == "keep" and name:
            try:
                plan.leave_out(_named(plan, name.strip()))
                _preview(plan)
            except InputError as error:
                say(str(error))
        elif word.lower() in ("y", "yes") and not name:
            plan.leave_out(edited)
            return True
        else:
            return word.lower() == "force" and not name


def _named(plan: Rewind, name: str) -> list[str]:
    """A file or a folder, from the workspace or from here. A slip must not pass, or the file would change."""
    here = Path(os.path.realpath(os.path.dirname(name) or "."), os.path.basename(name))
    for wanted in here, Path(os.path.normpath(plan.workspace / name)):
        if paths := [path for path in [*plan.items, *plan.left] if (plan.workspace / path).is_relative_to(wanted)]:
            return [path for path in paths if path in plan.items]
    raise InputError(f"{name} is not among the files that this would change.")


def _preview(plan: Rewind, files: bool = True) -> None:
    say(f"Back to step {plan.moment.step} of run {plan.state.run}, in {plan.workspace}:")
    rows, author = [], "rewind" if plan.moment.undoes else "agent"
    for path, item in sorted(plan.items.items(), key=lambda pair: not pair[1].edited):
        verb = "delete" if not item.change.new else "restore" if item.change.old else "recreate"
        whose = f"changed by the {author}" if item.certain else "changed during a step: by its command, or by you"
        rows.append((verb, path, "YOU EDITED IT SINCE" if item.edited else whose))
    left = [("leave", path, why) for path, why in plan.left.items()]
    width = min(max((len(path) for _, path, _ in rows + left), default=0), 48)
    for group in rows, left:
        for verb, path, remark in group[:ROWS_SHOWN]:
            say(f"  {verb:9}{path:{width}}  {remark}".replace("\n", "\\n"))
        if len(group) > ROWS_SHOWN:
            say(f"  and {len(group) - ROWS_SHOWN:,} more")
    if not rows:
        say("  No file changes; only the conversation goes back." if files else "  Only the conversation goes back.")
