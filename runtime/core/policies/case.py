"""What a confirm policy is given."""

from msgspec import Struct

from runtime.schemas.actions import Action, Facts
from runtime.schemas.config import Setup


class Case(Struct, frozen=True):
    action: Action
    facts: Facts
    setup: Setup
    grants: tuple[str, ...] = ()
    """The rules that the user has kept with "always"."""
