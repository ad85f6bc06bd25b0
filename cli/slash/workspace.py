"""Commands about the run's work: its changes, its jobs, its record, and the project's instructions."""

import os
import time
from pathlib import Path

from runtime.adapters import registry
from runtime.app.export import FORMATS, SUFFIXES
from runtime.cli.chat import Chat, is_empty
from runtime.cli.omissions import omitted_lines
from runtime.cli.slash import command
from runtime.cli.text import columns
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.view.transcript import transcript_of
from runtime.view.wording import duration, line, subject

INIT = """\
Write an AGENTS.md at the root of this project, for coding agents that are new to it. If AGENTS.md or CLAUDE.md is \
there already, improve that file instead, and keep what it says that is still true.

First read the README, the build and CI files, and some of the code. Then record only what an agent could not guess:
- the commands to install, build, lint and test, and to run a single test
- how the code is laid out, and where a typical change goes
- the conventions and pitfalls that are particular to this project

Keep it under 60 lines, and name no command or path that you have not seen."""


@command("/diff")
async def diff(chat: Chat, _: str) -> str:
    """Show what this run has changed in the files."""
    from runtime.adapters.secrets.scrubber import Scrubber
    from runtime.app.travel.diffs import work_so_far

    await chat.run.wait_for_snapshot()
    state, store = chat.run.state, chat.archive.snapshots()
    (changes, omitted), note = await work_so_far(store, (await chat.archive.read(state.run)).events)
    remarks = [note] if note else []
    if patch := Scrubber(state.setup).keys(await store.patch(changes)):
        await chat.frontend.show_diff(patch.replace("\r\n", "\n"))
    elif not omitted:
        remarks.append("No file was changed.")
    return "\n".join([*remarks, *omitted_lines(omitted)])


@command("/init", usage="[NOTES]")
async def init(chat: Chat, notes: str) -> None:
    """Have the model write the project's AGENTS.md."""
    chat.run.post(ev.UserMessage(f"{INIT}\n\n{notes}".strip()))


@command("/jobs", usage="[stop JOB|all]")
async def jobs(chat: Chat, argument: str) -> str:
    """List the background jobs, or stop one."""
    if not (running := chat.run.state.jobs):
        return "No job is running."
    if argument:
        chosen = [job for job in running if argument.split() in (["stop", str(job)], ["stop", "all"])]
        if not chosen:
            raise InputError(f"Type /jobs stop, and then `all` or a running job: {', '.join(map(str, running))}.")
        chat.run.post(*map(ev.JobStopRequested, chosen))
        return ""
    rows = [("JOB", "FOR", "COMMAND")]
    for item in transcript_of((await chat.archive.read(chat.run.id)).events).actions():
        if item.id in running:
            about = str(item.action.arguments.get("command") or subject(item.action))
            rows.append((str(item.id), duration(max(time.time() - (item.started or item.time), 0)), line(about, 200)))
    return f"{columns(rows)}\n\n/jobs stop JOB stops one. Closing the run stops them all."


@command("/export", usage="[FILE]")
async def export(chat: Chat, name: str) -> str:
    """Write this run to a new file, by default Markdown."""
    state = chat.run.state
    if is_empty(state):
        raise InputError("Nothing has happened yet.")
    path = Path(state.config.environment.cwd, os.path.expanduser(name or f"run-{state.run}.md"))
    if not (formats := [format for suffix, format in SUFFIXES.items() if path.name.lower().endswith(suffix)]):
        raise InputError(f"The file's name gives the format. End it with one of: {', '.join(SUFFIXES)}.")
    content = await registry.load(formats[0], "format", FORMATS)(await chat.archive.read(state.run), chat.archive)
    try:
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return f"Wrote {path}."
