"""Limits a project's `runtime.toml`, which came with the clone, to tightening settings until the user trusts it."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import msgspec

from runtime.adapters import disk, folders
from runtime.app.config.layers import Layer, Tree, leaves, merged, nested
from runtime.app.config.sources import from_file, from_toml
from runtime.errors import Failure
from runtime.schemas.config import AgentConfig, Mode

TRUSTED = "trusted "
"""In `Setup.sources`, it comes before the path of a project's file."""
NEVER_DROPPED = "policy.deny", "policy.ask", "environment.cwd"
LIMITS = "agent.step_limit", "agent.cost_limit", "agent.token_limit", "agent.wall_time_limit_seconds"


def project_file(workspace: str) -> Path:
    """Returns the nearest `runtime.toml` from the workspace up to its repository's root, or else the workspace's."""
    files = [folder / "runtime.toml" for folder in reversed(folders.down_to(workspace))]
    return next((file for file in files if os.path.isfile(file)), files[0])


def trust(path: Path, text: str) -> None:
    """Records that the user trusts the file with this content."""
    with _recording(path):
        disk.write_private(_token(path), text.encode())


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


def project_layer(workspace: str, below: Tree) -> tuple[Layer, list[str]]:
    """Returns what the project may set over `below`, and the keys that are ignored."""
    path = project_file(workspace)
    if not os.path.isfile(path):
        return Layer(str(path), {}), []
    layer = from_file(path)
    if _is_trusted(path, layer):
        return layer._replace(trusted=True), []
    current = dict(leaves({"agent": msgspec.to_builtins(AgentConfig())})) | dict(leaves(below))
    settings = {key: value for key, value in leaves(layer.values) if value != {}}
    kept = {key: value for key, value in settings.items() if _tightens(key, value, current.get(key))}
    values = merged([Layer("", nested(key, value)) for key, value in kept.items()])
    return Layer(str(path), values), [key for key in settings if key not in kept]


def lapsed(sources: Mapping[str, str]) -> dict[str, str]:
    """Returns the logged settings that came from a file which is no longer trusted, each with that file.

    Deny and ask rules need no trust, and a run stays in its workspace.
    """
    files = {key: source.removeprefix(TRUSTED) for key, source in sources.items() if source.startswith(TRUSTED)}
    gone = {file for file in set(files.values()) if not (os.path.isfile(file) and _is_trusted(Path(file)))}
    return {key: file for key, file in files.items() if file in gone and key not in NEVER_DROPPED}


def _is_trusted(path: Path, layer: Layer | None = None) -> bool:
    token = _token(path)
    return token.exists() and from_toml(str(path), disk.read_text(token)) == (layer or from_file(path))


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
