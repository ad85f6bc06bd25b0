"""Assembles a provider's own fields, above all reasoning and its signatures, so that they can go back whole."""

from typing import Any

from runtime.core.patch import too_deep
from runtime.engine.ports import ModelError
from runtime.schemas.messages import Reply

MAX_DEPTH = 64
PLAIN = "reasoning_content", "reasoning"
BLOCKS = "thinking_blocks", "reasoning_details", "reasoning_items"
STREAMED = "thinking", "text", "summary"
"""The texts of a block that come in pieces."""


class ProviderFields:
    """Accumulates the provider's own fields of a reply or a call, from streamed deltas."""

    def __init__(self) -> None:
        self.chars = 0
        self._plain: dict[str, list[str]] = {}
        self._blocks: dict[str, list[tuple[dict[str, Any], dict[str, list[str]]]]] = {}
        self._others: dict[str, Any] = {}

    def add(self, delta: dict[str, Any], skipped: frozenset[str]) -> str:
        """Takes in a delta, and returns the reasoning in it that a person can read."""
        thought = ""
        for name, value in delta.items():
            if name in skipped or not value:
                continue
            if not isinstance(value, str) and too_deep(value, MAX_DEPTH):
                raise ModelError("transient", f"The reply's field {name[:80]!r} is nested too deep.", billed=True)
            if name in PLAIN:
                thought = as_text(value)
                self._plain.setdefault(name, []).append(thought)
                self.chars += len(thought)
            elif name in BLOCKS:
                for piece in value:
                    self._add_to_block(name, piece)
            else:
                self._others[name] = _merged(self._others.get(name), value)
        return thought

    def whole(self, held: tuple[str, ...] = ()) -> dict[str, Any]:
        """Returns the fields, with each text once and no block that lacks its signature.

        What is `held` is kept elsewhere.
        """
        fields = dict(self._others)
        if isinstance(extra := fields.pop("provider_specific_fields", None), dict):  # litellm repeats things there
            extra = {name: value for name, value in extra.items() if value and name not in (*PLAIN, *BLOCKS, *held)}
            fields |= {"provider_specific_fields": extra} if extra else {}
        for name, parts in self._blocks.items():
            intact = [(block, texts) for block, texts in parts if all(map(_is_intact, texts.values()))]
            blocks = [block | {key: joined(pieces) for key, pieces in texts.items()} for block, texts in intact]
            if blocks := [block for block in blocks if _is_signed(name, block)]:
                fields[name] = blocks
        if self._plain and not Reply(opaque=fields).thinking:
            name = next(name for name in PLAIN if name in self._plain)
            fields[name] = joined(self._plain[name])
        return fields

    def _add_to_block(self, name: str, piece: dict[str, Any]) -> None:
        """Adds a piece to the last block, or starts another if that is signed or the piece says that it is new."""
        blocks = self._blocks.setdefault(name, [])
        last = blocks[-1][0] if blocks else None
        if (
            last is None
            or any(map(last.get, ("signature", "data", "encrypted_content")))
            or any(piece.get(key) != last.get(key) for key in ("type", "index", "id"))
        ):
            blocks.append(({}, {}))
        block, texts = blocks[-1]
        for key, value in piece.items():
            if key in STREAMED and isinstance(value, str):
                texts.setdefault(key, []).append(value)
                self.chars += len(value)
            elif value is not None:
                block[key] = value
                self.chars += key == "signature" and bool(value)


def as_text(content: Any) -> str:
    """Returns content as text. It is a string, or from some servers a list of parts."""
    return content if isinstance(content, str) else "".join([part.get("text") or "" for part in content or ()])


def joined(pieces: list[str]) -> str:
    """Joins streamed pieces into valid Unicode.

    A stream may split a surrogate pair between two pieces, or hold half of one, which no JSON can carry.
    """
    text = "".join(pieces)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _is_intact(pieces: list[str]) -> bool:
    """Returns whether a text needed no repair. A signature does not hold for one that did."""
    return joined(pieces).count("\ufffd") == "".join(pieces).count("\ufffd")


def _is_signed(name: str, block: dict[str, Any]) -> bool:
    if name == "reasoning_items":
        summary = block.get("summary") or []
        readable = isinstance(summary, list) and all(isinstance(part, dict) for part in summary)
        return readable and bool(block.get("encrypted_content"))
    needs_signature = name == "thinking_blocks" or str(block.get("format")).startswith("anthropic")
    return not needs_signature or bool(block.get("signature") or block.get("data"))


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items() if value is not None}
    return old + new if isinstance(old, list) and isinstance(new, list) else new
