"""Batches on real workers, none of which shares a folder with another or with the person."""

# ruff: noqa: F811

import json
import os
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import anyio
import pytest

from benchmarks.cluster import chaos
from runtime.adapters.cluster.local import end
from runtime.adapters.cluster.orders import order_of, place
from runtime.adapters.logs.archive import load
from runtime.schemas import events as ev
from tests.batch.conftest import image, repo, rootfs  # noqa: F401
from tests.batch.test_repositories import FIX, assert_fixes, in_podman, published  # noqa: F401
from tests.environments.places import containers_of
from tests.program import call, script, sh, wait_for
from tests.provider import Provider, Refusal

KEY = "sk-the-workers-own-key-0123456789"


@pytest.fixture
def batch(cli, workspace):
    """The arguments of a batch of these tasks."""

    def arguments(outputs, *flags, tasks=({},)):
        lines = (json.dumps({"id": f"t{n}", "task": "A secret plan.", **task}) for n, task in enumerate(tasks))
        (workspace / "tasks.jsonl").write_text("\n".join(lines))
        return "batch", "tasks.jsonl", "-o", "out", "--cluster", *script(*outputs), *flags

    return arguments


def results(cli):
    return [json.loads(line) for line in (cli.workspace / "out" / "results.jsonl").read_text().splitlines()]


def logged(run, kind):
    return [event for event in anyio.run(load, run).events if isinstance(event, kind)]


def outputs(run):
    return [event.outcome.output for event in logged(run, ev.ActionFinished)]


def hang(flag):
    return sh(f"touch {flag}; sleep 600")


def test_runs_survive_a_kill_a_freeze_and_a_crash_of_postgres(servers, fleet):
    outcome = chaos(servers, fleet, [fleet.worker(3) for _ in range(3)], runs=8, count=6, delay=0.3)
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
    fleet.worker()
    first.terminate()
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
    assert cli.json("cluster", "status", "--json") == {"queued": 0, "workers": {}}
    wait_for(lambda: not list(first.home.glob("home/workers/1/runs/*")))
    end(first)
    fleet.worker(MACHINE="second")

    assert [run["status"] for run in cli.json("list", "--json")] == ["waiting"] * 2
    assert cli("resume", approved[:14], "--approve", env={"MACHINE": "mine"}).stdout == "Done.\n"
    assert outputs(approved)[-1] == "second\n" and not (workspace / "final").exists()
    assert "not waiting" in cli("resume", approved, "--approve", code=2).stderr
    assert "agent.nope" in cli("resume", rejected, "--approve", "-c", "agent.nope=1", code=2).stderr
    cli("resume", rejected, "--reject", "Not today.")
    assert "Not today." in cli("show", rejected).stdout
    cli("replay", approved, rejected)
    assert "+++ b/final\n@@ -0,0 +1 @@\n+kept" in cli("export", approved, "--format", "patch").stdout
    cli(*arguments)
    assert [result["status"] for result in results(cli)] == ["done"] * 2


def test_a_folder_goes_as_a_copy_and_its_run_can_be_read_forked_and_deleted(fleet, cli, batch, tmp_path):
    from runtime.cli.inspector.app import Inspector

    (folder := tmp_path / "my prøject").mkdir()
    (folder / "notes").write_text("first\n")
    fleet.worker()
    cli(*batch([sh("echo second >> notes; seq 20000"), "Done."], "-y", tasks=[{"cwd": str(folder)}]))
    run = results(cli)[0]["run"]
    assert (folder / "notes").read_text() == "first\n" and "a copy" in logged(run, ev.Noted)[0].text

    async def inspect():
        async with (await Inspector.open(run)).run_test() as pilot:
            return pilot.app.screen.tape.events

    assert anyio.run(inspect) == anyio.run(load, run).events
    assert "+second" in cli("diff", run).stdout
    assert "only a worker" in cli("rewind", run, "--step", 0, "--yes", code=2).stderr
    fork = cli("fork", run, "--step", 1, "--into", tmp_path / "copy").stdout.strip()
    assert (tmp_path / "copy" / "notes").read_text() == "first\nsecond\n"
    fresh = {"RUNTIME_HOME": str(tmp_path / "another machine")}
    kept = cli("fork", run, env=fresh).stdout.strip()
    cli("rm", fork, run)
    assert "+second" in cli("diff", kept, env=fresh).stdout
    assert len(list((tmp_path / "another machine" / "blobs").iterdir())) == 1
    for table in "tasks", "runs", "events", "snapshots", "blobs":
        assert fleet.ask(f"select count(*) from runtime.{table}") == [(0,)], table


