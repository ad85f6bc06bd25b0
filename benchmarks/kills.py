"""Real SIGKILLs at random moments, across streaming, tools, approvals, compaction, snapshots, subagents and recovery.

    python benchmarks/kills.py [--kills 1000] [--seed 0] [--only KIND]

Each run is killed and resumed until it finishes. Plain runs, runs with hooks, detached runs and a best of N get about
as many kills each. The model is the strict fake provider, which refuses what a real one would, and every command
appends a number that no other command has to a file. Linux only.
"""

import argparse
import collections
import itertools
import json
import math
import os
import random
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import tomli_w

from runtime.adapters.environments.sandbox import bubblewrap
from runtime.adapters.logs.files import Reader
from runtime.core.fold import state_of
from runtime.schemas import events as ev
from runtime.testing.promises import check_log
from tests.attach.runs import is_live, logged, writer
from tests.program import RUNTIME, wait_for
from tests.provider import Provider

WINDOW = 3000
NOTE = '#!/bin/sh\nfor file in ran f[0-9]* {ledger}; do echo "$1" >> "$file"; done 2>/dev/null; true\n'
"""The ledger is outside the workspace, so it also has the commands of the attempts that lose, if they can reach it."""
FILES, BLOCKED = 40, 7
GUARD = (
    "n=$(grep -o 'note [0-9]*' | cut -c6-); sleep 0.02;"
    f' if [ $((n % {BLOCKED})) = 0 ]; then exit 2; fi; echo "$n" >> allowed'
)
HOOKS = {
    "SessionStart": [{"hooks": [{"command": "sleep 600", "async": True}]}],
    "PreToolUse": [{"matcher": "Bash", "hooks": [{"command": GUARD}]}],
    "PostToolUse": [{"hooks": [{"command": "date >> stamps; (setsid sleep 600 >/dev/null 2>&1 &); sleep 0.02"}]}],
    **{event: [{"hooks": [{"command": "sleep 0.03"}]}] for event in ("Notification", "Stop", "PreCompact")},
}


class Model:
    def __init__(self, dice, replies):
        self.dice, self.numbers, self.left = dice, itertools.count(), replies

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


