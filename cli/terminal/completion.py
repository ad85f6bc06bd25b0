"""Completes slash commands, their arguments, and @paths."""

import os
import re
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from itertools import islice

import anyio
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from runtime.cli import slash
from runtime.cli.chat import Chat, Choices
from runtime.view.wording import visible

MENTION = re.compile(r'(?:^|\s)@("[^"]*|[^\s"]*)\Z')
NOT_SEARCHED = {"node_modules", "__pycache__", "venv", "target"}
ENTRIES_SEARCHED, PATHS_OFFERED = 20_000, 50


class Completions(Completer):
    """The prompt's completer."""

    def __init__(self, chat: Chat, working: Callable[[], AbstractContextManager[None]]) -> None:
        """Takes the chat, and a context manager that shows a spinner during slow work."""
        self._chat, self._working = chat, working
        self.choices: dict[str, Choices] = {}
        """Those of the command that is being typed."""

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        """Returns nothing: the base class requires it, but only the async form is used."""
        return ()

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        """Yields the commands, arguments or paths that match the text before the cursor."""
        typed = document.text_before_cursor
        name, space, argument = typed.partition(" ")
        if slash.is_command(name) and not space:
            for command in slash.available(self._chat.run.state.config):
                if match := next((alias for alias in command.names if alias.startswith(name)), None):
                    yield Completion(match, -len(name), display_meta=visible(command.help))
        elif (found := slash.find(name)) and found.choices:
            if (choices := self.choices.get(name)) is None:
                with self._working():
                    choices = self.choices[name] = await found.choices(self._chat)
            for choice, meaning in choices.items():
                if argument.lower() in f"{choice} {meaning}".lower():
                    yield Completion(visible(choice), -len(argument), display_meta=visible(meaning))
        elif mention := MENTION.search(typed[-1000:]):
            cwd = self._chat.run.state.config.environment.cwd
            with self._working():
                offered = await anyio.to_thread.run_sync(paths, cwd, mention[1].lstrip('"'), abandon_on_cancel=True)
            for path in offered:
                closing = "" if path.endswith("/") else '"'  # a folder's quote stays open, for the rest of the path
                yield Completion(f'"{path}{closing}' if " " in path else path, -len(mention[1]), display=path)


def paths(root: str, typed: str) -> list[str]:
    """Returns the paths that complete a typed one; then, for a bare name, deeper files whose names contain it."""
    folder, start = os.path.split(typed)
    found = [
        os.path.join(folder, name)
        for name in _listing(os.path.join(root, os.path.expanduser(folder)))
        if name.startswith(start) and (start or not name.startswith("."))
    ]
    if start and not folder:
        below = islice(_walk(root), ENTRIES_SEARCHED)
        found += [path for path in below if start.lower() in os.path.basename(path.rstrip("/")).lower()]
    return [path for path in dict.fromkeys(found) if path.isprintable()][:PATHS_OFFERED]


def _walk(root: str) -> Iterator[str]:
    """Yields the paths under a folder, breadth first."""
    folders = deque([""])
    while folders:
        folder = folders.popleft()
        for name in _listing(os.path.join(root, folder)):
            if not name.startswith(".") and name.rstrip("/") not in NOT_SEARCHED:
                yield folder + name
                if name.endswith("/") and not os.path.islink(os.path.join(root, folder, name[:-1])):
                    folders.append(folder + name)


def _listing(folder: str) -> list[str]:
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        return sorted(f"{entry.name}/" if entry.is_dir() else entry.name for entry in entries)
    return []
