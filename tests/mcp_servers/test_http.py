"""Servers at a URL that misbehave."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.mcp_servers import puppet
from tests.mcp_servers.stage import act, results, served
from tests.models.runs import closed_port

pytestmark = pytest.mark.anyio

TOKEN = "a-token-of-the-server"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path.startswith("/moved"):
            return self.begin(307)
        self.server.seen.append((message["method"], self.headers["authorization"]))
        params = message.get("params", {})
        how = params.get("arguments", {}).get("do")
        if self.path == "/locked" or how == "forget" or "id" not in message:
            return self.begin(401 if self.path == "/locked" else 404 if how else 202)
        if how == "drop":
            return None
        if how in ("application/json", "text/event-stream"):
            self.begin(200, how)
            with contextlib.suppress(OSError):
                self.wfile.write(b"data: ")
                while True:
                    self.wfile.write(b"y" * 1_000_000)
            return None
        self.begin(200, "text/event-stream")
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": puppet.answer({}, message["method"], params)}
        return self.wfile.write(f"event: message\ndata: {json.dumps(reply)}\n\n".encode())

    def do_GET(self):
        self.begin(405)

    def do_DELETE(self):
        self.server.seen.append(("DELETE", None))
        self.server.over.wait()

    def begin(self, status, kind="text/plain"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("mcp-session-id", "1")
        self.send_header("location", "/mcp")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.over, server.url = [], threading.Event(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


async def test_headers_are_sent_through_a_redirect_and_never_logged(stage, server, monkeypatch, home):
    monkeypatch.setenv("MINE", TOKEN + "\n")
    headers = {"Authorization": "Bearer ${MINE}", "X-Other": "open sesame"}
    run = await stage.run(
        {"s": {"url": f"{server.url}/moved?key=hunter2", "headers": headers}}, act("big", size=2_000_000)
    )
    assert results(run)[0].endswith("x end")
    assert ("tools/call", f"Bearer {TOKEN}") in server.seen
    log = (home / "runs" / run.id / "events.jsonl").read_text()
    assert "Bearer ${MINE}" in log and not any(secret in log for secret in (TOKEN, "sesame", "hunter2"))


async def test_a_server_that_cannot_be_used_is_said_without_its_secrets(stage, server, capfd):
    held, closed = closed_port()
    with held:
        run = await stage.run({
            "a": {"url": f"{server.url}/locked"}, "b": {"url": f"{closed}?key=hunter2"}, "c": {"url": "127.0.0.1/mcp"},
            "d": {"url": server.url, "headers": {"X-Key": "hunter2\nx"}}, "s": {"url": server.url},
        })  # fmt: skip
    reasons = "runtime mcp login a", "ConnectError", "should look like", "header X-Key"
    assert all(
        reason in notice and "hunter2" not in notice for reason, notice in zip(reasons, run.notices, strict=True)
    )
    assert served(run) == ["s__act"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ("forget", "404"),
        ("drop", "disconnected"),
        ("application/json", "32,000,000"),
        ("text/event-stream", "32000000"),
    ],
)
async def test_a_failed_call_is_not_repeated_and_the_next_one_works(stage, server, how, said):
    run = await stage.run({"s": {"url": server.url}}, act(how), act())
    assert said in results(run)[0]
    assert results(run)[1] == '["act", {"do": ""}]'
    assert [method for method, _ in server.seen].count("tools/call") == 2
