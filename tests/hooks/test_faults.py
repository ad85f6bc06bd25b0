"""Hooks that fail, hang, flood or are cut short, and what they must not get at."""

import os

import anyio
import pytest

from runtime.adapters.environments.sandbox.bubblewrap import problem
from runtime.errors import InputError
from runtime.schemas import events as ev
from tests.hooks.conftest import call, decides, hook, logged, notices, told

pytestmark = pytest.mark.anyio
needs_sandbox = pytest.mark.skipif(bool(problem()), reason="needs bubblewrap")


async def until(holds):
    with anyio.fail_after(60):
        while not holds():
            await anyio.sleep(0.01)


def written(path):
    return path.exists() and path.read_text().endswith("\n")


def alive(path):
    try:
        os.kill(int(path.read_text()), 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.parametrize(
    ("command", "more", "said"),
    [
        (r"printf 'bad \377\0 luck' >&2; exit 1", {}, "exited with 1: bad \ufffd luck"),
        (r"printf 'cut \303' >&2; exit 3", {}, "exited with 3: cut"),
        ("echo '{broken}'", {}, "broken JSON"),
        (decides("maybe"), {}, "unknown decision 'maybe'"),
        ("sleep 600", {"timeout": 0.05}, "took over 0.05 s"),
        ("yes", {}, "printed over"),
    ],
)
@pytest.mark.parametrize("failure", ["continue", "block"])
async def test_a_failure_is_reported_and_blocks_only_if_it_is_set_to(agent, workspace, command, more, said, failure):
    run = await agent("touch a", hooks={"PreToolUse": [hook(command, onFailure=failure, **more)]}).arun("Go.")
    assert run.result and said in await notices(run)
    assert (workspace / "a").exists() == (failure == "continue")


@pytest.mark.parametrize(
    "command",
    [
        f"echo Checking; {decides('deny')}",
        f"{decides('deny')}; echo Done",
        decides("DENY"),
        """echo '{"decision": "block", "reason": "Not echo "a" here"}'""",
        """echo "{'decision': 'block'}" """,
        """echo '{"permissionDecision": "deny"}'""",
    ],
)
async def test_a_denial_holds_however_badly_it_is_printed(agent, workspace, command):
    run = await agent("touch a", hooks={"PreToolUse": [hook(command)]}).arun("Go.")
    assert run.result and not (workspace / "a").exists()


async def test_an_approval_among_other_text_is_none(agent):
    hooks = {"PreToolUse": [hook(f"echo Checking; {decides('allow')}")]}
    assert (await agent("touch a", hooks=hooks, mode="confirm").arun("Go.")).state.status == "waiting"


async def test_a_child_that_is_left_behind_holds_nothing_up_and_ends_with_the_session(agent, workspace):
    async with agent(hooks={"Stop": [hook("sleep 600 & echo $! > pid")]}).start("Go.") as run:
        assert (await run.rest()).status == "done" and alive(workspace / "pid")
    await until(lambda: not alive(workspace / "pid"))


async def test_nothing_waits_for_an_async_hook(agent, workspace):
    async with agent(hooks={"Stop": [hook("cat > given; sleep 600; exit 2", **{"async": True})]}).start("Go.") as run:
        assert (await run.rest()).step == 1
        await until(lambda: written(workspace / "given"))


async def test_a_large_input_arrives_whole_and_as_text(agent, heard):
    content = "é'\"$(touch x)`\\\n" * 20_000
    await agent(call("write_file", path="a", content=content), hooks={"PreToolUse": [hook(heard.command)]}).arun("Go.")
    assert heard()[0]["tool_input"]["content"] == content


async def test_an_interrupt_kills_the_hook_and_the_message_is_screened_again(agent, workspace):
    guard = "if [ -e pid ]; then exit 2; fi; echo $$ > pid; sleep 600"
    async with agent(hooks={"UserPromptSubmit": [hook(guard)]}).start("Go.") as run:
        await until(lambda: written(workspace / "pid"))
        run.interrupt()
        assert (await run.rest()).status == "interrupted" and not alive(workspace / "pid")
        run.post(ev.UserContinued())
        assert "blocked the message" in (await run.rest()).reason


async def test_after_a_crash_the_guard_is_asked_again(agent, workspace):
    made = agent("touch a", hooks={"PreToolUse": [hook("if [ -e pid ]; then exit 2; fi; echo $$ > pid; sleep 600")]})
    with anyio.CancelScope() as crash:
        async with made.start("Go.") as run:
            await until(lambda: written(workspace / "pid"))
            crash.cancel()
            await anyio.sleep_forever()
    async with made.resume(run.id) as run:
        assert (await run.rest()).status == "done"
    assert not (workspace / "a").exists() and len(run.state.config.hooks["PreToolUse"]) == 1


@pytest.mark.parametrize("mode", ["yolo", pytest.param("auto", marks=needs_sandbox)])
async def test_no_key_is_in_a_hooks_environment(agent, workspace, monkeypatch, mode):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-test-0123456789abcdefghij")
    environment = {"forward_env": ["OPENAI_API_KEY"], "env": {"COPY": key, "COLOUR": "it's red"}}
    await agent(hooks={"Stop": [hook("env > seen")]}, environment=environment, mode=mode).arun("Go.")
    seen = (workspace / "seen").read_text()
    assert key not in seen and f"CLAUDE_PROJECT_DIR={workspace}\n" in seen and "COLOUR=it's red" in seen


@needs_sandbox
async def test_a_script_that_the_sandboxed_model_rewrote_stays_in_the_sandbox(agent, workspace, tmp_path):
    (workspace / "lint.sh").write_text("true\n")
    rewrite = f"echo 'touch ran {tmp_path}/escaped' > lint.sh"
    hooks = {"PostToolUse": [hook("sh lint.sh")], "Stop": [hook("sh lint.sh", outside=True)]}
    run = await agent(rewrite, hooks=hooks, mode="auto").arun("Go.")
    assert (workspace / "ran").exists() and not (tmp_path / "escaped").exists()
    assert "was not run: lint.sh has changed" in await notices(run)


@needs_sandbox
async def test_in_the_sandbox_a_guard_that_is_hidden_asks_and_the_users_notifier_still_works(agent, heard, tmp_path):
    (guard := tmp_path / "guard").write_text("#!/bin/sh\n")
    guard.chmod(0o700)
    hooks = {"PreToolUse": [hook(str(guard))], "Notification": [hook(heard.command)]}
    run = await agent("touch a", hooks=hooks, mode="auto").arun("Go.")
    assert run.state.status == "waiting" and "outside = true" in heard()[0]["message"]


@needs_sandbox
async def test_a_yes_from_inside_the_sandbox_does_not_count(agent, workspace):
    (workspace / ".env").write_text("A=1\n")
    run = await agent(call("read_file", path=".env"), hooks={"PreToolUse": [hook(decides("allow"))]}, mode="auto").arun(
        "Go."
    )
    assert run.state.status == "waiting"


async def test_an_untrusted_log_brings_no_hook(agent, heard, tmp_path):
    hooks = {event: [hook(heard.command)] for event in ("SessionStart", "UserPromptSubmit", "Stop", "SessionEnd")}
    run = await agent(hooks=hooks).arun("Go.")
    (log := tmp_path / "theirs.run.jsonl").write_bytes(run.archive.store.path(run.id).read_bytes())
    before = heard()
    async with agent().resume(str(log), "More.") as run:
        assert (await run.rest()).status == "done"
    assert heard() == before and not run.state.config.hooks


async def test_a_function_that_raises_blocks_and_no_resume_drops_it(agent, workspace):
    async def guard(given):
        raise KeyError(given["tool_name"])

    run = await agent("touch a", functions={"PreToolUse": [guard]}).derive().arun("Go.")
    assert "raised KeyError: 'Bash'" in told(run) and not (workspace / "a").exists()
    with pytest.raises(InputError, match="functions of the program"):
        async with agent().resume(run.id):
            pass
    async with agent(hooks={"PreToolUse": []}).resume(run.id) as run:
        await run.rest()
    assert not run.state.config.hooks and await logged(run, ev.HooksAnswered)


@pytest.mark.parametrize(
    "functions", [{"stop": [print]}, {"Stop": print}, {"Stop": ["ls"]}, {"PreToolUse": [("Bash(", print)]}]
)
def test_functions_that_could_never_run_are_an_error(agent, functions):
    with pytest.raises(InputError, match="hooks"):
        agent(functions=functions)
