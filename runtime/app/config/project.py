"""Turns a project's files into layers, and records what became of each."""

import os
from collections.abc import Sequence
from pathlib import Path

from runtime.adapters import folders
from runtime.app.config import claude_rules, hooks, trust
from runtime.app.config.check import checked
from runtime.app.config.layers import Layer, merged
from runtime.errors import InputError
from runtime.schemas.config import InventoryItem


def project_layers(workspace: str, below: Sequence[Layer]) -> tuple[list[Layer], list[InventoryItem]]:
    """Returns what the project may set over `below`, and an item for each of its files that sets anything."""
    layers, inventory = _claude_rules(workspace)
    for path in trust.project_files(workspace):
        try:
            asked, unusable = _read(path)
        except InputError as error:
            if path.name == trust.OWN:  # it may hold deny rules, which no run should go without
                raise
            _record(inventory, path, [f"{error} It is left out."])
            continue
        layer, ignored = trust.permitted(asked, merged([*below, *layers]))
        layers.append(trust.with_trusted_scripts(path, layer))
        if asked.values or asked.skipped:
            _record(inventory, path, [*_untrusted(path, ignored), *(f"{path}: {why}" for why in asked.skipped)])
        for why in unusable:
            inventory.append(InventoryItem("hook", path.name, str(path), f"A hook of {path} is left out. {why}"))
    return layers, inventory


def _claude_rules(workspace: str) -> tuple[list[Layer], list[InventoryItem]]:
    """Returns the deny and ask rules of Claude Code's settings: the user's, and each folder's on the way down."""
    files = {folders.claude_home() / "settings.json": ""}
    for folder in folders.down_to(workspace):
        below = "/".join(Path(workspace).relative_to(folder).parts)
        files |= {folder / name: below for name in trust.CLAUDE_SETTINGS}
    layers, inventory = list[Layer](), list[InventoryItem]()
    for path in filter(os.path.isfile, files):
        try:
            layers.append(layer := claude_rules.read(path, files[path]))
        except InputError as error:
            _record(inventory, path, [f"{error} It is left out.", claude_rules.UNREAD])
            continue
        if layer.values or layer.skipped:
            _record(inventory, path, [f"{path}: {why}" for why in layer.skipped])
    return layers, inventory


def _record(inventory: list[InventoryItem], path: Path, problems: list[str]) -> None:
    """Adds a file to the inventory, or adds to its problems."""
    for old in [item for item in inventory if item.source == str(path)]:
        inventory.remove(old)
        problems = [old.problem, *problems]
    lines = dict.fromkeys(line for problem in problems for line in problem.splitlines())
    inventory.append(InventoryItem("settings", path.name, str(path), "\n".join(lines)))


def without_redefined_servers(layer: Layer, others: Sequence[Layer]) -> Layer:
    """Takes out of `.mcp.json` each server that another layer defines too.

    If the two were merged, the headers of one could go to the address of the other.
    """
    if not layer.source.endswith(trust.MCP_JSON) or "mcp" not in layer.values:
        return layer
    servers = layer.values["mcp"]
    kept = {name: own for name, own in servers.items() if not any(_redefines(other, name, layer) for other in others)}
    return layer._replace(values={"mcp": kept})


def _redefines(other: Layer, name: str, mcp_json: Layer) -> bool:
    """Returns whether a layer says how to reach a server. A run's copy of the project's does not count."""
    table = other.values.get("mcp")
    server = table.get(name) if isinstance(table, dict) and other is not mcp_json else None
    way = {key: server[key] for key in ("command", "url") if server.get(key)} if isinstance(server, dict) else {}
    return bool(way) and not (other.source == "log" and way.items() <= mcp_json.values["mcp"][name].items())


def _read(path: Path) -> tuple[Layer, list[str]]:
    """Reads a file, and says why any of its hooks cannot run.

    Another program's is checked by itself, so that its faults can be told from those of the rest.
    """
    layer, unusable = trust.read(path).layer, list[str]()
    if layer.trusted and path.name != trust.OWN:
        layer, unusable = hooks.supported(layer)
        checked([layer])
    return layer, unusable


def _untrusted(path: Path, ignored: list[str]) -> list[str]:
    names = dict.fromkeys(".".join(key.split(".")[:2]) if key.startswith("mcp.") else key for key in ignored)
    notice = f"{path} is not trusted, so this is ignored: {', '.join(names)}. To accept it: runtime trust"
    return [notice] if names else []
