"""The `Environment` protocol: what the tools need from the place where they act."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from runtime.adapters import folders
from runtime.schemas.actions import Action, Facts
from runtime.schemas.config import Config, Setup

Sink = Callable[[bytes], None]

QUIET = {
    "PAGER": "cat", "GIT_PAGER": "cat", "MANPAGER": "cat", "AWS_PAGER": "", "SYSTEMD_PAGER": "cat",
    "EDITOR": "false", "VISUAL": "false", "GIT_EDITOR": "true", "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb", "NO_COLOR": "1", "PIP_PROGRESS_BAR": "off", "TQDM_DISABLE": "1", "npm_config_progress": "false",
    "CDPATH": "",
}  # fmt: skip
"""No pager, editor, prompt or progress bar: nobody is watching. And `cd` goes where the policy saw it go."""


@dataclass(frozen=True)
class Site:
    """The run and settings that an environment class is called with. Making one starts nothing."""

    run: str
    config: Config
    environ: dict[str, str]
    """The user's environment, without the keys that `forward_env` does not name."""
    home: Path = field(default_factory=folders.home)
    """Where the run is kept."""

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that commands get wherever they run."""
        settings = self.config.environment
        return (
            QUIET | {name: self.environ[name] for name in settings.forward_env if name in self.environ} | settings.env
        )


class Environment(Protocol):
    """The place where commands run and files are read and written.

    A nested `Options` struct declares config keys. File methods take absolute paths, and raise `OSError`.

    A class with `can_leave = True` is a sandbox: it confines files and commands alike, and honours `outside`.
    While an optional `lingering` is true, what a command left running may write, as a background job may.
    """

    workspace: str
    """The real path of the folder where commands start, as they see it. It is known before `open`."""
    shares_files: bool
    """The workspace is this machine's folder `environment.cwd`, so it can be snapshotted."""

    async def open(self, resumed: bool) -> str:
        """Gets ready, or raises `InputError`. Returns what the model must be told about what a resume has lost."""

    async def close(self) -> None:
        """Stops all that commands left running."""

    async def run(self, command: str, sink: Sink, outside: bool = False) -> int:
        """Runs a command in bash with no stdin, and returns its exit code.

        Cancelling kills it, with all that it started.

        `outside` asks to leave the sandbox, where there is one.
        """

    async def read(self, path: str, limit: int, offset: int = 0) -> bytes:
        """Returns at most `limit` bytes of a regular file."""

    async def write(self, path: str, content: bytes) -> None:
        """Writes a file atomically.

        It makes missing folders, writes through a link, and keeps the mode of a file that is there.
        """

    async def resolve(self, paths: Sequence[str]) -> list[str]:
        """Returns the real path of each, whether it exists or not. If that cannot be told, as in a loop, it raises."""


FactProvider = Callable[[Action, Setup, Environment], Awaitable[Facts]]
"""Probes an environment for what the confirm policy needs to know of an action."""


async def run_own(environment: Environment, script: str, sink: Sink, writing: bool = False) -> int:
    """Runs a script whose output the runtime parses. A sandbox keeps its notices for the model's next command.

    One that changes files must say that it is `writing`, or a sandbox takes what it made for the user's.
    """
    if run_quietly := getattr(environment, "run_quietly", None):
        return int(await run_quietly(script, sink, writing))
    return await environment.run(script, sink)
