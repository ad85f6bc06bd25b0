"""The file that says what an unfinished best of N was asked to do.

All else is found again from the attempts' logs and copies, and each step can be repeated. So it resumes after a kill
at any moment.
"""

import shutil
from contextlib import AbstractContextManager

import msgspec

from runtime.adapters import copies, disk
from runtime.adapters.copies import Copy
from runtime.app.archive import Archive
from runtime.app.batch.results import Results, locked_output
from runtime.app.config.layers import Tree
from runtime.app.copies import worktrees
from runtime.errors import InputError
from runtime.schemas import events as ev


class BestOfState(msgspec.Struct, frozen=True):
    """What a best of N was asked to do."""

    run: str
    """The run that the attempts are forks of."""
    size: int
    sandboxed: bool
    message: ev.UserMessage | None = None
    variants: dict[str, Tree] = {}
    """The settings that the attempts take in turn, by name."""
    winner: str = ""
    passed_before: bool | None = None
    """Whether the check passes with no work done, once that is known."""

    def variant(self, number: int) -> str:
        """Returns the name of an attempt's variant, if there are any."""
        return list(self.variants)[(number - 1) % len(self.variants)] if self.variants else ""


def read(archive: Archive, run: str) -> BestOfState | None:
    """Returns a run's unfinished best of N, if it has one."""
    file = copies.best_of_file(run, archive.home)
    try:
        return msgspec.json.decode(file.read_bytes(), type=BestOfState) if file.exists() else None
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"Cannot read {file}: {error}. Delete its folder to give that best of N up.") from None


def save(archive: Archive, best_of: BestOfState) -> None:
    """Writes a best of N's file. From then on, resuming its run resumes the best of N."""
    disk.write_private(copies.best_of_file(best_of.run, archive.home), msgspec.json.encode(best_of))


def close(archive: Archive, run: str) -> None:
    """Deletes a best of N's folder, its file first."""
    (file := copies.best_of_file(run, archive.home)).unlink(missing_ok=True)
    shutil.rmtree(file.parent, ignore_errors=True)


def locked(archive: Archive, run: str) -> AbstractContextManager[tuple[str, Results]]:
    """Locks a run's best of N for this process, and yields the id that starts those of its attempts."""
    busy = f"The attempts of run {run} are under way in another process."
    return locked_output(copies.best_of_file(run, archive.home).parent, busy)


async def abandon(archive: Archive, run: str) -> None:
    """Gives up a run's unfinished best of N, if it has one, and deletes the copies. The attempts' runs stay."""
    if copies.best_of_file(run, archive.home).parent.is_dir():
        with locked(archive, run) as (batch, _):
            for place in copies.root(archive.home).glob(f"{batch}-*"):
                await worktrees.discard(archive, Copy(str(place / "files"), ""))
            close(archive, run)
