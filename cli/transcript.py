"""A stored run as plain text, with each subagent's run set in where it answers."""

import io
import textwrap
from collections.abc import Iterable

from runtime.app.archive import Archive
from runtime.cli.plain import Plain
from runtime.core.reducer import begin, reduce
from runtime.core.state import State
from runtime.errors import InputError
from runtime.schemas import events as ev


class Transcript:
    def __init__(self, archive: Archive, within: frozenset[str] = frozenset()) -> None:
        self._state: State
        self._archive, self._within, self._text = archive, within, io.StringIO()
        self._plain = Plain(self._text)

    async def add(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            self._state = begin(event) if event.seq == 1 else reduce(self._state, event)
            if isinstance(event, (ev.ActionFinished, ev.ActionSkipped)):
                item = self._state.action(event.action)
                await self._child(item.outcome.child if item and item.outcome else "")
            self._plain.show(event, self._state)

    def take(self) -> str:
        """The text that has not been taken before."""
        text = self._text.getvalue()
        self._text.seek(0)
        self._text.truncate()
        return text

    async def end(self) -> None:
        """The subagents that have not answered: at work, waiting for a person, or cut off by a crash."""
        for item in self._state.actions:
            if item.action.tool == "delegate" and item.stage in ("running", "paused"):
                from runtime.core.state import child_id

                child = item.pause.child if item.pause else child_id(self._state.run, item.id)
                if await self._archive.store.has(child):
                    await self._child(child)

    async def _child(self, run: str) -> None:
        if not run or run in self._within:
            return
        inner, lost = Transcript(self._archive, self._within | {run}), ""
        try:
            await inner.add(await self._archive.store.read(run))
            await inner.end()
        except InputError:
            lost = "[The subagent's log is missing or damaged.]\n"
        self._text.write(textwrap.indent(inner.take() + lost, "  | ", bool))
