"""Shell scripts for file access and process supervision inside a container. They need only what BusyBox has."""

import os
from collections.abc import Sequence
from shlex import join, quote

from runtime.adapters.environments.shell import invocation

NO_WORKSPACE = 256
"""In place of an exit code."""

_FUNCTIONS = r"""
export LC_ALL=C
fail() { echo "$1" >&2; exit 1; }
regular() {
  [ -d "$1" ] && fail 'Is a directory'
  [ -e "$1" ] || { stat -L "$1" >/dev/null; exit 1; }
  [ -f "$1" ] || fail 'Not a regular file'
}
resolve() {
  rest=$1 real= links=0
  while [ -n "$rest" ]; do
    step=${rest%%/*}
    case $rest in */*) rest=${rest#*/} ;; *) rest= ;; esac
    case $step in '' | .) continue ;; ..) real=${real%/*}; continue ;; esac
    [ $((${#real} + ${#step})) -lt 4000 ] || fail 'File name too long'
    if [ -L "$real/$step" ]; then
      [ $((links += 1)) -le 40 ] || fail 'Too many levels of symbolic links'
      link=$(readlink "$real/$step"; echo .)
      rest=${link%??}/$rest
      case $link in /*) real= ;; esac
    else
      real=$real/$step
    fi
  done
  real=${real:-/}
}
"""

READ = _FUNCTIONS + r"""
regular "$1"
[ -r "$1" ] || fail 'Permission denied'
tail -c "+$(($3 + 1))" "$1" | head -c "$2"
"""  # fmt: skip
"""Takes the path, the limit and the offset."""

WRITE = _FUNCTIONS + r"""
trap 'rm -f "$draft"; cat >/dev/null' EXIT
trap 'exit 1' HUP TERM
draft=
case $1 in */) fail 'Is a directory' ;; esac
resolve "$1"
draft=${real%/*}/.runtime-$3 place=rename
if [ -e "$real" ]; then
  regular "$real"
  true >>"$real" || exit
  cp -p "$real" "$draft" 2>/dev/null &&
    [ "$(stat -c %h:%u:%g:%d "$real")" = "$(stat -c %h:%u:%g:%d "$draft")" ] ||
    { rm -f "$draft"; draft=$(mktemp) place=overwrite; }
else
  mkdir -p "${real%/*}/" || exit
fi
cat >"$draft" || exit
[ "$(stat -c %s "$draft")" = "$2" ] || fail 'The content was cut short'
[ -e "$real" ] && [ $place = rename ] && chmod "$(stat -c %a "$real")" "$draft"
[ $place = rename ] && mv -f "$draft" "$real" || cat "$draft" >"$real"
"""  # fmt: skip
"""Takes the path, the size of the content on stdin, and a name for the draft.

It reads stdin to its end even when it fails, or Podman would drop its message.
"""

RESOLVE = _FUNCTIONS + r"""for path; do resolve "$path"; printf '%s\000' "$real"; done"""

ENTER = r"""mkdir -p "$1" && cd "$1" && printf %s "$(pwd -P)" """
"""Makes the workspace if need be, and prints its real path."""


def new_tag() -> str:
    """Digits, of a fixed number. Tags that share a start can be stopped together."""
    return str(10**8 + int.from_bytes(os.urandom(4)) % (9 * 10**8))


def launch(command: str, tag: str, workspace: str, variables: dict[str, str], interpreter: Sequence[str]) -> str:
    """Becomes the command. All that it starts inherits the tag, as a variable and as a limit that Linux never uses."""
    argv, given = invocation(command, interpreter or ["-c"])
    shell = "" if interpreter else '"$(command -v bash >/dev/null && echo bash || echo sh)"'
    # A name that the shell cannot export goes through `env`.
    odd = [name for name in variables if not (name.isascii() and name.isidentifier())]
    exported = join(f"{name}={value}" for name, value in variables.items() if name not in odd)
    env = join(["env", *(f"{name}={variables[name]}" for name in odd)]) if odd else ""
    start = f"printf %s {quote(os.fsdecode(given))} |" if given else "exec"
    return f"""
{{ ulimit -S -x {tag} || ulimit -S -w {tag}; }} 2>/dev/null
export RUNTIME_COMMAND={tag} {exported}
cd {quote(workspace)} || exit
{start} $(command -v setsid) {env} {shell} {join(argv)}
"""


def reported(script: str, tag: str, workspace: str) -> str:
    """Runs a script with no stdin, and follows its output with the mark that `Ending` looks for."""
    return f"""
if [ -d {quote(workspace)} ]; then ({script}) </dev/null 2>&1; code=$?; else code={NO_WORKSPACE}; fi 2>/dev/null
printf '\\000%s%3d' {tag} $code
"""


def stop(tag: str, also: str = "") -> str:
    """Warns, then kills, every process whose tag starts so."""
    return f"""
tagged() {{
  echo {also}
  grep -lsE '(RUNTIME_COMMAND=|file locks +){tag}' /proc/[0-9]*/environ /proc/[0-9]*/limits | cut -d/ -f3
}}
kill -TERM $(tagged | sort -u) && sleep 0.05
killed=
while found=$(tagged); [ "$found" != "$killed" ]; do kill -KILL $found; killed=$found; done
"""
