"""`resume`, for a run on the cluster: a worker carries it on, and this process only watches."""

import sys

import anyio
from msgspec.structs import replace

from runtime.adapters.postgres.database import Database
from runtime.adapters.postgres.store import PostgresBlobs, PostgresStore
from runtime.app.agent import require_question
from runtime.app.archive import Archive
from runtime.app.cluster.orders import Standing, order_of, standings
from runtime.app.config.check import flattened
from runtime.app.config.layers import Layer, merged
from runtime.app.config.load import settle
from runtime.cli.host import EXIT_CODES, way_back
from runtime.cli.options import SessionOptions
from runtime.cli.plain import Plain
from runtime.cli.text import out_answer, out_json, say
from runtime.core import patch
from runtime.core.fold import state_of
from runtime.core.reducer import reduce
from runtime.core.state import State
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev

POLL_SECONDS = 0.2
RELEASE_SECONDS = 10
"""A worker lets go of a run a moment after its log has stopped."""


async def cluster_run(name: str) -> str | None:
    """`last` is never one."""
    archive = Archive()
    found = name != "last" and await archive.find(name)
    return str(found) if found and await archive.on_cluster(found) else None


async def resume(
    run: str,
    layers: list[Layer],
    options: SessionOptions,
    message: ev.UserMessage | None,
    answer: tuple[bool, str] | None,
) -> int:
    """It returns the exit code."""
    environment = merged(layers).get("environment")
    if options.lines or options.output or (isinstance(environment, dict) and "cwd" in environment):
        raise InputError(
            f"Run {run} is the cluster's, so it takes no --cwd, --lines or -o. To work on a copy here:"
            f" runtime fork {run} --into DIR"
        )
    from runtime.app.cluster.queue import Queue

    queue = await Queue.connect(Database.named())
    database, store = queue.database, PostgresStore(queue.database)
    order, _ = await order_of(database, run)
    with anyio.move_on_after(RELEASE_SECONDS if state_of(await store.read(run)).status else 0):
        while (await _standing(database, run)).busy:
            await anyio.sleep(POLL_SECONDS)
    standing, tail = await _standing(database, run), store.tail(run)
    if standing.busy:
        await queue.revive(run, standing.turn)
    state = state_of(await tail())
    if answer and not standing.busy:
        require_question(state)
    if layers:  # so that a mistake is refused here, and costs no trip to a worker
        settle([Layer("log", flattened(patch.tree(state.config))), *layers])
    for image in message.images if message else ():
        await PostgresBlobs(database).put(await Archive().blobs.get(image.blob) or b"")
    order = replace(order, changes=layers, message=message, answer=answer, after=state.seq)
    if standing.busy or not await queue.hand_over(order, standing.turn + 1):
        raise InputError(f"Run {run} is queued or at work. Watch it with `runtime show {run} --follow`.")
    if not options.quiet:
        say(f"It is queued for a worker, and goes on if you leave. To end it: runtime cluster stop {run}")

    progress, busy = Plain(sys.stderr, live=True), True
    while busy:
        await anyio.sleep(POLL_SECONDS)
        busy = (standing := await _standing(database, run)).busy
        for event in await tail():
            state = reduce(state, event)
            if options.json:
                out_json(event)
            elif not options.quiet:
                progress.show(event, state)
    return _conclude(state, standing, options)


async def _standing(database: Database, run: str) -> Standing:
    if not (standing := (await standings(database, [run])).get(run)):
        raise Failure(f"Run {run} has been deleted.")
    return standing


def _conclude(state: State, standing: Standing, options: SessionOptions) -> int:
    result = standing.result
    if result and result.status == "failed" and result.reason != state.reason:  # it is not in the log
        raise Failure(result.reason)
    if result and result.answer and not options.json:
        out_answer(result.answer)
    if advice := way_back(state, attended=False):
        say(advice)
    return EXIT_CODES[result.status if result else None]
