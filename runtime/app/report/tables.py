"""A report's tables, as the rows of text that the terminal and the page both show."""

from runtime.app.report.estimates import Bounds
from runtime.app.report.summary import Comparison, Report
from runtime.view.wording import dollars, line

Rows = list[list[str]]
"""The first is the heading."""
NONE = "-"


def number(value: float | None, sign: str = "") -> str:
    """Formats a score, or with the `sign` "+" a difference."""
    if value is None:
        return NONE
    return f"{value:{sign}z.3f}" if abs(value) < 100 else f"{value:{sign}.4g}"


def interval(bounds: Bounds | None, sign: str = "") -> str:
    """Formats an interval."""
    return " to ".join(number(bound, sign) for bound in bounds) if bounds else NONE


def variants(report: Report) -> Rows:
    """Returns a row for each variant. Its k is the most tries that every scored task has."""
    k = min((len(each.pass_at_k) for each in report.variants.values() if each.scored), default=1)
    passes = ["pass@1", f"pass@{k}", f"pass^{k}"] if k > 1 else ["pass@1"]
    mean = "Mean" if report.measure == "score" else "Finished"
    rows = [["Variant", mean, "95% interval", *passes, "Cost/run", "Steps/run", "Tasks", "Runs"]]
    for name, each in report.variants.items():
        chances = [each.pass_at_k.get(1), each.pass_at_k.get(k), each.pass_all_k.get(k)][: len(passes)]
        cost = NONE if each.cost is None else dollars(each.cost)
        steps = NONE if each.steps is None else f"{each.steps:.1f}"
        runs = f"{each.runs:,}" if each.scored == each.runs else f"{each.scored:,} of {each.runs:,}"
        scores = number(each.mean), interval(each.interval), *map(number, chances)
        rows.append([line(name, 60), *scores, cost, steps, f"{each.tasks:,}", runs])
    return rows


def comparisons(report: Report) -> Rows:
    """Returns a row for each variant but the baseline."""
    against = f"Against {line(report.comparisons[0].baseline, 60)}"
    rows = [[against, "Difference", "95% interval", "p", "Better", "Worse", "Same", "Verdict"]]
    for each in report.comparisons:
        tasks = (f"{size:,}" for size in (each.better, each.worse, each.tasks - each.better - each.worse))
        gain = number(each.difference, "+"), interval(each.interval, "+")
        p_value = "<0.001" if each.p_value is not None and each.p_value < 0.001 else number(each.p_value)
        rows.append([line(each.variant, 60), *gain, p_value, *tasks, each.verdict])
    return rows


def disagreements(comparison: Comparison, most: int) -> Rows:
    """Returns a row for each of the tasks on which two variants differ most."""
    heading = ["Task", line(comparison.baseline, 60), line(comparison.variant, 60), "Where they part"]
    shown = comparison.disagreements[:most]
    return [heading, *([line(each.id, 60), number(each.baseline), number(each.variant), each.diff] for each in shown)]
