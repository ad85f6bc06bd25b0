"""Real environments to test in, and ways to look at them."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
import pytest

from runtime.adapters.environments.pool import environment_class
from runtime.adapters.environments.protocol import Site
from runtime.schemas.config import Config, EnvironmentConfig

# Podman's defaults need systemd and cgroups of version 2, which a CI machine may not have.
PODMAN = ["--runtime", "runc", "--cgroup-manager", "cgroupfs", "--events-backend", "file"]
OFFLINE = ["--network", "none", "--pull", "never", "--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024"]


def made(settings, run=None, tables=None, **arguments):
    """An environment for settings as a config file holds them."""
    shared = {key: value for key, value in settings.items() if key in EnvironmentConfig.__struct_fields__}
    options = {key: value for key, value in settings.items() if key not in shared}
    config = msgspec.convert({"environment": shared | {"options": options}} | (tables or {}), Config)
    return environment_class(config)(Site(run or os.urandom(5).hex(), config, dict(os.environ)), **arguments)


@asynccontextmanager
async def opened(settings, run=None, resumed=False, **arguments):
    environment = made(settings, run, **arguments)
    environment.lost = await environment.open(resumed)
    try:
        yield environment
    finally:
        await environment.close()


async def sh(environment, command, outside=False):
    chunks = []
    code = await environment.run(command, chunks.append, outside)
    return code, b"".join(chunks).decode(errors="replace")


async def out(environment, command):
    code, output = await sh(environment, command)
    assert code == 0, output
    return output


def nap():
    """A command that no other process has, so that it can be counted from outside any container."""
    return f"/bin/sleep {10**6 + int.from_bytes(os.urandom(3))}"


def running(command):
    return subprocess.run(["ps", "-A", "-o", "args="], capture_output=True, text=True).stdout.split("\n").count(command)


def hard_to_kill(command):
    """Five of it: in the background, under nohup, in a session of its own, deaf to SIGTERM, and in the foreground."""
    escape = "env -i PATH=$PATH setsid" if sys.platform == "linux" else ""
    return (
        f"{command} & nohup {command} >/dev/null 2>&1 & ({escape} {command} >/dev/null 2>&1 &);"
        f" (trap '' TERM; exec {command}) & echo started; {command}; echo never"
    )


def podman(*arguments):
    return subprocess.run(["podman", *PODMAN, *arguments], capture_output=True, text=True).stdout


def containers_of(run):
    """The state of each."""
    listing = podman("ps", "--all", "--filter", f"label=runtime.run={run}", "--format", "json")
    return [container["State"] for container in json.loads(listing)]


GIT = "git -c user.name=a -c user.email=a@example.com -c protocol.file.allow=always"


def shell(folder, command):
    return subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True, text=True).stdout


def tree(folder):
    paths = (Path(parent, name) for parent, folders, names in os.walk(folder) for name in folders + names)
    return {path: os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes() for path in paths}


async def refused(environment, path):
    assert (await sh(environment, f"mkdir -p $(dirname {path}) && echo x >>{path}"))[0], path
    with pytest.raises(OSError):
        await environment.write(os.path.join(environment.workspace, path), b"x")


def need(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"{', '.join(missing)} is not installed")


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        if text.startswith("#!"):
            (folder / name).chmod(0o755)
