"""Gives a run what the user sends from the page: through its socket, after starting a process for it if need be."""

from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Struct

from runtime.app.archive import Archive
from runtime.app.attach.client import Disconnected, NotLive, SocketClient, connect
from runtime.app.attach.protocol import INTERRUPTED
from runtime.app.sessions.resuming import require_question
from runtime.cli.chat import just_interrupted
from runtime.cli.hosting.detached import resume_detached
from runtime.cli.questions import limit_in
from runtime.cli.web.runs import StoredRun
from runtime.cli.web.views import WHILE_PARKED
from runtime.errors import Failure, InputError, StaleAnswer
from runtime.schemas import events as ev
from runtime.schemas.updates import Choice, ChoiceKind

ATTEMPTS = 4
BY = "web"
STALE = "That question is no longer open: it was answered or withdrawn elsewhere. Your answer was not applied."


class Input(Struct, frozen=True, tag=str.lower, tag_field="do"):
    """What a form sends. It is sent again under the same key until it is acknowledged."""

    key: Annotated[str, Meta(pattern=r"^[\w-]{8,64}$")]


class Message(Input, frozen=True):
    """Steers the run, or gives it its next task."""

    text: str


class Answer(Input, frozen=True):
    """Answers the question that was on the screen, with one of the choices that were."""

    question: int
    choice: ChoiceKind
    text: str = ""


class Continue(Input, frozen=True):
    """Sets a stopped run going."""


class Interrupt(Input, frozen=True):
    """Stops what the run is doing."""


AnyInput = Message | Answer | Continue | Interrupt


async def deliver(archive: Archive, run: StoredRun, given: AnyInput) -> None:
    """Returns once the input is in the run's log, where it is put at most once."""
    if isinstance(given, Message) and not given.text.strip():
        raise InputError("The message is blank.")
    if isinstance(given, Answer) and given.choice in ("reply", "message") and not given.text.strip():
        raise InputError("Type the answer first.")
    for _ in range(ATTEMPTS):  # a process may be leaving just as this arrives
        index = await run.index()
        if why := run.why_read_only(index.transcript.state):
            raise InputError(why)
        try:
            with suppress(Disconnected):
                async with connect(run.id, archive) as client:
                    return await _send(client, given)
        except NotLive:
            if any(event.key == given.key for event in (await run.index()).events):
                return None
            if (rest := await _wake(archive, run, given)) is None:
                return None
            given = rest
    raise Failure(f"The process of run {run.id} keeps ending. To see why: runtime resume {run.id}")


async def _send(client: SocketClient, given: AnyInput) -> None:
    match given:
        case Message():
            await client.send(ev.UserMessage(given.text.strip("\n").rstrip(), key=given.key))
        case Interrupt():
            await client.send(ev.Interrupted(key=given.key))
        case Continue() if client.state.status:
            note = [ev.Noted(INTERRUPTED, key=f"{given.key}.note")] if just_interrupted(client.state) else []
            await client.send(*note, ev.UserContinued(key=given.key))
        case Answer():
            await _answer(client, given)


async def _answer(client: SocketClient, given: Answer) -> None:
    question = await client.question()
    if question is None or question.seq != given.question:
        if any(event.key == given.key for event in await client.archive.store.read(client.id)):
            return
        raise StaleAnswer(STALE)
    if (offer := question.choice(given.choice)) is None:
        raise InputError("The question does not offer that answer.")
    limit = limit_in(question, given.text) if offer.kind == "raise" else 0.0
    text = given.text if offer.kind in ("reject", "reply", "message") else ""
    try:
        await client.answer(question, Choice(offer.kind, offer.label, offer.grants, text, limit), BY, given.key)
    except StaleAnswer:
        raise StaleAnswer(STALE) from None


async def _wake(archive: Archive, run: StoredRun, given: AnyInput) -> AnyInput | None:
    """Starts a process for a run that has none, and returns what is still to be sent to it."""
    if isinstance(given, Interrupt):
        return None
    if isinstance(given, Answer):
        if given.choice not in WHILE_PARKED:
            raise InputError("The run has been parked meanwhile, and no longer offers that answer.")
        try:
            require_question((await run.index()).transcript.state, given.question)
            if given.choice == "allow" or not given.text.strip():
                verdict = "--approve" if given.choice == "allow" else "--reject="
                await resume_detached(run.id, verdict, f"--question={given.question}", archive=archive)
                return None
        except InputError:
            asked = (await run.index()).transcript.state.question
            if asked and asked.seq == given.question:
                raise
            raise StaleAnswer(STALE) from None
        # A message is a no, or the reply. As an argument, its words would be in every user's process list.
        given = Message(given.key, given.text)
    try:
        await resume_detached(run.id, "--paused", archive=archive)
    except InputError:
        if not await archive.store.has_writer(run.id):  # or another was quicker
            raise
    return given
