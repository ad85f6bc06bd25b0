"""Shows a running batch: a line for each task that ends, and a live table on a terminal."""

import os
import sys
import time
from collections.abc import Callable, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn

import anyio

from runtime.app.batch.results import TaskResult
from runtime.app.batch.runner import BatchRunner
from runtime.app.run import Run
from runtime.cli.batch.summary import short_reason, tally
from runtime.cli.options import BatchOptions
from runtime.cli.text import out_json, say
from runtime.core.state import State
from runtime.view.wording import count, describe, dollars, duration, line, visible

if TYPE_CHECKING:
    from rich.console import RenderableType

REFRESH_SECONDS = 0.25
MAX_ROWS = 20
WAITS = {"backing off": "waiting to retry", "requesting": "waiting for the model"}
MAX_NOTICES = 20
"""A notice about a workspace comes once for each, and a batch may have thousands."""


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
