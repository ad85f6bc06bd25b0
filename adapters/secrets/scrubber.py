"""Takes secrets and home paths out of whatever is about to be shared.

Each pattern is narrow, because a mask over honest text misleads whoever reads the export.
"""

import os
import re
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import asdict, replace

from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.secrets.settings import mask_for
from runtime.errors import InputError
from runtime.schemas.config import Setup
from runtime.schemas.messages import Call

T = TypeVar("T")

STAND_IN_HOME = "/home/user"
"""Not `~`: a path has to stay absolute to keep its verdict."""
TEXTS_REMEMBERED = 4096
"""Most texts of a log are the same few names and reasons."""
HOME_OF_PATH = re.compile(r"/(?:home|Users)/[^/]+")

_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=[\d\[][mK]))"
"""Not inside a word; but an escaped newline or a colour code is no word."""
_BREAK = r"(?:\s|\\[nr])"
TOKEN = re.compile(
    r"(?=[sgrxAhnpye])" + _START + "(?:"
    r"sk-(?:ant|proj|svcacct|admin|or)-[\w-]{20,}|sk-[A-Za-z0-9]{20,}"  # Anthropic, OpenAI and their likes
    r"|gsk_[A-Za-z0-9]{40,}|xai-[A-Za-z0-9]{40,}|hf_[A-Za-z0-9]{30,}"  # Groq, xAI, Hugging Face
    r"|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"  # GitHub, GitLab
    r"|A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35,}|ya29\.[\w.-]{30,}"  # AWS, Google
    r"|xox[abeprs]-\d[\w-]{10,}|[sr]k_(?:live|test)_[A-Za-z0-9]{20,}"  # Slack, Stripe
    r"|npm_[A-Za-z0-9]{36,}|pypi-Ag[\w-]{50,}"
    r"|eyJ[\w-]{8,4000}\.eyJ[\w-]{8,}\.[\w-]{8,}"  # a JSON Web Token
    ")",
    re.ASCII,
)
_KEY = r"[A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_GUTTER = r"[^\n]{0,200}?"
"""What `read_file`, `grep` or `diff` put before a line."""
PRIVATE_KEY = re.compile(
    rf"-----BEGIN {_KEY}(?:"
    rf"(?=.{{0,300}}?[A-Za-z0-9+/]{{40}})(?:(?!-----BEGIN ).){{0,20000}}?-----END {_KEY}"
    rf"|(?:{_BREAK}{_GUTTER}[A-Za-z0-9+/=]{{40,}})+(?:{_BREAK}[A-Za-z0-9+/=]+$)?"  # an output that was cut short
    ")",
    re.DOTALL,
)
KEY_END = re.compile(rf"-----END {_KEY}")
KEY_LINE = re.compile(r"(?:\s*\d+[\t:-])?[A-Za-z0-9+/=]+\r?")
_SECRET_NAME = r"(?:PASSWORD|PASSWD|SECRET|TOKEN|(?:API|SECRET|ACCESS|PRIVATE)_?KEY|_authToken)"
_NO_LITERAL = r"(?![$\[{<%/~.])"
LABELLED = [
    ("password", re.compile(rf"(://[^\s/:@]*:){_NO_LITERAL}[^\s/@\"']+(?=@)")),
    ("token", re.compile(r"(?i)(authorization\\?[\"']?: ?\\?[\"']?(?:bearer|basic|token) )[\w.~+/=-]{12,}")),
    ("secret", re.compile(rf"({_SECRET_NAME}=(\\?[\"'])){_NO_LITERAL}[^\s,);](?:(?!\2)[^\n]){{5,500}}(?=\2)")),
    (
        "secret",
        re.compile(rf"({_SECRET_NAME}=|aws_secret_access_key ?= ?){_NO_LITERAL}[^\s\"'`\\;&|()\[\]]{{6,}}+(?![(\[])"),
    ),
]
"""Values that only what stands before them gives away. That is the first group, and it stays."""


