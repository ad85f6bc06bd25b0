"""Picks the secret values out of a file of secrets, such as `.env`.

A value is taken whatever its name, unless it reads as words, a number, a host or a path: masking `us-east-1` would hide
honest text all over the project. Loaders disagree on quotes and comments, so each way to read a value is taken.
"""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

Named = tuple[str, str]

NAME = r"""(?<![\w.-])([\w.-]++)["']?"""
PAIR = re.compile(
    NAME + r"""(?:[ \t]*[=:](?!//)|(?<=password)[ \t])[ \t]*"""
    r"""(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'|[`“‘]([^`”’\n]{0,500}+)[`”’]|([^\s{\[][^\r\n]*+))"""
)
INNER_PAIR = re.compile(
    NAME + r"""(?:=|:-|: ?(?=["']))(?=["']([^"'\r\n]{1,500}+)["']|([^\s;&#"'`]{1,500}+)(?![^\s;&#"'`]))"""
)
"""One that shares its line or lies in a value, as in a connection string, JSON or `${NAME:-default}`."""
PROSE = re.compile(r"(?m)^[ \t]*#[^=:\n]*+: ++\S++ [^=\n]*+$")
LONE = re.compile(r"(?m)^[ \t]*([\w+/.-]{20,}+=*)\r?$")
"""A line of a private key, or a file that holds only a token."""
URL = re.compile(r"""://(?:([^/\s:"']*)(?::(?!\d+/)([^\s"',]{1,500}))?@)?[^/\s"'?]*+([^\s"',]*+)""")
MYSQL_DSN = re.compile(r":([^\s:]{1,500})@(?:tcp|unix)\(")
HEADER = re.compile(r"(?i)authorization: *\w+ +([\w+/=.-]{12,})")
SEPARATORS = re.compile(r"""\\n|[\s,;"'`]+|(?<![^\s;])[A-Za-z_-]++=(?=[^=])|\$\{\w++:?-|\}$""")

