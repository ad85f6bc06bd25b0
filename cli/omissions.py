"""Tells the user what a diff, a patch or a bundle lacks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from runtime.cli.text import say
from runtime.view.wording import line

if TYPE_CHECKING:
    from runtime.app.export.bundle.container import Manifest
    from runtime.app.travel.changes import Omission

LISTED = 40


def omitted_lines(omitted: Mapping[str, "Omission"]) -> list[str]:
    """Returns a line for each path where the run may have changed more than is shown."""
    from runtime.adapters.snapshots.snapshot import logged

    return [f"Left out: {logged(path)}: {why}.".replace("\n", "\\n") for path, (why, _) in sorted(omitted.items())]


def say_omitted(omitted: Mapping[str, "Omission"]) -> None:
    """Prints those lines on stderr."""
    for text in omitted_lines(omitted):
        say(text)


def say_left_out(manifest: "Manifest") -> None:
    """Lists on stderr the files that a bundle lacks, or holds with masks."""
    rows = [f"Masked in: {path}" for path in manifest.masked]
    rows += (f"Left out: {path}: it is {why}." for path, why in manifest.left_out.items())
    for row in rows[:LISTED]:
        say(line(row, 300))
    if rows[LISTED:]:
        say(f"And {len(rows) - LISTED:,} more, which bundle.json in the zip file lists.")
