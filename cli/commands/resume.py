"""`runtime resume`: continues a stored run."""

import os
import re
from typing import TYPE_CHECKING, Annotated

import typer

from runtime.cli.hosting.launcher import detachable
from runtime.cli.options import BestOf, RunName, SessionOptions, Settings, grouped
from runtime.cli.text import say
from runtime.errors import InputError, RunLocked

if TYPE_CHECKING:
    from runtime.app.agent import Agent
    from runtime.cli.chat import Opening


@detachable
@grouped
async def command(
    settings: Settings,
    options: SessionOptions,
    attempts: BestOf,
    run: RunName = "last",
    text: Annotated[str | None, typer.Argument(metavar="[MESSAGE]", help="What to tell the model.")] = None,
    approve: Annotated[
        bool, typer.Option("--approve", help="Allow the action or plan that the run is parked on.")
    ] = False,
    reject: Annotated[str | None, typer.Option(metavar="WHY", help="Reject that action.")] = None,
    question: Annotated[
        int | None, typer.Option(metavar="SEQ", help="Answer only if this is still the open question.")
    ] = None,
    paused: Annotated[bool, typer.Option("--paused", help="Open the run, but leave the model idle.")] = False,
) -> None:
    """Carry a run on; by default, the last one in this folder."""
    from runtime.adapters import copies, folders
    from runtime.adapters.logs.files import FileStore
    from runtime.cli.hosting import host
    from runtime.cli.questions import login_name

    if approve and reject is not None:
        raise InputError("Give --approve or --reject, not both.")
    if question is not None and not (approve or reject is not None):
        raise InputError("--question goes with --approve or --reject.")
    if text is None and _is_message(run):
        run, text = "last", run
    message = await host.message(text, options)
    answer = (approve, reject or "") if approve or reject is not None else None
    if os.environ.get("RUNTIME_CLUSTER"):
        from runtime.cli.hosting import remote

        if found := await remote.cluster_run(run):
            if attempts.given or paused:
                raise InputError(f"Run {found} is the cluster's, so it takes neither --best-of nor --paused.")
            raise typer.Exit(await remote.resume(found, settings.layers(), options, message, answer, question))
    cwd = str(settings.cwd.absolute()) if settings.cwd else "."
    name, asked = await _resolved(run, cwd, answer is not None and question is None)
    by = login_name() if answer else ""
    if attempts.given or copies.has_best_of(name):
        from runtime.cli.copies import best_of

        if answer or paused:
            raise InputError("A best of N goes with none of --approve, --reject and --paused.")
        raise typer.Exit(await best_of.resume(name, message, attempts, settings.layers(), options))
    if not (message or paused or "/" in name) and (run := copies.landed_as(FileStore(folders.home()).path(name))):
        return say(f"The best of N of run {name} has landed. To go on with its conversation: runtime resume {run}")

    def open_run(agent: "Agent") -> "Opening":
        return agent.resume(
            name, message or "", attended=host.attended(options), answer=answer, question=asked or question,
            by=by, paused=paused,
        )  # fmt: skip

    has_task = bool(message or answer or settings.exit_immediately or (options.detach and not paused))
    try:
        await host.run_session(open_run, settings.layers(), options, has_task)
    except RunLocked as locked:
        from runtime.cli.hosting import live

        await live.resume(locked, settings.layers(), options, message, answer, asked or question, by)


def _is_message(argument: str) -> bool:
    """Whether a lone argument can be no run's name. One word may be a mistyped id, which the model must not be sent."""
    is_log = argument.endswith(".jsonl") or os.path.exists(argument)
    return not (is_log or re.fullmatch(r"[\w./~-]*", argument))


async def _resolved(run: str, cwd: str, find_question: bool) -> tuple[str, int | None]:
    """Returns the whole id or the path that a name stands for, and if asked to, the `seq` of its open question."""
    from runtime.app.archive import Archive
    from runtime.app.sessions.resuming import require_question
    from runtime.core.fold import state_of

    archive = Archive()
    found = await archive.find(run, cwd)
    if not find_question:
        return str(found), None
    if not isinstance(found, str):
        raise InputError(f"{found} is an untrusted log, so nothing that it proposes can be approved.")
    return found, require_question(state_of(await archive.store.read(found))).seq
