"""All that Temporal knows of a run: its id, and that some worker must keep at it until the turn is over."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

QUEUE, ATTEMPT = "runtime", "attempt"


@workflow.defn(name="turn", sandboxed=False)
class Turn:
    """The Temporal workflow of one turn of a run. Temporal knows only its id, and that a worker must finish it."""

    @workflow.run
    async def run(self, run: str, turn: int, failover_seconds: float) -> None:
        """Retries the attempt activity until a worker completes it."""
        await workflow.execute_activity(
            ATTEMPT, args=[run, turn], start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=failover_seconds),
            retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=failover_seconds)),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )  # fmt: skip
