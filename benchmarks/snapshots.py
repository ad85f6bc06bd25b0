"""What snapshots add to a run, in a tree of 4 KB files where each step writes one.

It measures whichever `runtime` its Python has installed, so another release's Python gives the figures to compare.
"""

import json
import os
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from runtime import Agent

STEPS = 20
CASES = (1_000, 0.05), (10_000, 0.3), (10_000, 0)


def grow(root: Path, files: int) -> None:
    for number in range(files):
        path = root / f"package{number // 1000}" / f"folder{number // 25}" / f"file{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(os.urandom(2048).hex())


def measure(root: Path, home: Path, delay: float, enabled: bool) -> dict[str, float]:
    outputs = [{"command": f"echo {time.time()} > step{step}", "delay": delay} for step in range(STEPS)]
    config = {
        "model": {"model_class": "deterministic", "outputs": [*outputs, {"text": "done", "delay": delay}]},
        "agent": {"mode": "yolo"},
        "environment": {"cwd": str(root)},
        "snapshots": {"enabled": enabled},
    }
    log = home / "runs" / Agent(config, home=home).run("go").id / "events.jsonl"
    events = list(map(json.loads, log.read_bytes().splitlines()))
    requests = [event["time"] for event in events if event["type"] == "model.requested"]
    snapshots = [event for event in events if event["type"] == "snapshot.taken"]
    taken = [event["time"] for event in snapshots if event["cause"] != "action"]
    assert len(taken) == len(requests) * enabled
    assert all(event.get("tree") for event in snapshots)
    spent = [end - start for start, end in zip(requests, taken, strict=False)] or [0, 0]
    return {
        "first request": requests[0] - events[0]["time"],
        "step": (requests[-1] - requests[1]) / (STEPS - 1),
        "median step": statistics.median(end - start for start, end in pairwise(requests[1:])),
        "first snapshot": spent[0],
        "later snapshot": statistics.median(spent[1:]),
    }


def main() -> None:
    for files, delay in CASES:
        with tempfile.TemporaryDirectory() as temporary:
            root, home = Path(temporary, "tree"), Path(temporary, "home")
            os.environ["RUNTIME_CONFIG"] = f"{temporary}/none.toml"
            grow(root, files)
            measure(root, home, 0, False)  # imports
            off, cold, warm = (measure(root, home, delay, enabled) for enabled in (False, True, True))
        print(f"{files:,} files, a {delay * 1000:.0f} ms model, in ms:")
        for label, seconds in {
            "the median writing step": warm["median step"],
            "added to the first request": cold["first request"] - off["first request"],
            "added to each step after the first": cold["step"] - off["step"],
            "the first snapshot of a workspace": cold["first snapshot"],
            "the first snapshot of its next run": warm["first snapshot"],
            "a step's own snapshot, from its end": cold["later snapshot"],
        }.items():
            print(f"  {label:36}{seconds * 1000:8.1f}")


if __name__ == "__main__":
    main()
