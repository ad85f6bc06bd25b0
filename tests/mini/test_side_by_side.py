"""The real mini-swe-agent and this program, given the same YAML and the same replies.

MINI_SWE_AGENT_VENV names a venv that has mini-swe-agent 2.4.6.
"""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from runtime import Agent
from runtime.app.config.load import explicit, load
from runtime.errors import InputError
from tests.mini.trips import MARKER, exported, gist, imported, saved
from tests.provider import Answer, Call, Provider, Raw, chat, responses
from tests.provider.script import as_answer

VENV = Path(os.environ.get("MINI_SWE_AGENT_VENV", ""))
pytestmark = pytest.mark.skipif(not VENV.name, reason="MINI_SWE_AGENT_VENV is not set")

COMMANDS = [
    "echo hello; echo 'é <b> {{ 1 + 1 }}' >&2",
    "true",
    "echo no; exit 3",
    "seq 1 20000",
    r"printf 'a\r\nb\rc\xff\n' 2>/dev/null | head -c 6",
    "echo before; sleep 30",
    f"echo {MARKER}; exit 1",
]
SUBMIT = f"echo {MARKER}; echo the result"

# The two values that are sentences of each program's own. All around them must be equal, byte for byte.
OWN_WORDS = re.compile(
    r"(?s)(?<=<error>\n).*?(?=\n</error>)|(?<=<exception>).*?(?=</exception>)|(?<=_info\": \").*(?=\")"
)


def shipped():
    return {path.name: path for path in VENV.glob("lib/*/site-packages/minisweagent/config/**/*.yaml")}


def calls():
    def bash(*commands, **more):
        return Answer("Next.", [Call("bash", {"command": command, **more}) for command in commands])

    return [
        *map(bash, COMMANDS),
        Answer("I only talk."),
        Answer("", [Call("bash", '{"command": "echo cut')]),
        bash("echo one", "echo two", description="an argument that the tool lacks"),
        Answer("", [Call("python", {"code": "1"})]),
        Answer("I was going to", finish="length"),
        Answer("", [Call("bash", {"command": "pwd"})], thinking="Where am I?"),
        Answer("", [Call("bash", {"cmd": "pwd"})]),
        bash(SUBMIT),
    ]


def blocks(form):
    def block(*commands):
        return "Next.\n\n" + "\n".join(form.format(command) for command in commands)

    return [
        *map(block, COMMANDS), "I only talk.", block("echo one", "echo two"), block("cat <<E\n  two\nlines\nE"),
        Answer("I was going to", finish="length"), "```bash\nls\n```", block(""), block(SUBMIT),
    ]  # fmt: skip


FENCED = blocks("```mswea_bash_command\n{}\n```")
CASES = {
    "mini.yaml": ("", calls()),
    "mini.yaml over Responses": ("litellm_response", calls()),
    "swebench.yaml": ("", calls()),
    "programbench.yaml": ("", calls()),
    "default.yaml": ("litellm_textbased", FENCED),
    "mini_textbased.yaml": ("litellm_textbased", FENCED),
    "swebench_backticks.yaml": ("litellm_textbased", FENCED),
    "swebench_xml.yaml": ("litellm_textbased", blocks("<mswea_bash_command>{}</mswea_bash_command>")),
}


