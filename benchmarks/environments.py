"""What a command costs in each environment, and how soon one that resists is dead.

    python benchmarks/environments.py [JSON...]

Each argument is one more `environment` table to measure, with a class's own keys under "options".
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyio
import msgspec

from runtime.adapters.environments.containers import records
from runtime.adapters.environments.pool import environment_class
from runtime.adapters.environments.protocol import Site
from runtime.adapters.environments.sandbox.bubblewrap import problem
from runtime.schemas.config import Config

RESISTS = "trap '' TERM; setsid sleep 999 & sleep 999 & echo ready; wait"


async def median_ms(work, seconds=2):
    times, deadline = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < 5:
        start = await work() or start
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


async def measure(settings, workspace, home):
    config = msgspec.convert({"environment": {"cwd": workspace} | settings}, Config)
    environment = environment_class(config)(Site("benchmark", config, dict(os.environ), home))
    start = time.perf_counter()
    await environment.open(False)
    opening = 1000 * (time.perf_counter() - start)

    async def command():
        await environment.run("true", len)

    async def read():
        await environment.read(f"{environment.workspace}/file", 10_000)

    async def kill():
        asked = []
        with anyio.CancelScope() as scope:
            await environment.run(RESISTS, lambda _: (asked.append(time.perf_counter()), scope.cancel()))
        return asked[0]

    try:
        await environment.write(f"{environment.workspace}/file", bytes(10_000))
        figures = [opening, *[await median_ms(work) for work in (command, read, kill)]]
    finally:
        await environment.close()
        await records.remove_containers(home, "benchmark")
    print(f"{settings['environment_class']:14}", *(f"{figure:8.1f}" for figure in figures))


async def main():
    async def plain():
        subprocess.run(["bash", "-c", "true"], stdin=subprocess.DEVNULL, capture_output=True, check=True)

    print(f"{'ms':14}", *(f"{title:>8}" for title in ("open", "command", "read", "kill")))
    print(f"{'subprocess.run':14} {'':8} {await median_ms(plain):8.1f}")
    usual = [{"environment_class": name} for name in ["local", *([] if problem() else ["bubblewrap"])]]
    with tempfile.TemporaryDirectory() as workspace, tempfile.TemporaryDirectory() as home:
        subprocess.run(["git", "init", "--quiet", workspace], check=True)
        for settings in usual + list(map(json.loads, sys.argv[1:])):
            await measure(settings, os.path.realpath(workspace), Path(home))


anyio.run(main)
