"""The installed program, as a user runs it, and scripts for its model."""

import json
import os
import subprocess
import sys
import time

RUNTIME = [sys.executable, "-P", "-m", "runtime"]


def scripted(*outputs, **tables):
    """Settings for a run of the scripted model. An output is a final text, or a dict such as `sh("ls")`."""
    return {**tables, "model": {"model_class": "deterministic", "outputs": list(outputs), **tables.get("model", {})}}


def sh(command, **more):
    return {"command": command, **more}


def call(name, /, **arguments):
    return {"calls": [{"name": name, "arguments": arguments}]}


def script(*outputs):
    """The same, as flags."""
    return ["--model-class", "deterministic", "-c", f"model.outputs={json.dumps(outputs)}"]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


class Program:
    def __init__(self, workspace, home):
        self.workspace, self.home = workspace, home

    def __call__(self, *arguments, code=0, input="", env=None, cwd=None):
        """Runs it to its end, and checks the exit code, and that it showed no traceback."""
        done = subprocess.run(
            [*RUNTIME, *map(str, arguments)], cwd=cwd or self.workspace, env=os.environ | (env or {}),
            input=input, capture_output=True, encoding="utf-8",
        )  # fmt: skip
        assert "Traceback (most recent call last)" not in done.stderr.replace("  Traceback", ""), done.stderr
        assert code is None or done.returncode == code, (done.returncode, done.stdout, done.stderr)
        return done

    def spawn(self, *arguments, **options):
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen([*RUNTIME, *map(str, arguments)], **{"cwd": self.workspace} | defaults | options)

    def json(self, *arguments, code=0):
        return json.loads(self(*arguments, code=code).stdout)

    def logs(self):
        """The latest last."""
        return sorted(self.home.glob("runs/*/events.jsonl"), key=lambda path: path.stat().st_mtime_ns)

    def events(self, type=None):
        """Those of the latest run, as dicts."""
        lines = self.logs()[-1].read_bytes().split(b"\n")[:-1] if self.logs() else []
        return [event for event in map(json.loads, lines) if type in (None, event["type"])]
