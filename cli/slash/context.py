"""Commands about what the model is sent, and what that costs."""

import anyio

from runtime.app.client import RunClient
from runtime.cli.chat import Chat
from runtime.cli.slash import command
from runtime.cli.text import columns, compact
from runtime.core.request import context_tokens, fixed_tokens
from runtime.core.tokens import message_tokens
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.messages import Message
from runtime.view.caching import hit_rate
from runtime.view.captions import cache_misses
from runtime.view.transcript import transcript_of
from runtime.view.wording import count, dollars, duration, line

ROWS_A_PAGE = 200
"""How many rows `/context` shows at a time, since thousands take a while to lay out."""


def context_use(run: RunClient) -> str:
    """Returns the context in use: as a share of the window if that is known, or else in tokens."""
    tokens = context_tokens(run.state, run.history)
    window = run.state.setup.model(run.state.config.model.model_name).context_window
    return f"{tokens / window:.0%} of {compact(window).replace('.0', '')}" if window else compact(tokens)


@command("/cost")
async def cost(chat: Chat, _: str) -> str:
    """Show what this run has used, and each cache miss."""
    state = chat.run.state
    limits, spend, usage = state.config.agent, state.spend, state.spend.usage
    budget = f" of ${limits.cost_limit:g}" if limits.cost_limit and not spend.unpriced else ""
    cached = f"{usage.cache_read:,} read from the cache, {usage.cache_write:,} written to it"
    rows = [
        ("Cost", "unknown" if spend.total is None else dollars(spend.total, spend.estimated) + budget),
        ("Steps", f"{state.step} of {limits.step_limit}" if limits.step_limit else str(state.step)),
        ("Time", duration(state.elapsed)),
        ("Tokens in", f"{usage.prompt:,} ({cached})"),
        ("Tokens out", f"{usage.output:,}"),
    ]
    if rate := hit_rate(usage):
        misses = cache_misses(transcript_of((await chat.archive.read(state.run)).events))
        rows.append(
            ("Cache hits", f"{rate} of the input, with {len(misses) or 'no'} miss{'' if len(misses) == 1 else 'es'}")
        )
        rows += [("Cache miss", miss) for miss in misses]
    return columns(rows)


@command("/context")
async def context(chat: Chat, _: str) -> str:
    """List what fills the model's window."""
    run = chat.run
    heading = "", "TOKENS", "", ""
    rows = [heading, ("", f"{fixed_tokens(run.state, run.history):>6,}", "fixed", "the system prompt and the tools")]
    for number, message in _numbered(chat).items():
        if len(rows) > ROWS_A_PAGE:
            chat.frontend.notify(columns(rows))
            rows = [heading]
            await anyio.lowlevel.checkpoint()
        rows.append((f"{number:>3}", f"{message_tokens(message):>6,}", message.kind, _gist(message)))
    return f"{columns(rows)}\n\nIn use: {context_use(run)} tokens. The rows are estimates. /drop N takes one out."


@command("/drop", usage="N")
async def drop(chat: Chat, number: str) -> str:
    """Take message N of /context out."""
    messages = _numbered(chat)
    if (message := messages.get(number)) is None:
        raise InputError(f"Type /drop N, with a number from /context. It lists {count(len(messages), 'message')}.")
    chat.run.post(ev.MessageDropped(message.seq))
    calls = " Its tool calls stay, since their results answer them." if message.calls else ""
    return f"The model no longer sees the text of {number} ({_gist(message)}). The log keeps it.{calls}"


@command("/compact", usage="[FOCUS]")
async def compact_(chat: Chat, focus: str) -> None:
    """Summarise the earlier steps, to make room."""
    if not any(message.kind != "user" for message in chat.run.history.messages):
        raise InputError("There is nothing to compact yet.")
    chat.run.post(ev.CompactionRequested(focus))


@command("/output", "/o", usage="[N]")
async def output(chat: Chat, number: str) -> str:
    """Unfold the last result, or N of /context."""
    messages = _numbered(chat)
    number = number or next((at for at in reversed(messages) if messages[at].kind == "result"), "")
    if number not in messages:
        raise InputError("There is no such result. /context lists the messages.")
    return messages[number].text


def _numbered(chat: Chat) -> dict[str, Message]:
    return {str(at): message for at, message in enumerate(chat.run.history.messages, 1)}


def _gist(message: Message) -> str:
    return line(" ".join([message.text, *(f"{call.name} {call.arguments}" for call in message.calls)]), 50)
