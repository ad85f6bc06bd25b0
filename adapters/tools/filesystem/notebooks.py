"""A Jupyter notebook as the text of its cells, and back. What an edit does not change keeps its bytes."""

import hashlib
import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from runtime.core.text import clip
from runtime.errors import ToolError

HEADER = re.compile(r"^# %% (?:cell (\d+)|new cell) \((code|markdown|raw)\)(?:\n|\Z)", re.MULTILINE)
OUTPUT = "# %% output\n"
GUIDE = "[A notebook, as cells. Edit a source as it is shown; a line `# %% new cell (code)` or `(markdown)` adds one.]"
OUTPUT_CHARS = 2000
INLINE_DATA = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{100,}")
ELIDED = re.compile(r"\[data \w{8}\]")
COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
TEXT_TYPES = "text/markdown", "text/plain"


class Document(msgspec.Struct):
    """The parts of a notebook that are needed, with each cell as it is stored."""

    cells: list[msgspec.Raw]
    nbformat: int
    nbformat_minor: int = 0


class Cell(NamedTuple):
    """A cell as it is shown. Both texts are empty, or end in a newline."""

    number: int | None
    kind: str
    source: str
    output: str


class Notebook:
    """A notebook of format 4. It raises `ValueError` for anything else."""

    def __init__(self, content: bytes, mask: Callable[[bytes], bytes]) -> None:
        self._content, self._mask = content, mask
        self._data: dict[str, str] = {}
        try:
            self._document = msgspec.json.decode(content.removeprefix(BOM_UTF8), type=Document)
            self._stored = [bytes(cell) for cell in self._document.cells]
            self._cells = [self._shown(number, json.loads(cell)) for number, cell in enumerate(self._stored, 1)]
        except (msgspec.DecodeError, RecursionError, AttributeError, KeyError, TypeError) as error:
            raise ValueError(error) from None
        self.text = "".join(f"# %% cell {n} ({kind})\n{source}{output}" for n, kind, source, output in self._cells)
        if not self._cells or _split(self.text) != ("", self._cells):
            raise ValueError("its cells cannot be told apart as text")

    def with_text(self, text: str) -> bytes:
        """Returns the notebook with the cells that an edited `text` has."""
        stray, cells = _split(text)
        numbers = [cell.number for cell in cells if cell.number is not None]
        if stray or len(set(numbers)) < len(numbers) or not all(0 < n <= len(self._cells) for n in numbers):
            raise ToolError("Each cell must start with its own `# %% cell N` line, or with `# %% new cell (code)`.")
        start = self._content.index(self._stored[0])
        end = self._content.rindex(self._stored[-1]) + len(self._stored[-1])
        gap = self._content[len(self._content[:start].rstrip()) : start]
        return (
            self._content[:start] + (b"," + gap).join(self._encoded(cell, gap) for cell in cells) + self._content[end:]
        )

    def _shown(self, number: int, cell: dict[str, Any]) -> Cell:
        source = self._elided("".join(cell["source"]).replace("\r\n", "\n"))
        printed = self._elided(COLOUR.sub("", "\n".join(map(_output, cell.get("outputs", ())))))
        printed = clip(self._mask(printed.encode(errors="replace")).decode(errors="replace"), OUTPUT_CHARS)
        output = "".join(f"#> {line}\n" for line in printed.splitlines())
        return Cell(number, cell["cell_type"], source and f"{source}\n", output and OUTPUT + output)

    def _elided(self, text: str) -> str:
        def name(data: re.Match[str]) -> str:
            label = f"[data {hashlib.sha256(data[0].encode()).hexdigest()[:8]}]"
            self._data[label] = data[0]
            return label

        return INLINE_DATA.sub(name, text)

    def _encoded(self, cell: Cell, gap: bytes) -> bytes:
        """Returns a cell's JSON, indented as its neighbours are after `gap`."""
        old = self._cells[cell.number - 1] if cell.number else Cell(None, "", "", "")
        if cell.number and cell == old:
            return self._stored[cell.number - 1]
        if cell.output not in ("", old.output):
            raise ToolError("A cell's output cannot be edited, only removed whole. Put a new cell below the output.")
        fields: dict[str, Any] = json.loads(self._stored[cell.number - 1]) if cell.number else {"metadata": {}}
        source = ELIDED.sub(lambda label: self._data.get(label[0], label[0]), cell.source.removesuffix("\n"))
        fields["source"] = source if isinstance(fields.get("source"), str) else re.findall(r".*\n|.+", source)
        if cell.kind != old.kind:
            fields = {key: fields[key] for key in ("id", "metadata", "source") if key in fields}
            fields |= {"cell_type": cell.kind} | (
                {"execution_count": None, "outputs": []} if cell.kind == "code" else {}
            )
            if not cell.number and self._document.nbformat_minor >= 5:
                self._data[seed := f"id {len(self._data)}"] = ""  # two new cells may be alike
                fields["id"] = hashlib.sha256(self._content + seed.encode()).hexdigest()[:8]
            fields = dict(sorted(fields.items()))
        elif old.output and not cell.output:
            fields |= {"execution_count": None, "outputs": []}
        newline, _, margin = gap.rpartition(b"\n")
        indent = margin[: len(margin) // 2].decode() if newline or margin != gap else None
        return json.dumps(fields, indent=indent, ensure_ascii=False).encode().replace(b"\n", gap)


def _split(text: str) -> tuple[str, list[Cell]]:
    """Returns what comes before the first cell, and the cells."""
    stray, *parts = HEADER.split(text if text.endswith("\n") or not text else f"{text}\n")
    cells = []
    for number, kind, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        source, marker, output = f"\n{body}".partition(f"\n{OUTPUT}")
        source = f"{source}\n"[1:] if marker else body
        cells.append(Cell(int(number) if number else None, kind, source, marker[1:] + output))
    return stray, cells


def _output(output: dict[str, Any]) -> str:
    if output["output_type"] == "error":
        return "\n".join(output["traceback"]) or f"{output['ename']}: {output['evalue']}"
    data = output.get("data", {"text/plain": output.get("text", "")})
    text = next(("".join(data[kind]).rstrip("\n") for kind in TEXT_TYPES if kind in data), "")
    others = [f"[{kind}]" for kind in data if not (text and kind.startswith("text/")) and kind not in TEXT_TYPES]
    return "\n".join(filter(None, [text, *others]))
