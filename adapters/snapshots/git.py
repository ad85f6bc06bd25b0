"""Runs git, with none of the user's variables but those that it is given."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

import anyio

from runtime.errors import Failure


class GitFailed(Failure):
    pass


async def git(
    *arguments: str, cwd: str | Path, env: dict[str, str], feed: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    env = env | {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}
    try:
        # In a session of its own, Ctrl-C does not reach it: an interrupted step still gets its snapshot.
        return await anyio.run_process(
            ["git", *arguments], input=feed or None, stdin=None if feed else subprocess.DEVNULL, cwd=cwd, env=env,
            start_new_session=True,
        )  # fmt: skip
    except subprocess.CalledProcessError as error:
        raise GitFailed(f"git failed: {error.stderr.decode(errors='replace').strip()[-500:]}") from None
    except (OSError, anyio.BrokenResourceError) as error:
        missing = isinstance(error, FileNotFoundError) and error.filename == "git"
        raise GitFailed("git is not installed." if missing else f"git failed: {error!r}") from None


def joined(records: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{record}\0" for record in records))


def split(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]
