"""The `${NAME}` references and the secrets in servers' settings."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from runtime.errors import Failure
from runtime.schemas.config import McpConfig

REFERENCE = re.compile(r"\$(\$?)\{(\w+)(?::-([^}]*))?\}")
MASK = "[masked:mcp]"
SECRET_NAME = (
    r"(?:token|secret|password|passwd|apikey|_pwd|(?<![a-z])(?:key|pass|pat|auth|authorization|credentials?|cookie))"
)
SCHEME = r"(?:(?:Bearer|Basic|Token) )?"
# These three are compiled on first use, since most runs have no server.
NAMED = rf"(?i){SECRET_NAME}$"
WITHIN = rf"""(?i){SECRET_NAME}["']?(?:=|: ?)["']?{SCHEME}([^\s&;"']+)|://[^/\s:@]*:([^/\s@]+)@"""
RANDOM = r"(?i)\d(?=[a-z0-9]*[a-z])[a-z0-9]{15}|[a-z](?=[a-z]*\d)[a-z0-9]{15}|(?:[0-9a-f]{4}-){4}"
WAY = "command", "args", "env", "cwd", "url", "headers", "sse", "oauth"
PATH = "/", "./", "../", "~"
SHORT_CHARS = 15


def expanded(server: McpConfig, variable: Callable[[str], str | None]) -> McpConfig:
    """Returns a server's settings with each reference replaced by its variable's value. It raises `Failure`."""

    def value(found: re.Match[str]) -> str:
        if found[1]:
            return found[0][1:]
        if found[3] is not None:
            return variable(found[2]) or found[3]
        if (text := variable(found[2])) is None:
            raise Failure(f"its settings need the variable {found[2]}, which is not set.")
        return text

    def expand(_: str, name: str, text: str) -> str:
        if MASK in text:
            raise Failure("its settings held a secret, which no log keeps. Give them again, in your config or with -c.")
        return REFERENCE.sub(value, text)

    return msgspec.convert(_mapped(msgspec.to_builtins(server), expand), McpConfig)


def concealed(servers: Any) -> Any:
    """Returns the `mcp` table as it is logged and shown. Any header, or long value of a variable, may be a secret."""

    def conceal(table: str, name: str, text: str) -> str:
        doubtful = table == "headers" or (table == "env" and len(text) > SHORT_CHARS and not text.startswith(PATH))
        if doubtful and text and not REFERENCE.search(text):
            return MASK
        found = sorted(_secrets(name, text), key=len, reverse=True)
        return re.sub("|".join(map(re.escape, found)), MASK, text) if found else text

    return {name: _mapped(server, conceal) for name, server in servers.items()}


def revealed(logged: dict[str, Any], today: Any) -> dict[str, Any]:
    """Returns the logged `mcp` table, with its masked servers taken from today's settings.

    A server with a secret is reached wholly as today's settings say, so no secret goes to an address of the past. If
    they no longer name it, the masks stay, and only that server fails.
    """

    def reveal(server: dict[str, Any], now: Any) -> dict[str, Any]:
        if not (MASK in str(server) and isinstance(now, dict) and (now.get("command") or now.get("url"))):
            return server
        return {key: now[key] for key in WAY if key in now} | {key: server[key] for key in server if key not in WAY}

    return {name: reveal(server, isinstance(today, dict) and today.get(name)) for name, server in logged.items()}


def secrets(servers: Mapping[str, McpConfig], variables: Mapping[str, str]) -> list[tuple[str, str]]:
    """Returns the values that must be masked wherever they turn up, each with a label."""
    found: list[tuple[str, str]] = []

    def collect(_: str, name: str, text: str) -> str:
        found.extend((name.lstrip("-") or "mcp", secret) for secret in _secrets(name, text))
        for _, variable, _default in REFERENCE.findall(text):
            value = variables.get(variable, "").strip()
            found.extend((variable, secret) for secret in _secrets(name if re.search(NAMED, name) else variable, value))
        return text

    for server in servers.values():
        _mapped(msgspec.to_builtins(server), collect)
    return found


def _secrets(name: str, text: str) -> Iterator[str]:
    """Returns the secrets in a value: those that a name gives away, and words that look random."""
    if re.search(NAMED, name) and not REFERENCE.search(text):
        found = [re.sub(f"^{SCHEME}", "", text)]
    else:
        found = [named or password for named, password in re.findall(WITHIN, text)]
        words = () if text.startswith(PATH) else re.findall(r"[\w+-]+", REFERENCE.sub(" ", text))
        found += [word for word in words if re.search(RANDOM, word)]
    for _, variable, default in REFERENCE.findall(text):
        found += _secrets(name if re.search(NAMED, name) else variable, default) if default else ()
    return (secret for secret in found if secret and "${" not in secret and MASK not in secret)


def _mapped(server: Any, change: Callable[[str, str, str], str]) -> Any:
    """Returns a server's settings with `change` applied to each text.

    `change` gets each text's table, its name and itself. The name of an argument is the option before it.
    """

    def one(table: str, name: str, value: Any) -> Any:
        return change(table, name, value) if isinstance(value, str) else value

    if not isinstance(server, dict):
        return server
    changed = dict(server)
    for key, value in server.items():
        if isinstance(value, dict):
            changed[key] = {name: one(key, name, text) for name, text in value.items()}
        elif key == "args" and isinstance(value, list | tuple):
            options = [before if re.fullmatch(r"--?[\w-]+", str(before)) else "" for before in ["", *value]]
            changed[key] = [one(key, str(option), text) for option, text in zip(options, value, strict=False)]
        elif key in ("url", "command", "cwd"):
            changed[key] = one(key, "", value)
    return changed
