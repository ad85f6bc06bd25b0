"""Runs the environment's own searcher, which is ripgrep or else grep, and reads its output in bounded memory."""

import re
import shlex
from collections.abc import Callable
from typing import NamedTuple

from runtime.adapters.environments.protocol import run_own
from runtime.adapters.tools.context import Context
from runtime.adapters.tools.output import MaskingSink, boundary
from runtime.errors import ToolError

LINE_BYTES = 500
BAD_PATTERN = 64
COMPLAINT_LINES = 20
BINARY_NOTICE = re.compile(
    r'.*: (binary file matches|WARNING: stopped searching binary file after match) \(found "\\0" .*'
)
PERL_ONLY = re.compile(r"(?<!\\)(?:\\\\)*(\\[dDpP]|\(\?)")
LINE_END = re.compile(r"(?<!\\)\$(?=$|[|)])")

CHOOSE = """
pattern={tolerant} search='env LC_ALL={locale} grep -IHn {options}'
if command -v rg >/dev/null; then
  pattern={pattern} search='rg --no-config --threads 1 --crlf --no-heading --color never -Hn {options}'
elif echo a | grep -P a >/dev/null 2>&1; then search="$search -P"
elif {perl_only}; then echo 'Only POSIX extended syntax works here: [0-9] for a digit, and no (?...).'; exit {bad}
else search="$search -E"; fi
echo | $search -e "$pattern" - >/dev/null
[ $? -lt 2 ] || exit {bad}
exec 2>/dev/null
"""
IN_FILES = 'exec $search -e "$pattern" -- {words}'
IN_TREES = """export search pattern
exec find {words} -name .git -prune -o -type f -exec sh -c 'exec $search -e "$pattern" -- "$@"' sh {{}} +"""


class Query(NamedTuple):
    """What to search for, and how much of each file to show."""

    pattern: str
    ignore_case: bool = False
    context: int = 0
    first_only: bool = False

    def script(self, where: str, words: str) -> str:
        """Returns the script for `IN_FILES` or `IN_TREES`, with these shell words for their paths."""
        pattern = self.pattern
        options = {"-i": self.ignore_case, "-m 1": self.first_only, f"-C {self.context}": self.context}
        # ripgrep sees past a CR and a BOM by itself; grep has to be told.
        tolerant = LINE_END.sub("\r?$", re.sub(r"^\^", "^(\ufeff)?", pattern))
        return CHOOSE.format(
            pattern=shlex.quote(pattern), tolerant=shlex.quote(tolerant), bad=BAD_PATTERN,
            options=" ".join(option for option, wanted in options.items() if wanted),
            perl_only="true" if PERL_ONLY.search(pattern) else "false", locale="C" if pattern.isascii() else "C.UTF-8",
        ) + where.format(words=words)  # fmt: skip


async def each_line(context: Context, script: str, take: Callable[[str], None]) -> None:
    """Runs a script, and passes on each line of text that it prints, masked and cut short."""
    complaint: list[str] = []
    unfinished = b""

    def split(data: bytes) -> None:
        nonlocal unfinished
        *whole, rest = (unfinished + data).split(b"\n")
        unfinished = rest[: LINE_BYTES + 1]
        for line in whole:
            text = line[: boundary(line, LINE_BYTES)].decode(errors="replace").rstrip("\r").replace("\ufeff", "", 1)
            if len(complaint) < COMPLAINT_LINES:
                complaint.append(text)
            if "\0" not in text and not BINARY_NOTICE.fullmatch(text):
                take(f"{text} [...]" if len(line) > LINE_BYTES else text)

    sink = MaskingSink(context.secrets, split)
    code = await run_own(context.environment, script, sink)
    sink.close()
    if code == BAD_PATTERN:
        raise ToolError("\n".join(["The pattern cannot be used:", *complaint]))
