"""A run as one page. It has no script and loads nothing, and its content security policy allows neither."""

from collections.abc import Callable
from importlib.resources import files
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from runtime import __version__
from runtime.app.archive import Archive, Recording
from runtime.app.export.sharing import SCRUBBED, shared_transcript
from runtime.schemas.updates import ModelCall
from runtime.view import captions, wording
from runtime.view.transcript import Transcript

CHART_COLUMNS = 120


class ChartBar(NamedTuple):
    """One step's bar in a chart."""

    step: int
    percent: float
    label: str
    rewound: bool


class StepChart(NamedTuple):
    """A bar chart over a run's steps, with its headline figure."""

    title: str
    figure: str
    bars: list[ChartBar]


async def export(recording: Recording, archive: Archive) -> bytes:
    """Returns the run as a scrubbed HTML page."""
    return render(await shared_transcript(recording, archive)).encode()


def render(transcript: Transcript) -> str:
    """Renders a transcript as an HTML page."""
    style = "".join((files("runtime.app.export") / name).read_text("utf-8") for name in ("entries.css", "page.css"))
    page = templates().get_template("page.jinja").render(
        transcript=transcript, charts=_charts(transcript), scrubbed=SCRUBBED, version=__version__, style=Markup(style)
    )  # fmt: skip
    return page + "\n"


def templates(*packages: str, runs_url: str = "") -> jinja2.Environment:
    """Returns the export's templates, with other packages' `templates`. With `runs_url`, a subagent is a link."""
    loader = jinja2.ChoiceLoader([*map(jinja2.PackageLoader, packages), jinja2.PackageLoader("runtime.app.export", "")])
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, finalize=_as_text, trim_blocks=True,
        lstrip_blocks=True, auto_reload=False,
    )  # fmt: skip
    environment.globals.update(
        captions=captions, wording=wording, kind=lambda entry: type(entry).__name__, runs_url=runs_url
    )
    return environment


def _as_text(value: object) -> object:
    """Escapes control codes. Autoescaping takes care of markup."""
    return captions.readable(value) if type(value) is str else value


def _charts(transcript: Transcript) -> list[StepChart]:
    if len(steps := transcript.steps()) < 2:
        return []

    def bars(value: Callable[[ModelCall], float], words: Callable[[ModelCall], str]) -> list[ChartBar]:
        peaks = captions.peaks(steps, CHART_COLUMNS, value)
        top = max(map(value, peaks)) or 1
        return [
            ChartBar(step.step, round(value(step) / top * 100, 1), words(step), transcript.undone(step.seq))
            for step in peaks
        ]

    spend, largest = transcript.state.spend, max(steps, key=lambda step: step.context)
    cost = bars(lambda step: step.spent, lambda step: f"{wording.dollars(step.spent)} known so far")
    return [
        StepChart("Cost so far", wording.dollars(spend.total, spend.estimated), cost),
        StepChart("Context", f"at most {captions.context(largest)}", bars(lambda step: step.context, captions.context)),
    ]
