"""Gathers from the disk what the confirm policy needs for a verdict.

What cannot be seen is left out, so the policy asks. The files that a command would reach without naming them are listed
by fixed scripts that only read. Those run in the command's own environment, so they see what it would see.
"""

import os
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import anyio

from runtime.adapters import folders
from runtime.adapters.environments.protocol import Environment, run_own
from runtime.adapters.environments.repositories import protected_in
from runtime.core.policies.confirm import wanted
from runtime.core.policies.paths import PROTECTED, shown, within
from runtime.core.policies.reading import restriction
from runtime.core.policies.shell.probes import (
    LONGEST_PATH_CHARS,
    PROTECTED_FLAG,
    PathProbe,
    Probe,
    ScanProbe,
    objections,
    trouble,
)
from runtime.core.policies.shell.readers import MAX_PROBES
from runtime.core.policies.shell.readers.git import RUNS_PROGRAMS
from runtime.core.policies.verdicts import truncate
from runtime.schemas.actions import Action, Facts
from runtime.schemas.config import Setup

TIMEOUT_SECONDS = 10
MAX_OUTPUT_BYTES = 16_000_000
MAX_MATCHES = 2000
END = b"\0scanned"

# A script prints each name with a NUL after it, and exits if it cannot be sure of them. `$@` is the scan's words,
# and `$starts` the same in a form that find cannot take for an expression.
FRAME = r"""
exec 2>/dev/null
if cd {folder}; then
set -- {words}
starts=(); for word; do case $word in [-\!\(\),]*) starts+=("./$word");; *) starts+=("$word");; esac; done
options=({options})
{script}
fi
printf '\0scanned'
"""
MATCHES = r'printf "%s\0" "$@"'
FIND = 'find -H /dev/null "${options[@]}" -print0 >/dev/null || exit; find -H "${starts[@]}" "${options[@]}" -print0'
SETTINGS = r"""
settings() {
    git config --list --show-scope -z || exit
    hook=$(git rev-parse --git-path hooks/post-index-change) || return 0
    [ ! -e "$hook" ] || printf 'local\0hook.post-index-change\0'
    while IFS= read -rd '' entry; do
        if [ -e "${entry#*$'\t'}/.git" ]; then (cd "./${entry#*$'\t'}" && settings) || exit; fi
    done < <(git -c core.fsmonitor= ls-files -sz :/ | tr '\0\n' '\n\0' | grep -a ^160000 | tr '\0\n' '\n\0')
}
LC_ALL=C settings
"""
# Without a `--`, git tells a path from a revision by whether it exists. Outside a repository, it compares folders.
TRACKED = """
[ "$options" ] || for word; do [ -e "$word" ] || set --; done
git ls-files -z -- "${@:-:/}" || [ $# = 0 ] || find -H "${starts[@]}" -type f -print0
"""
CHANGED = r"""
set -o pipefail
up=$(git rev-parse --show-cdup) && {
    git diff-files --name-only -z -- "$@" &&
        git -c diff.relative=false diff --cached --no-renames --name-only -z -- "$@"
} | while IFS= read -rd '' name; do printf '%s\0' "$up$name"; done ||
    [ $# = 0 ] || find -H "${starts[@]}" -type f -print0
"""
# If git is cut off by SIGPIPE, there is too much to check. Any other failure will be the command's too.
# `git grep` prints REVISION:PATH.
HISTORY = r"""git "${options[@]}" "$@" | head -c 1000000 | tr '\n:' '\0/'; [ "${PIPESTATUS[0]}" != 141 ] || exit"""
# The program, its interpreter, and the folders that `PYTHONPATH` and editable installs make it import from.
PYTHON = r"""
if program=$(type -P "$1"); then
    IFS= read -r first < "$program"; python=${first#'#!'}; real=$(realpath "$program") || exit
    IFS=: read -ra added <<< "$PYTHONPATH"
    printf '%s\0' "$program" "$real" "$python" "${added[@]}"
    for prefix in "${program%/*/*}" "${real%/*/*}" "${python%/*/*}" /usr/local ~/.local; do
        grep -h ^/ "$prefix"/lib/python*/*-packages/*.pth | tr '\n' '\0'
    done
fi
"""
SCRIPTS = {
    "names": MATCHES,
    "contents": MATCHES,
    "files": FIND,
    "strays": FIND,
    "rg": 'rg --files -0 "${options[@]}" -- "$@"',
    "git": SETTINGS,
    "repository": r'top=$(git rev-parse --show-toplevel) && printf "%s\0" "$top" || ! git rev-parse || exit',
    "tracked": TRACKED,
    "changed": CHANGED,
    "history": HISTORY,
    "listed": 'git ls-files -z "${options[@]}" -- "$@"',
    "staged": 'git ls-files -z --modified "${options[@]}" -- "${@:-:/}" || ! git rev-parse || exit',
    "python": PYTHON,
}


