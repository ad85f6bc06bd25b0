"""Tells which words of a scorer's command name files of its own."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import dropwhile, takewhile
from pathlib import Path

from runtime.errors import InputError

SCRIPT_SUFFIXES = ".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".pl"
SAMPLE_BYTES = 100_000
SYSTEM = re.compile(r"/(usr|s?bin|lib\w*|etc|dev|proc|sys)(/|$)")
INTERPRETER = re.compile(r".*/bin/(python|node|ruby|perl|uv)[\d.]*$")
RUNNER = re.compile(r"(python|pytest|(ba|z)?sh|node|deno|bun|npx|tsx|ruby|perl|uv|env|timeout)[\d.]*|\.|source")
ASSIGNMENT = re.compile(r"\w+=")
TASK_VARIABLE = re.compile(r"RUNTIME_TASK_\w+")
EXPANDED = re.compile(r"""\\.|'[^']*'|("(?:\\.|[^"])*"|\$\{?[#!]?\w+)""")
"""Its group matches the parts of a command in which the shell expands variables."""


def words_of(command: str) -> list[str]:
    """Splits a command into words and operators, or raises `InputError`."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError as error:
        raise InputError(f"--score is no shell command: {error}.") from None
    if not words:
        raise InputError("--score takes a command.")
    return words


def script_in(words: list[str]) -> str:
    """Returns the script that the first command runs, by itself or through an interpreter, if it runs one."""
    first = list(takewhile(lambda word: word.strip("|&;<>()"), dropwhile(ASSIGNMENT.match, words)))
    if first and "/" in first[0] and not (SYSTEM.match(first[0]) or is_installed(first[0])):
        return first[0]
    runs = first and RUNNER.fullmatch(os.path.basename(first[0]))
    return next((word for word in first if word.endswith(SCRIPT_SUFFIXES)), "") if runs else ""


def is_installed(path: str) -> bool:
    """Returns whether a path is a program that the model may need too."""
    folder = Path(path).parent
    return bool(INTERPRETER.match(path)) or (folder.name == "bin" and os.path.isfile(folder.parent / "pyvenv.cfg"))


def paths_in(words: list[str]) -> Iterator[tuple[str, str]]:
    """Yields each word that names something on this machine and not in the workspace, with its absolute path."""
    if os.path.isfile(script := script_in(words)) and not os.path.isabs(script):
        yield script, os.path.abspath(script)
    for before, word in zip(["", *words], words, strict=False):
        word = re.sub(r"^-*[\w-]+=", "", word)
        if "*" in word:
            word = word.partition("*")[0].rpartition("/")[0] + "/"
        path = os.path.expanduser(word)
        if os.path.isabs(path) and os.path.exists(path) and ">" not in before and not SYSTEM.match(path):
            yield word, path


def require_unix_line_ends(script: str, words: list[str]) -> None:
    """Raises `InputError` if a shell or the kernel would read the script, and take a CR for part of a word."""
    start = _start_of(script)
    if not script.endswith(".sh"):
        is_run_by_shebang = b"#!" in start[:5] and not RUNNER.fullmatch(os.path.basename(words[0]))
        start = start.partition(b"\n")[0] if is_run_by_shebang else b""
    if b"\r" in start:
        raise InputError(f"The scorer {script} has Windows line ends (CRLF), so it cannot run. Save it with LF.")


def require_variables_in_reach(script: str, command: str) -> None:
    """Raises `InputError` if a program would look for a task's variable, which only the command's own shell has."""
    words = words_of(command)
    in_script = "" if words[0] in (".", "source") else _start_of(script).decode(errors="replace")
    unexpanded = EXPANDED.sub(lambda part: re.sub(r"\$\{?[#!]?\w+", "", part[0]) if part[1] else part[0], command)
    for name in TASK_VARIABLE.findall(f"{in_script} {unexpanded}"):
        if not ("export" in words or f"{name}=" in command):
            raise InputError(
                f"The scorer would not find {name}. It is not exported, or the model's code would inherit it. Use it in"
                " the command itself, source a shell script (`. ./score.sh`), or read the task as JSON from stdin."
            )


def variable_for(key: str) -> str:
    """Returns the name of the variable that holds a task's key."""
    return f"RUNTIME_TASK_{re.sub(r'[^A-Z0-9]', '_', key.upper())}"


def variables_in(script: str, command: str) -> set[str]:
    """Returns the task's variables that a scorer names."""
    return set(TASK_VARIABLE.findall(f"{command} {_start_of(script).decode(errors='replace')}"))


def names_stdin(script: str, command: str) -> bool:
    """Returns whether a scorer names its standard input, other than to set a subprocess's, or `jq`."""
    return bool(re.search(rb"(?i)stdin(?!=)|\bjq\b", os.fsencode(command) + b" " + _start_of(script)))


def scripts_beside(script: str) -> list[Path]:
    """Returns the scripts in the same folder and language, which it may import."""
    path = Path(script)
    if not (path.is_absolute() and path.suffix in SCRIPT_SUFFIXES):
        return []
    return sorted(filter(Path.is_file, path.parent.glob(f"*{path.suffix}")))


def _start_of(script: str) -> bytes:
    if not (os.path.isabs(script) and os.path.isfile(script) and os.access(script, os.R_OK)):
        return b""
    with open(script, "rb") as file:
        return file.read(SAMPLE_BYTES)
