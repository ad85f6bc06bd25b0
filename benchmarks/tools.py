"""Times the built-in tools through real runs: a flood of output, searches in a large tree, an edit, and start-up."""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import anyio

from runtime import Agent
from runtime.adapters.tools.toolbox import gather
from runtime.schemas import events as ev
from runtime.schemas.config import Config

IGNORED = [f"*.x{n}\nname{n}\nout{n}/\n/docs/part{n}/*.html\n" for n in range(40)]


async def seconds(workspace, name, **arguments):
    """The best of three calls, from the start of the action to its outcome."""
    outputs = [{"calls": [{"name": name, "arguments": arguments}]}] * 3 + ["Done."]
    config = {
        "model": {"model_class": "deterministic", "outputs": outputs},
        "agent": {"mode": "yolo"}, "environment": {"cwd": str(workspace)}, "snapshots": {"enabled": False},
    }  # fmt: skip
    times = []
    async with Agent(config).start("Go.") as run:
        async for event in run.events():
            if isinstance(event, ev.ActionStarted):
                started = event.time
            elif isinstance(event, ev.ActionFinished):
                if event.outcome.error:
                    sys.exit(event.outcome.error)
                times.append(event.time - started)
    return min(times)


def tree(folder, files):
    for number in range(files):
        path = folder / f"package{number // 1000}/module{number // 20}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"def function_{number}():\n    return {number}\n" * 20)
    (folder / ".gitignore").write_text("".join(IGNORED))
    return folder


async def main(scratch):
    started = time.perf_counter()
    count = len(gather(Config()))
    print(f"loading {count} tools and their schemas: {(time.perf_counter() - started) * 1000:.0f} ms")
    flood = await seconds(scratch, "bash", command="yes | head -c 500000000")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"500 MB of output, with a key to mask: {flood:.2f} s, peak memory {peak:.0f} MB")
    for files in 3000, 30_000:
        folder = tree(scratch / str(files), files)
        listing = await seconds(folder, "glob", pattern="**/file7.py")
        search = await seconds(folder, "grep", pattern="function_77\\(")
        print(f"{files} files, {4 * len(IGNORED)} ignore rules: glob {listing:.2f} s, grep {search:.2f} s")
    for lines in 10_000, 100_000:
        (scratch / "long").write_text("".join(f"line {number}\n" for number in range(lines)) + "needle\n")
        edit = await seconds(scratch, "edit_file", path="long", old="needle", new="needle too")
        print(f"an edit in a file of {lines} lines: {edit * 1000:.0f} ms")


with tempfile.TemporaryDirectory() as temporary:
    os.environ.update(
        RUNTIME_HOME=f"{temporary}/home", RUNTIME_CONFIG=f"{temporary}/config.toml", BENCHMARK_API_KEY="sk-" + "k" * 40
    )
    anyio.run(main, Path(temporary))