def test_runs_go_on_unwatched_and_can_be_stopped_and_carried_on(fleet, cli, batch, tmp_path):
    arguments = batch([hang(tmp_path / "hanging"), "Done."], "-y")
    watching = cli.spawn(*arguments)
    wait_for(lambda: fleet.ask("select run from runtime.tasks"))
    watching.send_signal(signal.SIGINT)
    assert watching.wait() == 130
    worker, run = fleet.worker(), results(cli)[0]["run"]
    wait_for((tmp_path / "hanging").exists)
    assert "at work" in cli("resume", run, code=2).stderr
    cli("cluster", "stop", run[:8])
    wait_for(lambda: not fleet.load(worker) and not list(worker.home.glob("home/workers/1/runs/*")))

    # As if a batch had died between its write to Postgres and its call to Temporal.
    anyio.run(place, fleet.database, anyio.run(order_of, fleet.database, run)[0], 2)
    cli(*arguments)
    assert len(logged(run, ev.ActionStarted)) == len(logged(run, ev.ActionAbandoned)) == 1


def test_total_limits_hold_across_workers_and_can_be_raised(fleet, cli, batch):
    fleet.worker(2), fleet.worker(2)
    replies = [*(sh(f"echo {step}", cost=1) for step in range(2)), {"text": "Done.", "cost": 0.5}]
    arguments = batch(replies, "-y", tasks=[{}] * 4)
    cli(*arguments, "--total-call-limit", 5, code=3)
    assert sum(result["steps"] for result in results(cli)) == 5
    cli(*arguments, "--total-cost-limit", 7, code=3)
    assert 6 <= sum(result["cost"] for result in results(cli)) < 8
    cli(*arguments)
    assert fleet.ask("select calls, cost from runtime.batches") == [(12, 10)]


def test_a_workspace_inside_an_image_travels_as_a_patch(fleet, cli, batch, repo, published, in_podman):
    fleet.worker()
    arguments = batch([sh(FIX), sh("cat new.txt; ls -a"), "Done."], "-y", *in_podman)
    (cli.workspace / "tasks.jsonl").write_text(json.dumps(published))
    cli(*arguments, "--step-limit", 1, code=3)
    run = results(cli)[0]["run"]
    wait_for(lambda: not containers_of(run))
    cli(*arguments, "--step-limit", 3)
    assert outputs(run)[-1].startswith("né\n") and ".runtime" not in outputs(run)[-1]
    assert_fixes(
        repo, published["base_commit"], json.loads((cli.workspace / "out/preds.jsonl").read_text())["model_patch"]
    )
    wait_for(lambda: not containers_of(run))


def test_a_worker_uses_its_own_key_and_waits_out_a_rate_limit(fleet, cli, batch):
    fleet.worker(RUNTIME_API_KEY=KEY)
    with Provider(Refusal(429, headers={"retry-after": "0"}), sh("touch made"), "Done.", keys=[KEY]) as provider:
        arguments = *batch([])[:5], "-y", "-m", "fake", "--base-url", provider.url, "-c", "model.max_retries=0"
        cli(*arguments, env={"RUNTIME_API_KEY": "the-submitters-key-stays-with-them"})
    assert len(provider.requests) == 3 and results(cli)[0]["answer"] == "Done."


