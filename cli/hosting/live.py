"""What `attach` and `resume` do with a run that another process has open: join it, answer it, or stop it."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial

import typer
from msgspec.structs import replace

from runtime.app.archive import Archive
from runtime.app.attach.client import NotLive, SocketClient, connect
from runtime.app.client import Follower
from runtime.app.config.layers import Layer
from runtime.app.sessions.resuming import as_input
from runtime.cli.confirm import agreed
from runtime.cli.hints import EXIT_CODES, announce, merge_hint, resume_hint
from runtime.cli.hosting import host
from runtime.cli.hosting.attached import attached
from runtime.cli.hosting.headless import Headless
from runtime.cli.options import SessionOptions
from runtime.cli.text import say
from runtime.core.fold import state_of
from runtime.core.state import State
from runtime.errors import Failure, InputError, RunLocked
from runtime.schemas import events as ev
from runtime.schemas.updates import Choice, ChoiceKind, Question
from runtime.view.questions import REPLY
from runtime.view.updates import catch_up


async def join(run: str, options: SessionOptions, after: int | None = None) -> None:
    """Attaches the terminal; or prints the latest turn, or what follows an event, until the run stops or asks."""
    if host.at_terminal(options) and after is None:
        return await host.run_session(partial(attached, run), [], options, has_task=False)
    archive = Archive()
    try:
        async with connect(run, archive) as client:
            state = await _watch(client, options, after)
    except NotLive:
        state = await _print_stored(run, archive, options, after)
    raise typer.Exit(_conclude(state))


async def resume(
    locked: RunLocked,
    layers: Sequence[Layer],
    options: SessionOptions,
    message: ev.UserMessage | None,
    answer: tuple[bool, str] | None,
    asked: int | None,
    by: str,
) -> None:
    """Does for a live run what `resume` can: passes on the answer to its question, or offers to attach."""
    run, terminal = locked.run, host.at_terminal(options)
    if not locked.attachable or options.lines or options.output:
        raise locked
    if not (message or answer or layers):
        if terminal and await agreed(f"Run {run} is live. Attach to it?", default=True):
            return await join(run, options)
        raise locked
    async with connect(run) as client:
        if asked is not None:
            client.open_question(asked)
        if not (question := await client.question()):
            raise locked
        if layers and question.action and (not answer[0] if answer else message):  # a message is a no too
            # With the settings first, a new mode could let the action run. With the no first, the model would go on.
            raise InputError(
                f"Run {run} is live, so it cannot take new settings together with this answer. Leave them out, or"
                f" close it first: runtime attach {run} --stop"
            )
        if layers:
            question = await _reconfigure(client, layers, question)
        after = client.state.seq
        if answer and question:
            await client.answer(question, _choice(run, question, *answer), by)
        if message:
            given = as_input(client.state, message, answered=bool(answer))
            if isinstance(given, ev.UserAnswered) and question:
                await client.answer(question, replace(REPLY, text=given.text), by)
            else:
                await client.send(given)
    if options.detach:
        return announce(run, options)
    return await join(run, options, None if terminal else after)


async def _reconfigure(client: SocketClient, layers: Sequence[Layer], question: Question) -> Question | None:
    """Changes settings, and returns the question as it is then asked again, if it is."""
    await client.configure(*layers)
    await client.until(lambda state: state.question or not state.action(question.action) or state.phase == "executing")
    again = await client.question()
    return again if again and (again.action, again.subject) == (question.action, question.subject) else None


def _choice(run: str, question: Question, allow: bool, text: str) -> Choice:
    kind: ChoiceKind = "allow" if allow else "reject"
    if (choice := question.choice(kind)) is None:
        raise InputError(f'The run waits for an answer in words. Give it as the message: runtime resume {run} "ANSWER"')
    return replace(choice, text=text)


async def stop(run: str, archive: Archive) -> None:
    """Has a run's process close it."""
    try:
        async with connect(run, archive) as client:
            await client.close_run()
    except NotLive:
        return say(f"Run {run} is not live.")
    return say(f"Run {run} is closed. {resume_hint(client.state, attended=True)}")


def _conclude(state: State) -> int:
    """Says what to type next, and returns the exit code."""
    if state.status is None and not state.question:
        if state.role == "hosted":
            raise Failure(
                f"Run {state.run} has not stopped, and its program's host carries it on, now or when it next runs."
                f" To watch it: runtime show {state.run} --follow"
            )
        raise Failure(f"The process that had run {state.run} open died. To carry on: runtime resume {state.run}")
    if state.status is None:  # it asks, as a run with no terminal would have stopped
        state = replace(state, status="limit" if state.limit else "waiting")
    if advice := resume_hint(state, attended=False) or merge_hint(state):
        say(advice)
    return EXIT_CODES[state.status]


async def _watch(client: SocketClient, options: SessionOptions, after: int | None) -> State:
    """Prints the latest turn, or what follows an event, until the run stops or asks."""
    frontend = Headless(options)
    if after is None:
        after = _before_turn(await client.archive.store.read(client.id, client.state.seq))
    async with Follower(frontend.show) as follower:
        with closing(client):
            follower.follow(client, after)
            state = await follower.rest()
            await client.question()  # a process that is closing the run answers by leaving, and then its lock is free
    frontend.conclude(state.answer)
    return state


async def _print_stored(run: str, archive: Archive, options: SessionOptions, after: int | None) -> State:
    """Prints what `_watch` would have, for a run that is no longer live."""
    frontend, events = Headless(options), await archive.store.read(run)
    for update in catch_up(events, _before_turn(events) if after is None else after):
        await frontend.show(update)
    state = state_of(events)
    frontend.conclude(state.answer)
    return state


def _before_turn(events: Sequence[ev.Event]) -> int:
    """Returns the stop that came before the latest turn, or a rewind that came after; or 0."""
    stop = before = 0
    for event in events:
        if type(event) is ev.RunStopped:
            stop = event.seq
        elif type(event) is ev.Rewound:
            stop = before = event.seq
        elif type(event) in (ev.ModelRequested, ev.UserMessage, ev.UserAnswered):
            before = stop
    return before
