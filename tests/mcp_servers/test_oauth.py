"""Logging in, against a server that is its own issuer. The conformance suite covers the protocol's variants."""

import base64
import hashlib
import json
import socket
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.in_process import cli  # noqa: F401
from tests.mcp_servers import puppet
from tests.mcp_servers.stage import act
from tests.program import script, sh


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path, query = self.server, urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
        if "oauth-protected-resource" in path:
            return self.reply({"resource": f"{server.url}/mcp", "authorization_servers": [server.url]})
        if "oauth-authorization-server" in path:
            names = {"authorization": "authorize", "token": "token", "registration": "register", "revocation": "revoke"}
            endpoints = {f"{name}_endpoint": f"{server.url}/{place}" for name, place in names.items()}
            supported = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            return self.reply({"issuer": server.url, **endpoints, **supported})
        if path != "/authorize":
            return self.reply({}, 405)
        server.asked.append(query)
        result = "error=access_denied" if server.refuses else "code=1"
        return self.reply({}, 302, location=f"{query['redirect_uri']}?{result}&state={query['state']}")

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["content-length"])).decode()
        form = dict(parse_qsl(body))
        if self.path == "/register":
            return self.reply({"client_id": "registered", "token_endpoint_auth_method": "none"}, 201)
        if self.path == "/revoke":
            server.revoked.append(form["token"])
            return self.reply({})
        if self.path == "/token":
            proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
            if proof.decode()[:-1] != server.asked[-1]["code_challenge"] and form["refresh_token"] != server.refresh:
                return self.reply({"error": "invalid_grant"}, 400)
            server.issued += 1
            server.token, server.refresh = f"hush-access-{server.issued}-token", f"hush-refresh-{server.issued}-token"
            return self.reply({"access_token": server.token, "refresh_token": server.refresh, "token_type": "Bearer"})
        message = json.loads(body)
        params = message.get("params", {})
        how = params.get("arguments", {}).get("do")
        if self.headers["authorization"] != f"Bearer {server.token}":
            return self.reply({}, 401, **{"www-authenticate": 'Bearer scope="read"'})
        if how == "admin" and "admin" not in server.asked[-1]["scope"]:
            return self.reply({}, 403, **{"www-authenticate": 'Bearer error="insufficient_scope", scope="admin"'})
        if "id" not in message:
            return self.reply({}, 202)
        result = puppet.text(f"You are {server.token}") if how else puppet.answer({}, message["method"], params)
        return self.reply({"jsonrpc": "2.0", "id": message["id"], "result": result})

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"content-type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(workspace, monkeypatch, cli):  # noqa: F811
    monkeypatch.setattr("webbrowser.open", lambda url: urllib.request.urlopen(url).close())
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.token, server.issued, server.asked, server.revoked, server.refuses = "none yet", 0, [], [], False
        (workspace / ".mcp.json").write_text(json.dumps({"mcpServers": {"s": {"url": f"{server.url}/mcp"}}}))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def told(cli, *steps):  # noqa: F811
    done = cli("start", "Go.", "-y", *script(*steps, "Done."))
    return done.stderr + cli.logs()[-1].read_text()


def test_a_login_lasts_is_refreshed_stays_private_and_ends(cli, server, home):  # noqa: F811
    assert "runtime trust" in cli("mcp", "login", "s", code=2).stderr
    cli("trust")
    assert "`runtime mcp login s`" in told(cli) and server.asked == []
    cli("mcp", "login", "s")
    assert all(path.stat().st_mode & 0o077 == 0 for path in [home / "oauth", *home.glob("oauth/*")])

    server.token = "expired"
    said = told(cli, act("who"))
    assert "You are [masked:access_token]" in said and "hush" not in said
    assert (server.issued, len(server.asked)) == (2, 1)
    cli("start", "Go.", "-y", "-c", "mcp.s.enabled=false", *script(sh(f"cat {home}/oauth/*"), "Done."))
    assert "[masked:refresh_token]" in (log := cli.logs()[-1].read_text()) and "hush" not in log

    assert "revoked" in cli("mcp", "logout", "s").stdout and server.refresh in server.revoked
    assert not any(b"hush" in path.read_bytes() for path in home.glob("oauth/*"))
    assert "not logged in" in cli("mcp", "logout", "s").stdout and "mcp login s" in told(cli)


def test_more_access_is_asked_for_by_the_user_and_never_by_a_run(cli, server):  # noqa: F811
    cli("trust"), cli("mcp", "login", "s")
    assert "`runtime mcp login s --scope admin`" in told(cli, act("admin")) and len(server.asked) == 1
    cli("mcp", "login", "s", "--scope", "admin")
    assert sorted(server.asked[-1]["scope"].split()) == ["admin", "read"] and "You are" in told(cli, act("admin"))


def test_a_login_that_fails_says_why(cli, server):  # noqa: F811
    cli("trust")
    server.refuses = True
    assert "Cannot log in to s: OAuth failed" in cli("mcp", "login", "s", code=1).stderr
    client = "-c", "mcp.s.oauth.client_id=me", "-c", "mcp.s.oauth.client_secret=hush"
    assert f"If {server.url} issued it" in cli("mcp", "login", "s", *client, code=1).stderr and server.issued == 0


def test_a_login_comes_back_to_the_port_that_was_registered(cli, server):  # noqa: F811
    cli("trust")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        client = "-c", "mcp.s.oauth.client_id=me", "-c", f"mcp.s.oauth.callback_port={port}"
        assert str(port) in cli("mcp", "login", "s", *client, code=1).stderr and server.asked == []
    cli("mcp", "login", "s", *client)
    [asked] = server.asked
    assert (asked["redirect_uri"], asked["client_id"], server.issued) == (f"http://localhost:{port}/callback", "me", 1)
