"""Workers that come and go, none of which shares a folder with another or with the person."""

import getpass
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import anyio
import pytest

from benchmarks.cluster import chaos
from runtime.app.cluster.budget import totals_of
from runtime.app.cluster.local import LocalCluster, end
from runtime.app.cluster.orders import order_of, place
from runtime.schemas import events as ev
from tests.cluster.looks import hang, logged, outputs, results
from tests.program import RUNTIME, call, sh, wait_for


async def give_up_on(run):
    """What Temporal does once a worker has been silent for long enough."""
    from temporalio.client import Client

    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    await client.get_async_activity_handle(workflow_id=f"{run}/1", run_id=None, activity_id="1").fail(OSError())


def test_runs_survive_a_kill_a_freeze_and_a_crash_of_postgres(servers, fleet):
    fleet.environ["RUNTIME_FAILOVER_SECONDS"] = "3"
    outcome = chaos(servers, fleet, fleet.workers(3, 3), runs=8, count=6, delay=0.2)
    assert outcome["runs done"] == 8 and outcome["runs taken over"] >= 2
    assert outcome["logs that do not replay"] == outcome["actions that started twice"] == 0
    assert outcome["workspaces that lack a logged change"] == 0


def test_a_run_whose_worker_dies_in_mid_step_keeps_every_logged_change(fleet, cli, batch, repo, tmp_path):
    repo.commit({"old": "old\n", "gone": "", ".gitignore": "build/\n.env\n"})
    work = "echo new > old; rm gone; ln -s old link; echo true > tool; chmod +x tool; mkdir build; touch build/x"
    calls = [
        {"name": "bash", "arguments": {"command": work}},
        {"name": "write_file", "arguments": {"path": ".env", "content": "written\n"}},
        {"name": "bash", "arguments": hang(tmp_path / "hanging")},
    ]
    first, look = fleet.worker(), sh("cat link .env; ./tool && ls; git rev-list --count HEAD")
    watching = cli.spawn(*batch([{"calls": calls}, look, "Done."], "-y", tasks=[{"repo": str(repo.path)}]))
    wait_for((tmp_path / "hanging").exists)
    first.kill()
    (tmp_path / "hanging").unlink()
    anyio.run(give_up_on, fleet.ask("select run from runtime.tasks")[0][0])
    fleet.worker()
    assert watching.wait() == 0
    run = results(cli)[0]["run"]
    assert outputs(run)[-1].split() == ["new", "written", "link", "old", "tool", "1"]
    assert len(logged(run, ev.ActionAbandoned)) == 1 and not (tmp_path / "hanging").exists()
    told = cli("show", run, "--request", "--step", 2).stdout
    assert "did not travel" in told and "build/" in told


def test_what_a_subagent_logged_travels_too(fleet, cli, batch, tmp_path):
    child = [sh("echo from the child > note"), hang(tmp_path / "hanging"), sh("cat note"), "Noted."]
    settings = "-c", f"agents.scribe={json.dumps({'description': 'Writes.', 'model': {'outputs': child}})}"
    first = fleet.worker()
    watching = cli.spawn(*batch([call("delegate", agent="scribe", task="Write."), "Done."], "-y", *settings))
    wait_for((tmp_path / "hanging").exists)
    first.terminate()
    fleet.worker()
    assert first.wait() == 0 and watching.wait() == 0
    [finished] = logged(results(cli)[0]["run"], ev.ActionFinished)
    assert outputs(finished.outcome.child)[-1] == "from the child\n"


