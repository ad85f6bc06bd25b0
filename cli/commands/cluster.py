"""`runtime cluster`: starts a local cluster, reports on one, and stops its runs."""

import os
import stat
from pathlib import Path
from typing import Annotated

import typer

from runtime.cli.options import Json, blocking
from runtime.cli.signals import stop_signals
from runtime.cli.text import columns, out, out_json, say
from runtime.errors import Failure, InputError
from runtime.view.wording import count, duration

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
    import time
    from contextlib import closing, suppress

    from runtime.adapters import folders
    from runtime.adapters.postgres.database import require_extra
    from runtime.app.cluster.local import LocalCluster
    from runtime.app.cluster.worker_pool import WorkerPool

    def leave(*_: object) -> None:
        for number in signals:  # a second one must not leave a server behind
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    require_extra()
    signals = stop_signals()
    for number in signals:
        signal.signal(number, leave)
    folder = folder or (folders.home() / "cluster" if os.geteuid() else ROOT_FOLDER)
    _close_home(folders.home(), folder)
    with (
        suppress(KeyboardInterrupt),
        LocalCluster(folder) as cluster,
        closing(WorkerPool(workers, os.environ | cluster.environ, say)) as pool,
    ):
        pool.poll()
        say(f"The cluster is up, with {count(workers, 'worker')}. Ctrl-C stops it. To use it from another shell:")
        out(f". {shlex.quote(str(cluster.settings))}")
        while not (gone := [name for name, server in cluster.servers.items() if server.poll() is not None]):
            pool.poll()
            time.sleep(0.5)
        raise Failure(f"{gone[0]} has stopped. See {cluster.folder / gone[0]}.log")


def _close_home(home: Path, folder: Path) -> None:
    """Makes the home folder private, even if an earlier release left it open."""
    passable = os.geteuid() == 0 and folder.resolve().is_relative_to(home.resolve())  # for PostgreSQL's own user
    try:
        home.mkdir(parents=True, exist_ok=True)
        if home.stat().st_uid == os.geteuid() and not home.stat().st_mode & stat.S_ISVTX:
            home.chmod(0o711 if passable else 0o700)
    except OSError as error:
        raise InputError(f"Cannot use {home}: {error.strerror}. RUNTIME_HOME names another folder.") from None


@command.command()
@blocking
async def status(json: Json = False) -> None:
    """Count the queued runs, and list every worker with its runs and its last heartbeat."""
    from runtime.adapters.postgres.database import Database
    from runtime.app.cluster import heartbeats
    from runtime.app.cluster.orders import workloads

    database = Database.named()
    loads, beats = await workloads(database), await heartbeats.latest(database)
    queued = loads.pop(None, 0)
    runs = dict.fromkeys(beats, 0) | {str(name): number for name, number in loads.items()}
    if json:
        latest = {name: beat._asdict() for name, beat in beats.items()}
        return out_json({"queued": queued, "workers": runs, "heartbeats": latest})
    rows = [("WORKER", "STATE", "RUNS", "LAST HEARTBEAT")]
    for name, number in runs.items():
        if beat := beats.get(name):
            ago = f"{duration(max(beat.seconds_ago, 0))} ago"
            rows.append((name, "alive" if beat.alive else "silent", f"{number} of {beat.slots}", ago))
        else:
            rows.append((name, "unknown", str(number), "none"))
    out(f"{count(queued, 'run')} queued." + (f"\n{columns(rows)}" if runs else ""))
    return None if any(beat.alive for beat in beats.values()) else say(heartbeats.NO_WORKER)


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
