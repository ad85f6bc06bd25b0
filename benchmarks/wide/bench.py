"""The ways to run a row: as a command, a Python program, keys in a terminal, or a request to the web server."""

import ctypes
import json
import multiprocessing
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pexpect
import tomli_w

from tests.program import RUNTIME, Program, scripted

PR_SET_CHILD_SUBREAPER = 36
PROGRAMS = Path(__file__).resolve().with_name("programs.py")
PROMPT = "What should be done?"
QUIT = "\x15/quit\r", pexpect.EOF


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


class Bench:
    """A scratch home and a workspace, in which rows are run and reported."""

    def __init__(self, home, pattern, report):
        self.home, self.work, self._pattern, self._report = home, home / "work", pattern, report
        os.environ |= {"RUNTIME_HOME": str(home), "RUNTIME_CONFIG": f"{home}/config.toml", "TERM": "xterm"}
        os.environ |= {"CLAUDE_CONFIG_DIR": f"{home}/claude", "RUNTIME_AGENTS_DIR": f"{home}/agents", "PAGER": "cat"}
        self.configure("Done.")

    def configure(self, *outputs, **tables):
        """Sets the model's script, and any other settings, for the rows that follow."""
        (self.home / "config.toml").write_text(tomli_w.dumps(scripted(*outputs, **tables)))

    def make(self, maker, size):
        """Writes an input in another process, since a child's peak memory starts at its parent's."""
        with multiprocessing.Pool(1) as pool:
            pool.apply(maker, (self.home, size))

    def latest(self):
        """Returns the id of the run that was last written."""
        return Program(self.work, self.home).logs()[-1].parent.name

    def wants(self, name):
        return bool(re.search(self._pattern, name))

    def run(self, line, *more, name="", program=RUNTIME, code=0, needed=False):
        """Runs a command. One that is `needed` leaves something for later rows, so it always runs."""
        if not (needed or self.wants(name or line)):
            return
        with tempfile.TemporaryFile() as said:
            began, (before, _) = time.perf_counter(), _used()
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": said}
            process = subprocess.Popen([*program, *shlex.split(line), *more], cwd=self.work, **streams)
            _, status, used = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            said.seek(max(said.tell() - 500, 0))
            failure = process.returncode != code and f"exit code {process.returncode}: {said.read()}"
        wall = time.perf_counter() - began
        self._report(name or line, failure or Cost(wall, _used()[0] - before, used.ru_maxrss / 1024))

    def script(self, name, *outputs, line="start Go -y", code=0, needed=False, **tables):
        """Runs a command whose model gives these outputs."""
        (path := self.home / "script.toml").write_text(tomli_w.dumps(scripted(*outputs, "Done.", **tables)))
        self.run(line, "-c", str(path), name=name, code=code, needed=needed)

    def tool(self, name, *outputs, line="start Go -y", **tables):
        """Runs tools with no snapshots, and returns the last outcome, which must be no error."""
        self.script(name, *outputs, line=line, needed=True, snapshots={"enabled": False}, **tables)
        outcome = Program(self.work, self.home).events("action.finished")[-1]["outcome"]
        if "error" in outcome:
            self._report(name, outcome["error"][:200])
        return outcome

    def python(self, code):
        """Runs one line of async Python, with the coding agent as `agent`."""
        program = f"import anyio, runtime\nagent = runtime.Agent('agent.mode=yolo')\nasync def main():\n {code}\n"
        self.run("-Pc", program + "anyio.run(main)", name=code.removesuffix(": pass"), program=[sys.executable])

    def program(self, name, function, size=0, needed=False):
        """Runs a function of programs.py."""
        program = [sys.executable, "-P", str(PROGRAMS)]
        self.run(f"{function} {size}", name=name, program=program, needed=needed)

    def typing(self, line, ready, *steps):
        """Types into a terminal. A step is the keys, the sign of their answer, and a name if the keys are none."""
        steps = [("", ready), *steps]
        names = [" > ".join([line, *(name or keys.strip("\x15\r").splitlines())]) for keys, _, *name in steps]
        if not any(map(self.wants, names)):
            return
        arguments, lap = [*RUNTIME[1:], *shlex.split(line)], _stopwatch()
        with pexpect.spawn(RUNTIME[0], arguments, 40, 1 << 16, cwd=self.work, dimensions=(40, 140)) as program:
            program.delaybeforesend = None
            for name, (keys, sign, *_) in zip(names, steps, strict=True):
                program.send(keys)
                try:
                    program.expect_exact(sign, searchwindowsize=1 << 17)
                except pexpect.ExceptionPexpect:
                    self._report(name, f"no {sign!r} in {program.before[-500:]}")
                    return
                self._report(name, lap())

    def pages(self, *requests):
        """Asks a new `runtime web` for pages. A request is a path, or a path and what is posted to it."""
        named = {f"web > {each if isinstance(each, str) else each[0]}": each for each in requests}
        if not any(map(self.wants, named)):
            return
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
        latest = self.latest()
        with self._server() as link:
            lap = _stopwatch()
            with browser.open(link) as front:
                base, origin = front.url.rstrip("/"), {"Origin": link.partition("/?")[0]}
            self._report("web > the link", lap())
            for name, each in named.items():
                path, body = (each, None) if isinstance(each, str) else (each[0], json.dumps(each[1]).encode())
                try:
                    with browser.open(urllib.request.Request(base + path, body, origin)) as page:
                        page.read()
                    self._report(re.sub(r"\d{2,}", "N", name.replace(latest, "RUN")), lap())
                except OSError as error:
                    self._report(name, str(error))

    @contextmanager
    def _server(self):
        streams = {"cwd": self.home, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*RUNTIME, "web", "--no-open", "--port", "0"], text=True, **streams) as server:
            try:
                yield server.stdout.readline().strip()
            finally:
                server.terminate()


def adopt_orphans():
    """Keeps a detached run's process among this one's descendants, so that its time is counted."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)


def _stopwatch():
    """Returns a function that gives the cost since its last call."""
    began, (before, _), peak = time.perf_counter(), _used(), 0.0

    def lap():
        nonlocal began, before, peak
        wall, (cpu, megabytes) = time.perf_counter() - began, _used()
        cost = Cost(wall, cpu - before, peak := max(peak, megabytes))
        began, before = time.perf_counter(), cpu
        return cost

    return lap


def _used():
    """Returns the CPU seconds of all descendants, living or not, and the peak megabytes of the largest live one."""
    children = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            children.setdefault(fields[1], []).append((pid, sum(map(int, fields[11:15]))))
    below, peak = children.get(str(os.getpid()), []), 0
    for pid, _ in below:  # it grows
        below += children.get(pid, [])
        with suppress(OSError):
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                peak = max(peak, int(found[1]))
    return sum(os.times()[2:4]) + sum(ticks for _, ticks in below) / os.sysconf("SC_CLK_TCK"), peak / 1024
