"""`runtime cluster`: starts a local cluster, reports on one, and stops its runs."""

import os
from pathlib import Path
from typing import Annotated

import typer

from runtime.cli.options import Json, blocking
from runtime.cli.signals import stop_signals
from runtime.cli.text import columns, out, out_json, say
from runtime.errors import Failure, InputError
from runtime.view.wording import count

ROOT_FOLDER = Path("/var/lib/runtime-cluster")
"""PostgreSQL will not run as root, and no other user can reach root's home."""

command = typer.Typer(
    help="Start a local cluster, see what a cluster is doing, or stop its runs.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@command.command()
def up(
    folder: Annotated[Path | None, typer.Option("--dir", help="For its data. Default: RUNTIME_HOME/cluster.")] = None,
    workers: Annotated[int, typer.Option(min=0, max=64, help="How many workers to start with it.")] = 1,
) -> None:
    """Run Temporal, PostgreSQL and workers on loopback, until Ctrl-C. Their data is kept for the next time."""
    import shlex
    import signal
    import subprocess
    import sys
    import time
    from contextlib import ExitStack, suppress

    from runtime.adapters import folders
    from runtime.adapters.postgres.database import require_extra
    from runtime.app.cluster.local import LocalCluster, end

    def leave(*_: object) -> None:
        for number in signals:  # a second one must not leave a server behind
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    require_extra()
    signals = stop_signals()
    for number in signals:
        signal.signal(number, leave)
    folder = folder or (folders.home() / "cluster" if os.geteuid() else ROOT_FOLDER)
    with suppress(KeyboardInterrupt), LocalCluster(folder) as cluster, ExitStack() as stack:
        for _ in range(workers):
            argv = [sys.executable, "-P", "-m", "runtime", "worker"]
            stack.callback(end, subprocess.Popen(argv, env=os.environ | cluster.environ, start_new_session=True))
        say(f"The cluster is up, with {count(workers, 'worker')}. Ctrl-C stops it. To use it from another shell:")
        out(f". {shlex.quote(str(cluster.settings))}")
        while not (gone := [name for name, server in cluster.servers.items() if server.poll() is not None]):
            time.sleep(0.5)
        raise Failure(f"{gone[0]} has stopped. See {cluster.folder / gone[0]}.log")


@command.command()
@blocking
async def status(json: Json = False) -> None:
    """Count the runs that are queued, and those that each worker has."""
    from runtime.adapters.postgres.database import Database
    from runtime.app.cluster.orders import workloads

    loads = await workloads(Database.named())
    queued = loads.pop(None, 0)
    if json:
        return out_json({"queued": queued, "workers": loads})
    return out(columns([(str(name), count(runs, "run")) for name, runs in {"queued": queued, **loads}.items()]))


@command.command()
@blocking
async def stop(
    name: Annotated[str, typer.Argument(metavar="RUN", help="An id; or a batch's, for all its runs.")],
) -> None:
    """Interrupt runs, whether they are queued or at work. They can be resumed."""
    from runtime.adapters.postgres.database import Database

    if len(name) < 8:
        raise InputError("Give a run's id, or a batch's: the first 8 characters of its runs' ids.")
    database = Database.named()

    from runtime.app.cluster.queue import Queue

    queue = await Queue.connect(database)
    if not (stopped := await queue.stop(name)):
        raise InputError(f"No run that starts with {name!r} is queued or at work. `runtime list` shows the runs.")
    say(f"Stopped {count(len(stopped), 'run')}.")
