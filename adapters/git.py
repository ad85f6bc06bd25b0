"""Runs git, with none of the user's variables but those that it is given."""

import os
from collections.abc import Iterable
from pathlib import Path
from subprocess import PIPE, Popen

import anyio

from runtime.errors import Failure

SPARE_HEAP_BYTES = "4000000"
"""Or glibc hands zlib's memory back after each file and faults it in again, which is most of a small file's time."""
LOCATION_VARIABLES = frozenset({
    "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_NAMESPACE",
})  # fmt: skip
"""These would lead git to another repository than that of its folder."""


class GitFailed(Failure):
    """git could not be started, or exited with an error."""


async def git(*arguments: str, cwd: str | Path, env: dict[str, str], feed: bytes = b"") -> bytes:
    """Runs git, and returns its output.

    A thread waits for it, since asyncio's child watcher complains of one that ends as it is killed.
    """
    env = env | {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C", "MALLOC_TOP_PAD_": SPARE_HEAP_BYTES}
    await anyio.lowlevel.checkpoint_if_cancelled()
    try:
        # In a session of its own, Ctrl-C does not reach it: an interrupted step still gets its snapshot.
        process = Popen(
            ["git", *arguments], stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd=cwd, env=env, start_new_session=True
        )
    except OSError as error:
        missing = isinstance(error, FileNotFoundError) and error.filename == "git"
        raise GitFailed("git is not installed." if missing else f"git failed: {error!r}") from None
    try:
        output, errors = await anyio.to_thread.run_sync(process.communicate, feed, abandon_on_cancel=True)
    except BaseException:
        process.kill()
        process.wait()
        raise
    if process.returncode not in (0, int("check-ignore" in arguments)):  # which exits with 1 if none is ignored
        raise GitFailed(f"git failed: {errors.decode(errors='replace').strip()[-500:]}")
    return output


def joined(records: Iterable[str]) -> bytes:
    """Encodes records for git's `-z` input."""
    return os.fsencode("".join(f"{record}\0" for record in records))


def split(output: bytes) -> list[str]:
    """Decodes the records of git's `-z` output."""
    return os.fsdecode(output).split("\0")[:-1]
