"""Runs of the real engine with puppet servers."""

import json
import sys
from pathlib import Path

from runtime import Agent
from tests.program import call, scripted

PUPPET = str(Path(__file__).with_name("puppet.py"))


def act(do="", server="s", **arguments):
    return call(f"{server}__act", do=do, **arguments)


def entry(name, schema=None, **more):
    return {"name": name, "inputSchema": schema or {"type": "object"}, **more}


def results(run):
    return [message.text for message in run.history.messages if message.kind == "result"]


def served(run):
    return [tool.name for tool in run.state.setup.offered if tool.external]


class Stage:
    def __init__(self, folder, workspace):
        self.folder, self.workspace = folder, workspace

    def puppet(self, name="s", settings=(), **plan):
        """The `mcp` table for one. Calling it again changes what the server does at its next start."""
        (path := self.folder / f"{name}.json").write_text(json.dumps(plan | {"notes": f"{self.folder}/{name}.notes"}))
        settings = dict(settings)
        args = ["-I", "-S", PUPPET, str(path), *settings.pop("args", ())]
        return {name: {"command": sys.executable, "args": args, **settings}}

    def notes(self, key, name="s"):
        path = self.folder / f"{name}.notes"
        entries = map(json.loads, path.read_text().split("\n")[:-1]) if path.exists() else ()
        return [entry[key] for entry in entries if key in entry]

    def settings(self, servers, *outputs, mode="yolo", **tables):
        place = {"environment": {"cwd": str(self.workspace)}, "snapshots": {"enabled": False}}
        return scripted(*outputs, "Done.", mcp=servers, agent={"mode": mode}, **place, **tables)

    def agent(self, servers, *outputs, **more):
        return Agent(self.settings(servers, *outputs, **more))

    async def run(self, servers, *outputs, **more):
        return await self.agent(servers, *outputs, **more).arun("Go.")
