"""Advice for a miss: the text that is nearest to what was sought, and the character in which it differs."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Sequence

LINE_CHARS = 300
SHOWN_LINES = 12
CANDIDATES = 20
COMPARED_LINES = 100
LEAST_LIKENESS = 0.6
DRIFT_LINES, MOVED_WEIGHT = 5, 0.7
"""A line that is found this near its place counts for so much."""
TYPOGRAPHIC = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
    | dict.fromkeys("\u2018\u2019\u201a\u201b", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", "")
)
NAMES = {" ": "a space", "\t": "a tab", "\r": "a carriage return", "": "the end of the line"}


def folded(text: str) -> str:
    """Returns a text with typographic dashes, quotes and spaces made plain, and its ends stripped."""
    return (text if text.isascii() else unicodedata.normalize("NFKC", text).translate(TYPOGRAPHIC)).strip()


def nearest(lines: Sequence[str], sought: Sequence[str], partial: bool) -> str:
    """Returns the file's lines that are most like those sought, and their first difference; or "" if none is alike.

    If `partial`, what is sought may start and end inside a line.
    """
    start = _best_start(lines, sought)
    if start is None:
        return ""
    for at, wanted in enumerate(sought):
        if start + at >= len(lines):
            return f"{_excerpt(lines, start, at, at - 1)}\nThe file ends there, and yours goes on."
        line, open_end = lines[start + at], partial and at == len(sought) - 1
        offset = _offset(line, wanted, open_end) if partial and at == 0 else 0
        if line[offset:] == wanted or (open_end and line.startswith(wanted, offset)):
            continue
        same = next(at for at in range(len(wanted) + 1) if line[offset + at : offset + at + 1] != wanted[at : at + 1])
        column = offset + same
        has, given = _character(line[column : column + 1]), _character(wanted[same : same + 1])
        return (
            f"{_excerpt(lines, start, len(sought) + (len(sought) > 1), at, column)}\n"
            f"At line {start + at + 1}, column {column + 1}, the file has {has} where yours has {given}."
        )
    return ""


def _key(line: str) -> str:
    return "".join(folded(line).lower().split())


def _best_start(lines: Sequence[str], sought: Sequence[str]) -> int | None:
    """Returns where the sought lines fit best. Lines that share rare words propose places, and likeness decides."""
    keys = list(map(_key, lines))
    places: dict[str, list[int]] = {}
    for at, key in enumerate(keys):
        places.setdefault(key, []).append(at)
    votes: Counter[int] = Counter()
    for at, line in enumerate(sought):
        votes.update(place - at for place in places.get(_key(line), ())[:CANDIDATES] if line.strip())
    starts = [start for start, _ in votes.most_common(CANDIDATES)]
    longest = max(range(len(sought)), key=lambda at: len(sought[at].strip()))
    starts += (place - longest for place in _sharing(keys, _key(sought[longest])[:LINE_CHARS]))

    def likeness(start: int) -> float:
        around = keys[max(start - DRIFT_LINES, 0) : start + len(sought) + DRIFT_LINES]
        had = 0.0
        for at, wanted in enumerate(sought[:COMPARED_LINES], start):
            moved = MOVED_WEIGHT * len(wanted[:LINE_CHARS]) if _key(wanted) in around else 0
            had += max(_shared(lines[at], wanted) if at < len(lines) else 0, moved)
        return had / max(sum(len(wanted[:LINE_CHARS]) for wanted in sought[:COMPARED_LINES]), 1)

    scores = {start: likeness(start) for start in sorted({max(start, 0) for start in starts})}
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or scores[best] < LEAST_LIKENESS:
        return None
    # If a line was left out or added near the start, the rest fits best a little way off.
    first = _key(sought[0])
    nearby = [at for at in places.get(first, ()) if abs(at - best) <= DRIFT_LINES]
    if first and nearby and _shared(lines[best], sought[0]) < MOVED_WEIGHT * len(sought[0][:LINE_CHARS]):
        return min(nearby, key=lambda at: abs(at - best))
    return best


def _sharing(keys: list[str], key: str) -> list[int]:
    """Returns the lines that hold the most pieces of a text."""
    size = min(max(len(key) // 8, 2), 8)
    pieces = {key[at : at + size] for at in range(0, len(key), size)}
    counts = Counter(at for piece in pieces for at, line in enumerate(keys) if piece in line)
    return [at for at, _ in counts.most_common(CANDIDATES)]


def _shared(line: str, wanted: str) -> int:
    """Returns how many characters of `wanted` the line has, in order. Whitespace and look-alikes count as had."""
    wanted = wanted[:LINE_CHARS]
    key, near = _key(wanted), _key(line[_offset(line, wanted, True) :][: 2 * LINE_CHARS])
    if key in _key(line):
        return len(wanted)
    blocks = difflib.SequenceMatcher(None, near, key, autojunk=False).get_matching_blocks()
    return len(wanted) * sum(block.size for block in blocks if block.size > 1) // len(key)


def _offset(line: str, wanted: str, open_end: bool) -> int:
    """Returns where in a line a text most likely starts."""
    if not open_end and line.endswith(wanted):
        return len(line) - len(wanted)
    if wanted[:1].isspace() and line.lstrip()[:3] == wanted.lstrip()[:3]:
        return 0
    if wanted in line:
        return line.rindex(wanted)
    head = wanted[:LINE_CHARS]
    half = len(head) // 2
    for start, end in (0, half), (half, len(head)):
        if end - start > 3 and line.count(head[start:end]) == 1:
            return max(line.index(head[start:end]) - start, 0)
    blocks = difflib.SequenceMatcher(None, line[: 10 * LINE_CHARS], head, autojunk=False).get_matching_blocks()
    block = next((block for block in blocks if block.size > 1), blocks[0])
    return max(block.a - block.b, 0) if block.size else 0


def _excerpt(lines: Sequence[str], start: int, count: int, differing: int, column: int = 0) -> str:
    first = start + max(min(differing - SHOWN_LINES // 2, count - SHOWN_LINES), 0)
    rows = []
    for at, line in enumerate(lines[first : min(first + SHOWN_LINES, start + count)], first):
        left = max(column - LINE_CHARS // 2, 0) if at == start + differing and len(line) > LINE_CHARS else 0
        before, after = "[...]" if left else "", "[...]" if len(line) > left + LINE_CHARS else ""
        rows.append(f"{at + 1}\t{before}{line[left : left + LINE_CHARS]}{after}")
    return "\n".join(["The nearest text is:", *rows])


def _character(character: str) -> str:
    if character in NAMES:
        return NAMES[character]
    if character.isascii() and character.isprintable():
        return f"`{character}`"
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
