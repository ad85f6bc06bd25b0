"""The flags that several commands share, and those of a batch."""

import dataclasses
import functools
import inspect
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from runtime.app.config.layers import Layer

RunName = Annotated[str, Argument(metavar="RUN", help="An id, the start of one, `last`, or the path of a log.")]
Step = Annotated[int | None, Option("--step", min=0, help="After this step; 0 is the start.")]
At = Annotated[int | None, Option("--at", min=1, metavar="SEQ", help="After this event.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Configs = Annotated[
    list[str] | None, Option("-c", "--config", metavar="SPEC", help="A file, a preset, or a.b=value. Repeatable.")
]
MODES = "plan", "confirm", "edits", "auto", "yolo", "human"
ModeName = Annotated[str | None, Option("--mode", metavar="MODE", help=" | ".join(MODES), autocompletion=lambda: MODES)]
LIMIT_FLAGS = {"steps": "--step-limit", "cost": "--cost-limit", "tokens": "--token-limit", "time": "--time-limit"}
Cwd = Annotated[Path | None, Option("--cwd", metavar="DIR", help="The workspace.")]


@dataclasses.dataclass(frozen=True)
class Settings:
    """The flags that change the config."""

    model: Annotated[
        str | None, Option("-m", "--model", metavar="NAME", help="As litellm names it, or PROVIDER/MODEL.")
    ] = None
    base_url: Annotated[str | None, Option(metavar="URL", help="A Chat Completions server; key: RUNTIME_API_KEY.")] = (
        None
    )
    config: Configs = None
    mode: ModeName = None
    yolo: Annotated[bool, Option("-y", "--yolo", help="Never ask. Deny rules still hold.")] = False
    cwd: Cwd = None
    env: Annotated[str | None, Option("--env", "--environment-class", metavar="NAME", help="Where commands run.")] = (
        None
    )
    model_class: Annotated[str | None, Option(metavar="NAME", help="A short name, entry point or import path.")] = None
    step_limit: Annotated[int | None, Option(metavar="STEPS", help="0 is no limit.")] = None
    cost_limit: Annotated[float | None, Option("-l", "--cost-limit", metavar="USD", help="0 is no limit.")] = None
    token_limit: Annotated[int | None, Option(metavar="TOKENS", help="Sent and received; 0 is no limit.")] = None
    time_limit: Annotated[float | None, Option(metavar="SECONDS", help="Time at work; 0 is no limit.")] = None
    check: Annotated[str | None, Option(metavar="CMD", help="A finish stands only if this passes.")] = None
    output_schema: Annotated[Path | None, Option(metavar="FILE", help="The answer is JSON that fits it.")] = None
    exit_immediately: Annotated[bool, Option("--exit-immediately", help="Do not ask before finishing.")] = False

    def layers(self) -> list["Layer"]:
        """Returns the config layers that the flags give, with `-c` below the others."""
        from runtime.app.config.layers import Layer, nested
        from runtime.app.config.load import explicit
        from runtime.errors import InputError

        if self.yolo and self.mode not in (None, "yolo"):
            raise InputError(f"--yolo and --mode {self.mode} contradict each other.")
        flags = [
            ("--model", "model.model_name", self.model),
            ("--base-url", "model.base_url", self.base_url),
            ("--model-class", "model.model_class", self.model_class),
            ("--mode", "agent.mode", "yolo" if self.yolo else self.mode),
            ("--cwd", "environment.cwd", self.cwd and str(self.cwd)),
            ("--env", "environment.environment_class", self.env),
            ("--step-limit", "agent.step_limit", self.step_limit),
            ("--cost-limit", "agent.cost_limit", self.cost_limit),
            ("--token-limit", "agent.token_limit", self.token_limit),
            ("--time-limit", "agent.wall_time_limit_seconds", self.time_limit),
            ("--check", "agent.check", self.check),
            ("--output-schema", "agent.output_schema", self.output_schema and _schema_text(self.output_schema)),
            ("--exit-immediately", "agent.confirm_exit", False if self.exit_immediately else None),
        ]
        given = [Layer(flag, nested(key, value)) for flag, key, value in flags if value is not None]
        return explicit([*(self.config or ()), *given])


def _schema_text(path: Path) -> str:
    from runtime.adapters import disk
    from runtime.errors import InputError

    if not (text := disk.read_text(path, 1_000_000, "a JSON Schema").strip()):
        raise InputError(f"{path} is empty, and --output-schema takes a JSON Schema.")
    return text


@dataclasses.dataclass(frozen=True)
class SessionOptions:
    """The flags for what goes into a run, and how it is shown."""

    task: Annotated[str | None, Option("-t", "--task", metavar="TEXT", help="The task or message.")] = None
    image: Annotated[list[Path] | None, Option(metavar="FILE", help="An image for the model. Repeatable.")] = None
    output: Annotated[Path | None, Option("-o", "--output", metavar="FILE", help="Also write a mini trajectory.")] = (
        None
    )
    json: Annotated[bool, Option("--json", help="Print events, one per line.")] = False
    lines: Annotated[bool, Option("--lines", help="Read one turn or slash command per line of stdin.")] = False
    verbose: Annotated[bool, Option("-v", "--verbose", help="Diagnostics, on stderr.")] = False
    quiet: Annotated[bool, Option("-q", "--quiet", help="Only the conversation.")] = False
    detach: Annotated[bool, Option("--detach", help="Print the run's id and return. The run goes on.")] = False


@dataclasses.dataclass(frozen=True)
class BestOf:
    """The flags for several attempts side by side."""

    best_of: Annotated[
        int | None,
        Option(min=1, max=64, metavar="N", help="Make N attempts, each in a copy. --check picks the winner."),
    ] = None
    models: Annotated[str | None, Option(metavar="A,B", help="The attempts take these models in turn.")] = None
    variant: Annotated[
        list[str] | None, Option(metavar="NAME=SPEC", help="They take these settings in turn. Repeatable.")
    ] = None

    @property
    def given(self) -> bool:
        """Whether any of the flags was given."""
        return bool(self.best_of or self.variant) or self.models is not None


@dataclasses.dataclass(frozen=True)
class BatchOptions:
    """The flags that only `runtime batch` takes."""

    tasks: Annotated[Path, Argument(metavar="TASKS", help="JSON Lines or a JSON array: tasks, or SWE-bench instances.")]
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The same folder again resumes the batch.")]
    jobs: Annotated[
        int | None, Option("-j", "--jobs", min=1, metavar="N", help="How many run at once: 4, or on a cluster all.")
    ] = None
    cluster: Annotated[bool, Option("--cluster", help="Hand them to workers.")] = False
    filter: Annotated[str, Option(metavar="REGEX", help="Only the tasks whose id has a match.")] = ""
    slice: Annotated[str, Option(metavar="START:STOP", help="Only these of them, counted from 0.")] = ""
    tries: Annotated[int, Option(min=1, metavar="N", help="How often each task is run, for each variant.")] = 1
    variant: Annotated[
        list[str] | None, Option(metavar="NAME=SPEC", help="Settings to compare, as -c takes them. Repeatable.")
    ] = None
    score: Annotated[str | None, Option(metavar="CMD", help="Scores each run's files. The model never sees it.")] = None
    score_timeout: Annotated[float, Option(min=0.01, metavar="SECONDS", help="After which the score is 0.")] = 600
    total_cost_limit: Annotated[float, Option(min=0, help="In USD, for all runs together; 0 is no limit.")] = 0
    total_call_limit: Annotated[int, Option(min=0, help="In model calls, for all runs together; 0 is no limit.")] = 0
    allow_changes: Annotated[
        bool, Option("--allow-changes", help="Keep and resume DIR's runs, though they had other settings.")
    ] = False
    json: Annotated[bool, Option("--json", help="Print each result, one per line.")] = False
    verbose: Annotated[bool, Option("-v", "--verbose", help="Diagnostics, on stderr.")] = False
    quiet: Annotated[bool, Option("-q", "--quiet", help="Only the summary.")] = False


def blocking(command: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps an async command so that typer can call it. A plain function is returned as it is."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        import anyio

        anyio.run(functools.partial(command, **arguments))

    return run if inspect.iscoroutinefunction(command) else command


def grouped(command: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[None]]:
    """Spreads each parameter that is a dataclass into its fields, so that commands can share a set of flags."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if dataclasses.is_dataclass(p.annotation)}
    spread = [p for p in own if p.name not in groups]
    spread += [p for group in groups.values() for p in inspect.signature(group).parameters.values()]

    @functools.wraps(command)
    async def run(**flags: Any) -> None:
        made = {name: group(*(flags.pop(f.name) for f in dataclasses.fields(group))) for name, group in groups.items()}
        await command(**made, **flags)

    run.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    return run
