"""The pytest plugin: each `*.run.jsonl` and `*.run.zip` is a test. pytest always loads it, so its imports wait."""

from collections.abc import Iterator
from pathlib import Path

import pytest

SUFFIX, BUNDLE_SUFFIX = ".run.jsonl", ".run.zip"
NOTES = "runtime_notes"


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--accept-runs`, `--record-runs` and the ini option `runtime_tools`."""
    group = parser.getgroup("runtime", "recorded runs")
    group.addoption(
        "--accept-runs", action="store_true", help=f"Accept how each *{SUFFIX} now replays, in a file beside it."
    )
    group.addoption(
        "--record-runs", action="store_true", help=f"Record each *{SUFFIX} again with the real model, from its inputs."
    )
    parser.addini("runtime_tools", "recorded: no tool's body runs in a replay. live: they do.", default="recorded")


def pytest_configure(config: pytest.Config) -> None:
    """Refuse options that cannot be meant."""
    if (tools := config.getini("runtime_tools")) not in ("recorded", "live"):
        raise pytest.UsageError(f"runtime_tools is `recorded` or `live`, not {tools!r}.")
    if config.getoption("--accept-runs") and config.getoption("--record-runs"):
        raise pytest.UsageError("Give --accept-runs or --record-runs, not both.")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Collect each recorded run."""
    return RunFile.from_parent(parent, path=file_path) if file_path.name.endswith((SUFFIX, BUNDLE_SUFFIX)) else None


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Say what the recorded runs that passed did not check."""
    logs: dict[str, list[str]] = {}
    for report in terminalreporter.stats.get("passed", ()):
        for name, note in getattr(report, "user_properties", ()):
            if name == NOTES:
                logs.setdefault(note, []).append(report.nodeid.partition("::")[0])
    if logs:
        terminalreporter.section("not checked by the recorded runs")
    for note, names in logs.items():
        terminalreporter.line(f"{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {note}")


@pytest.fixture
def runtime_agent() -> None:
    """The agent that each recorded run drives. Without one, it is the recorded agent under today's runtime.toml."""


@pytest.fixture
def runtime_deps() -> None:
    """The dependencies that the agent's tools get when they run live."""


@pytest.fixture
def runtime_tools(pytestconfig: pytest.Config) -> str:
    """`recorded` or `live`, from the ini option. A folder's conftest.py can choose otherwise."""
    return str(pytestconfig.getini("runtime_tools"))


class RunFile(pytest.File):
    """A recorded run, as a test file."""

    def collect(self) -> Iterator[pytest.Item]:
        """Yield the file's one test, as a function, so that it gets the fixtures of the folders above."""
        yield Replay.from_parent(self, name="replay", callobj=_replay)


class Replay(pytest.Function):
    """The test that today's agent behaves as the recorded one did."""

    def reportinfo(self) -> tuple[Path, int, str]:
        """Name the test in reports."""
        return self.path, 0, f"replay of {self.path.name}"


def _replay(request: pytest.FixtureRequest, runtime_agent: object, runtime_tools: str) -> None:
    from runtime.testing.regression import RecordedRun

    config, tools = request.config, runtime_tools
    record = config.getoption("--record-runs")
    deps = request.getfixturevalue("runtime_deps") if record or tools == "live" else None
    test = RecordedRun(request.path, config.rootpath, config.invocation_params.dir, runtime_agent, tools, deps)
    complaint = test.check(accept=config.getoption("--accept-runs"), record=record)
    request.node.user_properties += [(NOTES, note) for note in test.notes]
    if complaint:
        pytest.fail(complaint, pytrace=False)
