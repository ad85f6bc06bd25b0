"""`runtime report`: compares a batch's variants."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runtime.cli.options import Json
from runtime.cli.text import columns, out, out_json, say
from runtime.errors import InputError

if TYPE_CHECKING:
    from runtime.app.report.summary import Report

MAX_DISAGREEMENTS = 10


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
        out(_as_text(found))
    if output:
        say(f"Wrote {output}")


def _as_text(report: "Report") -> str:
    from runtime.app.report import tables

    parts = [columns(tables.variants(report))]
    if report.comparisons:
        parts.append(columns(tables.comparisons(report)))
    for each in report.comparisons:
        if each.disagreements:
            hidden = len(each.disagreements) - MAX_DISAGREEMENTS
            more = f"\nand {hidden:,} more, in --json or -o FILE.html" if hidden > 0 else ""
            parts.append(columns(tables.disagreements(each, MAX_DISAGREEMENTS)) + more)
    return "\n\n".join(filter(None, [*parts, "\n".join(report.notes)]))
