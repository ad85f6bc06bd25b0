"""Globs, and the rules of ignore files."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from runtime.adapters.tools.edits import lines_of

Matcher = Callable[[str], bool]


class Rule(NamedTuple):
    """Neighbouring lines of an ignore file that all ignore, or all bring back."""

    ignores: bool
    file: Matcher
    folder: Matcher


def matcher(patterns: Sequence[str], braces: bool = False) -> Matcher:
    """As in `.gitignore`: a glob with no slash matches a name at any depth, and one with a slash, the whole path."""
    from wcmatch import glob

    def union(globs: list[str]) -> re.Pattern[str]:
        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX | (glob.BRACE if braces else 0)
        return re.compile("|".join(glob.translate(globs, flags=flags, limit=1000 + len(globs))[0]) or "(?!)")

    paths = union([pattern.removeprefix("./").lstrip("/") for pattern in patterns if "/" in pattern])
    names = union([pattern for pattern in patterns if "/" not in pattern])
    return lambda path: bool(names.match(path[path.rfind("/") + 1 :]) or paths.match(path))


@lru_cache(maxsize=256)
def rules_of(ignore_file: bytes) -> tuple[Rule, ...]:
    """The strongest first."""
    lines = [re.sub(r"(?<!\\) +$", "", line) for line in lines_of(ignore_file) if not line.startswith("#")]
    rules = []
    for ignores, group in groupby((line for line in lines if line.strip("!/")), lambda line: line[0] != "!"):
        patterns = [line.removeprefix("!") for line in group]
        files = matcher([pattern for pattern in patterns if not pattern.endswith("/")])
        rules.append(Rule(ignores, files, matcher([pattern.removesuffix("/") for pattern in patterns])))
    return tuple(reversed(rules))
