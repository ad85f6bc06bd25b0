"""What a confirm policy is given."""

from msgspec import Struct

from runtime.schemas.actions import Action, Facts
from runtime.schemas.config import Mode, PolicyConfig, Setup


class Case(Struct, frozen=True):
    action: Action
    facts: Facts
    setup: Setup
    grants: tuple[str, ...] = ()
    """The rules that the user has kept with "always"."""

    @property
    def mode(self) -> Mode:
        return self.setup.config.agent.mode

    @property
    def policy(self) -> PolicyConfig:
        return self.setup.config.policy
