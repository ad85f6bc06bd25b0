"""Converts custom policies between the functions that a program gives and the import paths that a log holds."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from runtime.adapters import registry
from runtime.app.config.layers import Layer, leaves
from runtime.core.policies import Policies
from runtime.core.policies.program import LOOSENING
from runtime.errors import InputError
from runtime.schemas.config import Config, Setup

UNNAMED = "(a function of the program's)"
"""In place of an import path, for a policy that has none."""


def policies_of(config: Config, own: Policies | None = None) -> Policies:
    """Returns the program's `own` policies, and imports those that the settings name for the rest."""

    def find(given: Any, name: str, kind: str) -> Any:
        return given or (registry.load(name, f"{kind} policy") if name not in ("", UNNAMED) else None)

    own, names = own or Policies(), config.policy
    confirm, exit = find(own.own_confirm, names.confirm, "confirm"), find(own.own_exit, names.exit, "exit")
    return replace(own, own_confirm=confirm, own_exit=exit)


def programs_policies(setup: Setup) -> list[str]:
    """Returns which of a run's policies, `confirm` and `exit`, a program passed in. No setting names those."""
    names = {kind: getattr(setup.config.policy, kind) for kind in ("confirm", "exit")}
    unset = {kind for kind in names if setup.sources and f"policy.{kind}" not in setup.sources}
    return [kind for kind, name in names.items() if name == UNNAMED or (name and kind in unset)]


def with_policy_names(config: Config, own: Policies) -> Config:
    """Returns the settings with the program's policies named in them, so that no resume silently drops one."""
    names = {}
    for kind, given in ("confirm", own.own_confirm), ("exit", own.own_exit):
        if given:
            names[kind] = _import_path(given)
        elif getattr(config.policy, kind) == UNNAMED:
            raise InputError(
                f"This run's {kind} policy is a function of the program that started it. Resume it from there, "
                f"name one with -c policy.{kind}=module:function, or use the built-in one with -c policy.{kind}="
            )
    return replace(config, policy=replace(config.policy, **names))


def named_settings(given: Sequence[Layer], own: Policies, old: Setup | None) -> tuple[str, ...]:
    """Returns which of the settings that loosen approvals are given outright, now or earlier in the run."""
    keys = {key for layer in given if layer.source != "log" for key, _ in leaves(layer.values)}
    keys.update(old.named if old else (), ["policy.confirm"] if own.own_confirm else ())
    return tuple(key for key in LOOSENING if key in keys)


def _import_path(policy: Callable[..., Any]) -> str:
    module, name = getattr(policy, "__module__", ""), getattr(policy, "__qualname__", "")
    importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is policy
    return f"{module}:{name}" if importable else UNNAMED
