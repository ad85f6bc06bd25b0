"""How each agent is installed and driven. Each runs its command and saves its state in its default way."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "runtime-peers"
TASK = "Go through the files."
CLAUDE, GPT = "anthropic/claude-sonnet-5-6", "openai/gpt-6.2-sol"
QUIET = {
    "DO_NOT_TRACK": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LANGSMITH_TRACING": "false", "PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1",
    "MSWEA_CONFIGURED": "1", "MSWEA_COST_TRACKING": "ignore_errors",
}  # fmt: skip
PYTHON = {
    "runtime": [str(ROOT)],
    "mini": ["mini-swe-agent"],
    "langgraph": ["langchain", "langchain-openai", "langgraph-checkpoint-sqlite"],
}
NPM = {"pi": "@earendil-works/pi-coding-agent", "codex": "@openai/codex"}
LANGGRAPH = """
import os, subprocess, sys
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver

def bash(command: str) -> str:
    "Run a command."
    return subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout

with SqliteSaver.from_conn_string(os.path.expanduser("~/state.db")) as saver:
    agent = create_agent(ChatOpenAI(model="bench", base_url=sys.argv[1], api_key="none"), [bash], checkpointer=saver)
    config = {"configurable": {"thread_id": "1"}, "recursion_limit": 100000}
    agent.invoke({"messages": [("user", sys.argv[2])]}, config, durability="sync")
"""
CODEX = """
model = "bench"
model_provider = "bench"
model_context_window = 100000000
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features = {{ apps = false, plugins = false, remote_plugin = false, daemon_auto_start = false, daemon_updates = false }}
model_providers.bench = {{ name = "bench", base_url = "{url}/v1", wire_api = "responses" }}
"""


@dataclass
class Driver:
    start: list
    resume: list | None = None
    env: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    """What its home folder holds."""


def install(names):
    """Peers are installed once. `runtime` is installed anew each time, from this checkout, as a user gets it."""

    def run(*command):
        subprocess.run(list(map(str, command)), check=True, env=os.environ | {"PATH": path()}, stdout=sys.stderr)

    if not (CACHE / "node").exists():
        run(
            "micromamba", "create", "-qy", "-p", CACHE / "node", "--override-channels", "-c", "conda-forge", "nodejs=22"
        )
    for name, package in NPM.items():
        if name in names and not (CACHE / name / "node_modules").exists():
            run("npm", "install", "--silent", "--no-audit", "--no-fund", "--prefix", CACHE / name, package)
    shutil.rmtree(ROOT / "build", ignore_errors=True)  # setuptools would pack what an earlier build left there
    for name, packages in PYTHON.items():
        if name == "runtime" or (name in names and not (CACHE / name / "installed").exists()):
            run(sys.executable, "-m", "venv", CACHE / name)
            run(CACHE / name / "bin/pip", "install", "-qq", "--disable-pip-version-check", *packages)
            (CACHE / name / "installed").touch()


def versions(names):
    found = {
        name: json.loads((CACHE / name / "node_modules" / NPM[name] / "package.json").read_text())["version"]
        for name in NPM
        if name in names
    }
    for name, package in ("mini", "mini_swe_agent"), ("langgraph", "langgraph"), ("runtime", "agent_runtime"):
        if name in names:
            found[name] = next((CACHE / name).glob(f"lib/*/site-packages/{package}-*.dist-info")).stem.split("-")[1]
    return found


def path():
    return f"{CACHE / 'node/bin'}{os.pathsep}{os.environ['PATH']}"


def driver(name, url, writes=False):
    runtime, mini = CACHE / "runtime/bin/runtime", CACHE / "mini/bin/mini"
    # A read needs no approval in the default mode. Nobody is there to approve a write, but it is judged all the same.
    ours = [runtime, "start", TASK, "--step-limit", "0", "-l", "0", *["-y"] * writes]
    ours += "-c", "model.context_window=100000000"  # as the peers have, so that nobody compacts
    theirs = [mini, "-t", TASK, "-y", "-l", "0", "--exit-immediately", "-m"]
    anthropic = {"ANTHROPIC_API_BASE": url, "ANTHROPIC_API_KEY": "none"}
    openai = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "none"}
    again = [runtime, "resume", "last", "Go on."]
    match name:
        case "runtime":
            return Driver([*ours, "-m", "bench", "--base-url", f"{url}/v1"], again)
        case "runtime (Messages)":
            return Driver([*ours, "-m", CLAUDE], again, anthropic)
        case "runtime (Responses)":
            return Driver([*ours, "-m", GPT], again, openai)
        case "runtime (litellm)":
            return Driver([*ours, "-m", CLAUDE, "--model-class", "litellm"], env=anthropic)
        case "mini":
            return Driver([*theirs, "openai/gpt-4o"], env=openai)
        case "mini (Anthropic)":
            return Driver([*theirs, CLAUDE], env=anthropic)
        case "langgraph":
            graph = [CACHE / "langgraph/bin/python", "-c", LANGGRAPH, f"{url}/v1"]
            return Driver([*graph, TASK], [*graph, "Go on."])
        case "pi":
            model = {"id": "bench", "contextWindow": 100_000_000}
            provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": "none", "models": [model]}
            files = {".pi/agent/models.json": json.dumps({"providers": {"bench": provider}})}
            pi = [CACHE / "pi/node_modules/.bin/pi", "--provider", "bench", "--model", "bench"]
            return Driver([*pi, "-p", TASK], [*pi, "-c", "-p", "Go on."], files=files)
        case "codex":
            binary = next((CACHE / "codex").glob("node_modules/@openai/*/vendor/*/bin/codex"))
            codex = [binary, "exec", "--skip-git-repo-check", *["--sandbox", "workspace-write"] * writes]
            files = {".codex/config.toml": CODEX.format(url=url)}
            return Driver([*codex, TASK], [*codex, "resume", "--last", "Go on."], files=files)
    raise KeyError(name)
