"""The families of commands for which one grant covers other files and everyday options, such as `pytest *`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from runtime.core.policies.paths import is_secret
from runtime.core.policies.shell.lexer import Word
from runtime.core.policies.shell.options import Arguments, Unclear, parse

PYTEST = """
    -qvxsl -kmrn= --tb= --maxfail# --durations# --lf --ff --last-failed --failed-first --co --collect-only --no-header
    --verbose --quiet --exitfirst --disable-warnings --deselect= --ignore=
"""
CARGO = "-qv -p= --package= --all --workspace --all-targets --all-features --features= --lib --tests --test= --release"
LIBTEST = "-q --nocapture --show-output --exact --ignored --include-ignored --test-threads# --skip="
GO_TEST = "-v --run= --skip= --count# --timeout= --race --short --failfast --cover"
JS = """
    -t= --testNamePattern= --testPathPattern= --grep= --run --runInBand --verbose --silent --bail --ci --no-coverage
    --passWithNoTests --watchAll?
"""
OPTIONS = {
    # Those that a grant covers. Others can delete (`pytest --basetemp`) or run any program (`go test -exec`).
    "pytest": PYTEST,
    "unittest": "-bfqv -k=",
    "mypy": "--strict --ignore-missing-imports",
    "ruff check": "-q --select= --ignore= --diff --statistics",
    "cargo build": CARGO,
    "cargo check": CARGO,
    "cargo clippy": CARGO,
    "cargo test": CARGO,
    "go build": "-v",
    "go test": GO_TEST,
    "go vet": "",
    "jest": JS,
    "mocha": JS,
    "vitest": JS,
    "npm test": "",
    "npm run test": "",
    "pnpm test": JS,
    "yarn test": JS,
    "git add": "-Auv --all --update",
    "git commit": "-aq -m= --all --message=",
}
PASSED_ON = {"cargo test": LIBTEST, "npm test": JS, "npm run test": JS, "pnpm test": JS, "yarn test": JS}
"""The options after `--`, which go to the test runner."""
LAUNCHER = r"(?:(?:uv|poetry|pipenv|pdm|hatch) run|npx|pnpm exec|pnpm|yarn) "
FOLDER = r"(?:[\w./-]*/)?"
FAMILY = re.compile(rf"(?:{LAUNCHER})??(?:{FOLDER}python[\d.]* -m |{FOLDER})({'|'.join(OPTIONS)})", re.ASCII)
LONGEST_WORDS = 6
DURATION = re.compile(r"\d+(\.\d+)?[smh]?", re.ASCII)


class Member(NamedTuple):
    """A command of a family."""

    grant: str
    """It names the launcher and the path as they were typed, since another may be another program."""
    family: str
    arguments: Arguments


def member(words: Sequence[Word]) -> Member | None:
    """Returns a command's family, if its options are everyday ones and its operands are relative and no secrets."""
    words = untimed(words)
    for count in range(1, min(len(words), LONGEST_WORDS) + 1):
        start = " ".join(word.text for word in words[:count])
        if start.count(" ") == count - 1 and (found := FAMILY.fullmatch(start)):
            try:
                arguments = _arguments(found[1], list(words[count:]))
            except Unclear:
                return None
            if not all(map(_is_ordinary, arguments.operands)):
                return None
            sets_up = found[1] == "vitest" and any(word.text == "init" for word in arguments.operands)
            return None if sets_up else Member(f"{start} *", found[1], arguments)
    return None


def untimed(words: Sequence[Word]) -> Sequence[Word]:
    """Returns a command without a plain `timeout DURATION` before it."""
    return words[2:] if len(words) > 2 and words[0].text == "timeout" and DURATION.fullmatch(words[1].text) else words


def _arguments(family: str, words: list[Word]) -> Arguments:
    if family.startswith("go "):  # it writes long options with one dash
        words = [word._replace(text=re.sub(r"^-(?=[a-z]{2})", "--", word.text)) for word in words]
    texts = [word.text for word in words]
    end = texts.index("--") if family in PASSED_ON and "--" in texts else len(words)
    own = parse(words[:end], OPTIONS[family], mixed=True)
    own.operands.extend(parse(words[end + 1 :], PASSED_ON.get(family, ""), mixed=True).operands)
    return own


def _is_ordinary(word: Word) -> bool:
    text = word.text
    return not (word.glob or text.startswith(("/", "-", "@")) or ".." in text.split("/") or is_secret(text))
