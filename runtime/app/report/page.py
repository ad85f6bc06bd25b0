"""A report as one page, with its charts as inline SVG. It has no script and loads nothing."""

import math
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jinja2

from runtime.app.report import tables
from runtime.app.report.estimates import Bounds
from runtime.app.report.summary import Report
from runtime.view.wording import count, dollars, line, visible

COLORS, MAX_DISAGREEMENTS, MAX_TICKS = 6, 200, 5


class Axis(NamedTuple):
    """A linear scale between round numbers."""

    ticks: list[float]

    @classmethod
    def over(cls, values: Iterable[float]) -> "Axis":
        """Returns the axis that holds these values."""
        low, high = min(values := list(values)), max(values)
        rough = max((high - low) / MAX_TICKS, abs(high) * 1e-6) or 1 / MAX_TICKS
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= rough * 0.999)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls([round(number * step, 12) for number in range(first, max(last, first + 1) + 1)])

    def at(self, value: float, start: float, end: float) -> float:
        """Returns a value's coordinate, on an axis that is drawn from `start` to `end`."""
        return round(start + (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]) * (end - start), 1)


class Mark(NamedTuple):
    """A variant's value in a chart."""

    name: str
    color: int
    value: float
    interval: Bounds | None
    cost: float = 0.0


def page(report: Report, back: str = "") -> str:
    """Returns the report as a whole HTML page, light or dark as its reader prefers. `back` is a URL to link to."""
    colors = {name: number % COLORS for number, name in enumerate(report.variants)}
    scored = {name: each for name, each in report.variants.items() if each.mean is not None}
    means = [Mark(name, colors[name], each.mean or 0, each.interval, each.cost or 0) for name, each in scored.items()]
    gains = [Mark(each.variant, colors[each.variant], each.difference, each.interval) for each in report.comparisons]
    priced = [mark for mark in means if scored[mark.name].cost is not None]
    most_tries = max((len(each.pass_at_k) for each in scored.values()), default=0)
    scores = _extent(means)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=_as_text, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string((files("runtime.app.report") / "page.jinja").read_text("utf-8"))
    return template.render(
        report=report, tables=tables, colors=colors, scored=scored, means=means, gains=gains, most_tries=most_tries,
        priced=priced if len(priced) > 1 and any(mark.cost for mark in priced) else [],
        score_axis=Axis.over([0, 1, *scores] if all(0 <= score <= 1 for score in scores) else scores),
        gain_axis=Axis.over([0, *_extent(gains)]), cost_axis=Axis.over([0, *(mark.cost * 1.05 for mark in priced)]),
        chance_axis=Axis.over([0, 1]), tries_axis=Axis(list(range(1, max(most_tries, 2) + 1))),
        tasks=len({result.id for result in report.results}), most=MAX_DISAGREEMENTS,
        name=Path(report.folder).absolute().name, count=count, dollars=dollars, line=line, back=back,
    ) + "\n"  # fmt: skip


def _extent(marks: list[Mark]) -> list[float]:
    return [value for mark in marks for value in (mark.value, *(mark.interval or ()))]


def _as_text(value: object) -> object:
    """Escapes control codes. Autoescaping takes care of markup."""
    return visible(value) if type(value) is str else value
