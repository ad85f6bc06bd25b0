"""`runtime batch` at scale, with default settings: steps per second and peak memory. Linux only.

    python benchmarks/batch.py [--runs 1000] [--steps 20] [--files 1024] [--hard] [--mini PYTHON] [-- FLAGS]

The model is a light server in a process of its own, which takes a second to answer. Each step but the last runs a
command that writes a file, so it gets a snapshot. Memory is the sum of the proportional set sizes of the batch and of
all below it: keeper, guards, commands and git. `--mini` names a Python with mini-swe-agent, which then does the same
work in as many threads, as its own batch runner does.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

MODEL_SECONDS = 1.0
SAMPLE_SECONDS = 0.5
MARKER = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
MINI = """
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models import get_model

url, runs, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
config = get_config_from_spec("mini.yaml")

def model():
    kwargs = {"api_base": url, "api_key": "none"}
    return get_model("openai/fake", config["model"] | {"model_kwargs": kwargs, "cost_tracking": "ignore_errors"})

def one(number):
    (cwd := folder / str(number)).mkdir()
    agent = DefaultAgent(model(), LocalEnvironment(cwd=str(cwd)), **config["agent"])
    status = agent.run("Count.")["exit_status"]
    agent.save(folder / f"{number}.traj.json")
    return status

# Left to the threads, what is imported on first use would have them all fight over Python's import locks.
model().query([{"role": "user", "content": "Warm up."}])
with ThreadPoolExecutor(runs) as pool:
    assert set(pool.map(one, range(runs))) == {"Submitted"}
"""


def reply(body, steps):
    step = len(re.findall(rb'"role": ?"assistant"', body)) + 1
    command = f"echo {step} | tee count.txt" if step < steps else f"echo {MARKER}"
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    message = {"role": "assistant", "content": "I will go on."}
    if step < steps or MARKER.encode() in body:
        message["tool_calls"] = [{"index": 0, "id": f"call_{step}", "type": "function", "function": function}]
    choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 20, "total_tokens": len(body) // 4 + 20}
    whole = {"id": "reply", "model": "fake", "created": 0, "usage": usage}
    if re.search(rb'"stream": ?true', body):
        event = json.dumps(whole | {"choices": [choice | {"delta": message}]})
        return "text/event-stream", f"data: {event}\n\ndata: [DONE]\n\n"
    return "application/json", json.dumps(whole | {"choices": [choice | {"message": message}]})


def serve(listener, steps, answered, most):
    connected = 0

    async def talk(reader, writer):
        nonlocal connected
        connected += 1
        most.value = max(most.value, connected)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                if not head.startswith(b"POST"):  # it is asked for the model's window
                    writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                    continue
                body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                counts = b"Warm up." not in body
                await asyncio.sleep(MODEL_SECONDS * counts)
                kind, text = reply(body, steps)
                writer.write(
                    f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {len(text)}\r\n\r\n{text}".encode()
                )
                answered.value += counts
        connected -= 1
        writer.close()

    async def main():
        await (await asyncio.start_server(talk, sock=listener, backlog=4096)).serve_forever()

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    asyncio.run(main())


def megabytes(pid):
    """Of a process and all below it. The supervisor hides its map, so for other users than root it counts in full."""
    below = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            parent = int(Path(f"/proc/{entry}/stat").read_bytes().rpartition(b")")[2].split()[1])
            below.setdefault(parent, []).append(int(entry))
    total, family = 0, [pid]
    for member in family:
        family += below.get(member, ())
        with suppress(OSError):
            try:
                found = re.search(r"Pss:\s+(\d+)", Path(f"/proc/{member}/smaps_rollup").read_text())
            except PermissionError:
                found = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{member}/status").read_text())
            total += int(found[1]) if found else 0
    return total * 1024 / 1e6


def measure(name, argv, folder, options, limit):
    answered, most = multiprocessing.RawValue("i"), multiprocessing.RawValue("i")
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    server = multiprocessing.Process(target=serve, args=(listener, options.steps, answered, most), daemon=True)
    server.start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    env = os.environ | {
        "RUNTIME_HOME": f"{folder}/home", "RUNTIME_CONFIG": f"{folder}/config.toml", "MSWEA_SILENT_STARTUP": "1",
        "MSWEA_GLOBAL_CONFIG_DIR": folder, "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }  # fmt: skip
    began, peak, used = time.monotonic(), 0, sum(os.times()[2:4])
    with subprocess.Popen(["sh", "-c", f'{limit} && exec "$@"', "sh", *argv(url)], cwd=folder, env=env) as process:
        while process.poll() is None:
            peak = max(peak, megabytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(SAMPLE_SECONDS)
    seconds, used = time.monotonic() - began, sum(os.times()[2:4]) - used
    server.kill()
    server.join()
    if process.returncode or answered.value < options.runs * options.steps:
        sys.exit(f"{name}: exit code {process.returncode}, after {answered.value} replies")
    print(
        f"{name}: {answered.value / seconds:.0f} steps/s ({seconds:.1f} s), peak {peak:.0f} MB,"
        f" {most.value} connections at once, {used / answered.value * 1000:.1f} ms of its own CPU a step"
    )
    return answered.value / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--files", type=int, default=1024, help="the soft limit on open files")
    parser.add_argument("--hard", action="store_true", help="make that the hard limit too, so that runs queue")
    parser.add_argument("--mini", metavar="PYTHON")
    parser.add_argument("flags", nargs="*", help="for runtime batch")
    options = parser.parse_args()
    runs = str(options.runs)
    with tempfile.TemporaryDirectory() as folder:
        tasks = (json.dumps({"id": f"task-{number}", "task": "Count."}) for number in range(options.runs))
        Path(folder, "tasks.jsonl").write_text("\n".join(tasks))
        batch = [sys.executable, "-m", "runtime", "batch", "tasks.jsonl", "-o", "out", "-j", runs, "-yq", "-m", "fake"]
        limit = f"ulimit {'' if options.hard else '-S'} -n {options.files}"
        ours = measure("runtime", lambda url: [*batch, "--base-url", url, *options.flags], folder, options, limit)
        logs = (path.read_bytes() for path in Path(folder).glob("home/runs/*/events.jsonl"))
        if lost := sum(
            b'"snapshot.taken"' in line and b'"tree"' not in line for log in logs for line in log.splitlines()
        ):
            sys.exit(f"runtime: {lost} snapshots failed, so it did less than the whole work")
    if options.mini:
        with tempfile.TemporaryDirectory() as folder:
            limit = 'ulimit -S -n "$(ulimit -H -n)"'  # it does not raise its own
            theirs = measure("mini", lambda url: [options.mini, "-c", MINI, url, runs, folder], folder, options, limit)
        print(f"runtime makes {ours / theirs:.1f} times as many steps a second")


if __name__ == "__main__":
    main()
