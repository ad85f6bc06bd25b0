"""What would fail every task of a batch alike is refused once, before anything starts."""

import os
from collections.abc import Sequence
from pathlib import Path

from runtime.adapters.batch.tasks import Task
from runtime.adapters.config.layers import Layer
from runtime.adapters.config.load import load
from runtime.adapters.environments.protocol import environment_class
from runtime.adapters.models.router import describe
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.setups import NoModel, require_model
from runtime.cli import firstrun
from runtime.errors import InputError
from runtime.schemas.config import Config


def checked(
    layers: list[Layer], chosen: Sequence[Task], folder: Path, base: Path, notices: list[str], elsewhere: bool
) -> tuple[list[Layer], Config]:
    """The layers, with a model if one had to be found, and the settings of a task in a fresh folder."""

    def settings(cwd: Path) -> Config:
        return load([*layers, Layer("batch", {"environment": {"cwd": str(cwd)}})]).config

    config = settings(folder / "workspaces")
    if config.agent.mode == "human":
        raise InputError("In human mode the commands are a person's, and a batch has nobody. Choose another --mode.")
    if not elsewhere:  # workers have their own programs and keys
        environment_class(config)
    try:
        require_model(config)
    except NoModel:
        if any(settings(base / os.path.expanduser(task.cwd)).model != config.model for task in chosen if task.cwd):
            return layers, config  # a trusted project names its own
        if (found := firstrun.from_key()) is None:
            raise
        notices.append(found[1])
        return checked([*layers, found[0]], chosen, folder, base, notices, elsewhere)
    if not elsewhere:
        describe(config, Secrets(config))
    return layers, config
