"""Clients and the run's process are killed at random moments. The oracles are the clients' journals and the raw log."""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import pytest

from tests.attach.runs import is_live, logged, writer
from tests.program import script, wait_for

KILLS = int(os.environ.get("RUNTIME_TEST_KILLS", "20"))
CLIENT = """
import itertools, os, sys, anyio
from runtime.app.attach.client import connect
from runtime.errors import Failure
from runtime.schemas import events as ev

run, name, journal = sys.argv[1:]

async def main():
    acknowledged = os.open(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    while True:
        try:
            async with connect(run) as client:
                await client.hold()
                for number in itertools.count(len(open(journal).readlines())):
                    key = f"{name}-{number}"
                    message, command = ev.UserMessage(key, key=key), ev.UserCommand(f"echo {key} >> ran", key=key)
                    await client.send(message if number % 4 else command)
                    await anyio.sleep(0.005)  # a death in here makes it send again what was logged
                    os.write(acknowledged, f"{key}\\n".encode())
        except Failure:
            await anyio.sleep(0.02)

anyio.run(main)
"""


@pytest.mark.slow
def test_no_acknowledged_input_is_lost_and_none_is_applied_twice(cli, workspace, tmp_path):
    chance, journals = random.Random(24), {name: tmp_path / name for name in ("ann", "bob")}
    cli("start", "Go.", "-c", "snapshots.enabled=false", *script("Done."))
    log = cli.logs()[-1]
    run = log.parent.name

    def acknowledged(name):
        return journals[name].read_text().split() if journals[name].exists() else []

    def client(name):
        return subprocess.Popen([sys.executable, "-Pc", CLIENT, run, name, journals[name]])

    cli("resume", run, "--detach", "--paused")
    clients = {name: client(name) for name in journals}
    try:
        for _ in range(KILLS):
            before = {name: len(acknowledged(name)) for name in journals}
            wait_for(lambda before=before: all(len(acknowledged(name)) > count for name, count in before.items()))
            time.sleep(chance.uniform(0, 0.03))
            if (victim := chance.choice([*clients, "run", "run"])) == "run":
                os.kill(writer(log), signal.SIGKILL)
                wait_for(lambda: not is_live(log))
                cli("resume", run, "--detach", "--paused")
            else:
                assert clients[victim].poll() is None
                clients[victim].kill()
                clients[victim].wait()
                clients[victim] = client(victim)
    finally:
        for process in clients.values():
            with suppress(ProcessLookupError):
                process.kill()
            process.wait()
    cli("attach", run, "--stop")

    inputs = sorted(logged(log, "user.message")[1:] + logged(log, "user.command"), key=lambda event: event["seq"])
    said = [event.get("text") or event["command"].split()[1] for event in inputs]
    for name in journals:
        theirs, known = [key for key in said if key.startswith(name)], acknowledged(name)
        assert len(known) >= KILLS and theirs in (known, [*known, f"{name}-{len(known)}"])
    assert set(Counter((workspace / "ran").read_text().split()).values()) == {1}