def test_a_parked_run_holds_no_worker_and_is_approved_from_anywhere(fleet, cli, batch, workspace):
    write = {"name": "write_file", "arguments": {"path": "draft", "content": "kept\n"}}
    command = {"name": "bash", "arguments": {"command": 'cp draft final; echo "$MACHINE"'}}
    first = fleet.worker(1)
    arguments = batch([{"calls": [write, command]}, "Done."], "--mode", "edits", tasks=[{}, {}])
    cli(*arguments, code=4)
    approved, rejected = (result["run"] for result in results(cli))
    status = cli.json("cluster", "status", "--json")
    assert (status["queued"], list(status["workers"].values())) == (0, [0])
    wait_for(lambda: not list(first.home.glob("home/workers/1/runs/*")))
    end(first)
    fleet.worker(MACHINE="second")

    assert [run["status"] for run in cli.json("list", "--json")] == ["waiting"] * 2
    assert cli("resume", approved[:14], "--approve", env={"MACHINE": "mine"}).stdout == "Done.\n"
    assert outputs(approved)[-1] == "second\n" and not (workspace / "final").exists()
    assert f'"by":"{getpass.getuser()}"' in cli("export", approved, "--format", "log").stdout
    assert "not waiting" in cli("resume", approved, "--approve", code=2).stderr
    assert "agent.nope" in cli("resume", rejected, "--approve", "-c", "agent.nope=1", code=2).stderr
    cli("resume", rejected, "--reject", "Not today.")
    assert "Not today." in cli("show", rejected).stdout
    cli("replay", approved, rejected)
    assert "+++ b/final\n@@ -0,0 +1 @@\n+kept" in cli("export", approved, "--format", "patch").stdout
    cli(*arguments)
    assert [result["status"] for result in results(cli)] == ["done"] * 2


def test_runs_go_on_unwatched_and_can_be_stopped_and_resumed(fleet, cli, batch, tmp_path):
    arguments = batch([hang(tmp_path / "hanging"), "Done."], "-y")
    watching = cli.spawn(*arguments, env=os.environ | {"RUNTIME_FAILOVER_SECONDS": "8"})
    wait_for(lambda: fleet.ask("select run from runtime.tasks"))
    watching.send_signal(signal.SIGINT)
    assert watching.wait() == 130
    worker, run = fleet.worker(), results(cli)[0]["run"]
    wait_for((tmp_path / "hanging").exists)
    assert "queued or running" in cli("resume", run, code=2).stderr
    cli("cluster", "stop", run[:8])
    assert [listed["status"] for listed in cli.json("list", "--json")] == ["interrupted"]
    wait_for(lambda: not fleet.load(worker) and not list(worker.home.glob("home/workers/1/runs/*")))

    # As if a batch had died between its write to Postgres and its call to Temporal.
    anyio.run(place, fleet.database, anyio.run(order_of, fleet.database, run)[0], 2)
    cli(*arguments)
    assert len(logged(run, ev.ActionStarted)) == len(logged(run, ev.ActionFinished)) == 1
    cli("replay", run)


def test_a_stop_needs_no_worker_and_a_dead_workers_request_holds_up_no_other(fleet, cli, batch):
    worker, replies = fleet.worker(1), [{"text": "Late.", "delay": 600}]
    watching = cli.spawn(*batch(replies, "--total-cost-limit", 5, tasks=[{}, {}]))
    wait_for(lambda: fleet.ask("select 1 from runtime.requests") and len(fleet.ask("select 1 from runtime.tasks")) == 2)
    worker.kill()
    name = (cli.workspace / "out" / "batch-id").read_text().strip()
    assert "Stopped 2 runs" in cli("cluster", "stop", name, env={"RUNTIME_FAILOVER_SECONDS": "1"}).stderr
    assert watching.wait() == 130
    fleet.worker()
    cli(*batch([{"text": "Done.", "cost": 1}], "--total-cost-limit", 5, "--allow-changes", tasks=[{}, {}]))
    totals = anyio.run(totals_of, fleet.database, name)
    assert (totals.calls, totals.cost) == (3, 2)


async def tell_temporal(how, run):
    """What any user of the machine can do, with no password."""
    from temporalio.client import Client

    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    await getattr(client.get_workflow_handle(f"{run}/1"), how)()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["cancel", "terminate"])
def test_a_cancellation_that_only_temporal_knows_stops_no_run(fleet, cli, batch, tmp_path, monkeypatch, how):
    monkeypatch.setenv("RUNTIME_FAILOVER_SECONDS", "2")
    worker = fleet.worker(1)
    wait = sh(f"touch {tmp_path}/begun; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo whole")
    watching = cli.spawn(*batch([wait, "Done."], "-y", tasks=[{}, {}]))
    wait_for(lambda: (tmp_path / "begun").exists() and len(fleet.ask("select 1 from runtime.tasks")) == 2)
    for (run,) in fleet.ask("select run from runtime.tasks"):  # one at work, and one queued
        wait_for(lambda run=run: _told(how, run))
    [(then,)] = fleet.ask("select now()")
    wait_for(lambda: fleet.ask(f"select 1 from runtime.workers where seen > '{then}'::timestamptz + '1.5 s'"))
    (tmp_path / "go").touch()
    assert watching.wait() == 0 and "queued again" in worker.said()
    for result in results(cli):
        assert outputs(result["run"]) == ["whole\n"] and not logged(result["run"], ev.RunResumed)


