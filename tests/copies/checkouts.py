"""Repositories to work in, and ways to look at them that share no code with the product."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from runtime.adapters.environments.sandbox import bubblewrap
from tests.program import script, sh

needs_sandbox = pytest.mark.skipif(bool(bubblewrap.problem()), reason="needs bubblewrap")


def shell(folder, line, check=True):
    done = subprocess.run(["bash", "-ec", line], cwd=folder, capture_output=True, text=True)
    assert not (check and done.returncode), done
    return done.stdout


def repository(folder, line):
    shell(folder, f"git init -q; {line}; git add -A; git commit -qm base")


def contents(folder):
    """Each file's bytes and exec bit, and each link's target, but for .git."""
    found = {}
    for path in Path(folder).rglob("*"):
        name = str(path.relative_to(folder))
        if name.split("/")[0] != ".git" and path.is_symlink():
            found[name] = os.readlink(path)
        elif name.split("/")[0] != ".git" and path.is_file():
            found[name] = path.read_bytes(), bool(path.stat().st_mode & 0o100)
    return found


def in_worktree(cli, *commands, name="w", flags=("-y",), then=(), **options):
    """Runs commands in a new worktree, and returns the run's id and folder."""
    cli("start", "--worktree", name, *flags, *script(*map(sh, commands), "done", *then), "the task", **options)
    [run, *_] = cli.json("list", "--all", "--json")
    return run["id"], Path(run["cwd"])


def editable_project(folder, venv=".venv"):
    """A package in src/ that is installed as pip's `-e` does it, with a script that prints its value."""
    shell(folder, "mkdir -p src/pkg; echo 'VALUE = 1' > src/pkg/__init__.py; echo .venv > .gitignore")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], cwd=folder, check=True)
    venv = folder / venv
    [site] = venv.glob("lib/python*/site-packages")
    (site / "__editable__.pkg.pth").write_text(f"{folder}/src\n")
    (site / "library.py").write_text("LIBRARY = 1\n")
    (venv / "bin/value").write_text(f"#!{venv}/bin/python -B\nimport library, pkg\nprint('value', pkg.VALUE)\n")
    (venv / "bin/value").chmod(0o755)
