"""What must hold before a stored run is carried on. Each check raises before anything is logged."""

import unicodedata
from collections.abc import Sequence

from msgspec.structs import replace

from runtime.app.wiring import Program, is_derived
from runtime.core.state import State
from runtime.errors import InputError, StaleAnswer
from runtime.schemas import events as ev
from runtime.schemas.config import Setup
from runtime.view.questions import picked, question_of


def require_question(state: State, seq: int | None = None) -> ev.UserAsked:
    """Returns the question that a run is parked on. If `seq` names another, it raises `StaleAnswer`."""
    asked = None if state.foreign else state.question
    if seq is not None and not (asked and asked.seq == seq):
        now = f"It now asks question {asked.seq}: {asked.text}" if asked else "It is not waiting for an answer."
        raise StaleAnswer(f"Question {seq} of run {state.run} is not open. {now}")
    if not (asked and asked.action):
        raise InputError(f"Run {state.run} is not waiting for an approval.")
    return asked


def require_named(answer: tuple[bool, str] | None, question: int | None, run: str) -> None:
    """Raises `InputError` for a yes that does not say what it approves."""
    if not isinstance(run, str):
        raise InputError(f"A run is named by text, not by {run!r:.100}.")
    if question is not None and type(question) is not int:
        raise InputError(f"A question is named by its `seq`, a whole number, not by {question!r:.100}.")
    if answer is None:
        if question is not None:
            raise InputError("A question is named, but there is no answer to it.")
    elif not (isinstance(answer, tuple | list) and [type(part) for part in answer] == [bool, str]):
        raise InputError(f'An answer is a yes or a no with its reason, such as (True, ""), not {answer!r}.')
    elif answer[0] and (question is None or run == "last"):
        raise InputError(
            "A yes must name its run and its question, so that it approves only what was shown:"
            ' resume(run.id, answer=(True, ""), question=run.state.question.seq)'
        )


def as_input(state: State, message: str | ev.UserMessage, answered: bool, by: str = "") -> ev.Input:
    """Returns the input for a message. It is the answer if it picks a choice, or fills an MCP server's form."""
    event = message if isinstance(message, ev.UserMessage) else ev.UserMessage(message, by=by)
    asked = None if state.foreign or answered else question_of(state)
    if asked and asked.kind == "question" and (item := state.action(asked.action)) and not event.images:
        choice = picked(asked, event.text)
        if choice or item.memo:
            return ev.UserAnswered(True, (item.id,), choice.label if choice else event.text, by=event.by)
    return event


def approves_plan(state: State, new: Sequence[ev.UserAnswered]) -> bool:
    """Returns whether a plan has a yes that has not been acted on: in the log, or among the new answers."""
    plans = (item for item in state.actions if item.pause and item.pause.plan)
    return any(answer and answer.allow for item in plans for answer in (item.answer, *new))


def require_exact(state: State, run: str) -> None:
    """Raises `InputError` if the log is that of another id, which a file system may take for the same name."""
    if run != state.run and _folded(run) == _folded(state.run):
        raise InputError(f"There is no run {run!r}, and there can be none: this disk takes it for {state.run!r}.")


def require_whole_files(state: State) -> None:
    """Raises `InputError` if a rewind was cut short."""
    if rewind := state.rewinding:
        run = state.run
        undo = f"runtime rewind {run} --undo"
        advice = undo if rewind.undoes else f"runtime rewind {run} --step {rewind.step}\nOr reverse it: {undo}"
        raise InputError(f"A rewind of run {run} was cut short, with its files half restored. Finish it: {advice}")


def require_owner(state: State, program: Program) -> None:
    """Raises `InputError` if the run is that of a bare or a named agent, and this is another."""
    setup = state.setup
    if setup.program and not is_derived(setup.program) and setup.program != program.name:
        raise InputError(f"Run {state.run} belongs to the agent {setup.program!r}. {_from_there(state)}")
    if setup.bare and not program.bare:
        raise InputError(f"Run {state.run} belongs to a program's bare agent {setup.program}. {_from_there(state)}")
    if program.bare and not setup.bare:
        raise InputError(f"Run {state.run} has a workspace, so a bare agent cannot carry it on.")


def require_tools(state: State, setup: Setup) -> None:
    """Raises `InputError` if an open action needs a program's tool that `setup` lacks, and would be lost."""
    for item in state.actions:
        name = (item.pause.subject if item.pause and item.pause.subject else item.action).tool
        had = state.setup.tool(name)
        to_run = item.stage in ("proposed", "paused") or (item.stage == "running" and had and had.resumable)
        if to_run and not item.cancelled and had and had.external and "__" not in name and not setup.tool(name):
            raise InputError(
                f"Run {state.run} is about to call {name}, a tool of the program that started it. {_from_there(state)}"
            )


def at_takeover(state: State, setup: Setup) -> Setup:
    """Returns the setup by which actions that were cut short are called again, or not.

    A tool that a deploy has made idempotent was not when its call began, so that call must not be repeated.
    """
    began = (state.setup.tool(item.action.tool) for item in state.actions if item.stage == "running")
    once = {tool.name for tool in began if tool and tool.external and not tool.resumable}
    tools = tuple(replace(tool, resumable=False) if tool.name in once else tool for tool in setup.tools)
    return replace(setup, tools=tools)


def _folded(run: str) -> str:
    return unicodedata.normalize("NFD", run).casefold()


def _from_there(state: State) -> str:
    answer = f', answer=(True, ""), question={state.question.seq}' if state.question else ""
    return f'Nothing was changed. Carry it on from that program: agent.resume("{state.run}"{answer})'
