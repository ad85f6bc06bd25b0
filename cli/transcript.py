"""A stored run as plain text, with each subagent's run set in where it answers."""

import io
import textwrap
from typing import TextIO

from runtime.adapters.logs.archive import Archive
from runtime.cli.plain import Plain
from runtime.cli.text import write
from runtime.core.reducer import begin, reduce
from runtime.core.state import State
from runtime.errors import InputError
from runtime.schemas import events as ev


class Transcript:
    def __init__(self, archive: Archive, stream: TextIO, within: frozenset[str] = frozenset()) -> None:
        self._state: State
        self._archive, self._stream, self._within, self._plain = archive, stream, within, Plain(stream)

    async def add(self, event: ev.Event) -> None:
        self._state = begin(event) if event.seq == 1 else reduce(self._state, event)
        if isinstance(event, ev.ActionFinished | ev.ActionSkipped):
            item = self._state.action(event.action)
            await self._child(item.outcome.child if item and item.outcome else "")
        self._plain.show(event, self._state)

    async def end(self) -> None:
        """The subagents that have not answered: at work, waiting for a person, or cut off by a crash."""
        for item in self._state.actions:
            if item.action.tool == "delegate" and item.stage in ("running", "paused"):
                from runtime.adapters.subagents import child_id

                child = item.pause.child if item.pause else child_id(self._state.run, item.id)
                if await self._archive.store.has(child):
                    await self._child(child)

    async def _child(self, run: str) -> None:
        if not run or run in self._within:
            return
        text = io.StringIO()
        inner = Transcript(self._archive, text, self._within | {run})
        try:
            for event in await self._archive.store.read(run):
                await inner.add(event)
            await inner.end()
        except InputError:
            text.write("[The subagent's log is missing or damaged.]\n")
        write(self._stream, textwrap.indent(text.getvalue(), "  | ", bool))
