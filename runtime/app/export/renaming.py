"""Scrubs a log together with the outputs that are stored beside it."""

import re

from runtime.adapters.secrets.scrubber import Scrubber
from runtime.adapters.tools.output import spill_id
from runtime.schemas.config import Setup

BLOB_NAME = re.compile(r"[0-9a-f]{64}|output-[0-9a-f]+")
KEY_LINE = re.compile(r"[A-Za-z0-9+/]{40,}")
DISTINCTIVE = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z]).{8,}")
"""`PASSWORD=postgres` is masked where it occurs, but is no reason to mask that word everywhere."""


class RenamingScrubber(Scrubber):
    """A scrubber that also renames stored outputs in the log, since each is named by its hash."""

    def __init__(self, *setups: Setup, homes: bool = True) -> None:
        super().__init__(*setups, homes=homes)
        self._names: dict[str, str] = {}

    def text(self, text: str) -> str:
        """Returns a text, scrubbed, with the new names."""
        return BLOB_NAME.sub(lambda name: self._names.get(name[0], name[0]), super().text(text))

    def raw(self, content: bytes) -> bytes:
        """Scrubs bytes, and leaves those that are not text as they are."""
        return self.secrets.mask(super().text(content.decode("latin-1")).encode("latin-1"))

    def rename(self, old: str, new: str) -> None:
        """Notes the digest that an output has once it is scrubbed."""
        self._names |= {old: new, spill_id(old): spill_id(new)}
        self._text.cache_clear()

    def mask_everywhere(self, needed: set[str]) -> None:
        """Masks each value that the patterns have found wherever it occurs, unless it is part of a `needed` name."""
        names = "\0".join(needed)
        values = [(label, value) for label, value in self.found if DISTINCTIVE.fullmatch(value) and value not in names]
        keys = [(label, line) for label, key in self.found if label == "private-key" for line in KEY_LINE.findall(key)]
        self.secrets.add(keys + values)
        self._text.cache_clear()
