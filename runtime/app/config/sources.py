"""Reads each source of settings as a layer."""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runtime.adapters import disk, folders
from runtime.app.config.check import takes_text
from runtime.app.config.layers import Layer, Tree, nested
from runtime.core.patch import too_deep
from runtime.errors import InputError

PRESETS = Path(__file__).with_name("presets")
PROMPTS = Path(__file__).with_name("prompts")
MAX_FILE_BYTES = 20_000_000
MAX_YAML_BYTES = 256_000
"""YAML is read in pure Python, and can take seconds for this much."""
MAX_DEPTH = 64
ENDLESS_KEY = re.compile(r"""(?m)(?:^|[{,\[])(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){200}""")
"""The time that tomllib takes is quadratic in the dots of a key."""
MAX_YAML_VALUES = 200_000
MAX_YAML_DEPTH = 32
SURROGATE = re.compile("[\ud800-\udfff]")


def defaults() -> Layer:
    """Returns the default prompts, and what older logs ran without. All other defaults are in the schema."""

    def prompt(name: str) -> str:
        return (PROMPTS / f"{name}.jinja").read_text(encoding="utf-8")

    model = {"observation_template": prompt("observation"), "format_error_template": prompt("format_error")}
    agent = {"system_template": prompt("system"), "mode_template": prompt("mode"), "forgive_slips": True}
    return Layer("default", {"agent": agent, "model": model})


def from_file(path: Path) -> Layer:
    """Reads a TOML file, or a mini-swe-agent YAML file."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return from_yaml(str(path), disk.read_text(path, MAX_YAML_BYTES, "a YAML config"))
    return from_toml(str(path), read_text(path))


def read_text(path: Path, errors: str = "strict") -> str:
    """Reads a config file, or raises `InputError`."""
    return disk.read_text(path, MAX_FILE_BYTES, "a config file", errors)


def preset(name: str) -> Layer:
    """Reads a built-in preset."""
    text = (PRESETS / f"{name}.toml").read_text(encoding="utf-8")
    return from_toml(f"the preset {name}", text)._replace(mini=name == "mini")


def from_toml(source: str, text: str) -> Layer:
    """Parses TOML. `source` names it in errors."""
    if ENDLESS_KEY.search(text):
        raise _too_deep(source)
    try:
        return shallow(Layer(source, tomllib.loads(text)))
    except RecursionError:
        raise _too_deep(source) from None
    except ValueError as error:
        raise InputError(f"{source} is not valid TOML: {error}{_paste_hint(text)}") from None


def from_json(source: str, text: str) -> Layer:
    """Parses a JSON object. `source` names it in errors."""
    try:
        values = json.loads(text) if text.strip() else {}
    except RecursionError:
        raise _too_deep(source) from None
    except ValueError as error:
        raise InputError(f"{source} is not valid JSON: {error}.{_paste_hint(text)}") from None
    if not isinstance(values, dict):
        raise InputError(f"{source} should hold one JSON object.")
    layer = shallow(Layer(source, values))
    if SURROGATE.search(json.dumps(values, ensure_ascii=False)):
        raise InputError(f"{source} holds half of a \\uD800 to \\uDFFF pair. Write the character.")
    return layer


def _paste_hint(text: str) -> str:
    """Returns a hint if a file that does not parse has a character that its author is unlikely to see."""
    if "\0" in text:
        return "\nIt has NUL characters, as UTF-16 does. Save it as UTF-8."
    if not (found := re.search("[\xa0\u201c\u201d]", text)):
        return ""
    line, what = text.count("\n", 0, found.start()) + 1, "no-break space" if found[0] == "\xa0" else "curly quote"
    return f"\nLine {line} has a {what}. If that is the cause, type a plain one."


def shallow(layer: Layer) -> Layer:
    """Returns the layer, or raises `InputError` if it is nested too deeply."""
    if too_deep(layer.values, MAX_DEPTH):
        raise _too_deep(layer.source)
    return layer


def _too_deep(source: str) -> InputError:
    return InputError(f"{source[:200]} is nested too deeply: the limit is {MAX_DEPTH} levels.")


def from_spec(spec: str) -> Layer:
    """Reads one `-c`: a setting, a file, or a preset. A bare name is never a file of the project's."""
    key, is_setting, text = spec.partition("=")
    key = key.strip()
    if is_setting and "/" not in key and not os.path.isfile(spec):
        return Layer(f"-c {key}", nested(key, parse_value(key, text)))
    if spec.endswith(".yaml") and "/" not in spec and not os.path.exists(spec):
        raise InputError(f"There is no {spec} here. Give its path, or use the built-in preset: -c mini")
    if "/" in spec or "." in spec:
        return from_file(Path(spec).expanduser())
    folder, known = folders.user_config().parent, sorted(path.stem for path in PRESETS.glob("*.toml"))
    if os.path.isfile(folder / f"{spec}.toml"):
        return from_file(folder / f"{spec}.toml")
    if spec in known:
        return preset(spec)
    raise InputError(
        f"There is no preset {spec!r} in {folder} (built in: {', '.join(known)}). For a file, write ./{spec}"
    )


