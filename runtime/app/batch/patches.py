"""Extracts the patch that a run made, for the batch's folder and for a SWE-bench prediction."""

import base64
import re
import string
import zlib
from collections.abc import Awaitable, Callable
from functools import partial

import anyio

from runtime.adapters.environments.protocol import Environment
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.snapshots import trees
from runtime.adapters.snapshots.snapshot import IGNORED, logged
from runtime.app.archive import Archive, Recording
from runtime.app.export.patch import patch_of
from runtime.app.travel.changes import ANYWHERE, Omission, unheld_changes
from runtime.app.travel.timeline import spans
from runtime.core.state import State
from runtime.errors import Failure
from runtime.schemas.events import SnapshotTaken
from runtime.view.wording import listed

SECONDS, MAX_NAMES_SHOWN = 600, 8
MARK = "runtime-patch:"
TREE = """
set -e
work=$(mktemp -d); trap 'rm -rf "$work"' EXIT
git() { command git -c core.excludesFile="$work/caches" "$@"; }
export GIT_CONFIG_GLOBAL="$work/config"; printf '[safe]\\ndirectory = *\\n' >"$work/config"
printf '%s\\n' __pycache__/ .pytest_cache/ >"$work/caches"
cp -p "$(git rev-parse --git-path index)" "$work/index" 2>/dev/null || :
export GIT_INDEX_FILE="$work/index"
tree() { git add --all && git write-tree; }
"""
"""It has an index of its own, so what the model staged or committed makes no difference."""
RECORD_BASELINE = """
git rev-parse --quiet --verify refs/runtime/start || { now=$(tree); git update-ref refs/runtime/start "$now"; }
"""
COMPARE = 'now=$(tree); git -c core.quotePath=true diff-tree -r -p --binary refs/runtime/start "$now"'
SECTION = re.compile(rb"(?m)^(?=diff --git )")
INDEX = re.compile(rb"(?m)^index (\w+)\.\.(\w+)(.*\n)")
LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()
"""In git's binary patches, each line starts with the letter for how many bytes it holds."""


async def record_baseline(environment: Environment) -> None:
    """Records the workspace's starting tree. An image may differ from its base commit before the run begins."""
    await output_of(environment, RECORD_BASELINE)


async def changes_in(environment: Environment) -> bytes:
    """Returns the patch of the changes since `record_baseline`."""
    return await output_of(environment, COMPARE)


async def prediction(archive: Archive, state: State, inside: str | None, alone: bool) -> tuple[str, str]:
    """Returns a closed run's patch, and a note on the ignored paths that it changed too.

    It raises `Failure` or `OSError` if the patch would be incomplete. `inside` is the patch from `taken_inside`, if the
    workspace was not on this machine. `alone`: nobody else had the workspace.
    """
    if submitted(state):
        return state.answer or "", ""
    recording = await archive.read(state.run)
    if inside is None:
        text, omitted = await _from_snapshots(archive, recording, alone)
        taken = [event for event in recording.events if type(event) is SnapshotTaken]
        if ANYWHERE in omitted and taken[-1].tree:  # a job's end has a snapshot, so this is only a daemon or a server
            omitted[ANYWHERE] = omitted[ANYWHERE]._replace(incidental=True)
    else:
        text, omitted = inside, _ignored(recording)
    names = _named(omitted)
    if omitted and not (text and all(one.incidental for one in omitted.values())):
        raise Failure(f"It would lack the changes to {names}.")
    return text, names and f"The patch lacks the changes to {names}."


async def changes(archive: Archive, state: State, alone: bool) -> tuple[str | None, str]:
    """Returns the patch of a closed run that is no SWE-bench instance, and a note if that lacks any of its work."""
    if not state.config.snapshots.enabled or not state.last_action:
        return None, ""
    try:
        recording = await archive.read(state.run)
        if len({event.tree for event in recording.events if type(event) is SnapshotTaken}) < 2:
            return None, ""
        text, omitted = await _from_snapshots(archive, recording, alone)
    except (Failure, OSError) as error:
        return None, f"It has no patch. {error}"
    names = _named({path: one for path, one in omitted.items() if not one.incidental})
    return text, names and f"The patch lacks the changes to {names}."


