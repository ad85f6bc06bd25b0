"""Commands that move between runs or rewind this one, and the help."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from runtime.app.agent import Agent
from runtime.app.run import Run
from runtime.cli.chat import Chat, Choices, Guest, is_empty
from runtime.cli.slash import available, command
from runtime.cli.text import columns, local_date
from runtime.errors import InputError
from runtime.view.wording import count, line

RUNS_OFFERED = 20
KEYS = [
    ("!COMMAND", "Run one command. The model sees it later."),
    ("@PATH", "Tab completes the path. An image is attached."),
    ("Ctrl-J, Shift-Enter", "A new line. So does Alt-Enter."),
    ("Tab", "During a turn, queue the message for after it."),
    ("Shift-Tab", "Cycle the mode: confirm, edits, plan."),
    ("Ctrl-X Ctrl-E", "Write the message in $EDITOR."),
    ("Ctrl-O", "Open the question in the pager."),
    ("Up, Ctrl-R", "What you typed before."),
    ("Ctrl-C, Esc", "Stop the work. Ctrl-C twice leaves."),
    ("Ctrl-D", "Leave. The run can be resumed."),
]


@command("/help", "/h", "/?")
async def help_(chat: Chat, _: str) -> str:
    """Show this."""
    known = available(chat.run.state.config, afresh=True)
    rows = [(f"{', '.join(entry.names)} {entry.usage}", entry.help) for entry in known]
    rows += [("", ""), *(KEYS if chat.frontend.attended else KEYS[:1])]
    return f"{columns(rows)}\n\nThe mode is {chat.run.state.config.agent.mode}."


@command("/quit", "/exit", "/q")
async def quit_(chat: Chat, _: str) -> None:
    """Leave. The run can be resumed."""
    chat.leave()


@command("/new", "/clear")
async def new(chat: Chat, _: str) -> None:
    """Start a new run: same settings, no grants."""
    chat.leave(chat.agent().start(attended=chat.frontend.attended))


async def _other_runs(chat: Chat) -> Choices:
    state, found = chat.run.state, Choices()
    async for run in chat.archive.summaries(but=state.run):
        if run.role == "main" and run.cwd == state.config.environment.cwd:
            about = f"{line(run.task, 36)} ({run.status}, {count(run.steps, 'step')})"
            found[run.id] = " · ".join(filter(None, [local_date(run.time), line(run.branch, 20), about]))
        if len(found) == RUNS_OFFERED:
            break
    return found


@command("/resume", usage="[RUN]", choices=_other_runs)
async def resume(chat: Chat, name: str) -> None:
    """Pick another run of this folder."""
    if name in ("", "last"):
        if not (runs := await _other_runs(chat)):
            raise InputError("There is no other run in this folder.")
        if not name:
            return await chat.frontend.pick("/resume", runs)
        name = next(iter(runs))
    if (name := str(await chat.archive.find(name))) == chat.run.id:
        raise InputError("That is this run.")
    return chat.leave(Agent(*chat.layers).resume(name, attended=chat.frontend.attended, paused=True))


@command("/continue", "/retry")
async def continue_(chat: Chat, _: str) -> None:
    """Go on after a failure or a stop."""
    chat.continue_run()


@command("/review", usage="[FOCUS]")
async def review(chat: Chat, focus: str) -> None:
    """Have a fresh subagent review this run's changes."""
    from runtime.app.review import review_of

    chat.run.post(await review_of(chat.archive, chat.run.state, focus))


@command("/m", "/multiline")
async def multiline(chat: Chat, _: str) -> None:
    """Write one message of several lines."""
    chat.frontend.multiline = True


@command("/undo", usage="[STEP]")
async def undo(chat: Chat, step: str) -> None:
    """Rewind the last turn, files and all."""
    if step and not (step.isdecimal() and len(step) < 10):
        raise InputError("Type /undo for the last turn, or /undo N to go back to the end of step N.")
    chat.leave(_rewound(chat, int(step) if step else None, back=False))


@command("/redo")
async def redo(chat: Chat, _: str) -> None:
    """Reverse the last /undo."""
    chat.leave(_rewound(chat, None, back=True))


@asynccontextmanager
async def _rewound(chat: Chat, step: int | None, back: bool) -> AsyncIterator[Run | Guest]:
    """Rewinds the run and opens it again. It is closed meanwhile, which stops its jobs."""
    from runtime.cli.rewinding import rewind

    if is_empty(chat.run.state):
        raise InputError("Nothing has happened yet.")
    frontend = chat.frontend
    async with chat.released():
        await rewind(chat.archive, chat.run.id, step=step, undo=back, ask=frontend.ask if frontend.attended else None)
    async with chat.reopened() as run:
        latest = max((message.seq for message in run.client.history.messages), default=0)
        if undone := [said for said in chat.run.history.messages if said.kind == "user" and said.seq > latest]:
            task = chat.run.history.task  # which the transcript holds inside its template
            frontend.suggest(task.text if task and task.seq == undone[0].seq else undone[0].text)
        yield run
