"""Holds a run open for `start` and `resume`: shows it, passes on signals and answers, and gives the exit code."""

import shlex
import signal
import sys
from contextlib import AbstractAsyncContextManager

import anyio
import typer

from runtime.adapters.run import Run
from runtime.cli.options import Talk
from runtime.cli.plain import Plain
from runtime.cli.text import out, out_json, say
from runtime.core.state import State
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta

EXIT_CODES = {"done": 0, "failed": 1, "limit": 3, "waiting": 4, "interrupted": 130, None: 130}


def attended(talk: Talk) -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()) and not (talk.json or talk.lines)


async def message(text: str | None, talk: Talk) -> ev.UserMessage | None:
    if text is not None and talk.task is not None:
        raise InputError("The task is given twice: as an argument, and with --task.")
    text = talk.task if text is None else text
    if text is not None and not text.strip():
        raise InputError("The task is blank.")
    return None if text is None else ev.UserMessage(text)


async def hold(opening: AbstractAsyncContextManager[Run], talk: Talk) -> None:
    async with opening as run:
        run.listen(_as_json if talk.json else Plain(sys.stderr, live=True).show)
        for notice in run.notices:
            say(notice)
        async with anyio.create_task_group() as group:
            group.start_soon(_pass_signals, run)
            while (state := await run.rest()).question and not state.status:
                say("y to go on, or say what to do instead:")
                await anyio.wait_readable(sys.stdin)
                reply = sys.stdin.readline().strip()
                run.approve() if reply.lower() in ("y", "yes") else run.send(reply or "No.")
            group.cancel_scope.cancel()
    state = run.state
    if state.status == "done" and state.finish and not talk.json:
        out(state.finish.answer)
    if state.status != "done":
        say(f"To carry on: runtime resume {shlex.quote(run.id)}")
    raise typer.Exit(EXIT_CODES[state.status])


async def _pass_signals(run: Run) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async for _ in signals:
            run.interrupt()


def _as_json(news: ev.Event | Delta, _: State) -> None:
    if not isinstance(news, Delta):
        out_json(news)