class Plain:
    """One run, which is killed and resumed until it finishes."""

    replies = 40
    settings = {"agents": {"coder": {"description": "Codes."}}, "tools": {"only": ["bash", "delegate"]}}

    def __init__(self, scratch, dice):
        self.scratch, self.dice, self.heard, self.tally = scratch, dice, [], collections.Counter()
        self.workspace, self.home, self.ledger = scratch / "workspace", scratch / "home", scratch / "ledger"
        self.env = os.environ | {"RUNTIME_HOME": str(self.home), "RUNTIME_CONFIG": str(scratch / "config.toml")}
        self.workspace.mkdir()
        self.ledger.touch()
        (self.workspace / "f0").touch()
        (self.workspace / "note").write_text(NOTE.format(ledger=self.ledger))
        (self.workspace / "note").chmod(0o755)

    def finish(self):
        """Returns how many commands ran, and of how many the model was told that they may have."""
        with Provider(then=Model(random.Random(self.dice.random()), self.replies), window=WINDOW) as provider:
            allowed = {"policy": {"allow": ["./note *", "sleep *", "seq *"]}}
            settings = provider.settings(context_window=WINDOW) | allowed | self.settings
            (self.scratch / "config.toml").write_text(tomli_w.dumps(settings))
            code = None
            while code != 0:
                code = self.session(code)
                deadline = time.monotonic() + 5
                while not self.stays(code) and (left := self.processes()):
                    self.require(time.monotonic() < deadline, f"stray processes: {left}")
        self.verify()
        logs = [Reader(path).read() for path in self.logs()]
        for events in logs:
            check_log(events)
        ran = max(numbers_in(self.ledger), numbers_in(self.workspace / "ran"), key=len)
        self.require(len(ran) == len(set(ran)), "a command ran twice")
        return len(ran), sum(isinstance(event, ev.ActionAbandoned) for events in logs for event in events)

    def session(self, last_code):
        """Starts or resumes the run, kills it unless it stops first, and returns the exit code."""
        argv = ["resume", *["--approve"] * (last_code == 4)] if self.logs() else ["start", "Go."]
        return self.listen(argv, subprocess.Popen.kill, self.moment(self.dice.uniform(0, 0.3)))

    def moment(self, seconds):
        return -self.dice.uniform(0.1, 0.4) if self.dice.random() < 0.1 else seconds

    def listen(self, argv, kill, seconds):
        """Runs the program, and notes the events that it acknowledged, and where it was killed."""
        code, out = self.program([*argv, "--json"], kill, seconds)
        events = [json.loads(line) for line in out.split(b"\n")[:-1]]
        self.heard += events
        if code == -9:
            self.tally[where(Reader(self.logs()[-1]).read()) if events else "start-up and recovery"] += 1
        return code

    def program(self, argv, kill=None, seconds=None, first="stdout"):
        """Its exit code and output. It is killed so long after its first output; or if that is negative, its start."""
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([*RUNTIME, *argv], cwd=self.workspace, env=self.env, **options) as process:
            if kill:
                select.select([getattr(process, first)], [], [], None if seconds >= 0 else -seconds)
            try:
                out, said = process.communicate(timeout=max(seconds, 0) if kill else None)
                code = process.returncode
            except subprocess.TimeoutExpired:
                hit = kill(process)
                out, said = process.communicate()
                code = -9 if hit else process.returncode
        self.require(code in (0, 4, -9) and b"Traceback" not in said, f"exit code {code}:\n{said.decode()}")
        return code, out

    def verify(self):
        [main] = (log for log in self.logs() if Reader(log).read()[0].role == "main")
        lines = main.read_bytes().split(b"\n")
        kept = all(event.items() <= json.loads(lines[event["seq"] - 1]).items() for event in self.heard)
        self.require(kept, "an acknowledged event was lost")

    def stays(self, code):
        """Whether the run's process is meant to outlive the program that has just exited."""
        return False

    def logs(self):
        return sorted(self.home.glob("runs/*/events.jsonl"), key=os.path.getmtime)

    def processes(self):
        return strays(f"RUNTIME_HOME={self.home}")

    def require(self, holds, fault):
        if not holds:
            sys.exit(f"{type(self).__name__}, in {self.scratch}: {fault}")


class Hooked(Plain):
    """A run with a guard that blocks some commands, and hooks that write and that leave processes behind."""

    settings = Plain.settings | {"hooks": HOOKS}

    def verify(self):
        super().verify()
        allowed = numbers_in(self.workspace / "allowed")
        self.require(set(numbers_in(self.ledger)) <= set(allowed), "a command ran without its guard's answer")


class Detached(Plain):
    """A detached run, whose process is killed while a client follows it and answers its questions."""

    log = None

    def session(self, last_code):
        if last_code == -9:  # a dying process loses its variables, by which it is known, before its lock
            wait_for(lambda: not is_live(self.log))
        if not (self.log and is_live(self.log)):
            argv = ["resume", self.log.parent.name] if self.log else ["start", "Go."]
            run = self.program([*argv, "--detach"])[1].decode().strip()
            self.log, last_code = self.home / "runs" / run / "events.jsonl", None
            if self.dice.random() < 0.4:  # a client takes so long to start that the run is mostly at a question by then
                time.sleep(self.dice.uniform(0, 0.2))
                if self.kill():
                    self.tally[where(Reader(self.logs()[-1]).read())] += 1
                    return -9
        argv = ["resume", "--approve"] if last_code == 4 else ["attach"]
        return self.listen([*argv, self.log.parent.name], self.kill, self.dice.uniform(0, 0.3))

    def kill(self, client=None):
        with suppress(FileNotFoundError, ProcessLookupError):
            if is_live(self.log) and str(pid := writer(self.log)) in self.processes():
                os.kill(pid, signal.SIGKILL)
                return True
        return False

    def stays(self, code):
        return code == 4


