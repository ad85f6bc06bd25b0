"""What a batch does with its tasks: their tries and variants, their scores, and what the model must not see."""

import os
import re
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import anyio
from msgspec.structs import replace

from runtime.adapters import folders
from runtime.adapters.environments.scripts import quarantine
from runtime.app.agent import Agent
from runtime.app.archive import Archive
from runtime.app.batch.behaviour import LIMITS, behaviour, changes, with_logged_model
from runtime.app.batch.fingerprints import digest
from runtime.app.batch.jobs import BatchJob, Variant, plan, run_digest
from runtime.app.batch.manifest import Manifest
from runtime.app.batch.results import ENDED, RESULTS, Results, TaskResult, met_outage
from runtime.app.batch.scorer_files import variable_for
from runtime.app.batch.scorers import LOST, Scorer, Trial
from runtime.app.batch.tasks import Task, TaskSet
from runtime.app.batch.work import explain
from runtime.app.batch.workspaces import copy_folder, git
from runtime.app.config.layers import Layer
from runtime.core.fold import state_of
from runtime.engine.ports import Store
from runtime.errors import Failure, InputError
from runtime.schemas.config import Config
from runtime.view.wording import line

VARIANT_NAME = re.compile(r"\w[\w.+-]{0,59}", re.ASCII)
NOTE_CHARS = 300
WAIT_OUT_RATE_LIMITS = Layer("batch", {"model": {"wait_out_rate_limits": True}})
Restore = Callable[[BatchJob, Path], Awaitable[None]]
"""Writes a run's files to a folder that does not exist yet."""


class VariantAgent(NamedTuple):
    """A variant's agent, with the settings that it has in a fresh folder and those that set it apart."""

    agent: Agent
    config: Config
    own: Sequence[Layer] = ()


