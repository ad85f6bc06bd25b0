"""The base of the environments that are reached only through a shell, and the scripts that it runs there.

The scripts need only what BusyBox has.
"""

import errno
import os
import posixpath
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from shlex import join, quote

import msgspec

from runtime.adapters.environments.local import require_folder, require_still_there
from runtime.adapters.environments.processes import ProcessResult, invocation
from runtime.adapters.environments.protocol import Sink, Site
from runtime.adapters.environments.scripts import files
from runtime.errors import InputError

END_MARKER = b"runtime:whole"
KNOWN_ERRORS = (
    errno.ENOENT, errno.EISDIR, errno.ENXIO, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC,
    errno.ELOOP, errno.ENAMETOOLONG,
)  # fmt: skip
NO_WORKSPACE = 256
"""In place of an exit code."""
LINGERING = 500
"""It is added to the exit code if something that a command started is still running."""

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


class RemoteOptions(msgspec.Struct, frozen=True):
    """The settings that all such environments share."""

    workdir: str = ""
    """A workspace inside the image. Without one, this machine's is mounted at its own path."""
    interpreter: tuple[str, ...] = ()
    """The shell, which gets the command as one more argument. If empty, `bash -c`, or `sh -c` without bash."""


class ExitCodeParser:
    """Passes a command's output on, up to the marker that gives its exit code."""

    def __init__(self, tag: str, sink: Sink) -> None:
        self._mark, self._sink, self._held = b"\0" + tag.encode(), sink, b""
        self.code: int | None = None
        self.lingering = False

    def feed(self, chunk: bytes) -> None:
        """Takes the next chunk, and holds back what may be the start of the marker."""
        if self.code is not None:
            return
        data = self._held + chunk
        if (at := data.find(self._mark)) < 0:
            at = data.rfind(b"\0")
            at = at if at >= 0 and self._mark.startswith(data[at:]) else len(data)
        self._held = data[at:]
        if at:
            self._sink(data[:at])
        if len(digits := self._held[len(self._mark) :][:3]) == 3:
            lingering, self.code = divmod(int(digits), LINGERING)
            self.lingering = bool(lingering)

    def reached(self) -> bool:
        """Returns whether the exit code has arrived."""
        return self.code is not None


