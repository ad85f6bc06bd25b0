"""Keeps the OAuth tokens of MCP servers in files that only their owner can read."""

import fcntl
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import anyio

from runtime.adapters import disk, folders

TOKEN = re.compile(r'"(access_token|refresh_token|id_token|client_secret|registration_access_token)": ?"([^"\\]{8,})"')


def saved_tokens() -> list[tuple[str, str]]:
    """Returns every stored token with its kind, so that a run masks even those of servers that it does not use."""
    return [found for path in _folder().glob("[!.]*") for found in TOKEN.findall(_read(path) or "")]


class TokenStore:
    """The MCP SDK's `OAuthStore`. It passes each token that goes in or out to `mask`."""

    def __init__(self, mask: Callable[[Iterable[tuple[str, str]]], None]) -> None:
        self._mask = mask

    async def get(self, key: object, /) -> str | None:
        """Returns the value, unless it is absent or has expired."""
        return self._masked(_read(_path(key)))

    async def compare_and_set(self, key: object, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        """Stores or deletes the value if `expected` is there now. Several processes may be refreshing one token."""
        return await anyio.to_thread.run_sync(_swap, _path(key), expected, self._masked(value), ttl)

    def _masked(self, value: str | None) -> str | None:
        if found := TOKEN.findall(value or ""):
            self._mask(found)
        return value


def _swap(path: Path, expected: str | None, value: str | None, ttl: int | None) -> bool:
    for folder in folders.home(), path.parent:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _read(path) != expected:
            return False
        if value is None:
            path.unlink()
        else:
            disk.write_private(path, f"{'inf' if ttl is None else time.time() + ttl}\n{value}".encode())
        for expired in (other for other in path.parent.iterdir() if _read(other) is None):
            expired.unlink()
        return True
    finally:
        os.close(lock)


def _read(path: Path) -> str | None:
    """Returns a file's value. Its first line is when that expires."""
    with suppress(OSError, ValueError):
        expiry, _, value = path.read_text(encoding="utf-8").partition("\n")
        return value if time.time() < float(expiry) else None
    return None


def _path(key: object) -> Path:
    return _folder() / hashlib.sha256(str(key).encode()).hexdigest()


def _folder() -> Path:
    return folders.home() / "oauth"
