"""Real SIGKILLs at random moments, across streaming, tools, approvals, compaction, snapshots, subagents and recovery.

    python benchmarks/kills.py [--kills 1000] [--seed 0]

Each run is killed and resumed until it finishes. Its model is the strict fake provider, which refuses what a real one
would, and every command appends a number that no other command has to a file. Linux only.
"""

import argparse
import collections
import itertools
import json
import os
import random
import select
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import tomli_w

from runtime.adapters.logs.files import Reader
from runtime.core.fold import state_of
from runtime.schemas import events as ev
from runtime.testing.promises import check_log
from tests.program import RUNTIME
from tests.provider import Provider

REPLIES = 40
WINDOW = 3000


class Model:
    def __init__(self, dice):
        self.dice, self.numbers, self.left = dice, itertools.count(), REPLIES

    def __call__(self, body):
        time.sleep(self.dice.uniform(0, 0.02))
        tools = [tool["function"]["name"] for tool in body.get("tools", ())]
        self.left -= bool(tools)
        time.sleep(0 if tools else 0.05)  # a summary
        if not tools or self.left < 0 or ("delegate" not in tools and self.dice.random() < 0.3):
            return "Done. " * 40
        if "delegate" in tools and self.dice.random() < 0.15:
            return {"calls": [{"name": "delegate", "arguments": {"agent": "coder", "task": "Help."}}]}
        # `note` is allowed; `touch` asks; the `setsid` leaves the command's process group.
        tails = "", "", "; sleep 0.03", "; seq 600", "; touch asked", "; (setsid sleep 600 >/dev/null 2>&1 &)"
        commands = [f"./note {next(self.numbers)}{self.dice.choice(tails)}" for _ in range(self.dice.randint(1, 2))]
        return {"text": "word " * 60, "calls": [{"name": "bash", "arguments": {"command": c}} for c in commands]}


def strays(mark):
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            found += [pid] * (mark.encode() in Path(f"/proc/{pid}/environ").read_bytes())
    return found


def attempt(argv, folder, env, seconds):
    """Its exit code, and the events that it acknowledged. It is killed so long after its first, or before any."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*RUNTIME, *argv, "--json"], cwd=folder, env=env, **options) as process:
        select.select([process.stdout], [], [], None if seconds >= 0 else -seconds)
        try:
            out, said = process.communicate(timeout=max(seconds, 0))
        except subprocess.TimeoutExpired:
            process.kill()
            out, said = process.communicate()
    if process.returncode not in (0, 4, -9) or b"Traceback" in said:
        sys.exit(f"exit code {process.returncode} in {folder}:\n{said.decode()}\n{out[-1000:].decode()}")
    return process.returncode, [json.loads(line) for line in out.split(b"\n")[:-1]]


def one_run(scratch, dice, tally):
    workspace, home = scratch / "workspace", scratch / "home"
    workspace.mkdir()
    (workspace / "note").write_text('#!/bin/sh\necho "$1" >> ran\n')
    (workspace / "note").chmod(0o755)
    env = os.environ | {"RUNTIME_HOME": str(home), "RUNTIME_CONFIG": str(scratch / "config.toml")}
    heard, code = [], None
    with Provider(then=Model(random.Random(dice.random())), window=WINDOW) as provider:
        settings = provider.settings(context_window=WINDOW) | {
            "policy": {"allow": ["./note *", "sleep *", "seq *"]},
            "agents": {"coder": {"description": "Codes."}},
            "tools": {"only": ["bash", "delegate"]},
        }
        (scratch / "config.toml").write_text(tomli_w.dumps(settings))
        while code != 0:
            argv = (
                ["resume", *["--approve"] * (code == 4)] if any(home.glob("runs/*/events.jsonl")) else ["start", "Go."]
            )
            seconds = -dice.uniform(0.1, 0.4) if dice.random() < 0.1 else dice.uniform(0, 0.3)
            code, events = attempt(argv, workspace, env, seconds)
            heard += events
            if code == -9:
                logs = sorted(home.glob("runs/*/events.jsonl"), key=os.path.getmtime)
                last = Reader(logs[-1]).read() if logs else []
                tally[where(last) if events else "start-up and recovery"] += 1
                tally["(of these, inside a subagent)"] += bool(events and last[0].role == "subagent")
            deadline = time.monotonic() + 5
            while left := strays(f"RUNTIME_HOME={home}"):
                if time.monotonic() > deadline:
                    sys.exit(f"stray processes: {left}")

    logs = [Reader(path).read() for path in home.glob("runs/*/events.jsonl")]
    (main,) = (events for events in logs if events[0].role == "main")
    lines = (home / "runs" / main[0].run / "events.jsonl").read_bytes().split(b"\n")
    ran = (workspace / "ran").read_text().split()
    if not all(event.items() <= json.loads(lines[event["seq"] - 1]).items() for event in heard):
        sys.exit(f"an acknowledged event was lost in {scratch}")
    if len(ran) != len(set(ran)):
        sys.exit(f"a command ran twice in {scratch}")
    for events in logs:
        check_log(events)
    return len(ran), sum(isinstance(event, ev.ActionAbandoned) for events in logs for event in events)


def where(events):
    state = state_of(events)
    if state.request and state.request.summarize:
        return "compaction"
    if state.snapshot_due:
        return "a snapshot"
    if state.request:
        return "a request"
    if any(item.asked or item.answer for item in state.actions):
        return "an approval"
    return "an action" if state.actions else "leaving"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    dice, tally, results = random.Random(options.seed), collections.Counter(), []
    while (kills := sum(count for name, count in tally.items() if name[0] != "(")) < options.kills:
        with tempfile.TemporaryDirectory() as scratch:
            results.append(one_run(Path(scratch).resolve(), dice, tally))
    commands, unknown = map(sum, zip(*results, strict=True))
    print(f"{kills} kills in {len(results)} runs, which all finished. {commands} commands ran, none twice.")
    print(f"The model was told of {unknown} that they may have run.")
    print("No acknowledged event was lost, no request was invalid, and no process was left.")
    print(*(f"{count:5}  {name}" for name, count in tally.most_common()), sep="\n")


if __name__ == "__main__":
    main()
