"""CPU time per step of `Agent.bare`, beside pydantic-ai and the OpenAI Agents SDK.

    python benchmarks/library.py [--rounds 5] [--only NAME...] [--profile short|long]

Each library runs in a process of its own, from a venv of its own under ~/.cache/runtime-peers, against one loopback
server. A step is one request and one call of an async tool. Our log is synced to disk; the others keep none, and have
their tracing off. The time is the whole process's, user and system, after a warm-up of 50 runs.
"""

import argparse
import asyncio
import json
import os
import re
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

PEERS = {"pydantic-ai": "pydantic-ai-slim[openai]", "openai-agents": "openai-agents"}
VENVS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "runtime-peers"
LOADS = {"short": (50, 5), "long": (1, 200)}
"""So many runs at once, of so many steps each."""
QUIET = {"DO_NOT_TRACK": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
INSTRUCTIONS = "You run the refund desk."
TEXT = "I will look at the next order, and then decide what to do. " * 3


async def look_up(order: int) -> str:
    """Look an order up."""
    return f"order {order}: " + "delivered on time, " * 10


class Model(socketserver.StreamRequestHandler):
    """Calls the tool until the conversation has as many steps as its task names, whole or streamed as it is asked."""

    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            while line := self.rfile.readline():
                head = b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n") + b"\n", b"\n"))
                length = re.search(rb"(?i)content-length: (\d+)", head)
                body = self.rfile.read(int(length[1])) if length else b""
                status, kind, text = ("200 OK", *self.reply(body)) if line.startswith(b"POST") else ("404 No", "", "")
                head = f"HTTP/1.1 {status}\r\ncontent-type: {kind}\r\ncontent-length: {len(text)}\r\n\r\n"
                self.wfile.write((head + text).encode())

    def reply(self, body):
        step, message = body.count(b'"tool_call_id"') + 1, {"role": "assistant", "content": TEXT}
        if step < int(re.search(rb"Take (\d+) steps", body)[1]):
            function = {"name": "look_up", "arguments": json.dumps({"order": step})}
            message["tool_calls"] = [{"index": 0, "id": f"call_{step}", "type": "function", "function": function}]
        choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        usage = {"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 150}
        whole = {"id": "r", "model": "bench", "created": 1, "usage": usage}
        if re.search(rb'"stream": ?true', body):
            chunk = whole | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
            return "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
        whole |= {"object": "chat.completion", "choices": [choice | {"message": message}]}
        return "application/json", json.dumps(whole)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 256


def ours(url):
    from runtime import Agent, tool

    settings = {"model": {"base_url": url}, "agent": {"step_limit": 0, "cost_limit": 0}}
    agent = Agent.bare(settings, model="bench", instructions=INSTRUCTIONS, tools=[tool(kind="read")(look_up)])

    async def run(task):
        return (await agent.arun(task)).state.step

    return run


def pydantic_ai(url):
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("bench", provider=OpenAIProvider(base_url=url, api_key="none"))
    agent = Agent(model, instructions=INSTRUCTIONS, tools=[look_up])

    async def run(task):
        result = await agent.run(task, usage_limits=UsageLimits(request_limit=None))
        return sum(message.kind == "response" for message in result.all_messages())

    return run


def openai_agents(url):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
    from openai import AsyncOpenAI

    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("bench", AsyncOpenAI(base_url=url, api_key="none"))
    agent = Agent("desk", instructions=INSTRUCTIONS, model=model, tools=[function_tool(look_up)])

    async def run(task):
        return len((await Runner.run(agent, task, max_turns=10_000)).raw_responses)

    return run


DRIVERS = {"runtime": ours, "pydantic-ai": pydantic_ai, "openai-agents": openai_agents}


def allow_only(port):
    """Makes this process refuse every connection but those to our server."""

    def audit(event, arguments):
        if event == "socket.connect" and arguments[1] != ("127.0.0.1", port):
            raise ConnectionRefusedError(f"the benchmark may not reach {arguments[1]}")
        if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
            raise ConnectionRefusedError(f"the benchmark may not look up {arguments[0]}")

    sys.addaudithook(audit)


async def measure(name, port, profiled):
    """Prints the CPU milliseconds per step under each load."""
    allow_only(port)
    run, figures = DRIVERS[name](f"http://127.0.0.1:{port}/v1"), {}
    await asyncio.gather(*(run("Take 3 steps.") for _ in range(50)))
    for load, (runs, steps) in LOADS.items():
        if load == profiled:
            import cProfile

            (profile := cProfile.Profile(time.process_time)).enable()
        began = time.process_time()
        taken = await asyncio.gather(*(run(f"Take {steps} steps.") for _ in range(runs)))
        figures[load] = (time.process_time() - began) * 1000 / (runs * steps)
        assert taken == [steps] * runs, taken
        if load == profiled:
            profile.disable()
            profile.dump_stats("library.prof")
    print(json.dumps(figures))


def python_of(name):
    if name not in PEERS:
        return sys.executable
    if not (python := VENVS / name / "bin/python").exists():
        subprocess.run([sys.executable, "-m", "venv", VENVS / name], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", PEERS[name]], check=True)
    return python


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=DRIVERS, default=list(DRIVERS))
    parser.add_argument("--profile", choices=LOADS, help="write library.prof for that load")
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.port:
        asyncio.run(measure(options.only[0], options.port, options.profile))
        return

    server = Server(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    rounds = {name: [] for name in options.only}
    flags = "--port", str(server.server_address[1]), *(["--profile", options.profile] if options.profile else [])
    VENVS.mkdir(parents=True, exist_ok=True)
    for _ in range(options.rounds):
        for name in rounds:
            with tempfile.TemporaryDirectory(dir=VENVS) as home:  # /tmp may be in memory, where a sync is free
                env = QUIET | {"HOME": home, "PATH": os.environ["PATH"]}
                argv = python_of(name), "-P", __file__, "--only", name, *flags
                rounds[name].append(json.loads(subprocess.check_output(argv, env=env)))
    print(f"{'CPU ms per step':16}", *(f"{f'{runs} x {steps} steps':>16}" for runs, steps in LOADS.values()))
    for name, figures in rounds.items():
        print(f"{name:16}", *(f"{median(each[load] for each in figures):16.2f}" for load in LOADS))


if __name__ == "__main__":
    main()
