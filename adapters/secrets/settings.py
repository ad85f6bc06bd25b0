"""The secrets in settings: which they are, how a log holds them, and how a resumed run gets them back."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from runtime.adapters.secrets import servers as mcp
from runtime.errors import InputError

MASK = re.compile(r"\[masked:[\w.-]+\]")
SECRET_SETTING = re.compile(r"(?i)(^|[_-])(api_?key|key|token|secret|password|authorization|credentials?|cookie)$")
SCRIPT = "outputs"
"""The scripted model's replies are no settings, whatever their arguments are called."""
URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")


@lru_cache(maxsize=1024)
def _is_secret(setting: str) -> bool:
    return bool(SECRET_SETTING.search(setting))


def mask_for(name: str) -> str:
    """Returns the text that replaces the secret of this name."""
    return "[masked:{}]".format(re.sub(r"[^\w.-]", "_", name))


def masked_settings(tree: Any, name: str = "") -> Any:
    """Returns settings as they are logged and shown: with a mask for each secret, however short."""
    if name == "mcp" and isinstance(tree, dict) and all(isinstance(server, dict) for server in tree.values()):
        return mcp.concealed(tree)
    if isinstance(tree, dict):
        return {key: masked_settings(value, key) for key, value in tree.items()}
    if isinstance(tree, list | tuple) and name != SCRIPT:
        return [masked_settings(item, name) for item in tree]
    if not isinstance(tree, str):
        return tree
    if tree and _is_secret(name):
        return mask_for(name)
    return URL_PASSWORD.sub(lambda found: found[0].replace(f":{found[1]}@", ":[masked:password]@"), tree)


def unmasked_settings(logged: Any, today: Any, path: str = "") -> Any:
    """Returns logged settings, with each masked value taken from today's."""
    if path == ".mcp":
        return mcp.revealed(logged, today)
    if isinstance(logged, dict):
        today = today if isinstance(today, dict) else {}
        return {key: unmasked_settings(value, today.get(key), f"{path}.{key}") for key, value in logged.items()}
    if isinstance(logged, list | tuple) and not path.endswith(f".{SCRIPT}"):
        items = dict(enumerate(today if isinstance(today, list | tuple) else ()))
        return [unmasked_settings(item, items.get(at), f"{path}[{at}]") for at, item in enumerate(logged)]
    if not (isinstance(logged, str) and MASK.search(logged)) or path.endswith(("_template", ".prompt")):
        return logged
    if not isinstance(today, str) or not today:
        raise InputError(f"{path[1:]} held a secret, which no log keeps. Give it again, in your config or with -c.")
    return today


def secrets_in(tree: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yields each secret in the settings, with the name of its setting."""
    if isinstance(tree, dict):
        for key, value in tree.items():
            yield from secrets_in(value, key)
    elif isinstance(tree, list | tuple) and name != SCRIPT:
        for item in tree:
            yield from secrets_in(item, name)
    elif isinstance(tree, str) and _is_secret(name):
        yield name, tree.removeprefix("Bearer ")
    elif isinstance(tree, str) and "://" in tree:
        yield from (("password", password) for password in URL_PASSWORD.findall(tree))
