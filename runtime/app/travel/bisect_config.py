"""The settings under which `bisect` runs its command."""

from msgspec.structs import replace

from runtime.adapters import folders
from runtime.adapters.secrets.settings import MASK
from runtime.app.archive import Recording
from runtime.app.config.layers import Layer
from runtime.app.config.load import load
from runtime.core.fold import state_of
from runtime.schemas.config import Config, EnvironmentConfig, SandboxConfig


def run_config(recording: Recording, remote: bool) -> Config:
    """Returns the config for trials: the run's workspace and variables, unless its log is untrusted."""
    state, home = state_of(recording.events), SandboxConfig(readable=("~",))  # the command is the user's own
    if recording.outside or state.foreign:
        return Config(environment=EnvironmentConfig(cwd=folders.real()), sandbox=home)
    logged = state.config.environment
    env = {name: value for name, value in logged.env.items() if not MASK.search(value)}
    local = EnvironmentConfig(cwd=logged.cwd, env=env, forward_env=logged.forward_env)
    if remote:
        return Config(environment=replace(logged, env=env), providers=state.config.providers)
    return Config(environment=local, sandbox=home, providers=state.config.providers)


def untrusted_config(empty: str) -> Config:
    """Returns the config for trials of a bundle's code: the user's sandbox, and an empty folder to borrow from."""
    own = load([Layer("bisect", {"environment": {"cwd": empty}})]).config
    local = EnvironmentConfig(cwd=own.environment.cwd, env=own.environment.env, forward_env=own.environment.forward_env)
    return Config(environment=local, sandbox=own.sandbox, providers=own.providers)
