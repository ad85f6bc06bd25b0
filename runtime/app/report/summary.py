"""Computes a `Report` from a batch's results."""

import math
import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from msgspec import Struct

from runtime.app.batch.manifest import Manifest
from runtime.app.batch.results import ID, RESULTS, Results, TaskResult
from runtime.app.report.estimates import ALPHA, NO_SPREAD, Bounds, estimate, pass_all_k, pass_at_k, sign_test
from runtime.errors import InputError
from runtime.view.wording import count

UNNAMED = "default"
ByTask = dict[str, list[TaskResult]]


class VariantSummary(Struct, frozen=True):
    """One variant's figures. Each task weighs the same, however many of its tries have a score."""

    mean: float | None
    interval: Bounds | None
    """At 95%. None where too few tasks give one."""
    tasks: int
    """Those with a score."""
    runs: int
    scored: int
    statuses: dict[str, int]
    pass_at_k: dict[int, float]
    pass_all_k: dict[int, float]
    cost: float | None
    """The mean of the runs that started, in USD. None if a price is unknown."""
    total_cost: float | None
    steps: float | None


class Disagreement(Struct, frozen=True):
    """A task on which a variant's mean is not the baseline's."""

    id: str
    baseline: float
    variant: float
    diff: str
    """The command that shows where a run of each parts."""


class Comparison(Struct, frozen=True):
    """A variant against the baseline, on the tasks for which both have a score."""

    variant: str
    baseline: str
    tasks: int
    difference: float
    interval: Bounds | None
    p_value: float | None
    better: int
    worse: int
    disagreements: list[Disagreement]
    """The largest first."""

    @property
    def verdict(self) -> str:
        """What the figures allow one to say.

        However small t makes the p-value, a few tasks can all lean one way by chance.
        """
        if self.p_value is None or max(self.p_value, sign_test(self.better + self.worse)) >= ALPHA:
            return "no clear difference"
        if self.interval and self.interval[0] <= 0 <= self.interval[1]:
            return "no clear difference"
        return "better" if self.difference > 0 else "worse"


class Report(Struct, frozen=True):
    """The figures of a batch's variants, and how they compare."""

    folder: str
    measure: str
    """`score`; or with no scorer, `finished`, for which a run that is done counts as 1."""
    threshold: float
    """The least score that passes."""
    variants: dict[str, VariantSummary]
    comparisons: list[Comparison]
    notes: list[str]
    """What weakens the figures."""
    results: list[TaskResult]


def report(folder: str | os.PathLike[str], baseline: str = "", threshold: float = 1.0) -> Report:
    """Returns the report on a batch's folder, which may be in use, or raises `InputError`."""
    if not os.path.isfile(Path(folder, RESULTS)) and not os.path.isfile(Path(folder, ID)):
        raise InputError(f"{folder} is not a batch's folder: it has no {RESULTS}. Name what `runtime batch -o` did.")
    results = list(Results(Path(folder)).lines.values())
    return summarize(results, str(folder), baseline, threshold, Manifest.read(Path(folder)).mixed)


def summarize(
    results: list[TaskResult], folder: str, baseline: str = "", threshold: float = 1.0, mixed: Sequence[str] = ()
) -> Report:
    """Returns the report on these results, between which the settings in `mixed` were changed.

    The baseline is the first variant, unless one is named.
    """
    notes = [f"The runs were not all made with the same settings: {', '.join(mixed)}."] if mixed else []
    if outdated := sum(result.outdated for result in results):
        notes.append(
            f"{count(outdated, 'run')} left out, from before a change to the task, the variant or the scorer."
            " Run the batch again with all its tasks, tries and variants."
        )
    if not (results := [result for result in results if not result.outdated]):
        raise InputError(f"{folder} has no results yet.")
    if not math.isfinite(threshold):
        raise InputError("The threshold must be a finite number.")
    names = {result.variant: result.variant or UNNAMED for result in results}
    if "" in names and UNNAMED in names:
        names[""] = "(none)"
    runs: dict[str, list[TaskResult]] = defaultdict(list)
    for result in results:
        runs[names[result.variant]].append(result)
    if (baseline := baseline or next(iter(runs))) not in runs:
        raise InputError(f"There is no variant {baseline!r}. The batch has: {', '.join(runs)}.")

    has_scorer = any(result.scorer or result.score is not None for result in results)
    scores = {result.key: value for result in results if (value := _value(result, has_scorer)) is not None}
    figures = _Figures(scores, threshold)
    return Report(
        folder,
        "score" if has_scorer else "finished",
        threshold,
        {name: figures.summary(each) for name, each in runs.items()},
        [found for name in runs if name != baseline and (found := figures.comparison(name, baseline, runs))],
        notes + _notes(results, runs, figures, has_scorer),
        results,
    )


