"""What a server lists, and which of it a run has room for."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from runtime.adapters.mcp.names import tool_name
from runtime.adapters.mcp.schema import MAX_DESCRIPTION_CHARS, Parameters, Unusable
from runtime.core.text import clip
from runtime.core.wire import render_tool
from runtime.schemas.actions import ToolSpec

MAX_TOOL_BYTES = 64_000


class Listed(NamedTuple):
    name: str
    """As the server knows it."""
    spec: ToolSpec
    parameters: Parameters


class Listing:
    def __init__(self, server: str) -> None:
        self._server = server
        self.tools: dict[str, Listed] = {}
        """By the name that the model uses."""
        self.unusable: list[tuple[str, str]] = []
        """The name of each tool that cannot be offered, and why."""

    def add(self, entry: Any) -> bool:
        name = entry.get("name") if isinstance(entry, dict) else None
        try:
            if not (name and isinstance(name, str)):
                raise Unusable("it has no name")
            listed = self._listed(name, entry)
        except Unusable as why:
            self.unusable.append((str(name or "?"), str(why)))
            return False
        self.tools[listed.spec.name] = listed
        return True

    def _listed(self, name: str, entry: dict[str, Any]) -> Listed:
        parameters, alias = Parameters(entry.get("inputSchema")), tool_name(self._server, name)
        texts = (text.strip() for text in (entry.get("description"), entry.get("title")) if isinstance(text, str))
        description = clip(next(filter(None, texts), name), MAX_DESCRIPTION_CHARS)
        # A hint that it only reads is the server's own word, so every tool is of the kind that asks.
        spec = ToolSpec(alias, description, parameters.schema, "execute", external=True)
        if alias != (original := f"{self._server}__{name}"):
            spec = replace(spec, original=original)
        if alias in self.tools:
            raise Unusable("another has its name")
        if isinstance(entry.get("execution"), dict) and entry["execution"].get("taskSupport") == "required":
            raise Unusable("it runs only as an MCP task")
        if len(render_tool(spec)) > MAX_TOOL_BYTES:
            raise Unusable(f"its schema is over {MAX_TOOL_BYTES:,} bytes")
        return Listed(name, spec, parameters)


def fitting(wanted: Mapping[str, Sequence[ToolSpec]], count: int, size: int) -> set[str]:
    """At most `count` tools of `size` bytes in all. The server that has had the least always goes next."""
    queue = []
    for specs in wanted.values():
        used = 0
        for number, spec in enumerate(specs, 1):
            used += (own := len(render_tool(spec)))
            queue.append((max(number * size, used * count), spec.name, own))
    chosen: set[str] = set()
    for _, name, own in sorted(queue):
        if len(chosen) < count and own <= size:
            chosen.add(name)
            size -= own
    return chosen
