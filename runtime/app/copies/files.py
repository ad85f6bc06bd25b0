"""Copies a checkout's files, and points its packages and settings at the copy."""

import os
import shlex
from collections.abc import Collection
from functools import partial
from pathlib import Path

from runtime.adapters.copies import Copy, moved
from runtime.adapters.environments.relocation import link_target, relocate, rewritten
from runtime.adapters.file_trees import copy_tree
from runtime.adapters.snapshots.project import CACHES, INSTALLED
from runtime.app.config.layers import Tree
from runtime.core.policies.rules import words_of
from runtime.schemas.config import Config


def is_installation(folder: Path) -> bool:
    """Returns whether a folder holds installed packages."""
    return folder.name in INSTALLED or os.path.isfile(folder / "pyvenv.cfg")


def copy_path(copy: Copy, path: str, but: Collection[str] = ()) -> None:
    """Copies a file or a folder of the origin with its modes and times, but for caches and the paths in `but`.

    Unless the copy is mounted at the origin's path, what led to the origin then leads to the copy.
    """
    source, target = Path(copy.origin, path), Path(copy.folder, path)
    left_out, installations = {f"{copy.origin}/{name}" for name in but} | {str(copy.place.parents[1])}, list[Path]()

    def chosen(folder: str, names: list[str]) -> list[str]:
        if "pyvenv.cfg" in names or (".bin" in names and folder.endswith("/node_modules")):
            installations.append(Path(moved(folder, copy.origin, copy.folder)))
        return [name for name in names if name not in CACHES and f"{folder}/{name}" not in left_out]

    link = os.readlink if copy.mounted_at_origin else partial(link_target, copy=copy)
    copy_tree(str(source), str(target), chosen, link, tolerated=(FileNotFoundError, PermissionError))
    for installation in () if copy.mounted_at_origin else installations:
        relocate(installation, copy)


def redirected_settings(config: Config, copy: Copy) -> Tree:
    """Returns the check for a copy, and more deny and ask rules: those that name the origin must hold there too."""

    def rules(kind: str) -> list[str]:
        pairs = ((words, [rewritten(word, copy) for word in words]) for words in map(words_of, getattr(policy, kind)))
        return [shlex.join(new) for old, new in pairs if list(old) != new]

    policy, check = config.policy, rewritten(config.agent.check, copy, shell=True)
    agent = {"check": check} if check != config.agent.check else {}
    return {"agent": agent, "policy": {"deny": rules("deny"), "ask": rules("ask")}}
