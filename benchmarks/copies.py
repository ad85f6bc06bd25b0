"""Times the copy of a workspace for one attempt of a best of N: `python benchmarks/copies.py [FILES [INSTALLED]]`."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import anyio

from runtime.adapters.copies import Copy
from runtime.adapters.environments.sandbox import bubblewrap
from runtime.adapters.snapshots.snapshotter import Snapshotter
from runtime.adapters.snapshots.store import GitStore
from runtime.app.copies.confinement import fill
from runtime.app.copies.work import record_base
from runtime.schemas.config import SnapshotsConfig

FILES_PER_FOLDER, FILE_BYTES = 25, 4000


def populate(folder: Path, files: int) -> None:
    """Writes so many distinct files of text."""
    for number in range(files):
        file = folder / f"d{number // FILES_PER_FOLDER}" / f"f{number}.js"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(os.urandom(FILE_BYTES // 2).hex())


def clocks() -> tuple[float, float]:
    """Returns the time of day, and the CPU time of this process and its children."""
    return time.perf_counter(), sum(os.times()[:4])


async def main(files: int = 10_000, installed: int = 30_000) -> None:
    """Prints the time of the copy and of its first snapshot, with and without the sandbox."""
    with tempfile.TemporaryDirectory() as temporary:
        top, limits = Path(temporary).resolve(), SnapshotsConfig()
        os.environ["RUNTIME_HOME"] = str(top / "home")
        origin, store = top / "project", GitStore(top / "home")
        populate(origin, files)
        subprocess.run(["sh", "-c", "git init -q && git add -A"], cwd=origin, check=True)
        populate(origin / "node_modules", installed)
        with closing(Snapshotter(store, str(origin))) as snapshotter:
            skipped = (await snapshotter.take("run", limits)).skipped
        os.sync()
        print(f"{files:,} files, and {installed:,} in node_modules")
        for sandboxed in [False] if bubblewrap.problem() else [True, False]:
            blank = Copy(
                str(top / "home" / "copies" / str(sandboxed) / "project"), str(origin), mounted_at_origin=sandboxed
            )
            times = [clocks()]
            copy = fill(blank, skipped)
            times.append(clocks())
            await record_base(store, copy, limits)
            times.append(clocks())
            for what, start, end in zip(("copy", "first snapshot"), times, times[1:], strict=False):
                how = f"sandbox, {len(copy.overlays)} overlays" if sandboxed else "no sandbox"
                print(f"{how:20} {what:15} {end[0] - start[0]:5.2f} s, {end[1] - start[1]:5.2f} s of CPU")


if __name__ == "__main__":
    anyio.run(main, *map(int, sys.argv[1:]))
