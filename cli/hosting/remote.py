"""`resume`, for a run on the cluster: a worker carries it on, and this process only watches."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from runtime.adapters.postgres.database import Database
from runtime.adapters.postgres.store import PostgresBlobs
from runtime.app.archive import Archive
from runtime.app.client import Follower
from runtime.app.cluster import heartbeats
from runtime.app.config.layers import Layer, merged
from runtime.app.sessions.resuming import require_question
from runtime.cli.hints import EXIT_CODES, announce, resume_hint
from runtime.cli.hosting.headless import Headless
from runtime.cli.options import SessionOptions
from runtime.cli.questions import login_name
from runtime.cli.text import say
from runtime.core.fold import state_of
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev


async def cluster_run(name: str) -> str | None:
    """Returns the id of the cluster's run that a name stands for, if it does. `last` never does."""
    archive = Archive()
    found = name != "last" and await archive.find(name)
    return str(found) if found and await archive.on_cluster(found) else None


@asynccontextmanager
async def workspace_of(archive: Archive, run: str) -> AsyncIterator[str]:
    """Yields a temporary copy of the workspace of a cluster's run, whose own was on a worker."""
    from runtime.adapters.postgres.snapshots import SharedSnapshots
    from runtime.app.batch.workspaces import Workspaces
    from runtime.app.cluster.workspace import unpack

    database = Database.named()
    with tempfile.TemporaryDirectory(prefix="runtime-cluster-run-", ignore_cleanup_errors=True) as temporary:
        folder, checkouts = Path(temporary).resolve() / "workspace", Workspaces(Path(temporary, "clones"))
        try:
            await unpack(SharedSnapshots(archive.home, database), database, run, checkouts, folder)
        except Failure as error:  # the snapshots have the files anyway
            say(f"The run's .git is left out. {error}")
            folder.mkdir(exist_ok=True)
        yield str(folder)


async def resume(
    run: str,
    layers: list[Layer],
    options: SessionOptions,
    message: ev.UserMessage | None,
    answer: tuple[bool, str] | None,
    question: int | None,
) -> int:
    """Hands the run to a worker, shows it until it rests, and returns the exit code."""
    if state_of(await Archive().store.read(run)).role == "hosted":
        raise InputError(f"Run {run} belongs to a program's host. Answer it or carry it on from there.")
    environment = merged(layers).get("environment")
    if options.lines or options.output or (isinstance(environment, dict) and "cwd" in environment):
        raise InputError(
            f"Run {run} is the cluster's, so it takes no --cwd, --lines or -o. To work on a copy here:"
            f" runtime fork {run} --into DIR"
        )
    from runtime.app.cluster.client import ClusterClient
    from runtime.app.cluster.queue import Queue

    queue = await Queue.connect(Database.named())
    client = await ClusterClient.open(queue, run)
    await client.require_idle()
    if layers:
        await client.configure(*layers)
    if answer:
        asked = require_question(client.state, question)
        client.post(ev.UserAnswered(answer[0], (asked.action,), answer[1], by=login_name()))
    if message:
        for image in message.images:
            await PostgresBlobs(queue.database).put(await Archive().blobs.get(image.blob) or b"")
        client.post(message)
    await client.submit()
    if not await heartbeats.has_workers(queue.database):
        say(heartbeats.NO_WORKER)
    if options.detach:
        announce(run, options)
        return 0
    if not options.quiet:
        say(f"It is queued for a worker, and goes on if you leave. To end it: runtime cluster stop {run}")
    frontend = Headless(options)
    async with Follower(frontend.show) as follower:
        with closing(client):
            follower.follow(client)
            state = await follower.rest()
    result = (await client.status()).result
    if result and result.status == "failed" and result.reason != state.reason:  # it is not in the log
        raise Failure(result.reason)
    frontend.conclude(state.answer)
    if advice := resume_hint(state, attended=False):
        say(advice)
    return EXIT_CODES[result.status if result else None]
