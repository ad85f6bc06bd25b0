"""What MCP servers cost a run: opening it, a call, and leaving. The servers are the tests' own, which start at once."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import anyio

from runtime import Agent

PUPPET = str(Path(__file__).parent.parent / "tests/mcp_servers/puppet.py")
CALLS = 200


async def measure(label: str, folder: str, servers: int, calls: int = 0, **plan: object) -> None:
    (path := Path(folder, "plan.json")).write_text(json.dumps(plan))
    server = {"command": sys.executable, "args": ["-I", "-S", PUPPET, str(path)]}
    outputs = [{"calls": [{"name": "s0__act", "arguments": {"n": n}}]} for n in range(calls)]
    agent = Agent({
        "agent": {"mode": "yolo"}, "environment": {"cwd": folder}, "snapshots": {"enabled": False},
        "model": {"model_class": "deterministic", "outputs": [*outputs, "Done."]},
        "mcp": {f"s{n}": server for n in range(servers)},
    })  # fmt: skip
    began = time.perf_counter()
    async with agent.start("Go.") as run:
        opened = time.perf_counter()
        state = await run.rest()
        rested = time.perf_counter()
    assert state.status == "done" and not run.notices, (state.reason, run.notices)
    times = opened - began, (rested - opened) / (calls + 1), time.perf_counter() - rested
    print("{:<42} open {:7.1f} ms   step {:6.1f} ms   leave {:6.1f} ms".format(label, *(t * 1000 for t in times)))


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(RUNTIME_HOME=f"{folder}/home", RUNTIME_CONFIG=f"{folder}/config.toml")
        await measure("no server", folder, 0)
        await measure("one server, importing the SDK", folder, 1)
        await measure(f"one server, {CALLS} calls", folder, 1, CALLS)
        await measure("ten servers", folder, 10)
        await measure("ten that ignore stdin's end and SIGTERM", folder, 10, start="cling")


anyio.run(main)
