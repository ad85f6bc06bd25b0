"""Where the program keeps its files."""

import os
from pathlib import Path


def home() -> Path:
    if chosen := os.environ.get("RUNTIME_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("runtime")


def user_config() -> Path:
    if chosen := os.environ.get("RUNTIME_CONFIG"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_config_path("runtime") / "config.toml"
