"""Commands that take the files and the conversation back. The run is closed meanwhile, which stops its jobs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from runtime.app.run import Run
from runtime.cli.chat import Chat, is_empty
from runtime.cli.slash import command
from runtime.errors import InputError


@command("/undo", usage="[STEP]")
async def undo(chat: Chat, step: str) -> None:
    """Rewind the last turn, files and all."""
    if step and not (step.isdecimal() and len(step) < 10):
        raise InputError("Type /undo for the last turn, or /undo N to go back to the end of step N.")
    chat.leave(_rewound(chat, int(step) if step else None, back=False))


@command("/redo")
async def redo(chat: Chat, _: str) -> None:
    """Reverse the last /undo."""
    chat.leave(_rewound(chat, None, back=True))


@asynccontextmanager
async def _rewound(chat: Chat, step: int | None, back: bool) -> AsyncIterator[Run]:
    from runtime.cli.rewinding import rewind

    if is_empty(chat.run.state):
        raise InputError("Nothing has happened yet.")
    frontend = chat.frontend
    await rewind(
        chat.archive, chat.run.state.run, step=step, undo=back, ask=frontend.ask if frontend.attended else None
    )
    async with chat.reopened() as run:
        latest = max((message.seq for message in run.history.messages), default=0)
        if undone := [said for said in chat.run.history.messages if said.kind == "user" and said.seq > latest]:
            task = chat.run.history.task  # which the transcript holds inside its template
            frontend.suggest(task.text if task and task.seq == undone[0].seq else undone[0].text)
        yield run
