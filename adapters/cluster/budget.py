"""A batch's totals, in Postgres, so that its limits hold across workers and with nobody watching."""

from dataclasses import asdict, dataclass

from runtime.adapters.batch.totals import Totals
from runtime.adapters.cluster.database import Database
from runtime.core.state import State
from runtime.engine.ports import Emit, ModelError, Models
from runtime.schemas import events as ev
from runtime.schemas.messages import Completion, Request

COLUMNS = "cost_limit, call_limit, cost, calls, unpriced, dearest"


async def set_limits(database: Database, batch: str, totals: Totals) -> None:
    await database(
        "insert into runtime.batches values (%(id)s, %(cost_limit)s, %(call_limit)s) on conflict (id)"
        " do update set cost_limit = excluded.cost_limit, call_limit = excluded.call_limit, unpriced = ''",
        id=batch, cost_limit=totals.cost_limit, call_limit=totals.call_limit,
    )  # fmt: skip


async def totals_of(database: Database, batch: str) -> Totals:
    [row] = await database(f"select {COLUMNS} from runtime.batches where id = %(id)s", id=batch)
    return Totals(*row)


@dataclass(frozen=True)
class Budgeted:
    """A request counts from before it is sent, at its estimate or the dearest reply so far, whichever is more."""

    database: Database
    batch: str
    models: Models

    async def complete(self, request: Request, state: State, emit: Emit) -> Completion:
        intent = state.request or ev.ModelRequested(request.model, request.digest)
        [(reserved, *row)] = await self.database(
            "update runtime.batches set cost = cost + greatest(%(estimate)s, dearest), calls = calls + 1"
            f" where id = %(id)s returning greatest(%(estimate)s, dearest), {COLUMNS}",
            id=self.batch, estimate=float(intent.estimate or 0),
        )  # fmt: skip
        before, change = Totals(*row), Totals(cost=-reserved, calls=-1)
        before.cost, before.calls = before.cost - reserved, before.calls - 1
        change.requested(intent)
        try:
            if reason := before.reached():
                raise ModelError("withheld", reason)
            done = await self.models.complete(request, state, emit)
        except ModelError as error:
            change.failed(intent, error.kind, error.billed)
            await self._settle(change)
            raise
        change.answered(intent, done.cost)
        await self._settle(change)
        return done

    async def _settle(self, change: Totals) -> None:
        await self.database(
            "update runtime.batches set cost = cost + %(cost)s, calls = calls + %(calls)s,"
            " unpriced = greatest(unpriced, %(unpriced)s), dearest = greatest(dearest, %(dearest)s) where id = %(id)s",
            id=self.batch, **asdict(change),
        )  # fmt: skip
