"""Every command, slash command, tool, page and API call, on an input and on one ten times as large. Linux only.

    python benchmarks/wide [INPUT [ROW]] [--scale 0.1] [--keep DIR]

INPUT and ROW are patterns that pick rows. A row is a whole process, with its start and its children; one with a `>` is
what is typed into an open process, or asked of it, up to the answer. editors.py has `acp`, and cluster.py has `cluster`
and `worker`.
"""

import argparse
import re
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

sys.path += map(str, Path(__file__).parents[1:3])

import batches
import logs
import texts
import trees
from bench import Bench, adopt_orphans

INPUTS = [
    ("none", logs.nothing, 0),
    ("{:,} events", logs.long_log, 100_000),
    ("{:,} runs", logs.many_runs, 5_000),
    ("{:,} steps", logs.many_steps, 1_000),
    ("{:,} files", trees.tree, 50_000),
    ("{:,} files in git", trees.checkout, 20_000),
    ("{:,} changed files", trees.changes, 5_000),
    ("{:,} project files", trees.project, 2_000),
    ("a file of {:,} bytes", texts.big_file, 50_000_000),
    ("a line of {:,} bytes", texts.long_line, 200_000),
    ("a change of {:,} lines", texts.long_change, 27_000),
    ("a page of {:,} bytes", texts.web_page, 4_000_000),
    ("{:,} tasks", batches.batch, 200),
    ("{:,} results", batches.results, 50_000),
    ("{:,} hosted runs", batches.hosted, 10_000),
    ("{:,} test cases", batches.suite, 500),
]


def measure(label, rows, size, pattern, keep):
    """Prints the rows of one input, and returns those that failed."""
    tenths, failures = {}, []

    def report(name, cost):
        if isinstance(cost, str):
            failures.append(name)
            print(f"{label}, {name}: {cost}", file=sys.stderr)
        elif (tenth := tenths.setdefault(name, cost)) is not cost:
            cells = f"{tenth.cpu:.2f} | {tenth.megabytes:.0f} | {cost.cpu:.2f} | {cost.megabytes:.0f} | {cost.wall:.2f}"
            print(f"| {label} | `{name}` | {cells} | {cost.cpu / max(tenth.cpu, 0.01):.1f} |", flush=True)

    for each in size // 10, size:
        prefix = f"{rows.__name__}-{each}-"
        with nullcontext(tempfile.mkdtemp(prefix=prefix, dir=keep)) if keep else tempfile.TemporaryDirectory() as top:
            rows(Bench(Path(top).resolve(), pattern, report), each)
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("input", nargs="?", default="")
    parser.add_argument("row", nargs="?", default="")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--keep", metavar="DIR", help="leave the inputs in this folder, to profile a row")
    asked, failures = parser.parse_args(), []
    adopt_orphans()
    print("| Input | What | A tenth: CPU s | MB | Whole: CPU s | MB | Wall s | CPU grows |\n|---|---|" + "--:|" * 6)
    for label, rows, size in INPUTS:
        if re.search(asked.input, label):
            size = int(size * asked.scale)
            failures += measure(label.format(size), rows, size, asked.row, asked.keep)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
