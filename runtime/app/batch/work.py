"""Runs one job: creates its workspace, starts or resumes its run, and returns its result."""

import dataclasses
import hashlib
import os
import shutil
import traceback
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from runtime.adapters.environments.processes import Processes
from runtime.adapters.environments.protocol import QUIET, Environment
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.secrets.settings import masked_settings
from runtime.app.agent import Agent
from runtime.app.archive import Archive
from runtime.app.batch import patches
from runtime.app.batch.jobs import BatchJob
from runtime.app.batch.results import TaskResult
from runtime.app.resuming import require_question
from runtime.app.run import Run
from runtime.core.fold import state_of
from runtime.errors import Failure
from runtime.schemas import events as ev

ENDED = "done", "limit", "failed"
CHECKOUTS_AT_ONCE = 4
PROTOCOLS = "file:git:http:https:ssh"
"""Any other is a program that the address names."""
REFS = "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"
GIT_LOCATION_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
    "GIT_NAMESPACE",
)


class Workspaces:
    """Creates each job's folder: an empty one, or a checkout.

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
        if not job.source:
            folder.mkdir(parents=True, exist_ok=True)
            return ""
        async with self._locks[job.source]:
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

    async def remove(self, job: BatchJob) -> None:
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
            raise Failure(f"Cannot clone {masked_settings(source)}: {error}") from None
        fetched.touch()
        return str(clone)


async def run_job(
    job: BatchJob,
    agent: Agent,
    workspaces: Workspaces,
    drive: Callable[[Run], Awaitable[object]],
    message: ev.UserMessage | None = None,
    answer: tuple[bool, str] | None = None,
) -> TaskResult:
    """Runs a job, and returns its result, which reports any error. Calling it again repeats nothing.

    The run is interrupted if `drive` returns before it stops. Cancelling this leaves its log as after a crash.
    `message` and `answer` are the user's, for a run that has begun.
    """
    inside: Environment | None = None

    async def entered(environment: Environment) -> None:
        nonlocal inside
        if job.task.instance and not environment.shares_files:
            inside = environment
            with suppress(Failure) if job.submits else nullcontext():  # a submission needs no repository
                await patches.record_baseline(environment)

    async def through(opening: AbstractAsyncContextManager[Run]) -> TaskResult:
        taken: str | Exception | None = None
        async with opening as run:
            await drive(run)
            predicts = job.task.instance and run.state.status in ENDED
            if predicts and inside and not patches.submitted(run):
                try:
                    taken = await patches.taken_inside(run, inside)
                except (Failure, OSError) as error:
                    taken = error
        result = TaskResult.of(job, run.state)
        try:  # only now have its jobs stopped, and their work is in a snapshot
            if isinstance(taken, Exception):
                raise taken
            patch, note = await patches.prediction(run, taken, alone=not job.task.cwd) if predicts else (None, "")
        except (Failure, OSError) as error:
            problem = f"The run ended ({run.state.status}), but gave no patch. {_explain(error)}"
            return replace(result, status="failed", reason=problem)
        return replace(result, patch=patch, reason=f"{result.reason} {note}".strip() if note else result.reason)

    hooks = entered, *agent.services.environment_hooks
    agent = agent.derive(job.layer(), services=dataclasses.replace(agent.services, environment_hooks=hooks))
    store = Archive(agent.services).store
    try:
        if await store.has(job.run):
            question = require_question(state_of(await store.read(job.run))).seq if answer else None
            return await through(agent.resume(job.run, message or "", answer=answer, question=question))
        if not job.task.cwd:
            await workspaces.create(job)
        try:
            return await through(agent.start(job.task.task, role="batch", id=job.run))
        finally:
            with anyio.CancelScope(shield=True):
                if not (job.task.cwd or await store.has(job.run)):
                    await workspaces.remove(job)
    except Exception as error:
        result = TaskResult.unstarted(job, "failed")
        with suppress(Failure):
            result = TaskResult.of(job, state_of(await store.read(job.run)))
        return replace(result, status="failed", reason=_explain(error))


def _explain(error: Exception) -> str:
    """Returns an error's message with secrets masked. A bug keeps its traceback."""
    expected = isinstance(error, Failure | OSError)
    return Secrets().mask_text(str(error) if expected else "".join(traceback.format_exception(error)).strip())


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
            raise Failure(f"Cannot find {ref} in {masked_settings(source)}: {error}") from None


async def _draft(folder: Path) -> str:
    draft = str(folder.with_name(f".{folder.name}"))
    await anyio.to_thread.run_sync(shutil.rmtree, draft, True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    return draft


async def _git(*arguments: str) -> str:
    """Runs git and returns its output, or raises `Failure`.

    It has the user's own settings, for their proxy and credentials, and is supervised so that it ends when we do.
    """
    environ = {name: value for name, value in Secrets().child_environ().items() if name not in GIT_LOCATION_VARIABLES}
    processes = Processes({"GIT_ALLOW_PROTOCOL": PROTOCOLS} | environ | QUIET)
    try:
        done = await processes.capture(["git", *arguments])
    finally:
        await processes.close()
    if done.code:
        raise Failure(masked_settings(done.errors[-1000:]).removeprefix("fatal: "))
    return done.output.decode().strip()
