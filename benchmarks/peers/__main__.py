"""`runtime` beside pi, Codex, mini-swe-agent and LangGraph. Linux only; it needs micromamba, for Node 22.

    python benchmarks/peers [--only NAME...] [--steps 1000] [--chart FILE]

The agents run one at a time, each with an empty home folder, in a network namespace that has only loopback.
"""

import argparse
import fcntl
import os
import re
import socket
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import agents
from chart import chart
from server import TEXT, Model

OURS = "runtime", "runtime (Messages)", "runtime (Responses)"
PEERS = "pi", "codex", "mini", "langgraph"
LITELLM = "runtime (litellm)", "mini (Anthropic)"
NAMES = *OURS, *PEERS, *LITELLM
SHORT = "mini", "langgraph", *LITELLM
"""These stop after step 200 unless --full is given: they slow down with every step, and LangGraph writes gigabytes."""
FILES, OUTPUT_BYTES, ROUNDS = 1000, 2000, 7
MARKS = 200, 1000
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


class Trial:
    def __init__(self, name, folder, writes):
        self.name, self.home, self.workspace, self.writes = name, folder / "home", folder / "workspace", writes
        self.model = Model(*("exec_command", "cmd") if name == "codex" else ("bash", "command"), delay=0.05 * writes)
        self.driver, self.memory = agents.driver(name, self.model.url, writes), None
        texts = {
            self.workspace / f"d{n % 20}/f{n}.txt": f"line of file {n:06}\n" * (OUTPUT_BYTES // 20)
            for n in range(FILES)
        }
        self.home.mkdir()
        for path, text in (texts | {self.home / name: text for name, text in self.driver.files.items()}).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        os.sync()  # or an agent that syncs its log would also pay for writing out the workspace
        self.env = agents.QUIET | self.driver.env | {"HOME": str(self.home), "PATH": agents.path(), "LANG": "C.UTF-8"}

    def run(self, argv, until):
        """Runs it up to that step, and returns the seconds from spawning it to its first request."""

        def script(step):
            if step == 201:
                self.memory = megabytes(process.pid)
                self.model.gaps.pop(200)
            if step > until:
                return SUBMIT if self.name.startswith("mini") else None
            path = f"d{step % 20}/f{step % FILES}.txt"
            return f"cat {path}; echo {step} >> {path}" if self.writes else f"cat {path}"

        self.model.begin(script)
        with tempfile.TemporaryFile() as said:
            began = time.perf_counter()
            streams = {"stdin": subprocess.DEVNULL, "stdout": said, "stderr": said}
            process = subprocess.Popen(argv, cwd=self.workspace, env=self.env, **streams)
            shown = process.wait() == 0 and (
                not until or b"line of file %06d" % (until % FILES) in self.model.last_body
            )
            if not shown:
                said.seek(0)
                sys.exit(f"{self.name} did not do the work:\n{said.read()[-2000:].decode(errors='replace')}")
        return self.model.first_request - began

    def step_ms(self, mark):
        near = [gap for step, gap in self.model.gaps.items() if abs(step - mark) <= min(mark // 2, 15)]
        return median(near) * 1000 if near else None


@contextmanager
def trial(name, writes=False):
    with tempfile.TemporaryDirectory(dir=agents.CACHE) as folder:
        made = Trial(name, Path(folder), writes)
        yield made
        made.model.shutdown()


def megabytes(pid):
    """The peak resident size of a process, plus the proportional size of what is below it now."""

    def field(pid, file, name):
        with suppress(OSError, TypeError):
            return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text())[1])
        return 0

    parents = {int(entry): field(entry, "status", "PPid") for entry in os.listdir("/proc") if entry.isdigit()}
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return (field(pid, "status", "VmHWM") + sum(field(child, "smaps_rollup", "Pss") for child in family[1:])) / 1024


def measure_early(name):
    """One round of what is short, and so is repeated."""
    row = {}
    with trial(name) as t:
        t.run(t.driver.start, 15)
        row["Reading step 10, ms"] = t.step_ms(10)
        row["Spawn to first request, ms"] = t.run(t.driver.start, 0) * 1000
        if name in ("runtime", "pi", "codex", "mini"):
            began = time.perf_counter()
            subprocess.run([t.driver.start[0], "--help"], env=t.env, capture_output=True, check=True)
            row["`--help`, ms"] = (time.perf_counter() - began) * 1000
    if name not in LITELLM:
        with trial(name, writes=True) as t:
            t.run(t.driver.start, 15)
            row["Writing step 10, ms"] = t.step_ms(10)
    return row


def measure_late(name, steps, full):
    """What takes a long run, and the time per step along it."""
    row, last = {}, (steps if full or name not in SHORT else min(steps, 200)) + 15
    with trial(name) as t:
        if resumes := t.driver.resume and last > 500:
            t.run(t.driver.start, 500)
            row["Resume of 500 steps, ms"] = median(t.run(t.driver.resume, 500) for _ in range(ROUNDS)) * 1000
        t.run(t.driver.resume if resumes else t.driver.start, last)
        row |= {f"Reading step {mark:,}, ms": t.step_ms(mark) for mark in MARKS} | {"Memory at step 200, MB": t.memory}
        if name == "runtime":
            log = next(t.home.rglob("events.jsonl")).stat().st_size
            row["Log beyond the text, bytes a step"] = log / last - len(TEXT) - OUTPUT_BYTES
        curve = {mark: t.step_ms(mark) for mark in range(50, last - 14, 50)}
    if name not in LITELLM:
        with trial(name, writes=True) as t:
            t.run(t.driver.start, last)
            row |= {f"Writing step {mark:,}, ms": t.step_ms(mark) for mark in MARKS}
    return row, curve


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES, metavar="NAME")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--full", action="store_true", help="take every agent to the last step")
    parser.add_argument("--chart", type=Path, help="write an SVG of time per step")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    programs = {name.split()[0] for name in options.only}
    if not options.inside:
        agents.install(programs)
        os.execvp("unshare", ["unshare", "--net", *["--map-root-user"] * bool(os.getuid()), *sys.orig_argv, "--inside"])
    with socket.socket() as handle:  # `ip link set lo up`
        fcntl.ioctl(handle, 0x8914, struct.pack("16sH22x", b"lo", 0x41))

    rows, curves = {}, {}
    rounds = [{name: measure_early(name) for name in options.only} for _ in range(ROUNDS)]  # in turn, as machines drift
    for name in options.only:
        late, curves[name] = measure_late(name, options.steps, options.full)
        rows[name] = {key: median(each[name][key] for each in rounds) for key in rounds[0][name]} | late
        curves[name][10] = rows[name]["Reading step 10, ms"]
        print(name, {key: round(value, 1) for key, value in rows[name].items() if value}, file=sys.stderr)
    print(", ".join(f"{name} {version}" for name, version in agents.versions(programs).items()), end="\n\n")
    print("| | " + " | ".join(rows) + " | To the best peer |\n|---" + "|---:" * len(rows) + "|---|")
    for key in dict.fromkeys(key for row in rows.values() for key, value in row.items() if value):
        cells = (f"{value:,.{value < 20:d}f}" if (value := row.get(key)) else "" for row in rows.values())
        best = min(filter(None, (rows.get(name, {}).get(key) for name in PEERS)), default=None)
        ratios = (f"{value / best:.2f}" for name in OURS if best and (value := rows.get(name, {}).get(key)))
        print(f"| {key} | {' | '.join(cells)} | {', '.join(ratios)} |")
    if options.chart:
        options.chart.write_text(chart({name: curve for name, curve in curves.items() if "(" not in name}))


if __name__ == "__main__":
    main()
