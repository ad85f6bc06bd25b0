"""Changes the user's config and key file, and keeps all else that they hold, comments included."""

import codecs
import os
import tomllib
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w
import tomlkit
from tomlkit.exceptions import TOMLKitError

from runtime.adapters import disk, folders
from runtime.adapters.secrets import keys
from runtime.adapters.secrets.settings import masked_settings
from runtime.app.config import sources
from runtime.app.config.check import checked
from runtime.app.config.layers import Layer
from runtime.errors import Failure, InputError

Key = tuple[str, ...]
Table = MutableMapping[str, Any]


def parse_key(dotted: str) -> Key:
    """Splits a dotted key as TOML does, so a part with a dot in it goes in quotes."""
    try:
        tree, key = tomllib.loads(f"{dotted} = 0"), list[str]()
    except tomllib.TOMLDecodeError:
        tree = {}
    if len(tree) != 1:
        raise InputError(f"{dotted!r} is not the name of a setting, such as agent.mode.")
    while isinstance(tree, dict):
        name, tree = tree.popitem()
        key.append(name)
    return tuple(key)


def put(settings: Mapping[Key, Any]) -> None:
    """Writes settings to the user's config, where None removes one. On `InputError`, nothing has changed."""

    def change(document: Table) -> None:
        for key, value in settings.items():
            if value is not None:
                _table(document, key[:-1])[key[-1]] = value
            elif _holds(document, key):
                del _table(document, key[:-1])[key[-1]]

    _edit(folders.user_config(), change)


def save_grants(workspace: str, grants: Sequence[str]) -> None:
    """Adds grants for one workspace to the user's config."""

    def change(document: Table) -> None:
        kept = _table(document, ("projects", workspace, "policy")).setdefault("grants", [])
        kept.extend([grant for grant in grants if grant not in kept])

    _edit(folders.user_config(), change)


def save_key(name: str, key: str) -> None:
    """Writes an API key to the user's key file."""
    path = keys.key_file()
    if path.exists():
        _edit(path, lambda document: document.update({name: key}), holds_keys=True)
    else:
        _write(path, tomli_w.dumps({name: key}).encode())


def _edit(path: Path, change: Callable[[Table], None], holds_keys: bool = False) -> None:
    real = Path(os.path.realpath(path))  # a link into a dotfiles repository stays a link
    old, text = (real.read_bytes(), disk.read_text(real)) if real.is_file() else (b"", "")
    try:
        document = tomlkit.parse(text)
        change(document)
        text = tomlkit.dumps(document)
    except (TOMLKitError, ValueError, AttributeError) as error:
        raise InputError(f"Cannot change {path}: {error}") from None
    layer = sources.from_toml(str(path), text)
    if not holds_keys:
        _check(layer)
    content = text.replace("\n", "\r\n" if b"\r\n" in old else "\n").encode()
    if old.startswith(codecs.BOM_UTF8):
        content = codecs.BOM_UTF8 + content
    private = holds_keys or not old or masked_settings(layer.values) != layer.values
    _write(real, content, None if private else real.stat().st_mode)


def _write(path: Path, content: bytes, mode: int | None = None) -> None:
    try:
        disk.write_private(path, content)
        if mode is not None:
            path.chmod(mode)
    except OSError as error:
        raise Failure(f"Cannot write {path}: {error.strerror}.") from None


def _table(document: Table, key: Key) -> Table:
    for name in key:
        if name not in document:
            document[name] = {}
        document = document[name]
        if not isinstance(document, MutableMapping):
            raise InputError(f"{name} is a value, so it has no settings under it.")
    return document


def _holds(tree: Any, key: Key) -> bool:
    return not key or (isinstance(tree, Mapping) and key[0] in tree and _holds(tree[key[0]], key[1:]))


def _check(file: Layer) -> None:
    try:
        user, projects = sources.without_projects(file)
        for own in {}, *projects.values():
            checked([sources.defaults(), user, Layer(user.source, own)])
    except InputError as error:
        raise InputError(f"{error} Nothing was changed.") from None
