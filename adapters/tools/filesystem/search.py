"""The `grep` and `glob` tools."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate, takewhile
from typing import NamedTuple

import anyio

from runtime.adapters.tools.context import Context
from runtime.adapters.tools.filesystem import guards
from runtime.adapters.tools.filesystem.listing import batches, glob_matcher, list_folder
from runtime.adapters.tools.filesystem.searcher import IN_FILES, IN_TREES, Query, each_line
from runtime.adapters.tools.tool import tool
from runtime.core.policies.paths import is_secret, shown, within
from runtime.errors import ToolError
from runtime.schemas.config import Count
from runtime.view.wording import count, listed

MAX_RESULTS, MAX_LINES, MAX_CONTEXT = 1000, 10_000, 100
EXAMPLES = 3
IGNORED_SECONDS, IGNORED_SECONDS_IF_EMPTY = 0.5, 2.0
"""How long ignored folders are looked through, to tell whether they hide a match."""
IGNORED_NOTE = "[Some ignored paths"
LINE_NUMBER = re.compile(r"(?=:\d+:)")
LIST_TREES = "exec find {words} -name .git -prune -o -type f -print 2>/dev/null"


class Scope(NamedTuple):
    """The paths that a `grep` covers, each as it is named from the workspace."""

    files: list[str]
    held: list[str]
    """The files that need approval."""
    ignored: list[str]
    included: Callable[[str], bool] = bool


@tool("read", paths=["path"])
async def grep(
    run: Context,
    pattern: str,
    path: str = ".",
    include: str = "",
    ignore_case: bool = False,
    context: Count = 0,
    files_only: bool = False,
    limit: Count = 0,
) -> str:
    """Search for a regex within lines. Returns path:line:text, cut at 500 bytes. Skips ignored and secret files.

    Args:
        path: A file or a folder. Name an ignored one to search it.
        include: A glob, such as *.py.
        context: Lines around each match; up to 100.
        limit: The most matches or files; up to 1000.
    """
    if "\n" in pattern:
        raise ToolError("A pattern matches within one line, so it cannot hold a line break.")
    query = Query(pattern, ignore_case, 0 if files_only else min(context, MAX_CONTEXT), files_only)
    with _timeout(run):
        scope = await _scope(run, path, include)
        with (enough := anyio.CancelScope()):
            hits = MatchCollector(query, scope.files, min(limit or MAX_RESULTS, MAX_RESULTS), enough)
            for batch in batches(scope.files):
                await each_line(run, query.script(IN_FILES, batch), hits.add)
    notes = []
    if scope.held:
        notes.append(f"[Likely secrets, searched only if `path` names one: {', '.join(scope.held[:5])}]")
    if not enough.cancel_called:
        first = Query(pattern, ignore_case, first_only=True)

        def matching(line: str) -> str:
            name, *rest = LINE_NUMBER.split(line.removeprefix("./"), maxsplit=1)
            return name if rest and scope.included(name) else ""

        notes += await _hidden(
            run, scope.ignored, lambda words: first.script(IN_TREES, words), matching, not hits.lines
        )
    return "\n".join([*(hits.lines or [f"No matches in {count(len(scope.files), 'file')}."]), *notes])


@tool("read")
async def glob(context: Context, pattern: str) -> str:
    """List up to 1000 of the workspace's files, by a glob such as src/**/*.py. Skips ignored ones, unless named.

    Args:
        pattern: With no slash, it matches names at any depth; ./* matches the top level only. {a,b} works.
    """
    workspace = context.environment.workspace
    if within(pattern, workspace):
        pattern = "./" + pattern[len(workspace) :].lstrip("/")
    if pattern.startswith(("/", "~/")) or ".." in pattern.split("/"):
        raise ToolError(f"A pattern must stay inside the workspace, {workspace}.")
    wanted = glob_matcher(f"{pattern}**" if pattern.endswith("/") else pattern)
    # The folder that the pattern spells out is the only one to list, and is listed even if it is ignored.
    folder = posixpath.normpath("/".join(takewhile(re.compile(r"[^*?[{\\]+").fullmatch, pattern.split("/")[:-1])))
    with _timeout(context):
        if not await _is_plain_folder(context, folder):
            return "No files match."
        listing = await list_folder(context.environment, posixpath.normpath(f"{workspace}/{folder}"))
    prefix = "" if folder == "." else f"{folder}/"
    named = [name for name in listing.ignored if prefix + name == pattern.removeprefix("./") and name[-1] != "/"]
    found = list(filter(wanted, (prefix + name for name in sorted(listing.files + named))))
    if len(found) > MAX_RESULTS:
        return "\n".join([*found[:MAX_RESULTS], _only_the_first(MAX_RESULTS)])

    def matching(line: str) -> str:
        return line.removeprefix("./") if wanted(line.removeprefix("./")) else ""

    deep = (
        "/" not in pattern or "**" in pattern or pattern.endswith("/") or pattern.removeprefix(f"{folder}/").count("/")
    )
    ignored = [prefix + name for name in listing.ignored if (deep if name.endswith("/") else wanted(prefix + name))]
    ignored = [name for name in ignored if name not in found]
    notes = await _hidden(context, ignored, lambda words: LIST_TREES.format(words=words), matching, not found)
    return "\n".join([*(found or ["No files match."]), *notes])


class MatchCollector:
    """Collects a searcher's lines, and cancels the search at the first match past the limit."""

    def __init__(self, query: Query, files: list[str], limit: int, enough: anyio.CancelScope) -> None:
        self.lines: list[str] = []
        self._query, self._files, self._limit, self._enough = query, {*files, "./-"}, limit, enough
        self._matches = self._last_match = 0

    def add(self, line: str) -> None:
        """Takes the next line: a match, a line around one, or a separator."""
        if self._enough.cancel_called:
            return
        names = (line[: found.start()] for found in LINE_NUMBER.finditer(line))
        name = next((name for name in names if name in self._files), "")
        is_match = bool(name) or not self._query.context
        if (is_match and self._matches == self._limit) or len(self.lines) == MAX_LINES:
            after = self.lines[self._last_match :][: self._query.context]
            self.lines[self._last_match :] = [*takewhile("--".__ne__, after), _only_the_first(self._matches)]
            self._enough.cancel()
            return
        self.lines.append(name if name and self._query.first_only else line)
        if is_match:
            self._matches, self._last_match = self._matches + 1, len(self.lines)


async def _scope(context: Context, path: str, include: str) -> Scope:
    """Returns what a search covers. A file under a deny rule is in no part of it."""
    real = await context.resolve(path)
    name = shown(real, context.environment.workspace)
    try:
        await context.environment.read(real, 1)
        return Scope([name], [], [])
    except FileNotFoundError:
        raise await guards.missing(context, path, real) from None
    except IsADirectoryError:
        listing = await list_folder(context.environment, real)
    wanted, prefix = glob_matcher(include or "*"), "" if name == "." else name.rstrip("/") + "/"

    def included(file: str) -> bool:
        return not include or wanted(file.removeprefix(prefix)) or wanted(file)

    scope = Scope([], [], [prefix + name for name in listing.ignored], included)
    approved = context.restriction(path, real)
    for file in listing.files:
        if included(prefix + file):
            found = context.restriction(prefix + file, f"{path}/{file}")
            if not found or (found.kind == "ask" and approved and approved.rule == found.rule and not is_secret(file)):
                scope.files.append(prefix + file)
            elif found.kind != "deny":
                scope.held.append(prefix + file)
    return scope


async def _is_plain_folder(context: Context, folder: str) -> bool:
    """Whether a folder of the workspace exists, outside `.git`, with no link on the way to it."""
    whole = posixpath.normpath(f"{context.environment.workspace}/{folder}")
    try:
        if ".git" not in folder.split("/") and await context.environment.resolve([whole]) == [whole]:
            await context.environment.read(whole, 1)
    except OSError as error:
        return isinstance(error, IsADirectoryError)
    return False


async def _hidden(
    context: Context, ignored: list[str], script: Callable[[str], str], matching: Callable[[str], str], empty: bool
) -> list[str]:
    """Returns a note if ignore rules hid a match. `matching` gives the file, if a line of output shows one.

    That a restricted file matches would tell what it holds, so it is passed over.
    """
    places = {name for name in ignored if not context.restriction(name)}
    hiding: set[str] = set()

    def take(line: str) -> None:
        if scope.cancel_called or not (name := matching(line)):
            return
        place = next(filter(places.__contains__, accumulate(re.findall(r"[^/]+/?", name))), "")
        if place and place not in hiding and not context.restriction(name):
            hiding.add(place)
            if len(hiding) == (EXAMPLES if empty else 1):
                scope.cancel()

    ignored = [name for name in ignored if name in places]
    with anyio.move_on_after(IGNORED_SECONDS_IF_EMPTY if empty else IGNORED_SECONDS) as scope:
        for batch in batches([posixpath.join(".", name.rstrip("/")) for name in ignored]):
            await each_line(context, script(batch), take)
    if hiding:
        return [f"{IGNORED_NOTE} have matches, as in {', '.join(sorted(hiding))}. Name one to search it.]"]
    if empty and scope.cancelled_caught:
        return [f"{IGNORED_NOTE} were not searched: {listed(ignored, EXAMPLES)}]"]
    return []


def _only_the_first(number: int) -> str:
    return f"[Only the first {number} are shown. Narrow the search.]"


@contextmanager
def _timeout(context: Context) -> Iterator[None]:
    seconds = context.state.config.environment.timeout
    with anyio.move_on_after(seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise ToolError(f"The search timed out after {seconds:g} s. Narrow it.")
