"""Shows the user what a project's files ask for, and asks whether to trust them."""

import json
import re
import signal
import sys
import termios
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from runtime.adapters import copies
from runtime.adapters.secrets.servers import SECRET_NAME
from runtime.adapters.secrets.settings import SECRET_SETTING
from runtime.app.config import trust
from runtime.app.config.layers import Layer, leaves
from runtime.app.config.load import load
from runtime.app.documents import Reader, markdown_files
from runtime.cli.onboarding import once
from runtime.cli.onboarding.firstrun import ask
from runtime.cli.text import say
from runtime.errors import InputError
from runtime.schemas.config import PolicyConfig

PLAIN_SECRET = re.compile(rf"""(?i)({SECRET_NAME}(?:=|: ?|", ")(?:Bearer )?|://[\w.-]*:(?=[\w.+-]+@))[\w.+-]{{8,}}""")
"""Only a bare word is masked, since a mask must not hide what a command does."""


def candidates(workspace: str) -> list[Path]:
    """Returns the project's files that could ask for trust: its settings, commands, skills and agents."""
    reader, paths = Reader(workspace, PolicyConfig()), trust.project_files(workspace)
    for name, only in ("commands", ""), ("skills", "SKILL.md"), ("agents", ""):
        paths += (path for folder, cloned in reader.places(name) if cloned for path in markdown_files(folder, only))
    return paths


def readable(workspace: str) -> tuple[list[trust.ProjectFile], list[str]]:
    """Returns the project's files that there is something to trust in, and why any other cannot be read."""
    files, problems = [], []
    for path in candidates(workspace):
        try:
            file = trust.read(path)
        except InputError as error:
            if path.name == trust.OWN:
                raise
            problems.append(str(error))
            continue
        problems += (f"{path}: {why}" for why in file.layer.skipped)
        if file.layer.values or path.name == trust.OWN:
            files.append(file)
    return files, problems


def shown(file: trust.ProjectFile) -> str:
    """Returns all that a file sets, a line each. Nothing is cut short, since a command's end is what it hides."""
    lines = (f"\n  {_one_line(key)[1:-1]} = {_masked(key, value)}" for key, value in leaves(file.layer.values))
    scripts = dict.fromkeys(name for named in trust.scripts_of(file).values() for name in named)
    run = f"\n  Its hooks run these scripts, which are trusted as they are now: {', '.join(scripts)}" if scripts else ""
    return f"{file.path} sets:{''.join(lines)}{run}"


def agrees() -> bool:
    """Asks whether to trust what was shown. What was typed before that is no answer."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    with suppress(InputError):
        return ask("Trust all this? It can run programs as you. (y/N)", "").lower() in ("y", "yes")
    return False


def offer(layers: Sequence[Layer]) -> None:
    """Offers to trust the files that would be ignored. After a no, only a change to one brings the offer back."""
    loaded = load(layers)
    workspace = copies.checkout_of(loaded.config.environment.cwd)
    held_back = {item.source for item in loaded.inventory if item.problem}
    files = [file for file in readable(workspace)[0] if not file.layer.trusted]
    files = [file for file in files if str(file.path) in held_back or file.path.name != trust.OWN]
    scope, texts = f"trust {workspace}", list(map(shown, files))
    if set(texts) - once.given(scope, texts):
        say("\n".join(texts))
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # the question blocks the event loop
        try:
            agreed = agrees()
        finally:
            signal.signal(signal.SIGINT, handler)
        for file in files if agreed else ():
            trust.trust(file)
        texts = [] if agreed else texts
    once.remember(scope, texts)


def _masked(key: str, value: Any) -> str:
    if isinstance(value, str) and SECRET_SETTING.search(key.rpartition(".")[2]) and "${" not in value:
        return "[masked]"
    return PLAIN_SECRET.sub(r"\1[masked]", _one_line(value))


def _one_line(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
