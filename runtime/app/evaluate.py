"""`evaluate`: a batch with tries, variants and a scorer, for programs."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from runtime.adapters.models.router import describe
from runtime.adapters.secrets.keys import Secrets
from runtime.app.agent import Agent
from runtime.app.archive import Archive, new_id
from runtime.app.batch.command_scorer import CommandScorer
from runtime.app.batch.entries import Entry
from runtime.app.batch.evaluation import WAIT_OUT_RATE_LIMITS, Evaluation, VariantAgent
from runtime.app.batch.manifest import Manifest
from runtime.app.batch.removal import EVALUATIONS
from runtime.app.batch.results import TaskResult, locked_output
from runtime.app.batch.scheduler import Scheduler
from runtime.app.batch.scorers import FunctionScorer, ScoreFunction
from runtime.app.batch.tasks import TaskSet
from runtime.app.batch.totals import Totals
from runtime.app.config.layers import Layer, source_of
from runtime.app.config.load import Spec, explicit, load
from runtime.app.report.summary import Report, summarize
from runtime.app.run import Run
from runtime.app.sessions.bare import NO_WORKSPACE, bare_settings
from runtime.app.setups import require_model
from runtime.errors import InputError


async def evaluate(
    agent: Agent,
    tasks: str | os.PathLike[str] | Iterable[Mapping[str, Any]],
    *,
    score: ScoreFunction | str | None = None,
    tries: int = 1,
    variants: Mapping[str, Agent | Spec | list[Spec]] | None = None,
    deps: Any = None,
    deps_for: Callable[[dict[str, Any]], Any] | None = None,
    folder: str | os.PathLike[str] | None = None,
    jobs: int = 4,
    total_cost_limit: float = 0.0,
    total_call_limit: int = 0,
    allow_changes: bool = False,
) -> Report:
    """Runs each task `tries` times for each variant, `jobs` at once, and returns the report on their scores.

    `tasks` is a file of tasks, or its entries. A variant is another agent, or settings over this one's. `score` takes a
    `Trial`, or is a command. All runs share `deps`, unless that is a class or a function, which is called for each.
    `deps_for` is called with each run's task instead. The same `folder` again resumes; by default it is a new one.
    It raises `InputError` if that holds runs of an agent that has changed since, unless you `allow_changes`.
    """
    if jobs < 1 or not (total_cost_limit >= 0 and total_call_limit >= 0):
        raise InputError("`jobs` must be at least 1, and a limit 0, for none, or more.")
    if deps is not None and deps_for:
        raise InputError("Give `deps` or `deps_for`, not both.")
    if callable(deps):
        make, deps, deps_for = deps, None, lambda _: make()
    home = Archive(agent.services).home
    output = Path(folder or home / EVALUATIONS / new_id()).resolve()
    agents = {name: _variant_agent(agent, each, output) for name, each in (variants or {"": []}).items()}
    scorer = CommandScorer(score, output) if isinstance(score, str) else score and FunctionScorer(score)
    given = TaskSet.read(Path(tasks)) if isinstance(tasks, str | os.PathLike) else TaskSet("tasks", _entries(tasks))
    with closing(given):
        chosen, base = given.select(), (given.path.parent if given.path else Path()).absolute()
        if any(each.agent.program.bare for each in agents.values()):
            if isinstance(score, str):
                raise InputError(f"{NO_WORKSPACE} for a command to run in. Score it with a function.")
            for task in chosen:
                if task.cwd or task.repo or task.image or task.instance:
                    raise InputError(f"{NO_WORKSPACE}, but the task on {task.place} has one, or an instance_id.")
        evaluation = Evaluation(given, agents, tries, scorer, output, deps, deps_for, allow_changes)
        await evaluation.require_fair(evaluation.plan(chosen, "", base))
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked_output(output) as (batch, results):
            planned, totals = evaluation.plan(chosen, batch, base), Totals(total_cost_limit, total_call_limit)
            scheduler = Scheduler(batch, planned, evaluation.agent, results, totals, evaluation)
            await scheduler.run(await scheduler.recall(), jobs, _Unwatched())
    return summarize([results.lines[job.key] for job in planned], str(output), mixed=Manifest.read(output).mixed)


class _Unwatched:
    """The observer that shows nothing."""

    def opened(self, run: Run) -> None:
        pass

    def ended(self, result: TaskResult, line: Mapping[str, Any]) -> None:
        pass


def _entries(tasks: Iterable[Mapping[str, Any]]) -> Iterator[Entry]:
    for item, task in enumerate(tasks, 1):
        try:
            yield Entry(msgspec.json.encode(task).decode(), 0, item)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(
                f"tasks, item {item}: it must be fit for JSON, to be kept in the results. {error}"
            ) from None


def _variant_agent(agent: Agent, variant: Agent | Spec | list[Spec], output: Path) -> VariantAgent:
    """Returns a variant's agent, with its settings checked. Its runs go to the stores of `agent`."""
    if isinstance(variant, Agent):
        ours, program = agent.services, variant.program
        services = replace(
            variant.services, home=ours.home, store=ours.store, blobs=ours.blobs, snapshots=ours.snapshots
        )
        agent = variant.derive(services=services)
        code = {"instructions": program.instructions, "tools": [tool.spec for tool in program.tools]}
        own = [*agent.layers, Layer("the program", code)]
    else:
        own = explicit(variant if isinstance(variant, list) else [variant])
        agent = agent.derive(*own)
    if source_of("model.wait_out_rate_limits", agent.layers) == "default":
        agent = agent.derive(WAIT_OUT_RATE_LIMITS)
    layers = [*agent.layers, Layer("batch", {"environment": {"cwd": str(output / "workspaces")}})]
    config = require_model((bare_settings if agent.program.bare else load)(layers).config)
    describe(config, Secrets(config))
    return VariantAgent(agent, config, own)
