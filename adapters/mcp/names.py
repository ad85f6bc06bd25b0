"""Names that every provider accepts. Each depends only on what it stands for, so a rule or a grant keeps its tool."""

import hashlib
import re

MAX_CHARS = 64
SERVER = re.compile(r"(?=.{1,32}\Z)[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*")
"""With no `__`, so that no server can take the name of another's tool."""
TOOL = re.compile(r"[A-Za-z0-9_-]+")
PROPERTY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
HASH_CHARS = 6


def prefix(server: str) -> str:
    """Returns what the names of a server's tools start with."""
    return (server if SERVER.fullmatch(server) else _alias(server, 32)) + "__"


def tool_name(server: str, tool: str) -> str:
    """Returns the name by which the model calls a server's tool."""
    room = MAX_CHARS - len(prefix(server))
    return prefix(server) + (tool if TOOL.fullmatch(tool) and len(tool) <= room else _alias(tool, room))


def property_name(name: str) -> str:
    """Returns an argument's name, or an alias if providers would refuse it."""
    return name if PROPERTY.fullmatch(name) else _alias(name, MAX_CHARS)


def _alias(name: str, chars: int) -> str:
    words = "_".join(re.findall(r"[A-Za-z0-9-]+", name))[: chars - HASH_CHARS - 1].rstrip("_")
    return f"{words or 'x'}_{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:HASH_CHARS]}"
