"""Keeps a batch's totals in Postgres, so that its limits hold across workers and with nobody watching.

Requests wait in one queue. Each counts those ahead of it as in flight, and follows the same rule as on one machine. One
whose lease has ended never gets its real cost, so it stays a call, at its estimate.
"""

import os
from dataclasses import asdict, dataclass

import anyio

from runtime.adapters.models.ceilings import Ceiling, ceiling
from runtime.adapters.postgres.database import Database
from runtime.adapters.postgres.leases import Lease
from runtime.app.batch.totals import Totals, capped
from runtime.core.state import State
from runtime.engine.ports import Emit, ModelError, Models
from runtime.schemas import events as ev
from runtime.schemas.messages import Completion, Request

POLL_SECONDS, LONGEST_POLL_SECONDS = 0.02, 2.0
JOIN = """
with batch as (update runtime.batches set tickets = tickets + 1 where id = %(batch)s returning *),
joined as (
    insert into runtime.requests select %(id)s, id, tickets, %(task)s, %(epoch)s, %(estimate)s, %(reserve)s from batch
    on conflict do nothing
) select cost_limit, call_limit from batch"""
"""The lock on the batch's row lasts until the commit, so whoever has a ticket sees all earlier ones."""
AHEAD = """
select cost_limit, call_limit, cost + estimates, calls + number, unpriced, dearest, in_flight, stakes
from runtime.batches, (
    select coalesce(sum(estimate), 0) estimates, count(*) number,
        count(run) in_flight, coalesce(sum(stake) filter (where busy), 0) stakes
    from runtime.requests left join runtime.tasks on run = task and tasks.epoch = requests.epoch and busy
    where batch = %(batch)s and (ticket < (select ticket from runtime.requests where id = %(id)s)) is not false
) ahead where id = %(batch)s"""
LOWER_STAKE = "update runtime.requests set stake = %(stake)s where id = %(id)s"
RECORD_COST = """
with gone as (delete from runtime.requests where id = %(id)s returning batch)
update runtime.batches set cost = cost + %(cost)s, calls = calls + %(calls)s,
    unpriced = greatest(unpriced, %(unpriced)s), dearest = greatest(dearest, %(max_reply_cost)s)
from gone where id = batch"""


async def set_limits(database: Database, batch: str, totals: Totals) -> None:
    """Creates the batch's row, or updates its limits."""
    await database(
        "insert into runtime.batches values (%(id)s, %(cost_limit)s, %(call_limit)s) on conflict (id)"
        " do update set cost_limit = excluded.cost_limit, call_limit = excluded.call_limit, unpriced = ''",
        id=batch, cost_limit=totals.cost_limit, call_limit=totals.call_limit,
    )  # fmt: skip


async def totals_of(database: Database, batch: str) -> Totals:
    """Returns a batch's totals, with the requests in flight at their estimates."""
    [row] = await database(AHEAD, batch=batch, id="")
    return Totals(*row[:-2])


@dataclass(frozen=True)
class Budgeted:
    """Model middleware that holds a run's requests to its batch's limits."""

    lease: Lease
    batch: str
    models: Models

    async def complete(self, request: Request, state: State, emit: Emit) -> Completion:
        """Waits until the limits allow the request, sends it, and adds its cost to the totals."""
        intent = state.request or ev.ModelRequested(request.model, request.digest)
        id, change = os.urandom(12).hex(), Totals()
        try:
            estimate = float(intent.estimate or 0)
            request = await self._wait_for_turn(id, request, estimate, ceiling(request, estimate, state))
            change.on_request(intent)
            done = await self.models.complete(request, state, emit)
            change.on_reply(intent, done)
            return done
        except ModelError as error:
            if change.calls:
                change.on_failure(intent, error)
            raise
        finally:
            with anyio.CancelScope(shield=True):  # or the rest of the queue would wait for it
                await self.lease.database(RECORD_COST, id=id, **asdict(change))

    async def _wait_for_turn(self, id: str, request: Request, estimate: float, worst: Ceiling) -> Request:
        """Waits, and returns the request as it may be sent. Its stake starts at its worst case, and only falls."""
        stake = worst.cost(worst.tokens)
        [limits] = await self.lease.ask(JOIN, id=id, batch=self.batch, estimate=estimate, reserve=float(stake))
        while any(limits):
            [(*row, in_flight, reserves)] = await self.lease.database(AHEAD, id=id, batch=self.batch)
            if (tokens := (totals := Totals(*row)).admit(worst, estimate, in_flight, reserves)) is not None:
                if worst.cost(tokens) < stake:
                    await self.lease.database(LOWER_STAKE, id=id, stake=worst.cost(tokens))
                return capped(request, worst, tokens) if totals.cost_limit else request
            await anyio.sleep(min(POLL_SECONDS * (1 + in_flight), LONGEST_POLL_SECONDS))
        return request
