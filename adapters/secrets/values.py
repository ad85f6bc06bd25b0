"""Picks the secret values out of a file of secrets, such as `.env`.

A value is taken whatever its name, unless it reads as words, a number or a path: masking `us-east-1` would hide honest
text all over the project.
"""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

Named = tuple[str, str]

PAIR = re.compile(
    r"""(?<![\w.-])([\w.-]++)["']?(?:[ \t]*[=:](?!//)|(?<=password)[ \t])[ \t]*"""
    r"""(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'|([^\s{\[][^\r\n]*+))"""
)
LONE = re.compile(r"(?m)^[ \t]*([\w+/.-]{20,}+=*)\r?$")
"""A line of a private key, or a file that holds only a token."""
URL = re.compile(r"""://(?:([^/\s:@"']*+)(?::([^/\s"']+))?@)?[^/\s"'?]*+([^\s"']*+)""")
HEADER = re.compile(r"(?i)authorization: *\w+ +([\w+/=.-]{12,})")
CREDENTIAL = re.compile(r"(?i)(TOKEN|SECRET|PASS(WORD|WD|PHRASE)?|PWD?|(?<![a-z])PAT|KEY|SALT|AUTH)S?_?\d*$")
WORDY = re.compile(r"(?:[A-Z]?[a-z]{2,}+)++\d{0,4}|[A-Z]+\d{0,4}|\d+[A-Za-z]{0,2}|.")
IDENTIFIER = re.compile(r"[a-z]+([_.][a-z]+)+")
FILE = re.compile(r"[~.]*/[\w./-]*\.[a-z]\w{1,4}")
SEPARATORS = re.compile(r"""\\n|[\s,;"']+""")
SHORTEST_PASSWORD, SHORTEST_RANDOM, SHORTEST_PHRASE, LONGEST_WORD = 8, 12, 16, 19


def in_secret_file(text: str, label: str) -> Iterator[Named]:
    """Yields each secret value with its name, or with the `label` if it has none."""
    for name, double, single, bare in PAIR.findall(text):
        value = double or single or re.split(r"[ \t]#", bare)[0].strip()
        forms = dict.fromkeys([value, re.sub(r'\\(["\\$])', r"\1", double) or value])
        if "://" in value:
            yield from _in_urls(value, name)
        elif CREDENTIAL.search(name) and _is_password(value) and "\n" not in value:
            yield from ((name, form) for form in forms)
        parts = (part for part in SEPARATORS.split(value) if "://" not in part)
        yield from ((name, part) for part in parts if is_random(part) and not _is_reference(part))
    yield from _in_urls(PAIR.sub("", text), label)
    if "BEGIN CERTIFICATE" not in text or "PRIVATE KEY" in text:
        yield from ((label, line) for line in LONE.findall(text) if is_random(line))


def in_git_config(text: str) -> Iterator[Named]:
    """Yields the passwords and tokens in the addresses and headers of git's settings."""
    for user, password, _ in URL.findall(text):
        if is_random(user):
            yield "git-token", user
        if password and not _is_reference(password):  # one that may be a word is masked only beside its user
            yield "git-password", password if _is_password(password) else f"{user}:{password}"
    yield from (("git-token", token) for token in HEADER.findall(text))


def _in_urls(text: str, name: str) -> Iterator[Named]:
    for user, password, rest in URL.findall(text):
        if _is_password(password):
            yield from ((name, form) for form in (password, unquote(password)))
        yield from ((name, part) for part in (user, *re.split("[/?&=]", rest)) if is_random(part))


def _is_password(value: str) -> bool:
    """Whether a value that is called a secret is unlikely to occur in other text."""
    if _is_reference(value) or IDENTIFIER.fullmatch(value) or not re.search(r"[^\W\d_]", value):
        return False
    wordy = re.fullmatch(r"[A-Za-z][a-z_ -]*|[A-Z_]+", value)
    return len(value) >= (SHORTEST_PHRASE if wordy else SHORTEST_PASSWORD)


def is_random(value: str) -> bool:
    """Whether much of a value is neither words nor numbers."""
    pieces = [piece for piece in re.findall("[A-Za-z0-9]+", value) if not piece.isdigit()]
    odd = sum(len(piece) for piece in pieces if len(piece) > LONGEST_WORD or not WORDY.fullmatch(piece))
    return len(value) >= SHORTEST_RANDOM and odd >= SHORTEST_PASSWORD


def _is_reference(value: str) -> bool:
    """Whether a value names a variable or a file."""
    if re.match(r"\$(\{|\(|[A-Z_]+$)", value) or FILE.fullmatch(value):
        return True
    return value.startswith("/") and value.count("/") > 1 and os.path.isdir(os.path.dirname(value))
