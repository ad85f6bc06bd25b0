"""Plans the sandbox's mounts: which of this machine's files it sees, and which it may change."""

import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from runtime.adapters import folders
from runtime.adapters.copies import Copy
from runtime.adapters.environments import repositories
from runtime.adapters.environments.protocol import Site
from runtime.adapters.environments.sandbox import hidden, hints
from runtime.adapters.environments.sandbox.caches import caches
from runtime.adapters.environments.sandbox.dotfiles import dotfiles
from runtime.adapters.environments.sandbox.mount_table import EMPTY, LOCKED, WRITABLE, MountTable
from runtime.adapters.environments.sandbox.toolchains import private_in, toolchains
from runtime.adapters.environments.scripts.quarantine import Baseline, MarkerFinder, is_harmless, named_in
from runtime.adapters.secrets.keys import key_file
from runtime.core.policies.paths import PROTECTED, within

PACKAGES = "runtime", "runtime.adapters", "runtime.cli", "runtime.schemas"
LISTENING = re.compile(rb"^\S+ \S+ \S+ (?:00010000 \S+|\S+ 0002) \S+ +\d+ (/.*)$", re.MULTILINE)
"""A line of /proc/net/unix for a socket with a path, which accepts connections or datagrams."""


class Mounts(MountTable):
    """The mounts for the disk as it is at one moment. `changed` says when they no longer hold."""

    def __init__(
        self, site: Site, private: str, source: str, read_only: Sequence[str], overlays: bool, stand_in: Copy | None
    ) -> None:
        workspace = site.config.environment.cwd
        super().__init__(workspace, private, bool(source), stand_in)
        inner = self._inner(workspace)
        self.variables: dict[str, str] = {}
        """Those that move a cache which could not be mounted in its usual place."""
        ours = [os.path.realpath(folder) for folder in (private, site.home, folders.home())]
        self._finder = MarkerFinder(workspace, ours)
        markers = [] if source else self._finder.markers()
        self._protected, self._made = set(markers), set[str]()

        environ, sandbox = site.environ | site.variables, site.config.sandbox
        readable = [os.path.join(inner, os.path.expanduser(path)) for path in sandbox.readable]
        chosen = set(map(os.path.realpath, readable))
        ran_on_host = source and site.config.agent.mode != "auto"  # and what a copy prints goes to no model
        self._hide_folders(environ, [] if ran_on_host else [home for home in hidden.homes() if home not in chosen])
        unwanted = {os.path.realpath(os.path.join(inner, os.path.expanduser(path))) for path in sandbox.hidden} - chosen
        covered = [path for path in unwanted if os.path.isdir(path) and path != "/"]
        for path in covered:
            self._mounts.setdefault(path, EMPTY)
        self._mounts[workspace] = ["--bind", source or workspace]
        self._record(source or workspace)
        programs = list(toolchains(environ, inner, self._shows))
        shown = [*programs, *readable]
        self._show(*shown)
        self._layer_caches(environ, f"{private}/caches", overlays)
        self._show(*shown)  # again, for those that a cache has covered, such as ~/.cargo/bin
        self._blank_settings(programs, chosen, f"{private}/blank")
        self._protect_programs(site)
        for path in filter(os.path.exists, (os.path.join(workspace, path) for path in read_only)):
            self._mounts[os.path.normpath(path)] = ["--ro-bind", path]
        checkout = workspace if stand_in else _checkout(workspace, covered)
        self._marker = f"{checkout}/.git"
        self._show_repository(checkout)
        if not source:
            self._protect_workspace(markers)
        self._denials = hidden.DeniedFinder([] if source else hidden.read_rules(site.config), checkout, workspace, ours)
        self._denied = set(self._denials.markers())
        if stand_in:
            self._borrow(stand_in, hidden.read_rules(site.config), ours)
        self._copy_dotfiles(environ, checkout, f"{private}/dotfiles")
        credentials = [path for path in hidden.credentials(environ) if os.path.realpath(path) not in chosen]
        self._hide_secrets([*credentials, private, site.home, folders.home()])
        self._lock_denied(f"{private}/locked")
        for path in filter(os.path.isfile, unwanted):
            self._hide(path)
        self._sockets: set[str] = set()
        for path in self.new_sockets():
            self._hide(path)
        self.baseline = Baseline(
            workspace, ours, str(site.home / "refused"), self._names, sorted(self._pinned), markers
        )

    def why_hidden(self, path: str) -> str:
        """Returns a hint for the model if this machine has a file there that the sandbox does not show."""
        real = os.path.realpath(path)
        if denied := next((each for each in self._denied if within(real, os.path.realpath(each))), ""):
            return hints.denied_hint(denied)
        place = self._mount_of(real)
        in_layer = self._mounts.get(place, [""])[-1].startswith(f"{self._private}/caches")
        on_the_way = any(within(mount, real) for mount in self._mounts)
        if self._shows(real) or self._inside(real) or in_layer or on_the_way or not os.path.exists(real):
            return ""
        return hints.hidden_hint(real)

    def new_marker(self, busy: bool) -> str:
        """Returns a new marker: one of the user's to protect, or one of a command's to quarantine."""
        if self._scratch:
            return ""
        markers = set(self._finder.markers()) - self._protected
        if busy:  # a command may make a harmless repository, and delete it again
            self._made = markers
        return next((marker for marker in markers if marker not in self._made or not is_harmless(marker)), "")

    def new_denied(self) -> str:
        """Returns a path that a deny rule covers, and that has appeared since the mounts were planned."""
        return next((path for path in self._denials.markers() if path not in self._denied), "")

    def new_sockets(self) -> list[str]:
        """Returns the host's listening sockets that the sandbox could reach, and that are new since the last call."""
        with open("/proc/net/unix", "rb") as table:
            listed = set(map(os.fsdecode, LISTENING.findall(table.read())))
        new, self._sockets = listed - self._sockets, listed
        return [path for path in map(os.path.realpath, new) if self._shows(path) and os.path.exists(path)]

    def _hide_folders(self, environ: Mapping[str, str], homes: list[str]) -> None:
        for folder in "/var/tmp", tempfile.gettempdir(), environ.get("XDG_RUNTIME_DIR", ""):
            if os.path.isdir(folder) and self._shows(real := os.path.realpath(folder)) and not self._holds(real):
                self._mounts[real] = WRITABLE if real == "/var/tmp" else EMPTY
        for home in homes:
            if not self._inside(home):
                self._mounts.setdefault(home, EMPTY)
        self._follow(os.path.expanduser("~"), self._links)

    def _layer_caches(self, environ: Mapping[str, str], layers: str, overlays: bool) -> None:
        """Makes each cache writable. What is written goes to a private layer, which lasts for the session."""
        for cache in caches(environ):
            real = os.path.realpath(cache.path)
            if self._inside(real):
                continue
            taken = real in self._mounts or any(within(path, real) for path in [*hidden.homes(), self._private])
            taken = taken or ("." in cache.shared and within(self.workspace, real))
            if taken or (self._shows(real) and not os.path.isdir(real)):
                self.variables[cache.variable] = f"/tmp/.cache/{cache.variable.lower()}"
                continue
            self._follow(cache.path, self._links)
            self._mounts[real] = WRITABLE
            for part in cache.shared:
                path, layer = os.path.normpath(f"{real}/{part}"), f"{layers}/{cache.variable}/{part.replace('/', '-')}"
                for name in "upper", "work":
                    os.makedirs(f"{layer}/{name}", exist_ok=True)
                if overlays and os.path.isdir(path):
                    self._mounts[path] = ["--overlay-src", path, "--overlay", f"{layer}/upper", f"{layer}/work"]
                else:
                    self._mounts[path] = ["--bind", f"{layer}/upper"]

    def _blank_settings(self, programs: list[str], chosen: set[str], blank_file: str) -> None:
        """Empties the user's own files in the toolchains that are shown. Were they locked, programs would fail."""
        Path(blank_file).touch()
        for folder in dict.fromkeys(map(os.path.realpath, filter(os.path.isdir, programs))):
            if self._mount_of(folder) == "/" or not self._shows(folder):
                continue
            for path in private_in(folder):
                is_needed = path in chosen or path in self._mounts or self._inside(path)
                if path == os.path.realpath(path) and self._shows(path) and not is_needed:
                    self._mounts[path] = EMPTY if os.path.isdir(path) else ["--ro-bind", blank_file]
                    self._record(path)

    def _copy_dotfiles(self, environ: Mapping[str, str], checkout: str, copies: str) -> None:
        texts, needed = dotfiles(environ, self.workspace, [path for path in self._denied if within(path, checkout)])
        self._show(*needed)
        os.makedirs(copies, exist_ok=True)
        for number, (path, text) in enumerate(texts.items()):
            folder, name = os.path.split(path)
            if self._is_blank(place := os.path.join(os.path.realpath(folder), name)) and place not in self._links:
                self._follow(folder, self._links)
                Path(copies, str(number)).write_bytes(os.fsencode(text))
                self._mounts[place] = ["--ro-bind", f"{copies}/{number}"]

    def _lock_denied(self, locked_file: str) -> None:
        """Covers each denied path with one that cannot be opened. Were it missing, git would commit its deletion."""
        Path(locked_file).touch(0)
        for path in sorted(self._denied, key=len):
            real = self._follow(path)
            if real and self._shows(real) and not within(self.workspace, real):
                self._mounts = {place: how for place, how in self._mounts.items() if not within(place, real)}
                self._mounts[real] = LOCKED if os.path.isdir(real) else ["--ro-bind", locked_file]
                self._record(path)

    def _protect_programs(self, site: Site) -> None:
        """Makes the programs in the workspace that run outside too read-only: the runtime, and those on `PATH`."""
        ours = [folder for name in PACKAGES for folder in getattr(sys.modules.get(name), "__path__", ())]
        for folder in sys.base_prefix, sys.prefix, *ours, *site.environ.get("PATH", "").split(":"):
            real = os.path.realpath(folder)
            if os.path.isabs(folder) and os.path.isdir(real) and real.startswith(f"{self.workspace}/"):
                self._protect(folder)

    def _show_repository(self, checkout: str) -> None:
        """Shows the checkout around the workspace, and lets commits write its git folder."""
        self._show(checkout)
        if (shared := repositories.shared_git_folder(checkout)) and not self._inside(shared):
            self._follow(named_in(self._marker) or shared, self._links)
            self._show(shared)
            if not (self._scratch or within(self.workspace, shared)):  # a bare repository may hold other worktrees
                self._roots.append(shared)
                self._mounts[shared] = ["--bind", shared]

    def _borrow(self, copy: Copy, rules: Sequence[str], ours: list[str]) -> None:
        """Shows what a copy leaves to its origin: the repository around it, and the folders that were not copied.

        Neither can be changed, and what the rules deny in them is hidden.
        """
        checkout = _checkout(copy.origin)
        self._show(checkout, *filter(None, [repositories.shared_git_folder(checkout)]))
        for name in copy.overlays:
            if os.path.realpath(place := f"{copy.folder}/{name}") == place:
                self._mounts[place] = overlay(copy, name)
        self._denied.update(hidden.DeniedFinder(rules, checkout, copy.origin, ours).markers())

    def _protect_workspace(self, markers: list[str]) -> None:
        for name in PROTECTED:
            self._protect(f"{self.workspace}/{name}")
        for marker in dict.fromkeys([self._marker, f"{self.workspace}/.git", *markers]):
            folder, name = os.path.split(marker)
            if name == "HEAD":
                self._protect_git_folder(folder)
            elif name == ".git" and os.path.exists(marker):
                self._protect_checkout(folder)
            else:
                self._protect(marker)

    def _protect_checkout(self, checkout: str) -> None:
        if not os.path.isdir(marker := f"{checkout}/.git"):
            self._protect(marker)
        for folder in repositories.git_folders(marker):
            self._protect_git_folder(folder)
        for path in *(f"{checkout}/{name}" for name in PROTECTED), *repositories.protected_in(checkout):
            self._protect(path)

    def _protect_git_folder(self, folder: str) -> None:
        real = os.path.realpath(folder)
        tree = named_in(f"{real}/gitdir")
        if tree and not self._inside(tree := os.path.realpath(tree)) and tree != self._marker:
            self._protect(folder)  # its worktree may be hidden, and then git would prune it
            return
        below = real.removeprefix(self.workspace).partition("/.git")[2] if self._inside(real) else real
        if self._writable(real) and "/modules/" in below.removeprefix(self._roots[-1]):
            self._mounts[real] = ["--bind", real]  # `modules` is read-only, so that no submodule can be planted
        for name in repositories.IN_GIT_FOLDER:
            self._protect(f"{folder}/{name}")

    def _hide_secrets(self, paths: list[str | Path]) -> None:
        config = folders.user_config()
        for path in sorted([*paths, config, key_file()], key=lambda path: os.path.realpath(path).count("/")):
            self._hide(str(path))
        for preset in config.parent.glob("*.toml"):
            self._protect(str(preset))

    def _holds(self, folder: str) -> bool:
        """Returns whether a temp folder must stay visible, since it holds the home folder or is in the workspace."""
        return self._inside(folder) or Path.home().is_relative_to(folder) or folder == "/"


def overlay(copy: Copy, name: str) -> list[str]:
    """Returns bubblewrap's arguments for showing one of the origin's folders under a copy's own layer."""
    layer = copy.layer(name)
    return ["--overlay-src", f"{copy.origin}/{name}", "--overlay", f"{layer}/upper", f"{layer}/work"]


def _checkout(workspace: str, covered: Sequence[str] = ()) -> str:
    """Returns the top of the workspace's repository. One around a home or a hidden folder is not the project's."""
    top = str(folders.down_to(workspace)[0])
    around = [folder for folder in covered if within(workspace, folder)]
    return workspace if any(within(folder, top) for folder in [*hidden.homes(), *around]) else top
