"""A cluster on loopback: what a run costs each server, and whether runs survive the loss of workers and of Postgres.

python benchmarks/cluster.py [RUNS]. It needs the `cluster` extra, `temporal`, PostgreSQL, and Linux's /proc.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import anyio

from runtime.adapters.postgres.database import Database
from runtime.adapters.postgres.store import PostgresStore
from runtime.app.cluster.local import LocalCluster, end
from runtime.app.cluster.orders import workloads
from runtime.core.replay import replay
from runtime.schemas import events as ev

sys.path.append(str(Path(__file__).parents[1]))

from tests.program import RUNTIME, script, wait_for

until = partial(wait_for, seconds=600)
STEPS, MODEL_SECONDS, WINDOW_SECONDS = 10, 1.0, 24


class Fleet:
    """Workers and batches, each with a RUNTIME_HOME of its own."""

    def __init__(self, folder, environ):
        self.folder, self.environ, self.database = folder, environ, Database(environ["RUNTIME_CLUSTER"])
        self._stack, self._count = ExitStack(), 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def spawn(self, *arguments, **environ):
        self._count += 1
        home = self.folder / f"machine-{self._count}"
        home.mkdir(parents=True)
        own = {"RUNTIME_HOME": str(home / "home"), "RUNTIME_CONFIG": str(home / "config.toml")}
        with open(home / "output", "w") as output:
            process = subprocess.Popen(
                [*RUNTIME, *map(str, arguments)], cwd=home, env=os.environ | self.environ | own | environ,
                stdin=subprocess.DEVNULL, stdout=output, stderr=output,
            )  # fmt: skip
        process.home, process.said = home, (home / "output").read_text
        self._stack.callback(end, process)
        self._stack.callback(process.send_signal, signal.SIGCONT)
        return process

    def workers(self, number, jobs=16, **environ):
        workers = [self.spawn("worker", "-j", jobs, **environ) for _ in range(number)]
        until(lambda: all("takes" in worker.said() or worker.poll() is not None for worker in workers))
        for worker in workers:
            assert worker.poll() is None, worker.said()
        return workers

    def worker(self, jobs=16, **environ):
        return self.workers(1, jobs, **environ)[0]

    def batch(self, name, runs, outputs):
        tasks = self.folder / f"{name}.jsonl"
        tasks.write_text("".join(json.dumps({"id": f"t{n}", "task": f"Task {n}."}) + "\n" for n in range(runs)))
        return self.spawn("batch", tasks, "-o", self.folder / name, "--cluster", "--yolo", *script(*outputs))

    def logs(self, name):
        results = map(json.loads, (self.folder / name / "results.jsonl").read_text().splitlines())
        return {result["run"]: anyio.run(PostgresStore(self.database).read, result["run"]) for result in results}

    def ask(self, statement):
        return anyio.run(self.database, statement)

    def load(self, worker):
        return sum(n for name, n in anyio.run(workloads, self.database).items() if f"{name}".endswith(f":{worker.pid}"))


def steps(count, witness, delay):
    """Each step signs a file in its workspace, and one outside that sees every start on every worker."""
    sign = 'echo "$(basename "$(dirname "$PWD")") {0}" >> {1}; echo {0} >> steps.txt'
    signing = [{"command": sign.format(step, witness), "delay": delay} for step in range(1, count + 1)]
    return [*signing, {"command": "cat steps.txt"}, "Done."]


def chaos(cluster, fleet, workers, runs, count, delay):
    """Kills one worker, freezes another until its runs have gone elsewhere, thaws it, and crashes Postgres."""
    witness = fleet.folder / "witness"
    witness.touch()
    killed, frozen, _ = workers
    earlier = fleet.ask("select count(*) from runtime.runs")[0][0]
    batch = fleet.batch("chaos", runs, steps(count, witness, delay))

    def past(share):
        return len(witness.read_text().splitlines()) >= share * runs * count

    until(lambda: past(0.15) and fleet.ask("select count(*) from runtime.runs") == [(earlier + runs,)])
    until(lambda: fleet.load(killed) and fleet.load(frozen))
    killed.kill()
    frozen.send_signal(signal.SIGSTOP)
    until(lambda: not fleet.load(frozen))
    frozen.send_signal(signal.SIGCONT)
    until(lambda: past(0.6))
    unfinished = fleet.ask("select count(*) from runtime.tasks where busy")[0][0]
    cluster.stop("postgres", signal.SIGQUIT)  # with no checkpoint, so it recovers as after a power cut
    cluster.start_postgres()
    batch.wait(1800)

    logs, starts = fleet.logs("chaos"), Counter(witness.read_text().splitlines())
    return {
        "runs done": sum(getattr(events[-1], "status", "") == "done" for events in logs.values()),
        "runs taken over": sum(any(type(e) is ev.RunResumed for e in events) for events in logs.values()),
        "runs unfinished when Postgres crashed": unfinished,
        "actions of unknown outcome": sum(type(e) is ev.ActionAbandoned for events in logs.values() for e in events),
        "logs that do not replay": sum(bool(replay(events)) for events in logs.values()),
        "actions that started twice": sum(times > 1 for times in starts.values()),
        "workspaces that lack a logged change": sum(map(_lacks_a_change, logs.values())),
    }


def _lacks_a_change(events):
    finished = {event.action: event.outcome for event in events if type(event) is ev.ActionFinished}
    last = max(event.action for event in events if type(event) is ev.ActionStarted)
    return last in finished and not set(map(str, finished.keys() - {last})) <= set(finished[last].output.split())


def cpu_seconds(pid):
    """With its children, living and dead."""
    try:
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        children = [pid for path in Path(f"/proc/{pid}/task").glob("*/children") for pid in path.read_text().split()]
    except OSError:
        return 0
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def meters(cluster, fleet, workers):
    [(written, stored, commits)] = fleet.ask(
        "select pg_current_wal_lsn() - '0/0', pg_database_size(current_database()), txid_current()"
    )
    return Counter(
        {f"{name}: CPU ms": 1000 * cpu_seconds(server.pid) for name, server in cluster.servers.items()}
        | {"temporal: resident kB": resident_bytes(cluster.servers["temporal"].pid) / 1000}
        | {"temporal: stored kB": sum(path.stat().st_size for path in cluster.folder.glob("temporal.db*")) / 1000}
        | {"postgres: write transactions": commits, "postgres: WAL kB": float(written) / 1000}
        | {"postgres: stored kB": stored / 1000}
        | {"workers: CPU ms": 1000 * sum(cpu_seconds(worker.pid) for worker in workers)}
        | {"workers: resident kB": sum(resident_bytes(worker.pid) for worker in workers) / 1000}
    )


def report(title, figures, per=1, only=""):
    print(title)
    for name, figure in sorted(figures.items()):
        if any(word in name for word in only.split("|")):
            print(f"  {name:40} {figure / per:10.4g}", flush=True)


def main(runs):
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o711)
        with LocalCluster(Path(scratch, "servers")) as cluster, Fleet(Path(scratch), cluster.environ) as fleet:
            workers = fleet.workers(3, runs * 2 // 5)

            def over(work):
                before = meters(cluster, fleet, workers)
                work()
                (after := meters(cluster, fleet, workers)).subtract(before)
                return after

            def open_runs():
                fleet.batch("open", runs, [{"text": "Done.", "delay": 3600}])
                until(lambda: fleet.ask("select count(*) from runtime.runs where writer is not null") == [(runs,)])

            fleet.batch("warm", 12, steps(1, os.devnull, 0)).wait()
            idle = over(lambda: time.sleep(WINDOW_SECONDS))
            report("With no runs, each second", idle, WINDOW_SECONDS, "CPU")
            report(f"Each of {runs} open runs holds", over(open_runs), runs, "resident")
            batch = (fleet.folder / "open" / "batch-id").read_text().strip()
            time.sleep(5)
            (held := over(lambda: time.sleep(WINDOW_SECONDS))).subtract(idle)
            report("Each open run, each second that it is watched and waits", held, runs * WINDOW_SECONDS, "CPU")
            fleet.spawn("cluster", "stop", batch).wait()
            until(lambda: not list(fleet.folder.glob("*/home/workers/*/runs/*")))

            began = time.monotonic()
            calm = over(lambda: fleet.batch("calm", runs, steps(STEPS, os.devnull, MODEL_SECONDS)).wait())
            title = f"Each of {runs} runs of {STEPS + 2} steps, {STEPS} of which change a file"
            report(f"{title} ({time.monotonic() - began:.0f} s in all)", calm, runs, "CPU|stored|WAL|transactions")

            began, outcome = time.monotonic(), chaos(cluster, fleet, workers, runs, STEPS, MODEL_SECONDS)
            report(f"The same with a kill, a freeze and a crash ({time.monotonic() - began:.0f} s in all)", outcome)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
