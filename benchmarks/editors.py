"""How long `runtime acp` takes to start, and to load runs of two lengths."""

import json
import os
import subprocess
import sys
import tempfile
import time

import runtime


def recorded(folder: str, steps: int) -> str:
    outputs = [{"calls": [{"name": "glob", "arguments": {"pattern": f"{step}*"}}]} for step in range(steps)]
    model = {"model_class": "deterministic", "outputs": [*outputs, "Done."]}
    return runtime.Agent({"model": model, "environment": {"cwd": folder}, "agent": {"step_limit": 0}}).run("Go").id


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as home:
        os.environ |= {"RUNTIME_HOME": home, "RUNTIME_CONFIG": f"{home}/config.toml"}
        runs = {steps: recorded(folder, steps) for steps in (100, 1000)}
        command = [sys.executable, "-P", "-m", "runtime", "acp"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as agent:

            def timed(label: str, method: str, **params: object) -> None:
                began = time.perf_counter()
                request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
                print(json.dumps(request), file=agent.stdin, flush=True)
                answer = next(message for message in map(json.loads, agent.stdout) if "id" in message)
                print(f"{label}: {answer.get('error') or f'{time.perf_counter() - began:.3f} s'}")

            timed("start", "initialize", protocolVersion=1)
            for steps, run in runs.items():
                timed(f"load {steps} steps", "session/load", sessionId=run, cwd=folder, mcpServers=[])


if __name__ == "__main__":
    main()
