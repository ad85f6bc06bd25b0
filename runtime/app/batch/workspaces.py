"""Creates the folders that jobs work in."""

import hashlib
import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import anyio

from runtime.adapters.copies import Copy
from runtime.adapters.environments.processes import Processes
from runtime.adapters.environments.protocol import QUIET
from runtime.adapters.environments.relocation import python_path, redirected
from runtime.adapters.file_trees import copy_tree
from runtime.adapters.git import LOCATION_VARIABLES
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.secrets.settings import masked_settings
from runtime.app.batch.jobs import BatchJob
from runtime.app.config.layers import Layer
from runtime.app.config.load import load
from runtime.app.environments import ON_THIS_MACHINE
from runtime.app.relocation import copy_relocated, redirected_settings
from runtime.errors import Failure

CHECKOUTS_AT_ONCE = 4
PROTOCOLS = "file:git:http:https:ssh"
"""Any other is a program that the address names."""
REFS = "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"


class Workspaces:
    """Creates each job's folder: an empty one, a copy, or a checkout.

    Each repository is cloned once, into `clones`, and fetched once for each batch that uses it.
    """

    def __init__(self, clones: Path) -> None:
        self._clones = clones
        self._locks: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._slots = anyio.Semaphore(CHECKOUTS_AT_ONCE)

    async def create(self, job: BatchJob, commit: str = "") -> str:
        """Creates the job's folder atomically, and returns the commit that is checked out.

        Passing that `commit` again gives the same checkout, wherever the ref has moved. What a deleted run left in the
        folder is set aside.
        """
        folder = Path(job.cwd)
        if folder.exists() and os.listdir(folder):
            folder.rename(f"{folder}.old-{os.urandom(3).hex()}")
        if job.copy_of:
            require_own_folder(job)
            async with self._slots:
                await copy_folder(job.copy_of, draft := await _draft(folder), used_at=job.cwd)
            os.rename(draft, folder)
        if not job.source:
            folder.mkdir(parents=True, exist_ok=True)
            return ""
        async with self._locks[job.source]:
            clone = await self._clone(job.source, job.batch)
            commit = await _commit(clone, job.source, commit or job.task.ref or "HEAD")
        async with self._slots:
            draft = await _draft(folder)
            # A fetch brings the commit's past alone. A clone would bring its future too, with the answer in it.
            await git("init", "--quiet", "--initial-branch=main", draft)
            wanted = "--update-head-ok", "--update-shallow", "--no-write-fetch-head", clone, f"{commit}:refs/heads/main"
            await git("-C", draft, "fetch", "--quiet", "--no-auto-gc", *wanted)
            await git("-C", draft, "-c", "core.autocrlf=false", "reset", "--quiet", "--hard")
            os.rename(draft, folder)
        return commit

    async def remove(self, job: BatchJob) -> None:
        """Deletes a folder in which no run began."""
        await anyio.to_thread.run_sync(shutil.rmtree, job.cwd, True)

    async def _clone(self, source: str, batch: str) -> str:
        clone = self._clones / hashlib.sha256(os.fsencode(source)).hexdigest()[:16]
        fetched = clone / f"fetched-for-{batch}"
        try:
            if not clone.exists():
                draft = await _draft(clone)
                await git("clone", "--quiet", "--bare", "--origin=origin", "--", source, draft)
                await git("--git-dir", draft, "config", "--remove-section", "remote.origin")  # it may hold a password
                os.rename(draft, clone)
            elif not fetched.exists():  # a worker's clones outlast a batch
                await git("--git-dir", str(clone), "fetch", "--quiet", "--no-auto-gc", "--prune", "--", source, *REFS)
        except Failure as error:
            raise Failure(f"Cannot clone {masked_settings(source)}: {error}") from None
        fetched.touch()
        return str(clone)


def require_own_folder(job: BatchJob) -> None:
    """Raises `Failure` if the `cwd` that a task names is not there."""
    if not os.path.isdir(folder := job.copy_of or job.cwd):
        raise Failure(f'The "cwd" on {job.task.place}, {folder}, is not a folder.')


async def copy_folder(source: str, target: str, used_at: str = "") -> None:
    """Copies a workspace, or raises `Failure`. With `used_at`, its links and editable installs then lead there.

    Sockets and pipes are left out. So is a `.git` that is not a folder, which would lead to the original's repository.
    """
    top = os.path.realpath(source)

    def chosen(folder: str, names: list[str]) -> list[str]:
        leads_out = folder == top and (os.path.islink(f"{top}/.git") or os.path.isfile(f"{top}/.git"))
        return [name for name in names if not (leads_out and name == ".git")]

    copy = partial(copy_relocated, Copy(used_at, top)) if used_at else copy_tree
    try:
        await anyio.to_thread.run_sync(partial(copy, top, target, chosen, tolerated=()))
    except OSError as error:
        raise Failure(f"Cannot copy {source}: {error}.") from None


async def redirection(job: BatchJob, layers: Sequence[Layer]) -> list[Layer]:
    """Returns the settings with which a job in a copy or a checkout of a local folder runs that copy's code."""
    if not (origin := job.copy_of or (job.source if os.path.isabs(job.source) else "")):
        return []
    config, copy = load(layers).config, Copy(job.cwd, origin)
    settings = redirected_settings(config, copy) if job.copy_of else {}
    if config.environment.environment_class in ON_THIS_MACHINE:
        environ = Secrets(config).child_environ() | config.environment.env
        # A checkout has no virtual environment of its own, so `PATH` must still lead to the original's.
        changed = await anyio.to_thread.run_sync(redirected if job.copy_of else python_path, environ, copy)
        settings["environment"] = {"env": changed}
    return [Layer(f"the copy for the task on {job.task.place}", settings)]


async def _commit(clone: str, source: str, ref: str) -> str:
    async def find(name: str) -> str:
        return await git("--git-dir", clone, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")

    try:
        return await find(ref)
    except Failure:  # it is newer than the clone, or on no branch
        try:
            await git("--git-dir", clone, "fetch", "--quiet", "--no-auto-gc", "--", source, ref)
            return await find("FETCH_HEAD")
        except Failure as error:
            raise Failure(f"Cannot find {ref} in {masked_settings(source)}: {error}") from None


async def _draft(folder: Path) -> str:
    draft = str(folder.with_name(f".{folder.name}"))
    await anyio.to_thread.run_sync(shutil.rmtree, draft, True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    return draft


async def git(*arguments: str) -> str:
    """Runs git and returns its output, or raises `Failure`.

    It has the user's own settings, for their proxy and credentials, and is supervised so that it ends when we do.
    """
    environ = {name: value for name, value in Secrets().child_environ().items() if name not in LOCATION_VARIABLES}
    processes = Processes({"GIT_ALLOW_PROTOCOL": PROTOCOLS} | environ | QUIET)
    try:
        done = await processes.capture(["git", *arguments])
    finally:
        await processes.close()
    if done.code:
        raise Failure(masked_settings(done.errors[-1000:]).removeprefix("fatal: "))
    return done.output.decode().strip()
