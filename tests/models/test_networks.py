"""Certificates and proxies. Every server here is on 127.0.0.2, since no proxy applies to 127.0.0.1."""

import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest

from runtime.adapters.network.clients import CERTIFICATE_VARIABLES, proxy_for
from tests.models.runs import CHAT, DIRECT, LITELLM_MESSAGES
from tests.provider import Provider

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform != "linux", reason="It needs 127.0.0.2.")]
transports = pytest.mark.parametrize("route", [DIRECT, CHAT, LITELLM_MESSAGES], ids=["direct", "sdk", "handler"])


@contextmanager
def relay(greet, target):
    """Serves a port that greets each connection, and then joins it to the target. It yields its address and clients."""
    clients = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            clients.append(self.client_address)
            with suppress(OSError), greet(self.request) as near, socket.create_connection(target) as far:
                while data := (ready := select.select([near, far], [], [])[0][0]).recv(1 << 20):
                    (far if ready is near else near).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.2", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address, clients
        server.shutdown()


@pytest.fixture
def secure(tmp_path, monkeypatch):
    """The address of a provider behind a certificate that nobody trusts, which is in `cert.pem`."""
    for name in CERTIFICATE_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert.pem -subj /CN=a"
    subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.2"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key")
    with Provider(then="Done.") as p, relay(lambda s: context.wrap_socket(s, True), p.server_address) as (address, _):
        yield address


def settings(route, address):
    return {"model": {**route, "base_url": "https://{}:{}/v1".format(*address), "max_retries": 0}}


@transports
async def test_a_certificate_that_fails_names_the_cure_and_the_cure_works(runs, route, secure, tmp_path, monkeypatch):
    assert "SSL_CERT_FILE" in (await runs(settings(route, secure))).reason and runs.failures == ["fatal"]
    for name in "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE":
        with monkeypatch.context() as patch:
            patch.setenv(name, str(tmp_path / "cert.pem"))
            patch.setenv("NODE_EXTRA_CA_CERTS", "/no/such/file")
            assert (await runs(settings(route, secure))).status == "done"


def connect(client):
    client.recv(65536)
    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    return client


def socks(client):
    for answer in b"\5\0", b"\5\0\0\1" + bytes(6):
        client.recv(65536)
        client.sendall(answer)
    return client


@transports
@pytest.mark.parametrize(
    ("greet", "variable", "scheme"), [(connect, "https_proxy", "http"), (socks, "ALL_PROXY", "socks5h")]
)
async def test_the_proxy_that_applies_is_used(runs, route, secure, tmp_path, monkeypatch, greet, variable, scheme):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    monkeypatch.setenv("http_proxy", "nonsense://127.0.0.2:9")
    with relay(greet, secure) as ((host, port), clients):
        monkeypatch.setenv(variable, f"{scheme}://{host}:{port}")
        assert (await runs(settings(route, secure))).status == "done"
    assert clients


@transports
@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_proxy_that_says_no_is_named_without_its_password(runs, route, secure, monkeypatch, scheme):
    def deny(client):
        client.recv(65536)
        client.sendall(b"HTTP/1.1 407 Who are you\r\ncontent-length: 0\r\n\r\n")
        raise OSError

    with relay(deny, secure) as ((host, port), _):
        monkeypatch.setenv("https_proxy", f"{scheme}://ann:hunter2@{host}:{port}")
        reason = (await runs(settings(route, secure))).reason
    assert f"proxy {host}:{port}" in reason and "hunter2" not in reason


@pytest.mark.parametrize(
    ("exempt", "proxied"),
    [("", 4), ("*", 0), (".corp.test", 3), ("*.corp.test, 10.0.0.0/8", 2), ("10.1.2.3:8000,fd00::/8", 2)],
)
def test_no_proxy_is_read_in_its_usual_forms(monkeypatch, exempt, proxied):
    monkeypatch.setenv("all_proxy", "127.0.0.2:9")
    monkeypatch.setenv("no_proxy", exempt)
    urls = "https://a.corp.test", "https://b.test", "http://10.1.2.3:8000", "http://[fd00::1]", "http://localhost"
    assert [proxy_for(url) for url in urls].count("http://127.0.0.2:9") == proxied
