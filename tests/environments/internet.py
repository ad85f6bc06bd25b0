"""A fake resolver, and HTTP servers on loopback that record what they are sent."""

import socket
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from anyio import connect_tcp


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers))
        body = sent or self.server.pages.get(self.path)
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body or b"")

    do_POST = do_HEAD = do_GET

    def do_CONNECT(self):
        """As an upstream proxy, it is the far end of the tunnel too."""
        self.server.requests.append((self.command, self.path, self.headers))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Internet(ExitStack):
    def __init__(self):
        super().__init__()
        self.names, self.lookups, self.attempts, self._ports = {}, [], [], set()

    def serve(self, pages, *names):
        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.pages, server.requests, server.port = pages, [], server.server_port
        server.listed = f"127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.callback(server.shutdown)
        self._ports.add(server.port)
        self.names |= {name: ["127.0.0.1"] for name in names}
        return server

    async def resolve(self, name):
        self.lookups.append(name)
        if name not in self.names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return self.names[name]

    async def connect(self, host, port, **options):
        self.attempts.append((host, port))
        if host != "127.0.0.1" or port not in self._ports:
            raise OSError("the tests connect only to their own servers")
        return await connect_tcp(host, port, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def fetch(port):
    """What a browser on this machine would get, or None."""
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return connection.makefile("rb").read().decode() or None
    except ConnectionError:
        return None
