"""Makes a job's folder: an empty one, or a checkout."""

import hashlib
import os
import shutil
from collections import defaultdict
from pathlib import Path

import anyio

from runtime.adapters.environments.processes import Processes
from runtime.adapters.environments.protocol import QUIET
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.secrets.settings import concealed
from runtime.app.batch.jobs import Job
from runtime.errors import Failure

CHECKOUTS_AT_ONCE = 4
PROTOCOLS = "file:git:http:https:ssh"
"""Any other is a program that the address names."""
REFS = "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"
ELSEWHERE = "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_NAMESPACE"


class Workspaces:
    """Creates each job's folder: an empty one, or a checkout.

    Each repository is cloned once, into `clones`, and fetched once for each batch that uses it.
    """

    def __init__(self, clones: Path) -> None:
        self._clones = clones
        self._turns: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._slots = anyio.Semaphore(CHECKOUTS_AT_ONCE)

    async def make(self, job: Job, commit: str = "") -> str:
        """Creates the job's folder atomically, and returns the commit that is checked out.

        Passing that `commit` again gives the same checkout, wherever the ref has moved. What a deleted run left in the
        folder is set aside.
        """
        folder = Path(job.cwd)
        if folder.exists() and os.listdir(folder):
            folder.rename(f"{folder}.old-{os.urandom(3).hex()}")
        if not job.source:
            folder.mkdir(parents=True, exist_ok=True)
            return ""
        async with self._turns[job.source]:
            clone = await self._clone(job.source, job.batch)
            commit = await _commit(clone, job.source, commit or job.task.ref or "HEAD")
        async with self._slots:
            draft = await _draft(folder)
            # A fetch brings the commit's past alone. A clone would bring its future too, with the answer in it.
            await _git("init", "--quiet", "--initial-branch=main", draft)
            wanted = "--update-head-ok", "--update-shallow", "--no-write-fetch-head", clone, f"{commit}:refs/heads/main"
            await _git("-C", draft, "fetch", "--quiet", "--no-auto-gc", *wanted)
            await _git("-C", draft, "-c", "core.autocrlf=false", "reset", "--quiet", "--hard")
            os.rename(draft, folder)
        return commit

    async def unmake(self, job: Job) -> None:
        """Deletes a folder in which no run began."""
        await anyio.to_thread.run_sync(shutil.rmtree, job.cwd, True)

    async def _clone(self, source: str, batch: str) -> str:
        clone = self._clones / hashlib.sha256(os.fsencode(source)).hexdigest()[:16]
        fetched = clone / f"fetched-for-{batch}"
        try:
            if not clone.exists():
                draft = await _draft(clone)
                await _git("clone", "--quiet", "--bare", "--origin=origin", "--", source, draft)
                await _git("--git-dir", draft, "config", "--remove-section", "remote.origin")  # it may hold a password
                os.rename(draft, clone)
            elif not fetched.exists():  # a worker's clones outlast a batch
                await _git("--git-dir", str(clone), "fetch", "--quiet", "--no-auto-gc", "--prune", "--", source, *REFS)
        except Failure as error:
            raise Failure(f"Cannot clone {concealed(source)}: {error}") from None
        fetched.touch()
        return str(clone)


async def _commit(clone: str, source: str, ref: str) -> str:
    async def find(name: str) -> str:
        return await _git("--git-dir", clone, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")

    try:
        return await find(ref)
    except Failure:  # it is newer than the clone, or on no branch
        try:
            await _git("--git-dir", clone, "fetch", "--quiet", "--no-auto-gc", "--", source, ref)
            return await find("FETCH_HEAD")
        except Failure as error:
            raise Failure(f"Cannot find {ref} in {concealed(source)}: {error}") from None


async def _draft(folder: Path) -> str:
    draft = str(folder.with_name(f".{folder.name}"))
    await anyio.to_thread.run_sync(shutil.rmtree, draft, True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    return draft


async def _git(*arguments: str) -> str:
    """Runs git and returns its output, or raises `Failure`.

    It has the user's own settings, for their proxy and credentials, and is supervised so that it ends when we do.
    """
    environ = {name: value for name, value in Secrets().child_environ().items() if name not in ELSEWHERE}
    processes = Processes({"GIT_ALLOW_PROTOCOL": PROTOCOLS} | environ | QUIET)
    try:
        done = await processes.capture(["git", *arguments])
    finally:
        await processes.close()
    if done.code:
        raise Failure(concealed(done.errors[-1000:]).removeprefix("fatal: "))
    return done.output.decode().strip()