class BestOfN(Plain):
    """Three attempts, in the sandbox or not, while the user edits a file that each of them edits too."""

    replies = math.inf  # an attempt has no subagent to call, and the model then finishes by chance
    settings = {"tools": {"only": ["bash"]}, "agent": {"mode": "yolo", "check": "test $(wc -l < ran) -ge 5"}}

    def __init__(self, scratch, dice):
        super().__init__(scratch, dice)
        self.edits, self.on_disk = 0, {}
        for number in range(FILES):
            (self.workspace / f"f{number}").write_text("top\n" + "middle\n" * 5)

    def session(self, last_code):
        parents = [log.parent.name for log in self.logs() if not logged(log, "run.forked")]
        unconfined = ["--env", "local"] * bool(bubblewrap.problem() or self.dice.random() < 0.5)
        argv = ["resume", *parents] if parents else ["start", "Go.", "--best-of", "3", *unconfined]
        seconds = self.moment(self.dice.expovariate(2))
        code, _ = self.program(argv, subprocess.Popen.kill, seconds, first="stderr")
        if code == -9:
            self.tally[self.phase() if seconds >= 0 else "start-up and recovery"] += 1
            self.check_logs_grew()
            self.edits += 1
            (file := self.workspace / "f0").write_text(f"mine\n{file.read_text()}")
        return code

    def phase(self):
        if not (states := list(self.home.glob("best-of/*/state.json"))):
            return "leaving"
        if json.loads(states[0].read_bytes())["winner"]:
            return "landing"
        return "the attempts" if len(self.logs()) > 3 else "copying"

    def check_logs_grew(self):
        """A best of N prints no events, so every line that was whole at a kill counts as acknowledged."""
        now = {log: log.read_bytes().rpartition(b"\n")[0] for log in self.logs()}
        self.require(all(now.get(log, b"").startswith(old) for log, old in self.on_disk.items()), "an event was lost")
        self.on_disk = now

    def verify(self):
        self.check_logs_grew()
        continued = [log for log in self.logs() if len(logged(log, "run.forked")) == 2]
        self.require(len(continued) == 1 and len(self.logs()) == 5, "there is not exactly one winner")
        asked = set(re.findall(r"\./note (\d+)", continued[0].read_text()))
        unsure = len(logged(continued[0], "action.abandoned"))
        ran = numbers_in(self.workspace / "ran")
        self.require(ran and set(ran) <= asked, "what landed is not the winner's")
        for file in self.workspace.glob("f*"):
            start = "mine\n" * self.edits * (file.name == "f0") + "top\n" + "middle\n" * 5
            own = numbers_in(file)  # a command that was killed may have reached only some of the files
            self.require(file.read_text() == start + "".join(f"{number}\n" for number in own), f"{file} is spoiled")
            once = own == [number for number in ran if number in own] and len(ran) - len(own) <= unsure
            self.require(once, f"{file} does not have the winner's changes once")
        left = [path for path in self.home.glob("copies/*/*") if path.is_dir()]
        self.require(not left, f"copies are left: {left}")


KINDS = {"plain": Plain, "hooks": Hooked, "detached": Detached, "best-of": BestOfN}


def numbers_in(file):
    return [word for word in file.read_text().split() if word.isdigit()] if file.exists() else []


def where(events):
    state = state_of(events)
    if state.hooks.calls:
        return "a hook"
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
    parser.add_argument("--only", choices=KINDS)
    options = parser.parse_args()
    dice, results = random.Random(options.seed), []
    tallies = {name: collections.Counter() for name in KINDS if options.only in (None, name)}
    while (kills := sum(tally.total() for tally in tallies.values())) < options.kills:
        name = min(tallies, key=lambda name: tallies[name].total())
        scratch = Path(tempfile.mkdtemp()).resolve()  # it stays if there is a fault
        run = KINDS[name](scratch, dice)
        results.append(run.finish())
        tallies[name] += run.tally
        shutil.rmtree(scratch)
    commands, unknown = map(sum, zip(*results, strict=True))
    print(f"{kills} kills in {len(results)} runs, which all finished. {commands} commands ran, none twice.")
    print(f"The model was told of {unknown} that they may have run.")
    print("No acknowledged event was lost, no request was invalid, and no process was left.")
    for name, tally in tallies.items():
        print(f"{name}: {tally.total()}", *(f"{count:5}  {moment}" for moment, count in tally.most_common()), sep="\n")


if __name__ == "__main__":
    main()
