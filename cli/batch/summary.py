"""What came of a batch, and what to type next."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from runtime.app.batch.results import PREDICTIONS, RESULTS, Result
from runtime.cli.host import EXIT_CODES
from runtime.cli.options import LIMIT_FLAGS
from runtime.view.wording import count, dollars, line, listed

WORST_FIRST = "interrupted", "failed", "waiting", "limit", "done"
WORDS = {"limit": "at a limit"}
MAX_SHOWN = 10


def exit_code(results: Sequence[Result]) -> int:
    return EXIT_CODES[min((result.status for result in results), key=WORST_FIRST.index)]


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {WORDS.get(status, status)}" for status, number in counts.items() if number)


def gist(result: Result) -> str:
    """A traceback's point is its last line."""
    reason = result.reason.rpartition("\n")[2] if "Traceback (most" in result.reason else result.reason
    return line(reason, 300)


def summary(results: Sequence[Result], folder: Path, predicted: bool) -> str:
    statuses = Counter[str](result.status for result in results)
    costs = [result.cost for result in results]
    cost = dollars(None if None in costs else sum(filter(None, costs)))
    steps = count(sum(result.steps for result in results), "step")
    counts = tally({status: statuses[status] for status in reversed(WORST_FIRST)})
    lines = [f"{count(len(results), 'task')}: {counts}. {steps}, {cost}."]
    lines += _stopped([result for result in results if result.status in ("failed", "limit")])
    lines += _waiting([result for result in results if result.status == "waiting"])
    lines.append(f"Results: {folder / RESULTS}" + f"\nPredictions: {folder / PREDICTIONS}" * predicted)
    if statuses["done"] < len(results):
        flags = " or ".join(sorted({LIMIT_FLAGS[each.limit] for each in results if each.limit in LIMIT_FLAGS}))
        lines.append("To carry on, run the same command again" + f", with a higher {flags}" * bool(flags) + ".")
    return "\n".join(lines)


def _stopped(results: Sequence[Result]) -> list[str]:
    """Tasks that stopped for one reason share a line."""
    groups: dict[tuple[str, str], list[str]] = {}
    for result in results:
        groups.setdefault((result.status, gist(result)), []).append(line(result.id, 80))
    lines = [
        f"  {status}: {listed(ids, 3)}: {reason}"
        for (status, reason), ids in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
    return lines[:MAX_SHOWN] + [f"  and for {len(lines) - MAX_SHOWN:,} more reasons"] * (len(lines) > MAX_SHOWN)


def _waiting(results: Sequence[Result]) -> list[str]:
    lines = []
    for result in results[:MAX_SHOWN]:
        resume = f"runtime resume {result.run}"
        lines.append(f"  waiting: {line(result.id, 80)}: {gist(result)}")
        if result.waits_for == "approval":
            lines.append(f'    To allow it: {resume} --approve    To reject it: {resume} --reject "WHY"')
        else:
            lines.append(f'    To answer: {resume} "ANSWER"')
    if len(results) > MAX_SHOWN:
        lines.append(f"  and {len(results) - MAX_SHOWN:,} more are waiting")
    if any(result.waits_for == "approval" for result in results):
        lines.append("  To be asked less, add --mode auto (a sandbox), rules in policy.allow, or --yolo.")
    return lines
