"""Sends a subfolder's instructions when the model works there and does not have them."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from runtime.app.documents import Reader
from runtime.app.project.instructions import NAMES, PERSONAL, Sections
from runtime.core.history import History
from runtime.core.policies.paths import INSTALLED
from runtime.core.state import OpenAction, State
from runtime.core.text import clip
from runtime.engine.loop import Engine
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta

OPENING = re.compile(r"\[The project has instructions for work in (.*)/\.\]\n")
WORD = re.compile(r"""'([^'\n]*)'|"([^"\n]*)"|([^\s'"=;&|<>()]+)""")
MAX_WORDS = 100


class Subfolders:
    """A listener that posts a note as an action starts, so the note is logged before the action's result.

    The transcript says which were sent. So a resume sends none again, and a rewind or a compaction that takes one away
    does not lose it.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._step, self._visited = 0, set[Path]()

    def __call__(self, news: ev.Event | Delta, state: State) -> None:
        """Takes an event, with the state after it."""
        if type(news) is not ev.ActionStarted or not (item := state.action(news.action)) or item.by != "model":
            return
        if "instructions" not in state.config.agent.system_template + state.config.agent.instance_template:
            return
        if self._step != state.step:
            self._step, self._visited = state.step, set()
        for folder in _folders(item, Path(state.setup.workspace)):
            if folder not in self._visited and any(os.path.isfile(folder / name) for name in (*NAMES, PERSONAL)):
                self._send(folder, state)
            self._visited.add(folder)

    def _send(self, folder: Path, state: State) -> None:
        name = folder.relative_to(state.setup.workspace).as_posix()
        if not name.isprintable() or name in sent_folders(self._engine.run.history):
            return
        reader = Reader(state.setup.workspace, state.config.policy)
        sections = Sections(reader)
        sections.add_folder(folder)
        problems = [item.problem for item in reader.inventory if item.problem]
        if body := "\n\n".join(filter(None, [*problems, sections.text])):
            text = clip(body, state.config.tools.output_limit, "; read the file for the rest")
            sent = f"The model is given the instructions for {name}/." if sections.text else ""
            note = f"[The project has instructions for work in {name}/.]\n{text}"
            self._engine.post(ev.Noted(note, gist=" ".join([sent, *problems]).strip()))


def sent_folders(history: History) -> list[str]:
    """Returns the subfolders whose instructions the model has now."""
    openings = (OPENING.match(message.text) for message in history.everything() if message.kind == "note")
    return [found[1] for found in openings if found]


def _folders(item: OpenAction, workspace: Path) -> Iterator[Path]:
    """Yields the folders on the way down to each path that an action names, but not those of installed packages."""
    for path in map(Path, _paths(item, workspace)):
        parts = path.relative_to(workspace).parts if path.is_relative_to(workspace) else ()
        for depth, part in enumerate(parts, 1):
            if part in INSTALLED or part in (".git", ".claude"):
                break
            yield workspace.joinpath(*parts[:depth])


def _paths(item: OpenAction, workspace: Path) -> list[str]:
    """Returns the real paths of a file tool. For a command, they are its folder and the words that name a file."""
    if item.action.tool != "bash":
        return [real for reals in item.facts.paths.values() for real in reals] if item.facts else []
    cwd = os.path.join(workspace, str(item.action.arguments.get("cwd") or ""))
    words = islice(WORD.finditer(str(item.action.arguments.get("command"))), MAX_WORDS)
    named = (os.path.join(cwd, "".join(word.groups(""))) for word in words)
    return [os.path.realpath(path) for path in (cwd, *named) if os.path.exists(path)]
