"""Reads a trajectory's messages as what happened: who said what, which commands ran, and how it ended."""

import math
import re
from typing import Any

import msgspec
from msgspec import Struct

from runtime.app.export.mini.shapes import (
    MARKER,
    Counts,
    Extra,
    RawMessage,
    ResponseItem,
    TrajectoryFile,
    links_of,
    text_of,
)
from runtime.app.export.mini.templates import PLAIN_PATTERN
from runtime.schemas.actions import Outcome
from runtime.schemas.messages import Call, Reply, Usage

OLDER_REGEX = r"```bash\s*\n(.*?)\n```"
OLDER_OBSERVATION = re.compile(r"<returncode>(-?\d{1,9})</returncode>\n(?:<output>\n(.*)</output>\Z)?", re.DOTALL)
OLDER_ENDINGS = "Submitted", "LimitsExceeded"
"""The older format has no exit message. After these, its last user message stands for one."""
UNRECORDED = Outcome(error="The trajectory does not say what came of this.")


class InputMessage(Struct):
    """A message to the model: the user's, or an observation."""

    text: str
    links: tuple[str, ...] = ()
    time: float = 0.0


class CommandResult(Struct):
    """A command's outcome, and the observation that reported it."""

    outcome: Outcome
    shown: InputMessage | None = None
    """None if the trajectory has no message for it."""


class TrajectoryStep(Struct):
    """A reply or a user's command, with its commands and their results."""

    reply: Reply | None
    """None for a command that the user typed."""
    commands: list[str]
    time: float = 0.0
    usage: Usage | None = None
    cost: float | None = None
    rejection: str | None = None
    results: list[CommandResult] = []
    typed: str = ""
    """The message that reports a user's command."""


class Trajectory(Struct):
    """A parsed trajectory."""

    system: str
    action_regex: str
    status: str
    final_text: str
    """The submission, or the error."""
    turns: list[InputMessage | TrajectoryStep]

    @property
    def steps(self) -> list[TrajectoryStep]:
        """The turns that are not plain messages."""
        return [turn for turn in self.turns if isinstance(turn, TrajectoryStep)]


def parse_trajectory(file: TrajectoryFile) -> Trajectory:
    """Parses a file's messages into steps, each with its results and its cost."""
    info, messages = file.info, list(file.messages)
    pattern = info.config.model.action_regex or info.config.agent.action_regex
    pattern = pattern if PLAIN_PATTERN.fullmatch(pattern) else OLDER_REGEX
    system = text_of(messages.pop(0).content) if messages and messages[0].role == "system" else ""
    status, final_text = _ending(file, messages)
    trajectory = Trajectory(system, pattern, status, final_text, [])
    for message in messages:
        _add(trajectory, message)
    if status == "Submitted" and trajectory.turns and isinstance(last := trajectory.turns[-1], TrajectoryStep):
        _submit(last, final_text)
    for step in trajectory.steps:
        step.results += [CommandResult(UNRECORDED)] * (len(step.commands) - len(step.results))
    _share_cost([step for step in trajectory.steps if step.reply], info.model_stats.instance_cost)
    return trajectory


def _ending(file: TrajectoryFile, messages: list[RawMessage]) -> tuple[str, str]:
    """Returns the exit status and the final text, and removes the exit message from `messages`."""
    info, status = file.info, file.info.exit_status or ""
    if messages and messages[-1].role == "exit":
        last = messages.pop()
        extra = last.extra or Extra()
        return status or extra.exit_status or "", extra.submission or text_of(last.content)
    if len(messages) > 1 and messages[-1].role == "user" and not messages[-1].extra:
        text, reply = text_of(messages[-1].content), text_of(messages[-2].content)
        # The oldest files are a bare list of messages, with no status.
        bare = file.info.exit_status is None and messages[-2].role == "assistant" and f"echo {MARKER}" in reply
        if (status in OLDER_ENDINGS and text == (info.submission or "")) or (bare and "<returncode>" not in text):
            messages.pop()
            return status or "Submitted", text
    return status, info.exception_str or info.submission or ""


def _add(trajectory: Trajectory, message: RawMessage) -> None:
    extra, turns = message.extra or Extra(), trajectory.turns
    time = extra.timestamp or message.timestamp or 0.0
    commands = [as_text(action.command) for action in extra.actions or ()]
    content = message.output if isinstance(message.output, str) else message.content
    incoming = InputMessage(text_of(content), links_of(content), time)
    step = turns[-1] if turns and isinstance(turns[-1], TrajectoryStep) else None
    answers_call = message.role == "tool" or message.type == "function_call_output"

    if message.role == "assistant" or isinstance(message.output, list):
        reply, usage = _reply_of(message)
        if reply.calls and len(commands) != len(reply.calls):
            commands = [call.arguments for call in reply.calls]
        elif extra.actions is None and len(found := re.findall(trajectory.action_regex, reply.text, re.DOTALL)) == 1:
            commands = [found[0].strip()]
        turns.append(TrajectoryStep(reply, commands, time, usage, extra.cost))
    elif extra.interrupt_type == "FormatError":
        reply, usage = _reply_of(message)
        turns.append(TrajectoryStep(reply, [], time, usage, extra.cost, rejection=incoming.text))
    elif commands:
        turns.append(TrajectoryStep(None, commands, time, typed=incoming.text))
    elif step and len(step.results) < len(step.commands) and (answers_call or not (step.reply and step.reply.calls)):
        step.results.append(CommandResult(_outcome(extra, incoming.text), incoming))
    elif message.role != "exit":
        turns.append(incoming)


