"""Sends the instructions for a subfolder, or for some files, when the model works there and does not have them."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from runtime.adapters.folders import claude_home
from runtime.app.documents import Reader
from runtime.app.project.instructions import NAMES, PERSONAL, Sections
from runtime.app.project.rules import FOLDER, KIND, RuleFile, find_rules
from runtime.core.history import History
from runtime.core.policies.paths import INSTALLED, shown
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
        self._step, self._visited = 0, set[Path]()
        self._rules: dict[Path, list[RuleFile]] = {}

    def __call__(self, news: ev.Event | Delta, state: State) -> None:
        """Takes an event, with the state after it."""
        if type(news) is not ev.ActionStarted or not (item := state.action(news.action)) or item.by != "model":
            return
        if "instructions" not in state.config.agent.system_template + state.config.agent.instance_template:
            return
        if self._step != state.step:
            self._step, self._visited = state.step, set()
        workspace = Path(state.setup.workspace)
        for path in map(Path, _paths(item, workspace)):
            if path.is_relative_to(workspace):
                self._visit(path, workspace, state)

    def _visit(self, path: Path, workspace: Path, state: State) -> None:
        """Sends the instructions of the folders on the way down to a path, and the rule files that cover it."""
        below = list(_folders(path, workspace))
        for folder in below:
            has_some = (os.path.exists(folder / name) for name in (*NAMES, PERSONAL, FOLDER))
            if folder not in self._visited and any(has_some):
                self._send(f"work in {folder.relative_to(workspace)}/", folder, state)
            self._visited.add(folder)
        reader = Reader(str(workspace), state.config.policy)
        places = [(claude_home() / "rules", reader.folders[0], False)]
        places += [(folder / FOLDER, folder, True) for folder in (*reader.folders, *below)]
        for folder, root, cloned in places:
            if folder not in self._rules:
                self._rules[folder] = [rule for rule in find_rules(reader, folder, cloned) if rule.globs]
            for rule in self._rules[folder]:
                if rule.path not in self._visited and rule.covers(path.relative_to(root)):
                    self._visited.add(rule.path)
                    self._send(f"the paths that {shown(str(rule.path), str(workspace))} names", rule, state)

    def _send(self, subject: str, source: Path | RuleFile, state: State) -> None:
        if not subject.isprintable() or subject in sent(self._engine.run.history):
            return
        reader = Reader(state.setup.workspace, state.config.policy)
        sections = Sections(reader)
        if isinstance(source, Path):
            sections.add_folder(source)
        elif reader.read(KIND, source.path.name, source.path, source.cloned) is not None:  # a deny rule may be new
            sections.add_rule(source)
        problems = [item.problem for item in reader.inventory if item.problem]
        if body := "\n\n".join(filter(None, [*problems, sections.text])):
            text = clip(body, state.config.tools.output_limit, "; read the file for the rest")
            given = f"The model is given the instructions for {subject}." if sections.text else ""
            note = f"[The project has instructions for {subject}.]\n{text}"
            self._engine.post(ev.Noted(note, gist=" ".join([given, *problems]).strip()))


def sent(history: History) -> list[str]:
    """Returns what the instructions that the model has now, and did not start with, are for."""
    openings = (OPENING.match(message.text) for message in history.everything() if message.kind == "note")
    return [found[1] for found in openings if found]


def sent_folders(history: History) -> list[str]:
    """Returns the subfolders whose instructions the model has now."""
    return [subject.removeprefix("work in ")[:-1] for subject in sent(history) if subject.endswith("/")]


def _folders(path: Path, workspace: Path) -> Iterator[Path]:
    """Yields the folders on the way down to a path, but not those of installed packages."""
    parts = path.relative_to(workspace).parts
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
