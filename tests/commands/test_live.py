"""A real model does a real task. Set RUNTIME_LIVE_URL to a Chat Completions server on this machine to run it."""

import os

import pytest

from tests.program import wait_for

URL = os.environ.get("RUNTIME_LIVE_URL")
FLAGS = (
    *("-y", "-m", os.environ.get("RUNTIME_LIVE_MODEL", "local"), "--base-url", URL, "--step-limit", 6),
    *("-c", "model.dialect=text", "-c", 'model.model_kwargs={"temperature": 0, "max_tokens": 200}'),
)

pytestmark = [pytest.mark.skipif(not URL, reason="RUNTIME_LIVE_URL is not set"), pytest.mark.timeout(1200)]


def test_it_writes_a_file_is_killed_resumes_and_answers_a_question(cli, workspace):
    (workspace / "animal.txt").write_text("The animal is a wombat.\n")
    with cli.spawn("start", "Create a file named hello.txt that contains the word hello.", *FLAGS) as process:
        wait_for(lambda: cli.events("action.finished") or process.poll() is not None, seconds=600)
        process.kill()
    assert cli.json("list", "--json")[0]["status"] == "crashed"
    cli("resume")
    assert (workspace / "hello.txt").read_text().strip().lower() == "hello"
    assert "wombat" in cli("resume", "last", "Read animal.txt with cat. Which animal does it name?").stdout.lower()
    assert "every decision matches" in cli("replay", "last").stdout