async def observe(action: Action, setup: Setup, environment: Environment) -> Facts:
    """Runs the probes that the policy wants for an action, and returns what they found."""
    groups = wanted(action, setup)
    named = dict.fromkeys(probe.key for group in groups for probe in group if isinstance(probe, PathProbe))
    keys = [key for key in named if len(key) <= LONGEST_PATH_CHARS][:MAX_PROBES]
    facts = Facts({})
    if not any(groups):
        return facts
    # An environment may fail in its own ways, and none of them may end the run.
    with suppress(Exception), anyio.move_on_after(TIMEOUT_SECONDS):
        reals = await environment.resolve([posixpath.join(setup.workspace, key) for key in keys]) if keys else []
        facts = Facts({key: (real,) for key, real in zip(keys, reals, strict=True)}, _flags(action, reals, setup))
        for group in groups:
            await _add_scans(group, facts, setup, environment)
    return facts


async def _add_scans(group: Iterable[Probe], facts: Facts, setup: Setup, environment: Environment) -> None:
    for probe in group:
        if isinstance(probe, ScanProbe) and probe.key not in facts.paths:
            facts.paths[probe.key] = await scan(probe, setup, environment)
        # In a larger repository git may still show a restricted file, which `auto` and `yolo` must know.
        if probe != ScanProbe("repository", folder=probe.folder) and objections([probe], facts, setup):
            return


def _flags(action: Action, reals: list[str], setup: Setup) -> tuple[str, ...]:
    tool = setup.tool(action.tool)
    if not (tool and tool.paths) or tool.kind == "read":
        return ()

    return (PROTECTED_FLAG,) if any(is_protected_here(real, setup.workspace) for real in reals) else ()


def is_protected_here(path: str, workspace: str) -> bool:
    """Returns whether a path is protected on this machine. Both arguments are real paths."""
    links = filter(os.path.islink, (f"{workspace}/{name}" for name in PROTECTED))
    places = *links, *_runtime_paths(path, workspace), *_git_paths(path, workspace), *_shell_paths(path, workspace)
    return any(within(path.lower(), os.path.realpath(place).lower()) for place in places)


def _runtime_paths(path: str, workspace: str) -> Iterator[str | Path]:
    yield (config := folders.user_config())
    if path.endswith(".toml"):  # it may be a preset
        yield config.with_name(os.path.basename(path))
    if not workspace.startswith(f"{os.path.realpath(folders.home())}/"):  # a scratch one may be kept among our data
        yield folders.home()


def _git_paths(path: str, workspace: str) -> Iterator[str | Path]:
    for checkout in {folders.down_to(workspace)[0], folders.down_to(os.path.dirname(path))[0]}:
        if os.path.lexists(checkout / ".git"):
            yield checkout / ".git"
            yield from protected_in(str(checkout))


