"""Saves a workspace that is inside an image to files, and loads those into a fresh container."""

import shlex
from contextlib import suppress
from pathlib import Path

from runtime.adapters.environments.protocol import Environment
from runtime.app.batch import patches
from runtime.errors import Failure

PATCH, STATE, OBJECTS = "changes.patch", "git-state.tar", "git-objects.tar"
IN_GIT = 'cd "$(git rev-parse --git-dir)"'
NOTE_GIVEN = f"{IN_GIT}; [ -e runtime-given ] || {{ echo; find ./objects -type f; }} >runtime-given"
"""The objects that the image holds are not stored."""
ALL_BUT_OBJECTS = "find . -path ./objects -prune -o -type f"
LISTS = {
    STATE: f"{ALL_BUT_OBJECTS} ! -name '*.lock' -print",
    OBJECTS: "{ echo ./HEAD; find ./objects -type f; } | grep -vxFf runtime-given",
}
UNPACK = {
    PATCH: 'git apply --whitespace=nowarn "$file"',
    OBJECTS: f'{IN_GIT}; tar -xf "$file"',
    STATE: f'{IN_GIT}; {ALL_BUT_OBJECTS} -exec rm {{}} +; tar -xf "$file"',
}


async def save_from_image(environment: Environment, folder: Path) -> None:
    """Saves a workspace inside an image to `folder`, as three files, or raises `Failure` and writes none.

    One is a patch of its files. Two are archives of its `.git`, kept apart because the larger seldom changes. Such a
    run has no other use for the worker's folder.
    """
    files = {PATCH: await patches.changes_in(environment)}
    for name, listing in LISTS.items():
        files[name] = await patches.output_of(environment, f"{IN_GIT}; set -f; IFS='\n'; tar -cf - $({listing})")
    for name, content in files.items():
        (folder / name).write_bytes(content)


async def load_into_image(environment: Environment, folder: Path) -> None:
    """Restores into a fresh container whatever `save_from_image` left in `folder`."""
    with suppress(Failure):  # it is no repository, which each save will find, and the model be told
        await patches.record_baseline(environment)
        await patches.output_of(environment, NOTE_GIVEN)
    for name, unpack in UNPACK.items():
        if (folder / name).exists() and (content := (folder / name).read_bytes()):
            output, stray = list[bytes](), f"{environment.workspace}/.runtime-{name}"
            await environment.write(stray, content)
            if await environment.run(f'set -e; file={shlex.quote(stray)}; {unpack}; rm "$file"', output.append):
                raise Failure(f"The run's changes do not fit this worker's image: {b''.join(output)[-500:]!r}")
