"""The pytest plugin: each `*.run.jsonl` is a test. pytest loads it in every run, so it imports nothing until one is."""

from collections.abc import Iterator
from pathlib import Path

import pytest

SUFFIX = ".run.jsonl"


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--accept-runs`."""
    parser.addoption(
        "--accept-runs", action="store_true", help=f"Accept how each *{SUFFIX} now replays, in a file beside it."
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Collect each recorded run."""
    return RunFile.from_parent(parent, path=file_path) if file_path.name.endswith(SUFFIX) else None


class RunFile(pytest.File):
    """A recorded run, as a test file."""

    def collect(self) -> Iterator[pytest.Item]:
        """Yield the file's one test."""
        yield Replay.from_parent(self, name="replay")


class Replay(pytest.Item):
    """The test that a recorded run replays as it did."""

    def runtest(self) -> None:
        """Replay the log, and fail with its differences."""
        from runtime.testing.regression import complaint

        if text := complaint(self.path, self.config.rootpath, accept=self.config.getoption("--accept-runs")):
            pytest.fail(text, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        """Name the test in reports."""
        return self.path, 0, f"replay of {self.path.name}"
