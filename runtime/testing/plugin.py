"""The pytest plugin: each `*.run.jsonl` is a test. pytest loads it in every run, so it imports nothing until one is."""

from collections.abc import Iterator
from pathlib import Path

import pytest

SUFFIX = ".run.jsonl"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--accept-runs", action="store_true", help=f"Accept how each *{SUFFIX} now replays, in a file beside it."
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return RunFile.from_parent(parent, path=file_path) if file_path.name.endswith(SUFFIX) else None


class RunFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield Replay.from_parent(self, name="replay")


class Replay(pytest.Item):
    def runtest(self) -> None:
        from runtime.testing.regression import complaint

        if text := complaint(self.path, self.config.rootpath, accept=self.config.getoption("--accept-runs")):
            pytest.fail(text, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"replay of {self.path.name}"
