"""Gives a run what the user sends from the page: through its socket, after starting a process for it if need be."""

from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from runtime.app.archive import Archive
from runtime.app.attach.client import Disconnected, NotLive, SocketClient, connect
from runtime.app.attach.protocol import INTERRUPTED
from runtime.cli.chat import just_interrupted
from runtime.cli.hosting.detached import resume_detached
from runtime.cli.questions import limit_in
from runtime.cli.web.runs import StoredRun
from runtime.cli.web.views import parked_question
from runtime.core.state import State
from runtime.errors import Failure, InputError, StaleAnswer
from runtime.schemas import events as ev
from runtime.schemas.updates import Choice, ChoiceKind, Question
from runtime.view.questions import picks

ATTEMPTS = 4
BY = "web"
WITH_TEXT = "reject", "reply", "message"
RESUME_FLAGS = {"allow": "--approve", "reject": "--reject="}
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
    choice: ChoiceKind = "pick"
    text: str = ""
    pick: int = 0
    """Which of the answers that the model offers, from 1."""


class Continue(Input, frozen=True):
    """Sets a stopped run going."""


class Interrupt(Input, frozen=True):
    """Stops what the run is doing."""


AnyInput = Message | Answer | Continue | Interrupt


async def deliver(archive: Archive, run: StoredRun, given: AnyInput) -> None:
    """Returns once the input is in the run's log, where it is put at most once."""
    if isinstance(given, Message) and not given.text.strip():
        raise InputError("The message is blank.")
    if isinstance(given, Answer) and given.choice == "revise":
        raise InputError("A plan is edited in a terminal. Here, say what to change.")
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
    offer = _offer(question, given)
    limit = limit_in(question, given.text) if offer.kind == "raise" else 0.0
    text = given.text if offer.kind in WITH_TEXT else ""
    try:
        await client.answer(question, replace(offer, text=text, limit=limit), BY, given.key)
    except StaleAnswer:
        raise StaleAnswer(STALE) from None


def _offer(question: Question, given: Answer) -> Choice:
    if (offer := _named(question, given)) is None:
        raise InputError("The question does not offer that answer.")
    return offer


def _named(question: Question, given: Answer) -> Choice | None:
    if given.choice == "pick":
        return dict(enumerate(picks(question).values(), 1)).get(given.pick)
    return question.choice(given.choice)


async def _wake(archive: Archive, run: StoredRun, given: AnyInput) -> AnyInput | None:
    """Starts a process for a run that has none, and returns what is still to be sent to it."""
    if isinstance(given, Interrupt):
        return None
    if isinstance(given, Answer):
        return await _answer_parked(archive, run, given)
    await _open_paused(archive, run)
    return given


async def _open_paused(archive: Archive, run: StoredRun) -> None:
    try:
        await resume_detached(run.id, "--paused", archive=archive)
    except InputError:
        if not await archive.store.has_writer(run.id):  # or another was quicker
            raise


async def _answer_parked(archive: Archive, run: StoredRun, given: Answer) -> AnyInput | None:
    """Answers a run that has no process, and returns what is still to be sent to it."""

    async def open_question() -> Question:
        asked = parked_question((await run.index()).transcript.state)
        if asked is None or asked.seq != given.question:
            raise StaleAnswer(STALE) from None
        return asked

    asked = await open_question()
    offer = _offer(asked, given)
    if offer.kind in WITH_TEXT and given.text.strip():
        # A message is a no, or the reply. As an argument, its words would be in every user's process list.
        return await _wake(archive, run, Message(given.key, given.text))
    if offer.kind not in RESUME_FLAGS:
        await _open_paused(archive, run)
        return await _ask_again(archive, run, asked, given)
    try:
        await resume_detached(run.id, RESUME_FLAGS[offer.kind], f"--question={asked.seq}", archive=archive)
    except InputError:
        await open_question()
        raise
    return None


async def _ask_again(archive: Archive, run: StoredRun, asked: Question, given: Answer) -> Answer | None:
    """Continues a paused run up to the question that it was parked on, and returns the answer to that.

    Only a live run takes a rule, a batch or a mode as its answer, and opening it has withdrawn the question.
    """
    async with connect(run.id, archive) as client:
        item = client.state.action(asked.action)
        if not (item and item.asked and not item.answer and not item.cancelled):
            raise StaleAnswer(STALE)
        await client.send(ev.UserContinued(key=f"{given.key}.continue"))
        await client.until(lambda state: state.question or state.status or _has_begun(state, asked))
        again = await client.question()
    if again is None or again.action != asked.action:  # today's settings have decided it
        return None
    if _approved_by(again, given) != _approved_by(asked, given):
        raise StaleAnswer("The run now asks something else. Your answer was not applied.")
    return replace(given, question=again.seq)


def _has_begun(state: State, asked: Question) -> bool:
    """Whether the action has gone ahead unasked. One that paused to ask is started again first."""
    item = state.action(asked.action)
    restarts = asked.subagent or asked.kind != "approval"
    return item is None or (item.stage not in ("proposed", "paused") and not restarts)


def _approved_by(question: Question, given: Answer) -> object:
    """Returns all that an answer to a question would approve."""
    return question.subject or question.text, question.later, _named(question, given)
