"""Parses the format of `apply_patch`. The policy, the tool and the front ends all read a patch through `parse`."""

import posixpath
import re
import shlex
from contextlib import suppress
from typing import Literal, NamedTuple

from runtime.core.text import clip
from runtime.errors import ToolError
from runtime.schemas.actions import Action, ToolSpec

BEGIN, END, END_OF_FILE, MOVE = "*** Begin Patch", "*** End Patch", "*** End of File", "*** Move to:"
HEADER = re.compile(r"\*\*\* (Add|Delete|Update) File:(.*)")
NUMBERED = re.compile(r"@@ -(\d{1,9})(?:,(\d+))? \+\d+(?:,\d+)? @@")
"""A unified diff's hunk header, which models that were not trained on this format write."""
WRAPPED = re.compile(
    r"""\s*(?:(?:cd[ \t]+(?P<folder>[\w./@+][\w./@+-]*|'[^'\n]+'|"[^"\n$`\\]+")[ \t]*(?:&&|;|\n)\s*)?"""
    r"""apply_?patch[ \t]*)?"""
    r"""<<[ \t]*(?P<quote>['"]?)(?P<word>\w+)(?P=quote)[ \t]*\r?\n(?P<patch>.*?)\n(?P=word)\s*""",
    re.DOTALL,
)
FENCED = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)
SEAM = re.compile(r"(?m)^\*\*\* End Patch[ \n]*\n(?:\*\*\* Begin Patch *\n|(?=\*\*\* ))")
"""An end marker after which the patch goes on, or another begins."""
MAX_SECTIONS = 100

Operation = Literal["Add", "Delete", "Update"]


class Hunk(NamedTuple):
    """One change within a file, with the lines around it."""

    anchors: tuple[str, ...]
    """The texts after `@@`: lines that come before it, in order."""
    lines: tuple[str, ...]
    """Each starts with a space, `-` or `+`."""
    at_end: bool = False
    near: int | None = None
    """The index of its first line, if its header has numbers."""
    final_newline: bool | None = None
    """Whether the file is to end in a newline, if the hunk says."""

    @property
    def old(self) -> list[str]:
        """The lines that it expects to find."""
        return [line[1:] for line in self.lines if line[0] != "+"]


class Section(NamedTuple):
    """What a patch does to one file."""

    operation: Operation
    path: str
    move_to: str = ""
    hunks: tuple[Hunk, ...] = ()
    content: str = ""
    """That of a file that is added."""


def parse(patch: str) -> list[Section]:
    """Returns a patch's sections, or raises `ToolError`."""
    if found := WRAPPED.fullmatch(patch):
        patch = _within(found["patch"], found["folder"])
    patch = patch.replace("\r\n", "\n").strip()
    if found := FENCED.fullmatch(patch):
        patch = found[1].strip()
    lines = SEAM.sub("", patch).split("\n")
    if lines[0].rstrip() != BEGIN:
        raise ToolError(f"A patch starts with the line `{BEGIN}`, and then names a file: `*** Update File: PATH`.")
    if lines[-1].strip().removeprefix("+") != END:  # without it, the patch may have been cut short
        raise ToolError(f"A patch ends with the line `{END}`.")
    groups: list[tuple[re.Match[str], list[str]]] = []
    for line in lines[1:-1]:
        if header := HEADER.fullmatch(line):
            groups.append((header, []))
        elif groups:
            groups[-1][1].append(line)
        elif line.strip():
            raise ToolError(f"Expected `*** Add File:`, `*** Update File:` or `*** Delete File:`, not {_quoted(line)}.")
    if not 0 < len(groups) <= MAX_SECTIONS:
        raise ToolError(f"A patch must name from 1 to {MAX_SECTIONS} files.")
    return [_section(header[1], _path(header[2]), _trimmed(body)) for header, body in groups]


def sections_of(patch: object) -> list[Section]:
    """Returns a patch's sections, or none if it is malformed, since it then does nothing."""
    with suppress(ToolError):
        return parse(str(patch))
    return []


def paths_of(patch: object) -> list[str]:
    """Returns each path that a patch names, with both ends of a move."""
    return list(dict.fromkeys(path for each in sections_of(patch) for path in (each.path, each.move_to) if path))


def is_patch_tool(tool: ToolSpec | None) -> bool:
    """Whether it is the built-in `apply_patch`. A program's own tool may have that name."""
    return tool is not None and tool.name == "apply_patch" and not tool.external


def named_paths(action: Action, tool: ToolSpec | None) -> list[str]:
    """Returns the paths that a call of any tool names. An omitted path is the workspace."""
    if is_patch_tool(tool):
        return paths_of(action.arguments.get("patch"))
    given = [action.arguments.get(name) or "." for name in (tool.paths if tool else ())]
    return [str(path) for value in given for path in (value if isinstance(value, list | tuple) else [value])]


