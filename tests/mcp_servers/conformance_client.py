"""The client that MCP's conformance suite runs: a user of this program, who does what its messages say.

They configure the server, call each of its tools in a run, take a form's defaults, and log in when they are told to.
"""

import json
import os
import re
import shlex
import sys
import tempfile
import urllib.request
import webbrowser
from pathlib import Path

import anyio

from runtime import Agent
from tests.in_process import InProcess
from tests.program import call, scripted

ARGUMENTS = {"s__add_numbers": {"a": 2, "b": 3}}


class Browser(webbrowser.BaseBrowser):
    """The suite's issuers agree at once, with a redirect."""

    def open(self, url, *_):
        return bool(urllib.request.urlopen(url).read())


async def use(settings):
    """Returns all that the user and the model were told."""
    async with Agent(scripted(**settings)).start() as run:
        tools = [tool.name for tool in run.state.setup.offered if tool.external]
        if not tools:
            return " ".join(run.notices)
    calls = [call(name, **ARGUMENTS.get(name, {})) for name in tools]
    async with Agent(scripted(*calls, "Done.", **settings)).start("Go.", attended=True) as run:
        while (await run.rest()).question:
            run.answer(True, "-")
        return " ".join([*run.notices, *(message.text for message in run.history.messages)])


def main(url, folder):
    os.environ.update(RUNTIME_HOME=f"{folder}/home", RUNTIME_CONFIG=f"{folder}/config.toml")
    webbrowser.register("suite", None, Browser(), preferred=True)
    scenario, given = (
        os.environ["MCP_CONFORMANCE_SCENARIO"],
        json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")),
    )
    oauth = {key: given[key] for key in ("client_id", "client_secret") if key in given}
    if "client-credentials" in scenario:
        oauth["grant"] = "client_credentials"
    if "cimd" in scenario:  # only a name: nobody fetches it
        oauth["client_id"] = "https://conformance-test.local/client-metadata.json"
    settings = {"mcp": {"s": {"url": url, "oauth": oauth}}, "agent": {"mode": "yolo", "confirm_exit": False}}
    settings |= {"environment": {"cwd": folder}, "snapshots": {"enabled": False}}
    cli, tried = InProcess(folder, Path(folder, "home")), []
    while True:
        print(told := anyio.run(use, settings))
        if issuer := re.search(r"If (\S+) issued it", told):
            oauth["issuer"] = issuer[1]
        elif (advice := re.search("`runtime (mcp login .*?)`", told)) and advice[1] not in tried:
            tried.append(advice[1])
            flags = [word for key, value in oauth.items() for word in ("-c", f"mcp.s.oauth.{key}={value}")]
            done = cli(*shlex.split(advice[1]), "-c", f"mcp.s.url={url}", *flags, code=None)
            print(done.stdout, done.stderr)
        else:
            return


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], scratch)
