"""Batches on one real worker, which all of these tests share."""

import json
import os
import shutil
import socket
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import pytest

from benchmarks.cluster import Fleet
from runtime.app.archive import load
from runtime.app.cluster.orders import order_of
from runtime.app.cluster.queue import Queue
from runtime.schemas import events as ev
from tests.batch.test_repositories import BUGGY, FIX, assert_fixes, instance
from tests.batch.test_totals import greedy
from tests.cluster.looks import logged, outputs, results
from tests.environments.places import containers_of
from tests.program import sh, wait_for
from tests.provider import Provider, Refusal

KEY, OTHER_KEY = "sk-the-workers-own-key-0123456789", "sk-a-providers-key-0123456789"
GIT = "git -c user.name=t -c user.email=t@example.org"
PUT_AWAY = (
    f"git checkout -qb side; {FIX}; git add new.txt; {GIT} commit -qm Side; git checkout -q @{{-1}};"
    f" git add latin.txt; {GIT} stash -q -- calc.py latin.txt; git add data.bin"
)
"""It leaves part of the fix in a commit, part in the stash, and part in the index."""
TAKE_OUT = (
    f"git diff --cached --name-only; git log --format=%s side; {GIT} stash pop -q; git checkout -q side new.txt;"
    " git fsck --no-dangling"
)
TAKEN_OUT = "data.bin\nSide\nA change\n"


def prediction(cli):
    return json.loads((cli.workspace / "out/preds.jsonl").read_text())["model_patch"]


@pytest.fixture(scope="module", autouse=True)
def worker(servers, tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("shared").resolve(), servers.environ) as fleet:
        with pytest.MonkeyPatch.context() as monkeypatch:
            for name in os.environ.keys() - {"PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH", "XDG_RUNTIME_DIR"}:
                monkeypatch.delenv(name)
            worker = fleet.worker(RUNTIME_API_KEY=KEY, OPENAI_API_KEY=OTHER_KEY)
        yield worker


def test_a_folder_goes_as_a_copy_and_its_run_can_be_read_forked_and_deleted(fleet, cli, batch, tmp_path):
    from runtime.cli.inspector.app import Inspector

    (folder := tmp_path / "my prøject").mkdir()
    (folder / "notes").write_text("first\n")
    (folder / "keys").write_text(key := "sk-the-submitters-key-0123456789")
    arguments = batch([sh("echo second >> notes; seq 20000"), "Done."], "-y", tasks=[{"cwd": str(folder)}])
    cli(*arguments, env={"OPENAI_API_KEY": key})
    run = results(cli)[0]["run"]
    assert (folder / "notes").read_text() == "first\n" and "a copy" in logged(run, ev.Noted)[0].text

    async def inspect():
        async with (await Inspector.open(run)).run_test() as pilot:
            return pilot.app.screen.index.events

    assert anyio.run(inspect) == anyio.run(load, run).events
    assert "+second" in cli("diff", run).stdout
    assert "only a worker" in cli("rewind", run, "--step", 0, "--yes", code=2).stderr
    fork = cli("fork", run, "--step", 1, "--into", tmp_path / "copy").stdout.strip()
    assert (tmp_path / "copy" / "notes").read_text() == "first\nsecond\n"
    assert not (tmp_path / "copy" / "keys").exists() and "paths: keys" in logged(run, ev.Noted)[0].text
    fresh = {"RUNTIME_HOME": str(tmp_path / "another machine")}
    kept = cli("fork", run, env=fresh).stdout.strip()
    cli("rm", fork, run)
    assert "+second" in cli("diff", kept, env=fresh).stdout
    assert len(list((tmp_path / "another machine" / "blobs").iterdir())) == 1
    for table in "tasks", "runs", "events", "snapshots", "blobs":
        assert fleet.ask(f"select count(*) from runtime.{table}") == [(0,)], table


def test_commits_stashes_and_the_index_move_with_a_run_though_its_branch_has_gone_on(fleet, cli, batch, repo, worker):
    commit = repo.commit({"calc.py": BUGGY})
    nested = f"git init -q new; git init -q inner; cd inner; {GIT} commit -q --allow-empty -m Inner"
    look = f"{TAKE_OUT}; git -C inner log --format=%s; git -C new rev-parse --git-dir; rm -rf inner new"
    arguments = batch([sh(f"{PUT_AWAY}; {nested}"), sh("git pack-refs --all"), sh(look), "Done."], "-y")
    (cli.workspace / "tasks.jsonl").write_text(json.dumps(instance("trunk", repo=str(repo.path))))
    for steps in 1, 2:
        cli(*arguments, "--step-limit", steps, code=3)
        repo.git("commit", "--amend", "-m", f"Rewritten {steps}")
        for clone in worker.home.glob("home/workers/1/clones/*"):  # as on another machine
            shutil.rmtree(clone)
    cli(*arguments, "--step-limit", 4)
    assert outputs(results(cli)[0]["run"])[-1] == f"{TAKEN_OUT}Inner\n.git\n"
    assert_fixes(repo, commit, prediction(cli))


