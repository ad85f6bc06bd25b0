"""Gives each task its run and its workspace. It changes nothing on disk."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from runtime.app.batch.tasks import Task
from runtime.app.config.layers import Layer, Tree
from runtime.errors import InputError
from runtime.schemas.config import Config, EnvironmentConfig

ON_THIS_MACHINE = "local", "bubblewrap"
OWNER_AND_NAME = re.compile(r"\w[\w.-]*/[\w.-]+", re.ASCII)
ADDRESS = re.compile(r"[^/]+:")
"""As git reads one: a colon comes before any slash."""
TESTBED = "/testbed"
ACTIVATE = {"BASH_ENV": "/root/.bashrc"}
"""That file activates the Python environment of a SWE-bench image."""


class BatchJob(msgspec.Struct, frozen=True):
    """A task with its run id, workspace and environment resolved."""

    task: Task
    run: str
    cwd: str
    """Its folder on this machine, which stays empty if the workspace is inside an image."""
    source: str = ""
    """The repository to check out there."""
    environment: Tree = {}
    """The `[environment]` settings for its workspace."""
    submits: bool = False
    """The model submits its own patch, as under the mini preset."""

    @property
    def batch(self) -> str:
        """The id of the batch, which starts the run's id."""
        return self.run.partition("-")[0]

    @property
    def inside(self) -> bool:
        """Whether the workspace is inside an image."""
        return "workdir" in self.environment

    def layer(self) -> Layer:
        """Returns the settings that the task adds to the batch's."""
        agent = {"check": self.task.check, "confirm_check": "image" not in self.environment}  # a container confines it
        check = {"agent": agent} if self.task.check else {}
        return Layer(f"the task on line {self.task.line}", {"environment": self.environment, **check})


def plan(tasks: Sequence[Task], batch: str, config: Config, workspaces: Path, base: Path) -> list[BatchJob]:
    """Returns a job for each task, or raises `InputError` if one has no workspace or two would share one.

    Relative paths start from `base`. A run's id is derived from its task, so it is found again with nothing recorded
    first, and an edited task is a new one.
    """
    jobs = [_job(task, f"{batch}-{_digest(task)}", config, workspaces, base) for task in tasks]
    _require_apart(jobs)
    if len(jobs) > 1 and config.environment.options.get("deployment", {}).get("type") == "remote":
        raise InputError("The tasks would share one SWE-ReX machine. Use a deployment that makes one for each.")
    return jobs


class Placement(NamedTuple):
    """Where a task runs. `testbed` is set for a SWE-bench instance's own image."""

    kind: str
    image: str
    workdir: str
    """Set if the workspace is inside the image."""
    testbed: bool


def _placement(task: Task, source: str, settings: EnvironmentConfig) -> Placement:
    kind, image = settings.environment_class, task.image or settings.image
    if kind in ON_THIS_MACHINE:
        image = task.image
        if image:
            kind = "docker"
    elif task.instance and not image:
        scheme = "docker://" if kind in ("singularity", "apptainer") else ""
        image = f"{scheme}docker.io/swebench/sweb.eval.x86_64.{task.id.replace('__', '_1776_')}:latest".lower()
    # An instance's own image has its repository built and installed, which a checkout has not.
    its_own = task.instance and image not in ("", settings.image)
    testbed = its_own and not task.cwd and (not task.repo or source.startswith("https://github.com/"))
    usual = "/workspace" if kind == "swerex" else ""
    if testbed:
        usual = TESTBED
    return Placement(kind, image, task.workdir or settings.options.get("workdir") or usual, testbed)


def _job(task: Task, run: str, config: Config, workspaces: Path, base: Path) -> BatchJob:
    settings, source = config.environment, _source(task.repo, base)
    kind, image, workdir, testbed = _placement(task, source, settings)
    if workdir and kind in ON_THIS_MACHINE:
        raise InputError(f"The task on line {task.line} has a workdir, which is a folder in an image, but no image.")
    if workdir and (task.cwd or (task.repo and not task.instance)):
        raise InputError(
            f"The task on line {task.line} has a {'cwd' if task.cwd else 'repo'}, but would work in {workdir} inside"
            " its image. Leave one of the two out."
        )
    if task.instance and not (workdir or config.snapshots.enabled or config.agent.submit_marker):
        raise InputError(f"The patch for line {task.line} is made from snapshots. Leave snapshots.enabled on.")

    name = f"{re.sub(r'[^A-Za-z0-9_-]+', '-', task.id).strip('-')[:80] or 'task'}-{_digest(task)}"
    cwd = os.path.realpath(base / os.path.expanduser(task.cwd)) if task.cwd else str(workspaces / name)
    environment: Tree = {"cwd": cwd}
    if image:
        environment |= {"environment_class": kind, "image": image}
    if workdir:
        environment |= {"workdir": workdir, "env": ACTIVATE | settings.env if testbed else {}}
    elif not task.cwd:  # or git, in a fresh folder, would find a repository that the output folder lies in
        environment["env"] = {"GIT_CEILING_DIRECTORIES": str(workspaces)}
    return BatchJob(task, run, cwd, "" if workdir else source, environment, bool(config.agent.submit_marker))


def _source(repo: str, base: Path) -> str:
    path = base / os.path.expanduser(repo)
    if not repo or ADDRESS.match(repo):
        return repo
    if OWNER_AND_NAME.fullmatch(repo) and not os.path.exists(path):
        return f"https://github.com/{repo}"
    return os.path.realpath(path)


def _digest(task: Task) -> str:
    return hashlib.sha256(msgspec.json.encode(replace(task, line=0))).hexdigest()[:12]


def _require_apart(jobs: Sequence[BatchJob]) -> None:
    owners: dict[Path, BatchJob] = {}
    for job in sorted(jobs, key=lambda job: len(job.cwd)):
        folder = Path(job.cwd)
        if other := next((owners[above] for above in (folder, *folder.parents) if above in owners), None):
            first, second = sorted((other.task.line, job.task.line))
            advice = 'Give each a "cwd" of its own, or a "repo" to be checked out for each.'
            raise InputError(
                f"The tasks on line {first} and line {second} would both write in {job.cwd}. "
                + (advice if job.task.cwd else f"Choose an output folder outside {other.cwd}.")
            )
        owners[folder] = job
