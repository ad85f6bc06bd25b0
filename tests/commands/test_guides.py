"""Each guide's commands, as they stand on its page, lead to the result that it promises."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.copies.checkouts import needs_sandbox
from tests.program import call
from tests.provider import Provider

pytestmark = pytest.mark.slow
DOCS = Path(__file__).parents[2] / "docs"
MEDIAN = "from statistics import median\n"
SOLUTIONS = {
    "Fix the median": ("stats.py", MEDIAN),
    "Add a docstring": ("stats.py", f'"""Statistics."""\n{MEDIAN}'),
    "primes below 100": ("main.py", "print(2, 3, 5)"),
    "first ten squares": ("main.py", "print(1, 4, 9)"),
    "primes are below 1000": ("main.py", "print(168)"),
    "days 2024 had": ("main.py", "print(365)"),
}


def model(body):
    """Writes the file that the latest message asks for, and then finishes."""
    if len(body["tools"]) == 1:  # `config check`
        return call(body["tools"][0]["function"]["name"], command="true")
    for words, (path, content) in SOLUTIONS.items():
        if body["messages"][-1]["role"] == "user" and words in str(body["messages"][-1]):
            return call("write_file", path=path, content=content)
    return "Done."


@pytest.fixture
def follow(workspace, tmp_path):
    """Runs a page's `sh` blocks in one shell. A `console` block's output must hold the lines that it shows."""

    def follow(page, start="", until="\0"):
        text = (DOCS / page).read_text().partition(until)[0]
        script, shown = [start], []
        for kind, block in re.findall(r"^```(sh|console)\n(.*?)^```", text, re.M | re.S):
            if kind == "console":
                command, *lines = block.splitlines()
                block = command.removeprefix("$ ") + " || [ $? = 1 ]"  # 1 is for a difference
                shown += lines
            script.append(block)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            ["bash", "-ec", "\n".join(script)], cwd=workspace, env=os.environ | {"PATH": path, "TMPDIR": str(tmp_path)},
            input="", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
        )  # fmt: skip
        assert done.returncode == 0, done.stdout
        assert set(shown) <= set(done.stdout.splitlines()), done.stdout
        return done.stdout

    with Provider(then=model) as provider:
        (tmp_path / "settings").mkdir()
        prices = "input_price = 1\noutput_price = 1"
        settings = f'[model]\nmodel_name = "fake"\nbase_url = "{provider.url}"\n{prices}\n'
        (tmp_path / "settings/config.toml").write_text(settings)
        yield follow


def results(folder):
    return [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]


def test_daily_work(follow, workspace):
    output = follow("daily-work.md")
    assert f"+{MEDIAN}" in output and "deny (deny git push)" in output
    assert (workspace / "stats/stats.py").read_text() == MEDIAN


def test_debugging(follow, tmp_path):
    output = follow("debugging.md", start='''eval "$(runtime demo 2>&1 | grep '^  cd ')"''')
    assert output.endswith("2 tests passed\n")
    (retry,) = tmp_path.glob("runtime-demo-*/retry")
    assert "sorted(values)" in (retry / "stats.py").read_text()


@needs_sandbox
def test_scaling_out_on_one_machine(follow, workspace):
    follow("scaling.md", until="## 3.")
    assert [(each["id"], each["status"]) for each in results(workspace / "out")] == [
        ("primes", "done"), ("squares", "done"),
    ]  # fmt: skip
    assert len(list((workspace / "out/patches").iterdir())) == 2


@needs_sandbox
def test_evaluating(follow, workspace):
    follow("evaluations.md")
    assert {(each["id"], each["score"]) for each in results(workspace / "out")} == {("primes", 1), ("days", 0)}
    assert (workspace / "report.html").exists()
