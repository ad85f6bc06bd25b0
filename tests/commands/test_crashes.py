"""Real processes, killed and starved."""

import json
import random
import resource
import subprocess
import time

import pytest

from runtime.adapters.logs.files import Reader
from runtime.testing.promises import check_log
from tests.program import alive, script, sh, wait_for
from tests.provider import Provider

STEPS = 30


@pytest.mark.slow
def test_a_run_killed_again_and_again_finishes_and_runs_nothing_twice(cli, workspace):
    def model(body):
        step = sum(message["role"] == "assistant" for message in body["messages"])
        return sh(f"echo {step} >> ran; sleep 0.02") if step < STEPS else "Done."

    dice, acknowledged = random.Random(7), []
    with Provider(then=model) as provider:
        command = ["start", "Count.", "-y", "-m", "fake", "--base-url", provider.url]
        for _ in range(8):
            with cli.spawn(*command, "--json", stdout=subprocess.PIPE) as process:
                lines = [process.stdout.readline() for _ in range(dice.randint(1, 25))]
                time.sleep(dice.uniform(0, 0.05))
                process.kill()
                lines += process.stdout.readlines()
            acknowledged += [json.loads(line) for line in lines if line.endswith(b"\n")]
            command = ["resume"]
        assert cli("resume").stdout == "Done.\n"

    logged, ran = cli.events(), (workspace / "ran").read_text().split()
    assert all(event.items() <= logged[event["seq"] - 1].items() for event in acknowledged)
    assert len(ran) == len(set(ran))
    results = [message["content"] for message in provider.requests[-1]["messages"] if message["role"] == "tool"]
    unknown = {str(step) for step, result in enumerate(results) if "may have run" in result}
    assert len(results) == STEPS and len(unknown) == len(cli.events("action.abandoned"))
    assert set(ran) | unknown == set(map(str, range(STEPS)))
    check_log(Reader(cli.logs()[-1]).read())


def test_a_command_dies_with_the_runtime_and_the_model_is_told_that_it_may_have_run(cli, workspace):
    with cli.spawn(
        "start", "Task.", "-y", *script(sh("echo $$ > pid.part; mv pid.part pid; sleep 600"), "Done.")
    ) as process:
        wait_for((workspace / "pid").exists)
        assert cli.json("list", "--json")[0]["status"] == "running"
        assert f"is open in process {process.pid}" in cli("resume", code=2).stderr
        process.kill()
    wait_for(lambda: not alive(int((workspace / "pid").read_text())))
    assert cli.json("list", "--json")[0]["status"] == "crashed"
    cli("resume")
    assert len(cli.events("action.started")) == 1
    assert "may have run" in cli.json("show", "last", "--request")["messages"][-1]["content"]


def test_when_the_log_cannot_grow_nothing_starts_and_the_run_resumes_once_it_can(cli, workspace):
    outputs = script(sh("touch ran", text="word " * 400), "Done.")
    cli("start", "Task.", "-c", "snapshots.enabled=false", *outputs, code=4)
    room = cli.logs()[-1].stat().st_size + 100

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    with cli.spawn("resume", "--approve", preexec_fn=fill_the_disk, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.read()
    assert process.returncode == 1 and "File too large" in said and "Traceback" not in said
    assert not (workspace / "ran").exists()
    cli("resume", "-y")
    assert (workspace / "ran").exists()


def test_a_reader_that_goes_away_does_not_end_the_run(cli, workspace):
    with cli.spawn(
        "start", "Task.", "-y", "--json", *script(sh("touch ran"), "Done."), stdout=subprocess.PIPE
    ) as process:
        process.stdout.close()
    assert process.returncode == 0 and cli.events()[-1]["status"] == "done"
