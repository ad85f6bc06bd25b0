"""Tells the model when a failure was probably the sandbox's doing, and what it can do about it."""

import os
import re
from collections.abc import Callable

OUTSIDE = "ask the user with bash(outside=true)"
PATH = re.compile(r"(?<![\w./~-])(?:~|\$HOME|\$\{HOME\}|\.\.)?/[^\s'\"`:;,&|<>()\[\]\0‘’]+")
MISSING = re.compile(r"(?i)no such file|not found|ENOENT|does not exist|permission denied|cannot (access|open|find)")
SYSTEM_ERROR = re.compile(r": (No such file or directory|Permission denied)$")
"""A command that succeeded may only be showing a text, so less counts as a complaint."""
SIGNS = {
    re.compile(r"(?i)read-only file system|EROFS|device or resource busy"): (
        "The sandbox lets only the workspace, /tmp and package caches be written, and protects git's config and hooks,"
        f" editors' settings and the folders on PATH. If the write is needed, {OUTSIDE}."
    ),
    re.compile(r"(?im)^(?=.*install)(?=.*read-only file system).*venv[^/\s]*/bin/"): (
        "A package's scripts cannot be installed into an activated virtual environment from the sandbox, and pip now"
        " takes the half-installed package for whole. Repeat the install outside; with pip, add --ignore-installed."
    ),
    re.compile(r"Permission denied\nerror: unable to index file"): (
        "Git cannot open a file that a deny rule hides in the sandbox. To stage the rest: git add -A -- ':/!PATH'."
    ),
    re.compile(r"(?i)could not resolve host|name resolution|EAI_AGAIN|network is unreachable|ENETUNREACH"): (
        "The sandbox has no DNS or direct network: only programs that use $HTTPS_PROXY can connect, so use an https"
        f" URL in place of ssh, or {OUTSIDE}."
    ),
    re.compile(
        r"(?i)connection refused|ECONNREFUSED|(couldn't|could not|failed to) connect to (server|localhost|127)"
    ): (
        "The sandbox's loopback is private. To reach a server on the user's machine, they can add its 127.0.0.1:PORT"
        f" to sandbox.allow_hosts; or {OUTSIDE}."
    ),
    re.compile(r"(?i)no new privileges|sudo: .*(setuid|owned by uid)|connect to the docker daemon|docker\.sock"): (
        f"The sandbox has no sudo, and no socket of this machine's services. If one is needed, {OUTSIDE}."
    ),
}
MAX_PATHS = 50


def hidden_hint(path: str) -> str:
    """Returns what to say of a path that exists, and that the sandbox does not show."""
    return f"The sandbox hides {path}. If it is needed, {OUTSIDE}, or ask them to add it to sandbox.readable."


def denied_hint(path: str) -> str:
    """Returns what to say of a path that a deny rule covers."""
    return f"A deny rule hides {path} in the sandbox. Leave it alone."


def explain(command: str, code: int, output: str, workspace: str, why_hidden: Callable[[str], str]) -> str:
    """Returns the hints for a command's result. `why_hidden` returns the hint for a path, if it is hidden."""
    hints = [hint for sign, hint in SIGNS.items() if code and sign.search(output)]
    if complaints := [line for line in output.splitlines() if (MISSING if code else SYSTEM_ERROR).search(line)]:
        words = re.findall(r"[\w./-]+", " ".join(complaints))
        hints += _first_hidden([*PATH.findall("\n".join([*complaints, command])), *words], workspace, why_hidden)
    elif code:
        hints += _first_hidden(PATH.findall(command), workspace, why_hidden)
    return "".join(f" {hint}" for hint in hints)


def _first_hidden(names: list[str], workspace: str, why_hidden: Callable[[str], str]) -> list[str]:
    for name in list(dict.fromkeys(names))[:MAX_PATHS]:
        path = os.path.expanduser(re.sub(r"^\$\{?HOME\}?", "~", name))
        if hint := why_hidden(os.path.join(workspace, path)):
            return [hint]
    return []
