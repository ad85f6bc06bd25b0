"""Copies a checkout's files, and points its packages and settings at the copy."""

import os
import shlex
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path

from runtime.adapters.copies import Copy, moved
from runtime.adapters.environments.relocation import link_target, relocate, rewritten
from runtime.adapters.file_trees import Chooser, copy_tree
from runtime.adapters.snapshots.project import CACHES, INSTALLED
from runtime.app.config.layers import Tree
from runtime.core.policies.rules import words_of
from runtime.schemas.config import Config


def is_installation(folder: Path) -> bool:
    """Returns whether a folder holds installed packages."""
    return folder.name in INSTALLED or os.path.isfile(folder / "pyvenv.cfg")


def copy_path(copy: Copy, path: str, but: Collection[str] = ()) -> None:
    """Copies a file or a folder of the origin, but for caches, the paths in `but`, and what cannot be read."""
    left_out = {f"{copy.origin}/{name}" for name in but} | {str(copy.place.parents[1])}

    def chosen(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if name not in CACHES and f"{folder}/{name}" not in left_out]

    source, target, tolerated = Path(copy.origin, path), Path(copy.folder, path), (FileNotFoundError, PermissionError)
    if copy.mounted_at_origin:
        copy_tree(str(source), str(target), chosen, tolerated=tolerated)
    else:
        copy_relocated(copy, str(source), str(target), chosen, tolerated)


def copy_relocated(
    copy: Copy, source: str, target: str, chosen: Chooser, tolerated: tuple[type[OSError], ...] = ()
) -> None:
    """Copies as `copy_tree` does, and points the links, scripts and editable installs at the copy."""
    installations = []

    def noting(folder: str, names: list[str]) -> Iterable[str]:
        if "pyvenv.cfg" in names or (".bin" in names and folder.endswith("/node_modules")):
            installations.append(Path(moved(folder, source, target)))
        return chosen(folder, names)

    copy_tree(source, target, noting, partial(link_target, copy=copy), tolerated)
    for installation in installations:
        relocate(installation, copy)


def redirected_settings(config: Config, copy: Copy) -> Tree:
    """Returns the check for a copy, and more deny and ask rules: those that name the origin must hold there too."""

    def rules(kind: str) -> list[str]:
        pairs = ((words, [rewritten(word, copy) for word in words]) for words in map(words_of, getattr(policy, kind)))
        return [shlex.join(new) for old, new in pairs if list(old) != new]

    policy, check = config.policy, rewritten(config.agent.check, copy, shell=True)
    agent = {"check": check} if check != config.agent.check else {}
    return {"agent": agent, "policy": {"deny": rules("deny"), "ask": rules("ask")}}
