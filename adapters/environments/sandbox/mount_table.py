"""A table of bubblewrap's mounts, with the ways to show, protect and hide a path. `mounts` decides which get what."""

import os
import stat
from contextlib import suppress

from runtime.adapters.copies import Copy
from runtime.adapters.environments.scripts.quarantine import link_at
from runtime.core.policies.paths import within

MAX_LINKS = 40
EMPTY, WRITABLE, LOCKED = ["--tmpfs"], ["--perms", "0755", "--tmpfs"], ["--perms", "0000", "--tmpfs"]
"""Folders that start empty: one that stays so, one that commands may fill, and one that they cannot open."""


class MountTable:
    """The mounts over a read-only view of this machine, and what must stay as it is for them to hold."""

    def __init__(self, workspace: str, private: str, scratch: bool, stand_in: Copy | None = None) -> None:
        self.workspace, self._private, self._scratch = workspace, private, scratch
        self._stand_in = stand_in
        """The copy that the workspace is, if commands see it at its origin's path. The table keeps the real paths."""
        self._mounts = {"/run": WRITABLE, "/tmp": ["--bind", f"{private}/tmp"]}
        self._roots = [workspace]
        """The folders of this machine that may be written: the workspace, and its git folder if that is elsewhere."""
        self._links: dict[str, str] = {}
        """The links on the way to what is shown. Those in a hidden folder are made again."""
        self._names: dict[str, str | None] = {}
        self._pinned: set[str] = set()
        """The folders on the way to what is protected. Renaming one would take its mount along."""
        self._seen: dict[str, object] = {}

    def arguments(self) -> list[str]:
        """Returns bubblewrap's mount arguments.

        A mount comes after those that hold it, and what is hidden is made read-only last.
        """
        links = {path: ["--symlink", target] for path, target in self._links.items() if self._is_blank(path)}
        mounts = self._at_origin(links | self._mounts, self._stand_in) if self._stand_in else links | self._mounts
        roots = {self._inner(root): root for root in self._roots}
        for path in list(mounts):  # Commands can change /tmp, so the way to a mount in it must be a mount too.
            if path.startswith("/tmp/") and self._inner(self.workspace) != "/tmp":
                mounts.setdefault("/".join(path.split("/")[:3]), EMPTY)
            if path in links and os.path.dirname(path) == "/tmp":
                with suppress(OSError):
                    os.unlink(self._private + path)  # an earlier sandbox made it
        arguments = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        for path, how in sorted(mounts.items(), key=lambda mount: mount[0].count("/")):
            arguments += [*how, path]
            if (root := roots.get(path)) and (pinned := sorted(f for f in self._pinned - {root} if within(f, root))):
                # A mount point cannot be renamed even once it is covered, and covered, it is no border for `mv`.
                arguments += [word for folder in [*pinned, root] for word in ("--bind", folder, self._inner(folder))]
        empty = [path for path, how in mounts.items() if how in (EMPTY, LOCKED)]
        return arguments + [word for path in empty for word in ("--remount-ro", path)]

    def _inner(self, path: str) -> str:
        """Returns the path at which commands see one of this machine's."""
        return self._stand_in.at_origin(path) if self._stand_in else path

    def _at_origin(self, mounts: dict[str, list[str]], copy: Copy) -> dict[str, list[str]]:
        """Moves a copy's mounts to its origin's path, and leaves a link there from its own.

        Of the mounts in the origin, only those stay that hide something which the copy has too.
        """

        def stays(path: str, how: list[str]) -> bool:
            if within(path, copy.folder) or not within(path, copy.origin):
                return True
            name = os.path.relpath(path, copy.origin)
            is_there = os.path.lexists(f"{copy.folder}/{name}") or any(within(name, top) for top in copy.overlays)
            return is_there and how[0] != "--symlink" and how[1:] != [path]

        link = {} if within(copy.folder, copy.origin) else {copy.folder: ["--symlink", copy.origin]}
        return {copy.at_origin(path): how for path, how in mounts.items() if stays(path, how)} | link

    @property
    def has_overlays(self) -> bool:
        """Whether any mount is an overlay, which needs bubblewrap 0.11 and a file system that allows it."""
        return any("--overlay" in how for how in self._mounts.values())

    def changed(self) -> str:
        """Returns a protected or hidden path that has changed, or an empty string.

        The kernel drops a mount when its file is replaced from outside.
        """
        names = (path for path, link in self._names.items() if link_at(path) != link)
        replaced = (path for path, was in self._seen.items() if self._identity(path) != was)
        replaced = (path for path in replaced if self._in_roots(path) or os.path.exists(path))
        return next(names, "") or next(replaced, "")

    def _show(self, *paths: str) -> None:
        """Mounts what each path leads to read-only, if it is hidden."""
        for path in filter(os.path.exists, paths):
            real = self._follow(path, self._links)
            if real and not self._shows(real) and real not in self._mounts and not self._inside(real):
                self._mounts[real] = ["--ro-bind", real]

    def _protect(self, path: str) -> None:
        """Mounts a path in the workspace read-only."""
        if (real := self._follow(path)) and self._writable(real) and real not in self._roots and self._shows(real):
            self._mounts[real] = ["--ro-bind", real]
            self._record(real)

    def _hide(self, path: str) -> None:
        real = self._follow(path)
        if not self._shows(real or os.path.realpath(path)) or real == self.workspace:
            return
        self._record(path)
        if real:
            self._mounts[real] = EMPTY if os.path.isdir(real) else ["--ro-bind", os.devnull]

    def _follow(self, path: str, passed: dict[str, str] | None = None) -> str | None:
        """Returns where a path leads, if that exists, and records each step in the workspace as one to keep.

        The links on the way are added to `passed`.
        """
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
            if link and passed is not None:
                passed[here] = link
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
        return status.st_ino, stat.S_ISREG(status.st_mode) and self._in_roots(path) and status.st_ctime_ns

    def _shows(self, path: str) -> bool:
        """Returns whether the mounts so far let this machine's file at this path be seen."""
        place = self._mount_of(path)
        return place == "/" or self._mounts[place][1:] == [place]

    def _is_blank(self, path: str) -> bool:
        """Returns whether the path lies in a folder that starts empty, so that something can be put there."""
        place = self._mount_of(path)
        return place != path and (place == "/tmp" != self.workspace or self._mounts.get(place) in (EMPTY, WRITABLE))

    def _mount_of(self, path: str) -> str:
        while path not in self._mounts and path != "/":
            path = path.rpartition("/")[0] or "/"
        return path

    def _inside(self, path: str) -> bool:
        return within(path, self.workspace)

    def _writable(self, path: str) -> bool:
        return self._in_roots(path) and not self._scratch

    def _in_roots(self, path: str) -> bool:
        return any(within(path, root) for root in self._roots)
