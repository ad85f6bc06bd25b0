"""Gathers from the disk what the confirm policy needs for a verdict."""

from runtime.adapters.environments.protocol import Environment
from runtime.schemas.actions import Action, Facts
from runtime.schemas.config import Setup


async def observe(action: Action, setup: Setup, environment: Environment) -> Facts:
    return Facts()