def their_python(script, *arguments, folder):
    environ = {
        "PATH": os.environ["PATH"], "HOME": str(folder), "OPENAI_API_KEY": "none", "MSWEA_CONFIGURED": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_OFFLINE_MODE": "true", "DO_NOT_TRACK": "1",
        "MSWEA_COST_TRACKING": "ignore_errors",
    }  # fmt: skip
    argv = [VENV / "bin/python", "-c", script, *arguments]
    done = subprocess.run(argv, cwd=folder, env=environ, stdin=subprocess.DEVNULL, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return done.stdout


def unstreamed(reply, number):
    """The same reply in one piece, with its reasoning, as mini-swe-agent asks for it."""

    def answer(body):
        step = replace(as_answer(reply), usage={"input": 9, "output": 9, "cache_read": 0, "cache_write": 0})
        if "input" in body:
            whole = responses.events(step, body, number)[1][0]["response"]
        else:
            whole = chat.whole(step, body, number)
            whole["choices"][0]["message"]["reasoning_content"] = step.thinking or None
        return Raw(json.dumps(whole).encode(), "application/json")

    return answer


def sent(request):
    system = [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
    return [
        (role, OWN_WORDS.sub("", text), *rest, message.get("reasoning_content") or message.get("encrypted_content"))
        for message in request.get("messages") or system + request["input"]
        for role, text, *rest in [gist(message)]
    ]


TASK = "Fix {{ this }}.\n"
EACH_IN_A_FORK = """
import json, os, sys
import litellm
from minisweagent.run.mini import app

runs = json.loads(sys.argv[1])
for url, *arguments in runs:
    if os.fork() == 0:
        os.environ["OPENAI_BASE_URL"] = url
        app(arguments)
sys.exit(any([os.wait()[1] for _ in runs]))
"""


def test_the_model_is_sent_the_same_messages_and_their_trajectory_comes_back_whole(tmp_path, workspace):
    """The cases run together, since their program is slow to import, and each case waits for a timeout."""

    def files(case):
        (here := tmp_path / f"{case} here.yaml").write_text(
            f"agent: {{step_limit: 30, mode: yolo, confirm_exit: false}}\n"
            f"model: {{model_class: '{CASES[case][0]}', model_name: openai/gpt-4o}}\n"
            f"environment: {{environment_class: local, cwd: {workspace}, timeout: 3, env: {{BASH_ENV: ''}}}}\n"
        )
        return str(shipped()[case.split()[0]]), str(here)

    def ours(case):
        with Provider(*CASES[case][1]) as provider:
            return Agent(*files(case), {"model": {"base_url": provider.url}}).run(TASK), provider.requests

    real, runs = {}, []
    with ExitStack() as servers:
        for case, (_, replies) in CASES.items():
            real[case] = servers.enter_context(Provider(*map(unstreamed, replies, count(1))))
            first, second = files(case)
            runs.append([real[case].url, "-c", first, "-c", second, "-t", TASK, "-o", f"{case}.json"])
        their_python(EACH_IN_A_FORK, json.dumps(runs), folder=tmp_path)
    with ThreadPoolExecutor(len(CASES)) as threads:
        results = list(threads.map(ours, CASES))

    for case, (run, requests) in zip(CASES, results, strict=True):
        assert len(real[case].requests) == len(CASES[case][1]), case
        assert list(map(sent, requests)) == list(map(sent, real[case].requests)), case
        original = json.loads((output := tmp_path / f"{case}.json").read_text())
        assert run.state.finish.answer == original["info"]["submission"] == "the result\n", case

        back = exported(imported(output).name)
        assert list(map(gist, back["messages"])) == list(map(gist, original["messages"])), case
        assert back["info"] == original["info"], case


def test_every_shipped_file_loads_or_is_refused_by_naming_the_setting():
    refused = {}
    for name, path in shipped().items():
        try:
            load(explicit([path]))
        except InputError as error:
            refused[name] = str(error).partition(" (from")[0]
    assert refused == {"swebench_modal.yaml": "model.model_class"}
    assert shipped().keys() == {case.split()[0] for case in CASES} | refused.keys()


INSPECT = """
import asyncio, json, pathlib, sys
from minisweagent.run.utilities.inspector import TrajectoryInspector

async def main():
    app, pages = TrajectoryInspector([pathlib.Path(sys.argv[1])]), []
    async with app.run_test() as pilot:
        for _ in range(app.n_steps):
            await pilot.pause()
            pages.append(" ".join(str(widget.render()) for widget in app.query("#content Static")))
            await pilot.press("l")
    print(json.dumps(pages))

asyncio.run(main())
"""


def test_an_export_opens_in_their_inspector(tmp_path, workspace):
    replies = Answer("Look.", [Call("bash", {"command": "echo $((6 * 7))"})], thinking="Hmm."), "Oops.", calls()[-1]
    with Provider(*replies) as provider:
        settings = {"agent": {"mode": "yolo"}, "environment": {"cwd": str(workspace)}}
        run = Agent("mini", provider.settings(), settings).run("The task.")
    printed = their_python(INSPECT, saved(tmp_path, exported(run.id)), folder=tmp_path)
    opening, first, last = json.loads(printed.splitlines()[-1])
    assert "The task." in opening
    assert all(text in first for text in ("Look.", "Hmm.", "echo $((6 * 7))", "42", "was discarded"))
    assert "EXIT the result" in last
