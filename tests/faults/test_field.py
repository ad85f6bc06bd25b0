"""Faults that have hurt the users of other agents, and that no test of one part would notice."""

import json
import os
import subprocess

import anyio
import pytest
from PIL import Image

import runtime
from runtime import Agent, InputError
from runtime.schemas import events as ev
from runtime.testing.promises import check_log
from tests.program import Program, call, scripted, sh
from tests.provider import Answer, Call, Provider

KEY = "marker0abcdefghijklmnopqrstuvwxyz"


@pytest.fixture
def yolo(workspace):
    return {
        "agent": {"mode": "yolo"},
        "model": {"max_retry_wait": 0.01},
        "environment": {"cwd": str(workspace), "timeout": 10},
        "snapshots": {"enabled": False},
    }


def results(run):
    return [message.text for message in run.history.messages if message.kind == "result"]


def test_git_never_waits_for_the_users_editor(yolo, workspace, monkeypatch):
    for name in "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "EDITOR", "VISUAL":
        monkeypatch.setenv(name, "touch opened; false")
    conflict = """git init -qb main; git config user.name A; git config user.email a@example.com
        save() { echo $1 > f; git add f; git commit -qm $1; }
        save base; git branch side; save ours; git checkout -q side; save theirs; git rebase main; git add f"""
    subprocess.run(conflict, shell=True, cwd=workspace, check=True, capture_output=True)
    run = Agent(yolo, scripted(sh("git rebase --continue && git rebase -i main && echo went on"), "Done.")).run("Go.")
    assert "went on" in results(run)[0]
    assert not (workspace / "opened").exists()


def test_a_projects_env_file_neither_hides_nor_replaces_the_users_key(yolo, workspace, monkeypatch):
    monkeypatch.setenv("RUNTIME_API_KEY", KEY)
    monkeypatch.chdir(workspace)
    (workspace / ".env").write_text("RUNTIME_API_KEY=the-projects\nDATABASE=development\n")
    with Provider(sh('echo "[$DATABASE]"'), "Done.", keys=[KEY]) as provider:
        run = Agent(yolo, provider.settings()).run("Go.")
    assert run.result == "Done." and "[]" in results(run)[0]


def test_a_log_loads_and_replays_without_the_tool_that_it_used(yolo):
    def census() -> dict[str, list[int]]:
        """Count."""
        return {"heads": [1, 2]}

    run = Agent(yolo, scripted(call("census"), "Done."), tools=[census]).run("Go.")
    recording = anyio.run(runtime.load, run.id)
    assert json.loads(results(recording.at(step=1))[0]) == {"heads": [1, 2]}
    check_log(recording.events)


@pytest.mark.anyio
async def test_compactions_store_no_message_or_image_again(yolo, workspace, home):
    Image.effect_noise((64, 64), 50).save(workspace / "shot.png")
    steps = [call("read_file", path="shot.png"), *(f"Reply {n}." for n in range(6))]
    task = "Keep these words. " * 20
    async with Agent(yolo, scripted(*steps), "context.summarize=false").start(task) as run:
        await run.rest()
        for turn in range(5):
            run.send(f"Turn {turn}.")
            await run.rest()
            run.post(ev.CompactionRequested())
            await run.rest()
    program = Program(workspace, home)
    assert len(program.events("context.compacted")) == 5
    log = program.logs()[-1].read_text()
    assert log.count(task) == 1 and "iVBOR" not in log
    assert len([path for path in (home / "blobs").rglob("*") if path.is_file()]) == 1


def test_a_cut_call_does_not_run_though_the_server_says_that_it_is_whole(yolo, workspace):
    cut = Answer(calls=[Call("write_file", '{"path": "a", "content": "half')], finish="tool_calls")
    with Provider(cut, "Done.") as provider:
        assert Agent(yolo, provider.settings()).run("Go.").result == "Done."
    assert not (workspace / "a").exists()
    assert "JSON" in provider.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("reply", [Answer(), Answer(" \n"), Answer(thinking="Hmm.")], ids=["empty", "blank", "thought"])
def test_a_reply_that_says_nothing_is_no_finish(yolo, reply):
    with Provider(then=reply) as provider:
        run = Agent(yolo, provider.settings()).run("Go.")
    assert (run.state.status, run.result, len(provider.requests)) == ("limit", None, 3)
    assert "assistant" not in [message["role"] for message in provider.requests[-1]["messages"]]


def test_masking_leaves_the_rest_of_the_models_call_and_the_log_has_what_was_sent(yolo, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    harmless = "token=3f786850e387550fdab836ed7e6dc881de23001b"
    with Provider(sh(f"echo {KEY} {harmless}"), "Done.") as provider:
        run = Agent(yolo, provider.settings()).run("Go.")
    assert f"echo [masked:SHOP_API_KEY] {harmless}" in json.dumps(provider.requests[-1])
    check_log(anyio.run(runtime.load, run.id).events)


def test_an_old_log_is_never_swept_away(yolo, workspace, home):
    Agent(yolo, scripted("Done.")).run("Old.")
    (old,) = Program(workspace, home).logs()
    for path in old, old.parent:
        os.utime(path, (1e9, 1e9))
    Agent(yolo, scripted("Done.")).run("New.")
    assert Program(workspace, home).logs()[0] == old and len(Program(workspace, home).logs()) == 2


@pytest.mark.parametrize("setting", ["tools.output_limit=0", "environment.timeout=0", "agent.step_limit=-1"])
def test_a_number_that_means_nothing_is_refused(yolo, setting):
    with pytest.raises(InputError, match=setting.partition("=")[0]):
        Agent(yolo, scripted("Done."), setting).run("Go.")


def test_equal_requests_replay_each_with_its_own_reply(yolo):
    with Provider(sh("echo first", fault="cut"), sh("echo second"), "Done.") as provider:
        run = Agent(yolo, provider.settings()).run("Go.")
    assert provider.requests[0] == provider.requests[1]
    recording = anyio.run(runtime.load, run.id)
    check_log(recording.events)
    assert "second" in results(recording.at(step=1))[0]
