"""Extracts the patch that a run made, for a SWE-bench prediction."""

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
from runtime.app.export.patch import export
from runtime.app.run import Run
from runtime.errors import Failure

SECONDS = 600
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


async def patch_of(run: Run, inside: Environment | None) -> str:
    """Returns a run's patch, or raises `Failure` or `OSError`.

    `inside` is the environment, if the workspace is not on this machine.
    """
    state = run.state
    if state.config.agent.submit_marker and run.result != "":
        return run.result or ""
    if inside:
        patch = await changes_in(inside)
        if Secrets(state.config).mask(patch) != patch:
            raise Failure("The changes hold an API key.")
        return await _as_text(patch, lambda blob: output_of(inside, f"git cat-file blob {blob}"))
    patch = await export(await run.archive.read(run.id), run.archive)
    return await _as_text(patch, partial(run.archive.snapshots().git, "cat-file", "blob"))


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
