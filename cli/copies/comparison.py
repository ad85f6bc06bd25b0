"""Shows what came of the attempts, and lets a person pick one from their diffs."""

from collections.abc import Sequence

from runtime.adapters.secrets.scrubber import Scrubber
from runtime.adapters.snapshots.snapshot import logged
from runtime.app.archive import Archive
from runtime.app.copies.attempts import Attempt
from runtime.app.copies.best_of_state import BestOfState
from runtime.cli.confirm import from_terminal
from runtime.cli.text import columns, say
from runtime.core.fold import state_of
from runtime.view.wording import count, dollars, line, listed


async def table(archive: Archive, outcomes: Sequence[Attempt], best_of: BestOfState, checked: bool) -> str:
    """Returns a row for each attempt, with its cost, its changes and its result, and then the total."""
    rows = [("#", "RUN", "MODEL", "STEPS", "COST", "CHANGES", "RESULT")]
    for number, attempt in enumerate(outcomes, 1):
        result = attempt.failure or ("It passed the check too." if checked else "It finished.")
        rows.append((
            str(number), attempt.run, line(best_of.variant(number) or attempt.model, 40), str(attempt.steps),
            "?" if attempt.cost is None else dollars(attempt.cost), await _size(archive, attempt),
            "It won." if attempt.run == best_of.winner else line(result, 240),
        ))  # fmt: skip
    costs = [attempt.cost for attempt in outcomes]
    return f"{columns(rows)}\nIn all: {dollars(None if None in costs else sum(filter(None, costs)))}."


def as_json(attempt: Attempt) -> dict[str, object]:
    """Returns an attempt as `--json` prints it."""
    fields = {name: getattr(attempt, name) for name in ("run", "model", "steps", "cost", "finished", "failure")}
    return fields | {"changed": list(map(logged, attempt.changes)), "changed_tests": attempt.changed_tests}


def nothing_landed(attempts: Sequence[Attempt], to_pick: bool) -> str:
    """Returns what to type to look at an attempt, and to land it."""
    run = next((attempt.run for attempt in attempts if attempt.changes), "")
    opening = "Nothing lands until you pick one." if to_pick else "No attempt succeeded, so nothing has landed."
    return f"{opening}\nTo see one:  runtime diff {run}\nTo land one: runtime merge {run}" if run else opening


async def pick(archive: Archive, outcomes: Sequence[Attempt]) -> Attempt | None:
    """Shows each attempt's diff, and returns the one that the user picks, if any."""
    choices = {str(number): attempt for number, attempt in enumerate(outcomes, 1) if attempt.changes}
    for number, attempt in choices.items():
        state = state_of(await archive.store.read(attempt.run))
        diff = Scrubber(state.setup).keys(await archive.snapshots().patch(attempt.changes))
        say(f"\nAttempt {number}: {line(state.answer or attempt.failure, 400)}")
        say(diff.replace("\r\n", "\n").removesuffix("\n"))
    while answer := await from_terminal(f"\nWhich one lands? {', '.join(choices)}, or Enter for none:"):
        if answer in choices:
            return choices[answer]
    return None


async def _size(archive: Archive, attempt: Attempt) -> str:
    if not attempt.changes:
        return "none"
    added = removed = 0
    for file in (await archive.snapshots().patch(attempt.changes)).split(b"\ndiff --git "):
        hunks = file.partition(b"\n@@")[2]
        added, removed = added + hunks.count(b"\n+"), removed + hunks.count(b"\n-")
    names = list(map(logged, attempt.changes))
    shown = listed(names, 2) if len(names) <= 2 else count(len(names), "file")
    return f"{line(shown, 40)} +{added:,} -{removed:,}"
