"""What is particular to the litellm transport."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from runtime.adapters.network import clients
from tests.models.runs import DIRECT, LITELLM_MESSAGES, LITELLM_RESPONSES
from tests.program import alive, sh, wait_for
from tests.provider import Provider, Raw, Refusal

ON_MESSAGES = "--model-class", "litellm", "-m", LITELLM_MESSAGES["model_name"]


@pytest.mark.slow
def test_the_program_prints_nothing_of_litellms(cli):
    with Provider(sh("true"), Refusal(500), "Done.") as p:
        done = cli("start", "Go.", "-yq", *ON_MESSAGES, "--base-url", p.url)
    assert done.stdout == "Done.\n"
    assert not any(word in done.stderr.lower() for word in ("litellm", "warning", "unclosed"))


def test_ctrl_c_does_not_wait_for_the_import(cli, tmp_path):
    (tmp_path / "slow" / "litellm").mkdir(parents=True)
    (tmp_path / "slow" / "litellm" / "__init__.py").write_text("while True: pass")
    (tmp_path / "slow" / "litellm" / "model_prices_and_context_window_backup.json").write_text("{}")
    env = os.environ | {"PYTHONPATH": str(tmp_path / "slow")}
    with (
        Provider() as p,
        cli.spawn(
            "start", "Go.", "--json", *ON_MESSAGES, "--base-url", p.url, env=env, stdout=subprocess.PIPE
        ) as process,
    ):
        next(line for line in process.stdout if b"model.requested" in line)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert cli.events("run.stopped")[-1]["status"] == "interrupted"


@pytest.mark.anyio
async def test_what_drop_params_drops_is_named_once(runs, caplog):
    kwargs = {"drop_params": True, "reasoning_effort": "low", "temperature": 0}
    with Provider(sh("true"), "Done.") as p:
        await runs(p.settings(model_class="litellm", model_name="openai/gpt-4o", model_kwargs=kwargs))
    assert "reasoning_effort" not in p.requests[0] and p.requests[0]["temperature"] == 0
    assert ["reasoning_effort" in message for message in caplog.messages] == [True]


@pytest.mark.anyio
async def test_geminis_signature_goes_back_on_its_call(runs):
    def gemini(part):
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 9, "candidatesTokenCount": 2, "thoughtsTokenCount": 5, "totalTokenCount": 16}
        return Raw(f"data: {json.dumps({'candidates': [candidate], 'usageMetadata': usage})}\n\n".encode())

    signature = "c2lnbmVk" * 20
    call = {"functionCall": {"name": "bash", "args": {"command": "true"}}, "thoughtSignature": signature}
    with Provider(gemini(call), gemini({"text": "Done."}), strict=False) as p:
        state = await runs(p.settings(model_class="litellm", model_name="gemini/gemini-3-pro-preview"))
    assert (state.status, state.spend.usage.output) == ("done", 14)
    assert [part.get("thoughtSignature") for part in p.requests[1]["contents"][1]["parts"]] == [signature]
    assert repr(runs.replies[0]).count(signature) == 1


@pytest.mark.anyio
async def test_an_address_that_does_not_answer_is_tried_again(runs, monkeypatch):
    monkeypatch.setattr(clients, "CONNECT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        url = f"http://127.0.0.1:{full.getsockname()[1]}/v1"
        state = await runs({"model": {**DIRECT, "base_url": url, "silence_timeout": 3, "max_retries": 1}})
    assert runs.failures == ["transient"] * 2 and state.reason.startswith("Cannot reach")


HOST = """
import gc, os, sys, runtime
before = dict(os.environ), gc.get_freeze_count(), gc.get_threshold(), sys.getswitchinterval()
run = runtime.Agent({"model": {"model_class": "litellm", "model_name": "m", "base_url": sys.argv[1]}}).run("Go.")
assert before == (dict(os.environ), gc.get_freeze_count(), gc.get_threshold(), sys.getswitchinterval())
assert run.state.answer == "Done." and not {"litellm", "httpx"} & sys.modules.keys()
print(open(f"/proc/self/task/{os.getpid()}/children").read(), flush=True)
os._exit(0)  # as in a crash, nothing is cleaned up
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_run_changes_nothing_in_its_host_and_leaves_no_process(workspace):
    (workspace / "litellm.py").write_text("raise SystemExit('A file of the workspace was imported.')")
    with Provider("Done.") as p:
        children = subprocess.check_output([sys.executable, "-P", "-c", HOST, p.url], cwd=workspace).split()
    assert children
    wait_for(lambda: not any(alive(int(pid)) for pid in children))


@pytest.mark.anyio
async def test_litellms_responses_route_stores_nothing_and_returns_reasoning(runs):
    with Provider(sh("true", thinking="Hm."), "Done.") as p:
        assert (await runs(p.settings(**LITELLM_RESPONSES))).status == "done"
    assert p.requests[1]["store"] is False and "encrypted_content" in json.dumps(p.requests[1]["input"])
