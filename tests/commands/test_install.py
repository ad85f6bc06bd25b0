"""The package as users get it. It borrows this environment's dependencies, so only setuptools is fetched."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.program import scripted

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.slow
def test_a_wheel_made_from_git_works_outside_the_checkout_and_inside_a_fresh_clone(tmp_path, workspace, monkeypatch):
    copy, site = tmp_path / "checkout", tmp_path / "site"
    for name in "runtime", "adapters", "schemas", "cli":
        shutil.copytree(ROOT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(ROOT / name, copy)
    pip = sys.executable, "-m", "pip", "--disable-pip-version-check"
    for command in "init", "add .", "-c user.name=t -c user.email=t@t.example commit -m t":
        run("git", *command.split(), cwd=copy)
    monkeypatch.delenv("LOOPBACK_ONLY")  # pip fetches setuptools
    run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, f"git+{copy.as_uri()}")
    monkeypatch.setenv("LOOPBACK_ONLY", "1")
    run(*pip, "install", "--no-deps", "--no-compile", "--target", site, *tmp_path.glob("*.whl"))
    run("git", "clone", copy, tmp_path / "clone")
    shutil.rmtree(copy)
    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == {"bin", "runtime"}

    # A new environment does not run this one's .pth files, so the editable install is out of reach.
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "paths.pth").write_text(f"{site}\n{sysconfig.get_path('purelib')}\n")
    env = os.environ | {"TMPDIR": str(tmp_path), "PATH": os.defpath}
    tour = run(tmp_path / "venv/bin/python", "-m", "runtime", "demo", cwd=workspace, env=env)
    assert "may have run" in tour.stderr and "every decision matches" in tour.stdout + tour.stderr
    assert "Fixed: `median`" in tour.stdout and "Tidied: " in tour.stdout
    assert "It won." in tour.stderr and "the mean of the middle two" in tour.stdout

    # In a clone, Python finds the folder `runtime` before the installed package.
    program = f"import runtime; print(runtime.Agent({scripted('Hello.')}).run('Hi').result)"
    assert run(tmp_path / "venv/bin/python", "-c", program, cwd=tmp_path / "clone", env=env).stdout == "Hello.\n"
    # The hints work as they are printed, though `runtime` is not on the PATH. The inspector would need a terminal.
    hints = tour.stderr.partition("To explore the first run:")[2].replace("  runtime inspect\n", "")
    assert "step 8" in run("sh", "-ec", hints.replace(" --undo", " --undo --yes") + "runtime show", env=env).stdout