class Scrubber:
    """Masks known secrets, text that looks like a secret, and home paths."""

    def __init__(self, *setups: Setup, homes: bool = True) -> None:
        """Learns the secrets and home folders of these setups.

        A run that came from another machine has had several setups, and its first names its maker's home.
        """
        self.secrets = Secrets()
        self.found: set[tuple[str, str]] = set()
        """What the patterns have masked so far, each with its label."""
        for setup in setups:
            self.secrets.learn(setup.config, deep=True)
        self._homes = _home_patterns(setups) if homes else []
        self._text = lru_cache(TEXTS_REMEMBERED)(self.text)

    def text(self, text: str) -> str:
        """Returns a text, scrubbed."""
        if "PRIVATE KEY" in text:  # first, since a mask on one of its lines would hide its shape
            text = _without_key_tails(PRIVATE_KEY.sub(partial(self._mask, "private-key"), text))
        text = self.secrets.mask_text(text)
        for label, pattern in ("token", TOKEN), *LABELLED:
            if pattern.search(text):
                text = pattern.sub(partial(self._mask, label), text)
        for pattern in self._homes:
            text = pattern.sub(STAND_IN_HOME, text)
        return text

    def keys(self, content: bytes) -> str:
        """Returns a file's or a diff's content with its keys masked.

        It masks only what is surely a key, and every line keeps its number.
        """
        text = self.secrets.mask(content).decode(errors="replace")
        text = PRIVATE_KEY.sub(lambda key: "\n".join([mask_for("private-key")] * (key[0].count("\n") + 1)), text)
        return TOKEN.sub(mask_for("token"), text)

    def has_key(self, content: bytes) -> bool:
        """Returns whether `keys` would mask anything."""
        return self.keys(content) != content.decode(errors="replace")

    def _mask(self, label: str, match: re.Match[str]) -> str:
        before = match[1] if match.re.groups else ""
        self.found.add((label, match[0].removeprefix(before)))
        return before + mask_for(label)

    def __call__(self, value: T) -> T:
        """Returns a copy with every text in it scrubbed, however deep, so that no field can be forgotten."""
        try:
            return cast(T, self._copy(value))
        except RecursionError:
            raise InputError("The log holds a value that is nested too deeply to be scrubbed.") from None

    def _copy(self, value: Any) -> Any:
        match value:
            case str():
                return self._text(value)
            case Call():
                rest = self._copy({"id": value.id, "name": value.name, "opaque": value.opaque})
                return Call(arguments=self._arguments(value.arguments), **rest)
            case msgspec.Struct():
                fields = (pair for pair in asdict(value).items() if pair[1] and type(pair[1]) not in (int, float))
                return replace(value, **{name: self._copy(field) for name, field in fields})
            case dict():
                return {self._copy(key): self._copy(item) for key, item in value.items()}
            case list() | tuple():
                return type(value)(map(self._copy, value))
        return value

    def _arguments(self, arguments: str) -> str:
        """Scrubs a call's arguments.

        JSON may spell a secret with escapes, and has to stay JSON.
        """
        try:
            values = msgspec.json.decode(arguments)
            scrubbed = self._copy(values)
        except (msgspec.DecodeError, RecursionError):
            return self.text(arguments)
        return self.text(arguments) if scrubbed == values else msgspec.json.encode(scrubbed).decode()


def _without_key_tails(text: str) -> str:
    """Masks the last lines of private keys.

    `tail`, or an output that was cut, leaves the end of a private key without its beginning.
    """
    kept: list[str] = []
    for line in text.split("\n"):
        start = len(kept)
        while KEY_END.search(line) and start and KEY_LINE.fullmatch(kept[start - 1]):
            start -= 1
        if any(len(part) >= 40 for part in kept[start:]):
            kept[start:], line = [], KEY_END.sub(mask_for("private-key"), line)
        kept.append(line)
    return "\n".join(kept)


def _home_patterns(setups: Sequence[Setup]) -> list[re.Pattern[str]]:
    own = os.path.expanduser("~").rstrip("/")
    logged = [HOME_OF_PATH.match(path) for s in setups for path in (s.workspace, s.config.environment.cwd)]
    paths = {own, own and os.path.realpath(own), *(found[0] for found in logged if found)} - {"", "/"}
    return list(map(_home_pattern, sorted(paths, key=len, reverse=True)))


def _home_pattern(home: str) -> re.Pattern[str]:
    """Returns the pattern for a home folder.

    A home such as `/root` is also the end of many a longer path, and of an XML tag.
    """
    path = re.escape(home)
    start = "" if home.count("/") > 1 else rf"(?:(?<![\w.<~*-]{path})|(?<=\\[nrt]{path})|(?<=[\d\[][mK]{path}))"
    return re.compile(rf"{path}{start}(?![\w-]|\.\w)")
