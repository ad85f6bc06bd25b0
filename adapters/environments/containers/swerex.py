"""A machine that runs SWE-ReX's server: one that is there already, or one that SWE-ReX deploys.

The server does one thing at a time and cannot stream or kill. So a command is started in the background, its output
is fetched from a file, and it is killed by its tag. The server's own client is not used for this, since it calls
whatever Python name an error from the server gives.
"""

import base64
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import anyio
import msgspec

from runtime.adapters import registry
from runtime.adapters.environments.containers import records
from runtime.adapters.environments.containers.remote import ExitCodeParser, Remote, RemoteOptions, kill_script, new_tag
from runtime.adapters.environments.processes import KILL_WAIT_SECONDS, ProcessResult, wait_for_exit
from runtime.adapters.environments.protocol import Sink, Site
from runtime.errors import InputError

DEPLOYMENTS = "remote", "docker", "modal", "fargate", "daytona"
REQUEST_SECONDS = 60
FETCH_BYTES = 1 << 22
SPOOL = r"(ulimit -c 0; ulimit -f 32768; exec cat) || { printf '\n[... output left out ...]\n'; tail -c 100000; };"
"""Past 16 MB, or 32 in some shells, only the end of a command's output is kept."""
START = """
command -v setsid >/dev/null || { echo 'setsid is not installed there.' >&2; exit 1; }
cat >"$1.sh" && : >"$1" && RUNTIME_COMMAND=$2 exec setsid setsid sh "$1.sh" </dev/null >/dev/null 2>&1
"""
"""The second `setsid` forks. A shell's `&` would leave the command deaf to SIGINT."""
CARRY = """
file=$1; shift
touch "$file.in"; base64 -d <"$file.in" | "$@" >"$file.out"; code=$?
base64 <"$file.out"; rm -f "$file.in" "$file.out"; exit $code
"""
"""The server carries only text, and has no stdin."""


class Swerex(Remote):
    """The environment that runs commands through a SWE-ReX server."""

    class Options(RemoteOptions, frozen=True):
        """The settings of this environment."""

        workdir: str = "/workspace"
        """The workspace on that machine. Nothing is mounted."""
        deployment: dict[str, Any] = {}
        """SWE-ReX's own settings. Their `type` is `remote`, `docker` (the default), `modal`, `fargate` or `daytona`."""

    def __init__(self, site: Site) -> None:
        options = msgspec.convert(site.config.environment.options, self.Options)
        super().__init__(site, msgspec.structs.replace(options, workdir=options.workdir or "/"))
        self._deployment = {"type": "docker"} | options.deployment
        self._tag = new_tag()
        self._folder = f"/tmp/runtime-{self._tag}"

    async def open(self, resumed: bool) -> str:
        """Deploys the server or connects to it, and enters the workspace."""
        registry.require_extra("swerex", "The swerex environment", "swerex")
        if (kind := self._deployment["type"]) not in DEPLOYMENTS:
            raise InputError(f"environment.deployment.type is one of {', '.join(DEPLOYMENTS)}, not {kind!r}.")
        settings = self._deployment | ({} if kind == "remote" else {"image": self._require_image()})
        import httpx2

        self._client = httpx2.AsyncClient(timeout=REQUEST_SECONDS, trust_env=False)
        self._deployer = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.deployer"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL, bufsize=0, env=self._site.environ, start_new_session=True,
        )  # fmt: skip
        try:
            await self._deploy(settings)
            await self._enter()
            # The mark outlasts us, so that a resume can tell this machine from a new one at the same address.
            mark = f'"${{TMPDIR:-/tmp}}/.{records.place(self._site).name}"'
            seen = await self._script(f"[ -e {mark} ] && echo yes; : >{mark}")
        except BaseException as error:
            await self.close()
            if isinstance(error, OSError):
                raise InputError(f"{error} Check environment.deployment.") from None
            raise
        return self._lost_notice() if resumed and not seen else ""

    async def close(self) -> None:
        """Has the deployer kill the commands, and stop a deployment that it made."""
        for pipe in filter(None, (self._deployer.stdin, self._deployer.stdout)):
            pipe.close()
        with anyio.CancelScope(shield=True):
            await self._client.aclose()
        await wait_for_exit(self._deployer)

    async def run(self, command: str, sink: Sink, outside: bool = False) -> int:
        """Starts a command in the background, and polls its output until it exits."""
        tag = self._tag + new_tag()
        parser, spool, offset, pause = ExitCodeParser(tag, sink), f"{self._folder}/{tag}", 0, 0.0
        script = f'rm "$0"; {{ {self._launch(command, tag)} }} | {{ {SPOOL} }} >>{spool}'
        try:
            with anyio.CancelScope(shield=True):  # or the kill could overtake the start
                await self._script(START, spool, tag, given=os.fsencode(script))
            while parser.code is None:
                await anyio.sleep(pause)
                parser.feed(chunk := await self.read(spool, FETCH_BYTES, offset))
                offset += len(chunk)
                pause = 0 if chunk else min(pause + 0.005, 0.2)
            return self._exit_code(parser.code)
        finally:
            kill = f"{kill_script(tag)} tail -c +{offset + 1} {spool} | head -c {FETCH_BYTES};"
            with anyio.move_on_after(KILL_WAIT_SECONDS, shield=True), suppress(OSError):
                parser.feed(await self._script(f"{'' if parser.reached() else kill} rm -f {spool}"))

    async def _deploy(self, settings: dict[str, Any]) -> None:
        orders, answers = self._deployer.stdin, self._deployer.stdout
        assert orders and answers
        orders.write(f"{json.dumps(settings)}\n{kill_script(self._tag)}\nrm -rf {self._folder}".encode())
        await anyio.wait_readable(answers.fileno())
        answer = json.loads(answers.readline() or b'{"error": "its process died"}')
        if "error" in answer:
            raise OSError(f"SWE-ReX could not deploy: {answer['error']}.")
        self._url, self._headers = answer["url"], answer["headers"]
        await self._execute(["mkdir", "-m", "700", self._folder])

    async def _capture(self, argv: Sequence[str], given: bytes = b"") -> ProcessResult:
        file = f"{self._folder}/{os.urandom(6).hex()}"
        if given:
            await self._post("write_file", {"path": f"{file}.in", "content": base64.b64encode(given).decode()})
        done = await self._execute(["sh", "-c", f"mkdir -p -m 700 {self._folder}{CARRY}", "sh", file, *argv])
        return ProcessResult(done.exit_code, base64.b64decode(done.stdout), done.stderr.strip())

    async def _execute(self, argv: Sequence[str]) -> "ExecuteResponse":
        answer = await self._post("execute", {"command": list(argv), "timeout": REQUEST_SECONDS})
        try:
            return msgspec.json.decode(answer, type=ExecuteResponse)
        except msgspec.DecodeError as error:
            raise OSError(f"{self._url} did not answer as SWE-ReX does: {error}.") from None

    async def _post(self, route: str, body: dict[str, Any]) -> bytes:
        import httpx2

        headers = self._headers | {"Content-Type": "application/json"}
        try:
            response = await self._client.post(f"{self._url}/{route}", content=json.dumps(body), headers=headers)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            why = str(error) or type(error).__name__
            raise OSError(f"Cannot reach the SWE-ReX server at {self._url}: {why}.") from None
        if response.status_code != 200:
            raise OSError(f"The SWE-ReX server at {self._url} answered {response.status_code}: {response.text[:200]}.")
        return response.content


class ExecuteResponse(msgspec.Struct, frozen=True):
    """The server's answer to `execute`."""

    stdout: str
    stderr: str
    exit_code: int
