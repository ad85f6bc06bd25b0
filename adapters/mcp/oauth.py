"""OAuth for a server at a URL, through the SDK's client. Only `runtime mcp login` opens a browser; a run never does."""

import shlex
from contextlib import AsyncExitStack

import httpx2
from mcp.client import oauth

from runtime.adapters.network.clients import http_client
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.secrets.tokens import TokenStore
from runtime.errors import Failure
from runtime.schemas.config import McpConfig


async def authorizer(name: str, config: McpConfig, secrets: Secrets, login: bool = False) -> oauth.UserAuth:
    """Returns what adds a server's token to each request, and refreshes it. With `login`, it asks the user for one."""
    own = config.oauth
    issuer = own.issuer or None
    if own.client_id and not issuer:
        issuer = (await stored(config.url, secrets).discover()).authorization_server.issuer
        if own.client_secret:
            advice = f"If {issuer} issued it, set mcp.{name}.oauth.issuer to that."
            raise Failure(f"a client secret is sent only to the issuer that you name. {advice}")
    try:
        client = None
        if own.client_id and issuer:
            client = oauth.RegisteredClient(
                issuer=issuer, client_id=own.client_id, client_secret=own.client_secret or None
            )
        unattended = own.grant == "client_credentials"
        settings = oauth.ServerSettings(
            client=client,
            issuer=issuer,
            grant=oauth.client_credentials if unattended else None,
            scopes=own.scopes if own.scopes or unattended else None,
            redirect_uri=f"http://localhost:{own.callback_port}/callback" if own.callback_port else None,
            allow_fixed_redirect_uri=bool(own.callback_port),
        )
    except ValueError as error:
        raise Failure(f"mcp.{name}.oauth cannot be used: {error}") from None
    return stored(config.url, secrets, settings, login)


def stored(
    url: str, secrets: Secrets, settings: oauth.ServerSettings | None = None, login: bool = False
) -> oauth.UserAuth:
    """Returns the SDK's handle on the tokens that are stored for a URL."""
    app = oauth.OAuthApp(
        "runtime",
        store=TokenStore(secrets.add),
        authorization_handler=oauth.authorize_in_browser if login else None,
        server_settings={url: settings} if settings else None,
        http_client_factory=lambda: httpx2.AsyncClient(transport=AnyHost(), trust_env=False),
    )
    return app.auth(url, user_id="local")


def explain(name: str, error: BaseException) -> str:
    """Returns what went wrong with a login and what to do, or an empty string if the error is of another kind."""
    login = f"runtime mcp login {shlex.quote(name)}"
    if isinstance(error, oauth.AuthorizationRequiredError):
        if error.challenge and error.challenge.insufficient_scope:
            scopes = "".join(f" --scope {shlex.quote(scope)}" for scope in error.challenge.scopes)
            return f"it needs more access than you have granted. To grant it: `{login}{scopes}`"
        return f"it needs a login: `{login}`. Or give the credentials in its `headers`"
    if isinstance(error, oauth.PreRegistrationRequiredError):
        keys = f"mcp.{name}.oauth.client_id and callback_port"
        return f"{error.issuer} does not let clients register themselves. Register one there, and set {keys}"
    return f"OAuth failed: {error}" if isinstance(error, oauth.OAuthError) else ""


class AnyHost(httpx2.AsyncBaseTransport):
    """Sends each request with the proxy and certificates for its own host, since the issuer's is not the server's."""

    def __init__(self) -> None:
        self._clients = AsyncExitStack()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        """Sends a request, and returns its response unread."""
        client = await self._clients.enter_async_context(http_client(str(request.url)))
        return await client.send(request, stream=True)

    async def aclose(self) -> None:
        """Closes the connections."""
        await self._clients.aclose()
