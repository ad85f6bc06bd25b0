"""Limits a project's files, which came with the clone, to tightening settings until the user trusts them."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, get_args

import msgspec

from runtime.adapters import copies, disk, folders
from runtime.adapters.hooks.scripts import fingerprints
from runtime.app import documents
from runtime.app.config import claude, hooks, sources
from runtime.app.config.layers import Layer, Tree, leaves, merged, nested
from runtime.errors import Failure, InputError
from runtime.schemas.config import AgentConfig, Mode

OWN = "runtime.toml"
MCP_JSON = ".mcp.json"
CLAUDE_SETTINGS = ".claude/settings.json", ".claude/settings.local.json"
READERS: dict[str, Callable[[str, str], Layer]] = {
    **dict.fromkeys(CLAUDE_SETTINGS, claude.from_settings),
    MCP_JSON: claude.from_mcp_json,
    OWN: sources.from_toml,
}
"""The files that hold a project's settings, the lowest layer first. Each reader takes a file's name and its text."""
TRUSTED = "trusted "
"""In `Setup.sources`, it comes before the path of a project's file."""
NEVER_DROPPED = "policy.deny", "policy.ask", "environment.cwd"
LIMITS = "agent.step_limit", "agent.cost_limit", "agent.token_limit", "agent.wall_time_limit_seconds"


class ProjectFile(NamedTuple):
    """A file of the project's, as it was read once: what the user is shown is what they trust."""

    path: Path
    text: str
    layer: Layer
    """All that it asks for. `layer.trusted` says whether the user has accepted exactly that."""


def project_files(workspace: str) -> list[Path]:
    """Returns the nearest file of each name in `READERS`, from the workspace up to its repository's root."""
    upwards = folders.down_to(workspace)[::-1]
    nearest = (next(filter(os.path.isfile, (folder / name for folder in upwards)), None) for name in READERS)
    return [path for path in nearest if path]


def read(path: Path) -> ProjectFile:
    """Reads one of `project_files`, or a Markdown command, skill or agent. It raises `InputError`."""
    if path.suffix.lower() == ".md":
        document = documents.parse(text := documents.read_text(path)[0])
        return ProjectFile(path, text, Layer(str(path), risks(document), trusted=accepts(path, document)))
    reader = next((reader for name, reader in READERS.items() if path.match(name)), None)
    if reader is None:
        raise InputError(f"{path} is not a file of a project's settings.")
    text = sources.read_text(path, "strict" if path.name == OWN else "replace")
    layer, token = reader(str(path), text), _token(path)
    trusted = token.exists() and reader(str(path), disk.read_text(token)).values == layer.values
    return ProjectFile(path, text, layer._replace(trusted=trusted))


def risks(document: documents.Document) -> Tree:
    """Returns the parts of a Markdown file that need trust: its shell commands, and a model that names a provider."""
    model = document.line("model")
    found = {"shell": documents.SHELL_SPAN.findall(document.body), "model": model if "/" in model else ""}
    return {key: value for key, value in found.items() if value}


def accepts(path: Path, document: documents.Document) -> bool:
    """Returns whether the user has trusted a Markdown file with just these risks. Its prose may have changed."""
    token = _token(Path(copies.checkout_of(str(path.parent)), path.name))  # a worktree has its checkout's trust
    return token.exists() and risks(documents.parse(disk.read_text(token))) == risks(document)


def trust(file: ProjectFile) -> None:
    """Records that the user trusts the file with this content."""
    with _recording(file.path):
        disk.write_private(_token(file.path), file.text.encode())
        if scripts := scripts_of(file):
            disk.write_private(_token(file.path).with_suffix(".scripts"), json.dumps(scripts).encode())


def scripts_of(file: ProjectFile) -> dict[str, dict[str, str]]:
    """Returns, for the command of each of the file's hooks, the hashes of the project's scripts that it runs."""
    return {command: fingerprints(command, _root(file.path)) for command in hooks.commands(file.layer)}


def with_trusted_scripts(path: Path, layer: Layer) -> Layer:
    """Returns a file's layer with its hooks marked as the project's, and their scripts as they were trusted."""
    scripts: dict[str, dict[str, str]] = {}
    if "hooks" in layer.values:
        with suppress(OSError, msgspec.DecodeError):  # then no script counts as trusted
            record = _token(path).with_suffix(".scripts").read_bytes()
            scripts = msgspec.json.decode(record, type=dict[str, dict[str, str]])
    return hooks.from_project(layer, _root(path), scripts)


def _root(path: Path) -> str:
    return str(path.parent.parent if path.parent.name == ".claude" else path.parent)


def was_trusted(path: Path) -> bool:
    """Returns whether the user has trusted some version of the file."""
    return _token(path).exists()


def distrust(path: Path) -> None:
    """Revokes the user's trust in the file."""
    with _recording(path):
        _token(path).unlink(missing_ok=True)


@contextmanager
def _recording(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"Cannot write {_token(path).parent}: {error.strerror}. Trust in {path} is as it was.") from None


def permitted(layer: Layer, below: Tree) -> tuple[Layer, list[str]]:
    """Returns what a project's file may set over `below`, and the keys that are ignored."""
    if layer.trusted:
        return layer, []
    current = dict(leaves({"agent": msgspec.to_builtins(AgentConfig())})) | dict(leaves(below))
    settings = {key: value for key, value in leaves(layer.values) if value != {}}
    kept = {key: value for key, value in settings.items() if _tightens(key, value, current.get(key))}
    values = merged([Layer("", nested(key, value)) for key, value in kept.items()])
    return layer._replace(values=values), [key for key in settings if key not in kept]


def lapsed(origins: Mapping[str, str]) -> dict[str, str]:
    """Returns the logged settings that came from a file which is no longer trusted, each with that file.

    Deny and ask rules need no trust, and a run stays in its workspace.
    """
    files = {key: source.removeprefix(TRUSTED) for key, source in origins.items() if source.startswith(TRUSTED)}
    gone = {file for file in set(files.values()) if not _is_trusted(Path(file))}
    return {key: file for key, file in files.items() if file in gone and key not in NEVER_DROPPED}


def _is_trusted(path: Path) -> bool:
    try:
        return os.path.isfile(path) and read(path).layer.trusted
    except InputError:
        return False


def _tightens(key: str, value: Any, current: Any) -> bool:
    modes = get_args(Mode)
    if key == "agent.mode" and value in modes and current in modes:
        leaves_the_sandbox = current == "auto" != value  # where the user's allow rules would run its code unconfined
        return modes.index(value) <= modes.index(current) and not leaves_the_sandbox
    if key in LIMITS and isinstance(value, int | float) and isinstance(current, int | float):
        return value == current or 0 < value <= (current or value)
    return key in ("policy.deny", "policy.ask")


def _token(path: Path) -> Path:
    return folders.home() / "trusted" / hashlib.sha256(os.fsencode(path.absolute())).hexdigest()
