"""A tool's result as an outcome. The toolbox then masks and caps it, like any other."""

import base64
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from runtime.adapters.tools.images import BadImage, store_image
from runtime.adapters.tools.toolbox import MAX_IMAGES
from runtime.engine.ports import Blobs
from runtime.schemas.actions import Outcome
from runtime.schemas.messages import Image

if TYPE_CHECKING:
    from mcp.types import CallToolResult


async def outcome_of(result: "CallToolResult", blobs: Blobs) -> Outcome:
    images: list[Image] = []

    async def keep(data: str) -> str:
        if len(images) == MAX_IMAGES:
            return f"[An image is left out: only the first {MAX_IMAGES} are shown.]"
        try:
            images.append(await store_image(blobs, base64.b64decode(data)))
        except (BadImage, ValueError) as error:
            return f"[An image is left out: it is {error if isinstance(error, BadImage) else 'not base64'}.]"
        return f"[Image {len(images)}]"

    async def shown(block: dict[str, Any]) -> str:
        match block:
            case {"type": "text", "text": str(text)}:
                return text
            case {"type": "image", "data": data}:
                return await keep(data)
            case {"resource": {"uri": uri, "text": text}}:
                return f"[Resource {uri}]\n{text}"
            case {"resource": {"uri": uri, "blob": data, "mime_type": str(kind)}} if kind.startswith("image/"):
                return f"[Resource {uri}]\n{await keep(data)}"
            case {"resource": {"uri": uri, "mime_type": kind}}:
                return f"[Resource {uri} is left out: it is {kind or 'binary'}.]"
            case {"type": "resource_link", "uri": uri, "name": name, "description": description}:
                return f"[Link to {name}: {uri}] {description or ''}".strip()
        return f"[Content of type {block['type']} is left out.]"

    texts = [await shown(block.model_dump()) for block in result.content]
    if result.structured_content is not None and not _repeats(result.structured_content, texts):
        texts.append(msgspec.json.encode(result.structured_content).decode())
    return Outcome("\n".join(texts), error="The tool reported an error." * result.is_error, images=tuple(images))


def _repeats(structured: object, texts: list[str]) -> bool:
    """Most servers give the same as text: whole, or without an object that only wraps it."""
    values = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        values += structured.values()
    parsed: list[object] = list(texts)
    for at, text in enumerate(texts):
        with suppress(msgspec.DecodeError, RecursionError):
            parsed[at] = msgspec.json.decode(text)
    return any(value in (texts, parsed) or value in texts or value in parsed for value in values)
