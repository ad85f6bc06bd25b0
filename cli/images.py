"""Attaches the images that a message names, or that `--image` does."""

import os
import re
from pathlib import Path

from runtime.app.archive import Archive
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.messages import Image

MAX_IMAGE_BYTES = 50_000_000
MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+\.{0})"|([^\s"]+\.{0})\b)'.format("(?:png|jpe?g|gif|webp|bmp)"), re.I)


async def with_images(text: str, cwd: str, key: str = "") -> ev.UserMessage:
    """Returns a message with the images that it names as @PATH. A name that is no file is only text."""
    paths = (Path(cwd, os.path.expanduser(quoted or bare)) for quoted, bare in MENTION.findall(text))
    images = [await image(path) for path in dict.fromkeys(paths) if os.path.isfile(path)]
    return ev.UserMessage(text, tuple(images), key=key)


async def image(path: Path) -> Image:
    """Stores an image file, and returns its reference."""
    from runtime.adapters.tools.images import BadImage, store_image

    try:
        with path.open("rb") as file:
            content = file.read(MAX_IMAGE_BYTES + 1)
        if len(content) > MAX_IMAGE_BYTES:
            raise InputError(f"{path} is over {MAX_IMAGE_BYTES:,} bytes. Scale it down.")
        return await store_image(Archive().blobs, content)
    except OSError as error:
        raise InputError(f"Cannot read the image {path}: {error.strerror}.") from None
    except BadImage as error:
        raise InputError(f"{path} is {error}.") from None
