"""Reads a reply as actions: native tool calls, or one fenced command in its text.

A reply that was cut off or holds nothing is rejected whole. Without `agent.forgive_slips`, so is one with a bad call.
"""

import re

from runtime.core.replies.arguments import mismatch
from runtime.core.replies.calls import decoded, read_call
from runtime.core.replies.endings import WITH_CALLS, ending
from runtime.core.replies.written_calls import is_written_call
from runtime.core.text import clip
from runtime.schemas import events as ev
from runtime.schemas.actions import ANSWER_TOOL, Action, Outcome, ToolSpec
from runtime.schemas.config import ModelConfig, Setup
from runtime.schemas.messages import Call, Reply

MAX_CALLS = 128
PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
PORTABLE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class FormatError(Exception):
    """What is wrong with a reply, in words for the model."""

    def __init__(self, message: str, commands: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.commands = commands


def parse(response: ev.ModelResponded, setup: Setup, used_ids: set[str]) -> tuple[ev.Proposal, ...]:
    """Returns the reply's actions, or raises `FormatError`."""
    reply, config = response.reply, setup.config
    _check_ending(reply)
    if config.model.dialect == "text":
        proposals = _from_text(reply.text, config.model)
    else:
        proposals = _from_calls(response, setup, used_ids)
    if not proposals and config.agent.submit_marker:
        raise FormatError("Your reply has no command. Every reply needs one.")
    if not proposals and not reply.text.strip():
        raise FormatError("Your reply was empty. Act, or give your final answer.")
    if not proposals and setup.offered and is_written_call(reply.text, [tool.name for tool in setup.offered]):
        way = "in the form that you were shown" if config.model.dialect == "text" else "as a real tool call"
        raise FormatError(f"Your reply has a tool call written as text, so nothing ran. Send it {way}.")
    if not proposals and reply.finish_reason.lower() in WITH_CALLS:
        raise FormatError("Your reply ended for a tool call, but none arrived. Send it again, or give your answer.")
    if not proposals and config.agent.output_schema:
        raise FormatError(f"Plain text cannot be your answer. Give it by calling {ANSWER_TOOL}.")
    return _answer_last(proposals, reply) if config.agent.output_schema else proposals


def summary(reply: Reply) -> str:
    """Returns the summary that a reply holds, which is none unless the reply ended well."""
    return reply.text if ending(reply.finish_reason) == "whole" else ""


def submission(action: Action, outcome: Outcome, setup: Setup) -> int | None:
    """Returns where the answer starts, if the output is a typed answer or its first line is the submit marker."""
    config = setup.config
    if setup.takes_answer(action.tool):
        return None if outcome.error or outcome.ended else 0
    if not config.agent.submit_marker or outcome.code != 0:
        return None
    first, _, rest = outcome.output.lstrip().partition("\n")
    return len(outcome.output) - len(rest) if first.strip() == config.agent.submit_marker else None


def _answer_last(proposals: tuple[ev.Proposal, ...], reply: Reply) -> tuple[ev.Proposal, ...]:
    """Makes a slip of a typed answer beside a call that would not run: a later one, or a slip."""
    others = [at for at, call in enumerate(reply.calls) if call.name != ANSWER_TOOL]
    slipped = any(proposals[at].slip for at in others)
    return tuple(
        ev.Proposal(proposal.call_id, slip=f"Call {ANSWER_TOOL} last, once your other calls have run.")
        if at not in others and not proposal.slip and (slipped or at < max(others, default=0))
        else proposal
        for at, proposal in enumerate(proposals)
    )


def _check_ending(reply: Reply) -> None:
    kind = ending(reply.finish_reason)
    if kind == "length":
        raise FormatError("Your reply was cut off by the token limit. Send a shorter one; split large files up.")
    if kind == "malformed":
        raise FormatError("Your tool call was malformed, so nothing ran. Send it again, with valid arguments.")
    if kind != "whole":
        raise FormatError(f"The provider ended your reply with {clip(reply.finish_reason, 80)!r}, so it was not used.")


def _from_text(text: str, model: ModelConfig) -> tuple[ev.Proposal, ...]:
    spans = [found.span(found.re.groups) for found in re.finditer(model.action_regex, text, re.DOTALL)]
    commands = tuple(text[start:end].strip() for start, end in spans)
    if len(spans) > 1:
        raise FormatError(f"Your reply has {len(spans)} command blocks. Send one at a time.", commands)
    if not spans and "```bash" in text and "bash" in model.action_regex:
        raise FormatError("Your command block is not in the required form. Use the fences that you were shown.")
    return tuple(ev.Proposal(span=span) for span in spans)


def _from_calls(response: ev.ModelResponded, setup: Setup, used: set[str]) -> tuple[ev.Proposal, ...]:
    calls = response.reply.calls
    if len(calls) > MAX_CALLS:
        raise FormatError(f"Your reply has {len(calls)} tool calls. Send at most {MAX_CALLS}.")
    ids: list[str] = []
    for call in calls:
        # A provider's id is kept where it can be, since signed reasoning may cover it.
        call_id, spare = call.id, 0
        while not PORTABLE_ID.fullmatch(call_id) or call_id in used or call_id in ids:
            call_id, spare = f"call_{response.seq}_{len(ids) + spare}", spare + 1
        ids.append(call_id)
    if setup.config.agent.forgive_slips:
        return tuple(read_call(call, call_id, setup) for call, call_id in zip(calls, ids, strict=True))
    for call in calls:
        _require_exact(call, {tool.name: tool for tool in setup.accepted})
    return tuple(map(ev.Proposal, ids))


def _require_exact(call: Call, tools: dict[str, ToolSpec]) -> None:
    if call.name not in tools:
        raise FormatError(f"There is no tool {clip(call.name, 80)!r}. The tools are: {', '.join(tools) or 'none'}.")
    arguments, broken = decoded(call)
    if problem := f"the arguments are {broken}" if broken else mismatch(arguments, tools[call.name].parameters):
        raise FormatError(f"In your call of {call.name}, {problem}. You sent: {clip(call.arguments, 400)}")
