"""The scorer that is a shell command.

It usually runs what the model wrote, so it is confined as the run was: in the sandbox, or in a new container.
"""

import hashlib
import os
import re
import shlex
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from runtime.adapters.environments.local import Local
from runtime.adapters.environments.pool import environment_class
from runtime.adapters.environments.protocol import Environment
from runtime.adapters.environments.sandbox.bubblewrap import Bubblewrap
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.secrets.settings import MASK
from runtime.app.archive import Archive, new_id
from runtime.app.batch.scorer_files import (
    is_installed,
    names_stdin,
    paths_in,
    require_unix_line_ends,
    require_variables_in_reach,
    script_in,
    scripts_beside,
    variable_for,
    variables_in,
    words_of,
)
from runtime.app.batch.scorers import Score, Trial
from runtime.app.environments import OutputTail, site_of, temporary_environment
from runtime.app.travel.containers import scratch_inside
from runtime.app.travel.timeline import spans
from runtime.core.fold import state_of
from runtime.errors import Failure
from runtime.schemas.config import Config, PolicyConfig, SandboxConfig

CACHES = {"__pycache__", ".pytest_cache", ".git"}
IN_CONTAINER, INPUT, MARK = "/tmp/runtime-scorer", ".runtime-trial", "runtime-scorer-stderr:"
KEPT_BYTES, MAX_VARIABLE_BYTES = 100_000, 100_000
NUMBER = re.compile(r"[-+]?(\d{1,15}(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
MEANT_AS_SCORE = re.compile(
    r"""(?i).*?\bscore["']?\s*[:=]\s*[-+.\d].*|[-+]?(\d+,\d+|[\d.,]++\s*(%|/\s*[\d.]+)|nan|inf(inity)?)"""
)
"""Counting one of these as 1, like any other text, would be a wrong score."""
TRUTH = {"true": 1.0, "false": 0.0}
UNSEEN = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\ufeff\0]")
NO_FILE = re.compile("No such file|not found|Permission denied|annot (open|execute)")


class CommandScorer:
    """Runs a command in a copy of a trial's workspace.

    The model's code must not inherit the task's keys. So they are shell variables that are not exported. A scorer that
    does not use those gets the keys on stdin, in a pipe, which reading empties.
    """

    def __init__(self, command: str, output: Path, seconds: float = 600) -> None:
        """Finds the scorer's files: the script that it runs, and each absolute path in it but those around `output`."""
        self._command, self._seconds = command, seconds
        words = words_of(command)
        self._script, named = script_in(words), dict(paths_in(words))
        for word, path in named.items():
            if not os.path.isabs(word):
                alone = rf"""(?<![^\s=<(;&|])(['"]?){re.escape(word)}\1(?![^\s);&|*])"""
                self._command = re.sub(alone, shlex.quote(path).replace("\\", r"\\"), self._command)
        self._script = named.get(self._script, self._script)
        require_unix_line_ends(self._script, words)
        require_variables_in_reach(self._script, command)
        self.variables = variables_in(self._script, command)
        self._reads_stdin = not self.variables or names_stdin(self._script, command)
        self._toolchains = [str(Path(path).parents[1]) for path in named.values() if is_installed(path)]
        self._paths = [
            path.rstrip("/.")
            for path in named.values()
            if not (is_installed(path) or output.is_relative_to(Path(path).resolve()))
        ]
        self.files: Sequence[Path] = [Path(path).resolve() for path in self._paths]
        files = *self._all_files(), *scripts_beside(self._script)
        stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        self.digest = hashlib.sha256(ascii((self._command, seconds, stamps)).encode()).hexdigest()

    async def __call__(self, trial: Trial, archive: Archive, hidden: Sequence[str]) -> Score:
        """Returns 0 if the command fails. If not, it returns the number on its last line of stdout, or else 1."""
        tail, code, config = OutputTail(KEPT_BYTES), None, self._config(trial, hidden)
        async with _environment(trial, config, archive) as environment:
            command = self._command if isinstance(environment, Local | Bubblewrap) else await self._bring(environment)
            await environment.write(f"{environment.workspace}/{INPUT}", self._assignments(trial).encode())
            script = (
                f". ./{INPUT}; rm {INPUT}; errors=$(mktemp)\n"
                f'printf %s "$runtime_trial" 2>/dev/null | (eval {shlex.quote(command)}) 2>"$errors"; code=$?\n'
                f'printf %s {MARK}; tail -c 2000 "$errors"; rm "$errors"; exit $code'
            )
            with anyio.move_on_after(self._seconds):
                code = await environment.run(script, tail)
        if code is None:  # such as on the model's endless loop
            return Score(0.0, f"The scorer took over {self._seconds:g} s.")
        stdout, _, stderr = Secrets(config).mask(tail.content).decode(errors="replace").rpartition(MARK)
        return self._score(code, _last_line(stdout), stderr)

    def _assignments(self, trial: Trial) -> str:
        """Returns the shell code that sets the task's keys, and the text for stdin."""
        values = {variable_for(key): value for key, value in trial.task.items()}
        given = {"task": trial.task, "result": replace(trial.result, patch=None)}
        texts = _texts(values | {"runtime_trial": given if self._reads_stdin else ""})
        return "".join(f"unset {name}; {name}={shlex.quote(text)}\n" for name, text in texts.items())

    def _score(self, code: int, stdout: str, errors: str) -> Score:
        if code == 0:
            return Score(_number(stdout))
        stderr = _last_line(errors)
        if self._could_not_start(stderr) or self._does_not_parse(errors):
            raise Failure(f"The scorer cannot run: {stderr}")
        return Score(0.0, stderr or stdout or f"Exit code {code}.")

    def _could_not_start(self, error: str) -> bool:
        """Returns whether what is missing is the scorer's script or a program of its own, not the model's work."""
        script = re.escape(self._script) if os.path.isabs(self._script) else "(?!)"
        from_shell = re.match(rf"((ba)?sh|({IN_CONTAINER})?{script}): (eval: )?(line )?\d+: ", error)
        subject = error[from_shell.end() :] if from_shell else error
        if from_shell and re.fullmatch(r"[^/:\s]+: (command )?not found", subject):
            return True
        return bool(re.search(script, subject) and NO_FILE.search(subject))

    def _does_not_parse(self, errors: str) -> bool:
        """Returns whether Python or a shell found a syntax error in the scorer's own script."""
        where = r'(", line \d+\n|: (line )?\d+: [Ss]yntax error( near|: (unexpected end|.* unexpected)))'
        return os.path.isabs(self._script) and bool(re.search(re.escape(self._script) + where, errors))

    def _config(self, trial: Trial, hidden: Sequence[str]) -> Config:
        """Returns the run's settings, with the trial's variables and without what hid the scorer."""
        config = state_of(trial.recording.events).config
        env = {name: value for name, value in config.environment.env.items() if not MASK.search(value)}
        if trial.workspace:
            env["GIT_CEILING_DIRECTORIES"] = str(trial.workspace.parent)
        beside = [str(path if path.is_dir() or path.parent == Path("/tmp") else path.parent) for path in self.files]
        return replace(
            config,
            environment=replace(config.environment, env=env | _variables(trial)),
            policy=PolicyConfig(),
            sandbox=SandboxConfig(
                ask_hosts=False,
                readable=(*config.sandbox.readable, *beside, *self._paths, *self._toolchains),
                hidden=tuple(hidden),
            ),
        )

    def _all_files(self) -> Iterator[Path]:
        for path in map(Path, self._paths):
            below = (file for file in sorted(path.rglob("*")) if not CACHES & set(file.relative_to(path).parts))
            yield from filter(Path.is_file, below if path.is_dir() else [path])

    async def _bring(self, environment: Environment) -> str:
        """Copies the scorer's files into a container, and returns the command that names them there."""
        for file in self._all_files():
            await environment.write(f"{IN_CONTAINER}{file}", file.read_bytes())
        if not self._paths:
            return self._command
        paths = "|".join(map(re.escape, sorted(self._paths, key=len, reverse=True)))
        return f"chmod -R +x {IN_CONTAINER}\n" + re.sub(paths, rf"{IN_CONTAINER}\g<0>", self._command)


