"""Tells the user what a diff or a patch lacks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from runtime.cli.text import say

if TYPE_CHECKING:
    from runtime.app.travel.changes import Omission


def say_omitted(omitted: Mapping[str, "Omission"]) -> None:
    """Lists on stderr each path where the run may have changed more than is shown."""
    from runtime.adapters.snapshots.snapshot import logged

    for path, (why, _) in sorted(omitted.items()):
        say(f"Left out: {logged(path)}: {why}.".replace("\n", "\\n"))
