"""JSON merge patches (RFC 7386): how a change of settings is logged."""

from typing import Any

import msgspec

from runtime.schemas.config import Setup

Tree = dict[str, Any]


def merge(tree: Tree, patch: Tree) -> Tree:
    """Returns the tree with the patch applied."""
    merged = dict(tree)
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            below = merged.get(key)
            merged[key] = merge(below if isinstance(below, dict) else {}, value)
        else:
            merged[key] = value
    return merged


def difference(old: Tree, new: Tree) -> Tree:
    """Returns the patch that turns `old` into `new`."""
    patch: Tree = dict.fromkeys(key for key in old if key not in new)
    for key, value in new.items():
        if key not in old or old[key] != value:
            nested = isinstance(value, dict) and isinstance(old.get(key), dict)
            patch[key] = difference(old[key], value) if nested else value
    return patch


def tree(value: object) -> Tree:
    """Returns a struct as it reads back from JSON."""
    return msgspec.json.decode(msgspec.json.encode(value), type=Tree)


def patched(setup: Setup, patch: Tree) -> Setup:
    """Returns the setup with the patch applied."""
    return msgspec.convert(merge(tree(setup), patch), Setup) if patch else setup


def too_deep(value: object, levels: int) -> bool:
    """Whether a value is nested more than so many levels. One that is not is safe to walk by recursion."""
    level = [value]
    for _ in range(levels):
        nested = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        if not (level := [child for children in nested for child in children]):
            return False
    return True