def _shell_paths(path: str, workspace: str) -> Iterator[str]:
    """Returns the folders on `PATH`, and the home folder's hidden files.

    One that holds the workspace is left out, since whoever works in it means to change it.
    """
    home = os.path.realpath(Path.home())
    places = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    if path.startswith(f"{home}/."):
        places.append(f"{home}/{Path(path).relative_to(home).parts[0]}")
    return (place for place in places if not within(workspace, os.path.realpath(place)))


async def scan(probe: ScanProbe, setup: Setup, environment: Environment) -> tuple[str, ...]:
    """Lists the files that a probe covers, and returns a problem among them, or nothing.

    A restriction on reading goes before other problems, since `auto` and `yolo` heed only those. It has its kind.
    """
    workspace = setup.workspace
    folder = posixpath.join(workspace, probe.folder)
    names = await _list_names(probe, folder, environment)
    if names is None:
        return ("what it reaches could not be listed",)
    paths = [posixpath.normpath(posixpath.join(folder, name)) for name in names]
    problems: Iterable[str]
    match probe.kind:
        case "git":
            problems = map(_risky_setting, names[::2], names[1::2])
        case "repository":
            problems = ("the repository starts above the workspace" for path in paths if not within(path, workspace))
        case "strays":
            problems = (f"{shown(path, workspace)} is a link, or has an awkward name" for path in paths)
        case "python":
            problems = (f"it may load code from {name}" for name in names if _may_be_ours(name, workspace))
        case _:
            problems = ()
            if probe.kind in ("names", "contents", "listed"):
                problems = _awkward(names, probe)
                if len(names) <= MAX_MATCHES:
                    paths += await environment.resolve([posixpath.join(folder, name) for name in names])
            if probe.kind != "names" and (found := restriction(paths, workspace, setup.config.policy)):
                return _loggable(found.reason), found.kind
            problems = chain(problems, (trouble(path, "name", setup) for path in paths))
    return tuple(map(_loggable, islice(filter(None, problems), 1)))


def _loggable(problem: str) -> str:
    return truncate(problem.encode(errors="replace").decode(), 120)


def _awkward(names: list[str], probe: ScanProbe) -> Iterator[str]:
    """Yields the problems of names that become a command's words."""
    if len(names) > MAX_MATCHES or any(name.startswith(("-", "!", "(", ":")) for name in names):
        yield "a pattern matches too many files, or one that looks like an option"
    if probe.kind == "listed" and "-z" not in probe.options:
        yield from (f"xargs would misread the name {name}" for name in names if re.search(r"""[^!-~]|["'\\]""", name))


def _may_be_ours(place: str, workspace: str) -> bool:
    """Whether a line of `PYTHON`'s output may lead into the workspace. A shim hides which Python it starts."""
    return workspace in place or not place.startswith("/") or "/shims/" in place


def _risky_setting(scope: str, setting: str) -> str:
    """Returns a problem if a repository's git setting would run a program.

    The user's own settings are theirs to choose. A repository's may have come with it.
    """
    key, _, value = setting.partition("\n")
    risky = scope not in ("system", "global", "command", "unknown") and RUNS_PROGRAMS.fullmatch(key)
    return f"the repository sets {key}" if risky and value != "false" else ""


async def _list_names(probe: ScanProbe, folder: str, environment: Environment) -> list[str] | None:
    # A pattern goes in as it was typed, so that bash expands it as it will for the command. It has no other expansion.
    words = " ".join(word.source if word.glob else shlex.quote(word.text) for word in probe.words)
    script = FRAME.format(
        folder=shlex.quote(folder), words=words, options=shlex.join(probe.options), script=SCRIPTS[probe.kind]
    )
    output = bytearray()

    def sink(chunk: bytes) -> None:
        if len(output) <= MAX_OUTPUT_BYTES:
            output.extend(chunk)

    await run_own(environment, script, sink)
    return output[: -len(END)].decode(errors="surrogateescape").split("\0")[:-1] if output.endswith(END) else None
