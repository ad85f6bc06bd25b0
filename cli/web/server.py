"""Listens on loopback, prints the link, and opens a browser on it."""

import errno
import logging
import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvicorn

from runtime.adapters import disk
from runtime.app.archive import Archive
from runtime.cli.text import out, say
from runtime.cli.web.app import application
from runtime.cli.web.guard import Access
from runtime.errors import Failure, InputError

HOST, USUAL_PORT = "127.0.0.1", 7468
GRACE_SECONDS = 10
"""For a rewind or an input that is under way when the server is told to stop."""


async def serve(port: int | None, browse: bool) -> None:
    """Serves until a signal arrives."""
    archive = Archive()
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(port))
        port = listener.getsockname()[1]
        try:
            access = Access.create(archive.home, port)
            link = f"http://{HOST}:{port}/?token={access.token}"
            if browse and _has_browser():
                stack.enter_context(_browser_on(link, archive.home / f"web-{port}.html"))
        except OSError as error:
            raise Failure(f"Cannot write in {archive.home}: {error.strerror}.") from None
        app = application(archive, access, stopping=lambda: server.should_exit)
        config = uvicorn.Config(
            app, log_config=None, access_log=False, lifespan="off", ws="none", proxy_headers=False,
            server_header=False, timeout_graceful_shutdown=GRACE_SECONDS,
        )  # fmt: skip
        logging.getLogger("uvicorn").addHandler(logging.StreamHandler())
        logging.getLogger("uvicorn").setLevel(logging.ERROR)
        server: uvicorn.Server = uvicorn.Server(config)
        out(link)
        say("Whoever has this link can run commands as you. Ctrl-C stops the page, and no run.")
        await server.serve([listener])


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(0)
        why = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on port {port or USUAL_PORT}: {why}. Name another with --port.") from None


def _has_browser() -> bool:
    """Whether opening a link would not start a text browser in this terminal."""
    return sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


@contextmanager
def _browser_on(link: str, page: Path) -> Iterator[None]:
    """Opens a private file that leads to the link, since every user can read a browser's command line."""
    disk.write_private(page, f'<!doctype html><meta http-equiv="refresh" content="0; url={link}">\n'.encode())
    try:
        threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
        yield
    finally:
        page.unlink(missing_ok=True)
