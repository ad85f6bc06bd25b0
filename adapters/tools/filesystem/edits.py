"""Edits as functions on bytes, so that whatever lies outside the span stays as it was, in any encoding."""

import re
from bisect import bisect_left
from codecs import BOM_UTF8
from itertools import accumulate, islice, pairwise

from runtime.errors import ToolError
from runtime.view.diffs import NO_FILE

MAX_FILE_BYTES = 20_000_000
CONTEXT_LINES = 3
MAX_DIFF_LINES = 3000
MAX_PLACES_NAMED = 10
UNDECODED = "\ufffd"
TOO_LONG = f"[the changes span over {MAX_DIFF_LINES} lines]"


class Miss(ToolError):
    """Lines that were sought are not in a file. Whether its nearest text may be quoted is for the caller to say."""

    def __init__(self, message: str, content: bytes, sought: list[str], partial: bool = False) -> None:
        super().__init__(message)
        self.content, self.sought, self.partial = content, sought, partial


def edited(content: bytes, old: str, new: str, every: bool = False) -> tuple[bytes, list[int]]:
    """Returns the new content, and the line on which each replaced span began. LF and CRLF match each other."""
    plain, sought, wanted = _lf(content), _lf(old.encode()), _lf(new.encode())
    if not sought:
        raise ToolError("`old` is empty. Give the text to replace; write_file makes a whole file.")
    if sought == wanted:
        raise ToolError("`old` and `new` are the same, so there is nothing to change.")
    require_encodable(content, new)
    starts = [found.start() for found in re.finditer(re.escape(sought), plain)]
    if not starts:
        raise _absent(plain, sought)
    if not every and len(starts) == 1 and (overlapping := plain.find(sought, starts[0] + 1)) > 0:
        starts.append(overlapping)
    lines = _line_numbers(plain, starts)
    if len(starts) > 1 and not every:
        raise ToolError(
            f"`old` is in the file {len(starts)} times, on {places(lines)}. Add neighbouring lines to it until it "
            "is unique, or set `all` to replace every one."
        )
    if len(content) + len(starts) * (len(wanted) - len(sought)) > MAX_FILE_BYTES:
        raise ToolError(f"The file would grow past {MAX_FILE_BYTES:,} bytes.")

    crlf = [found.start() - count for count, found in enumerate(re.finditer(b"\r\n", content))]
    pieces: list[bytes] = []
    done, ending = 0, -1
    for start in starts:
        if ending < start:  # new lines end as the span's own line does; for a last line, as the one before it
            ending = plain.find(b"\n", start) % (len(plain) + 1)
            newline = ending if ending < len(plain) else plain.rfind(b"\n")
            at = bisect_left(crlf, newline)
            replacement = wanted.replace(b"\n", b"\r\n") if crlf[at : at + 1] == [newline] else wanted
        pieces += content[done : start + bisect_left(crlf, start)], replacement
        done = start + len(sought) + bisect_left(crlf, start + len(sought))
    return b"".join([*pieces, content[done:]]), lines


def require_encodable(content: bytes, text: str) -> None:
    """Raises `ToolError` if the text would put UTF-8 into a file of another encoding."""
    if not text.isascii() and not _is_utf8(content):
        raise ToolError(
            "The file is not UTF-8, so new text must be ASCII. For other text, use a script in its encoding."
        )


def rewritten(before: bytes, text: str) -> bytes:
    """Returns the text, with the old file's BOM and line endings, which the model was never shown."""
    if UNDECODED in text and not _is_utf8(before):
        raise ToolError(f"The file is not UTF-8, and {UNDECODED} would replace its other characters. Edit it instead.")
    content = text.encode()
    if b"\r" not in content and 2 * before.count(b"\r\n") > before.count(b"\n"):
        content = content.replace(b"\n", b"\r\n")
    return BOM_UTF8 + content.removeprefix(BOM_UTF8) if before.startswith(BOM_UTF8) else content


def lines_of(content: bytes) -> list[str]:
    """Splits content into lines. Only a newline ends one, as for `grep -n`."""
    lines = _lf(content).decode("utf-8-sig", errors="replace").split("\n")
    return lines if lines[-1] else lines[:-1]


def places(lines: list[int]) -> str:
    """Returns line numbers in words, such as `lines 3, 7`."""
    distinct = list(dict.fromkeys(lines))
    more = ", ..." if len(distinct) > MAX_PLACES_NAMED else ""
    noun = "lines" if len(distinct) > 1 else "line"
    return f"{noun} {', '.join(map(str, distinct[:MAX_PLACES_NAMED]))}{more}"


def unified_diff(old_name: str, new_name: str, before: bytes, after: bytes) -> str:
    """Returns a unified diff of two versions of a file. A name is empty where there is no file.

    Only the lines from the first change to the last are compared, since difflib is quadratic.
    """
    import difflib

    header = f"--- {f'a/{old_name}' if old_name else NO_FILE}\n+++ {f'b/{new_name}' if new_name else NO_FILE}\n"
    old, new = _rows(before), _rows(after)
    head = max(_shared(old, new) - CONTEXT_LINES, 0)
    tail = max(_shared(old[head:][::-1], new[head:][::-1]) - 2 * CONTEXT_LINES, 0)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if min(len(old), len(new)) > MAX_DIFF_LINES:
        return f"{header}{TOO_LONG}\n"

    def renumbered(header: str) -> str:
        return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + head), header)

    diff = islice(difflib.unified_diff(old, new, n=CONTEXT_LINES, lineterm=""), 2, None)
    return header + "".join(f"{renumbered(line) if line.startswith('@@') else line}\n" for line in diff)


def _rows(content: bytes) -> list[str]:
    """Returns the lines for a diff. A last one with no newline is marked, as git marks it."""
    lines = lines_of(content)
    if lines and not content.endswith(b"\n"):
        lines[-1] += "\n\\ No newline at end of file"
    return lines


def _shared(old: list[str], new: list[str]) -> int:
    """Returns how many first lines they have in common."""
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _lf(content: bytes) -> bytes:
    return content.replace(b"\r\n", b"\n")


def _is_utf8(content: bytes) -> bool:
    return len(content.decode(errors="ignore").encode()) == len(content)


def _line_numbers(plain: bytes, starts: list[int]) -> list[int]:
    gaps = (plain.count(b"\n", previous, start) for previous, start in pairwise([0, *starts]))
    return [1 + newlines for newlines in accumulate(gaps)]


def _absent(plain: bytes, sought: bytes) -> ToolError:
    """Returns the error for an `old` that was not found. It quotes nothing of the file."""
    message = "`old` is not in the file."
    if b"[masked:" in sought or (UNDECODED.encode() in sought and not _is_utf8(plain)):
        return ToolError(f"{message} A mask or a {UNDECODED} stands for something else, so choose a span without it.")
    if re.match(rb" *\d+\t", sought):
        message += " Leave out the line numbers that read_file adds."
    elif sought.strip() and b" ".join(sought.split()) in b" ".join(plain.split()):
        message += " It differs only in whitespace."
    return Miss(message, plain, sought.decode().split("\n"), partial=True)
