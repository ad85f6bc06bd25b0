"""A clean-up that happens when the runtime is done with a resource, or dies holding it."""

import subprocess
from collections.abc import Sequence

import anyio

WAIT_SECONDS = 60


class ExitCleanup:
    """A shell that waits for its stdin to close, and then runs `argv`. It keeps `holding` open until that is done."""

    def __init__(self, argv: Sequence[str], env: dict[str, str], holding: int = subprocess.DEVNULL) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", 'trap "" HUP TERM; read -r _; "$@" >/dev/null; :', "runtime-will", *argv],
            stdin=subprocess.PIPE, stdout=holding, stderr=subprocess.DEVNULL, cwd="/", env=env, start_new_session=True,
        )  # fmt: skip
        self.delay = self._process.stdin
        """It also waits for a process that was given this as its stdin."""

    async def execute(self) -> None:
        if self.delay:
            self.delay.close()
        await ended(self._process)


async def ended(process: subprocess.Popen[bytes]) -> None:
    with anyio.move_on_after(WAIT_SECONDS, shield=True):
        while process.poll() is None:
            await anyio.sleep(0.002)
