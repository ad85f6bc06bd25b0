"""Whether a file's content may reach the model. Every path by which it could asks `restriction`."""

import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from runtime.core.policies.paths import is_secret, shown
from runtime.core.policies.rules import matches_path, words_of
from runtime.schemas.config import PolicyConfig

KINDS = "deny", "ask", "secret"
"""The strictest first. Logs hold these values."""


class Restriction(NamedTuple):
    """Why a file may not be read freely: a deny rule, an ask rule, or a name that suggests a secret."""

    reason: str
    kind: str
    rule: str = ""


def restriction(paths: Iterable[str], workspace: str, policy: PolicyConfig) -> Restriction | None:
    """Returns the strictest restriction on reading any of the paths, which are absolute or in the workspace.

    For one file, pass its path both as it was named and as it resolves.
    """
    whole = [posixpath.normpath(posixpath.join(workspace, path)) for path in paths]
    for kind, rules in ("deny", policy.deny), ("ask", policy.ask):
        for rule in filter(is_read_rule, rules):
            if path := next((path for path in whole if matches_path(rule, ["read_file"], path, workspace)), None):
                return Restriction(f"{shown(path, workspace)} is under the rule `{rule}`", kind, rule)
    secret = next(filter(is_secret, (shown(path, workspace) for path in whole)), None)
    return Restriction(f"{secret} is a likely secret", "secret") if secret else None


def is_read_rule(rule: str) -> bool:
    """Whether a rule is about `read_file`."""
    return words_of(rule)[0] == "read_file"
