"""One turn, from a message until the run needs the next: the permissions on the way, and why it stopped."""

from collections.abc import Callable
from typing import Literal

import anyio
from acp import RequestError, schema

from runtime.adapters.tasks import first
from runtime.app.run import Run
from runtime.cli import questions
from runtime.cli.acp import calls
from runtime.cli.acp.outbox import Outbox
from runtime.cli.acp.updates import Narrator
from runtime.core.state import OpenAction, State
from runtime.errors import Failure
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta
from runtime.view.wording import visible

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]
REFUSALS = "refusal", "content_filter"
KINDS: dict[str, schema.PermissionOptionKind] = {
    "yes": "allow_once", "always": "allow_always", "project": "allow_always", "no": "reject_once",
}  # fmt: skip
"""Each option's id is the word that a person would type in the terminal."""


class Watch:
    """Follows a run, as of the last event that is on disk."""

    def __init__(self, run: Run) -> None:
        self.run, self._state, self._changed = run, run.state, anyio.Event()
        self.stopped, self.finish_reason = False, ""
        """In this turn: whether the run has come to a stop, and how the last reply ended."""
        run.listen(self._hear)

    async def until(self, holds: Callable[[State], bool]) -> None:
        while self._state.seq != self.run.state.seq or not holds(self._state):
            await self._changed.wait()

    def _hear(self, news: ev.Event | Delta, state: State) -> None:
        self.stopped |= isinstance(news, ev.RunStopped)
        if isinstance(news, ev.ModelResponded):
            self.finish_reason = news.reply.finish_reason
        if not isinstance(news, Delta):
            self._changed.set()
            self._state, self._changed = state, anyio.Event()


class Turn:
    def __init__(self, watch: Watch, narrator: Narrator, outbox: Outbox) -> None:
        self._run, self._watch, self._narrator, self._outbox = watch.run, watch, narrator, outbox

    async def see_through(self) -> StopReason:
        run, asked = self._run, None
        self._watch.stopped, self._watch.finish_reason = False, ""
        while True:
            state = await self._approval_or_rest(asked)
            if state.status:
                return self._reason(state) if self._watch.stopped else "end_turn"
            if state.question and state.question.kind == "finish":
                run.approve()  # the editor's next prompt is the chance to say more
            elif state.question and state.question.kind == "approval" and (item := questions.asked_about(state)):
                if not await self._ask(item, asked := state.question):
                    run.interrupt()
                    await run.rest()
                    return "cancelled"
            else:
                return self._reason(state)

    async def _approval_or_rest(self, answered: ev.UserAsked | None) -> State:
        """One subagent may need permission while others are at work, so it does not wait for those."""

        def due(state: State) -> bool:
            return state.question is not None and state.question.kind == "approval" and state.question is not answered

        await first(self._run.rest, lambda: self._watch.until(due))
        # An engine that has died rests too. Then this never returns, and the session tells why it died.
        await self._watch.until(lambda state: bool(state.status or state.question))
        return self._run.state

    async def _ask(self, item: OpenAction, question: ev.UserAsked) -> bool:
        """False if the person cancelled the turn instead of answering."""
        run = self._run
        subject = await questions.subject(run) or item
        options, call = _options(subject), calls.asked(item, subject, question, run.state)

        async def request() -> schema.RequestPermissionResponse:
            await self._outbox.flush()
            try:
                return await self._outbox.editor.request_permission(session_id=run.id, tool_call=call, options=options)
            except (RequestError, OSError, ValueError) as error:
                raise Failure(f"The editor could not ask for permission, so nothing was run: {error}") from None

        response = await first(request, lambda: self._watch.until(lambda state: state.question is not question))
        if response is None or run.state.question is not question:
            return True
        if not isinstance(outcome := response.outcome, schema.AllowedOutcome):
            return False
        if all(option.option_id != outcome.option_id for option in options):
            raise Failure(f"The editor chose {outcome.option_id!r}, which was not offered, so nothing was run.")
        await questions.answer(run, outcome.option_id)
        return True

    def _reason(self, state: State) -> StopReason:
        finish = self._watch.finish_reason
        if state.status == "failed":
            raise Failure(f"{state.reason} To try again: /continue")
        if state.question and state.question.kind == "limit":
            choices = "; ".join(f"{key} ({meaning})" for key, meaning in questions.choices(state))
            self._narrator.remark(f"{state.question.text} Send {choices}.")
        if state.status == "interrupted":
            return "cancelled"
        if finish in REFUSALS:
            return "refusal"
        if state.limit:
            return "max_tokens" if state.limit.limit == "format" and finish == "length" else "max_turn_requests"
        return "end_turn"


def _options(item: OpenAction) -> list[schema.PermissionOption]:
    rules = questions.grants(item)
    names = {"yes": "Allow"}
    if rules:
        covered = visible(", ".join(rules))
        names |= {"always": f"Allow in this run: {covered}", "project": f"Allow in this project: {covered}"}
    names["no"] = "Reject"
    return [schema.PermissionOption(option_id=word, name=name, kind=KINDS[word]) for word, name in names.items()]
