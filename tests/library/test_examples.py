import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.program import call
from tests.provider import Provider

ROOT = Path(__file__).parents[2]


def run_pytest(folder):
    return subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_the_examples_pass_and_the_regression_suite_catches_a_rule_that_is_too_wide(workspace):
    shutil.copytree(ROOT / "examples", workspace, dirs_exist_ok=True)
    done = run_pytest(workspace)
    assert done.returncode == 0, done.stdout

    config = workspace / "regression_suite/runtime.toml"
    config.write_text(
        config.read_text().replace('["git push --force *"]', '["git push --force *", "git push origin *"]')
    )
    done = run_pytest(config.parent)
    assert done.returncode == 1 and "verdict of git push origin" in done.stdout and "+deny" in done.stdout


def refund_and_answer(body):
    """Plays the refund desk's model, and finishes at once for any other agent."""
    if "refund" not in [tool.get("name") for tool in body.get("tools", ())]:
        return "Done."
    if "tool_result" in str(body["messages"]):
        return call("final_result", refunded=True, reply="Sorry.")
    return call("refund", order=12, cents=25_000)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_in_the_manual_runs(page, workspace, tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    (workspace / "test_page.py").write_text("\n".join([*blocks, "def test_it_ran(): pass"]))
    with Provider(then=refund_and_answer) as provider:
        monkeypatch.setenv("ANTHROPIC_API_BASE", provider.origin)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
        (tmp_path / "settings").mkdir()
        (tmp_path / "settings/config.toml").write_text(f'[model]\nmodel_name = "fake"\nbase_url = "{provider.url}"')
        done = run_pytest(workspace)
    assert done.returncode == 0, done.stdout
