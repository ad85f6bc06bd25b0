"""Reads each source of settings, and lays them over one another."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from runtime.adapters import disk, folders
from runtime.core.patch import too_deep
from runtime.errors import InputError

Tree = dict[str, Any]
PRESETS = Path(__file__).with_name("presets")
PROMPTS = Path(__file__).parent.with_name("prompts")
ADDITIVE = {("policy", "deny"), ("policy", "ask")}
MAX_FILE_BYTES = 20_000_000
MAX_YAML_BYTES = 256_000
"""YAML is read in pure Python, and can take seconds for this much."""
MAX_DEPTH = 64
ENDLESS_KEY = re.compile(r"""(?m)(?:^|[{,\[])(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){200}""")
"""The time that tomllib takes is quadratic in the dots of a key."""


class Layer(NamedTuple):
    source: str
    values: Tree
    mini: bool = False
    """It is in mini-swe-agent's terms, until `translated` has seen it."""
    implied: bool = False
    """The `mini` preset, where only a YAML file called for it. It does not go over a run that already works so."""


def defaults() -> Layer:
    """The default prompts. All other defaults are in the schema."""

    def prompt(name: str) -> str:
        return (PROMPTS / f"{name}.jinja").read_text(encoding="utf-8")

    model = {"observation_template": prompt("observation"), "format_error_template": prompt("format_error")}
    return Layer("default", {"agent": {"system_template": prompt("system")}, "model": model})


def from_file(path: Path) -> Layer:
    if path.suffix.lower() in (".yaml", ".yml"):
        from runtime.adapters.config.mini.document import from_yaml

        return from_yaml(str(path), disk.read_text(path, MAX_YAML_BYTES, "a YAML config"))
    return from_toml(str(path), disk.read_text(path, MAX_FILE_BYTES, "a config file"))


def preset(name: str) -> Layer:
    text = (PRESETS / f"{name}.toml").read_text(encoding="utf-8")
    return from_toml(f"the preset {name}", text)._replace(mini=name == "mini")


def from_toml(source: str, text: str) -> Layer:
    if ENDLESS_KEY.search(text):
        raise _too_deep(source)
    try:
        return shallow(Layer(source, tomllib.loads(text)))
    except RecursionError:
        raise _too_deep(source) from None
    except ValueError as error:
        raise InputError(f"{source} is not valid TOML: {error}") from None


def shallow(layer: Layer) -> Layer:
    if too_deep(layer.values, MAX_DEPTH):
        raise _too_deep(layer.source)
    return layer


def _too_deep(source: str) -> InputError:
    return InputError(f"{source[:200]} is nested too deeply: the limit is {MAX_DEPTH} levels.")


def from_spec(spec: str) -> list[Layer]:
    """One `-c`: a setting, a file, or a preset. A bare name is never a file of the project's."""
    key, is_setting, text = spec.partition("=")
    if is_setting and "/" not in key and not os.path.isfile(spec):
        return [Layer(f"-c {key}", nested(key.strip(), parse_value(text)))]
    if spec.endswith(".yaml") and "/" not in spec and not os.path.exists(spec):
        raise InputError(f"There is no {spec} here. Give its path, or use the built-in preset: -c mini")
    if "/" in spec or "." in spec:
        return [from_file(Path(spec).expanduser())]
    folder, known = folders.user_config().parent, sorted(path.stem for path in PRESETS.glob("*.toml"))
    if os.path.isfile(folder / f"{spec}.toml"):
        return [from_file(folder / f"{spec}.toml")]
    if spec in known:
        return [preset(spec)]
    raise InputError(
        f"There is no preset {spec!r} in {folder} (built in: {', '.join(known)}). For a file, write ./{spec}"
    )


def translated(layers: list[Layer]) -> list[Layer]:
    """What a mini-swe-agent config means depends on the layers around it, so they are read together."""
    if not any(layer.mini for layer in layers):
        return layers
    from runtime.adapters.config.mini import translate

    return translate.translated(layers)


def parse_value(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=str)
    except RecursionError:
        raise _too_deep("A setting's value") from None
    except ValueError:
        return text


def nested(key: str, value: Any) -> Tree:
    *tables, last = key.split(".")
    tree = {last: value}
    for table in reversed(tables):
        tree = {table: tree}
    return tree


def merged(layers: Sequence[Layer]) -> Tree:
    """Later layers win, tables merge, and lists are replaced; but deny and ask rules add up."""

    def over(below: Any, above: Any, path: tuple[str, ...]) -> Any:
        if isinstance(below, dict) and isinstance(above, dict):
            return below | {key: over(below.get(key), value, (*path, key)) for key, value in above.items()}
        if path in ADDITIVE and isinstance(below, list | tuple) and isinstance(above, list | tuple):
            return [*below, *(rule for rule in above if rule not in below)]
        return above

    tree: Tree = {}
    logged = any(layer.source == "log" and layer.values.get("agent", {}).get("submit_marker") for layer in layers)
    for layer in layers:
        if not (layer.implied and logged):
            tree = over(_handed_over(tree, layer.values), layer.values, ())
    return tree


def _handed_over(tree: Tree, above: Tree) -> Tree:
    """A key that was set for one provider's model does not pass to another's that a later layer names."""
    match tree, above:
        case {"model": {"model_name": str(), "model_kwargs": dict()} as model}, {"model": {"model_name": str(name)}}:
            from runtime.adapters.models.route import kwargs_after_switch

            return tree | {"model": model | {"model_kwargs": kwargs_after_switch(model, name)}}
    return tree


def leaves(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def source_of(key: str, layers: Sequence[Layer]) -> str:
    """The last layer that sets this dotted key, or anything under it."""
    for layer in reversed(layers):
        if any(f"{name}.".startswith(f"{key}.") for name, _ in leaves(layer.values)):
            return layer.source
    return "default"
