"""A batch at work, on stderr: a line for each task that ends and, on a terminal, a live table below them."""

import os
import sys
import time
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING

import anyio

from runtime.app.batch.results import Result
from runtime.app.batch.roster import Roster
from runtime.app.run import Run
from runtime.cli.batch.orders import Orders
from runtime.cli.batch.summary import gist, tally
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


class Progress:
    def __init__(self, roster: Roster, orders: Orders) -> None:
        self._roster, self._orders = roster, orders
        self._began = time.monotonic()
        self._noticed: set[str] = set()
        self._say: Callable[[str], None] = say

    def notice(self, text: str) -> None:
        if not self._orders.quiet and text not in self._noticed and len(self._noticed) < MAX_NOTICES:
            self._noticed.add(text)
            self._say(text)

    async def show(self) -> None:
        """Until it is cancelled."""
        shares_screen = self._orders.json and sys.stdout.isatty()
        if self._orders.quiet or shares_screen or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
            return await self._watch(lambda: None)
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

    async def _watch(self, draw: Callable[[], None]) -> None:
        while True:
            self._mind_pace()
            draw()
            await anyio.sleep(REFRESH_SECONDS)

    def _mind_pace(self) -> None:
        if why := self._roster.pace.why:
            self.notice(f"The batch slows down for a rate limit. {why}")

    def opened(self, run: Run) -> None:
        """Shows the run's notices."""
        for notice in run.notices:
            self.notice(notice)
        if self._orders.verbose:
            from runtime.cli.diagnostics import listener

            run.listen(listener(lambda text: self._say(text)))

    def ended(self, result: Result) -> None:
        """Shows a line for the task."""
        self._mind_pace()
        if self._orders.json:
            out_json(result)
        elif not self._orders.quiet and (result.run or result.status == "failed") and result.status != "interrupted":
            place = f"[{self._roster.ended.total()}/{len(self._roster.jobs)}]"
            facts = f"{count(result.steps, 'step')}, {dollars(result.cost)}"
            self._say(f"{place} {line(result.id, 80)}: {result.status}, {facts}. {gist(result)}".rstrip())

    def _table(self, height: int) -> "RenderableType":
        from rich.console import Group
        from rich.table import Column, Table
        from rich.text import Text

        runs = self._roster.open
        columns = (
            Column("TASK", no_wrap=True, max_width=36), Column("STEPS", justify="right", no_wrap=True),
            Column("COST", justify="right", no_wrap=True), Column("NOW", no_wrap=True, ratio=1),
        )  # fmt: skip
        table = Table(*columns, box=None, expand=True, pad_edge=False, header_style="dim")
        for id, run in islice(runs.items(), max(min(height - 6, MAX_ROWS), 1)):
            cells = _cells(run.state) if run else ("", "", "setting up")
            table.add_row(*map(Text, (line(id, 80), *cells)))
        more = [Text(f"and {len(runs) - table.row_count:,} more", "dim")] * (len(runs) > table.row_count)
        return Group(Text(), table, *more, Text(self._status(), "bold"))

    def _status(self) -> str:
        roster = self._roster
        totals, pace = roster.totals, roster.pace
        queued = len(roster.jobs) - roster.ended.total() - len(roster.open)
        cost = dollars(None if totals.unpriced else max(totals.cost, 0))
        parts = [
            tally({"running": len(roster.open), "queued": queued, **roster.ended}),
            cost + f" of {dollars(totals.cost_limit)}" * bool(totals.cost_limit),
            count(totals.calls, "call") + f" of {totals.call_limit:,}" * bool(totals.call_limit),
            duration(time.monotonic() - self._began),
        ]
        if (pause := pace.until - anyio.current_time()) > 0:
            parts.append(f"rate limit: paused for {pause:.0f} s")
        elif pace.window < len(roster.open):
            parts.append(f"rate limit: {count(int(pace.window), 'request')} at once")
        return " · ".join(parts + ["stopping"] * roster.stopping)


def _cells(state: State) -> tuple[str, str, str]:
    if running := next((item for item in state.actions if item.stage == "running"), None):
        now = line(describe(running.action), 200)
    else:
        now = WAITS.get(state.phase, "")
    return str(state.step), "?" if state.spend.unpriced else dollars(state.spend.cost, state.spend.estimated), now
