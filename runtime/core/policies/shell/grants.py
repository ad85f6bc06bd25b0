"""What "always" keeps, and what a kept grant covers.

A grant is a command as it was typed, a family such as `pytest *`, or `exactly: LINE`. It never covers a command that
is more dangerous than the one that was approved.
"""

import hashlib
import shlex
from collections.abc import Sequence

from runtime.core.policies.paths import is_secret
from runtime.core.policies.rules import allows, words_of
from runtime.core.policies.shell.lexer import Word
from runtime.core.policies.shell.options import Unclear, parse
from runtime.core.policies.shell.readers import Analysis

LONGEST_CHARS = 160
PYTEST = """
    -qvxsl -kmrn= --tb= --maxfail# --durations# --lf --ff --last-failed --failed-first --co --collect-only --no-header
    --verbose --quiet --exitfirst --disable-warnings --deselect= --ignore=
"""
CARGO = "-qv -p= --package= --all --workspace --all-targets --all-features --features= --lib --tests --test= --release"
FAMILIES = {
    # Each with the options that its grant covers. Others can delete (`pytest --basetemp`) or run any program.
    "pytest": PYTEST,
    "python -m pytest": PYTEST,
    "python3 -m pytest": PYTEST,
    "uv run pytest": PYTEST,
    "mypy": "--strict --ignore-missing-imports",
    "ruff check": "-q --select= --ignore= --diff --statistics",
    "cargo build": CARGO,
    "cargo check": CARGO,
    "cargo clippy": CARGO,
    "cargo test": CARGO,
    "go build": "-v",
    "go test": "-v",
    "go vet": "",
    "git add": "-Auv --all --update",
    "git commit": "-aq -m= --all --message=",
}


def exact(line: str) -> str:
    """Returns the grant for this line and no other. A long line is named by its start and its hash."""
    if len(line) <= LONGEST_CHARS and line.isprintable():
        return f"exactly: {line}"
    digest = hashlib.sha256(line.encode(errors="surrogatepass")).hexdigest()[:32]
    return f"exactly #{digest}: {' '.join(line[:60].split())}…"


def offer(analysis: Analysis, widen: bool) -> tuple[str, ...]:
    """Returns the grant for one command of a line, if one can be safe. With `widen`, it may be a family's."""
    words = analysis.command.words
    if widen and (family := next((name for name in FAMILIES if _in_family(name, words)), None)):
        return (f"{family} *",)
    grant = shlex.join(word.text for word in words)
    literal = "*" not in grant and len(grant) <= LONGEST_CHARS and grant.isprintable()
    return (grant,) if literal and covers(grant, analysis) else ()


def covers(grant: str, analysis: Analysis) -> bool:
    """Whether a kept grant covers a command."""
    command = analysis.command
    if grant.startswith("exactly") or not allows(grant, [word.text for word in command.words]):
        return False
    if (family := grant.removesuffix(" *")) != grant and family in FAMILIES:
        return _in_family(family, command.words)
    # `python` or `rm -r build` is another thing with other input, or in another folder.
    fed = command.before in ("|", "|&") or command.has_input
    return "*" in grant or (analysis.at_root and not fed and not any(word.glob for word in command.words))


def _in_family(family: str, words: Sequence[Word]) -> bool:
    name = words_of(family)
    if tuple(word.text for word in words[: len(name)]) != name:
        return False
    try:
        operands = parse(words[len(name) :], FAMILIES[family], mixed=True).operands
    except Unclear:
        return False
    return not any(
        word.glob or word.text.startswith(("/", "-", "@")) or ".." in word.text.split("/") or is_secret(word.text)
        for word in operands
    )
