"""Tells the model how hooks changed the files that it has just written, as a formatter does."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from runtime.adapters.environments.protocol import Environment
from runtime.adapters.tools.filesystem.changes import Change
from runtime.adapters.tools.filesystem.edits import MAX_FILE_BYTES
from runtime.adapters.tools.filesystem.guards import digest
from runtime.core.policies.paths import shown
from runtime.core.policies.reading import restriction
from runtime.schemas.config import Setup
from runtime.schemas.hooks import HookAnswer

MAX_DIFF_CHARS = 6000


async def contents(environment: Environment, files: Mapping[str, str]) -> dict[str, bytes]:
    """Returns the content of each file that can be read."""
    found = {}
    for path in files:
        with suppress(OSError):
            found[path] = await environment.read(path, MAX_FILE_BYTES)
    return found


def changes(
    known: Mapping[str, str],
    before: Mapping[str, bytes],
    after: Mapping[str, bytes],
    setup: Setup,
    mask: Callable[[bytes], bytes],
) -> HookAnswer:
    """Returns a note of each change. A file counts as seen again only if the model is shown all that is new in it."""
    notes, files = [], {}
    for path, content in after.items():
        if before.get(path, content) == content:
            continue
        name, diff = shown(path, setup.workspace), ""
        if digest(before[path]) == known[path] and not restriction([path], setup.workspace, setup.config.policy):
            diff = Change(path, path, before[path], content).diff(setup.workspace, mask)
        if 0 < len(diff) <= MAX_DIFF_CHARS:
            notes.append(f"A hook then changed {name}:\n{diff}")
            files[path] = digest(content)
        else:
            notes.append(f"A hook then changed {name}. Read it again before you edit it.")
    return HookAnswer(context="\n".join(notes), files=files)