def test_a_later_batch_finds_a_branch_where_it_is_now(fleet, cli, batch, repo):
    for version in "12":
        repo.commit({"version": version})
        shutil.rmtree(cli.workspace / "out", ignore_errors=True)
        cli(*batch([sh("cat version"), "Done."], tasks=[{"repo": str(repo.path)}]))
        assert outputs(results(cli)[0]["run"]) == [version]


def test_a_run_whose_files_cannot_be_kept_is_not_done(fleet, cli, batch):
    said = cli(*batch([sh("touch a b"), "Done."], "-y", "-csnapshots.max_files=1"), code=1).stdout
    assert "its files cannot be kept" in said and "snapshots.max_files" in said


def test_no_more_runs_are_out_at_once_than_the_batch_allows(fleet, cli, batch, tmp_path):
    alone = sh(f"mkdir {tmp_path}/busy && sleep 0.2 && rmdir {tmp_path}/busy && echo alone")
    cli(*batch([alone, "Done."], "-y", "-j", 1, tasks=[{"cwd": str(tmp_path / "none")}, {}, {}]), code=1)
    assert [outputs(result["run"]) for result in results(cli)[1:]] == [["alone\n"]] * 2


@pytest.mark.parametrize("cheap", [[], [sh("ls", cost=0)]], ids=["from the start", "suddenly"])
def test_the_total_cost_holds_when_many_requests_are_dearer_than_their_estimate(fleet, cli, batch, cheap):
    prices = "-cmodel.input_price=0", "-cmodel.output_price=1000", "-cmodel.model_kwargs.max_tokens=1000"
    arguments = batch([*cheap, {"text": "Done.", "cost": 1, "delay": 0.2}], *prices * bool(cheap), tasks=[{}] * 6)
    cli(*arguments, "--total-cost-limit", 2, code=3)
    assert sum(result["cost"] for result in results(cli)) == 2


def test_a_workspace_inside_an_image_travels_with_its_repository(fleet, cli, batch, repo, published, in_podman):
    arguments = batch(
        [sh(PUT_AWAY), sh(f"{TAKE_OUT}; ls -a"), "Done."], "-y", *in_podman, "-csnapshots.max_file_bytes=9"
    )
    (cli.workspace / "tasks.jsonl").write_text(json.dumps(published))
    cli(*arguments, "--step-limit", 1, code=3)
    run = results(cli)[0]["run"]
    wait_for(lambda: not containers_of(run))
    cli(*arguments, "--step-limit", 3)
    assert outputs(run)[-1].startswith(TAKEN_OUT) and ".runtime" not in outputs(run)[-1]
    assert_fixes(repo, published["base_commit"], prediction(cli))
    wait_for(lambda: not containers_of(run))


def test_a_worker_uses_its_own_key_and_waits_out_a_rate_limit(fleet, cli, batch):
    with Provider(Refusal(429, headers={"retry-after": "0"}), sh("touch made"), "Done.", keys=[KEY]) as provider:
        arguments = *batch([])[:5], "-y", "-m", "fake", "--base-url", provider.url, "-c", "model.max_retries=0"
        cli(*arguments, env={"RUNTIME_API_KEY": "the-submitters-key-stays-with-them"})
    assert len(provider.requests) == 3 and results(cli)[0]["answer"] == "Done."


def test_a_secret_in_the_settings_does_not_travel_so_a_worker_needs_its_own(fleet, cli, batch, worker):
    arguments = batch([sh('echo "${#DEPLOY_TOKEN}"'), "Done."], "-y", "-c", "environment.env.DEPLOY_TOKEN=mine-4711")
    assert "DEPLOY_TOKEN held a secret" in cli(*arguments, code=1).stdout
    assert b"mine-4711" not in fleet.ask('select "order" from runtime.tasks')[0][0]
    (worker.home / "config.toml").write_text('[environment.env]\nDEPLOY_TOKEN = "own"')
    cli(*arguments)
    (worker.home / "config.toml").unlink()
    assert outputs(results(cli)[0]["run"]) == ["3\n"]


def test_a_task_that_cannot_start_fails_alone(fleet, cli, batch, tmp_path):
    cli(*batch(["Done."], tasks=[{"repo": str(tmp_path / "none")}, {"cwd": str(tmp_path / "none")}, {}]), code=1)
    assert [result["status"] for result in results(cli)] == ["failed", "failed", "done"]
    assert "Cannot clone" in results(cli)[0]["reason"]


