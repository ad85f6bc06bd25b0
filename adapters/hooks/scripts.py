"""Finds the project's scripts that a hook's command runs, and hashes them.

A hook is trusted for what it does, and the model can write the project's files. Only the scripts that the command
itself names are found, not what those go on to run.
"""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from runtime.core.policies.paths import within

LAUNCHER = re.compile(
    r"(ba|z|da|k)?sh|python[\d.]*|node|deno|bun|tsx|ts-node|npx|ruby|perl|php|pwsh|uv|poetry|go|run|source|\."
    r"|env|exec|command|time|timeout|nohup|if|then|else|do|!|\{"
)
"""After one of these, the next word is what runs."""
NOT_THE_PROGRAM = re.compile(r"-.*|\w+=.*|\d+[smh]?")
SCRIPT = re.compile(r"[^\s]*\.(sh|bash|zsh|py|[cm]?[jt]s|rb|pl|php|ps1|go)|[^\s]*/.*")
PROJECT = re.compile(r"\$CLAUDE_PROJECT_DIR\b|\$\{CLAUDE_PROJECT_DIR(:?-[^}]*)?\}|\$PWD\b")
TOP_LEVEL = "$(git rev-parse --show-toplevel)"


def fingerprints(command: str, project: str) -> dict[str, str]:
    """Returns the hash of each script that the command runs from the project, by its path there. It is "" for none."""
    paths = (os.path.normpath(os.path.join(project, os.path.expanduser(word))) for word in _programs(command))
    return {os.path.relpath(path, project): _digest(path) for path in paths if within(path, project)}


def _programs(command: str) -> Iterator[str]:
    line = PROJECT.sub(".", command.replace(TOP_LEVEL, ".")).replace("\\\n", "").replace("\n", " ; ")
    lexer = shlex.shlex(line, posix=True, punctuation_chars="();|&")
    lexer.whitespace_split, lexer.commenters, expecting = True, "", True
    with suppress(ValueError):  # bash will say what is wrong with it
        for word in lexer:
            if not word.strip("();|&"):
                expecting = True
            elif expecting and not (NOT_THE_PROGRAM.fullmatch(word) or LAUNCHER.fullmatch(os.path.basename(word))):
                expecting = False
                if SCRIPT.fullmatch(word) and not word.startswith(("$", ">", "<")):
                    yield word


def _digest(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return ""
