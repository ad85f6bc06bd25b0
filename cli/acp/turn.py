"""One turn, from a message until the run needs the next: the permissions on the way, and why it stopped."""

from collections.abc import Iterator
from typing import Literal

from acp import RequestError, schema
from msgspec.structs import replace

from runtime.adapters.tasks import first
from runtime.cli import questions
from runtime.cli.acp import calls
from runtime.cli.acp.updates import UpdateTranslator
from runtime.cli.chat import Chat
from runtime.cli.questions import login_name
from runtime.core.state import State
from runtime.errors import Failure
from runtime.schemas import events as ev
from runtime.schemas.updates import Choice, Question
from runtime.view.wording import visible

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]
OPTIONS: dict[str, tuple[str, str, schema.PermissionOptionKind]] = {
    "allow": ("yes", "Allow", "allow_once"),
    "always": ("always", "Allow in this run: {}", "allow_always"),
    "project": ("project", "Allow in this project: {}", "allow_always"),
    "edits": ("edits", "Switch to edits mode", "allow_always"),
    "auto": ("auto", "Switch to auto mode, in a sandbox", "allow_always"),
    "reject": ("no", "Reject", "reject_once"),
}
"""The id, name and kind that an editor is given for each choice."""
PERMISSIONS = "approval", "plan"
"""The kinds of question that an editor is asked as a permission."""


def _options(question: Question) -> Iterator[tuple[schema.PermissionOption, Choice]]:
    """Yields what the editor offers, each with the choice that it stands for."""
    for choice in question.choices:
        if choice.kind in OPTIONS:
            id, name, kind = OPTIONS[choice.kind]
            name = name.format(visible(", ".join(choice.grants)))
            if question.kind == "plan":
                name = choice.label.partition(";")[0].capitalize()
            yield schema.PermissionOption(option_id=id, name=name, kind=kind), choice
            if choice.kind in questions.MODES and question.kind != "plan":
                kept = schema.PermissionOption(option_id=f"{id}-project", name=f"{name}, for this project", kind=kind)
                yield kept, replace(choice, remember=True)


class PromptTurn:
    """Follows a run until the editor must prompt it again."""

    def __init__(self, chat: Chat, translator: UpdateTranslator) -> None:
        self._run, self._follower, self._translator = chat.run, chat.follower, translator

    async def finish(self) -> StopReason:
        """Asks the editor for each permission on the way, and returns why the turn ended."""
        run, follower, asked = self._run, self._follower, None
        while True:
            await self._approval_or_rest(asked)
            question = None if run.state.status else follower.question
            if question is None or question.kind not in ("finish", *PERMISSIONS):
                return self._reason(run.state, question)
            if question.kind == "finish":
                await run.answer(question, question.choices[0])  # the editor's next prompt is the chance to say more
            elif not await self._ask(asked := question):
                run.post(ev.Interrupted())
                await follower.rest()
                return "cancelled"

    async def _approval_or_rest(self, answered: Question | None) -> None:
        """Waits until the run stops or has a new question.

        One subagent may need permission while others are working, so this does not wait for those.
        """
        follower = self._follower

        def due() -> bool:
            return follower.question not in (None, answered) and getattr(follower.question, "kind", "") in PERMISSIONS

        await first(follower.rest, lambda: follower.until(due))
        # An engine that has died rests too. Then this never returns, and the session tells why it died.
        await follower.until(lambda: self._run.state.status or follower.question)

    async def _ask(self, question: Question) -> bool:
        """Asks the editor for permission. Returns False if the user cancelled the turn instead of answering."""
        follower, outbox = self._follower, self._translator.outbox
        pairs = list(_options(question))
        options, offered = [option for option, _ in pairs], {option.option_id: choice for option, choice in pairs}
        call = calls.asked(self._translator.action(question.action), question, self._run.state.setup.workspace)

        async def request() -> schema.RequestPermissionResponse:
            await outbox.flush()
            try:
                return await outbox.editor.request_permission(session_id=self._run.id, tool_call=call, options=options)
            except (RequestError, OSError, ValueError) as error:
                raise Failure(f"The editor could not ask for permission, so nothing was run: {error}") from None

        response = await first(request, lambda: follower.until(lambda: follower.question is not question))
        if response is None or follower.question is not question:
            return True
        if not isinstance(outcome := response.outcome, schema.AllowedOutcome):
            return False
        if outcome.option_id not in offered:
            raise Failure(f"The editor chose {outcome.option_id!r}, which was not offered, so nothing was run.")
        await self._run.answer(question, offered[outcome.option_id], login_name())
        return True

    def _reason(self, state: State, question: Question | None) -> StopReason:
        finish = self._translator.finish_reason
        if state.status and not self._translator.stopped:  # a command that set nothing going
            return "end_turn"
        if state.status == "failed" and state.failures and state.failures[-1].event.kind == "refused":
            self._translator.remark(state.reason)
            return "refusal"
        if state.status == "failed":
            raise Failure(f"{state.reason} To try again: /continue")
        if question and question.kind == "limit":
            choices = "; ".join(f"{key} ({meaning})" for key, meaning in questions.keys(question))
            self._translator.remark(f"{question.text} Send {choices}.")
        if state.status == "interrupted":
            return "cancelled"
        if state.limit:
            return "max_tokens" if state.limit.limit == "format" and finish == "length" else "max_turn_requests"
        return "end_turn"
