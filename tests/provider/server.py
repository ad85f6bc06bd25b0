"""The HTTP side: keys, paths, the script, and the ways in which a stream can go wrong."""

import contextlib
import json
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.provider import chat, messages, responses
from tests.provider.script import Invalid, Raw, Refusal, as_answer

APIS = {"/v1/chat/completions": chat, "/v1/messages": messages, "/v1/responses": responses}
BYTES_PER_TOKEN = 4


class Provider(ThreadingHTTPServer):
    """Each valid request takes the script's next step: an `Answer` (or a text or dict that stands for one), a
    `Refusal`, a `Raw` body, or a function from the request's body to one of these. `then` is every step after that.

    `keys` and `models`, if given, are all that it accepts. `window` is in tokens of four bytes. One that is not
    `strict` checks no rules, and sends `Raw` bodies on any path. One that wants `turns` has a chat template like
    Mistral's.
    """

    request_queue_size = 1024

    def __init__(self, *script, then=None, keys=None, models=None, window=None, images=True, strict=True, turns=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.then = list(script), then or Refusal(400, "The provider's script has run out.")
        self.keys, self.models, self.window, self.images, self.strict = keys, models, window, images, strict
        self.turns = turns
        self.requests, self.headers, self.paths = [], [], []
        """Of every request, in order. Bodies are decoded, and the names of headers are in lower case."""
        self.invalid = []
        """Why each request that broke a rule was refused."""
        self.connections, self.posted_on = [], set()
        self.pages = {}
        """The JSON that a GET of each path gives."""
        self.closed = threading.Event()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"

    def settings(self, **model):
        """For a run that uses this provider, by the direct transport unless `model` says otherwise."""
        return {"model": {"model_name": "fake", "base_url": self.url, **model}}

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, raised, *_):
        self.close()
        assert raised or not self.invalid, self.invalid

    def close(self):
        """Goes away at once, as a server that has crashed."""
        if not self.closed.is_set():
            self.closed.set()
            socket.create_connection(self.server_address).close()  # wakes the thread that accepts
            self._thread.join()
            self.socket.close()
            for connection in self.connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        while not self.closed.is_set():
            self.handle_request()

    def verify_request(self, connection, _):
        if not self.closed.is_set():
            self.connections.append(connection)
        return not self.closed.is_set()

    def step(self, api, path, headers, data):
        """What to do with this request: with the body, and the request's number."""
        body = json.loads(data)
        with self._lock:
            self.requests.append(body)
            self.headers.append(headers)
            self.paths.append(path)
            number = len(self.requests)
            step = self._refusal(api, headers, body, data) or (self.script.pop(0) if self.script else self.then)
        return as_answer(step(body) if callable(step) else step), body, number

    def _refusal(self, api, headers, body, data):
        if api is None and self.strict:
            return Raw(b"404 page not found", "text/plain", 404)
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if self.keys is not None and key not in self.keys:
            return Refusal(401, f"Incorrect API key provided: {key}.", "invalid_api_key")
        if self.models is not None and body.get("model") not in self.models:
            return Refusal(404, f"The model `{body.get('model')}` does not exist.", "model_not_found")
        if self.window and len(data) > self.window * BYTES_PER_TOKEN:
            return Refusal(400, *api.OVERFLOW)
        if not self.images and b"base64" in data:
            return Refusal(400, "Invalid content type. image_url is only supported by certain models.")
        if self.turns and api is chat and not chat.takes_turns(body):
            return Refusal(500, "Jinja Exception: conversation roles must alternate user and assistant")
        try:
            if self.strict:
                json.dumps(body, ensure_ascii=False).encode()  # fails on a lone surrogate
                api.check(body)
        except (Invalid, UnicodeError, LookupError, TypeError, AttributeError) as error:
            self.invalid.append(str(error) if isinstance(error, Invalid) else f"Malformed request: {error!r:.200}")
            return Refusal(400, self.invalid[-1])
        return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):  # the client may hang up at any time
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        page = self.server.pages.get(self.path)
        self._send(Raw(json.dumps(page).encode(), "application/json", 404 if page is None else 200))

    def do_POST(self):
        self.server.posted_on.add(self.client_address)
        data = self.rfile.read(length := int(self.headers["content-length"]))
        if len(data) < length:
            raise ConnectionAbortedError
        api = APIS.get(self.path.partition("?")[0])
        headers = {name.lower(): value for name, value in self.headers.items()}
        step, body, number = self.server.step(api, self.path, headers, data)
        if isinstance(step, Raw):
            return self._send(step)
        if isinstance(step, Refusal):
            return self._send(
                Raw(json.dumps((api or chat).error(step)).encode(), "application/json", step.status), step.headers
            )
        if step.usage is not None:
            counted = {"input": len(data) // BYTES_PER_TOKEN, "output": 10, "cache_read": 0, "cache_write": 0}
            step = replace(step, usage=counted | step.usage)
        if not body.get("stream"):
            return self._send(Raw(json.dumps(api.whole(step, body, number)).encode(), "application/json"))
        return self._stream(api, step.fault, *api.events(step, body, number))

    def _send(self, raw, headers=None):
        self._begin(raw.status, {"content-type": raw.content_type, "content-length": len(raw.body), **(headers or {})})
        self.wfile.write(raw.body)

    def _stream(self, api, fault, content, closing):
        self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        events = {"": content + closing, "empty": [], "error": [*content, api.STREAM_ERROR]}.get(fault, content)
        end = b"" if fault in ("cut", "silent") else _chunk(b"")
        self.wfile.write(b"".join(_chunk(_frame(event)) for event in events) + end)
        while fault == "silent" and not self.server.closed.wait(0.02):
            self.wfile.write(_chunk(api.KEEP_ALIVE))
        self.close_connection = not end

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()


def _frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    # Only a lone surrogate is escaped: real servers send U+2028 and its like as they are.
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode(errors="backslashreplace")


def _chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)