def _value(result: TaskResult, has_scorer: bool) -> float | None:
    if has_scorer:
        return result.score
    return float(result.status == "done") if result.has_ended else None


class _Figures:
    """Computes the figures from the score of each result that has one."""

    def __init__(self, scores: Mapping[str, float], threshold: float) -> None:
        self.scores, self._threshold = scores, threshold
        self._bounded = all(0 <= score <= 1 for score in scores.values())

    def by_task(self, results: Iterable[TaskResult]) -> ByTask:
        tasks: ByTask = defaultdict(list)
        for result in results:
            if result.key in self.scores:
                tasks[result.id].append(result)
        return dict(tasks)

    def summary(self, results: Sequence[TaskResult]) -> VariantSummary:
        tasks = list(self.by_task(results).values())
        found = estimate(list(map(self._mean, tasks)), (0, 1) if self._bounded else None) if tasks else None
        tallies = [(len(tries), sum(self._score(each) >= self._threshold for each in tries)) for tries in tasks]
        ks = range(1, min(map(len, tasks), default=0) + 1)
        started = [result for result in results if result.run]
        costs = [result.cost for result in started if result.cost is not None]
        total_cost = math.fsum(costs) if len(costs) == len(started) else None
        return VariantSummary(
            found and found.mean,
            found and found.interval,
            len(tasks),
            len(results),
            sum(map(len, tasks)),
            dict(Counter(result.status for result in results)),
            {k: fmean(pass_at_k(*tally, k) for tally in tallies) for k in ks},
            {k: fmean(pass_all_k(*tally, k) for tally in tallies) for k in ks},
            total_cost / len(started) if started and total_cost is not None else None,
            total_cost,
            fmean(result.steps for result in started) if started else None,
        )

    def comparison(self, name: str, baseline: str, runs: Mapping[str, Sequence[TaskResult]]) -> Comparison | None:
        ours, theirs = self.by_task(runs[name]), self.by_task(runs[baseline])
        if not (gains := {id: self._mean(ours[id]) - self._mean(theirs[id]) for id in theirs if id in ours}):
            return None
        found = estimate(list(gains.values()), (-1, 1) if self._bounded else None)
        apart = sorted((id for id in gains if abs(gains[id]) > NO_SPREAD), key=lambda id: -abs(gains[id]))
        better = sum(gains[id] > 0 for id in apart)
        disagreements = [self._disagreement(id, theirs[id], ours[id]) for id in apart]
        return Comparison(name, baseline, len(gains), *found, better, len(apart) - better, disagreements)

    def _disagreement(self, id: str, baseline: list[TaskResult], variant: list[TaskResult]) -> Disagreement:
        """Pairs the best try of the better side with the worst of the other."""
        before, after = self._mean(baseline), self._mean(variant)
        left, right = (min, max) if after > before else (max, min)
        pair = left(baseline, key=self._score), right(variant, key=self._score)
        return Disagreement(id, before, after, shlex.join(["runtime", "diff", *(each.run or "" for each in pair)]))

    def _score(self, result: TaskResult) -> float:
        return self.scores[result.key]

    def _mean(self, tries: Sequence[TaskResult]) -> float:
        return fmean(map(self._score, tries))


def _notes(
    results: Sequence[TaskResult], runs: Mapping[str, Sequence[TaskResult]], figures: _Figures, has_scorer: bool
) -> list[str]:
    notes = [] if has_scorer else ["Nothing was scored, so the mean is the share of runs that finished. See --score."]
    for name, each in runs.items():
        left_out = Counter(_why_unscored(result) for result in each if result.key not in figures.scores)
        if left_out:
            reasons = ", ".join(f"{number:,} {why}" for why, number in left_out.items())
            notes.append(f"{name}: {left_out.total():,} of {count(len(each), 'run')} left out, unscored ({reasons}).")
    if len({frozenset(figures.by_task(each)) for each in runs.values()}) > 1:
        notes.append("The variants' means are over different tasks. A difference uses only those that both have.")
    return notes


def _why_unscored(result: TaskResult) -> str:
    if result.run is None:
        return "not started"
    if result.status == "done":
        return "where the scorer failed" if result.scorer else "done"
    return "at a limit" if result.status == "limit" else result.status
