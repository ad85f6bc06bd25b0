"""Every command, slash command, tool, export and API call, on an input and on one ten times as large. Linux only.

    python benchmarks/wide.py [INPUT [ROW]] [--scale 0.1]

INPUT and ROW are patterns that pick rows. A row is a whole process, with its start and its children; one with a `>` is
what is typed into an open process, up to the answer. editors.py has `acp`, and cluster.py has `cluster` and `worker`.
"""

import argparse
import multiprocessing
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pexpect
import tomli_w

sys.path.append(str(Path(__file__).parents[1]))

from tests.program import RUNTIME, Program, call, scripted, sh

STEPS_A_RUN = 10


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


class Bench:
    """A scratch home and a workspace, in which rows are run and reported."""

    def __init__(self, home, pattern, report):
        self.home, self.work, self._pattern, self._report = home, home / "work", pattern, report
        os.environ |= {"RUNTIME_HOME": str(home), "RUNTIME_CONFIG": f"{home}/config.toml", "TERM": "xterm"}
        (home / "config.toml").write_text(tomli_w.dumps(scripted("Done.")))

    def make(self, maker, size):
        """In another process, since a child's peak memory starts at its parent's."""
        with multiprocessing.Pool(1) as pool:
            pool.apply(maker, (self.home, size))

    def run(self, line, *more, name="", program=RUNTIME, code=0, needed=False):
        """A row that is `needed` leaves something for later ones, so it always runs."""
        if not (needed or re.search(self._pattern, name or line)):
            return
        with tempfile.TemporaryFile() as said:
            began = time.perf_counter()
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": said}
            process = subprocess.Popen([*program, *shlex.split(line), *more], cwd=self.work, **streams)
            _, status, used = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            said.seek(max(said.tell() - 500, 0))
            failure = process.returncode != code and f"exit code {process.returncode}: {said.read()}"
        cost = Cost(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
        self._report(name or line, failure or cost)

    def script(self, name, *outputs, line="start Go -y", code=0, needed=False, **tables):
        (path := self.home / "script.toml").write_text(tomli_w.dumps(scripted(*outputs, "Done.", **tables)))
        self.run(line, "-c", str(path), name=name, code=code, needed=needed)

    def tool(self, name, *outputs, line="start Go -y"):
        """With no snapshots. It returns the last outcome, which must be no error."""
        self.script(name, *outputs, line=line, needed=True, snapshots={"enabled": False})
        outcome = Program(self.work, self.home).events("action.finished")[-1]["outcome"]
        if "error" in outcome:
            self._report(name, outcome["error"][:200])
        return outcome

    def python(self, code):
        program = f"import anyio, runtime\nagent = runtime.Agent('agent.mode=yolo')\nasync def main():\n {code}\n"
        self.run("-Pc", program + "anyio.run(main)", name=code.removesuffix(": pass"), program=[sys.executable])

    def typing(self, line, ready, *steps):
        """A step is the keys, the sign of their answer, and a name if the keys are none."""
        if not re.search(self._pattern, f"{line} > "):
            return
        began, before, peak = time.perf_counter(), 0.0, 0.0
        arguments = [*RUNTIME[1:], *shlex.split(line)]
        with pexpect.spawn(RUNTIME[0], arguments, 30, 1 << 16, cwd=self.work, dimensions=(40, 140)) as program:
            program.delaybeforesend = None
            for keys, sign, *name in ("", ready), *steps:
                name = " > ".join([line, *(name or keys.strip("\x15\r").splitlines())])
                program.send(keys)
                try:
                    program.expect_exact(sign, searchwindowsize=1 << 17)
                except pexpect.ExceptionPexpect:
                    self._report(name, f"no {sign!r} in {program.before[-500:]}")
                    return
                cpu, peak = map(max, _used(program.pid) or (before, peak), (before, peak))
                self._report(name, Cost(time.perf_counter() - began, cpu - before, peak))
                began, before = time.perf_counter(), cpu


def _used(pid):
    """Seconds of CPU, and peak megabytes, as far as a process that has ended still has them."""
    with suppress(OSError):
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), int(peak[1]) / 1024 if peak else 0


def write_long(home, events):
    import inspector

    inspector.write_log(home, events)


