"""Reads the settings that a project keeps for Claude Code as layers."""

import re
from typing import Any

import msgspec

from runtime.adapters.mcp.servers import misfit
from runtime.app.config.layers import Layer, Tree
from runtime.app.config.sources import from_json
from runtime.schemas.config import McpConfig

HTTP = "http", "streamable-http", "streamable_http", "streamableHttp"
SERVER_KEYS = "command", "args", "env", "cwd", "url", "headers"
OAUTH_KEYS = {"clientId": "client_id", "clientSecret": "client_secret", "callbackPort": "callback_port"}


def from_settings(source: str, text: str) -> Layer:
    """Parses the hooks of `.claude/settings.json`. No other change to the file needs trust again."""
    settings = from_json(source, text).values
    hooks = None if settings.get("disableAllHooks") is True else settings.get("hooks")
    return Layer(source, {"hooks": hooks} if hooks else {})


def from_mcp_json(source: str, text: str) -> Layer:
    """Parses `.mcp.json`. A server that cannot be used costs only itself."""
    document = from_json(source, text).values
    listed = document.get("mcpServers", document.get("servers", document))
    if not isinstance(listed, dict):
        return Layer(source, {}, skipped=("Its mcpServers should be an object, with a key for each server.",))
    servers, skipped = {}, []
    for name, entry in listed.items():
        try:
            if name != "$schema":
                servers[re.sub(r"[^\w-]", "_", name) or "_"] = _server(entry)
        except ValueError as error:
            skipped.append(f"The server {name} is left out: {str(error).rstrip('.')}.")
    return Layer(source, {"mcp": servers} if servers else {}, skipped=tuple(skipped))


def _server(entry: Any) -> Tree:
    """Returns a server's settings in our terms, or raises `ValueError`."""
    if not isinstance(entry, dict):
        raise ValueError("it should be an object")
    if (kind := entry.get("type")) not in (None, "stdio", "sse", *HTTP):
        raise ValueError(f"its type is {kind!r}, and only stdio, http and sse are supported")
    if "headersHelper" in entry:
        raise ValueError("headersHelper is not supported")
    server = {key: _as_text(entry[key]) for key in SERVER_KEYS if entry.get(key)}
    if "url" in server:  # Claude Code ignores these there
        server = {key: value for key, value in server.items() if key not in ("args", "env")}
    if kind == "sse":
        server["sse"] = True
    if entry.get("disabled") is True or entry.get("enabled") is False:
        server["enabled"] = False
    if isinstance(oauth := entry.get("oauth"), dict):
        own = {ours: oauth[theirs] for theirs, ours in OAUTH_KEYS.items() if theirs in oauth}
        if scopes := oauth.get("scopes"):
            own["scopes"] = scopes.split() if isinstance(scopes, str) else scopes
        server["oauth"] = own
    try:
        problem = misfit(msgspec.convert(server, McpConfig))
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("`$.", "`")) from None
    if problem:
        raise ValueError(f"it {problem}")
    return server


def _as_text(value: Any) -> Any:
    """Turns the numbers and booleans among a server's arguments and variables into text."""

    def text(item: Any) -> Any:
        return msgspec.json.encode(item).decode() if isinstance(item, int | float) else item

    if isinstance(value, dict):
        return {name: text(item) for name, item in value.items()}
    return list(map(text, value)) if isinstance(value, list) else value
