"""Finds the project's scripts that a hook's command runs, hashes them, and tells whether they run its other code.

A hook is trusted for what it does, and the model can write the project's files. Only the scripts that the command
itself names are found, not what those go on to run.
"""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from runtime.core.policies.paths import is_protected, within

LAUNCHER = re.compile(
    r"(ba|z|da|k)?sh|python[\d.]*|node|deno|bun|tsx|ts-node|npx|ruby|perl|php|pwsh|uv|poetry|go|run|source|\."
    r"|env|exec|command|time|timeout|nohup|if|then|else|do|!|\{"
)
"""After one of these, the next word is what runs."""
NOT_THE_PROGRAM = re.compile(r"-.*|\w+=.*|\d+[smh]?")
SCRIPT = re.compile(r"[^\s]*\.(sh|bash|zsh|py|[cm]?[jt]s|rb|pl|php|ps1|go)|[^\s]*/.*")
PROJECT = re.compile(r"\$CLAUDE_PROJECT_DIR\b|\$\{CLAUDE_PROJECT_DIR(:?-[^}]*)?\}|\$PWD\b")
TOP_LEVEL = "$(git rev-parse --show-toplevel)"
RUNNERS = (
    "npm npx pnpm pnpx yarn bun bunx deno turbo nx jest vitest mocha playwright eslint prettier stylelint pytest tox"
    " nox uv poetry pdm hatch pipenv pip pip3 mypy pylint flake8 pre-commit make gmake cmake ctest ninja just task"
    " bazel cargo mvn mvnw gradle gradlew sbt dotnet swift mix bundle rake rspec rubocop rails composer phpunit dart"
    " flutter zig stack cabal docker docker-compose direnv nix"
)
"""Test runners, build tools, and linters whose settings can be code."""
RUNS_CODE = re.compile(
    r"""(?mx) (?: ^ | [;&|(`{"'\[/] | \b(?:then|else|do|if|exec|env|time|timeout|xargs)\b.*?\s | =\S*\s | ! ) [ \t]*"""
    rf"(?: {'|'.join(RUNNERS.split())} | go\s+(?:test|run|generate) | python[\d.]*\s+-[mc] | node\s+--test"
    r""" ) (?![\w./-]) | (?:PATH=|\bsource\s|/activate\b).*CLAUDE_ENV_FILE | export\s+-p"""
)
"""One of them where a command can begin; or a change to which programs the model's commands find."""
COMMENT = re.compile(r"\s*(#|//)")
MAX_SCRIPT_CHARS, MAX_LINE_CHARS = 50_000, 1000


def fingerprints(command: str, project: str) -> dict[str, str]:
    """Returns the hash of each script that the command runs from the project, by its path there. It is "" for none."""
    return {os.path.relpath(path, project): _digest(path) for path in _paths(command, project) if within(path, project)}


def runs_code(command: str, project: str) -> bool:
    """Whether the command, or a script that it names, is seen to run code that no fingerprint covers."""

    def is_editable(path: str) -> bool:
        return within(path, project) and not is_protected(os.path.relpath(path, project))

    scripts, lines = list(filter(os.path.isfile, _paths(command, project))), list[str]()
    for path in scripts:
        with suppress(OSError), open(path, errors="replace") as file:
            lines += (line[:MAX_LINE_CHARS] for line in file.read(MAX_SCRIPT_CHARS).splitlines())
    lines = [line for line in lines if not COMMENT.match(line)]
    return (
        any(RUNS_CODE.search(line) for line in [*command.splitlines(), *lines])
        or any(path.endswith(".py") and is_editable(path) for path in scripts)  # it imports from its own folder first
        or any(is_editable(path) and os.path.isfile(path) for line in lines for path in _paths(line, project))
    )


def _paths(command: str, project: str) -> Iterator[str]:
    words = (word for word in _programs(command) if "\0" not in word)
    return (os.path.normpath(os.path.join(project, os.path.expanduser(word))) for word in words)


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
