"""One loopback model for every agent, in three APIs. It parses no request, so that its own time stays out of theirs."""

import json
import re
import socketserver
import threading
import time
from contextlib import suppress

TEXT = "I will look at the next file, and then decide what to do. " * 4
STAGES = "added", "done"
USAGE = {"input_tokens": 100, "output_tokens": 50}


class Model(socketserver.ThreadingTCPServer):
    """`script(step)` gives a shell command, or None to finish. `gaps[step]` is from that reply to the next request."""

    daemon_threads = True

    def __init__(self, tool, argument, delay=0.0):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.tool, self.argument, self.delay = tool, argument, delay
        self.step, self.gaps, self.last_body = 0, {}, b""
        self.begin(lambda step: None)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def begin(self, script):
        self.script, self.first_request, self.replied = script, None, None

    def reply(self, path, body):
        now = time.perf_counter()
        self.first_request, self.last_body = self.first_request or now, body
        if self.replied:
            self.gaps[self.step] = now - self.replied
        command = self.script(self.step + 1)
        self.step += command is not None
        time.sleep(self.delay)
        call = command and (f"call_b{self.step}x", self.tool, {self.argument: command})
        api = messages if "messages" in path else responses if "responses" in path else chat
        whole, events = api(call, f"r{time.monotonic_ns()}")
        if b'"stream":true' not in body and b'"stream": true' not in body:
            return "application/json", json.dumps(whole)
        frames = (f"event: {e.get('type')}\n" * ("type" in e) + f"data: {json.dumps(e)}\n\n" for e in events)
        return "text/event-stream", "".join(frames) + "data: [DONE]\n\n" * (api is chat)


class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            while line := self.rfile.readline():
                head = b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n") + b"\n", b"\n"))
                length = re.search(rb"(?i)content-length: (\d+)", head)
                body = self.rfile.read(int(length[1])) if length else b""
                if not line.startswith(b"POST"):
                    self.wfile.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                    continue
                kind, text = self.server.reply(line.decode(), body)
                answer = (
                    f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {len(text)}\r\n\r\n{text}".encode()
                )
                self.server.replied = time.perf_counter()
                self.wfile.write(answer)


def chat(call, id):
    message = {"role": "assistant", "content": TEXT}
    if call:
        function = {"name": call[1], "arguments": json.dumps(call[2])}
        message["tool_calls"] = [{"index": 0, "id": call[0], "type": "function", "function": function}]
    choice = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 150}
    whole = {"id": id, "model": "bench", "created": 0, "usage": usage}
    chunk = whole | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
    return whole | {"object": "chat.completion", "choices": [choice | {"message": message}]}, [chunk]


def messages(call, id):
    blocks = [({"type": "text", "text": TEXT}, {"text": ""}, {"type": "text_delta", "text": TEXT})]
    if call:
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
        blocks.append(({"type": "tool_use", "id": call[0], "name": call[1], "input": call[2]}, {"input": {}}, delta))
    stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    message = {"id": id, "type": "message", "role": "assistant", "model": "bench", "content": [], "usage": USAGE}
    events = [{"type": "message_start", "message": message}]
    for index, (block, blank, delta) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | blank},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [{"type": "message_delta", "delta": stop, "usage": USAGE}, {"type": "message_stop"}]
    return message | stop | {"content": [block for block, *_ in blocks]}, events


def responses(call, id):
    content = [{"type": "output_text", "text": TEXT}]
    items = [{"type": "message", "id": f"msg_{id}", "role": "assistant", "content": content}]
    if call:
        function = {"name": call[1], "arguments": json.dumps(call[2])}
        items.append({"type": "function_call", "id": f"fc_{id}", "call_id": call[0], **function})
    whole = {"id": id, "output": items, "usage": USAGE | {"total_tokens": 150}}
    events = [{"type": "response.created", "response": {"id": id}}]
    for index, item in enumerate(items):
        events += [{"type": f"response.output_item.{stage}", "output_index": index, "item": item} for stage in STAGES]
    return whole, [*events, {"type": "response.completed", "response": whole | {"status": "completed"}}]
