"""Attributes a file's change to the run or to the user.

Snapshots say only between which two of them it happened. File times and the run's commands say more.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from runtime.adapters.snapshots.survey import TICK_SECONDS, changed_by
from runtime.app.travel.changes import PathHistory
from runtime.app.travel.timeline import Span
from runtime.core.state import State
from runtime.schemas import events as ev

WORD = re.compile(r"[^\s/'\"`;&|<>()=,]+")
MOVES = re.compile(r"\b(mv|move|rename)\b")
MOVE_FROM_OUTSIDE = re.compile(r"\bmv\s+(?:-\S+\s+)*[\"']?(?:[/~$]|\.\./)[^;&|\n]*")
KEEPS_TIMES = re.compile(r"\b(cp -\w*[ap]|touch -\w*[drt]|(rsync|tar|unzip|7z|wget)\b)")
"""These make new files that look old."""


class Attribution:
    """Evidence of who changed a file, for the work that began with event `first` and the workspace as it is now."""

    def __init__(self, events: Sequence[ev.Event], state: State, first: int) -> None:
        self._events, self._state, self._since = events, state, events[first - 1].time
        self._workspace = Path(state.config.environment.cwd)

    def exists(self, path: str) -> bool:
        """Returns whether the path exists now, even as a broken link."""
        return self._stat(path) is not None

    def touched(self, path: str, since: float | None = None) -> bool:
        """Returns whether the path changed after `since`, which by default is when the work began."""
        found = self._stat(path)
        return bool(found and max(changed_by(found), found.st_mtime) >= (since or self._since))

    def certainly_the_runs(self, path: str, history: PathHistory) -> bool:
        """Returns whether only the file tools or a rewind changed the file.

        A shell's work looks just like a user's save during that step.
        """
        real, last = os.path.join(self._state.setup.workspace, path), history.spans[-1]
        if not all(span.is_rewind or real in span.edited for span in history.spans):
            return False
        if last.is_rewind or not os.path.isfile(file := self._workspace / path):
            return last.is_rewind
        return hashlib.sha256(file.read_bytes()).hexdigest().startswith(last.edited[real])

    def saved_before_work(self, path: str, span: Span) -> bool:
        """Returns whether the file was saved while the model thought or a question waited.

        A file that was only moved is older than that.
        """
        if span.is_rewind or span.jobs or not span.start or not (found := self._stat(path)):
            return False
        opened, begun = self._events[span.start - 1].time, self._events[span.writes[0].seq - 1].time
        return opened < found.st_ctime and changed_by(found) < begun

    def saved_after_crash(self, path: str, span: Span) -> bool:
        """Returns whether the file changed after a crashed step's command must have ended.

        No snapshot marks the end of such a step, but its command cannot have outlasted its timeout.
        """
        return bool(span.left_at) and self.touched(path, span.left_at + self._state.config.environment.timeout)

    def may_follow_crash(self, path: str, history: PathHistory) -> bool:
        """Returns whether the file changed when the run may have been dead already, and no command names it."""
        cut_off = any(span.left_at and self.touched(path, span.left_at) for span in history.spans)
        return cut_off and os.path.basename(path) not in self._words

    def older_than_work(self, path: str) -> bool:
        """Returns whether the file's modification time is from before the work began."""
        return bool((found := self._stat(path)) and found.st_mtime < self._since - TICK_SECONDS)

    def moved_in(self, path: str, new: bool) -> bool:
        """Returns whether content that no earlier snapshot holds may have been moved in from outside.

        A move keeps a file's time, unless it is then edited.
        """
        if self.older_than_work(path):
            return self._moves_or_copies_nothing
        return new and not self._named_in_moves.isdisjoint(path.split("/"))

    @cached_property
    def _commands(self) -> str:
        from runtime.view.transcript import transcript_of

        items = (item for item in transcript_of(self._events).actions() if item.started and item.started >= self._since)
        commands = "\n".join(str(item.action.arguments.get("command", "")) for item in items)
        return commands.replace(f"{self._state.setup.workspace}/", "./")

    @cached_property
    def _words(self) -> set[str]:
        return set(WORD.findall(self._commands))

    @cached_property
    def _moves_or_copies_nothing(self) -> bool:
        return bool(MOVES.search(self._commands) or not KEEPS_TIMES.search(self._commands))

    @cached_property
    def _named_in_moves(self) -> set[str]:
        moves = (move.split()[1:] for move in MOVE_FROM_OUTSIDE.findall(self._commands))
        return {os.path.basename(word.strip("'\"").rstrip("/")) for words in moves for word in words}

    def _stat(self, path: str) -> os.stat_result | None:
        with suppress(OSError):
            return os.lstat(self._workspace / path)
        return None