def _outcome(extra: Extra, text: str) -> Outcome:
    if extra.raw_output is not None:
        error = extra.exception_info or ""
        # -1 is no exit code: it says that the command did not end by itself.
        code = None if error and extra.returncode == -1 else extra.returncode
        return Outcome(extra.raw_output, code, error, "timeout" if "Timeout" in (extra.exception_type or "") else "")
    if extra.interrupt_type:
        return UNRECORDED
    if found := OLDER_OBSERVATION.match(text):
        return Outcome(text[found.end() :] if found[2] is None else found[2], int(found[1]))
    return Outcome(text)


def _submit(step: TrajectoryStep, submission: str) -> None:
    """Fills in the result of the command that submitted, which has no observation, or one that says it did not run."""
    ran = [result for result in step.results if result.outcome.code is not None or result.outcome.ended]
    rest = range(len(ran), len(step.commands))
    if rest:
        at = next((at for at in rest if MARKER in step.commands[at]), rest[0] if step.results else rest[-1])
        step.results += [CommandResult(UNRECORDED)] * (at + 1 - len(step.results))
        step.results[at] = CommandResult(Outcome(f"{MARKER}\n{submission}", 0), step.results[at].shown)


def _share_cost(steps: list[TrajectoryStep], total: float | None) -> None:
    """Makes the steps' costs add up to `total`. The remainder goes to those with no cost, or else to all."""
    if total is None or not steps:
        return
    unpriced = [step for step in steps if step.cost is None]
    rest = total - sum(step.cost or 0 for step in steps)
    if math.isclose(total - rest, total):
        rest = 0
    elif rest < 0:
        for step in steps:
            step.cost = (step.cost or 0) * total / (total - rest)
        return
    for step in (sharing := unpriced or steps):
        step.cost = (step.cost or 0) + rest / len(sharing)


def _reply_of(message: RawMessage) -> tuple[Reply, Usage | None]:
    """Returns the reply and usage in an assistant's message or a whole response, or that a format error is about."""
    kept = message.extra.response if message.extra else None
    response = kept if isinstance(kept, RawMessage) else message
    usage = _usage(response.usage) if response.usage else None
    choice = response.choices[0] if response.choices else None
    finish_reason = (choice and choice.finish_reason) or ""
    if message.role == "assistant":
        return _chat(message, finish_reason), usage
    if choice and choice.message:
        return _chat(choice.message, finish_reason), usage
    if isinstance(response.output, list):
        return _responses(response, response.output), usage
    return Reply((message.extra and message.extra.model_response) or ""), usage


def _chat(message: RawMessage, finish_reason: str) -> Reply:
    calls = tuple(
        Call(
            call.id or "", call.function.name or "", as_text(call.function.arguments),
            _given(provider_specific_fields=call.provider_specific_fields),
        )
        for call in message.tool_calls or ()
    )  # fmt: skip
    opaque = _given(
        reasoning_content=message.reasoning_content,
        reasoning=isinstance(message.reasoning, str) and message.reasoning,
        thinking_blocks=[b for b in message.thinking_blocks or () if isinstance(b.get("thinking") or "", str)],
        reasoning_details=message.reasoning_details,
    )
    return Reply(text_of(message.content), calls, finish_reason, opaque)


def _responses(response: RawMessage, items: list[ResponseItem]) -> Reply:
    calls = tuple(
        Call(item.call_id or item.id or "", item.name or "", as_text(item.arguments))
        for item in items
        if item.type == "function_call"
    )
    reasoning = [
        {"type": item.type, "id": item.id, "summary": item.summary or [], "encrypted_content": item.encrypted_content}
        for item in items
        if item.type == "reasoning"
    ]
    thinking = "\n\n".join(str(part.get("text", "")) for item in items for part in item.summary or ())
    finish_reason = "tool_calls" if calls else "stop"
    if (response.incomplete_details or {}).get("reason") == "max_output_tokens":
        finish_reason = "length"
    text = "\n\n".join(text_of(item.content) for item in items if item.type == "message")
    return Reply(text, calls, finish_reason, _given(reasoning_content=thinking, reasoning_items=reasoning))


def _usage(counts: Counts) -> Usage:
    details = counts.prompt_tokens_details or counts.input_tokens_details
    read, written = (details and details.cached_tokens) or 0, counts.cache_creation_input_tokens or 0
    fresh = max((counts.prompt_tokens or counts.input_tokens or 0) - read - written, 0)
    return Usage(fresh, counts.completion_tokens or counts.output_tokens or 0, read, written)


def as_text(value: Any) -> str:
    """Returns a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
