"""Gives each task its run and its workspace. It changes nothing on disk."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from runtime.app.batch.tasks import Task, require_few_enough
from runtime.app.config.layers import Layer, Tree
from runtime.app.environments import ON_THIS_MACHINE
from runtime.errors import InputError
from runtime.schemas.config import Config, EnvironmentConfig

OWNER_AND_NAME = re.compile(r"\w[\w.-]*/[\w.-]+", re.ASCII)
ADDRESS = re.compile(r"[^/]+:")
"""As git reads one: a colon comes before any slash."""
TESTBED = "/testbed"
ACTIVATE = {"BASH_ENV": "/root/.bashrc"}
"""That file activates the Python environment of a SWE-bench image."""


class BatchJob(msgspec.Struct, frozen=True):
    """One try of a task, with its run id, workspace and environment resolved."""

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
    variant: str = ""
    try_: int = 1
    copy_of: str = ""
    """The task's own folder, if several runs start from it."""
    hidden: tuple[str, ...] = ()
    """What its sandbox does not show: the other runs, the scorer, the answers, and its repository's later commits."""

    @property
    def key(self) -> str:
        """What tells it from the batch's other jobs."""
        return key_of(self.task.id, self.variant, self.try_)

    @property
    def name(self) -> str:
        """A name for its folder and its patch."""
        return _name(self.task, self.run)

    @property
    def in_place(self) -> bool:
        """Whether it works in the user's own folder."""
        return bool(self.task.cwd) and not self.copy_of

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
        settings = {"environment": self.environment, "sandbox": {"hidden": list(self.hidden)}, **check}
        return Layer(f"the task on {self.task.place}", settings)


def key_of(id: str, variant: str, try_: int) -> str:
    """Returns a job's key, which reads as its label. An id holds no tab, so no two are the same."""
    return id + (f"\t[{variant}]" if variant else "") + (f"\t#{try_}" if try_ > 1 else "")


class Variant(NamedTuple):
    """A named way to run every task."""

    name: str
    config: Config
    digest: str = ""
    """Of the settings that set it apart."""


def plan(
    tasks: Sequence[Task],
    batch: str,
    config: Config,
    workspaces: Path,
    base: Path,
    tries: int = 1,
    variants: Sequence[Variant] = (),
    private: Sequence[str] = (),
) -> list[BatchJob]:
    """Returns a job for each try of each task, or raises `InputError` if one has no workspace or two would share one.

    Relative paths start from `base`. A run's id is derived from its task and its variant, so it is found again with
    nothing recorded first, and an edited one is new. Variants alternate, so a batch that stops early is balanced.
    """
    variants = variants or [Variant("", config)]
    require_few_enough(len(tasks) * tries * len(variants))
    copies = tries > 1 or bool(variants[0].name)
    fresh = {"GIT_CEILING_DIRECTORIES": str(workspaces)}  # or git would find a repository around the output folder
    site = _Site(batch, workspaces, base, copies, fresh, [str(workspaces.parent), *private])
    jobs = [_job(task, each, try_, site) for task in tasks for try_ in range(1, tries + 1) for each in variants]
    _require_apart(jobs, workspaces)
    deployments = (each.config.environment.options.get("deployment", {}) for each in variants)
    if len(jobs) > 1 and any(deployment.get("type") == "remote" for deployment in deployments):
        raise InputError("The tasks would share one SWE-ReX machine. Use a deployment that makes one for each.")
    return jobs


class _Site(NamedTuple):
    """What all the jobs of a plan share."""

    batch: str
    workspaces: Path
    base: Path
    copies: bool
    fresh_env: dict[str, str]
    private: Sequence[str]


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


def _job(task: Task, variant: Variant, try_: int, site: _Site) -> BatchJob:
    config = variant.config
    settings, source = config.environment, _source(task.repo, site.base)
    kind, image, workdir, testbed = _placement(task, source, settings)
    if workdir and kind in ON_THIS_MACHINE:
        raise InputError(f"The task on {task.place} has a workdir, which is a folder in an image, but no image.")
    if workdir and (task.cwd or (task.repo and not task.instance)):
        raise InputError(
            f"The task on {task.place} has a {'cwd' if task.cwd else 'repo'}, but would work in {workdir} inside"
            " its image. Leave one of the two out."
        )
    if task.instance and not (workdir or config.snapshots.enabled or config.agent.submit_marker):
        raise InputError(f"The patch for {task.place} is made from snapshots. Leave snapshots.enabled on.")

    own = os.path.realpath(site.base / os.path.expanduser(task.cwd)) if task.cwd else ""
    copy_of, digest = own if site.copies else "", task.digest
    if variant.name or try_ > 1 or copy_of:
        digest = run_digest(task, variant.name, variant.digest, try_)
    run = f"{site.batch}-{digest}"
    cwd = own if own and not copy_of else f"{site.workspaces}/{_name(task, run)}"
    environment: Tree = {"cwd": cwd}
    if image:
        environment |= {"environment_class": kind, "image": image}
    if workdir:
        environment |= {"workdir": workdir, "env": ACTIVATE | settings.env if testbed else {}}
    elif cwd != own:
        environment["env"] = site.fresh_env
    submits = bool(config.agent.submit_marker)
    hidden = *config.sandbox.hidden, *(path for path in (*site.private, source) if _can_hide(path, cwd, cwd == own))
    source = "" if workdir else source
    return BatchJob(task, run, cwd, source, environment, submits, variant.name, try_, copy_of, hidden)


def _can_hide(path: str, cwd: str, in_place: bool) -> bool:
    """Returns whether a run can do without a path. One in the user's own folder needs its repository."""
    return os.path.isabs(path) and not (in_place and Path(cwd).is_relative_to(path.removesuffix("/.git")))


def run_digest(task: Task, variant: str, version: str, try_: int) -> str:
    """Returns the end of a run's id, where a task has several runs."""
    return hashlib.sha256(f"{task.digest} {variant} {version} {try_}".encode()).hexdigest()[:12]


def _name(task: Task, run: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '-', task.id).strip('-')[:80] or 'task'}-{run.partition('-')[2]}"


def _source(repo: str, base: Path) -> str:
    if not repo or ADDRESS.match(repo):
        return repo
    path = base / os.path.expanduser(repo)
    if OWNER_AND_NAME.fullmatch(repo) and not os.path.exists(path):
        return f"https://github.com/{repo}"
    return os.path.realpath(path)


def _require_apart(jobs: Sequence[BatchJob], workspaces: Path) -> None:
    """Raises `InputError` if a task's own folder holds another's workspace. Fresh folders are apart by their names."""
    for job in jobs:
        if job.copy_of and workspaces.is_relative_to(job.copy_of):
            raise InputError(f"Each run gets a copy of {job.copy_of}. Choose an output folder outside it.")
    owners: dict[Path, BatchJob] = {}
    for job in sorted(jobs, key=lambda job: len(job.cwd)) if any(job.in_place for job in jobs) else ():
        folder = Path(job.cwd)
        if other := next((owners[above] for above in (folder, *folder.parents) if above in owners), None):
            first, second = sorted((other.task, job.task), key=lambda task: (task.line, task.item))
            advice = 'Give each a "cwd" of its own, or a "repo" to be checked out for each.'
            raise InputError(
                f"The tasks on {first.place} and {second.place} would both write in {job.cwd}. "
                + (advice if job.task.cwd else f"Choose an output folder outside {other.cwd}.")
            )
        if job.in_place:
            owners[folder] = job
