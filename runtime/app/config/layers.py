"""Merges layers of settings, and keeps track of where each value came from."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

Tree = dict[str, Any]
ADDITIVE = {("policy", "deny"), ("policy", "ask")}


class Layer(NamedTuple):
    """The settings from one source."""

    source: str
    values: Tree
    mini: bool = False
    """It is in mini-swe-agent's terms, until `translated` has seen it."""
    implied: bool = False
    """The `mini` preset, where only a YAML file called for it. It does not go over a run that already works so."""
    trusted: bool = False
    """It is a project's file, which holds only while the user trusts it."""
    skipped: tuple[str, ...] = ()
    """For another program's file: what in it cannot be used here, a sentence each."""


def nested(key: str, value: Any) -> Tree:
    """Returns the tree in which a dotted key has this value."""
    *tables, last = key.split(".")
    tree = {last: value}
    for table in reversed(tables):
        tree = {table: tree}
    return tree


def merged(layers: Sequence[Layer]) -> Tree:
    """Merges the layers: later ones win, tables merge, and lists are replaced, but deny and ask rules add up.

    So do the hooks of an event, until an empty list clears them.
    """

    def over(below: Any, above: Any, path: tuple[str, ...]) -> Any:
        if isinstance(below, dict) and isinstance(above, dict):
            return below | {key: over(below.get(key), value, (*path, key)) for key, value in above.items()}
        adds_up = path in ADDITIVE or (path[:1] == ("hooks",) and above)
        if adds_up and isinstance(below, list | tuple) and isinstance(above, list | tuple):
            return [*below, *(rule for rule in above if rule not in below)]
        return above

    tree: Tree = {}
    logged = any(layer.source == "log" and layer.values.get("agent", {}).get("submit_marker") for layer in layers)
    for layer in layers:
        if not (layer.implied and logged):
            tree = over(_without_provider_kwargs(tree, layer.values), layer.values, ())
    return tree


def _without_provider_kwargs(tree: Tree, above: Tree) -> Tree:
    """Drops the model arguments that were set for one provider, if `above` names another's model."""
    match tree, above:
        case {"model": {"model_name": str(), "model_kwargs": dict()} as model}, {"model": {"model_name": str()} as new}:
            from runtime.adapters.models.route import kwargs_after_switch

            return tree | {"model": model | {"model_kwargs": kwargs_after_switch(model, new)}}
    return tree


def leaves(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each dotted key of a tree, with its value."""
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def reverted(tree: Tree, keys: Collection[str], to: Tree, prefix: str = "") -> Tree:
    """Returns the tree with each of these dotted keys as it is in `to`, or gone if that lacks it."""
    result: Tree = {}
    for name, value in tree.items():
        if f"{prefix}{name}" in keys:
            result |= {name: to[name]} if name in to else {}
        elif isinstance(value, dict):
            result[name] = reverted(value, keys, to[name] if isinstance(to.get(name), dict) else {}, f"{prefix}{name}.")
        else:
            result[name] = value
    return result


def source_of(key: str, layers: Sequence[Layer]) -> str:
    """Returns the source of the last layer that sets this dotted key, or anything under it."""
    for layer in reversed(layers):
        if any(f"{name}.".startswith(f"{key}.") for name, _ in leaves(layer.values)):
            return layer.source
    return "default"
