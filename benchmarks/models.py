"""What the models port costs: at start-up, per request at step 200, and per chunk. Figures are wall time.

The server is the tests' fake provider, in a process of its own, and its time is counted. So is litellm's process,
which imports litellm during its first request.
"""

import multiprocessing
import statistics
import sys
import time
from pathlib import Path

import anyio

from runtime.adapters.logs.blobs import FileBlobs
from runtime.adapters.models.router import Router, describe
from runtime.adapters.secrets.keys import Secrets
from runtime.core.wire import Wire, render_tool
from runtime.schemas.actions import ToolSpec
from runtime.schemas.config import Config, ModelConfig
from runtime.schemas.messages import Call, Message, Request

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.provider import Answer, Provider
from tests.provider import Call as Scripted

STEPS, CHUNKS, REPEATS = 200, 2000, 15
ROUTES = {
    "direct": ("direct", "fake"),
    "messages": ("messages", "claude-sonnet-5-5"),
    "responses": ("responses", "gpt-5.4"),
    "litellm, Chat Completions": ("litellm", "openai/fake"),
    "litellm, Messages": ("litellm", "anthropic/claude-sonnet-5-5"),
    "litellm, Responses": ("litellm", "openai/responses/gpt-5.4"),
}


def serve(address):
    def answer(body):
        provider.requests.clear()
        if "tools" in body:
            return Answer("I will look.", [Scripted("bash", {"command": "cat notes.txt"})])
        return Answer("word" * CHUNKS, piece=4)

    with Provider(then=answer, strict=False) as provider:
        address.send(provider.url)
        provider.closed.wait()


def request(model, steps):
    messages = [Message("user", 1, "Read the notes.")]
    for step in range(steps):
        call = Call(f"call_a{step}", "bash", '{"command": "cat notes.txt"}')
        messages += [
            Message("reply", 2, "I will look.", (call,)),
            Message("result", 3, "a line\n" * 150, call_id=call.id),
        ]
    wire = Wire("Be brief.", model, True, 0)
    wire.extend(messages)
    tool = render_tool(ToolSpec("bash", "Runs a command.", {"type": "object", "properties": {}}, "execute"))
    return Request(model, tuple(wire.encoded), (tool,) if steps else (), "")


async def milliseconds(router, sent, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        await router.complete(sent, None, lambda delta: None)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def once(label, work):
    start = time.perf_counter()
    work()
    print(f"{label}: {(time.perf_counter() - start) * 1000:.1f} ms")


async def main(url):
    once("describe", lambda: describe(Config(model=ModelConfig("gpt-5.4", base_url=url)), Secrets()))
    for label, (model_class, name) in ROUTES.items():
        router = Router(Secrets(), FileBlobs(Path("unused")))
        router.configure(Config(model=ModelConfig(name, model_class, url)))
        first = await milliseconds(router, request(name, 1), 1)
        early, late = [await milliseconds(router, request(name, steps), REPEATS) for steps in (1, STEPS)]
        chunk = (await milliseconds(router, request(name, 0), 3) - early) / CHUNKS * 1000
        print(f"{label}: first {first:.0f} ms, step 1 {early:.1f} ms, step {STEPS} {late:.1f} ms, chunk {chunk:.0f} µs")
        await router.close()


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    anyio.run(main, ours.recv())