class Remote(ABC):
    """An environment whose file methods are shell scripts. A subclass gives it `_capture`."""

    def __init__(self, site: Site, options: RemoteOptions) -> None:
        if options.workdir and not posixpath.isabs(options.workdir):
            raise InputError(f"environment.workdir must be an absolute path, such as /testbed, not {options.workdir}.")
        self.workspace = options.workdir or site.config.environment.cwd
        self.shares_files = not options.workdir
        self._site, self._interpreter = site, options.interpreter

    @abstractmethod
    async def _capture(self, argv: Sequence[str], given: bytes = b"") -> ProcessResult:
        """Runs a short program in the environment."""

    def _mark_used(self) -> None:  # noqa: B027
        """Records that a command or a write is about to change the container, so that it is worth keeping."""

    async def read(self, path: str, limit: int, offset: int = 0) -> bytes:
        """Returns at most `limit` bytes of a regular file."""
        return await self._script(READ, path, *(str(min(number, sys.maxsize // 2)) for number in (limit, offset)))

    async def write(self, path: str, content: bytes) -> None:
        """Writes a file, atomically where it can."""
        self._mark_used()
        await self._script(WRITE, path, str(len(content)), os.urandom(6).hex(), given=content)

    async def resolve(self, paths: Sequence[str]) -> list[str]:
        """Returns the real paths in the environment."""
        return os.fsdecode(await self._script(RESOLVE, *paths)).split("\0")[:-1] if paths else []

    async def _script(self, script: str, *arguments: str, given: bytes = b"") -> bytes:
        """Runs a script, and returns its output or raises `OSError`.

        A stream that was cut must not pass for a shorter file, so the output has to end with a marker.
        """
        marked = f"({script}\n) && printf {END_MARKER.decode()}"
        done = await self._capture(["sh", "-c", marked, "sh", *map(files.checked, arguments)], given)
        if not done.code and done.output.endswith(END_MARKER):
            return done.output.removesuffix(END_MARKER)
        failures = (files.failure(number, arguments[0] if arguments else "") for number in KNOWN_ERRORS)
        known = (failure for failure in failures if done.errors.lower().endswith(str(failure.strerror).lower()))
        raise next(known, OSError(done.errors or f"The environment gave no whole answer (exit code {done.code})."))

    def _require_image(self) -> str:
        settings = self._site.config.environment
        if not settings.image or settings.image.startswith("-"):
            raise InputError(f"The {settings.environment_class} environment needs an image: -c environment.image=NAME")
        if self.shares_files:
            require_folder(self.workspace)
        return settings.image

    def _mount(self) -> list[str]:
        """Returns the engine's arguments that mount the workspace. The option's value is a line of CSV."""
        path = self.workspace.replace('"', '""')
        return ["--mount", f'type=bind,"source={path}","destination={path}"'] if self.shares_files else []

    async def _enter(self) -> None:
        try:
            self.workspace = os.fsdecode(await self._script(ENTER, self.workspace))
        except OSError as error:
            raise InputError(f"Cannot use {self.workspace} as the workspace in the environment: {error}") from None

    def _launch(self, command: str, tag: str, first: str = "") -> str:
        """Returns a script that runs `first`, then the command, and ends its output with the exit marker."""
        if self.shares_files:
            require_still_there(self.workspace)
        script = _launch_script(command, tag, self.workspace, self._site.variables, self._interpreter)
        self._mark_used()
        return _with_exit_marker(first + script, tag, self.workspace)

    def _exit_code(self, code: int) -> int:
        if code == NO_WORKSPACE:
            raise FileNotFoundError(f"The workspace {self.workspace} no longer exists, so no command can run.")
        return code

    def _lost_notice(self) -> str:
        """Returns what the model is told when a resume had to make a new container."""
        kept, where = "Everything", ""
        if self.shares_files:
            kept, where = "The workspace is as it was, but all else", " outside the workspace"
        return (
            f"This run's container was not found, so a new one was made from the image. {kept} that earlier commands"
            f" did in it is gone: installed packages, and files{where}."
        )


def new_tag() -> str:
    """Returns a random tag of nine digits. Tags that share a start can be stopped together."""
    return str(10**8 + int.from_bytes(os.urandom(4)) % (9 * 10**8))


def _launch_script(
    command: str, tag: str, workspace: str, variables: dict[str, str], interpreter: Sequence[str]
) -> str:
    """Returns a script that becomes the command.

    All that it starts inherits the tag, as a variable and as a limit that Linux never uses.
    """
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


def _with_exit_marker(script: str, tag: str, workspace: str) -> str:
    """Wraps a script to run with no stdin, and to end with the marker that `ExitCodeParser` looks for."""
    return f"""
if [ -d {quote(workspace)} ]; then ({script}) </dev/null 2>&1; code=$?; else code={NO_WORKSPACE}; fi 2>/dev/null
[ -n "$({_tagged("[0-9]{9}")})" ] && code=$((code + {LINGERING}))
printf '\\000%s%3d' {tag} $code
"""


def _tagged(pattern: str) -> str:
    """Returns a command that prints a file in /proc of each process whose tag starts with a match."""
    return f"grep -lsE '(RUNTIME_COMMAND=|file locks +){pattern}' /proc/[0-9]*/environ /proc/[0-9]*/limits"


def kill_script(tag: str, also: str = "") -> str:
    """Returns a script that sends SIGTERM, then SIGKILL, to every process whose tag starts with `tag`."""
    return f"""
tagged() {{
  echo {also}
  {_tagged(tag)} | cut -d/ -f3
}}
kill -TERM $(tagged | sort -u) && sleep 0.05
killed=
while found=$(tagged); [ "$found" != "$killed" ]; do kill -KILL $found; killed=$found; done
"""
