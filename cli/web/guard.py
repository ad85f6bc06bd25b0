"""Decides who may use the page. It is a remote control for a shell, so every request passes here first."""

import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from runtime.adapters import disk

LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")
"""With any port, since SSH may forward from another."""
LOCKED_DOWN = "default-src 'none'; base-uri 'none'; frame-ancestors 'none'"
HEADERS = {
    "Content-Security-Policy": (
        f"{LOCKED_DOWN}; script-src 'self'; style-src 'self'; connect-src 'self'; form-action 'self'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
SIGN_IN = "Open the link that `runtime web` printed. Each start of it has a new one. This tab will then load."


@dataclass(frozen=True)
class Access:
    """The secrets by which one server recognises its user."""

    token: str
    cookie_name: str
    cookie: str
    base: str
    """The path that every page is under.

    A browser sends a cookie to every port of a host, but only under the cookie's path. So that path is random, and
    another server on this machine cannot ask for it. It is kept, so that bookmarks last.
    """

    @classmethod
    def create(cls, home: Path, port: int) -> Self:
        """Returns new secrets, with the data folder's own path."""
        file, kept = home / "web-path", b""
        with suppress(FileNotFoundError):
            kept = file.read_bytes().strip()
        if not re.fullmatch(rb"[0-9a-f]{16}", kept):
            disk.write_private(file, kept := secrets.token_hex(8).encode())
        return cls(secrets.token_urlsafe(32), f"runtime-{port}", secrets.token_urlsafe(32), f"/{kept.decode()}")


class Guard:
    """The middleware that refuses all but the user's own page, and trades the token for a cookie."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serves a request, with the security headers on whatever is answered."""

        async def send_secured(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._intercept(Request(scope)) or self._app)(scope, receive, send_secured)

    def _intercept(self, request: Request) -> Response | None:
        access, host = self._access, request.headers.get("host", "")
        if not LOOPBACK.fullmatch(host):
            return PlainTextResponse("This page is served only as 127.0.0.1 or localhost.", 403)
        if not _is_from_here(request, f"http://{host}"):
            return PlainTextResponse("Another site may not use this page.", 403)
        if request.method == "GET" and _equal(request.query_params.get("token", ""), access.token):
            response = RedirectResponse(f"{access.base}/", 303)
            # Strict would hold it back from a link in a file or on another site. No GET changes anything.
            response.set_cookie(access.cookie_name, access.cookie, path=access.base, httponly=True, samesite="lax")
            return response
        if not _equal(request.cookies.get(access.cookie_name, ""), access.cookie):
            return PlainTextResponse(SIGN_IN, 401, {"Refresh": "2"})  # a bookmark's tab opens once the link has been
        return RedirectResponse(f"{access.base}/", 303) if request.scope["path"] == "/" else None


def _is_from_here(request: Request, origin: str) -> bool:
    """Whether a request is the page's own, or only opens it. To `SameSite`, another port is the same site."""
    headers = request.headers
    if request.method not in ("GET", "HEAD"):
        return headers.get("origin") == origin
    own = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    return headers.get("origin", origin) == origin and (own or headers.get("sec-fetch-dest") == "document")


def _equal(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
