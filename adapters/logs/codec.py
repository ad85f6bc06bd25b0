"""Events as lines of JSON, each ending in a CRC-32 that is chained over the stored bytes of all lines so far."""

import io
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from zlib import crc32

import msgspec

from runtime.errors import InputError
from runtime.schemas import events as ev

SEAL = b',"crc":"%08x"}'
CHECKSUM_BYTES = len(SEAL % 0)
BOM = b"\xef\xbb\xbf"
MAX_LINE_BYTES = 256_000_000
UNREADABLE = msgspec.DecodeError, RecursionError, UnicodeDecodeError

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(ev.Event).decode


class Damaged(InputError):
    """A line of a log cannot be read."""

    def __init__(self, line: int, why: str) -> None:
        super().__init__(f"line {line} {why}")
        self.line = line


class _Header(msgspec.Struct):
    type: str = ""
    format: int = 0


class Codec:
    """Decodes one log and encodes its next lines, keeping the checksum chain between them."""

    def __init__(self) -> None:
        self._crc = 0
        self.lines = 0
        self.offset = 0
        """Where the good lines that were read end."""
        self.unterminated = False

    def encode(self, event: ev.Event) -> bytes:
        """Returns the log's next line, for an event that is `sanitized`."""
        body = _json(event)[:-1]
        self._crc = crc32(body, self._crc)
        self.lines += 1
        return body + SEAL % self._crc + b"\n"

    def read(self, lines: Iterable[bytes], upto: int | None = None) -> list[ev.Event]:
        """Decodes and checks lines, until the log has `upto` events, or raises `Damaged`.

        A last line with no newline counts if its checksum holds. If not, it is a write that was cut short.
        """
        events, line, last, crc, offset, number = [], b"", b"", self._crc, self.offset, self.lines
        lines = iter(partial(lines.readline, MAX_LINE_BYTES + 1), b"") if isinstance(lines, io.IOBase) else iter(lines)
        try:
            for line in lines:
                if number == upto:
                    break
                if (size := len(line)) > MAX_LINE_BYTES:
                    raise Damaged(number + 1, f"is over {MAX_LINE_BYTES:,} bytes")
                if body := line.rstrip():
                    body = body if number else _checked_header(body)
                    chained = crc32(body[:-CHECKSUM_BYTES], crc)
                    if body[-CHECKSUM_BYTES:] != SEAL % chained:
                        raise Damaged(number + 1, "does not match its checksum")
                    events.append(_decode(body))
                    crc, number = chained, number + 1
                offset, last = offset + size, line
        except UNREADABLE as error:
            raise Damaged(number + 1, f"is not an event that this version knows ({error})") from None
        except Damaged:
            if not number or len(line) > MAX_LINE_BYTES or (line.endswith(b"\n") and not _is_hole(line, lines)):
                raise
        finally:
            self._crc, self.offset, self.lines = crc, offset, number
            self.unterminated = not last.endswith(b"\n") if last else self.unterminated
        return events


def sanitized(event: ev.Event, mask: Callable[[bytes], bytes] = bytes) -> ev.Event:
    """Returns the event as a log will read it back: valid Unicode, with its secrets masked.

    msgspec will write what it cannot read, so this also proves that the event loads.
    """
    body = mask(_json(event))
    if len(body) + CHECKSUM_BYTES + len(BOM + b"\r\n") > MAX_LINE_BYTES:  # an editor may add those
        raise InputError(f"A {ev.tag(event)} event is too large for a log: the limit is {MAX_LINE_BYTES:,} bytes.")
    loaded: ev.Event = _decode(body)
    return loaded


def encode_all(events: Iterable[ev.Event]) -> bytes:
    """Returns a whole log."""
    return b"".join(map(Codec().encode, events))


def _json(event: ev.Event) -> bytes:
    try:
        return _encode(event)
    except UnicodeEncodeError:  # a lone surrogate
        return json.dumps(msgspec.to_builtins(event), ensure_ascii=False).encode(errors="replace")


def _is_hole(line: bytes, later: Iterable[bytes]) -> bool:
    """Returns whether these may be zeros that a power cut left in the last write, whose blocks land in any order.

    Each write begins with an input. One after the zeros may be a later write, and then what they hide was acted on.
    Facts do not count, since they are most often written with the reply before them.
    """
    if b"\0" not in line:
        return False
    for rest in chain([line], later):
        with suppress(*UNREADABLE):
            event = _decode(rest.rpartition(b"\0")[2])
            if isinstance(event, ev.Input) and not isinstance(event, ev.FactsObserved):
                return False
    return True


def _checked_header(line: bytes) -> bytes:
    line = line.removeprefix(BOM)
    try:
        header = msgspec.json.decode(line, type=_Header)
    except UNREADABLE:
        header = _Header()
    if header.type != "run.started":
        raise Damaged(1, "is not the start of a run's log")
    if header.format > ev.FORMAT:
        raise Damaged(1, f"is in log format {header.format}, and this version reads up to {ev.FORMAT}. Upgrade runtime")
    return line
