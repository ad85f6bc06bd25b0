"""A session's settings: the flags, with the editor's folder and MCP servers over them."""

import os
from collections.abc import Sequence

from acp import schema

from runtime.adapters.secrets.servers import REFERENCE
from runtime.adapters.secrets.settings import unmasked_settings
from runtime.app.agent import Agent
from runtime.app.config.check import flattened
from runtime.app.config.layers import Layer, Tree, merged
from runtime.app.config.load import load
from runtime.app.setups import NoModel, require_model
from runtime.cli.acp.pickers import SETTINGS
from runtime.cli.onboarding import firstrun
from runtime.core.patch import patched, tree
from runtime.core.state import State
from runtime.errors import InputError
from runtime.schemas.config import Config

McpServer = schema.McpServerStdio | schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer
NO_MODEL = "No model is set. In a terminal: runtime config setup. Or add -m MODEL after `acp` in the editor's settings."
NO_TRANSPORT: Tree = {"command": "", "args": [], "env": {}, "url": "", "headers": {}}
"""Every transport setting of a server, emptied so that none is left over from the log."""


class SessionSettings:
    """The config layers of one session."""

    def __init__(self, flags: Sequence[Layer], cwd: str, servers: Sequence[McpServer]) -> None:
        if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
            raise InputError(f"The session's folder must be the absolute path of one that exists, not {cwd!r}.")
        self.notices: list[str] = []
        self.picked: dict[str, str] = {}
        self._flags = list(flags)
        folder = Layer("the editor", {"environment": {"cwd": cwd}})
        own = {name for name, server in load([*flags, folder]).config.mcp.items() if server.command or server.url}
        tables = {server.name: table for server in servers if server.name not in own and (table := self._table(server))}
        # Tables merge, so a variable or a header that the editor has dropped would come back from the log.
        emptied = {name: {"env": None, "headers": None} for name in tables}
        self._editor = [folder, Layer("the editor", {"mcp": emptied}), Layer("the editor", {"mcp": tables})]

    def config(self, logged: State | None) -> Config:
        """Returns the settings that the run would open with. For a new run, it also finds a model or raises."""
        if logged and not logged.foreign:
            flags = merged(self._flags)
            picked = {
                table: {key: flags[table][key]} for table, key in SETTINGS.values() if key in flags.get(table, {})
            }
            return patched(logged.setup, {"config": picked}).config
        try:
            require_model(load([*self._flags, *self._editor]).config)
        except NoModel:
            if (found := firstrun.from_key()) is None:
                raise InputError(NO_MODEL) from None
            self._flags.append(found[0])
            self.notices.append(found[1])
        return load([*self._flags, *self._editor]).config

    def choose(self, picker: str, value: str) -> None:
        """Sets the mode or the model for a run that has yet to be opened."""
        self.picked[picker] = value
        self._flags.append(layer_for(picker, value))

    def agent(self, logged: State | None = None) -> Agent:
        """Returns the agent that opens the run.

        To reopen a run, pass its state: the flags have been applied once, and must not undo what was set since.
        """
        if logged is None:
            return Agent(*self._flags, *self._editor)
        today = merged(load([*self._flags, *self._editor]).layers)
        return Agent(Layer("log", unmasked_settings(flattened(tree(logged.config)), today)), *self._editor)

    def _table(self, server: McpServer) -> Tree | None:
        match server:
            case schema.McpServerStdio() if server.command:
                env = {variable.name: _literal(variable.value) for variable in server.env}
                return NO_TRANSPORT | {
                    "command": _literal(server.command),
                    "args": [*map(_literal, server.args)],
                    "env": env,
                }
            case schema.HttpMcpServer() if server.url:
                headers = {header.name: _literal(header.value) for header in server.headers}
                return NO_TRANSPORT | {"url": _literal(server.url), "headers": headers}
        self.notices.append(f"The MCP server {server.name} is left out: it is no program or streamable HTTP URL.")
        return None


def layer_for(picker: str, value: str) -> Layer:
    """Returns the setting that a picker's value stands for."""
    table, key = SETTINGS[picker]
    return Layer("the editor", {table: {key: value}})


def _literal(text: str) -> str:
    """Escapes `${NAME}`, which is plain text since the editor has expanded its own variables."""
    return REFERENCE.sub(lambda found: "$" + found[0], text)
