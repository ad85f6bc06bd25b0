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
        if isinstance(event, ev.ActionFinished) and (child := event.outcome.child) and child not in self._within:
            write(self._stream, textwrap.indent(await self._child(child), "  | ", bool))
        self._plain.show(event, self._state)

    async def _child(self, run: str) -> str:
        text = io.StringIO()
        inner = Transcript(self._archive, text, self._within | {run})
        try:
            for event in await self._archive.store.read(run):
                await inner.add(event)
        except InputError:
            text.write("[The subagent's log is missing or damaged.]\n")
        return text.getvalue()
