"""Sorts a command's arguments into options and operands, from a list of the options that it may have."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from runtime.core.policies.shell.lexer import Word


class Unclear(Exception):
    """The command is not one that is known to be harmless. The message says why."""


class Arguments(NamedTuple):
    """A command's options, each with its value, and its operands."""

    options: list[tuple[str, str]]
    operands: list[Word]

    def has(self, *names: str) -> bool:
        """Whether any of these options was given."""
        return any(name in names for name, _ in self.options)

    def values(self, *names: str) -> list[str]:
        """Returns the values that were given for these options."""
        return [value for name, value in self.options if name in names]


def parse(words: Sequence[Word], listed: str, mixed: bool = False) -> Arguments:
    """Sorts words into options and operands. Raises `Unclear` for an option that is not listed.

    Options end at the first operand, unless they are `mixed` with the operands.

    In the list, `-abc` is three flags and `-0..9` a count such as `-20`. An ending of `=` takes a text, `#` a number,
    and `?` a text only if it is attached.
    """
    kinds, found, rest = kinds_of(listed), Arguments([], []), iter(words)
    for word in rest:
        text = word.text
        if text == "--":
            found.options.append((text, str(len(found.operands))))
            break
        if text == "-" or not text.startswith("-"):
            found.operands.append(word)
            if not mixed:
                break
        elif word.glob and not word.source.startswith("--include="):  # a file of such a name only narrows that one
            raise Unclear(f"the pattern {word.source} could become any option")
        elif text[1:].isdigit() and "-0..9" in kinds:
            found.options.append((text, ""))
        else:
            for name, kind, value in _split(text, kinds):
                if value is None and kind in ("=", "#"):
                    value = _value(name, next(rest, None))
                if kind == "#" and not (value or "").lstrip("+-").rstrip("kKmMG").isdigit():
                    raise Unclear(f"{name} takes a number")
                found.options.append((name, value or ""))
    found.operands.extend(rest)
    return found


def _split(text: str, kinds: dict[str, str]) -> list[tuple[str, str, str | None]]:
    """Returns each option in one word, with its kind and its attached value."""
    if text.startswith("--"):
        name, equals, value = text.partition("=")
        if name not in kinds or (equals and not kinds[name]):
            raise Unclear(f"{name} is not a known option")
        return [(name, kinds[name], value if equals else None)]
    options: list[tuple[str, str, str | None]] = []
    for at, letter in enumerate(text[1:], 2):
        if (name := f"-{letter}") not in kinds:
            raise Unclear(f"{name} is not a known option")
        if kinds[name]:
            return [*options, (name, kinds[name], text[at:] or None)]
        options.append((name, "", None))
    return options


def _value(name: str, word: Word | None) -> str:
    # Were a version of the program to take no value here, what looks like an option would be one.
    if word is None or word.glob or (name != "-e" and word.text.startswith("-") and word.text[1:2].strip("0123456789")):
        raise Unclear(f"{name} has no plain value")
    return word.text


@functools.cache
def kinds_of(listed: str) -> dict[str, str]:
    """Maps each option in a list to its kind: "", `=`, `#` or `?`."""
    kinds: dict[str, str] = {}
    for entry in listed.split():
        name = entry.rstrip("=#?")
        names = [name] if name.startswith("--") or name == "-0..9" else [f"-{letter}" for letter in name[1:]]
        kinds |= dict.fromkeys(names, entry[len(name) :])
    return kinds
