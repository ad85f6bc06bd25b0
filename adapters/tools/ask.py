"""The tools that wait for the user: `ask_user` and `propose_plan`."""

from runtime.adapters.tools.context import Context
from runtime.adapters.tools.tool import tool
from runtime.engine.ports import Pause
from runtime.errors import ToolError

MAX_CHOICES, MAX_CHOICE_CHARS = 9, 120


@tool("read", resumable=True)
async def ask_user(context: Context, question: str, choices: list[str] | None = None) -> str | Pause:
    """Ask the user a question and wait for the answer. Use it when a wrong guess would be costly.

    Args:
        choices: Up to 9 short answers to pick from. The user can always type another.
    """
    answer = context.item.answer
    if not question.strip():
        raise ToolError("The question is blank.")
    if answer is None:
        return Pause(question, choices=_tidied(choices or []))
    if answer.text.strip():
        return answer.text if answer.allow else f"The user said no: {answer.text}"
    gesture = "said yes" if answer.allow else "gave no answer here"
    return f"The user {gesture}. If a message from them follows, that is their answer."


@tool("read", resumable=True)
async def propose_plan(context: Context, plan: str) -> str | Pause:
    """Only in plan mode: show the user your plan, in Markdown, and wait for their approval."""
    asked, answer = context.item.pause, context.item.answer
    if asked is None and context.state.config.agent.mode != "plan":
        raise ToolError("Plan mode is off, so no plan needs approval. Go on with the work.")
    if not plan.strip():
        raise ToolError("The plan is blank.")
    if asked is None or answer is None:
        return Pause(asked.question if asked else plan, plan=True)
    if answer.revision.strip():
        return Pause(answer.revision, plan=True)
    edited = (
        "" if asked.question == plan else f"\nThey edited it first. Their version replaces yours:\n{asked.question}"
    )
    said = f" They say: {answer.text}" if answer.text.strip() else ""
    if answer.allow:
        return f"The user approved the plan. Carry it out.{said}{edited}"
    unsaid = " If no message from them follows, ask what to change."
    return f"The user wants to keep planning.{said or unsaid}{edited}"


def _tidied(choices: list[str]) -> tuple[str, ...]:
    """Returns each choice once and on one line, or raises `ToolError` if they make no menu."""
    tidied = tuple(dict.fromkeys(" ".join(choice.split()) for choice in choices))
    if len(tidied) > MAX_CHOICES:
        raise ToolError(f"There are {len(tidied)} choices. Give at most {MAX_CHOICES}.")
    if not all(0 < len(choice) <= MAX_CHOICE_CHARS for choice in tidied):
        raise ToolError(f"A choice takes 1 to {MAX_CHOICE_CHARS} characters. Put the details in the question.")
    return tidied
