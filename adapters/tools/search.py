"""The `grep` and `glob` tools. The searcher is the environment's own: ripgrep, or else grep."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from runtime.adapters.environments.protocol import run_own
from runtime.adapters.tools.context import Context
from runtime.adapters.tools.listing import batches, files_under, glob_matcher
from runtime.adapters.tools.output import MaskingSink, boundary
from runtime.adapters.tools.tool import tool
from runtime.core.policies.paths import is_secret, shown, within
from runtime.errors import ToolError

MAX_RESULTS = 1000
LINE_BYTES = 500
BAD_PATTERN = 64
BINARY_NOTICE = re.compile(
    r'.*: (binary file matches|WARNING: stopped searching binary file after match) \(found "\\0" .*'
)
PERL_ONLY = re.compile(r"(?<!\\)(?:\\\\)*(\\[dDpP]|\(\?)")
LINE_END = re.compile(r"(?<!\\)\$(?=$|[|)])")

SEARCH = """
pattern={tolerant} search='env LC_ALL={locale} grep -IHn {case}'
if command -v rg >/dev/null; then
  pattern={pattern} search='rg --no-config --threads 1 --crlf --no-heading --color never -Hn {case}'
elif echo a | grep -P a >/dev/null 2>&1; then search="$search -P"
elif {perl_only}; then echo 'Only POSIX extended syntax works here: [0-9] for a digit, and no (?...).'; exit {bad}
else search="$search -E"; fi
echo | $search -e "$pattern" - >/dev/null
[ $? -lt 2 ] || exit {bad}
exec $search -e "$pattern" -- {files} 2>/dev/null
"""


@tool("read", paths=["path"])
async def grep(context: Context, pattern: str, path: str = ".", include: str = "", ignore_case: bool = False) -> str:
    """Search files for a regular expression. Returns path:line:text. Skips ignored, binary and likely secret files.

    Args:
        path: A file or a folder.
        include: Only files that match this glob, such as *.py.
    """
    if "\n" in pattern:
        raise ToolError("A pattern matches within one line, so it cannot hold a line break.")
    with _timeout(context):
        files, held = await _searched(context, path, include)
        with (enough := anyio.CancelScope()):
            hits = MatchCollector(enough)
            for batch in batches(files):
                sink = MaskingSink(context.secrets, hits.add)
                code = await run_own(context.environment, _script(pattern, ignore_case, batch), sink)
                sink.close()
                if code == BAD_PATTERN:
                    raise ToolError("\n".join(["The pattern cannot be used:", *hits.lines]))
    skipped = f"\n[Likely secrets, searched only if `path` names one: {', '.join(held[:5])}]" if held else ""
    noun = "file" if len(files) == 1 else "files"
    return _report(hits.lines, f"No matches in {len(files)} {noun}.") + skipped


@tool("read")
async def glob(context: Context, pattern: str) -> str:
    """List the workspace's files that match a glob, such as src/**/*.{ts,tsx}. Skips ignored files.

    Args:
        pattern: With no slash, it matches names at any depth; ./* matches the top level only.
    """
    workspace = context.environment.workspace
    if within(pattern, workspace):
        pattern = "./" + pattern[len(workspace) :].lstrip("/")
    if pattern.startswith(("/", "~/")) or ".." in pattern.split("/"):
        raise ToolError(f"A pattern must stay inside the workspace, {workspace}.")
    wanted = glob_matcher(f"{pattern}**" if pattern.endswith("/") else pattern)
    with _timeout(context):
        files = await files_under(context.environment, workspace)
    return _report([path for path in files if wanted(path)], "No files match.")


class MatchCollector:
    """Collects a searcher's output, a line at a time and in bounded memory."""

    def __init__(self, enough: anyio.CancelScope) -> None:
        self.lines: list[str] = []
        self._enough, self._line = enough, b""

    def add(self, data: bytes) -> None:
        """Takes the next chunk, and cancels the search once there are enough lines."""
        *whole, rest = (self._line + data).split(b"\n")
        self._line = rest[: LINE_BYTES + 1]
        for line in whole:
            if len(self.lines) > MAX_RESULTS:
                return self._enough.cancel()
            text = line[: boundary(line, LINE_BYTES)].decode(errors="replace").rstrip("\r").replace(":\ufeff", ":", 1)
            if "\0" not in text and not BINARY_NOTICE.fullmatch(text):
                self.lines.append(f"{text} [...]" if len(line) > LINE_BYTES else text)
        return None


async def _searched(context: Context, path: str, include: str) -> tuple[list[str], list[str]]:
    """Returns the files to search and those that need approval, each as it is named from the workspace.

    A file under a deny rule is in neither.
    """
    real = await context.resolve(path)
    name = shown(real, context.environment.workspace)
    try:
        await context.environment.read(real, 1)
        return [name], []
    except IsADirectoryError:
        files = await files_under(context.environment, real)
    wanted, prefix = glob_matcher(include or "*"), "" if name == "." else name.rstrip("/") + "/"
    plain: list[str] = []
    held: list[str] = []
    approved = context.restriction(path, real)
    for file in files:
        if not include or wanted(file) or wanted(prefix + file):
            found = context.restriction(prefix + file, f"{path}/{file}")
            if not found or (found.kind == "ask" and approved and approved.rule == found.rule and not is_secret(file)):
                plain.append(prefix + file)
            elif found.kind != "deny":
                held.append(prefix + file)
    return plain, held


def _script(pattern: str, ignore_case: bool, files: str) -> str:
    # ripgrep sees past a CR and a BOM by itself; grep has to be told.
    tolerant = LINE_END.sub("\r?$", re.sub(r"^\^", "^(\ufeff)?", pattern))
    return SEARCH.format(
        files=files, pattern=shlex.quote(pattern), tolerant=shlex.quote(tolerant), case="-i" if ignore_case else "",
        perl_only="true" if PERL_ONLY.search(pattern) else "false", locale="C" if pattern.isascii() else "C.UTF-8",
        bad=BAD_PATTERN,
    )  # fmt: skip


def _report(lines: list[str], otherwise: str) -> str:
    if len(lines) > MAX_RESULTS:
        lines = [*lines[:MAX_RESULTS], f"[Only the first {MAX_RESULTS} are shown. Narrow the search.]"]
    return "\n".join(lines) or otherwise


@contextmanager
def _timeout(context: Context) -> Iterator[None]:
    seconds = context.state.config.environment.timeout
    with anyio.move_on_after(seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise ToolError(f"The search timed out after {seconds:g} s. Narrow it.")
