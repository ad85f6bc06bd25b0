"""Where the program keeps its files."""

import os
from pathlib import Path

from runtime.errors import InputError


def home() -> Path:
    """Returns the data folder: `RUNTIME_HOME`, or else the platform's default."""
    if chosen := os.environ.get("RUNTIME_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("runtime")


def user_config() -> Path:
    """Returns the path of the user's config file: `RUNTIME_CONFIG`, or else the platform's default."""
    if chosen := os.environ.get("RUNTIME_CONFIG"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_config_path("runtime") / "config.toml"


def claude_home() -> Path:
    """Returns the folder of the user's files for Claude Code, some of which are read here too."""
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser().absolute()


def agents_home() -> Path:
    """Returns the folder of the user's skills, commands and agent files that several programs share."""
    return Path(os.environ.get("RUNTIME_AGENTS_DIR") or "~/.agents").expanduser().absolute()


def real(path: str | os.PathLike[str] = ".") -> str:
    """Returns the real path, or raises `InputError` if the current folder no longer exists."""
    try:
        return os.path.realpath(path)
    except FileNotFoundError:
        raise InputError("The current folder no longer exists. Change to another.") from None


def down_to(workspace: str) -> list[Path]:
    """Returns the folders from the root of the workspace's repository down to it.

    Outside a repository, just the workspace.
    """
    places = [Path(workspace), *Path(workspace).parents]
    root = next((at for at, folder in enumerate(places) if os.path.exists(folder / ".git")), 0)
    return places[root::-1]
