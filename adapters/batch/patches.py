"""The patch that a run made, for a SWE-bench prediction."""

import anyio

from runtime.adapters.environments.protocol import Environment
from runtime.adapters.formats.patch import export
from runtime.adapters.run import Run
from runtime.adapters.secrets import Secrets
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
REMEMBER = """
git rev-parse --quiet --verify refs/runtime/start || { now=$(tree); git update-ref refs/runtime/start "$now"; }
"""
COMPARE = f"""
now=$(tree); git diff-tree -r -p --binary refs/runtime/start "$now" >"$work/patch"
printf %s {MARK}; cat "$work/patch"; printf %s {MARK}
"""


async def remember(environment: Environment) -> None:
    """An image may differ from its base commit, and those differences are not the run's."""
    await _script(environment, REMEMBER)


async def changes_in(environment: Environment) -> bytes:
    """Since `remember`. The marks set the patch apart from what a login shell or git may print."""
    return (await _script(environment, COMPARE)).partition(MARK.encode())[2].rpartition(MARK.encode())[0]


async def patch_of(run: Run, inside: Environment | None) -> str:
    """`inside` is the environment, if the workspace is not on this machine. It raises `Failure` or `OSError`."""
    state = run.state
    if state.config.agent.submit_marker and run.result != "":
        return run.result or ""
    if inside:
        patch = await changes_in(inside)
        if Secrets(state.config).mask(patch) != patch:
            raise Failure("The changes hold an API key.")
    else:
        patch = await export(await run.archive.read(run.id), run.archive)
    try:
        return patch.decode()
    except UnicodeDecodeError:
        raise Failure("It changed a text file that is not UTF-8, which JSON cannot hold.") from None


async def _script(environment: Environment, script: str) -> bytes:
    chunks: list[bytes] = []
    code = None
    with anyio.move_on_after(SECONDS):
        code = await environment.run(TREE + script, chunks.append)
    if code != 0:
        why = f"it took over {SECONDS} s" if code is None else b"".join(chunks)[-500:].decode(errors="replace").strip()
        raise Failure(f"A patch needs git, and a repository at {environment.workspace} in the image: {why}")
    return b"".join(chunks)
