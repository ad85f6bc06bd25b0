"""Says where a run's files are, and opens environments beside a run's own: for a check, a scorer or a bisection."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio

from runtime.adapters.environments.containers.records import remove_containers
from runtime.adapters.environments.protocol import Environment, Site
from runtime.adapters.secrets.keys import Secrets
from runtime.schemas.config import Config

ON_THIS_MACHINE = "local", "bubblewrap"


def works_inside_image(config: Config) -> bool:
    """Returns whether the workspace is inside an image, and so not a folder of this machine."""
    return bool(config.environment.options.get("workdir")) or config.environment.environment_class == "swerex"


def site_of(name: str, config: Config, home: Path) -> Site:
    """Returns the site for these settings, with no key but those that they forward."""
    return Site(name, config, Secrets(config).child_environ(config.environment.forward_env), home)


@asynccontextmanager
async def temporary_environment(make: Callable[[Site], Environment], site: Site) -> AsyncIterator[Environment]:
    """Yields a new, open environment. Afterwards it is closed and its container removed, even on cancellation."""
    environment, stack = make(site), AsyncExitStack()
    try:
        stack.push_async_callback(remove_containers, site.home, site.run)
        await environment.open(False)
        stack.push_async_callback(environment.close)
        yield environment
    finally:
        with anyio.CancelScope(shield=True):
            await stack.aclose()


class OutputTail:
    """A sink for a command's output that keeps its last bytes."""

    def __init__(self, most_bytes: int) -> None:
        self.content, self._most_bytes = b"", most_bytes

    def __call__(self, chunk: bytes) -> None:
        """Takes the next piece of output."""
        self.content = (self.content + chunk)[-self._most_bytes :]