SECRET_WORD = r"TOKEN|SECRET|(?<!BY)PASS(WORD|WD|PHRASE)?|PWD?|(?<![a-z])PAT|SALT|MNEMONIC|CREDENTIAL"
CREDENTIAL = re.compile(rf"(?i)({SECRET_WORD}|(API|ACCESS|PRIVATE|SECRET)_?KEY)S?_?\d*$")
KEY = re.compile(r"(?i)(KEY|AUTH)S?_?\d*$")
"""It may name a column or a method as well, as in `SORT_KEY=createdAt`."""
QUALIFIED = re.compile(rf"(?i)({SECRET_WORD}|KEY)_")
"""As in `PASSWORD_ADMIN`, but also `TOKEN_EXPIRY`."""
COMPLEX = re.compile(r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z!@#$%^&*])\S+")

WORDY = re.compile(
    r"(?:[A-Z]?[a-z]{2,}+)++\d{0,4}|[A-Z]+\d{0,4}|\d+[A-Za-z]{0,2}|[a-z]\d\d?[a-z]|."
    r"|[A-Z]?[a-z]++[A-Z]{3,5}[a-z]{3,}+(?:[A-Z][a-z]{2,}+)++|[A-Z][a-z]{3,}+[A-Z]{3,5}[a-z]{5,}+"  # with an acronym
)
PUBLIC = re.compile(
    r"\$(\{.*|\(.*|[A-Z_]+)|<.*>"  # a variable or a placeholder
    r"|(~|\.\.?)/[\w./-]*|[\w.-]*/[\w./-]*\.[a-z]\w{1,4}|[\w.-]+\.(pem|key|crt|json|p8|p12)"  # a path
    r"|([a-z\d-]+\.){2,}[a-z]{2,8}(:\d+)?|[a-z][a-z.-]*:\d{2,5}|([\da-f]{0,4}:){7}[\da-f]{1,4}"  # a host
    r"|[a-z_]+(\.[a-z_]+)+"  # a dotted name
)
SHORTEST_MIXED, SHORTEST_PASSWORD, SHORTEST_RANDOM, SHORTEST_PHRASE, LONGEST_WORD = 6, 8, 12, 16, 20


def in_secret_file(text: str, label: str) -> Iterator[Named]:
    """Yields each secret value with its name, or with the `label` if it has none."""
    for name, value in _pairs(text):
        yield from _in_urls(value, name)
        parts = (part for part in SEPARATORS.split(value) if "://" not in part)
        yield from ((name, part) for part in parts if is_random(part))
    for name, value in (*_pairs(PROSE.sub("", text)), *_inner_pairs(text)):
        if _is_credential(name, value):
            yield name, value
    yield from _in_urls(PAIR.sub("", text), label)
    if "BEGIN CERTIFICATE" not in text or "PRIVATE KEY" in text:
        yield from ((label, line) for line in LONE.findall(text) if is_random(line))


def in_git_config(text: str) -> Iterator[Named]:
    """Yields the passwords and tokens in the addresses and headers of git's settings."""
    for user, password, _ in URL.findall(text):
        if is_random(user):
            yield "git-token", user
        if password and not password.startswith("${"):  # one that may be a word is masked only beside its user
            yield "git-password", password if is_password(password) else f"{user}:{password}"
    yield from (("git-token", token) for token in HEADER.findall(text))


def is_random(value: str) -> bool:
    """Whether much of a value is neither words nor numbers."""
    pieces = [piece for piece in re.findall("[A-Za-z0-9]+", value) if not piece.isdigit()]
    odd = sum(len(piece) for piece in pieces if len(piece) >= LONGEST_WORD or not WORDY.fullmatch(piece))
    generated = len(set(value) & set("!@#%&*")) > 1 and COMPLEX.match(value)  # symbols cut it into short pieces
    return len(value) >= SHORTEST_RANDOM and bool(odd >= SHORTEST_PASSWORD or generated) and not _is_public(value)


def _pairs(text: str) -> Iterator[Named]:
    """Yields each name with its value, as it is written and without its escapes."""
    for name, double, single, other, bare in PAIR.findall(text):
        yield name, double or single or other or re.split(r"[ \t]#", bare)[0].strip()
        if "\\" in double:
            yield name, re.sub(r'\\(["\\$])', r"\1", double)


def _inner_pairs(text: str) -> Iterator[Named]:
    for name, quoted, bare in INNER_PAIR.findall(text):
        yield name, quoted or (bare if "{" in bare else bare.removesuffix("}"))


def _in_urls(text: str, name: str) -> Iterator[Named]:
    for user, password, rest in URL.findall(text):
        if is_password(password):
            yield from ((name, form) for form in (password, unquote(password)))
        yield from ((name, part) for part in (user, *re.split("[/?&=:]", rest)) if is_random(part))
    yield from ((name, password) for password in MYSQL_DSN.findall(text) if is_password(password))


def _is_credential(name: str, value: str) -> bool:
    """Whether a value's name gives it away. The vaguer the name, the more the value must look the part."""
    if "://" in value or "\n" in value:
        return False
    if CREDENTIAL.search(name):
        return is_password(value)
    if KEY.search(name):
        shortest = SHORTEST_PASSWORD if re.search(r"\d", value) and "/" not in value else SHORTEST_PHRASE
        return len(value) >= shortest and is_password(value)
    return bool(QUALIFIED.search(name)) and is_password(value) and bool(COMPLEX.match(value))


def is_password(value: str) -> bool:
    """Whether a value that is called a secret is unlikely to occur in other text."""
    if re.fullmatch(r"[A-Za-z][a-z_ -]*|[A-Z_]+|[\W\d_]*", value):
        shortest = SHORTEST_PHRASE
    elif re.search(r"\d", value) and not re.fullmatch(r"[\da-f]+", value):  # short hex would turn up in hashes
        shortest = SHORTEST_MIXED
    else:
        shortest = SHORTEST_PASSWORD
    return len(value) >= shortest and not _is_public(value)


def _is_public(value: str) -> bool:
    """Whether a value names a variable, a file or a host."""
    top = re.match(r"/\w+/", value)
    return bool(PUBLIC.fullmatch(value) or (top and os.path.isdir(top[0])))
