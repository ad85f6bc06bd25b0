"""Sums a batch up when it has ended: the totals, what to type next, and the exit code."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from runtime.app.batch.jobs import BatchJob
from runtime.app.batch.results import GOES_ON, PATCHES, RESULTS, TaskResult
from runtime.app.environments import ON_THIS_MACHINE
from runtime.cli.hints import EXIT_CODES
from runtime.cli.options import LIMIT_FLAGS
from runtime.schemas.config import Config
from runtime.view.wording import count, dollars, line, listed

WORST_FIRST = "interrupted", "failed", "waiting", "limit", "done"
STATUS_WORDS = {"limit": "at a limit"}
MAX_SHOWN = 10


def exit_code(results: Sequence[TaskResult]) -> int:
    """Returns the exit code of the worst result. A low score is no failure, but a scorer's error is."""
    statuses = ("failed" if _lacks_score(result) else result.status for result in results)
    return EXIT_CODES[min(statuses, key=WORST_FIRST.index)]


def _lacks_score(result: TaskResult) -> bool:
    return bool(result.scorer) and result.score is None


def _can_go_on(result: TaskResult) -> bool:
    return result.status != "done" and not (result.gave_up and result.score is not None)


def noun_for(jobs: Sequence[BatchJob] | Sequence[TaskResult]) -> str:
    """Returns what to call the jobs: tasks, unless a task has several."""
    return "run" if any(job.variant or job.try_ > 1 for job in jobs) else "task"


def tally(counts: Mapping[str, int]) -> str:
    """Formats counts by status, such as "3 done, 1 failed"."""
    return ", ".join(f"{number:,} {STATUS_WORDS.get(status, status)}" for status, number in counts.items() if number)


def short_reason(result: TaskResult) -> str:
    """Returns a result's reason on one line. For a traceback, that is its last line."""
    reason = result.reason or result.score_note
    return line(reason.rpartition("\n")[2] if "Traceback (most" in reason else reason, 300)


def summary(
    results: Sequence[TaskResult], folder: Path, predictions: Sequence[Path], configs: Mapping[str, Config]
) -> str:
    """Returns the final report: the totals, the unfinished tasks, and what to type next."""
    statuses = Counter[str](result.status for result in results)
    costs = [result.cost for result in results]
    cost = dollars(None if None in costs else sum(filter(None, costs)))
    steps = count(sum(result.steps for result in results), "step")
    counts = tally({status: statuses[status] for status in reversed(WORST_FIRST)})
    lines = [f"{count(len(results), noun_for(results))}: {counts}. {steps}, {cost}."]
    lines += _stopped([result for result in results if result.status in ("failed", "limit") or _lacks_score(result)])
    lines += _waiting([result for result in results if result.status == "waiting"], configs)
    lines.append(f"Results: {folder / RESULTS}")
    if any(result.patch_file for result in results):
        lines.append(f"Patches: {folder / PATCHES}")
    if predictions:
        lines.append(f"Predictions: {listed([str(folder / path.name) for path in predictions], 3)}")
    if any(result.scorer for result in results) or noun_for(results) == "run":
        lines.append(f"For the scores and how they compare: runtime report {shlex.quote(str(folder))}")
    if away := [result.run or "" for result in results if result.reason == GOES_ON]:
        lines.append(
            f"Still in the cluster: {count(len(away), 'run')}. To end them: runtime cluster stop {away[0][:8]}"
        )
    if any(_can_go_on(result) or _lacks_score(result) for result in results):
        flags = " or ".join(sorted({LIMIT_FLAGS[each.limit] for each in results if each.limit in LIMIT_FLAGS}))
        higher = f", with a higher {flags}" if flags else ""
        lines.append(f"To carry on, run the same command again{higher}.")
    return "\n".join(lines)


def _stopped(results: Sequence[TaskResult]) -> list[str]:
    """Lists the tasks that failed, reached a limit or got no score, with one line for each reason."""
    groups: dict[tuple[str, str], list[str]] = {}
    for result in results:
        status = "no score" if result.status == "done" else result.status
        groups.setdefault((status, short_reason(result)), []).append(line(result.key, 80))
    lines = [
        f"  {status}: {listed(ids, 3)}: {reason}"
        for (status, reason), ids in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
    if len(lines) > MAX_SHOWN:
        lines[MAX_SHOWN:] = [f"  and for {len(lines) - MAX_SHOWN:,} more reasons"]
    return lines


def _waiting(results: Sequence[TaskResult], configs: Mapping[str, Config]) -> list[str]:
    lines = []
    for result in results[:MAX_SHOWN]:
        resume = f"runtime resume {result.run}"
        lines.append(f"  waiting: {line(result.key, 80)}: {short_reason(result)}")
        if result.waits_for in ("approval", "plan"):
            build = " --mode edits" if result.waits_for == "plan" else ""
            named = f" --question {result.question}" if result.question else ""
            lines.append(
                f'    To allow it: {resume} --approve{named}{build}    To reject it: {resume} --reject "WHY"{named}'
            )
        else:
            lines.append(f'    To answer: {resume} "ANSWER"')
    if len(results) > MAX_SHOWN:
        lines.append(f"  and {len(results) - MAX_SHOWN:,} more are waiting")
    ways = (_asking_less(result, configs[result.variant]) for result in results if result.waits_for == "approval")
    return lines + [f"  To be asked less, {way}." for way in dict.fromkeys(ways)]


def _asking_less(result: TaskResult, config: Config) -> str:
    """Returns what would spare the user an approval, of that which fits the run's mode and environment."""
    if config.agent.mode == "yolo":
        return "change the policy or the hook that asks"
    if config.agent.mode == "auto":
        return "add hosts to sandbox.allow_hosts, or set sandbox.ask_hosts=false, or add rules to policy.allow"
    if config.environment.environment_class not in ON_THIS_MACHINE or not result.cwd:
        return "add --yolo (the container confines it), or rules to policy.allow"
    return "use --mode auto (a sandbox) or --yolo, or add rules to policy.allow"
