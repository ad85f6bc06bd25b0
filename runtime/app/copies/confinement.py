"""Sets an attempt apart: its own copy of the workspace, and the settings that keep it there."""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from runtime.adapters.copies import Copy
from runtime.adapters.environments.sandbox import bubblewrap
from runtime.adapters.environments.scripts.quarantine import named_in
from runtime.adapters.file_trees import is_within
from runtime.adapters.snapshots.project import CACHES
from runtime.adapters.snapshots.snapshot import REPOSITORY
from runtime.app.config.layers import Tree
from runtime.app.environments import ON_THIS_MACHINE, works_inside_image
from runtime.app.relocation import copy_path, is_installation, redirected_settings
from runtime.errors import InputError
from runtime.schemas.config import Config

MOST_COPIED_FILES, MOST_COPIED_BYTES = 1000, 50 << 20
"""An ignored folder up to this size is copied. Under an overlay it could not be deleted, as `rm -r dist` would."""
UNNAMED = '{% set workspace = "a copy of the project, whose path you are told below" %}{% set cwd = workspace %}'
"""Put before a template, it keeps the copy's path out of the part of the prompt that the attempts share."""


def is_sandboxed(config: Config, unconfined: bool) -> bool:
    """Returns whether attempts run in the sandbox, or raises `InputError` if they cannot run under these settings."""
    settings, mode = config.environment, config.agent.mode
    if mode in ("plan", "human"):
        raise InputError(f"Attempts change files by themselves, which --mode {mode} rules out. Choose another mode.")
    if works_inside_image(config):
        raise InputError("--best-of copies files on this machine, and this run works inside its image.")
    if not config.snapshots.enabled:
        raise InputError("--best-of compares the attempts by their snapshots. Leave snapshots.enabled on.")
    why = "Its environment is not the sandbox."
    if settings.environment_class in ON_THIS_MACHINE and not unconfined:
        why = bubblewrap.problem(settings.options.get("executable", "bwrap"))
    if why and mode not in ("edits", "yolo"):
        raise InputError(
            f"Nobody is there to approve an attempt's commands, so they run in a sandbox. {why} Or do without: --yolo"
            " lets them run any command, and --mode edits only the check and what your rules allow."
        )
    return not why


def confined_settings(config: Config, copy: Copy) -> Tree:
    """Returns the settings with which a fork works in its copy, with nobody to ask."""
    agent, environment = config.agent, {"cwd": copy.folder}
    if copy.mounted_at_origin:
        return {
            "agent": {"mode": "yolo" if agent.mode == "yolo" else "auto"},
            "environment": environment | {"environment_class": "bubblewrap"},
            "sandbox": {"ask_hosts": False},
        }
    templates = {"system_template": agent.system_template, "instance_template": agent.instance_template}
    unnamed = {key: UNNAMED + template for key, template in templates.items()}
    there = redirected_settings(config, copy)
    return {"agent": there["agent"] | unnamed, "policy": there["policy"], "environment": environment}


def fill(copy: Copy, skipped: Mapping[str, str], executable: str = "bwrap") -> Copy:
    """Copies the origin's present files, and returns the record. `skipped` is what its snapshots leave out.

    In the sandbox, installed packages, git's objects and other large ignored folders are overlays, and cost nothing.
    """
    repositories = [path.rstrip("/") for path, why in skipped.items() if why == REPOSITORY]
    objects = [name for path in repositories for name in _object_stores(copy, path)]
    if copy.mounted_at_origin:
        ignored = [path[:-1] for path, why in skipped.items() if path.endswith("/") and why != REPOSITORY]
        copy = _with_overlays(copy, [*objects, *(name for name in ignored if _is_bulky(copy, name))], executable)
    shared = copy.overlays if copy.mounted_at_origin else objects
    copy_path(copy, "", but=[*shared, *(f"{path}/worktrees" for path in repositories)])
    for name in shared:
        Path(copy.folder, name).mkdir()
    if not copy.mounted_at_origin:
        _separate_git(copy, repositories, objects)
    return copy


def _separate_git(copy: Copy, repositories: list[str], objects: list[str]) -> None:
    """Has git in a copy read the origin's objects, and write nothing in any repository but its own."""
    for name in objects:
        Path(copy.folder, name, "info").mkdir()
        Path(copy.folder, name, "info", "alternates").write_bytes(os.fsencode(f"{copy.origin}/{name}\n"))
    for marker in (Path(copy.folder, path) for path in repositories):
        leads_to = os.path.realpath(named_in(str(marker)) if marker.is_file() else marker)
        if not Path(leads_to).is_relative_to(copy.folder):
            marker.unlink(missing_ok=True)


def _object_stores(copy: Copy, repository: str) -> Iterator[str]:
    """Yields the folders in which a `.git` keeps the content of its history, and that of its submodules."""
    if os.path.islink(top := f"{copy.origin}/{repository}"):
        return
    for folder, inside, files in os.walk(top):
        if "HEAD" in files and "objects" in inside:
            if not os.path.islink(f"{folder}/objects"):
                yield os.path.relpath(f"{folder}/objects", copy.origin)
            inside[:] = [name for name in inside if name == "modules"]


def _is_bulky(copy: Copy, name: str) -> bool:
    """Returns whether an ignored folder is better shown through an overlay than copied."""
    folder = Path(copy.origin, name)
    if folder.name in CACHES or copy.place.is_relative_to(folder) or not os.access(folder, os.R_OK | os.X_OK):
        return False
    return is_installation(folder) or not is_within(folder, MOST_COPIED_FILES, MOST_COPIED_BYTES)


def _with_overlays(copy: Copy, names: list[str], executable: str) -> Copy:
    """Returns the record with these overlays, or with none if the machine cannot mount them."""
    layered = replace(copy, overlays=tuple(names))
    for name in names:
        for part in "upper", "work":
            (layered.layer(name) / part).mkdir(parents=True)
        shutil.copymode(f"{copy.origin}/{name}", layered.layer(name) / "upper")
    return layered if names and bubblewrap.can_overlay(layered, executable) else copy
