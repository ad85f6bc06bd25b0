"""`runtime report`: compares a batch's variants."""

import shutil
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runtime.cli.options import Json
from runtime.cli.text import columns, out, out_json, say
from runtime.errors import InputError

if TYPE_CHECKING:
    from runtime.app.report.summary import Report
    from runtime.app.report.tables import Rows

MAX_DISAGREEMENTS = 10
SECOND_PART = 4
"""In both tables, the last four columns are a subject of their own."""


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The output folder of a batch.")],
    baseline: Annotated[
        str, typer.Option(metavar="NAME", help="The variant to compare with. Default: the first.")
    ] = "",
    threshold: Annotated[float, typer.Option(metavar="SCORE", help="The least score that passes.")] = 1.0,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE.html", help="Also write a page with charts.")
    ] = None,
    json: Json = False,
) -> None:
    """Compare a batch's variants: their scores, their costs, and the tasks on which they disagree."""
    from msgspec.structs import asdict

    from runtime.app.report.summary import report

    if output and output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"-o writes a page, so its name must end in .html. For JSON: --json >{output}")
    found = report(folder, baseline, threshold)
    if output:
        from runtime.app.report.page import page

        try:
            output.write_text(page(found), encoding="utf-8")
        except OSError as error:
            raise InputError(f"Cannot write {output}: {error.strerror}.") from None
    if json:
        out_json({name: value for name, value in asdict(found).items() if name != "results"})
    else:
        out(_as_text(found, shutil.get_terminal_size().columns))
    if output:
        say(f"Wrote {output}")


def _as_text(report: "Report", width: int) -> str:
    from runtime.app.report import tables

    parts = [_fitted(tables.variants(report), width)]
    if report.comparisons:
        parts.append(_fitted(tables.comparisons(report), width))
    for each in report.comparisons:
        if each.disagreements:
            hidden = len(each.disagreements) - MAX_DISAGREEMENTS
            more = f"\nand {hidden:,} more, in --json or -o FILE.html" if hidden > 0 else ""
            parts.append(_with_commands(tables.disagreements(each, MAX_DISAGREEMENTS), width) + more)
    notes = "\n".join(textwrap.fill(note, width, break_on_hyphens=False) for note in report.notes)
    return "\n\n".join(filter(None, [*parts, notes]))


def _fitted(rows: "Rows", width: int) -> str:
    """Formats a table, in parts that each repeat its first column if it is too wide."""
    size = len(rows[0])
    if _fits(table := columns(rows), width) or size <= 2:
        return table
    cut = size - min(SECOND_PART, size // 2)
    parts = [row[:cut] for row in rows], [[row[0], *row[cut:]] for row in rows]
    return "\n\n".join(_fitted(part, width) for part in parts)


def _with_commands(rows: "Rows", width: int) -> str:
    """Formats a table whose last column is a command, which goes below its row if it is too wide."""
    if _fits(table := columns(rows), width):
        return table
    heading, *lines = columns([row[:-1] for row in rows]).split("\n")
    return "\n".join([heading, *(f"{line}\n  {row[-1]}" for line, row in zip(lines, rows[1:], strict=True))])


def _fits(text: str, width: int) -> bool:
    return max(map(len, text.split("\n"))) <= width
