"""Rows on many tasks, many results, many hosted runs, and many test cases."""

import json
import random
import shutil
import sys

from bench import PROGRAMS

from tests.program import sh

VARIANTS = "--tries 2 --variant a --variant b=agent.step_limit=9"
CONFTEST = """
import runpy
import pytest

@pytest.fixture
def runtime_agent():
    return runpy.run_path({programs!r})["desk"](10)
"""


def batch(bench, tasks):
    bench.work.mkdir()
    write_tasks(bench.home, tasks)
    bench.script("batch", sh("echo a > a"), line="batch ../tasks.jsonl -o ../out -y")
    bench.script("batch, with nothing left to do", sh("echo a > a"), line="batch ../tasks.jsonl -o ../out -y")
    write_tasks(bench.home, tasks // 4)
    line = f"batch ../tasks.jsonl -o ../scored -y {VARIANTS} --score 'test -e a'"
    bench.script("batch --tries --variant --score", sh("echo a > a"), line=line)
    bench.program("runtime.evaluate", "evaluate", tasks)


def write_tasks(home, tasks):
    (home / "tasks.jsonl").write_text("".join(f'{{"id": "t{n}", "task": "Go."}}\n' for n in range(tasks)))


def results(bench, count):
    """A real batch's results for one task, repeated for many with random scores."""
    bench.work.mkdir()
    write_tasks(bench.home, 1)
    bench.run(f"batch ../tasks.jsonl -o ../out -y {VARIANTS} --score true", name="batch, of one task", needed=True)
    file, draw = bench.home / "out/results.jsonl", random.Random(0)
    lines = list(map(json.loads, file.read_text().splitlines()))
    with file.open("w") as out:
        for task in range(count // len(lines)):
            out.writelines(json.dumps(line | {"id": f"t{task}", "score": draw.randrange(2)}) + "\n" for line in lines)
    for line in "report ../out", "report ../out --json", "report ../out -o ../report.html":
        bench.run(line)
    bench.pages("/report?folder=out")


def hosted(bench, runs):
    bench.work.mkdir()
    bench.program("host.submit and host.wait, of each", "park", runs, needed=True)
    bench.program("agent.host", "open_host")
    bench.program("host.questions", "questions")
    bench.program("host.runs", "hosted_runs")
    bench.program("host.answer and host.updates, of 20", "answer", 20)
    bench.program("runtime.runs", "stored_runs")


def suite(bench, cases):
    bench.work.mkdir()
    bench.program("agent_runs", "properties", cases)
    bench.program("Agent.bare, 10 steps", "long_run", 10, needed=True)
    bench.run("export desk -o 0.run.jsonl", needed=True)
    for number in range(1, cases):
        shutil.copy(bench.work / "0.run.jsonl", bench.work / f"{number}.run.jsonl")
    (bench.work / "conftest.py").write_text(CONFTEST.format(programs=str(PROGRAMS)))
    for tools in "recorded", "live":
        bench.run(f"pytest -q -o runtime_tools={tools}", program=[sys.executable, "-m"])