def parse_value(key: str, text: str) -> Any:
    """Parses a setting's value as JSON if it can. A text setting stays text: `agent.check=true` names a command."""
    try:
        value = json.loads(text, parse_constant=str)
    except RecursionError:
        raise _too_deep("A setting's value") from None
    except ValueError:
        return text
    return text if takes_text(key) and not isinstance(value, str) else value


def without_projects(user: Layer) -> tuple[Layer, dict[str, Tree]]:
    """Splits the user's settings into the general ones and those for each workspace."""
    values = dict(user.values)
    projects = values.pop("projects", {})
    if not (isinstance(projects, dict) and all(isinstance(own, dict) for own in projects.values())):
        raise InputError(f'projects (from {user.source}) must hold tables like [projects."/path/to/it".policy].')
    return user._replace(values=values), projects


def from_yaml(source: str, text: str) -> Layer:
    """Parses a mini-swe-agent YAML config. `source` names it in errors."""
    import yaml

    try:
        document = yaml.safe_load(text)
    except Exception as error:  # a value that does not fit its tag raises whatever its constructor does
        problem = str(error).replace('in "<unicode string>", ', "at ")
        raise InputError(f"{source} is not valid YAML: {problem}{_paste_hint(text)}") from None
    if not isinstance(document, dict | None):
        raise InputError(f"{source} should hold the sections `agent`, `model` and `environment`.")
    _check_plain(source, document)
    return Layer(source, {name: table for name, table in (document or {}).items() if table is not None}, mini=True)


def _check_plain(source: str, document: Any) -> None:
    """Refuses a document that aliases make huge or endless, or that has a YAML type which no setting takes."""
    chars = 0
    for count, (path, value) in enumerate(_values(document, ())):
        chars += len(value) if isinstance(value, str) else 0
        if count > MAX_YAML_VALUES or chars > MAX_FILE_BYTES or len(path) > MAX_YAML_DEPTH:
            raise InputError(f"{source} is too large or too deeply nested for a config, once its aliases are expanded.")
        if problem := _problem(value):
            raise InputError(f"{'.'.join(filter(None, path)) or 'The top level'} (from {source}) {problem}")


def _values(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    yield path, value
    if isinstance(value, dict):
        for name, item in value.items():
            yield path, name
            yield from _values(item, (*path, name))
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, (*path, ""))


def _problem(value: Any) -> str:
    if isinstance(value, dict) and (odd := [name for name in value if not isinstance(name, str)]):
        return f"has the key {odd[0]}. Put it in quotes."
    if isinstance(value, str) and SURROGATE.search(value):
        return "holds a \\uD800 to \\uDFFF escape. Write the character."
    if not isinstance(value, dict | list | str | int | float | None):
        return f"is read as a {type(value).__name__}. Put it in quotes."
    return ""