def _variables(trial: Trial) -> dict[str, str]:
    """Returns the variables to export, but for one that is too long for that."""
    texts = _texts({"RUNTIME_ANSWER": trial.answer, "RUNTIME_RUN": trial.result.run})
    return {name: text for name, text in texts.items() if len(text.encode()) <= MAX_VARIABLE_BYTES}


def _texts(values: Mapping[str, object]) -> dict[str, str]:
    """Returns each value as text, or as JSON, but for those that no variable can hold."""
    texts = {name: each if type(each) is str else msgspec.json.encode(each).decode() for name, each in values.items()}
    return {name: text for name, text in texts.items() if "\0" not in text}


def _last_line(text: str) -> str:
    """Returns the last line as a terminal would show it."""
    return re.split("[\r\n]", UNSEEN.sub("", text).strip())[-1].strip()


def _number(line: str) -> float:
    """Returns the score of a scorer that succeeded with this last line, or raises `Failure` if that is ambiguous."""
    if NUMBER.fullmatch(line):
        return float(line)
    if MEANT_AS_SCORE.fullmatch(line):
        raise Failure(f"The scorer's last line is {line[:80]!r}. For a score, print only a number, such as 0.25.")
    return TRUTH.get(line.lower(), 1.0)


@asynccontextmanager
async def _environment(trial: Trial, config: Config, archive: Archive) -> AsyncIterator[Environment]:
    """Yields a new environment of the run's kind, on a copy of its files."""
    if trial.workspace is None:
        if not (snapshot := spans(trial.recording.events)[-1].before):
            raise Failure("The run's files are inside an image, and no snapshot holds them.")
        async with scratch_inside(archive.snapshots(), snapshot, config) as scratch:
            yield scratch.environment
        return
    kind = environment_class(config)
    # In a sandbox the copy stands at the workspace's own path, where its virtual environment expects to be.
    if not (kind is Bubblewrap and os.path.isdir(config.environment.cwd)):
        config = replace(config, environment=replace(config.environment, cwd=str(trial.workspace)))
    make = partial(Bubblewrap, source=trial.workspace) if kind is Bubblewrap else kind
    async with temporary_environment(make, site_of(f"score-{new_id()}", config, archive.home)) as environment:
        yield environment
