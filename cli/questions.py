"""What a typed line means while a run has a question open."""

import math
from collections.abc import Sequence

from runtime.app.run import Run
from runtime.core.fold import state_of
from runtime.core.state import OpenAction, State
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev
from runtime.view.wording import describe

YES, ALWAYS, PROJECT, BATCH, NO = ("y", "yes"), ("a", "always"), ("p", "project"), ("b", "batch"), ("n", "no")
APPROVALS = *YES, *ALWAYS, *PROJECT, *BATCH
BATCH_CHARS = 4000
"""One answer covers no more than a person will read."""
LIMITS = {"steps": "step_limit", "cost": "cost_limit"}


def asked_about(state: State) -> OpenAction | None:
    return state.action(state.question.action) if state.question else None


async def subject(run: Run) -> OpenAction | None:
    """The action that waits for approval. It may be a subagent's, and so be in another log."""
    item = asked_about(run.state)
    while item and item.pause and item.pause.approval and item.pause.child:
        try:
            item = asked_about(state_of(await run.archive.store.read(item.pause.child)))
        except Failure:
            return None
    return item if item and item.stage == "proposed" else None


def grants(item: OpenAction) -> tuple[str, ...]:
    """The rules that "always" would keep."""
    return item.verdict.grants if item.verdict and item.stage == "proposed" else ()


def followers(state: State, item: OpenAction) -> Sequence[OpenAction]:
    """The later actions of the reply, if one answer may cover them too."""
    later = [other for other in state.actions if other.id > item.id and other.by == "model" and not other.answer]
    short = sum(len(describe(other.action)) for other in later) <= BATCH_CHARS
    return later if short and item.stage == "proposed" else ()


def choices(state: State, rules: Sequence[str] = ()) -> list[tuple[str, str]]:
    """What can be typed, and what each does. `rules` are those that a subagent's action offers."""
    match state.question, asked_about(state):
        case ev.UserAsked(kind="approval"), OpenAction() as item:
            options = [("y", "allow")]
            if later := followers(state, item):
                options.append(("b", f"allow the batch of {len(later) + 1}"))
            if rules := rules or grants(item):
                options.append(("a", f"always allow {_quoted(rules)} in this run"))
                options.append(("p", "the same, and keep that for this project"))
            return [*options, ("n", "reject; or type what to do instead")]
        case ev.UserAsked(kind="limit"), _:
            kind = state.limit.limit if state.limit else ""
            onward = ("a number", "the new limit; 0 is none") if kind in LIMITS else ("text", "goes to the model")
            return [("y", "go on")] * (kind == "policy") + [onward, ("n", "stop")]
        case ev.UserAsked(kind="finish"), _:
            return [("Enter", "accept, and leave"), ("text", "the next task")]
    return []


async def answer(run: Run, text: str) -> str:
    """Returns a remark for the person. An `InputError` leaves the question open."""
    state = run.state
    match state.question, asked_about(state):
        case ev.UserAsked(kind="approval"), OpenAction() as item:
            rules = grants(await subject(run) or item)
            if run.state.question is state.question:  # or the answer would go to one that nobody has seen
                return _approval(run, item, rules, text)
        case ev.UserAsked(kind="limit"), _:
            await _limit(run, text)
        case ev.UserAsked(kind="finish"), _:
            run.approve() if text.lower() in ("", *YES) else run.send(text)
        case _ if text:
            run.answer(True, text)
    return ""


def _approval(run: Run, item: OpenAction, rules: tuple[str, ...], text: str) -> str:
    word = text.lower()
    if not word:
        raise InputError("Enter alone approves nothing. Type y to allow, or n to reject.")
    if word in YES:
        run.approve()
    elif word in BATCH:
        run.post(ev.UserAnswered(True, (item.id, *(other.id for other in followers(run.state, item)))))
    elif word not in APPROVALS:
        run.reject("" if word in NO else text)
    elif not rules:
        raise InputError("No rule can safely cover this. Type y to allow it once.")
    elif word in ALWAYS:
        run.answer(True, grants=rules)
        return f"Allowed for the rest of this run: {_quoted(rules)}"
    else:
        from runtime.app.config.edit import keep_grants

        keep_grants(run.state.config.environment.cwd, rules)
        run.answer(True, grants=rules)
        return f"Allowed in this project from now on, and saved in your config: {_quoted(rules)}"
    return ""


async def _limit(run: Run, text: str) -> None:
    state = run.state
    kind = state.limit.limit if state.limit else ""
    if text.lower() in NO:
        run.reject()
    elif kind in LIMITS:
        used = state.step if kind == "steps" else state.spend.cost
        try:
            limit = int(text) if kind == "steps" else float(text.removeprefix("$"))
        except ValueError:
            limit = math.nan
        if not (limit == 0 or used < limit < math.inf):
            raise InputError(
                f"Type a {'whole ' * (kind == 'steps')}number above {used:g}, 0 for no limit, or n to stop."
            )
        await run.configure({"agent": {LIMITS[kind]: limit}})
    elif kind == "policy" and text:
        run.post(ev.UserAnswered(True), *([] if text.lower() in YES else [ev.UserMessage(text)]))
    elif text:
        run.send(text)


def _quoted(rules: Sequence[str]) -> str:
    return ", ".join(f"`{rule}`" for rule in rules)
