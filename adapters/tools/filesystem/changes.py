"""What a write, an edit or a patch would make of files, worked out before anything is written."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from runtime.adapters.tools.filesystem import formats
from runtime.adapters.tools.filesystem.edits import MAX_FILE_BYTES, edited, rewritten, unified_diff
from runtime.adapters.tools.filesystem.hunks import patched
from runtime.core.patch_format import Section
from runtime.core.policies.paths import shown
from runtime.errors import ToolError

Mask = Callable[[bytes], bytes]


class Change(NamedTuple):
    """One file's content before and after, with its real path at each time. A path is empty where there is no file."""

    source: str
    target: str
    before: bytes
    after: bytes

    def diff(self, workspace: str, mask: Mask, hidden: bool = False) -> str:
        """Returns it as a unified diff, with secrets masked. If it is `hidden`, that has the names alone."""
        old, new = (path and shown(path, workspace) for path in (self.source, self.target))
        before, after = (mask(formats.decoded(content).text) for content in (self.before, self.after))
        if hidden or formats.is_binary(before) or formats.is_binary(after):
            before = after = b""
        return unified_diff(old, new, before, after)


def after_write(path: str, before: bytes, text: str) -> bytes:
    """Returns the bytes that replace a file, in its encoding."""
    if path.lower().endswith(".ipynb") and text.strip() and not text.lstrip().startswith("{"):
        raise ToolError("A whole notebook must be written as JSON. To change its cells, edit it.")
    view = formats.decoded(before)
    return view.stored(rewritten(view.text, text))


def after_edit(path: str, before: bytes, old: str, new: str, every: bool, mask: Mask) -> tuple[bytes, list[int]]:
    """Returns a file's bytes after an edit, and the line of each replaced span."""
    view = _editable(path, before, mask)
    text, lines = edited(view.text, old, new, every)
    return view.stored(text), lines


def _editable(path: str, content: bytes, mask: Mask) -> formats.TextView:
    view = formats.view(path, content, mask)
    if problem := formats.encoding_problem(view.text):
        raise ToolError(f"The file cannot be edited. {problem}")
    return view


class PatchPlan:
    """The files as a patch's sections leave them, one after another."""

    def __init__(self, reals: Mapping[str, str], contents: Mapping[str, bytes | None], mask: Mask) -> None:
        """`reals` has each named path's real one, and `contents` what is there, or None."""
        self.changes: list[Change] = []
        self.contents = dict(contents)
        self._reals, self._mask = reals, mask

    def add(self, section: Section, exact: bool = False) -> list[str]:
        """Takes the next section, and returns notes for the model. It raises `ToolError` if that does not apply."""
        real, notes = self._reals[section.path], list[str]()
        before = self.contents[real]
        if section.operation == "Add":
            change = Change(
                "" if before is None else real, real, before or b"", after_write(real, before or b"", section.content)
            )
        elif before is None:
            raise FileNotFoundError(section.path)
        elif section.operation == "Delete":
            change = Change(real, "", before, b"")
        else:
            target, after = self._reals[section.move_to or section.path], before
            if target != real and self.contents[target] is not None:
                raise ToolError(f"{section.move_to} exists. To replace it, delete it earlier in the patch.")
            if section.hunks:
                view = _editable(real, before, self._mask)
                text, notes = patched(view.text, section.hunks, exact)
                after = view.stored(text)
            change = Change(real, target, before, after)
        if len(change.after) > MAX_FILE_BYTES:
            raise ToolError(f"The file would grow past {MAX_FILE_BYTES:,} bytes.")
        self.contents[real] = None
        if change.target:
            self.contents[change.target] = change.after
        self.changes.append(change)
        return notes
