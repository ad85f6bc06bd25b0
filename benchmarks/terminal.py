"""How the terminal feels, measured through a PTY: start-up, the cost of a token, and keys under load."""

import os
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import pexpect
import tomli_w

ROUNDS = 5
CHARS_PER_TOKEN = 4
PROSE = "A line of **prose** with `code` in it, long enough that it has to wrap at the edge of the screen.\n\n"
CODE = "```python\n" + "total = sum(value * 2 for value in values if value)  # doubled\n" * 8 + "```\n"


def start(folder: Path, *outputs: object, task: bool = True) -> pexpect.spawn:
    config = folder / "config.toml"
    config.write_text(tomli_w.dumps({"model": {"model_class": "deterministic", "outputs": outputs}}))
    (folder / "work").mkdir(exist_ok=True)
    env = os.environ | {"RUNTIME_HOME": str(folder / "home"), "RUNTIME_CONFIG": str(config), "TERM": "xterm"}
    arguments = ["-m", "runtime", "start", "-y", *(["task", "--exit-immediately"] if task else [])]
    program = pexpect.spawn(sys.executable, arguments, cwd=folder / "work", env=env, timeout=120, maxread=1 << 16)
    program.delaybeforesend = None
    return program


def answer_ms(program: pexpect.spawn, keys: str, text: str) -> float:
    began = time.perf_counter()
    program.send(keys)
    program.expect_exact(text.encode())
    return (time.perf_counter() - began) * 1000


def ready(folder: Path) -> float:
    began = time.perf_counter()
    with start(folder, task=False) as program:
        program.expect_exact("What should be done?")
        return (time.perf_counter() - began) * 1000


def cpu_seconds(folder: Path, sample: str, tokens: int) -> float:
    """A reply at 4,000 tokens a second, so that frames are drawn all through it."""
    text = (sample * tokens)[: tokens * CHARS_PER_TOKEN]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with start(folder, {"text": text, "delay": tokens / 4000}) as program:
        program.expect_exact(pexpect.EOF)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def under_load(folder: Path, output: dict[str, object], sign: str) -> tuple[float, float]:
    """The time for a key to show, and for Ctrl-C to stop the work."""
    with start(folder, output) as program:
        program.expect_exact(sign.encode())
        time.sleep(0.3)
        return answer_ms(program, "§", "§"), answer_ms(program, "\x03", "Interrupted.")


def main(folder: Path) -> None:
    print(f"prompt ready: {statistics.median(ready(folder) for _ in range(ROUNDS)):.0f} ms")
    for name, sample in ("prose and code", PROSE + CODE), ("one endless line", "word "):
        idle = min(cpu_seconds(folder, sample, 50) for _ in range(2))
        for tokens in 5_000, 20_000:
            each = (cpu_seconds(folder, sample, tokens) - idle) / tokens * 1e6
            print(f"{name}, {tokens:,} tokens: {each:.0f} µs of CPU a token")
    loads = {
        "a flood from `yes`": ({"command": "yes flood"}, "│ flood"),
        "a fast reply": ({"text": (PROSE + CODE) * 1000, "delay": 30}, "doubled"),
    }
    for name, (output, sign) in loads.items():
        keys, stops = zip(*(under_load(folder, output, sign) for _ in range(ROUNDS)), strict=True)
        print(f"under {name}, worst of {ROUNDS}: a key shows in {max(keys):.0f} ms, Ctrl-C takes {max(stops):.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
