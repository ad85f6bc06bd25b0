"""The `ask_user` tool."""

from runtime.adapters.tools.context import Context
from runtime.adapters.tools.tool import tool
from runtime.engine.ports import Pause
from runtime.errors import ToolError


@tool("read", resumable=True)
async def ask_user(context: Context, question: str) -> str | Pause:
    """Ask the user a question and wait for the answer. Use it when a wrong guess would be costly."""
    answer = context.item.answer
    if not question.strip():
        raise ToolError("The question is blank.")
    if answer is None:
        return Pause(question)
    if answer.text.strip():
        return answer.text if answer.allow else f"The user said no: {answer.text}"
    gesture = "said yes" if answer.allow else "gave no answer here"
    return f"The user {gesture}. If a message from them follows, that is their answer."