async def _from_snapshots(archive: Archive, recording: Recording, alone: bool) -> tuple[str, dict[str, Omission]]:
    patch, omitted = await patch_of(recording, archive, alone)
    return await _as_text(patch, partial(archive.snapshots().git, "cat-file", "blob")), omitted


def _named(omitted: dict[str, Omission]) -> str:
    return listed([f"{logged(path)} ({one.why})" for path, one in omitted.items()], MAX_NAMES_SHOWN)


def submitted(state: State) -> bool:
    """Returns whether the run's own submission stands in for its patch."""
    return bool(state.config.agent.submit_marker) and state.answer != ""


async def taken_inside(state: State, environment: Environment) -> str:
    """Returns the patch of a workspace inside an image, where every change is the run's and its git knows best."""
    patch = await changes_in(environment)
    if Secrets(state.config).mask(patch) != patch:
        raise Failure("The changes hold an API key.")
    return await _as_text(patch, lambda blob: output_of(environment, f"git cat-file blob {blob}"))


def _ignored(recording: Recording) -> dict[str, Omission]:
    """Returns the run's changes to what git ignores, which the git of an image leaves out."""
    changed = unheld_changes(spans(recording.events)).items()
    return {path: Omission("git ignores it", by != "tool") for path, (why, by) in changed if why == IGNORED}


async def _as_text(patch: bytes, read: Callable[[str], Awaitable[bytes]]) -> str:
    """Decodes a patch. JSON holds only Unicode, so changes that are not UTF-8 become git's binary patch."""
    texts = []
    for section in SECTION.split(patch):
        try:
            texts.append(section.decode())
        except UnicodeDecodeError:
            texts.append(await _as_binary(section, read))
    return "".join(texts)


async def _as_binary(section: bytes, read: Callable[[str], Awaitable[bytes]]) -> str:
    head, *index = INDEX.split(section, maxsplit=1)
    if head.decode(errors="ignore").encode() != head:
        raise Failure("It changed a file whose name is not UTF-8, which JSON cannot hold.")
    *names, rest, _ = index
    old, new = [await read(name.decode()) if name.strip(b"0") else None for name in names]
    ids = (b"0" * 40 if side is None else trees.encoded(b"blob", side)[0].encode() for side in (old, new))
    text = head + b"index %s..%s%sGIT binary patch\n" % (*ids, rest) + _literal(new or b"") + _literal(old or b"")
    return text.decode()


def _literal(content: bytes) -> bytes:
    packed = zlib.compress(content)
    pieces = (packed[at : at + len(LENGTHS)] for at in range(0, len(packed), len(LENGTHS)))
    lines = (b"%c%s\n" % (LENGTHS[len(piece) - 1], base64.b85encode(piece, pad=True)) for piece in pieces)
    return b"literal %d\n%s\n" % (len(content), b"".join(lines))


async def output_of(environment: Environment, script: str) -> bytes:
    """Runs a script in the environment and returns its stdout, or raises `Failure`.

    Markers set that apart from what a login shell or git may print.
    """
    script = f'{TREE}({script}\n) >"$work/output"; printf %s {MARK}; cat "$work/output"; printf %s {MARK}'
    chunks: list[bytes] = []
    code = None
    with anyio.move_on_after(SECONDS):
        code = await environment.run(script, chunks.append)
    if code != 0:
        why = f"it took over {SECONDS} s" if code is None else b"".join(chunks)[-500:].decode(errors="replace").strip()
        raise Failure(f"A patch needs git, and a repository at {environment.workspace} in the image: {why}")
    return b"".join(chunks).partition(MARK.encode())[2].rpartition(MARK.encode())[0]
