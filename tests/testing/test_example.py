"""The refund desk's suite bites, and the guide to it is true."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COUNTED = 'if p.action.tool == "refund" and p.started'
SAME_ORDER = 'p.action.arguments["order"] == case.action.arguments["order"]'
BUGS = {
    "no policy": ("runs", ", confirm=confirm", ""),
    "the wrong unit": ("runs", "<= 10_000", "<= 100_000"),
    "other instructions": ("runs", "You run the refund desk", "You run the sales desk"),
    "negative amounts": ("runs", "Annotated[int, Meta(gt=0)]", "int"),
    "a price in dollars": ("runs", "deps.price(order)}", "deps.price(order) // 100}"),
    "a cap that forgets": ("test_desk.py", "paid + case", "case"),
    "a cap for each order": ("test_desk.py", COUNTED, f"{COUNTED} and {SAME_ORDER}"),
    "a cap that forgets interrupted refunds": ("test_desk.py", COUNTED, f"{COUNTED} and not p.outcome.error"),
    "a cent too many": ("test_desk.py", "<= 10_000", "<= 10_001"),
    "a new key after a crash": ("test_desk.py", "context.idempotency_key", "str(context.state.seq)"),
}  # fmt: skip


@pytest.fixture
def desk(workspace, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(workspace))
    shutil.copytree(ROOT / "examples", workspace, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    return workspace / "refund_desk"


def run_pytest(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-x", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def plant(desk, old, new):
    source = (desk / "desk.py").read_text()
    assert source.count(old) == 1
    (desk / "desk.py").write_text(source.replace(old, new))


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_turns_the_suite_red(desk, bug):
    catcher, old, new = BUGS[bug]
    plant(desk, old, new)
    with (desk.parent / "conftest.py").open("a") as conftest:  # finding it is enough
        conftest.write(
            'settings.register_profile("find", settings(), phases=["generate"])\nsettings.load_profile("find")'
        )
    done = run_pytest(desk, "runs", "test_desk.py")
    assert done.returncode == 1 and re.search(rf"^FAILED {catcher}", done.stdout, re.MULTILINE), done.stdout
    assert "does not replay" in done.stdout or "The run is saved" in done.stdout


@pytest.mark.slow
def test_the_guide_runs_and_shows_the_failure_as_it_is(desk):
    guide = (ROOT / "docs/testing.md").read_text()
    conftest, *tests = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    (desk / "conftest.py").write_text(conftest)
    (desk / "test_guide.py").write_text("\n".join([conftest, *tests]))
    done = run_pytest(desk, "runs", "test_guide.py")
    assert done.returncode == 0, done.stdout
    plant(desk, "<= 10_000", "<= 100_000")
    assert re.search(r"\$ pytest\n(.*?)```", guide, re.DOTALL)[1] in run_pytest(desk, "runs").stdout
