"""Runs a hook's command, on this machine or inside the run's environment, and collects what it prints."""

import re
import secrets
import shlex
from collections.abc import Awaitable, Callable, Iterable, Mapping

import anyio

from runtime.adapters.environments.protocol import Sink
from runtime.adapters.hooks.answers import Exit, HookFailed, HookNotRun
from runtime.schemas.hooks import Hook

MAX_OUTPUT_BYTES = 2_000_000
Shell = Callable[[str, Sink], Awaitable[int]]
"""Runs a script in bash. Cancelling kills it, with all that it started."""

# An environment gives a command no stdin and one stream of output. So stderr is passed on in marked pieces, each small
# enough to be written at once. The exit code ends them, so that a child which keeps the stream open holds nothing up.
FOREGROUND = """\
exec 3>&1
exec 4< <(bash -c {command} <<<{given} 2>&1 >&3 3>&-; printf '\\0{mark}%s\\0' $?)
LC_ALL=C
while IFS= read -r -d '' -n 900 piece <&4 && [[ $piece != {mark}* ]]; do printf '{mark}<%s{mark}>' "$piece"; done
[[ $piece == {mark}* ]] && exit "${{piece#{mark}}}"
"""
BACKGROUND = "bash -c {command} <<<{given} >/dev/null 2>&1 &"


async def run_command(
    hook: Hook,
    given: str,
    shell: Shell,
    variables: Mapping[str, str],
    unset: Iterable[str],
    mask: Callable[[bytes], bytes],
) -> Exit:
    """Runs the command with `given` on its stdin. It raises `HookFailed`, and kills a command that prints too much."""
    mark, output = f"hook{secrets.token_hex(8)}", bytearray()  # a digit would join the escape before it
    script = "".join(f"unset {shlex.quote(name)} 2>/dev/null\n" for name in unset)
    script += "".join(f"export {shlex.quote(f'{name}={value}')}\n" for name, value in variables.items())
    if env_file := variables.get("CLAUDE_ENV_FILE"):
        script += f"(umask 077; : >>{shlex.quote(env_file)}) 2>/dev/null\n"
    template = BACKGROUND if hook.background else FOREGROUND
    script += template.format(command=shlex.quote(hook.command), given=shlex.quote(given), mark=mark)

    def collect(chunk: bytes) -> None:
        output.extend(chunk)
        if len(output) > MAX_OUTPUT_BYTES:
            flood.cancel()

    with anyio.CancelScope() as flood:
        try:
            code = await shell(script, collect)
        except OSError as error:
            raise HookNotRun(f"could not be run: {error}") from None
    if flood.cancel_called:
        raise HookFailed(f"printed over {MAX_OUTPUT_BYTES:,} bytes, and was stopped.")
    pieces = re.split(f"(?s){mark}<(.*?){mark}>".encode(), output)
    stdout, stderr = (mask(b"".join(pieces[start::2])).decode(errors="replace") for start in (0, 1))
    return Exit(code, stdout, stderr)
