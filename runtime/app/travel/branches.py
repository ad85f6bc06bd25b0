"""What the run did to the project's `HEAD` and branches. A rewind leaves those, and says how to undo it."""

from collections.abc import Sequence
from shlex import quote
from typing import NamedTuple

from runtime.adapters.snapshots.refs import BRANCHES
from runtime.adapters.snapshots.snapshot import Snapshot
from runtime.app.travel.timeline import Span
from runtime.core.patch import difference


class RefChanges(NamedTuple):
    """What the steps did, in words, and the shell line that would undo it without touching a file."""

    words: str
    command: str


def ref_changes(undone: Sequence[Span], now: Snapshot) -> RefChanges | None:
    """Returns the changes of these spans that still stand, if there are any."""
    then: dict[str, str] = {}
    for span in undone:
        if span.before and span.after and span.before.refs and span.after.refs:
            for name in difference(span.before.refs, span.after.refs):
                then.setdefault(name, span.before.refs.get(name, ""))
    then = {name: old for name, old in then.items() if now.refs and old != now.refs.get(name, "")}
    words, commands, head = [], [], then.get("HEAD") or now.refs.get("HEAD")
    resets = "HEAD" in then or head in then
    if old := then.pop("HEAD", ""):
        words.append(f"moved HEAD from {_short(old)} to {_short(now.refs['HEAD'])}")
        commands.append(
            f"git {'symbolic-ref' if old.startswith(BRANCHES) else 'update-ref --no-deref'} HEAD {quote(old)}"
        )
    for name, old in sorted(then.items()):
        if not old:
            words.append(f"made the branch {_short(name)}")
            commands.append(
                f"git update-ref -d {quote(name)}" if name == head else f"git branch -D {quote(_short(name))}"
            )
        else:
            moved = f"moved the branch {_short(name)} from {_short(old)} to commit {_short(now.refs.get(name, ''))}"
            words.append(moved if name in now.refs else f"deleted the branch {_short(name)}")
            commands.append(f"git update-ref {quote(name)} {quote(old)}")
    if resets:
        commands.append("git reset --quiet")
    return RefChanges(", and ".join(words), " && ".join(commands)) if words else None


def _short(ref: str) -> str:
    return ref.removeprefix(BRANCHES) if ref.startswith(BRANCHES) else ref[:10]
