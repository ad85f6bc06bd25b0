"""`runtime worker`: executes a cluster's runs."""

from typing import Annotated

import typer

from runtime.cli.signals import stop_signals
from runtime.cli.text import say
from runtime.view.wording import count


async def command(
    jobs: Annotated[int, typer.Option("-j", "--jobs", min=1, metavar="N", help="How many runs at once.")] = 16,
) -> None:
    """Carry out the cluster's runs, with this machine's keys. When it stops, other workers take them over."""
    from runtime.adapters.postgres.database import Database

    database = Database.named()

    import logging

    import anyio

    from runtime.adapters import folders
    from runtime.app.batch.scheduler import max_concurrency
    from runtime.app.cluster.queue import Queue
    from runtime.app.cluster.worker import Worker, own_folder
    from runtime.app.config.load import load

    load([])  # a broken config would fail every run that it took
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # it repeats each failure, with a traceback
    queue, at_once = await Queue.connect(database), max_concurrency(jobs, [])
    with own_folder(folders.home()) as folder:
        worker = Worker(queue, folder, say)
        with anyio.open_signal_receiver(*stop_signals()) as signals:
            async with worker.serving(at_once):
                say(f"Worker {worker.name} takes {count(at_once, 'run')} at once, in {folder}.")
                await anext(signals)
