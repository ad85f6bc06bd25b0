"""Remembers the notices of the last start, so that one is not given again until it has changed or gone."""

import hashlib
import os
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from pathlib import Path

from runtime.adapters import folders
from runtime.app.config.claude_rules import UNREAD, UNTRANSLATED
from runtime.app.config.trust import OWN
from runtime.app.setups import price_warnings
from runtime.schemas.config import InventoryItem, Setup
from runtime.schemas.updates import Notice, Update

Show = Callable[[Update], Awaitable[None]]


def given(scope: str, texts: Collection[str]) -> set[str]:
    """Returns those of the texts that were last remembered for this scope."""
    try:
        known = _path(scope).read_bytes().decode(errors="replace").split()
    except OSError:
        return set()
    return {text for text in texts if _digest(text) in known}


def remember(scope: str, texts: Collection[str]) -> None:
    """Records the texts, in place of the scope's earlier ones. If it cannot, they are merely given again."""
    with suppress(OSError):
        if not texts:
            return _path(scope).unlink()
        folders.home().mkdir(mode=0o700, parents=True, exist_ok=True)
        _path(scope).parent.mkdir(mode=0o700, exist_ok=True)
        _path(scope).write_text("\n".join(map(_digest, texts)))
    return None


class RepeatFilter:
    """Filters a run's updates: a notice about the set-up that the last start gave is left to `/status`."""

    def __init__(self, show: Show) -> None:
        self._show, self._repeated = show, set[str]()

    def begin(self, setup: Setup, attended: bool) -> None:
        """Takes the notices of a run that is about to be shown."""
        problems = [item.problem for item in setup.inventory if item.problem and not _always_given(item, attended)]
        scopes = {setup.config.environment.cwd: problems} | {text: [text] for text in price_warnings(setup, None)}
        for scope, texts in scopes.items():
            self._repeated |= given(scope, texts)
            remember(scope, texts)

    async def show(self, update: Update) -> None:
        """Passes an update on, unless it is a repeat."""
        if not (type(update) is Notice and update.kind == "settings" and update.line in self._repeated):
            await self._show(update)


def _always_given(item: InventoryItem, attended: bool) -> bool:
    """Returns whether deny rules are lost; or, for a script, `runtime.toml`, which may hold its check or its model."""
    return UNREAD in item.problem or (not attended and (item.name == OWN or UNTRANSLATED in item.problem))


def _path(scope: str) -> Path:
    return folders.home() / "notices" / _digest(scope)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
