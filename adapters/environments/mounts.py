"""Plans the sandbox's mounts: which of this machine's files it sees, and which it may change."""

import os
import re
import stat
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from runtime.adapters import folders
from runtime.adapters.environments import repositories
from runtime.adapters.environments.protocol import Site
from runtime.adapters.environments.quarantine import Baseline, MarkerFinder, is_harmless, link_at
from runtime.adapters.secrets.keys import key_file
from runtime.core.policies.paths import PROTECTED, within

PACKAGES = "runtime", "runtime.adapters", "runtime.cli", "runtime.schemas"
MAX_LINKS = 40
LISTENING = re.compile(rb"^\S+ \S+ \S+ (?:00010000 \S+|\S+ 0002) \S+ +\d+ (/.*)$", re.MULTILINE)
"""A line of /proc/net/unix for a socket with a path, which accepts connections or datagrams."""


FROM_HOME = (
    ".ssh", ".gnupg", ".aws", ".azure", ".oci", ".kube", ".docker", ".password-store", ".pki", ".mozilla", ".claude",
    ".claude.json", ".codex", ".gemini", ".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".my.cnf",
    ".vault-token", ".s3cfg", ".boto", ".databrickscfg", ".Xauthority", ".bash_history", ".zsh_history",
    ".terraform.d/credentials.tfrc.json", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials",
    ".m2/settings.xml", ".gradle/gradle.properties", ".modal.toml", ".cache/huggingface/token",
    ".cache/huggingface/stored_tokens", ".local/share/keyrings", ".local/share/kwalletd", ".local/share/runtime",
    "/etc/shadow", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private",
)  # fmt: skip
FROM_CONFIG = (
    "gcloud", "gh", "hub", "glab-cli", "git/credentials", "op", "rclone", "doctl", "sops", "containers/auth.json",
    "github-copilot", "google-chrome", "chromium", "BraveSoftware", "mini-swe-agent", "runtime",
)  # fmt: skip


