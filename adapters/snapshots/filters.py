"""Converts files to the form in which a project's git stores them, which is the form that `git apply` patches."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from runtime.adapters.git import GitFailed, git, joined, split
from runtime.adapters.snapshots.project import user_environ
from runtime.adapters.snapshots.store import LINK, Change, GitStore, Version
from runtime.errors import InputError

ATTRIBUTES = "filter", "ident", "working-tree-encoding"
"""`git apply` copes with line ends by itself."""
OWN_FILTER = re.compile(r"^(?:local|worktree)\tfilter\.(.+)\.(?:clean|process)$", re.MULTILINE)


async def cleaned(
    store: GitStore, workspace: Path, changes: Mapping[str, Change], confined: bool
) -> tuple[dict[str, Change], list[str]]:
    """Returns the changes after the project's clean filters, and the paths whose filter was not run.

    A `confined` run must not get a program run outside, so then only the filters of the user's own settings are.
    """

    async def project(*arguments: str, feed: bytes = b"", **env: str) -> bytes:
        return await git("-c", "core.fsmonitor=false", *arguments, cwd=workspace, env=user_environ() | env, feed=feed)

    async def clean(path: str, version: Version | None, objects: str) -> Version | None:
        if version is None or version.kind == LINK:
            return version
        [content] = [content async for content in store.contents([version.blob])]
        name = await project(
            "hash-object", "-w", f"--path={path}", "--stdin", feed=content, GIT_OBJECT_DIRECTORY=objects
        )
        stored = await project("cat-file", "blob", name.decode().strip(), GIT_OBJECT_DIRECTORY=objects)
        return Version(version.kind, await store.put(stored))

    result = dict(changes)
    try:
        answers = split(await project("check-attr", "-z", "--stdin", *ATTRIBUTES, feed=joined(changes)))
        found = [row for row in zip(*[iter(answers)] * 3, strict=True) if row[2] not in ("unspecified", "unset")]
        settings = await project("config", "--list", "--show-scope", "--name-only") if found and confined else b""
        barred = OWN_FILTER.findall(settings.decode(errors="replace"))
        raw = {path for path, attribute, value in found if attribute == "filter" and value in barred}
        with tempfile.TemporaryDirectory() as objects:
            for path in {path for path, _, _ in found} - raw:
                result[path] = Change(*[await clean(path, version, objects) for version in changes[path]])
    except GitFailed as error:
        raise InputError(f"The project's clean filters cannot be run, so a patch would not apply. {error}") from None
    return {path: change for path, change in result.items() if change.old != change.new}, sorted(raw)
