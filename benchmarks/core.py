"""Loading and replaying a log; and a long run in a small window, through the real engine, shell and HTTP.

python benchmarks/core.py [log|long]
"""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import anyio

from runtime import Agent, events
from runtime.adapters.logs.files import Reader
from runtime.app.travel.what_if import differences
from runtime.core.fold import fold

AGENT = {"mode": "yolo", "step_limit": 0, "cost_limit": 0}
COMMANDS = "seq {0} 1{0:05} | head -n 300", "echo {0} > out.txt", "grep -c {0} out.txt; ls", "cat out.txt | wc -l # {0}"


def best(work) -> float:
    times = []
    for _ in range(5):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def log(folder: Path, steps: int = 2000) -> None:
    outputs = [{"text": "word " * 40, "command": COMMANDS[step % 4].format(step)} for step in range(steps)]
    model = {"model_class": "deterministic", "outputs": [*outputs, "Done."]}
    run = Agent({"agent": AGENT, "model": model, "environment": {"cwd": str(folder)}}).run("Work.")
    path = Path(os.environ["RUNTIME_HOME"], "runs", run.id, "events.jsonl")
    recorded = Reader(path).read()
    print(f"{len(recorded):,} events, {steps:,} steps")
    print(f"load:   {len(recorded) / best(lambda: fold(Reader(path).read())):,.0f} events/s")
    print(f"replay: {len(recorded) / best(lambda: differences(Reader(path).read(), trusted=True)):,.0f} events/s")
    text = sum(len(m.text) + sum(len(call.arguments) for call in m.calls) for m in run.history.messages)
    body = path.read_bytes().partition(b"\n")[2]
    print(f"size:   the conversation's text, plus {(len(body) - text) / steps:,.0f} bytes a step")


def long(folder: Path, steps: int = 5000) -> None:
    from tests.provider import Provider

    numbers = iter(range(steps))

    def model(body):
        provider.requests.clear()  # the server shares this process, and its memory is not the run's
        provider.headers.clear()
        if not body.get("tools"):
            return "A summary. " * 50
        return "Done." if (step := next(numbers, None)) is None else {"command": COMMANDS[0].format(step)}

    async def work() -> None:
        settings = provider.settings(context_window=8000), {"agent": AGENT, "environment": {"cwd": str(folder)}}
        began, failures = time.perf_counter(), 0
        async with Agent(*settings).start("Work.") as run:
            path = Path(os.environ["RUNTIME_HOME"], "runs", run.id, "events.jsonl")
            async for event in run.events():
                failures += isinstance(event, events.ModelFailed)
                if isinstance(event, events.ActionsProposed) and run.state.step % 1000 == 0:
                    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                    size, now = path.stat().st_size / 1e6, time.perf_counter()
                    print(
                        f"step {run.state.step}: peak {memory:.0f} MB, log {size:.1f} MB, {now - began:.1f} ms a step"
                    )
                    began = now
        print(f"{run.state.status}, with {failures} requests refused")

    with Provider(then=model, window=8000) as provider:
        anyio.run(work)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["long", "log"]:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ |= {"RUNTIME_HOME": f"{scratch}/home", "RUNTIME_CONFIG": f"{scratch}/config.toml"}
            Path(scratch, "workspace").mkdir()
            {"log": log, "long": long}[name](Path(scratch, "workspace"))
