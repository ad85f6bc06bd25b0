"""Whether this machine is so set up that a program takes commands from a file, whatever the file's name."""

import os
from collections.abc import Iterator
from pathlib import Path

from runtime.adapters import folders
from runtime.adapters.environments.repositories import obeyed_in
from runtime.core.policies.paths import OBEYED, within


def is_obeyed_here(path: str, workspace: str) -> bool:
    """Both are real paths."""
    links = filter(os.path.islink, (f"{workspace}/{name}" for name in OBEYED))
    places = *links, *_ours(path, workspace), *_of_git(path, workspace), *_of_the_shell(path, workspace)
    return any(within(path.lower(), os.path.realpath(place).lower()) for place in places)


def _ours(path: str, workspace: str) -> Iterator[str | Path]:
    yield (config := folders.user_config())
    if path.endswith(".toml"):  # it may be a preset
        yield config.with_name(os.path.basename(path))
    if not workspace.startswith(f"{os.path.realpath(folders.home())}/"):  # a scratch one may be kept among our data
        yield folders.home()


def _of_git(path: str, workspace: str) -> Iterator[str | Path]:
    for checkout in {folders.down_to(workspace)[0], folders.down_to(os.path.dirname(path))[0]}:
        if os.path.lexists(checkout / ".git"):
            yield checkout / ".git"
            yield from obeyed_in(str(checkout))


def _of_the_shell(path: str, workspace: str) -> Iterator[str]:
    """The folders on `PATH`, and the home folder's hidden files. Whoever works in one of them means to change it."""
    home = os.path.realpath(Path.home())
    places = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    if path.startswith(f"{home}/."):
        places.append(f"{home}/{Path(path).relative_to(home).parts[0]}")
    return (place for place in places if not within(workspace, os.path.realpath(place)))
