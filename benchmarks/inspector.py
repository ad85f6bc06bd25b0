"""How long the inspector takes to open a log of 100,000 events, and to step through it, in a real terminal."""

import os
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import anyio
import pexpect
from msgspec.structs import replace

import runtime
from runtime.adapters.logs.codec import encode_all
from runtime.core.decide import decide
from runtime.core.fold import Fold
from runtime.core.policies import Policies
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.messages import Call, Reply, Usage

EVENTS = 100_000
QUIET_SECONDS = 0.15
PANES = "story", "event", "request", "state", "verdict", "diff"
RIGHT, LEFT = "\x1b[C", "\x1b[D"


def write_log(folder: Path, length: int = EVENTS) -> None:
    """One turn with no compaction, so that the last requests are as large as they can be. Each step changes a file."""
    settings = {
        "model": {"model_class": "deterministic", "outputs": [{"command": "seq 200 > lines"}, "Done."]},
        "agent": {"mode": "yolo", "step_limit": 0, "cost_limit": 0},
        "environment": {"cwd": str(folder / "work")},
    }
    (folder / "work").mkdir()
    seed = runtime.Agent(settings, home=folder).run("Nothing.")
    seeded = anyio.run(runtime.load, seed.id).events
    trees = [event.tree for event in seeded if isinstance(event, ev.SnapshotTaken)]
    events: list[ev.Event] = [ev.RunStarted(ev.FORMAT, "long", seed.state.setup, seq=1)]
    run, policies = Fold(events[0]), Policies()

    def answer() -> ev.Event:
        state, step = run.state, run.state.step
        if due := state.snapshot_due:
            return ev.SnapshotTaken(due.step, due.cause, trees[due.step % 2])
        if state.request:
            call = Call(f"call_{step}", "bash", f'{{"command": "pytest -q tests/test_{step}.py"}}')
            return ev.ModelResponded(
                state.request.seq, Reply(f"Now part {step}.", (call,)), Usage(step * 90, 40), 0.002
            )
        if (item := state.actions[0]).facts is None:
            return ev.FactsObserved(item.id)
        return ev.ActionFinished(item.id, Outcome(f"tests/test_{step}.py .... passed\n" * 10, int(step % 50 == 0)))

    while len(events) < length:
        event = ev.UserMessage("Run every test.") if len(events) == 1 else decide(run.state, run.history, policies)
        events.append(replace(event or answer(), seq=len(events) + 1, time=len(events) / 10))
        run.apply(events[-1])
    (folder / "runs" / "long").mkdir()
    (folder / "runs" / "long" / "events.jsonl").write_bytes(encode_all(events))


def milliseconds(terminal: pexpect.spawn, keys: str) -> float:
    """From the keys to the last byte that they cause."""
    start = time.perf_counter()
    terminal.send(keys)
    terminal.read_nonblocking(1 << 20, timeout=60)
    end = time.perf_counter()
    with suppress(pexpect.TIMEOUT):
        while terminal.read_nonblocking(1 << 20, timeout=QUIET_SECONDS):
            end = time.perf_counter()
    return (end - start) * 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"RUNTIME_HOME": folder, "RUNTIME_CONFIG": f"{folder}/config.toml", "TERM": "xterm-256color"}
        write_log(Path(folder))
        start = time.perf_counter()
        terminal = pexpect.spawn(sys.executable, ["-m", "runtime", "inspect", "long"], dimensions=(40, 140))
        terminal.delaybeforesend = None
        terminal.expect_exact(f"/{EVENTS:,}", timeout=120)
        print(f"open {EVENTS:,} events, with the start of the process: {time.perf_counter() - start:.2f} s")
        milliseconds(terminal, LEFT)
        for number, pane in enumerate(PANES, 1):
            milliseconds(terminal, f"{number}{LEFT}")
            for way, key in ("back", LEFT), ("forward", RIGHT):
                times = [milliseconds(terminal, key) for _ in range(10)]
                print(f"a step {way}, {pane} pane: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")
        print("The diff pane moves at once, and its figure includes the diff that is filled in afterwards.")
        terminal.send("q")
        terminal.expect(pexpect.EOF)


if __name__ == "__main__":
    main()
