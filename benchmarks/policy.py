"""The confirm policy: its speed, and on a corpus, how much it allows and whether any of that changes a byte.

    python benchmarks/policy.py [COMMANDS.jsonl]

The corpus has a JSON string per line, from a workspace at /testbed. Running it needs bubblewrap.
"""

import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from runtime.core.policies import confirm_policy
from runtime.core.policies.shell.readers import analyze
from tests.policy.scratch import case, contents, git, sandboxed

WORKSPACE = "/testbed"
DENY = ["rm -rf *", "git push *"]
ORDINARY = "git status", "cd src && grep -n 'def main' a.py | head -20", "pytest -x 2>&1 | tail", "sed -n 1,40p a.py"
UNITS = "a ", "cat a; ", "a | ", "'a' ", "$(", "$(a) ", "env ", "eval ", "{a,", "<<E\nE\n", "[", "find -exec "


def milliseconds(judged):
    analyze.cache_clear()
    start = time.process_time()
    confirm_policy(judged)
    return (time.process_time() - start) * 1000


def speed(lines):
    for name, rules in ("no rules", []), ("two deny rules", DENY):
        times = sorted(milliseconds(case(WORKSPACE, line, deny=rules)) for line in lines)
        print(f"verdict, {name}: median {statistics.median(times):.3f} ms, 99% {times[len(times) * 99 // 100]:.3f} ms")
    for size in 20_000, 200_000:
        worst = max((milliseconds(case(WORKSPACE, unit * (size // len(unit)), deny=DENY)), unit) for unit in UNITS)
        print(f"slowest line of {size:,} characters: {worst[0]:.0f} ms, of {worst[1]!r}")


def furnish(tree, lines):
    """A repository with the files that the lines name, so that they have something to act on."""
    names = {name for line in lines for name in re.findall(r"\w[\w/-]*\.(?:py|txt|sql|yml|md|cfg)\b", line)}
    files = [tree / name.removeprefix("testbed/") for name in sorted(names)]
    git(tree, "init")
    for text in "import os\n", "import os\n\ndef test():\n    pass\n" * 200:
        git(tree, "add", ".")
        git(tree, "commit", "--allow-empty", "-m", "files")
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)


def experiment(lines):
    allowed = [line for line in lines if confirm_policy(case(WORKSPACE, line)).decision == "allow"]
    print(f"allowed in confirm mode: {len(allowed):,} of {len(lines):,} ({len(allowed) / len(lines):.1%})")
    distinct = list(dict.fromkeys(allowed))
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder)
        furnish(tree, distinct)
        before = contents(tree)
        sandboxed(distinct, tree, WORKSPACE, at=WORKSPACE)
        after = contents(tree)
    changed = [path for path in before.keys() | after.keys() if before.get(path) != after.get(path)]
    print(f"ran {len(distinct):,} distinct lines over {len(before):,} files and folders; changed: {changed or 'none'}")
    return not changed


if __name__ == "__main__":
    corpus = [json.loads(row) for path in sys.argv[1:] for row in Path(path).read_bytes().splitlines()]
    speed(corpus or ORDINARY * 25)
    sys.exit(bool(corpus) and not experiment(corpus))
