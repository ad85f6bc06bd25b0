"""Logs the user in to a server at a URL, and out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import anyio
from msgspec.structs import replace

from runtime.adapters.mcp.connection import Connection, resolved
from runtime.adapters.mcp.link import load_sdk
from runtime.adapters.secrets.keys import Secrets
from runtime.errors import Failure
from runtime.schemas.config import McpConfig

BROWSER_SECONDS = 330.0
"""A little longer than the SDK waits for the user."""


class Account:
    """The user's standing with one server. Its methods raise `Failure`."""

    def __init__(self, name: str, config: McpConfig, cwd: str, secrets: Secrets) -> None:
        self._name, self._secrets = name, secrets
        self._config = resolved(config, cwd, secrets)
        self._connection = Connection(name, replace(config, start_timeout=BROWSER_SECONDS), cwd, secrets, login=True)

    async def log_in(self, scopes: Sequence[str]) -> None:
        """Connects, so that the server itself says which issuer and scopes it needs, and the new token is tried."""
        await load_sdk()
        from mcp.client.oauth import Challenge, authorize_in_browser

        from runtime.adapters.mcp.http import has_own_credentials
        from runtime.adapters.mcp.oauth import authorizer

        if has_own_credentials(self._config):
            raise Failure("it has an Authorization header, which is used in place of OAuth.")
        async with anyio.create_task_group() as group:
            group.start_soon(self._connection.serve)
            await self._connection.started.wait()
            problem = "" if self._connection.client else self._connection.problem
            await self._connection.close()
        if problem:
            raise Failure(problem)
        with self._explained():
            auth = await authorizer(self._name, self._config, self._secrets)
            tokens = await auth.get_tokens()
            if missing := tuple(scope for scope in scopes if scope not in (tokens.scopes if tokens else ())):
                wanted = {"error": "insufficient_scope", "scope": " ".join(missing)}
                await authorize_in_browser(auth, Challenge(server_url=self._config.url, params=wanted))
            elif tokens is None:  # it lists its tools to anybody, and may ask only when one is called
                await authorize_in_browser(auth)

    async def log_out(self) -> str:
        """Deletes the tokens, and says how that went. They go even if their issuer cannot be reached."""
        await load_sdk()
        from runtime.adapters.mcp.oauth import authorizer, stored

        with self._explained():
            auth = stored(self._config.url, self._secrets)
            if self._config.oauth.issuer:  # then the client's secret is at hand, which revoking needs
                auth = await authorizer(self._name, self._config, self._secrets)
            status = await auth.status()
            revoked = await auth.delete_tokens()
        if status.state == "not_authorized" and not status.failure:
            return f"You were not logged in to {self._name}."
        fate = "and revoked" if revoked else "here; their issuer did not confirm that it revoked them"
        return f"The tokens of {self._name} are deleted {fate}."

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from mcp.client.oauth import OAuthError

        try:
            yield
        except (OAuthError, ValueError) as error:
            raise Failure(self._connection.explain(error)) from None