class Evaluation:
    """The tasks of a batch, the agent of each variant, and the scorer. A plain batch has one variant, with no name."""

    def __init__(
        self,
        tasks: TaskSet,
        variants: Mapping[str, VariantAgent],
        tries: int,
        scorer: Scorer | None,
        folder: Path,
        deps: Any = None,
        deps_for: Callable[[dict[str, Any]], Any] | None = None,
        allow_changes: bool = False,
    ) -> None:
        """All runs share `deps`, unless `deps_for` makes each its own from its task."""
        self._shared_deps, self._deps_for, self._allow_changes = deps, deps_for, allow_changes
        if tries < 1:
            raise InputError("A task needs at least one try.")
        for name in variants:
            if not VARIANT_NAME.fullmatch(name) and list(variants) != [""]:
                raise InputError(f"{name!r} cannot name a variant. Use up to 60 letters, digits, and any of . _ + -")
        self.tasks, self.scorer, self._tries, self._folder = tasks, scorer, tries, folder
        self._variants = [
            Variant(name, each.config, digest([layer.values for layer in each.own])) for name, each in variants.items()
        ]
        self._private = [*(scorer.files if scorer else ())]
        if tasks.has_other_keys and tasks.path and tasks.path.is_file():
            self._private.append(tasks.path.resolve())
        hidden = [*self._private, folder / RESULTS] if scorer or tasks.has_other_keys else []
        rules = [f"read_file {shlex.quote(str(path))}" for path in hidden]
        hiding = [Layer("the evaluation", {"policy": {"deny": rules}})] if rules else []
        self.agents = {
            name: each.agent if each.agent.program.bare else each.agent.derive(*hiding)
            for name, each in variants.items()
        }

    @property
    def agent(self) -> Agent:
        """The first variant's agent. All keep their runs in the same stores."""
        return next(iter(self.agents.values()))

    def plan(self, chosen: Sequence[Task], batch: str, base: Path) -> list[BatchJob]:
        """Returns the jobs, or raises `InputError`. Relative paths start from `base`."""
        config = self._variants[0].config
        histories = (folders.down_to(str(path.parent))[0] / ".git" for path in self._private)
        hidden = list(map(str, dict.fromkeys([*self._private, *filter(Path.exists, histories)])))
        return plan(chosen, batch, config, self._folder / "workspaces", base, self._tries, self._variants, hidden)

    async def reconcile(
        self, jobs: Sequence[BatchJob], results: Results, logged: Mapping[str, TaskResult], store: Store
    ) -> None:
        """Updates the folder's manifest and marks the results that this command outdates, or raises `InputError`.

        It raises if runs that would be kept or resumed were made with other settings. `logged` has the jobs' runs.
        """
        manifest = Manifest.read(self._folder)
        for variant in self._variants:
            is_latest = manifest.variants.get(variant.name, variant.digest) == variant.digest
            runs = [logged[job.run] for job in jobs if job.variant == variant.name and job.run in logged]
            runs += [each for each in results.lines.values() if is_latest and each.variant == variant.name]
            await self._require_same(manifest, variant, runs, store)
        versions = manifest.variants | {variant.name: variant.digest for variant in self._variants}
        planned = {job.key for job in jobs}
        others = (each for each in results.lines.values() if each.key not in planned and each.run)
        results.outdate([each.key for each in others if self._is_outdated(each, manifest, versions)])
        manifest.variants, manifest.scorer = versions, self.scorer.digest if self.scorer else manifest.scorer
        manifest.write(self._folder)

    async def _require_same(self, manifest: Manifest, variant: Variant, runs: list[TaskResult], store: Store) -> None:
        program, version = self.agents[variant.name].program, f"{variant.name} {variant.digest}"
        was, now = manifest.settings.get(version), behaviour(variant.config, program)
        manifest.settings[version] = now
        # Runs that got no reply, as from a misspelt model, are no result of any settings.
        if not (first := next((each for each in runs if each.steps or each.cost is None), None)):
            return
        if was is None and first.run and not first.variant:
            with suppress(Failure):  # its log was removed
                logged = state_of(await store.read(first.run)).config
                if Path(logged.environment.cwd).is_relative_to(self._folder):  # a task's own folder may set a model
                    was = with_logged_model(now, logged, program)
        is_waiting = any(each.status == "waiting" for each in runs)
        found = changes(now if was is None else was, now, program, bool(self.scorer), is_waiting)
        if found and not self._allow_changes:
            whose = f" of the variant {variant.name}" if variant.name else ""
            raise InputError(
                f"{self._folder} holds runs{whose} that were made with other settings:\n"
                + "".join(f"  {change}\n" for change in found.values())
                + "Undo that to resume, or choose another folder. To compare the two, give the change as a new variant."
                "\nTo keep those runs and go on all the same: --allow-changes, or in Python allow_changes=True"
            )
        manifest.mixed = list(dict.fromkeys([*manifest.mixed, *found]))

    def _is_outdated(self, result: TaskResult, manifest: Manifest, versions: Mapping[str, str]) -> bool:
        """Returns whether a result is of an earlier version of its variant, its task or the scorer."""
        version, task = versions.get(result.variant), self.tasks.find(result.id)
        if version is not None and manifest.variants.get(result.variant, version) != version:
            return True
        if task and version is not None:
            digests = task.digest, run_digest(task, result.variant, version, result.try_)
            if not (result.run or "").endswith(digests):
                return True
        if not (self.scorer and result.scorer):
            return False
        return result.scorer != self._stamp(task) if task else manifest.scorer != self.scorer.digest

    async def require_fair(self, jobs: Sequence[BatchJob]) -> None:
        """Raises `InputError` if a workspace would start with the scorer, the answers or an earlier run's work."""
        copied = [job for job in jobs if job.copy_of]
        results = Results(self._folder).lines if copied else {}
        for job in copied:
            if (earlier := results.get(job.task.id)) and earlier.cwd == job.copy_of:
                raise InputError(
                    f"The task on {job.task.place} has run in {job.copy_of} itself, so its tries would start from that"
                    " work. Restore the folder, and choose another -o."
                )
        if not self.scorer:
            return
        unset = set(self.scorer.variables)
        for task in (job.task for job in jobs):
            unset -= set(map(variable_for, self.tasks.values(task) if unset else ()))
        if unset:  # an empty answer would equal it
            raise InputError(f"The scorer reads {min(unset)}, but none of these tasks has that key.")
        for job in {(job.task.cwd, job.source, job.task.ref): job for job in jobs}.values():
            for path in self._private:
                if await _starts_with(job, path):
                    raise InputError(
                        f"The model would see {path}, which is in the workspace or the git history of the task on"
                        f" {job.task.place}. Keep the scorer and the tasks outside it. To score with the workspace's"
                        " own copy of a script, which the model can change, write '$PWD/SCRIPT'."
                    )

    def load(self, job: BatchJob) -> BatchJob:
        """Returns a job with its task's text."""
        return replace(job, task=self.tasks.load(job.task))

    def renewed(self, job: BatchJob, result: TaskResult | None) -> list[Layer]:
        """Returns today's values for what has stopped a run. A resume keeps a logged setting that no flag replaces."""
        config = next(variant.config for variant in self._variants if variant.name == job.variant)
        if result is None or job.task.cwd:  # a task's own folder may have other settings
            return []
        if result.status == "limit" and result.limit != "shared":
            names = (key.removeprefix("agent.") for key in LIMITS)
            return [Layer("batch", {"agent": {name: getattr(config.agent, name) for name in names}})]
        model = {name: getattr(config.model, name) for name in ("model_name", "model_class", "base_url", "reasoning")}
        return [] if result.steps else [Layer("batch", {"model": model})]

    def deps(self, job: BatchJob) -> Any:
        """Returns the dependencies for a job's run."""
        return self._deps_for(self.tasks.values(job.task)) if self._deps_for else self._shared_deps

    def must_score(self, job: BatchJob, result: TaskResult) -> bool:
        """Returns whether a result lacks a score by this scorer, for the task's keys as they are now."""
        return bool(self.scorer) and (result.score is None or result.scorer != self._stamp(job.task))

    async def score(
        self, job: BatchJob, result: TaskResult, restore: Restore | None = None, deps: Any = LOST
    ) -> TaskResult:
        """Returns the result with its score, or with why it has none.

        The scorer gets a copy of the files, so a run that is resumed later finds no trace of it. `deps` are those that
        the run has had from its start.
        """
        if not (self.scorer and result.has_ended):
            return result
        agent = self.agents[job.variant]
        archive, result = Archive(agent.services), replace(result, scorer=self._stamp(job.task))
        copy = archive.home.resolve() / "scoring" / job.run
        try:
            recording = await archive.read(job.run)
            state = state_of(recording.events)
            if state.status not in ENDED or met_outage(state):
                return replace(result, score_note="It was cut off by an error that is not the agent's.")
            if has_files := not (job.inside or agent.program.bare):
                archive.home.mkdir(mode=0o700, parents=True, exist_ok=True)
                await anyio.to_thread.run_sync(quarantine.remove, str(copy))
                await (restore(job, copy) if restore else copy_folder(job.cwd, str(copy)))
            shape, answer = agent.program.shape, state.answer
            output = shape.read(answer.encode()) if shape and answer is not None else answer
            deps = deps if self._deps_for else self._shared_deps
            trial = Trial(self.tasks.values(job.task), result, recording, copy if has_files else None, output, deps)
            score, note = await self.scorer(trial, archive, job.hidden)
            return replace(result, score=score, score_note=line(note, NOTE_CHARS))
        except Exception as error:
            return replace(result, score_note=explain(error))
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(quarantine.remove, str(copy))

    def _stamp(self, task: Task) -> str:
        return digest([self.scorer and self.scorer.digest, self.tasks.values(task)])


async def _starts_with(job: BatchJob, path: Path) -> bool:
    """Returns whether a job's workspace starts with a file of this machine's, or has it in its history."""
    if job.task.cwd:
        folder = Path(job.copy_of or job.cwd)
        if path.is_relative_to(folder) or folder.is_relative_to(path):
            return True
    repository, commits = job.source, job.task.ref or "HEAD"
    if job.in_place:  # it can read the repository around its folder
        repository, commits = str(folders.down_to(job.cwd)[0]), "--all"
    if os.path.isabs(repository) and path.is_relative_to(repository):
        with suppress(Failure):  # the task will fail, and say why
            return bool(await git("-C", repository, "rev-list", "-1", commits, "--", str(path)))
    return False
