"""Folders to travel in, and runs that change them."""

import os
import stat
import subprocess
from pathlib import Path

import anyio
import pytest
from typer.testing import CliRunner

from runtime import Agent, load
from runtime.adapters.disk import TICK_SECONDS
from runtime.adapters.environments.sandbox import bubblewrap
from runtime.app.archive import Archive
from runtime.cli.parser import build
from runtime.core.fold import fold
from runtime.errors import Failure
from runtime.schemas import events as ev
from tests.program import call, scripted, sh


def settings(workspace, *outputs, **tables):
    outputs = [sh(output[2:]) if isinstance(output, str) and output[:2] == "$ " else output for output in outputs]
    environment = {"cwd": str(workspace), **tables.pop("environment", {})}
    return scripted(*outputs, **{"agent": {"mode": "yolo"}, "environment": environment, **tables})


def play(workspace, *outputs, **tables):
    """The id of a run of these replies. One that starts with "$ " is a command."""
    return Agent(settings(workspace, *outputs, **tables)).run("the task").id


def play_granting(workspace):
    """A run in confirm mode that makes `a` and `b`, where the person grants `touch`."""

    async def go():
        config = settings(workspace, "$ touch a", "$ touch b", "done", agent={"confirm_exit": False})
        async with Agent(config).start("go", attended=True) as run:
            while (await run.rest()).question:
                run.post(ev.UserAnswered(True, (run.state.question.action,), grants=("touch *",)))
        return run.id

    return anyio.run(go)


def play_meddling(workspace, meddle, *outputs):
    """A run of these replies, where the person calls `meddle` after the first snapshot and before they begin."""

    async def go():
        config = settings(workspace, call("ask_user", question="Ready?"), *outputs)
        async with Agent(config).start("go", attended=True) as run:
            await run.rest()
            while run.state.snapshot_due:
                await anyio.sleep(0.01)
            await anyio.sleep(2 * TICK_SECONDS)  # a file's times must tell the three moments apart
            meddle()
            await anyio.sleep(2 * TICK_SECONDS)
            run.answer(True, "Yes.")
            await run.rest()
        return run.id

    return anyio.run(go)


def carry_on(run, message="", **options):
    async def go():
        if "answer" in options:
            options["question"] = (await load(run)).at().state.question.seq
        async with Agent().resume(run, message, **options) as opened:
            return await opened.rest()

    return anyio.run(go)


def runtime(*arguments, code=0, input=None):
    """A command of the program, in this process."""
    arguments = list(map(str, arguments))
    done = CliRunner().invoke(build(arguments[:1]), arguments, input)
    if isinstance(done.exception, Failure):
        assert done.exception.exit_code == code, done.exception
        return done.output + str(done.exception)
    if done.exception and not isinstance(done.exception, SystemExit):
        raise done.exception
    assert done.exit_code == code, done.output
    return done.stdout if "--json" in arguments or arguments[0] == "fork" else done.output


def events_of(run):
    return anyio.run(Archive().read, run).events


def heard(run):
    return [message.text for message in fold(events_of(run)).history.messages]


def stored(home):
    """All that a home holds, with the snapshots unpacked."""
    found = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    if (home / "snapshots").exists():
        found.append(git(home, "--git-dir=snapshots", "cat-file", "--batch-all-objects", "--batch"))
    return b"".join(found).decode(errors="replace")


def texts(folder):
    return {name: content.decode().strip() for name, (content, _) in look(folder).items()}


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def look(folder, without=(".git",)):
    """Each file's bytes and exec bit, and each link's target."""
    found = {}
    for root, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in without]
        for path in (Path(root, name) for name in files + folders):
            if path.is_symlink():
                found[str(path.relative_to(folder))] = os.readlink(path)
            elif path.is_file():
                found[str(path.relative_to(folder))] = path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR)
    return found


def git(folder, *arguments):
    who = "-c", "user.name=test", "-c", "user.email=test@example.com"
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.run(["git", *who, *arguments], cwd=folder, env=env, check=True, capture_output=True).stdout


def commit(folder):
    git(folder, "init", "-q", "--template=")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "all", "--allow-empty")


def needs_sandbox():
    if reason := bubblewrap.problem():
        pytest.skip(reason)
