"""Converts an editor's prompt into one user message."""

import base64
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from acp import schema

from runtime.adapters.tools.images import BadImage, store_image
from runtime.cli.images import MAX_IMAGE_BYTES
from runtime.cli.stdin import MAX_BYTES
from runtime.engine.ports import Blobs
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.messages import Image

Block = (
    schema.TextContentBlock | schema.ImageContentBlock | schema.AudioContentBlock | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)  # fmt: skip


async def message(blocks: Sequence[Block], blobs: Blobs) -> ev.UserMessage:
    """Returns the message for a prompt's blocks, and stores its images.

    A mention stays in its sentence, as `@path`. What the editor attached follows the whole text.
    """
    words: list[str] = []
    attached: list[str] = []
    images: list[Image] = []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words.append(block.text)
            case schema.ResourceContentBlock():
                words.append(f"@{_location(block.uri)}")
            case schema.ImageContentBlock():
                images.append(await _image(block.data, blobs))
            case schema.EmbeddedResourceContentBlock(resource=resource):
                place = _location(resource.uri)
                words.append(f"@{place}")
                if isinstance(resource, schema.TextResourceContents):
                    attached.append(f'<attachment from="{place}">\n{resource.text}\n</attachment>')
                elif (resource.mime_type or "").startswith("image/"):
                    images.append(await _image(resource.blob, blobs))
                else:
                    attached.append(f"[{place} is binary, so it is not attached.]")
            case _:
                raise InputError("Audio cannot be sent. Type the message instead.")
    text = "\n\n".join([_sentence(words), *attached])
    if not (text or images):
        raise InputError("The prompt is blank.")
    if len(text.encode(errors="replace")) > MAX_BYTES:
        raise InputError(f"A prompt can be {MAX_BYTES:,} bytes at most. Name the file instead of attaching it.")
    return ev.UserMessage(text or "[An image.]", tuple(images))


def _sentence(parts: list[str]) -> str:
    """Joins text and mentions. Editors split a sentence at each mention, and some drop the spaces there."""
    text = ""
    for part in filter(None, parts):
        if text and not (text[-1].isspace() or part[0].isspace()):
            text += " "
        text += part
    return text.strip("\n").rstrip()


def _location(uri: str) -> str:
    """Returns a file URI as a path that the tools take, with any selected lines. Other URIs are unchanged."""
    if not uri.startswith(("file:///", "file://localhost/")):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (parts.fragment and f"#{parts.fragment}")


async def _image(data: str, blobs: Blobs) -> Image:
    if len(data) * 3 // 4 > MAX_IMAGE_BYTES:
        raise InputError(f"An image is over {MAX_IMAGE_BYTES:,} bytes. Scale it down.")
    try:
        return await store_image(blobs, base64.b64decode(data))
    except BadImage as error:
        raise InputError(f"An attachment is {error}.") from None
    except ValueError:
        raise InputError("An image's data is not base64.") from None