def test_a_secret_in_the_settings_does_not_travel_so_a_worker_needs_its_own(fleet, cli, batch):
    worker = fleet.worker()
    arguments = batch([sh('echo "${#DEPLOY_TOKEN}"'), "Done."], "-y", "-c", "environment.env.DEPLOY_TOKEN=mine-4711")
    assert "DEPLOY_TOKEN held a secret" in cli(*arguments, code=1).stdout
    assert b"mine-4711" not in fleet.ask('select "order" from runtime.tasks')[0][0]
    (worker.home / "config.toml").write_text('[environment.env]\nDEPLOY_TOKEN = "own"')
    cli(*arguments)
    assert outputs(results(cli)[0]["run"]) == ["3\n"]


def test_a_task_that_cannot_start_fails_alone(fleet, cli, batch, tmp_path):
    fleet.worker()
    cli(*batch(["Done."], tasks=[{"repo": str(tmp_path / "none")}, {"cwd": str(tmp_path / "none")}, {}]), code=1)
    assert [result["status"] for result in results(cli)] == ["failed", "failed", "done"]
    assert "Cannot clone" in results(cli)[0]["reason"]


def test_temporal_holds_ids_alone_and_no_secret_is_kept_anywhere(servers, fleet, cli, batch, url, tmp_path):
    password = urlsplit(url).password
    (tmp_path / "leaked").write_text(f"{KEY} {password}")
    worker = fleet.worker(OPENAI_API_KEY=KEY)
    done = cli(*batch([sh(f"env; cat {tmp_path}/leaked"), "Done."], "-y"))
    run = results(cli)[0]["run"]
    assert "RUNTIME_CLUSTER" not in outputs(run)[0] and outputs(run)[0].count("[masked:") == 2

    async def history():
        from temporalio.client import Client

        handle = (await Client.connect(servers.environ["TEMPORAL_ADDRESS"])).get_workflow_handle(f"{run}/1")
        await handle.result()
        return [event.SerializeToString() for event in (await handle.fetch_history()).events]

    events = b"".join(anyio.run(history))
    assert run.encode() in events and not any(text in events for text in (b"secret plan", b"leaked", b"Done."))
    rows = fleet.ask('select line from runtime.events union all select "order" || result from runtime.tasks')
    everything = b"".join([events, *(row for (row,) in rows), (done.stdout + done.stderr + worker.said()).encode()])
    assert KEY.encode() not in everything and password.encode() not in everything


def test_a_wrong_setting_is_named_and_its_password_is_not(fleet, cli, url):
    password = urlsplit(url).password
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{closed.getsockname()[1]}"
        for name, value, code in [
            ("RUNTIME_CLUSTER", url.replace(password, f"wrong{password}"), 1),
            ("RUNTIME_CLUSTER", url.replace(password, f"%zz{password}"), 2),
            ("RUNTIME_CLUSTER", url.replace(password, f"x@{password}"), 2),
            ("RUNTIME_CLUSTER", url.replace("postgresql://", ""), 2),
            ("RUNTIME_CLUSTER", "", 2),
            ("TEMPORAL_ADDRESS", nowhere, 1),
            ("RUNTIME_FAILOVER_SECONDS", "soon", 2),
        ]:
            said = cli("worker", env={name: value}, code=code).stderr
            assert name in said and password not in said


def test_one_command_starts_a_cluster_that_keeps_its_runs(public_folder, cli, batch):
    def up():
        process = cli.spawn("cluster", "up", "--dir", public_folder / "up", stdout=subprocess.PIPE, text=True)
        return process, process.stdout.readline().strip()

    def in_another_shell(*arguments):
        argv = ["sh", "-c", f'{source} && exec "$@"', "sh", sys.executable, "-P", "-m", "runtime", *arguments]
        return subprocess.run(argv, cwd=cli.workspace, capture_output=True, text=True, check=True).stdout

    for arguments in batch(["Done."]), ("list",):
        process, source = up()
        try:
            assert "done" in in_another_shell(*arguments)
        finally:
            end(process)
        assert process.returncode == 0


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
