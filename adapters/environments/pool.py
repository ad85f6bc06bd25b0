"""The environments that one session has opened. A change of settings may call for another."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from functools import cache
from typing import cast

import anyio
from msgspec.structs import replace

from runtime.adapters import copies, registry
from runtime.adapters.environments import ENVIRONMENTS
from runtime.adapters.environments.protocol import Environment, Site
from runtime.adapters.environments.sandbox.hidden import read_rules
from runtime.errors import InputError
from runtime.schemas.config import Config


class EnvironmentPool:
    """Opens environments on demand, and finds the one for given settings."""

    def __init__(
        self,
        closing: AsyncExitStack,
        borrowed: Environment | None = None,
        hooks: Sequence[Callable[[Environment], Awaitable[None]]] = (),
    ) -> None:
        """Makes an empty pool.

        A `borrowed` environment serves for any settings, and stays open. The `hooks` are called with each other one
        once it is open.
        """
        self._closing, self._borrowed, self._hooks = closing, borrowed, hooks
        self._open: dict[object, tuple[object, Environment]] = {}

    def of(self, config: Config) -> Environment:
        """Returns the open environment for these settings.

        An action runs in the environment of the settings that it was judged under, whatever has changed since.
        """
        return self._borrowed or self._open[_key(config)][1]

    async def open(self, site: Site, resumed: bool) -> str:
        """Opens an environment, unless one fits. Returns what the model must be told about what a resume has lost."""
        config = site.config
        settings, _ = self._open.get(_key(config), (None, None))
        if self._borrowed or settings == _settings(config):
            return ""
        environment = environment_class(config)(await _kept_to_its_copy(site))
        lost = await environment.open(resumed)
        self._closing.push_async_callback(environment.close)
        for hook in self._hooks:
            await hook(environment)
        self._open[_key(config)] = _settings(config), environment
        return lost


async def _kept_to_its_copy(site: Site) -> Site:
    """Returns the site with variables that lead to the copy of a checkout that it is in, and not to the original."""
    settings = site.config.environment
    if not (copy := copies.find(settings.cwd, site.home)) or copy.mounted_at_origin:
        return site
    from runtime.adapters.environments.relocation import redirected

    new = await anyio.to_thread.run_sync(redirected, site.environ | settings.env, copy)
    settings = replace(settings, env={name: new.get(name, value) for name, value in settings.env.items()})
    return Site(site.run, replace(site.config, environment=settings), site.environ | new, site.home)


def _settings(config: Config) -> object:
    """Returns the settings that an environment is built from. A sandbox also hides what the rules deny."""
    if not getattr(environment_class(config), "can_leave", False):
        return config.environment
    return config.environment, config.sandbox, read_rules(config)


def _key(config: Config) -> object:
    return environment_class(config), config.environment.cwd, config.environment.image


def environment_class(config: Config) -> Callable[[Site], Environment]:
    """Returns the class that the settings name. In `auto` mode it is a sandbox, or this raises `InputError`."""
    name, auto = config.environment.environment_class, config.agent.mode == "auto"
    if auto and name in ("local", "bubblewrap"):
        from runtime.adapters.environments.sandbox.bubblewrap import Bubblewrap, problem

        if why := problem(config.environment.options.get("executable", "bwrap")):
            raise InputError(f"The auto mode cannot start. {why} Or use --mode edits, which needs no sandbox.")
        return Bubblewrap
    found = _named(name)
    if auto and not getattr(found, "can_leave", False):
        raise InputError(
            f"The auto mode needs a sandbox, and the environment {name!r} is not one. Install bubblewrap and use"
            " --env bubblewrap, or choose another mode."
        )
    return found


@cache
def _named(name: str) -> Callable[[Site], Environment]:
    return cast(Callable[[Site], Environment], registry.load(name, "environment", ENVIRONMENTS, Environment))