def write_runs(home, runs):
    """Copies of one run. All but the oldest are of another folder, which is the worst case for `last`."""
    import runtime

    outputs = [sh(f"seq {step} 99 | tee lines") for step in range(STEPS_A_RUN)]
    for folder in "work", "other":
        (home / folder).mkdir()
        settings = scripted(*outputs, "Done.", agent={"mode": "yolo"}, environment={"cwd": str(home / folder)})
        run = runtime.Agent(settings).run("Count.").id
    for number in range(runs - 2):
        shutil.copytree(home / "runs" / run, home / "runs" / f"run{number}")


def write_tree(home, files):
    import snapshots

    snapshots.grow(home / "work", files)


def write_file(home, size):
    (home / "work").mkdir()
    (home / "work/big.txt").write_text("".join(f"line {number:44}\n" for number in range(size // 50)) + "needle\n")


def nothing(bench, _):
    bench.work.mkdir()
    for line in "--help", "schema", "config show", "config set agent.step_limit 5", "config unset agent.step_limit":
        bench.run(line)
    bench.run("demo")
    bench.python("await agent.arun('Go.')")
    (bench.work / "runtime.toml").write_text("agent.step_limit = 5")
    bench.run("trust")


def long_log(bench, events):
    bench.make(write_long, events)
    step = events // 20
    for line in "list", "show last", "show long --json", "show long --state", "show long --request", "replay long":
        bench.run(line)
    bench.run("replay long -c 'policy.deny=[\"pytest *\"]'", code=1)
    for suffix in "run.jsonl", "html", "md", "atif.json", "otlp.json", "traj.json":
        bench.run(f"export long -o ../out.{suffix}")
    bench.run(f"export long -o ../out.patch --step {step}", name="export long -o ../out.patch --step HALF")
    for line in "import ../out.traj.json", "diff long", "diff long long":
        bench.run(line)
    bench.run(f"fork long --step {step}", name="fork long --step HALF")
    bench.python("(await runtime.load('long')).at().request()")
    bench.python("async with agent.fork('long', step=5): pass")
    bench.python("async with agent.resume('long', paused=True): pass")
    bench.typing("inspect long", "changed files", ("q", pexpect.EOF))
    with open(bench.home / "runs/long/events.jsonl", "rb") as log:
        used = [""] * sum(b'"model.responded"' in line for line in log)
    bench.script(
        "resume long, recall",
        *used,
        call("recall", query="test_77.py"),
        "Done.",
        "Done.",
        line="resume long Go",
        needed=True,
    )
    bench.typing(
        "resume long", "resumed",
        ("/help\r", "The mode is"), ("/cost\r", "Tokens out"), ("/context\r", "takes one out"),
        ("/output 3\r", "passed"), ("/drop 3\r", "no longer sees"), ("/tools\r", "GRANTS"),
        ("/tool disable glob\r", "is disabled"), ("/model\r", "To change it"), ("/mcp\r", "MCP"),
        ("/mode edits\r", "Now in edits"), ("/c\r", "Now in confirm"), ("/y\r", "Now in yolo"),
        ("/compact\r", "was compacted"), ("/continue\r/cost\r", "Tokens out", "/continue"), ("/u\r", "Now in human"),
        ("!expr 400 + 56\r", "456"), ("/m\r", "Enter is a new line"), (".\r/quit\r", pexpect.EOF, "/quit"),
    )  # fmt: skip
    bench.run(f"rewind long --step {step} -y --force", name="rewind long --step HALF")
    bench.run("rm long --force")


def many_runs(bench, runs):
    bench.make(write_runs, runs)
    bench.run("list --all", name="list --all, the first time", needed=True)
    for line in "list", "list --all --json", "show last", "resume last", "rm run7":
        bench.run(line)
    bench.typing(
        "start", "What should be done?",
        ("/resume\r", "Count."), ("\x15/new\r", "/help for commands"), ("/resume last\r", "resumed"),
        ("/quit\r", pexpect.EOF),
    )  # fmt: skip


def tree(bench, files):
    bench.make(write_tree, files)
    bench.script("start, the first snapshot", sh("echo a > a"), needed=True)
    bench.script("start, two steps that write", sh("echo b > b"), sh("echo c > c"), needed=True)
    for line in "diff last", "blame last b", "bisect last -- test ! -e c", "rerun last", "fork last --into ../fork":
        bench.run(line)
    bench.run("rewind last --step 0 -y")
    bench.tool("glob", call("glob", pattern="**/file7*.txt"))
    bench.tool("grep", call("grep", pattern="abcde+f"))
    (bench.home / "config.toml").write_text(tomli_w.dumps(scripted(sh("echo d > d"), "Done.")))
    bench.typing(
        "start -y", "What should be done?",
        ("@file7\t", ".txt", "@file7 Tab"), ("\x15Go.\r", "Done.", "a task"), ("/undo\r", "Rewind?"),
        ("y\r", "context", "y to /undo"),
        ("\x15/redo\r", "Rewind?"), ("y\r", "context", "y to /redo"),
         ("\x15/quit\r", pexpect.EOF),
    )  # fmt: skip


def big_file(bench, size):
    bench.make(write_file, size)
    bench.tool("read_file", call("read_file", path="big.txt"))
    bench.tool("grep", call("grep", pattern="ne+dle"))
    bench.tool("job", call("bash", command="cat big.txt", background=True), call("job", id=1, action="wait"))
    bench.tool("bash, recall", sh("cat big.txt"), call("recall", query="needle"))
    cut = re.search(r"output-\w+", bench.tool("bash", sh("cat big.txt"))["output"])
    bench.tool("read_output", "", "", call("read_output", id=cut[0], offset=size // 10), line="resume last Go")
    os.truncate(bench.work / "big.txt", size // 3)  # a whole one is past the limit of the two that write
    bench.tool("edit_file, a third of it", call("edit_file", path="big.txt", old=" 77\n", new=" needle\n"))
    bench.tool("write_file, a third of it", call("write_file", path="big.txt", content="a"))


def long_line(bench, size):
    bench.work.mkdir()
    text, line = "word " * (size // 5), "cat a; " * (size // 7)
    bench.run("policy", line[: size // 2], name="policy, half of it")
    bench.script("bash, judged", sh(f"echo {text}"), line="start Go")
    bench.tool("write_file", call("write_file", path="a", content=text))
    coder = 'agents.coder={"description": "Helps.", "model": {"outputs": ["Done."]}}'
    bench.tool("delegate", call("delegate", agent="coder", task=text), line=f"start Go -y -c '{coder}'")
    bench.script("ask_user", call("ask_user", question=text), code=4)
    paste = f"\x1b[200~{text}\x1b[201~\r"
    bench.typing("start", "What should be done?", (paste, "Done.", "a pasted task"), ("/quit\r", pexpect.EOF))


def batch(bench, tasks):
    bench.work.mkdir()
    (bench.home / "tasks.jsonl").write_text("".join(f'{{"id": "t{n}", "task": "Go."}}\n' for n in range(tasks)))
    bench.script("batch", sh("echo a > a"), line="batch ../tasks.jsonl -o ../out -y")


INPUTS = [
    ("none", nothing, 0),
    ("{:,} events", long_log, 100_000),
    ("{:,} runs", many_runs, 5_000),
    ("{:,} files", tree, 50_000),
    ("a file of {:,} bytes", big_file, 50_000_000),
    ("a line of {:,} bytes", long_line, 200_000),
    ("{:,} tasks", batch, 200),
]


def measure(label, rows, size, pattern):
    """It returns the failures."""
    tenths, failures = {}, []

    def report(name, cost):
        if isinstance(cost, str):
            failures.append(name)
            print(f"{label}, {name}: {cost}", file=sys.stderr)
        elif (tenth := tenths.setdefault(name, cost)) is not cost:
            cells = f"{tenth.cpu:.2f} | {tenth.megabytes:.0f} | {cost.cpu:.2f} | {cost.megabytes:.0f} | {cost.wall:.2f}"
            print(f"| {label} | `{name}` | {cells} | {cost.cpu / max(tenth.cpu, 0.01):.1f} |", flush=True)

    for each in size // 10, size:
        with tempfile.TemporaryDirectory() as home:
            rows(Bench(Path(home), pattern, report), each)
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("input", nargs="?", default="")
    parser.add_argument("row", nargs="?", default="")
    parser.add_argument("--scale", type=float, default=1)
    asked, failures = parser.parse_args(), []
    print("| Input | What | A tenth: CPU s | MB | Whole: CPU s | MB | Wall s | CPU grows |\n|---|---|" + "--:|" * 6)
    for label, rows, size in INPUTS:
        if re.search(asked.input, label):
            size = int(size * asked.scale)
            failures += measure(label.format(size), rows, size, asked.row)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
