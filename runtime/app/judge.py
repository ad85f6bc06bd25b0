"""Judges shell lines outside any run, with the facts taken from this machine."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from msgspec.structs import replace

from runtime.adapters.environments.local import Local
from runtime.adapters.environments.protocol import Site
from runtime.adapters.facts.observe import observe
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.tools.toolbox import gather
from runtime.app.policies import policies_of
from runtime.core.policies import Case
from runtime.schemas.actions import Action, Verdict
from runtime.schemas.config import POLICY_VERSION, Config, EnvironmentConfig, Setup


@asynccontextmanager
async def judging(config: Config) -> AsyncIterator[Callable[[str], Awaitable[Verdict]]]:
    """Yields a function that returns the verdict on a shell line.

    A workspace that does not exist is judged as an empty one.
    """
    tools = tuple(tool.spec for tool in gather(config).values())
    setup = Setup(config, tools, workspace=config.environment.cwd, policy_version=POLICY_VERSION)
    policies, secrets = policies_of(config), Secrets()
    secrets.learn(config)
    anywhere = replace(config, environment=EnvironmentConfig(cwd="/", env=config.environment.env))
    machine = Local(Site("", anywhere, secrets.child_environ(())))

    async def judge(line: str) -> Verdict:
        action = Action("bash", {"command": line})
        return policies.confirm(Case(action, await observe(action, setup, machine), setup, config.policy.grants))

    await machine.open(resumed=False)
    try:
        yield judge
    finally:
        await machine.close()