def from_command(command: str, folder: str = "") -> str | None:
    """Returns the patch of a shell command that only runs `apply_patch`, with its paths taken from `folder`."""
    if not re.match(r"\s*(cd\s.*(&&|;|\n)\s*)?apply_?patch\b", command):
        return None
    if found := WRAPPED.fullmatch(command):
        if found["word"] in found["patch"].split("\n"):  # the here-document ends there, and other commands follow
            return None
        return _within(_within(found["patch"], found["folder"]), shlex.quote(folder))
    found = re.fullmatch(r"\s*apply_?patch[ \t]+'([^']*)'\s*", command)
    return _within(found[1], shlex.quote(folder)) if found else None


def _within(patch: str, quoted_folder: str | None) -> str:
    folder = "".join(shlex.split(quoted_folder or ""))
    if folder in ("", "."):
        return patch
    named = r"(?m)^(\*\*\* (?:(?:Add|Delete|Update) File|Move to):) *(\S.*)"
    return re.sub(named, lambda found: f"{found[1]} {posixpath.join(folder, found[2])}", patch)


def _path(text: str) -> str:
    path = text.strip()
    if not path or path.endswith("/"):
        raise ToolError(f"Each header must name a file, and {_quoted(path)} is none.")
    return path


def _trimmed(lines: list[str]) -> list[str]:
    """Returns the lines without the empty ones at their end, which only set the next part off."""
    end = len(lines)
    while end and not lines[end - 1]:
        end -= 1
    return lines[:end]


def _section(operation: str, path: str, body: list[str]) -> Section:
    if operation == "Delete":
        if body:
            raise ToolError(f"`*** Delete File: {path}` takes no lines, but {_quoted(body[0])} follows it.")
        return Section("Delete", path)
    if operation == "Add":
        return Section("Add", path, content=_added(path, body))
    move_to = ""
    if body and body[0].startswith(MOVE):
        move_to, body = _path(body[0].removeprefix(MOVE)), body[1:]
    if _has_diff_header(body, move_to or path):
        body = body[2:]
    hunks = tuple(_hunk(path, headers, _trimmed(lines)) for headers, lines in _split(body))
    if not (move_to or any(line[0] != " " for hunk in hunks for line in hunk.lines)):
        raise ToolError(f"The section for {path} changes nothing: it has no line that starts with - or +.")
    return Section("Update", path, move_to, hunks)


def _has_diff_header(body: list[str], path: str) -> bool:
    """Whether a section names its file again, as a unified diff does."""
    return [line[:2] for line in body[:3]] == ["--", "++", "@@"] and body[1] in (f"+++ {path}", f"+++ b/{path}")


def _added(path: str, body: list[str]) -> str:
    ending = body[-1] if body and body[-1].startswith(("\\ ", END_OF_FILE)) else ""
    lines = body[:-1] if ending else body
    if stray := next((line for line in lines if line[:1] not in ("+", "")), None):
        raise ToolError(f"Each line of the new file {path} must start with +, and {_quoted(stray)} does not.")
    content = "".join(f"{line[1:]}\n" for line in lines)
    return content.removesuffix("\n") if ending.startswith("\\") else content


def _split(body: list[str]) -> list[tuple[list[str], list[str]]]:
    """Returns each hunk's `@@` lines, and its other lines."""
    groups: list[tuple[list[str], list[str]]] = []
    for line in body:
        is_header = line.startswith("@@")
        if not groups and not line:
            continue
        if not groups or (is_header and groups[-1][1]):
            groups.append(([], []))
        groups[-1][0 if is_header else 1].append(line)
    return groups


def _hunk(path: str, headers: list[str], body: list[str]) -> Hunk:
    at_end = bool(body) and body[-1].rstrip() == END_OF_FILE
    lines: list[str] = []
    final_newline = None
    for line in body[:-1] if at_end else body:
        if line.startswith("\\ No newline") and lines:
            at_end, final_newline = True, lines[-1][0] == "-" and final_newline is None
        elif line[:1] in " -+":
            lines.append(line or " ")
        else:
            raise ToolError(f"In {path}, each line must start with a space, - or +, and {_quoted(line)} does not.")
    if headers and (numbered := NUMBERED.match(headers[-1])):
        return Hunk((), tuple(lines), at_end, max(int(numbered[1]) - (numbered[2] != "0"), 0), final_newline)
    anchors = (header[2:].removeprefix(" ").removesuffix(" @@") for header in headers)
    return Hunk(tuple(anchor for anchor in anchors if anchor.strip(" @")), tuple(lines), at_end, None, final_newline)


def _quoted(line: str) -> str:
    return repr(clip(line, 200))
