"""Records the settings that a batch's results were made with, so that none is taken for the result of others."""

from pathlib import Path
from typing import Self

import msgspec

from runtime.adapters import disk
from runtime.app.config.layers import Tree
from runtime.errors import Failure, InputError

MANIFEST = "manifest.json"


class Manifest(msgspec.Struct):
    """The contents of `manifest.json`."""

    settings: dict[str, Tree] = {}
    """The `behaviour` of each version of each variant."""
    variants: dict[str, str] = {}
    """The latest version of each variant."""
    scorer: str = ""
    mixed: list[str] = []
    """The settings that the user chose to change between runs."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Returns a folder's manifest, which is empty if it has none, or raises `InputError`."""
        try:
            return msgspec.json.decode((folder / MANIFEST).read_bytes(), type=cls)
        except FileNotFoundError:
            return cls()
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"Cannot read {folder / MANIFEST}: {error}. Delete it to go on.") from None

    def write(self, folder: Path) -> None:
        """Replaces a folder's manifest."""
        try:
            disk.write_private(folder / MANIFEST, msgspec.json.format(msgspec.json.encode(self)) + b"\n")
        except OSError as error:
            raise Failure(f"Cannot write {folder / MANIFEST}: {error.strerror}.") from None