class Mounts:
    """The mounts for the disk as it is at one moment. `changed` says when they no longer hold."""

    def __init__(self, site: Site, private: str, source: str, read_only: Sequence[str]) -> None:
        self.workspace = workspace = site.config.environment.cwd
        self._scratch = bool(source)
        self._names: dict[str, str | None] = {}
        self._pinned: set[str] = set()
        """The folders on the way to what is protected. Renaming one would take its mount along."""
        self._seen: dict[str, object] = {}
        ours = [os.path.realpath(folder) for folder in (private, site.home, folders.home())]
        self._finder = MarkerFinder(workspace, ours)
        markers = [] if source else self._finder.markers()
        self._protected, self._made = set(markers), set[str]()

        self._mounts = {"/run": ["--tmpfs"], "/tmp": ["--bind", f"{private}/tmp"]}
        for folder in "/var/tmp", tempfile.gettempdir(), site.environ.get("XDG_RUNTIME_DIR", ""):
            if os.path.isdir(folder) and self._shows(real := os.path.realpath(folder)) and not self._holds(real):
                self._mounts[real] = ["--tmpfs"]
        self._mounts[workspace] = ["--bind", source or workspace]
        self._record(source or workspace)
        self._show_programs(site)
        for path in filter(os.path.exists, (os.path.join(workspace, path) for path in read_only)):
            self._mounts[os.path.normpath(path)] = ["--ro-bind", path]
        if not source:
            self._protect_workspace(markers)
        self._hide_secrets([*credentials(site.environ), private, site.home, folders.home()])
        self._sockets: set[str] = set()
        for path in self.new_sockets():
            self._hide(path)
        self.baseline = Baseline(
            workspace, ours, str(site.home / "refused"), self._names, sorted(self._pinned), markers
        )

    def arguments(self) -> list[str]:
        """Returns bubblewrap's mount arguments.

        A mount comes after those that hold it, and what is hidden is made read-only last.
        """
        mounts = dict(self._mounts)
        for path in self._mounts:  # Commands can change /tmp, so the way to a mount in it must be a mount too.
            if path.startswith("/tmp/") and self.workspace != "/tmp":
                mounts.setdefault("/".join(path.split("/")[:3]), ["--tmpfs"])
        arguments = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        for path, how in sorted(mounts.items(), key=lambda mount: mount[0].count("/")):
            arguments += [*how, path]
            if path == self.workspace and (pinned := sorted(self._pinned - {path})):
                # A mount point cannot be renamed even once it is covered, and covered, it is no border for `mv`.
                arguments += [word for folder in [*pinned, path] for word in ("--bind", folder, folder)]
        hidden = [path for path, how in mounts.items() if how == ["--tmpfs"] and path not in ("/run", "/var/tmp")]
        return arguments + [word for path in hidden for word in ("--remount-ro", path)]

    def changed(self) -> str:
        """Returns a protected or hidden path that has changed, or an empty string.

        The kernel drops a mount when its file is replaced from outside.
        """
        names = (path for path, link in self._names.items() if link_at(path) != link)
        replaced = (path for path, was in self._seen.items() if self._identity(path) != was)
        replaced = (path for path in replaced if self._inside(path) or os.path.exists(path))
        return next(names, "") or next(replaced, "")

    def new_marker(self, busy: bool) -> str:
        """Returns a new marker: one of the user's to protect, or one of a command's to quarantine."""
        if self._scratch:
            return ""
        markers = set(self._finder.markers()) - self._protected
        if busy:  # a command may make a harmless repository, and delete it again
            self._made = markers
        return next((marker for marker in markers if marker not in self._made or not is_harmless(marker)), "")

    def new_sockets(self) -> list[str]:
        """Returns the host's listening sockets that the sandbox could reach, and that are new since the last call."""
        with open("/proc/net/unix", "rb") as table:
            listed = set(map(os.fsdecode, LISTENING.findall(table.read())))
        new, self._sockets = listed - self._sockets, listed
        return [path for path in map(os.path.realpath, new) if self._shows(path) and os.path.exists(path)]

    def _show_programs(self, site: Site) -> None:
        """Makes Python and the folders on `PATH` visible, even under /tmp or /run.

        In the workspace they are read-only, since they run outside too.
        """
        path = f"{site.environ.get('PATH', '')}:{site.variables.get('PATH', '')}".split(":")
        for folder in sys.base_prefix, sys.prefix, *path:
            if os.path.isabs(folder) and os.path.isdir(folder):
                self._show(folder)
        ours = [folder for name in PACKAGES for folder in getattr(sys.modules.get(name), "__path__", ())]
        for folder in sys.base_prefix, sys.prefix, *ours, *site.environ.get("PATH", "").split(":"):
            real = os.path.realpath(folder)
            if os.path.isabs(folder) and os.path.isdir(real) and real.startswith(f"{self.workspace}/"):
                self._protect(folder)

    def _protect_workspace(self, markers: list[str]) -> None:
        checkout = str(folders.down_to(self.workspace)[0])
        self._show(checkout)
        for name in PROTECTED:
            self._protect(f"{self.workspace}/{name}")
        for marker in dict.fromkeys([f"{checkout}/.git", f"{self.workspace}/.git", *markers]):
            folder, name = os.path.split(marker)
            if name == "HEAD":
                self._protect_git_folder(folder, needed=False)
            elif name == ".git" and os.path.exists(marker):
                self._protect_checkout(folder, needed=folder == checkout)
            else:
                self._protect(marker)

    def _protect_checkout(self, checkout: str, needed: bool) -> None:
        if not os.path.isdir(marker := f"{checkout}/.git"):
            self._protect(marker)
        for folder in repositories.git_folders(marker):
            self._protect_git_folder(folder, needed)
        for path in *(f"{checkout}/{name}" for name in PROTECTED), *repositories.protected_in(checkout):
            self._protect(path)

    def _protect_git_folder(self, folder: str, needed: bool) -> None:
        real = os.path.realpath(folder)
        if needed and os.path.isfile(f"{real}/HEAD"):
            self._show(real)
        if self._inside(real) and "/modules/" in real.removeprefix(self.workspace).partition("/.git")[2]:
            self._mounts[real] = ["--bind", real]  # `modules` is read-only, so that no submodule can be planted
        for name in repositories.IN_GIT_FOLDER:
            self._protect(f"{folder}/{name}")

    def _hide_secrets(self, paths: list[str | Path]) -> None:
        config = folders.user_config()
        for path in sorted([*paths, config, key_file()], key=lambda path: os.path.realpath(path).count("/")):
            self._hide(str(path))
        for preset in config.parent.glob("*.toml"):
            self._protect(str(preset))

    def _show(self, path: str) -> None:
        for place in os.path.realpath(path), os.path.normpath(path):
            if not self._shows(place) and place not in self._mounts and not self._inside(place):
                self._mounts[place] = ["--ro-bind", os.path.realpath(path)]

    def _protect(self, path: str) -> None:
        """Mounts a path in the workspace read-only."""
        if (real := self._follow(path)) and self._writable(real) and real != self.workspace and self._shows(real):
            self._mounts[real] = ["--ro-bind", real]
            self._record(real)

    def _hide(self, path: str) -> None:
        real = self._follow(path)
        if not self._shows(real or os.path.realpath(path)) or real == self.workspace:
            return
        self._record(path)
        if real:
            self._mounts[real] = ["--tmpfs"] if os.path.isdir(real) else ["--ro-bind", os.devnull]

    def _follow(self, path: str) -> str | None:
        """Returns where a path leads, if that exists, and records each step in the workspace as one to keep."""
        here, steps, links = "/", os.path.join(os.getcwd() if path[0] != "/" else "", path).split("/"), 0
        while steps and links < MAX_LINKS:
            parent, here = here, os.path.normpath(os.path.join(here, steps.pop(0)))
            link = link_at(here)
            if self._writable(parent) and os.path.dirname(here) == parent:
                self._pinned.add(parent)
                if link != "":
                    self._names[here] = link
            if link is None:
                return None
            if link:
                here, steps, links = "/" if link[0] == "/" else parent, link.split("/") + steps, links + 1
        return here if os.path.exists(here) and not steps else None

    def _record(self, path: str) -> None:
        self._seen[path] = self._identity(path)

    def _identity(self, path: str) -> object:
        """Returns a value that changes when the file is replaced.

        A file that is replaced twice may get its old inode back, so in the workspace its time counts too.
        """
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status.st_ino, stat.S_ISREG(status.st_mode) and self._inside(path) and status.st_ctime_ns

    def _shows(self, path: str) -> bool:
        """Returns whether the mounts so far let this machine's file at this path be seen."""
        while path not in self._mounts and path != "/":
            path = os.path.dirname(path)
        return path == "/" or self._mounts[path][1:] == [path]

    def _inside(self, path: str) -> bool:
        return within(path, self.workspace)

    def _writable(self, path: str) -> bool:
        return self._inside(path) and not self._scratch

    def _holds(self, folder: str) -> bool:
        """Returns whether a temp folder must stay visible, since it holds the home folder or is in the workspace."""
        return self._inside(folder) or Path.home().is_relative_to(folder) or folder == "/"


def credentials(environ: dict[str, str]) -> list[str]:
    """Returns the paths of the well-known credential files, which the sandbox hides."""
    home = os.path.expanduser("~")
    configs = {f"{home}/.config", environ.get("XDG_CONFIG_HOME") or f"{home}/.config"}
    paths = [os.path.join(home, name) for name in FROM_HOME]
    return paths + [os.path.join(folder, name) for folder in configs for name in FROM_CONFIG]
