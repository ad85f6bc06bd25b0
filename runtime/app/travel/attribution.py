"""Gives each change its author, from what the log recorded when it happened. Every command that needs one asks here."""

import unicodedata
from typing import Literal

from runtime.adapters.snapshots.snapshot import logged
from runtime.app.travel.timeline import Span

Author = Literal["tool", "command", "rewind", "person", "uncertain"]
"""The first three are the run. A `command` cannot be told from a save of the user's while it ran; a `tool` can."""

THE_RUN = "tool", "command", "rewind"


def author(span: Span, path: str) -> Author:
    """Returns who made a change to this path in this span."""
    if span.is_rewind:
        return "rewind"
    if not span.writers - {"user"}:
        return "person"
    if span.broken:
        return "uncertain"
    if "agent" in span.writers and (not span.edited or _edited(span, path)):
        if logged(path) in span.contested:
            return "uncertain"
        return "tool" if span.edited else "command"
    return "uncertain" if "job" in span.writers else "person"


def why_uncertain(span: Span, path: str) -> str:
    """Returns, for a person, why a change is `uncertain`."""
    if span.broken:
        return "it changed around a crash or a failed snapshot, so it may be yours"
    if "agent" in span.writers and logged(path) in span.contested:
        return "another run or you may have changed it at the same time"
    return "it changed while only a background job ran, so it may be yours"


def _edited(span: Span, path: str) -> bool:
    """Returns whether a file tool wrote the path. A file system may spell a name in another way."""
    return any(_folded(real).endswith(_folded(f"/{logged(path)}")) for real in span.edited)


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()
