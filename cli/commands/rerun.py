"""`runtime rerun`: executes a run's actions again in a scratch copy."""

from pathlib import Path
from typing import Annotated

import typer

from runtime.cli.options import Configs, Json, ModeName, RunName, Settings
from runtime.cli.text import out, out_json, say
from runtime.cli.waiting import waiting
from runtime.view.wording import count, line

SHOWN_CHARS = 4000


@waiting("Running it again")
async def command(
    run: RunName = "last",
    config: Configs = None,
    mode: ModeName = None,
    yolo: Annotated[bool, typer.Option("-y", "--yolo", help="Run all but what a deny rule forbids.")] = False,
    cwd: Annotated[Path | None, typer.Option("--cwd", help="Start from a copy of this folder instead.")] = None,
    json: Json = False,
) -> None:
    """Execute a run's recorded replies again in a scratch copy, and report what differs. No model is called."""
    from runtime.app.archive import Archive
    from runtime.app.replay.rerun import rerun
    from runtime.core.text import clip
    from runtime.view.wording import describe

    archive, layers = Archive(), Settings(config=config, mode=mode, yolo=yolo, cwd=cwd).layers()
    recording = await archive.read(run)
    report = await rerun(archive, recording, layers, str(cwd or ""))
    skipped = [finding for finding in report.findings if finding.kind == "skipped"]
    differences = [finding for finding in report.findings if finding.kind != "skipped"]
    if json:
        totals = {"run": recording.name, "repeated": report.repeated, "files_compared": report.files_compared}
        out_json(totals | {"differences": differences, "skipped": skipped})
        raise typer.Exit(bool(differences))
    for finding in report.findings:
        title = f"step {finding.step}: {line(describe(finding.action), 200)}" if finding.action else finding.path
        detail = clip(finding.detail, SHOWN_CHARS).replace("\r\n", "\n").rstrip("\n").replace("\n", "\n  ")
        if finding.kind in ("skipped", "refused"):
            detail = f"Not repeated. {detail}"
        out(f"{title}\n  {detail}")
    summary = [f"{count(report.repeated, 'action')} repeated"]
    if differences:
        summary.append(count(len(differences), "difference"))
    if skipped:
        summary.append(f"{len(skipped)} skipped and not checked")
    if not (differences or skipped):
        summary.append("no difference" if report.files_compared else "each with the recorded result")
    out(f"{recording.name}: {', '.join(summary)}.")
    if not report.files_compared:
        say("The final files were not compared: no snapshot says what they should be.")
    raise typer.Exit(bool(differences))
