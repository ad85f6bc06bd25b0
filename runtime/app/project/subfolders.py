"""Sends the instructions for a subfolder, or for some files, when the model works there and does not have them."""

import os
import re
from collections.abc import Iterator
from itertools import accumulate, islice, takewhile
from pathlib import Path

from runtime.adapters.folders import claude_home
from runtime.app.documents import Reader
from runtime.app.project.instructions import NAMES, PERSONAL, Sections
from runtime.app.project.rules import FOLDER, KIND, RuleFile, find_rules
from runtime.core.history import History
from runtime.core.policies.paths import INSTALLED, shown, within
from runtime.core.state import OpenAction, State
from runtime.core.text import clip
from runtime.engine.loop import Engine
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta

OPENING = re.compile(r"\[The project has instructions for (.*)\.\]\n")
WORD = re.compile(r"""'([^'\n]*)'|"([^"\n]*)"|([^\s'"=;&|<>()]+)""")
MAX_WORDS = 100


class Subfolders:
    """A listener that posts a note as an action starts, so the note is logged before the action's result.

    The transcript says which were sent. So a resume sends none again, and a rewind or a compaction that takes one away
    does not lose it.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._step, self._visited = 0, set[str | Path]()
        self._rules: dict[str, list[tuple[Path, RuleFile]]] = {}

    def __call__(self, news: ev.Event | Delta, state: State) -> None:
        """Takes an event, with the state after it."""
        if type(news) is not ev.ActionStarted or not (item := state.action(news.action)) or item.by != "model":
            return
        if "instructions" not in state.config.agent.system_template + state.config.agent.instance_template:
            return
        if self._step != state.step:
            self._step, self._visited = state.step, set()
        for path in _paths(item, state.setup.workspace):
            if within(path, state.setup.workspace):
                self._visit(path, state)

    def _visit(self, path: str, state: State) -> None:
        """Sends the instructions of the folders on the way down to a path, and the rule files that cover it."""
        workspace = state.setup.workspace
        below = _folders(path, workspace)
        for folder in below:
            has_some = (os.access(f"{folder}/{name}", os.F_OK) for name in (*NAMES, PERSONAL, FOLDER))
            if folder not in self._visited and any(has_some):
                self._send(f"work in {os.path.relpath(folder, workspace)}/", Path(folder), state)
            self._visited.add(folder)
        for folder in workspace, *below:
            if folder not in self._rules:
                self._rules[folder] = list(_path_rules(folder, state))
            for root, rule in self._rules[folder]:
                if rule.path not in self._visited and rule.covers(Path(path).relative_to(root)):
                    self._visited.add(rule.path)
                    self._send(f"the paths that {shown(str(rule.path), workspace)} names", rule, state)

    def _send(self, subject: str, source: Path | RuleFile, state: State) -> None:
        if not subject.isprintable() or subject in sent(self._engine.run.history):
            return
        reader = Reader(state.setup.workspace, state.config.policy)
        if note := instructions_note(subject, source, reader, state.config.tools.output_limit):
            self._engine.post(note)


def instructions_note(subject: str, source: Path | RuleFile, reader: Reader, limit: int) -> ev.Noted | None:
    """Returns the note with the instructions of a folder or a rule file, or None if there are none."""
    sections = Sections(reader)
    if isinstance(source, Path):
        sections.add_folder(source)
    elif reader.read(KIND, source.path.name, source.path, source.cloned) is not None:  # a deny rule may be new
        sections.add_rule(source)
    problems = [item.problem for item in reader.inventory if item.problem]
    if body := "\n\n".join(filter(None, [*problems, sections.text])):
        text = clip(body, limit, "; read the file for the rest")
        given = f"The model is given the instructions for {subject}." if sections.text else ""
        note = f"[The project has instructions for {subject}.]\n{text}"
        return ev.Noted(note, gist=" ".join([given, *problems]).strip())
    return None


def sent(history: History) -> list[str]:
    """Returns what the instructions that the model has now, and did not start with, are for."""
    openings = (OPENING.match(message.text) for message in history.everything() if message.kind == "note")
    return [found[1] for found in openings if found]


def sent_folders(history: History) -> list[str]:
    """Returns the subfolders whose instructions the model has now."""
    return [subject.removeprefix("work in ")[:-1] for subject in sent(history) if subject.endswith("/")]


def _path_rules(folder: str, state: State) -> Iterator[tuple[Path, RuleFile]]:
    """Yields a folder's rule files that name paths, each with the root of its globs.

    The workspace's include those of the folders above it, and the user's.
    """
    reader = Reader(state.setup.workspace, state.config.policy)
    places = [(Path(folder, FOLDER), Path(folder), True)]
    if folder == state.setup.workspace:
        above = [(each / FOLDER, each, True) for each in reader.folders]
        places = [(claude_home() / "rules", reader.folders[0], False), *above]
    for place, root, cloned in places:
        yield from ((root, rule) for rule in find_rules(reader, place, cloned) if rule.globs)


def _folders(path: str, workspace: str) -> list[str]:
    """Returns the folders on the way down to a path, but not those of installed packages."""
    names = filter(None, path.removeprefix(workspace).split("/"))
    own = takewhile(lambda name: name not in INSTALLED and name not in (".git", ".claude"), names)
    folders = list(accumulate(own, os.path.join, initial=workspace))[1:]
    return folders[:-1] if folders and os.path.isfile(folders[-1]) else folders


def _paths(item: OpenAction, workspace: str) -> list[str]:
    """Returns the real paths of a file tool. For a command, they are its folder and the words that name a file."""
    if item.action.tool != "bash":
        return [real for reals in item.facts.paths.values() for real in reals] if item.facts else []
    cwd = os.path.join(workspace, str(item.action.arguments.get("cwd") or ""))
    words = islice(WORD.finditer(str(item.action.arguments.get("command"))), MAX_WORDS)
    named = (os.path.join(cwd, "".join(word.groups(""))) for word in words)
    return [os.path.realpath(path) for path in (cwd, *named) if os.path.exists(path)]
