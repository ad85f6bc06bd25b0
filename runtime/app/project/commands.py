"""Finds Markdown commands, and turns one into the inputs that it stands for."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from runtime.app.config import trust
from runtime.app.documents import SHELL_SPAN, Document, Reader, markdown_files, parse, plain_name
from runtime.app.project.instructions import Sections
from runtime.app.project.skills import Skill
from runtime.errors import InputError
from runtime.schemas import events as ev

KIND = "command"
NOT_APPLIED = "allowed-tools", "model", "agent", "context", "hooks"
PLACEHOLDER = re.compile(r"\$ARGUMENTS\[(\d\d?)\]|\$(ARGUMENTS)(?!\w)|\$(\d)(?![\d.,]?\d)")
"""An amount such as $10 or $1.50 is none."""
SKILL_DIR = "${CLAUDE_SKILL_DIR}"
CODE_BLOCK = re.compile(r"(?ms)^ *```.*?^ *```")


class Command(NamedTuple):
    """A prompt that the user can send by its name."""

    path: Path
    document: Document
    cloned: bool
    is_skill: bool = False

    @property
    def description(self) -> str:
        """What its front matter says, or else its first line."""
        return self.document.line("description") or self.document.body.partition("\n")[0].lstrip("# ")

    @property
    def hint(self) -> str:
        """How its arguments are written."""
        return self.document.line("argument-hint") or "[TEXT]"

    @property
    def refusal(self) -> str:
        """Why it cannot be used now, or an empty string."""
        if not (self.cloned and SHELL_SPAN.search(self.document.body)) or trust.accepts(self.path, self.document):
            return ""
        return f"{self.path} runs shell commands, and is not trusted. To accept it: runtime trust"


def find_commands(reader: Reader, skills: dict[str, Skill]) -> dict[str, Command]:
    """Returns the commands by name, the skills among them. `git/commit.md` is `git:commit`."""
    commands: dict[str, Command] = {}
    for folder, cloned in reader.places("commands"):
        for path in markdown_files(folder):
            name = plain_name(":".join(path.relative_to(folder).with_suffix("").parts)).lower()
            if (text := reader.read(KIND, name, path, cloned)) is None:
                continue
            command = Command(path, parse(text), cloned)
            if not (name and command.document.body):
                reader.record(KIND, name, path, f"{path} is left out: it has no {'prompt' if name else 'usable name'}.")
                continue
            ignored = ", ".join(key for key in NOT_APPLIED if key in command.document.fields)
            reader.record(KIND, name, path, command.refusal, ignored and f"not applied: {ignored}")
            _add(reader, commands, name, command)
    for name, skill in skills.items():
        if skill.document.flag("user-invocable", default=True):
            _add(reader, commands, plain_name(name).lower(), Command(skill.path, skill.document, skill.cloned, True))
    return commands


def _add(reader: Reader, commands: dict[str, Command], name: str, command: Command) -> None:
    if (old := commands.get(name)) and not old.is_skill:
        reader.record(KIND, name, old.path, detail=f"replaced by {command.path}")
    commands[name] = command


def expand(command: Command, arguments: str, reader: Reader) -> list[ev.Input]:
    """Returns a command's shell commands and then its prompt, with the arguments filled in and its `@PATH` files."""
    if command.refusal:
        raise InputError(command.refusal)
    body, folder = command.document.body, str(command.path.parent)
    pieces, words = SHELL_SPAN.split(body), _words(arguments)
    # Files of both kinds exist: one that names $0 counts from there, and any other from $1.
    first = 0 if any(found[3] == "0" for found in PLACEHOLDER.finditer(_prose(body))) else 1

    def fill(found: re.Match[str]) -> str:
        if found[2]:
            return arguments
        at = int(found[1]) if found[1] else int(found[3]) - first
        return words[at] if 0 <= at < len(words) else found[0]  # it may be a script's own, or a price

    shell = list(dict.fromkeys(_with_arguments(line, arguments, words, first) for line in pieces[1::2]))
    pieces[::2] = [PLACEHOLDER.sub(fill, piece) for piece in pieces[::2]]
    pieces[1::2] = [f"(see the output of `{line}`)" for line in pieces[1::2]]
    text = "".join(pieces)
    if command.is_skill:  # only now, since a folder's name could read as a shell command
        text = f"Follow this skill, from {folder}:\n\n{text.replace(SKILL_DIR, folder)}"
        shell = [f"CLAUDE_SKILL_DIR={shlex.quote(folder)}; {line}" if SKILL_DIR in line else line for line in shell]
    if arguments and not ("$ARGUMENTS" in body or PLACEHOLDER.search(_prose(body))):
        text += f"\n\n{arguments}"
    files = Sections(reader, "The file ")
    if reader.folders:
        files.add_imports(text, reader.folders[-1], command.cloned, command.path.name, depth=1)
    return [*map(ev.UserCommand, shell), ev.UserMessage(f"{text}\n\n{files.text}".strip())]


def _prose(body: str) -> str:
    """Returns a body without its code, where `$0` and `$1` are often a script's own."""
    return SHELL_SPAN.sub("", CODE_BLOCK.sub("", body))


def _words(arguments: str) -> list[str]:
    try:
        return shlex.split(arguments)
    except ValueError:  # an apostrophe
        return arguments.split()


def _with_arguments(line: str, arguments: str, words: Sequence[str], first: int) -> str:
    """Gives a shell command the arguments as variables, so that nothing in them is run."""

    def variable(found: re.Match[str]) -> str:
        if found[1] or (found[3] and not first):
            return f"${{{int(found[1] or found[3]) + 1}}}"
        return found[0]

    if not PLACEHOLDER.search(line):
        return line
    return f"ARGUMENTS={shlex.quote(arguments)}; set -- {shlex.join(words)}; {PLACEHOLDER.sub(variable, line)}"