def test_temporal_holds_ids_alone_and_no_secret_is_kept_anywhere(servers, fleet, cli, batch, url, worker, tmp_path):
    password = urlsplit(url).password
    (tmp_path / "leaked").write_text(f"{OTHER_KEY} {password}")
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
    assert not any(secret.encode() in everything for secret in (KEY, OTHER_KEY, password))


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


def test_an_evaluation_is_scored_here_on_the_files_that_the_cluster_holds(fleet, cli, batch, repo, tmp_path):
    repo.commit({"notes": "first\n"})
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "notes").write_text("first\n")
    tasks = [{"repo": str(repo.path), "worth": "SECRET 1"}, {"cwd": str(tmp_path / "folder"), "worth": "SECRET 2"}]
    flags = "-y", "--tries", 2, "--variant", "works", "--variant", 'idles=model.outputs=["Done."]'
    score = 'grep -q first notes && grep -q second notes && echo "${RUNTIME_TASK_WORTH#SECRET }"'
    arguments = batch([sh("echo second >>notes"), "Done."], *flags, tasks=tasks)
    cli(*arguments, "--score", score)
    assert [(line["variant"], line["score"]) for line in results(cli)] == [
        pair for worth in (1, 1, 2, 2) for pair in (("works", worth), ("idles", 0))
    ]
    assert "+second" in Path(results(cli)[0]["patch_file"]).read_text()
    rows = fleet.ask('select line from runtime.events union all select "order" || result from runtime.tasks')
    assert not any(b"SECRET" in row for (row,) in rows)
    cli(*arguments, "--score", "git log --format=%s | grep -q 'A change'")
    assert [line["score"] for line in results(cli)] == [1] * 4 + [0] * 4
    assert fleet.ask("select count(*) from runtime.events")[0][0] == len(rows) - 8


def test_the_total_cost_is_never_passed_however_long_replies_become(fleet, cli, batch):
    with Provider(then=greedy(64_000)) as provider:
        arguments = batch([], tasks=[{"task": "Do it."}] * 8)[:5]
        cli(*arguments, "-m", "gpt-5.4", "--base-url", provider.url, "--total-cost-limit", 1, code=3)
    assert 0.9 < sum(result["cost"] for result in results(cli)) <= 1


def test_a_run_that_finished_just_before_its_worker_died_is_not_resumed(fleet, cli, batch):
    arguments = batch([sh("touch made"), "Done."], "-y")
    cli(*arguments)
    [before] = results(cli)
    events = anyio.run(load, before["run"]).events

    async def retry():
        await (await Queue.connect(fleet.database)).submit((await order_of(fleet.database, before["run"]))[0], 2)

    anyio.run(retry)
    cli(*arguments)
    assert results(cli) == [before] and anyio.run(load, before["run"]).events == events


def test_a_run_is_bisected_here_with_its_repository(fleet, cli, batch, repo):
    repo.commit({"state": "good"})
    steps = [sh("touch a"), sh("echo bad >state"), sh("touch b"), "Done."]
    cli(*batch(steps, "-y", tasks=[{"repo": str(repo.path)}]))
    run = results(cli)[0]["run"]
    done = cli("bisect", run, "--", "git diff --quiet HEAD -- state")
    assert "It first fails after step 2" in done.stdout and f"runtime fork {run} --step 1 --into" in done.stderr
    shutil.rmtree(repo.path)
    assert cli.json("bisect", run, "--json", "--", "grep -q good state")["step"] == 2


def test_a_database_of_the_first_release_gains_the_new_tables_and_keeps_its_runs(fleet, cli, batch):
    import psycopg

    arguments = batch([sh("touch made"), "Done."])
    cli(*arguments, code=4)
    rows = {table: fleet.ask(f"select * from runtime.{table}") for table in ("batches", "tasks", "runs", "events")}
    with psycopg.connect(fleet.database.url) as connection:  # one transaction, so the worker sees only the result
        connection.execute("select pg_advisory_xact_lock(hashtext('runtime')); drop schema runtime cascade")
        connection.execute(Path(__file__).with_name("schema-1.sql").read_bytes())
        for table, kept in rows.items():
            for row in kept:
                connection.execute(f"insert into runtime.{table} values ({', '.join(['%s'] * len(row))})", row)
    assert cli.json("cluster", "status", "--json")["queued"] == 0
    assert cli.json("list", "--json")[0]["status"] == "waiting"
    cli(*arguments, "-y", "-csnapshots.enabled=false")
