"""Decides where a hook's command runs, and starts it there."""

import os
import shlex
import tempfile
from contextlib import ExitStack
from functools import partial
from secrets import token_hex

from runtime.adapters.environments.local import Local
from runtime.adapters.environments.processes import BASH, Processes
from runtime.adapters.environments.protocol import Environment, Sink, run_own
from runtime.adapters.hooks.answers import Exit, HookNotRun
from runtime.adapters.hooks.commands import run_command
from runtime.adapters.hooks.scripts import fingerprints
from runtime.adapters.secrets.keys import Secrets
from runtime.core.policies.paths import within
from runtime.schemas.config import Config
from runtime.schemas.hooks import Hook, every_hook

CANNOT_START = 126, 127
IN_SANDBOX = "It ran where the model's commands do. To run it on this machine, give it `outside = true`."


def _is_own_notifier(hook: Hook, event: str, workspace: str) -> bool:
    """Whether it is the user's own way of being told, which needs the desktop or the network, and not the project."""
    if event != "Notification" or hook.origin == "project":
        return False
    return not (
        "CLAUDE_PROJECT_DIR" in hook.command or workspace in hook.command or fingerprints(hook.command, workspace)
    )


async def _inside(environment: Environment, folder: str, script: str, sink: Sink) -> int:
    return await run_own(environment, f"cd {shlex.quote(folder)} || exit 127\n{script}", sink, writing=True)


class Places:
    """Runs the hook commands of a session and its subagents. What they leave running ends with it."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._host: Processes | None = None
        self._pinned: dict[tuple[str, str], dict[str, str]] = {}
        self._env_files: dict[int, str] = {}
        """The `CLAUDE_ENV_FILE` of each environment, by its `id`. One that a sandbox wrote is never read outside it."""
        self._temporary = ExitStack()

    def pin(self, config: Config) -> None:
        """Notes how the scripts of the user's own hooks stand, before the model can write them."""
        for hook in every_hook(config.hooks):
            if hook.type == "command" and (key := (hook.command, config.environment.cwd)) not in self._pinned:
                self._pinned[key] = fingerprints(*key)

    def confines(self, hook: Hook, event: str, environment: Environment) -> bool:
        """Whether a command runs in the run's sandbox or container, as it must if it may run what the model wrote."""
        if hook.outside or isinstance(environment, Local):
            return False
        return not _is_own_notifier(hook, event, environment.workspace)

    async def run(self, hook: Hook, event: str, given: str, config: Config, environment: Environment) -> Exit:
        """Runs a command with `given` on its stdin, or raises `HookFailed`."""
        cwd, mask = config.environment.cwd, self._secrets.mask
        project = hook.folder if hook.origin == "project" and within(cwd, hook.folder) else cwd
        variables = config.environment.env
        keys = self._secrets.child_environ(config.environment.forward_env).keys() - self._secrets.child_environ().keys()
        keys |= {name for name, value in variables.items() if self._secrets.found_in(os.fsencode(value))}
        confined = self.confines(hook, event, environment)
        if confined and environment.workspace != cwd:
            project = environment.workspace
        told = {"CLAUDE_PROJECT_DIR": project}
        if event == "SessionStart":
            told["CLAUDE_ENV_FILE"] = self._env_file(environment, confined)
        if confined:
            ended = await run_command(hook, given, partial(_inside, environment, project), told, keys, mask)
            if ended.code in CANNOT_START:
                raise HookNotRun(f"could not be started: {ended.stderr.strip()}\n{IN_SANDBOX}")
            return ended
        self._require_unchanged(hook, project)
        is_local = isinstance(environment, Local)
        # A notifier starts elsewhere, so that no relative name finds a file of the model's.
        cwd = project if is_local or (hook.outside and environment.shares_files) else os.path.expanduser("~")
        own = {name: value for name, value in variables.items() if is_local and name not in keys}
        return await run_command(hook, given, partial(self._on_host, cwd), own | told, (), mask)

    def prelude(self, environment: Environment) -> str:
        """Returns the shell text that gives a command the variables which `SessionStart` hooks set there."""
        path = self._env_files.get(id(environment))
        return f". {shlex.quote(path)} >/dev/null 2>&1; " if path else ""

    async def close(self) -> None:
        """Kills what the commands left running on this machine."""
        with self._temporary:
            if self._host:
                await self._host.close()

    def _env_file(self, environment: Environment, confined: bool) -> str:
        if confined:
            return self._env_files.setdefault(id(environment), f"/tmp/hook-env-{token_hex(8)}")
        if not isinstance(environment, Local):  # the commands cannot see this machine's files
            return os.devnull
        if id(environment) not in self._env_files:
            folder = self._temporary.enter_context(tempfile.TemporaryDirectory(prefix="hook-env-"))
            self._env_files[id(environment)] = os.path.join(folder, "env")
        return self._env_files[id(environment)]

    async def _on_host(self, cwd: str, script: str, sink: Sink) -> int:
        self._host = self._host or Processes(self._secrets.child_environ())
        # The script holds the hook's input, which other users could read in a list of processes.
        return await self._host.run([*BASH, 'eval "$(cat)"'], sink, cwd, script.encode())

    def _require_unchanged(self, hook: Hook, project: str) -> None:
        now = fingerprints(hook.command, project)
        if hook.origin == "project":
            pinned, remedy = hook.scripts, "since it was trusted. Read it, run `runtime trust`, and resume"
        else:
            pinned, remedy = self._pinned.get((hook.command, project), now), "in this session. Read it, and resume"
        if changed := [path for path in now if now[path] != pinned.get(path)]:
            raise HookNotRun(f"was not run: {', '.join(changed)} has changed {remedy}.")
