"""Builds the JSON object that a hook is given."""

from typing import Any

from runtime.core.history import History
from runtime.core.hooks import tools
from runtime.core.state import State
from runtime.schemas import events as ev

MODES = {"plan": "plan", "edits": "acceptEdits", "auto": "auto", "yolo": "bypassPermissions"}


def payload(call: ev.HooksCalled, use: tools.ToolUse | None, state: State, history: History) -> dict[str, Any]:
    """Returns all of a hook's input but the fields that name the session."""
    config = state.config
    common = {
        "cwd": state.setup.workspace, "hook_event_name": call.event, "model": config.model.model_name,
        "permission_mode": MODES.get(config.agent.mode, "default"),
    }  # fmt: skip
    if state.role == "subagent":
        common |= {"agent_id": state.run, "agent_type": config.delegation.agent}
    return common | (_about_tool(call, use, state) if use else _about_run(call, state, history))


def _about_tool(call: ev.HooksCalled, use: tools.ToolUse, state: State) -> dict[str, Any]:
    item = next(item for item in state.actions if item.id == call.action)
    fields = {"tool_name": use.name, "tool_input": use.input, "tool_use_id": item.call_id or f"action_{item.id}"}
    if (outcome := item.outcome) is None:
        return fields
    if call.event == "PostToolUse":
        return fields | {"tool_response": tools.response(use, outcome)}
    why = outcome.error or f"Exit code {outcome.code}"
    return fields | {"error": f"{why}\n{outcome.output}".strip(), "is_interrupt": False}


def _about_run(call: ev.HooksCalled, state: State, history: History) -> dict[str, Any]:
    match call.event:
        case "SessionStart":
            return {"source": call.subject}
        case "UserPromptSubmit":
            return {"prompt": "".join(message.text for message in history.unscreened if message.seq == call.message)}
        case "Notification" if question := state.question:
            return {
                "notification_type": call.subject, "title": f"Run {state.run} is waiting", "message": question.text,
                "question": question.seq,
            }  # fmt: skip
        case "PreCompact":
            focus = state.compaction_due.focus if state.compaction_due else ""
            return {"trigger": call.subject, "custom_instructions": focus}
        case "Stop" | "SubagentStop" if state.finish:
            return {"stop_hook_active": state.hooks.stop_blocks > 0, "last_assistant_message": state.finish.answer}
        case "SessionEnd":
            return {"reason": "other"}
    return {}
