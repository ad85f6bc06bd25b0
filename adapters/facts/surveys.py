"""Lists the files that a command would reach without naming them, with fixed scripts that only read.

They run in the command's own environment, so they see what it would see.
"""

import posixpath
import shlex
from collections.abc import Iterable

from runtime.adapters.environments.protocol import Environment, run_own
from runtime.core.policies.paths import shown, within
from runtime.core.policies.shell.probes import ScanProbe, Use, fence, trouble
from runtime.core.policies.shell.readers.git import RUNS_PROGRAMS
from runtime.schemas.config import Setup

MOST_BYTES = 16_000_000
MOST_MATCHES = 2000
END = b"\0surveyed"

# A script prints each name with a NUL after it, and exits if it cannot be sure of them. `$@` is the survey's words,
# and `$starts` the same in a form that find cannot take for an expression.
FRAME = r"""
exec 2>/dev/null
if cd {folder}; then
set -- {words}
starts=(); for word; do case $word in [-\!\(\),]*) starts+=("./$word");; *) starts+=("$word");; esac; done
options=({options})
{script}
fi
printf '\0surveyed'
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
SCRIPTS = {
    "names": MATCHES,
    "contents": MATCHES,
    "files": FIND,
    "fenced": FIND,
    "strays": FIND,
    "rg": 'rg --files -0 "${options[@]}" -- "$@"',
    "git": SETTINGS,
    "repository": r'top=$(git rev-parse --show-toplevel) && printf "%s\0" "$top" || ! git rev-parse || exit',
    "tracked": TRACKED,
    "changed": CHANGED,
    "history": HISTORY,
}


async def survey(probe: ScanProbe, setup: Setup, environment: Environment) -> str:
    """The first troubling thing that it finds."""
    workspace = setup.workspace
    folder = posixpath.join(workspace, probe.folder)
    names = await _listed(probe, folder, environment)
    if names is None:
        return "what it reaches could not be listed"
    paths = (posixpath.normpath(posixpath.join(folder, name)) for name in names)
    problems: Iterable[str]
    match probe.kind:
        case "git":
            problems = map(_risk, names[::2], names[1::2])
        case "repository":
            problems = ("the repository starts above the workspace" for path in paths if not within(path, workspace))
        case "strays":
            problems = (f"{shown(path, workspace)} is a link, or has an awkward name" for path in paths)
        case "fenced":
            problems = (fence(path, setup) for path in paths)
        case "names" | "contents":
            if len(names) > MOST_MATCHES or any(name.startswith(("-", "!", "(", ":")) for name in names):
                return "a pattern matches too many files, or one that looks like an option"
            use: Use = "name" if probe.kind == "names" else "contents"
            reals = await environment.resolve([posixpath.join(folder, name) for name in names])
            problems = (trouble(path, use, setup) for path in [*paths, *reals])
        case _:
            problems = (trouble(path, "contents", setup) for path in paths)
    return next(filter(None, problems), "")


def _risk(scope: str, setting: str) -> str:
    """The user's own settings are theirs to choose. A repository's may have come with it."""
    key, _, value = setting.partition("\n")
    risky = scope not in ("system", "global", "command", "unknown") and RUNS_PROGRAMS.fullmatch(key)
    return f"the repository sets {key}" if risky and value != "false" else ""


async def _listed(probe: ScanProbe, folder: str, environment: Environment) -> list[str] | None:
    # A pattern goes in as it was typed, so that bash expands it as it will for the command. It has no other expansion.
    words = " ".join(word.source if word.glob else shlex.quote(word.text) for word in probe.words)
    script = FRAME.format(
        folder=shlex.quote(folder), words=words, options=shlex.join(probe.options), script=SCRIPTS[probe.kind]
    )
    output = bytearray()

    def sink(chunk: bytes) -> None:
        if len(output) <= MOST_BYTES:
            output.extend(chunk)

    await run_own(environment, script, sink)
    return output[: -len(END)].decode(errors="surrogateescape").split("\0")[:-1] if output.endswith(END) else None
