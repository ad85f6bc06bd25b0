"""Whatever works in a copy of a project runs that copy's code, and not the original's editable install."""

import json
import os

import pytest

from tests.copies.checkouts import contents, editable_project, in_worktree, needs_sandbox, repository, shell
from tests.program import script, sh

CHANGE = "echo 'VALUE = 2' > src/pkg/__init__.py"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["yolo", pytest.param("auto", marks=needs_sandbox)])
@pytest.mark.parametrize(("key", "venv"), [("cwd", ".venv"), ("cwd", "../outside"), ("repo", ".venv")])
def test_the_tries_of_a_batch_and_their_check_and_scorer(cli, workspace, tmp_path, monkeypatch, mode, key, venv):
    editable_project(workspace, venv)
    repository(workspace, f"ln -s {workspace}/src absolute" if key == "cwd" else "true")
    monkeypatch.setenv("PATH", f"{(workspace / venv).resolve()}/bin:{os.environ['PATH']}")
    (tasks := tmp_path / "tasks.jsonl").write_text(json.dumps({"id": "a", "task": "Go.", key: str(workspace)}))
    before, value = contents(workspace), "python -Bc 'import pkg; print(pkg.VALUE)'"
    flags = "--tries", "2", "--mode", mode, "--check", f"test $({value}) = 2", "--score", value
    work = script(sh(f"{CHANGE}; test ! -e absolute || touch absolute/new"), "done")
    cli("batch", tasks, "-o", tmp_path, *flags, *work)
    results = [json.loads(line) for line in (tmp_path / "results.jsonl").read_text().splitlines()]
    assert [(result["status"], result["score"]) for result in results] == [("done", 2)] * 2
    assert contents(workspace) == before


def test_the_attempts_of_a_run_in_a_worktree(cli, workspace):
    editable_project(workspace)
    repository(workspace, "true")
    run, folder = in_worktree(cli, then=[sh(CHANGE), "done"])
    cli("resume", run, "Go on.", "--best-of", "2", "--env", "local", "--check", ".venv/bin/value | grep 2")
    assert shell(folder, ".venv/bin/value") == "value 2\n" and shell(workspace, ".venv/bin/value") == "value 1\n"
