"""Runs commands in a throwaway copy of a snapshot, while the real folder stays as it is.

In a sandbox the copy stands at the workspace's own path, so editable installs and absolute paths lead into it.
"""

import os
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from runtime.adapters.environments.local import Local
from runtime.adapters.environments.protocol import Environment, Site
from runtime.adapters.environments.sandbox import bubblewrap
from runtime.adapters.file_trees import copy_tree, files_under, is_within
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.snapshots.replica import Replica
from runtime.adapters.snapshots.snapshot import Snapshot, parents
from runtime.app.relocation import is_installation
from runtime.errors import InputError
from runtime.schemas.config import Config

MOST_COPIED_FILES, MOST_COPIED_BYTES = 2000, 50 << 20
PACKAGE_CACHES = ".cache", ".tmp", ".vite", ".vite-temp"
ABSOLUTE_PATH = re.compile(r"(?<![\w.])/[^\s'\";:&|<>()]+")
SITE_FOLDERS = """\
for python in python python3; do
  $python -Ic 'import site; print(*site.getsitepackages(), site.getusersitepackages(), sep="\\n")' 2>/dev/null
done"""


class Scratch(NamedTuple):
    """An environment whose workspace is a throwaway copy."""

    environment: Environment
    borrowed: list[str]
    """What no snapshot holds, and so is as it is in the real folder today."""


@asynccontextmanager
async def scratch(
    replica: Replica, snapshot: Snapshot, config: Config, commands: Sequence[str], latest: Snapshot | None = None
) -> AsyncIterator[Scratch]:
    """Yields an environment on a copy of `snapshot`, or raises `InputError` if it needs a sandbox and has none.

    `commands` are those that will run. Packages that were installed by the time of `latest` are there too.
    """
    real, folder, home = Path(config.environment.cwd), replica.folder, replica.store.home
    written, unsandboxed = await replica.hold(snapshot), bubblewrap.problem()
    wanted = _inside(real, snapshot.lacks(), home)
    later = _inside(real, latest.lacks() if latest else (), home)
    shown = {top for path in wanted + later if (top := _installation(real, path))}
    repository = [] if unsandboxed and os.path.isfile(real / ".git") else [".git"]  # as a file, it leads outside
    copied = _inside(real, repository, home) + [path for path in wanted if not _installation(real, path)]
    shown |= {path for path in copied if not _copy(real / path, folder / path, folder)}

    environ = Secrets(config).child_environ(config.environment.forward_env)
    environment: Environment
    if unsandboxed:
        environment = Local(Site("scratch", _in(config, "local", folder), environ))
        await environment.open(False)
    else:
        programs = _programs(environ | config.environment.env, commands, real)
        environment = await _sandbox(config, environ, folder, sorted(shown), programs)
    try:
        new = (file for path in written + copied for file in files_under(folder / path))
        if unsandboxed and (risk := await _risk(config, new, environment, commands, shown - {".git"})):
            raise InputError(f"This needs a sandbox, since {risk.removeprefix(f'{folder}/')}. {unsandboxed}")
        yield Scratch(environment, sorted({*shown, *copied} - {".git"}))
    finally:
        with anyio.CancelScope(shield=True):
            await environment.close()


async def _sandbox(
    config: Config, environ: dict[str, str], folder: Path, shown: list[str], programs: list[str]
) -> Environment:
    """Opens a sandbox on the copy. Test runners write among installed packages, so those get a throwaway overlay."""

    async def opened(more: list[str]) -> Environment:
        site = Site("scratch", _in(config, "bubblewrap", real, more), environ)
        sandbox = bubblewrap.Bubblewrap(site, source=str(folder), read_only=shown + programs)
        await sandbox.open(False)
        return sandbox

    real = Path(config.environment.cwd)
    if folders := [real / path for path in shown if os.path.isdir(real / path)]:
        with suppress(InputError):  # overlays need bubblewrap 0.11, and a kernel that allows them
            return await opened([str(word) for up in folders for word in ("--overlay-src", up, "--tmp-overlay", up)])
    caches = [up / name for up in folders for name in PACKAGE_CACHES if os.path.isdir(up / name)]
    return await opened([str(word) for cache in caches for word in ("--tmpfs", cache)])


