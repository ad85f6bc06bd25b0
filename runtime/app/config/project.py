"""Turns a project's files into layers, and records what became of each."""

from collections.abc import Sequence
from pathlib import Path

from runtime.app.config import hooks, trust
from runtime.app.config.check import checked
from runtime.app.config.layers import Layer, merged
from runtime.errors import InputError
from runtime.schemas.config import InventoryItem


def project_layers(workspace: str, below: Sequence[Layer]) -> tuple[list[Layer], list[InventoryItem]]:
    """Returns what the project may set over `below`, and an item for each of its files that sets anything."""
    layers: list[Layer] = []
    inventory = []
    for path in trust.project_files(workspace):
        try:
            asked, unusable = _read(path)
        except InputError as error:
            if path.name == trust.OWN:  # it may hold deny rules, which no run should go without
                raise
            inventory.append(InventoryItem("settings", path.name, str(path), f"{error} It is left out."))
            continue
        layer, ignored = trust.permitted(asked, merged([*below, *layers]))
        layers.append(trust.with_trusted_scripts(path, layer))
        if asked.values:
            inventory.append(InventoryItem("settings", path.name, str(path), _untrusted(path, ignored)))
        for why in unusable:
            inventory.append(InventoryItem("hook", path.name, str(path), f"A hook of {path} is left out. {why}"))
    return layers, inventory


def _read(path: Path) -> tuple[Layer, list[str]]:
    """Reads a file, and says why any of its hooks cannot run.

    Another program's is checked by itself, so that its faults can be told from those of the rest.
    """
    layer, unusable = trust.read(path).layer, list[str]()
    if layer.trusted and path.name != trust.OWN:
        layer, unusable = hooks.supported(layer)
        checked([layer])
    return layer, unusable


def _untrusted(path: Path, ignored: list[str]) -> str:
    if not ignored:
        return ""
    return f"{path} is not trusted, so this is ignored: {', '.join(ignored)}. To accept it: runtime trust"