def _told(how, run):
    from temporalio.service import RPCError

    with suppress(RPCError):  # its workflow starts a moment after its row is there
        anyio.run(tell_temporal, how, run)
        return True
    return False


@pytest.mark.slow
def test_a_dead_worker_is_listed_as_silent_and_a_batch_says_that_it_has_none(fleet, cli, batch):
    dead, leaves = fleet.workers(2, 3)
    assert cli("cluster", "status").stdout.count("alive  0 of 3") == 2
    dead.kill(), dead.wait(), end(leaves)
    fleet.ask("update runtime.workers set seen = seen - interval '5 minutes'")
    done = cli("cluster", "status")
    assert re.search(rf":{dead.pid} +silent +0 of 3 +5 min \d+ s ago", done.stdout) and "No worker" in done.stderr
    assert [beat["alive"] for beat in cli.json("cluster", "status", "--json")["heartbeats"].values()] == [False]
    watching = fleet.batch("waits", 1, ["Done."])
    wait_for(lambda: "No worker is alive" in watching.said())
    assert f"runtime cluster stop {(fleet.folder / 'waits/batch-id').read_text()}" in watching.said()
    fleet.worker()
    assert watching.wait() == 0


def test_total_limits_hold_across_workers_and_can_be_raised(fleet, cli, batch):
    fleet.workers(2, 2)
    replies = [*(sh(f"echo {step}", cost=1) for step in range(2)), {"text": "Done.", "cost": 0.5}]
    arguments = batch(replies, "-y", tasks=[{}] * 4)
    cli(*arguments, "--total-call-limit", 5, code=3)
    assert sum(result["steps"] for result in results(cli)) == 5
    cli(*arguments, "--total-cost-limit", 7, code=3)
    assert 7 <= sum(result["cost"] for result in results(cli)) < 8
    cli(*arguments)
    assert fleet.ask("select calls, cost from runtime.batches") == [(12, 10)]


def test_one_command_starts_a_cluster_that_replaces_dead_workers_and_keeps_its_runs(public_folder, cli, batch, home):
    home.mkdir(mode=0o755)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with cli.spawn("cluster", "up", "--dir", public_folder / "up", **pipes) as process:
        try:
            another_shell = ["sh", "-c", f'{process.stdout.readline().strip()} && exec "$@"', "sh"]
            its_worker = next(filter(None, (re.match(r"Worker .*:(\d+) takes", line) for line in process.stderr)))[1]
            os.kill(int(its_worker), signal.SIGKILL)
            assert f"{its_worker} has died" in process.stderr.readline()
            subprocess.run([*another_shell, *RUNTIME, *batch(["Done."])], cwd=cli.workspace, check=True)
        finally:
            end(process)
    assert home.stat().st_mode & 0o777 == 0o700
    assert process.returncode == 0
    with LocalCluster(public_folder / "up") as again:
        again.stop("temporal", signal.SIGKILL)  # it takes seconds to stop by itself
        assert "done" in cli("list", env=again.environ).stdout


def test_runs_of_this_machine_need_no_server_and_import_none(workspace):
    program = (
        "import sys, runtime; from tests.program import scripted\n"
        f"run = runtime.Agent(scripted('Done.', environment={{'cwd': {str(workspace)!r}}})).run('Task.')\n"
        "print(run.result, *(name for name in sys.modules if any(word in name for word in sys.argv[1:])))"
    )
    for url, words in ("", ["cluster"]), ("not even a URL", []):
        argv = [sys.executable, "-c", program, "psycopg", "temporalio", *words]
        root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        done = subprocess.run(argv, cwd=root, env=os.environ | {"RUNTIME_CLUSTER": url}, capture_output=True, text=True)
        assert done.stdout == "Done.\n", done.stderr
