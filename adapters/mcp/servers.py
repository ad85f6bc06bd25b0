"""A session's servers, and the tools that they give its run."""

import re
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runtime.adapters.mcp.listing import select_tools
from runtime.adapters.mcp.names import prefix
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.tasks import Background
from runtime.adapters.tools.tool import Tool
from runtime.core.policies.rules import glob_match, matches_tool, names_only
from runtime.core.tokens import BYTES_PER_TOKEN
from runtime.errors import InputError
from runtime.schemas.actions import ToolSpec
from runtime.schemas.config import Config, McpConfig, Setup
from runtime.view.wording import count, line

if TYPE_CHECKING:
    from runtime.adapters.mcp.server import Server

MAX_TOOLS = 128
"""Of all kinds. Providers refuse a request with more."""
MAX_BYTES = 300_000
MAX_NAMED = 5
TOOL_RULE = re.compile(r"[^\s_]\S*__\S+")


class Servers(Background):
    """The MCP servers of one session, kept in step with its settings."""

    def __init__(self, secrets: Secrets, notices: list[str]) -> None:
        self.named: dict[str, Server] = {}
        self._secrets, self._notices = secrets, notices

    async def tools(self, config: Config, setup: Setup, old: Setup | None) -> list[Tool]:
        """Runs the servers that `config` names, and gives those of their tools that `setup` has room for."""
        await self._sync_servers(config)
        specs = {name: self._specs(server, setup, old) for name, server in self.named.items()}
        offered = {name: replace(setup, tools=tuple(own)).offered for name, own in specs.items()}
        # Tools are sent with every request, and no compaction can shrink them.
        windows = [info.context_window * BYTES_PER_TOKEN // 2 for info in setup.models.values() if info.context_window]
        chosen = select_tools(offered, MAX_TOOLS - len(setup.offered), min([MAX_BYTES, *windows]))
        tools = []
        for name, server in self.named.items():
            left_out = {spec.name for spec in offered[name]} - chosen
            if left_out:
                self._notify(
                    f"There is no room for {len(left_out)} of the {len(offered[name])} tools of the MCP server {name}:"
                    f" a request takes {MAX_TOOLS} tools, in half of the model's window. mcp.{name}.tools picks some."
                )
            tools += [Tool(spec, server.call) for spec in specs[name] if spec.name not in left_out]
        if self.named and all(server.listing for server in self.named.values()):
            self._check_rules(config, [*setup.tools, *(spec for own in specs.values() for spec in own)])
        return sorted(tools, key=lambda tool: tool.spec.name)

    async def _sync_servers(self, config: Config) -> None:
        wanted, cwd = {name: each for name, each in config.mcp.items() if each.enabled}, config.environment.cwd
        for name, each in wanted.items():
            if problem := misfit(each):
                raise InputError(f"mcp.{name} {problem}")
        if config.model.dialect == "text" and wanted:
            self._notify("The text dialect has no tools but the shell, so no MCP server is started.")
            wanted = {}
        for name, server in list(self.named.items()):
            if (server.config, server.cwd) != (wanted.get(name), cwd):
                await self.named.pop(name).retire()
        for name in sorted(wanted.keys() - self.named.keys()):
            from runtime.adapters.mcp.server import Server

            self.named[name] = Server(name, wanted[name], cwd, self._secrets, self._group)
        for server in list(self.named.values()):
            await server.wait_started()

    def _specs(self, server: "Server", setup: Setup, old: Setup | None) -> list[ToolSpec]:
        name, patterns = server.name, server.config.tools
        if server.listing is None:
            self._notify(f"The MCP server {name} did not start: {server.trouble}")
            # A resumed run keeps the tools that it had, so its requests still only grow. A call tries the server again.
            specs = [spec for spec in (old.tools if old else ()) if spec.name.startswith(prefix(name))]
            return [spec for spec in specs if setup.tool(spec.name) is None]

        def picked(tool: str) -> bool:
            return not patterns or any(glob_match(tool, pattern) for pattern in patterns)

        listed = [each for each in server.listing.tools.values() if picked(each.name)]
        unusable = [(tool, why) for tool, why in server.listing.unusable if picked(tool)]
        unusable += [(each.name, "a tool of yours has its name") for each in listed if setup.tool(each.spec.name)]
        if unusable:
            reasons = "; ".join(f"{line(tool, 60)} ({why})" for tool, why in unusable[:MAX_NAMED])
            more = " and more" if len(unusable) > MAX_NAMED else ""
            self._notify(
                f"The MCP server {name} has {count(len(unusable), 'tool')} that cannot be used: {reasons}{more}."
            )
        for pattern in patterns:
            if not any(glob_match(each.name, pattern) for each in listed):
                self._notify(f"mcp.{name}.tools names {pattern!r}, which matches no usable tool of that server.")
        disabled = set(setup.config.tools.disabled) - {""}
        return [spec for _, spec, _ in listed if setup.tool(spec.name) is None and spec.original not in disabled]

    def _check_rules(self, config: Config, specs: list[ToolSpec]) -> None:
        """Warns of each rule that names no tool, as after a typo, since it would silently do nothing."""
        policy = config.policy
        for key, rules in ("allow", policy.allow), ("ask", policy.ask), ("deny", policy.deny):
            for rule in filter(TOOL_RULE.fullmatch, rules):
                if key != "allow" and rule.startswith("mcp__"):  # Claude Code's form, beside which ours was added
                    continue
                if not any(
                    names_only(rule, spec.name) if key == "allow" else matches_tool(rule, spec) for spec in specs
                ):
                    self._notify(f"policy.{key} has {rule!r}, which names no tool of this run. /mcp NAME lists them.")

    def _notify(self, notice: str) -> None:
        if (notice := self._secrets.mask_text(notice)) not in self._notices:
            self._notices.append(notice)


def misfit(server: McpConfig) -> str:
    """Returns what is wrong with a server's settings as a whole, or an empty string."""
    if bool(server.command) == bool(server.url):
        return "needs either a `command` to run or a `url`, and not both."
    if server.headers and server.command:
        return "has a `command`, so it takes `env` and no `headers`."
    if server.url and (server.args or server.env):
        return "has a `url`, so it takes `headers` and no `args` or `env`."
    return ""
