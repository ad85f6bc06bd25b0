"""Recognises a server's words for a prompt that does not fit the model's window."""

import re

CERTAIN = re.compile(
    r"context_(length_|window_)?exceeded|maximum context length|request_too_large"
    r"|max_tokens must be at least 1, got -\d{2}|no user query found",
    re.IGNORECASE,
)
"""The last two are vLLM's, when the prompt leaves no room for a reply, and Ollama's, when it has cut the task out."""
WINDOW = re.compile(
    r"context (length|window|size|limit|overflow|shift|capacity)|\b(n|num) ctx"
    r"|\bmax\w* (model|seq\w*|position\w*) (len|emb)|(maximum|available|out of) context|context is full|上下文"
)
PROMPT = re.compile(
    r"\b(prompts?|inputs?|messages?|conversation|request|payload|history|sequence|context|ctx|window|query|tokens?)\b"
    r"|total text|输入"
)
SIZE = re.compile(r"token|length|\blen\b|\bsize|\blong|\blarge|\bbig|\bfit|overflow|window|\bbytes|characters|长")
EXCESS = re.compile(
    r"exceed|too (long|large|big|many|much|small)|(longer|greater|larger|bigger|more) than|overflow|over (the|its)"
    r"|(not|n't|cannot) fit|\bfull\b|beyond|surpass|at most|no more|must (be|have) (<|less|fewer|under|below|short)"
    r"|\d (tokens )?> ?\d|limit (is|of|reached|was)|reached.{0,30}(limit|max)|reduce|shorten|only (\w+ ){0,3}\d"
    r"|max\w* (\w+ ){0,3}(is|of) \d|range of input length|超[过出长]"
)
OTHER_LIMIT = re.compile(
    r"deadline|timed? ?out|(took|taking|waiting|waited) too long|expired|\bqueue|concurren|please wait|overloaded"
    r"|per (min|hour|day|month)|hourly|daily|weekly|monthly|(rate|usage) limit|quota|max budget"
    r"|is loading|failed to (create|load) |request header|array too long|too many (requests|tools)"
    r"|\b(unknown|unrecognized|unsupported) (\w+ )?(parameter|field|argument)"
    r"|(\bid|\.name|description|\bkey)\W+string (too|should)"
    r"|^\W*max (\w+ )?tokens\W*\d* ?(must be less|cannot be greater) than(?!.*\b(prompt|input))"
)
"""Limits of time, of an account, of the server or of one field, which no compaction changes."""
IMAGE = re.compile(r"\bimages?\b")
OUTPUT = re.compile(r"max ?(new |output |completion )?tokens|(output|completion) tokens|^token limit reached\W*\d*$")
INPUT = re.compile(r"\b(prompts?|inputs?|messages|context|window|total)\b")
READ_CHARS = 600


def is_overflow(message: str) -> bool:
    """Returns whether an error says that the prompt is too large: it names the window, or a size that is exceeded."""
    if CERTAIN.search(message):
        return True
    text = re.sub(r"https?://\S+|[_`\s]+", " ", message[:READ_CHARS].lower())
    if OTHER_LIMIT.search(text) or (IMAGE.search(text) and "token" not in text):
        return False
    if WINDOW.search(text):
        return True
    if OUTPUT.search(text) and not INPUT.search(text):  # a cap on the reply, which no compaction changes
        return False
    return all(pattern.search(text) for pattern in (PROMPT, SIZE, EXCESS))
