"""Images that any provider accepts. One that a provider refused would fail every later request of the run."""

import io
import zlib

import anyio

from runtime.engine.ports import Blobs
from runtime.errors import ToolError
from runtime.schemas.messages import Image

FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP")
MAX_PIXELS = 50_000_000
SENT_SIDE = 2000
SENT_BYTES = 1_000_000
EXIF_ORIENTATION = 0x112
PNG = b"\x89PNG\r\n\x1a\n"
MAX_CHUNKS = 1000


class BadImage(ToolError):
    """Data that is not an image that a provider would accept."""


async def store_image(blobs: Blobs, content: bytes) -> Image:
    """Checks an image by decoding it, makes it fit, and stores it once. It raises `BadImage`."""
    try:
        content, media_type = await anyio.to_thread.run_sync(_fit, content)
    except Exception as error:  # a decoder can raise anything at a damaged file
        why = "its format is unknown" if type(error).__name__ == "UnidentifiedImageError" else error
        raise BadImage(f"not a usable PNG, JPEG, GIF, WebP or BMP image ({why})") from None
    return Image(await blobs.put(content), media_type)


def _fit(content: bytes) -> tuple[bytes, str]:
    from PIL import Image as Pillow
    from PIL import ImageOps

    content = _mended(content)
    with Pillow.open(io.BytesIO(content), formats=FORMATS) as unread:
        if unread.width * unread.height > MAX_PIXELS:
            raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
        unread.verify()
    opened = Pillow.open(io.BytesIO(content), formats=FORMATS)
    opened.load()
    usual = opened.format in ("PNG", "JPEG") and opened.mode in ("RGB", "RGBA", "L", "P")
    as_seen = not getattr(opened, "is_animated", False) and opened.getexif().get(EXIF_ORIENTATION, 1) == 1
    if usual and as_seen and max(opened.size) <= SENT_SIDE and len(content) <= SENT_BYTES:
        return content, Pillow.MIME[str(opened.format)]

    picture = ImageOps.exif_transpose(opened)
    if picture.mode.startswith("I"):  # 16 bits of grey, which `convert` would clip to white
        picture = picture.point(lambda level: level / 256)
    picture = picture.convert("RGBA")
    picture.thumbnail((SENT_SIDE, SENT_SIDE))
    flat = Pillow.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture)
    format = "JPEG" if opened.format in ("JPEG", "MPO") else "PNG"
    while True:
        flat.save(saved := io.BytesIO(), format, quality=85)
        if saved.tell() <= SENT_BYTES:
            return saved.getvalue(), Pillow.MIME[format]
        if format == "JPEG":
            flat.thumbnail((max(flat.size) * 3 // 4,) * 2)
        format = "JPEG"


def _mended(content: bytes) -> bytes:
    """Returns a PNG without the optional chunks whose checksums are wrong, which browsers skip too."""
    if not content.startswith(PNG):
        return content
    kept, at = [PNG], len(PNG)
    while at < len(content) and len(kept) < MAX_CHUNKS:
        chunk = content[at : (at := at + 12 + int.from_bytes(content[at : at + 4]))]
        if not chunk[4:5].islower() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
    return b"".join([*kept, content[at:]])
