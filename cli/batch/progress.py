"""Reports on a batch: a line for each task that ends, a live table on a terminal, and the final summary."""

import os
import shlex
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import anyio

from runtime.app.batch.jobs import ON_THIS_MACHINE, BatchJob
from runtime.app.batch.results import GOES_ON, PATCHES, RESULTS, TaskResult
from runtime.app.batch.runner import BatchRunner
from runtime.app.run import Run
from runtime.cli.hosting.host import EXIT_CODES
from runtime.cli.options import LIMIT_FLAGS, BatchOptions
from runtime.cli.text import out_json, say
from runtime.core.state import State
from runtime.schemas.config import Config
from runtime.view.wording import count, describe, dollars, duration, line, listed, visible

if TYPE_CHECKING:
    from rich.console import RenderableType

REFRESH_SECONDS = 0.25
MAX_ROWS = 20
WAITS = {"backing off": "waiting to retry", "requesting": "waiting for the model"}
MAX_NOTICES = 20
"""A notice about a workspace comes once for each, and a batch may have thousands."""
WORST_FIRST = "interrupted", "failed", "waiting", "limit", "done"
STATUS_WORDS = {"limit": "at a limit"}
MAX_SHOWN = 10


class BatchProgress:
    """Shows a running batch on stderr."""

    def __init__(self, runner: BatchRunner, options: BatchOptions) -> None:
        self._runner, self._options = runner, options
        self._began = time.monotonic()
        self._noticed: set[str] = set()
        self._obstacle = ""
        self._say: Callable[[str], None] = say

    def notice(self, text: str) -> None:
        """Shows a notice, unless it has been shown before or there have been too many."""
        if not self._options.quiet and text not in self._noticed and len(self._noticed) < MAX_NOTICES:
            self._noticed.add(text)
            self._say(text)

    async def show(self) -> None:
        """Redraws the live table, if stderr is a terminal, until it is cancelled."""
        shares_screen = self._options.json and sys.stdout.isatty()
        if self._options.quiet or shares_screen or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
            await self._watch(lambda: None)
        from rich.console import Console
        from rich.live import Live

        console, above = Console(stderr=True), list[str]()

        def draw() -> None:
            live.update(self._table(console.height), refresh=not above)
            if above:
                console.out(visible("\n".join(above)), highlight=False)
                above.clear()

        live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)
        self._say = above.append
        try:
            with live:
                await self._watch(draw)
        except OSError:  # the terminal has gone, which is no reason to lose the runs
            above.clear()
        finally:
            self._say = say
            for text in above:
                say(text)
        await anyio.sleep_forever()  # returning would end the batch

    async def _watch(self, draw: Callable[[], None]) -> NoReturn:
        while True:
            self._report_delays()
            draw()
            await anyio.sleep(REFRESH_SECONDS)

    def _report_delays(self) -> None:
        if why := self._runner.backoff.why:
            self.notice(f"The batch slows down for a rate limit. {why}")
        if self._runner.obstacle != self._obstacle:  # even under -q, since it would wait for ever
            self._obstacle = self._runner.obstacle
            self._say(self._obstacle or "The batch goes on.")

    def opened(self, run: Run) -> None:
        """Shows the run's notices."""
        for notice in run.notices:
            self.notice(notice)
        if self._options.verbose:
            from runtime.cli.diagnostics import listener

            run.listen(listener(lambda text: self._say(text)))

    def ended(self, result: TaskResult, values: Mapping[str, Any]) -> None:
        """Shows a line for the job."""
        self._report_delays()
        if self._options.json:
            out_json(values)
        elif not self._options.quiet and (result.run or result.status == "failed") and result.status != "interrupted":
            place = f"[{self._runner.ended.total()}/{len(self._runner.jobs)}]"
            facts = f"{count(result.steps, 'step')}, {dollars(result.cost)}"
            if result.scorer:
                facts += ", no score" if result.score is None else f", score {result.score:g}"
            self._say(f"{place} {line(result.key, 80)}: {result.status}, {facts}. {short_reason(result)}".rstrip())

    def _table(self, height: int) -> "RenderableType":
        from rich.console import Group
        from rich.table import Column, Table
        from rich.text import Text

        runs = self._runner.open
        columns = (
            Column("TASK", no_wrap=True, max_width=36), Column("STEPS", justify="right", no_wrap=True),
            Column("COST", justify="right", no_wrap=True), Column("NOW", no_wrap=True, ratio=1),
        )  # fmt: skip
        table = Table(*columns, box=None, expand=True, pad_edge=False, header_style="dim")
        for id, run in islice(runs.items(), max(min(height - 6, MAX_ROWS), 1)):
            cells = _cells(run.state) if run else ("", "", "setting up")
            table.add_row(*map(Text, (line(id, 80), *cells)))
        hidden = len(runs) - table.row_count
        more = [Text(f"and {hidden:,} more", "dim")] if hidden else []
        return Group(Text(), table, *more, Text(self._status(), "bold"))

    def _status(self) -> str:
        runner = self._runner
        totals, backoff = runner.totals, runner.backoff
        queued = len(runner.jobs) - runner.ended.total() - len(runner.open)
        cost = dollars(None if totals.unpriced else max(totals.cost, 0))
        calls = count(totals.calls, "call")
        parts = [
            tally({"running": len(runner.open), "queued": queued, **runner.ended}),
            f"{cost} of {dollars(totals.cost_limit)}" if totals.cost_limit else cost,
            f"{calls} of {totals.call_limit:,}" if totals.call_limit else calls,
            duration(time.monotonic() - self._began),
        ]
        if (pause := backoff.until - anyio.current_time()) > 0:
            parts.append(f"rate limit: paused for {pause:.0f} s")
        elif backoff.window < len(runner.open):
            parts.append(f"rate limit: {count(int(backoff.window), 'request')} at once")
        if runner.stopping:
            parts.append("stopping")
        return " · ".join(parts)


def _cells(state: State) -> tuple[str, str, str]:
    if running := next((item for item in state.actions if item.stage == "running"), None):
        now = line(describe(running.action), 200)
    else:
        now = WAITS.get(state.phase, "")
    return str(state.step), "?" if state.spend.unpriced else dollars(state.spend.cost, state.spend.estimated), now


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