def _in(config: Config, kind: str, cwd: Path, wrapper_args: Sequence[str] = ()) -> Config:
    """Returns the settings for the copy, without the run's own options, which may open a way to the real folder."""
    options = {"wrapper_args": list(wrapper_args)} if wrapper_args else {}
    return replace(
        config, environment=replace(config.environment, environment_class=kind, cwd=str(cwd), options=options)
    )


def _inside(real: Path, paths: Iterable[str], home: Path) -> list[str]:
    """Returns the paths that exist and are truly in the workspace, since the log may be untrusted."""
    names = [path.rstrip("/") for path in paths]
    return [
        name
        for name in names
        if not {"", ".", ".."} & set(name.split("/"))
        and os.path.lexists(real / name)
        and (real / name).parent.resolve() == (real / name).parent
        and not home.resolve().is_relative_to(real / name)
    ]


def _installation(real: Path, path: str) -> str:
    """Returns the folder of installed packages that the path is or lies in, or an empty string."""
    outermost_first = reversed([path, *parents(path)])
    return next((name for name in outermost_first if is_installation(real / name)), "")


def _copy(source: Path, target: Path, root: Path) -> bool:
    """Copies a file or a folder, and returns False if it is too large or the copy fails.

    A copy keeps its old times, so a build tool sees that the sources are newer.
    """
    if not is_within(source, MOST_COPIED_FILES, MOST_COPIED_BYTES):
        return False
    try:
        if target.parent.resolve().is_relative_to(root):  # the snapshot may hold a link that leads out
            copy_tree(str(source), str(target), tolerated=(FileNotFoundError, FileExistsError))
    except OSError:
        return False
    return True


def _programs(environ: dict[str, str], commands: Sequence[str], real: Path) -> list[str]:
    """Returns the scripts and virtual environments in /tmp that the commands need, since the sandbox hides /tmp."""
    named = [*environ.get("PATH", "").split(os.pathsep), *ABSOLUTE_PATH.findall(" ".join(commands))]
    paths = {Path(os.path.normpath(name)) for name in named if os.path.isfile(name) or name.endswith("/bin")}
    paths = {next((up for up in path.parents if os.path.isfile(up / "pyvenv.cfg")), path) for path in paths}
    apart = (path for path in paths if not (path.is_relative_to(real) or real.is_relative_to(path)))
    return sorted(str(path) for path in apart if path.is_relative_to("/tmp"))


async def _risk(
    config: Config, files: Iterable[Path], shell: Environment, commands: Sequence[str], shown: set[str]
) -> str:
    """Returns why, with no sandbox, the answer could be wrong or the real folder could change; or an empty string."""
    real = Path(config.environment.cwd)
    if config.environment.environment_class != "local" or config.agent.mode == "auto":
        return "the run's commands were meant for one"
    if shown:
        return f"{min(shown)} is in no snapshot, and belongs to the real folder"
    names = [str(real)]
    if real.is_relative_to(Path.home()):
        names += [f"{home}/{real.relative_to(Path.home())}" for home in ("~", "$HOME", "${HOME}")]
    mention = re.compile(b"(?:%b)(?![\\w.-])" % b"|".join(re.escape(os.fsencode(name)) for name in names))
    variables = os.environ | config.environment.env
    texts = {f"${name}": value for name, value in variables.items() if not re.match("(OLD)?PWD$|RUNTIME_", name)}
    for what, text in [("a command", "\n".join(commands)), *texts.items()]:
        if mention.search(os.fsencode(text)):
            return f"{what} names the real folder"
    listing = bytearray()
    await shell.run(SITE_FOLDERS, listing.extend)
    sites = [Path(os.fsdecode(line)) for line in bytes(listing).splitlines()]
    for program in ABSOLUTE_PATH.findall(" ".join(commands)):
        sites += Path(program).parent.parent.glob("lib/python*/site-packages")
    installs = [file for site in sites for kind in ("*.pth", "*.egg-link", "__editable__*") for file in site.glob(kind)]
    for file in *installs, *files:
        leads_there = file.is_symlink() and Path(os.path.realpath(file)).is_relative_to(real)
        if leads_there or (not file.is_symlink() and file.is_file() and mention.search(file.read_bytes())):
            return f"{file} names the real folder"
    return ""
