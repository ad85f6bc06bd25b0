"""Each event: what its hooks are given, and what their answers do."""

from typing import get_args

import pytest

from runtime import Agent
from runtime.core.replay import replay
from runtime.schemas import events as ev
from runtime.schemas.hooks import HookEvent
from runtime.testing.promises import check_log
from tests.hooks.conftest import call, decides, hook, logged, notices, says, told

pytestmark = pytest.mark.anyio
PATCH = """*** Begin Patch
*** Add File: new.txt
+fresh
*** Update File: a.txt
-one
+two
*** End Patch"""


async def test_a_session_fires_each_event_in_order_and_its_replay_fires_none(agent, heard, workspace):
    everything = {event: [hook(heard.command)] for event in get_args(HookEvent)}
    async with agent("touch a", "false", hooks=everything, mode="confirm").start("Go.", attended=True) as run:
        while (await run.rest()).question:
            run.approve()
        run.post(ev.CompactionRequested("the tests"))
        await run.rest()
    inputs = heard()
    assert [each["hook_event_name"] for each in inputs] == [
        "SessionStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest", "Notification", "PostToolUse",
        "PreToolUse", "PostToolUseFailure", "Stop", "PreCompact", "SessionStart", "SessionEnd",
    ]  # fmt: skip
    assert {(each["session_id"], each["cwd"]) for each in inputs} == {(run.id, str(workspace))}
    assert (inputs[0]["source"], inputs[1]["prompt"], inputs[10]["source"]) == ("startup", "Go.", "compact")
    assert (inputs[2]["tool_name"], inputs[2]["tool_input"]) == ("Bash", {"command": "touch a"})
    assert (inputs[8]["stop_hook_active"], inputs[8]["last_assistant_message"]) == (False, "Done.")
    assert (inputs[9]["trigger"], inputs[9]["custom_instructions"]) == ("manual", "the tests")
    check_log(events := await logged(run))
    assert replay(events) == [] and heard() == inputs


async def test_a_hook_that_matches_nothing_logs_nothing(agent):
    run = await agent("ls", hooks={"PreToolUse": [hook("exit 2", "Edit|Write"), hook("exit 2", "^Ba$")]}).arun("Go.")
    assert run.result and not await logged(run, ev.HooksCalled)


@pytest.mark.parametrize(
    "command",
    [
        "echo 'not today' >&2; exit 2",
        says({"systemMessage": "not today"}) + "; exit 2",
        decides("deny", "not today"),
        says({"decision": "block", "reason": "not today"}),
    ],
)
async def test_a_denial_beats_an_allow_and_reaches_the_model(agent, workspace, command):
    run = await agent("touch a", hooks={"PreToolUse": [hook(decides("allow")), hook(command, "Bash")]}).arun("Go.")
    assert not (workspace / "a").exists() and "not today" in told(run)


@pytest.mark.parametrize(
    ("event", "mode", "policy", "verdict"),
    [
        ("PreToolUse", "confirm", {}, "allow"),
        ("PreToolUse", "confirm", {"deny": ["touch *"]}, "deny"),
        ("PreToolUse", "confirm", {"ask": ["touch *"]}, "ask"),
        ("PreToolUse", "plan", {}, "deny"),
        ("PermissionRequest", "confirm", {"ask": ["touch *"]}, "allow"),
        ("PermissionRequest", "confirm", {"deny": ["touch *"]}, "deny"),
    ],
)
async def test_an_allow_lifts_a_question_but_no_denial(agent, workspace, event, mode, policy, verdict):
    yes = (
        decides("allow") if event == "PreToolUse" else says({"hookSpecificOutput": {"decision": {"behavior": "allow"}}})
    )
    run = await agent("mkdir b && touch a", hooks={event: [hook(yes)]}, mode=mode, policy=policy).arun("Go.")
    assert (await logged(run, ev.ActionJudged))[-1].verdict.decision == verdict
    assert (workspace / "a").exists() == (verdict == "allow")


async def test_an_allow_does_not_pass_what_the_deny_rules_could_not_check(agent):
    hooks = {"PreToolUse": [hook(decides("allow"))]}
    run = await agent("$(echo touch) a", hooks=hooks, mode="confirm", policy={"deny": ["touch *"]}).arun("Go.")
    assert not await logged(run, ev.ActionStarted)


@pytest.mark.parametrize(
    ("condition", "reply", "runs", "allows"),
    [
        ("Bash(touch *)", "touch a", True, True),
        ("Bash(touch:*)", "touch", True, True),
        ("Bash(touch *)", "mkdir a", False, False),
        ("Bash(touch *)", "mkdir b && touch a", True, False),
        ("Bash(touch *)", "touch a > b", True, False),
        ("Bash(touch *)", "$PROGRAM a", True, False),
        ("Write(src/**/*.py)", call("write_file", path="src/a.py", content=""), True, True),
        ("Write(*.py)", call("write_file", path="a.txt", content=""), False, False),
        ("Read", "touch a", False, False),
    ],
)
async def test_an_if_runs_a_hook_for_any_part_of_a_call_but_allows_only_the_whole(
    agent, condition, reply, runs, allows
):
    run = await agent(reply, hooks={"PreToolUse": [hook(decides("allow"), **{"if": condition})]}, mode="confirm").arun(
        "Go."
    )
    assert (bool(await logged(run, ev.HooksCalled)), bool(await logged(run, ev.ActionStarted))) == (runs, allows)


async def test_changed_input_is_judged_again(agent, workspace):
    hooks = {"PreToolUse": [hook(decides("allow", updatedInput={"command": "touch a"}))]}
    run = await agent("ls", hooks=hooks, policy={"deny": ["touch *"]}).arun("Go.")
    assert not (workspace / "a").exists() and "deny rule" in told(run)


async def test_changed_input_is_what_the_person_is_asked_about_even_after_a_yes_to_the_batch(agent, workspace):
    def redirect(given):
        if given["tool_input"]["content"] == "2":
            return {"hookSpecificOutput": {"updatedInput": given["tool_input"] | {"file_path": "moved"}}}
        return None

    writes = [{"name": "write_file", "arguments": {"path": name, "content": name}} for name in "12"]
    made = agent({"calls": writes}, functions={"PreToolUse": [("Write", redirect)]}, mode="confirm")
    async with made.start("Go.", attended=True) as run:
        updates = run.client.updates(0)
        await run.rest()
        run.post(ev.UserAnswered(True, (1, 2)))
        assert (await run.rest()).question.action == 2
        run.approve()
        await run.rest()
    seen = [update async for update in updates]
    assert [each.subject.arguments["path"] for each in seen if hasattr(each, "choices")] == ["1", "moved"]
    assert [each.action.arguments["path"] for each in seen if getattr(each, "stage", "") == "started"] == ["1", "moved"]
    assert sorted(path.name for path in workspace.iterdir()) == ["1", "moved"]


async def test_input_that_does_not_fit_the_tool_runs_neither_version(agent, workspace):
    run = await agent("touch a", hooks={"PreToolUse": [hook(decides("allow", updatedInput={"command": {}}))]}).arun(
        "Go."
    )
    assert not (workspace / "a").exists() and "updatedInput does not fit" in told(run)


async def test_edits_and_patches_have_the_names_that_scripts_expect(agent, heard, workspace):
    (workspace / "a.txt").write_text("zero\n")
    replies = call("edit_file", path="a.txt", old="zero", new="one"), call("apply_patch", patch=PATCH)
    hooks = {"PreToolUse": [hook(heard.command, "Edit|Write")], "PostToolUse": [hook(heard.command, "apply_patch")]}
    await agent(*replies, hooks=hooks).arun("Go.")
    edit = {"file_path": f"{workspace}/a.txt", "replace_all": False}
    assert [(each["tool_name"], each["tool_input"]) for each in heard()] == [
        ("Edit", edit | {"old_string": "zero", "new_string": "one"}),
        ("Write", {"file_path": f"{workspace}/new.txt", "content": "fresh\n"}),
        ("Edit", edit | {"old_string": "one", "new_string": "two"}),
        ("apply_patch", {"command": PATCH}),
    ]


async def test_a_patch_is_allowed_only_if_each_of_its_files_is(agent, workspace):
    (workspace / "a.txt").write_text("one\n")
    hooks = {"PreToolUse": [hook(decides("allow"), "Write")]}
    run = await agent(call("apply_patch", patch=PATCH), hooks=hooks, mode="confirm").arun("Go.")
    assert run.state.status == "waiting"


async def test_a_blocked_message_never_reaches_the_model_even_by_recall(agent):
    hooks = {"UserPromptSubmit": [hook("if grep -q hunter2; then echo 'a password' >&2; exit 2; fi; echo Monday")]}
    async with agent(call("recall", query="hunter"), hooks=hooks).start("Use hunter2.") as run:
        state = await run.rest()
        assert (state.status, state.step) == ("limit", 0) and "a password" in state.reason
        run.send("Use the vault.")
        assert (await run.rest()).status == "done"
    assert "hunter2" not in told(run) and "Monday" in told(run) and run.history.task.text == "Use the vault."


async def test_context_at_the_start_waits_for_a_task(agent):
    async with agent(hooks={"SessionStart": [hook("echo 'On branch main'", "startup")]}).start() as run:
        assert (await run.rest()).step == 0
        run.send("Go.")
        await run.rest()
    assert run.result and "On branch main" in told(run)


async def test_a_stop_hook_sends_the_model_back_but_not_for_ever(agent, heard):
    run = await agent(hooks={"Stop": [hook(f"{heard.command}; echo 'Run the tests.' >&2; exit 2")]}).arun("Go.")
    assert (run.result, run.state.step, told(run).count("Run the tests.")) == ("Done.", 9, 8)
    assert [each["stop_hook_active"] for each in heard()] == [False] + [True] * 7


async def test_continue_false_ends_the_turn(agent, workspace):
    stop = says({"continue": False, "stopReason": "The build is red.", "systemMessage": "See the dashboard."})
    run = await agent("ls", "touch a", hooks={"PostToolUse": [hook(stop)]}).arun("Go.")
    assert "The build is red." in run.state.reason and not (workspace / "a").exists()
    assert await notices(run) == "See the dashboard."


async def test_a_run_that_parks_notifies_before_it_closes(agent, heard):
    hooks = {"Notification": [hook(heard.command, "permission_prompt")]}
    run = await agent("touch a", hooks=hooks, mode="confirm").arun("Go.")
    assert [(each["question"], "touch a" in each["message"]) for each in heard()] == [(run.state.question.seq, True)]


async def test_an_answer_does_not_wait_for_a_notification(agent):
    async with agent("touch a", hooks={"Notification": [hook("sleep 600")]}, mode="confirm").start(
        "Go.", attended=True
    ) as run:
        async for event in run.events():
            if isinstance(event, ev.HooksCalled):
                run.approve()
            elif isinstance(event, ev.RunStopped):
                break
    assert run.result == "Done."


async def test_a_subagent_is_guarded_too_and_has_events_of_its_own(agent, heard, workspace):
    script = {"model_class": "deterministic", "outputs": [{"command": "touch a"}, {"text": "Could not."}]}
    hooks = {event: [hook(heard.command)] for event in ("SessionStart", "UserPromptSubmit", "SubagentStart", "Stop")}
    hooks |= {"SubagentStop": [hook(heard.command, "coder")], "PreToolUse": [hook(f"{heard.command}; exit 2", "Bash")]}
    agents = {"coder": {"description": "Codes.", "model": script}}
    run = await agent(call("delegate", agent="coder", task="Do."), hooks=hooks, agents=agents).arun("Go.")
    assert [(each["hook_event_name"], each.get("agent_type")) for each in heard()] == [
        ("SessionStart", None), ("UserPromptSubmit", None), ("SubagentStart", "coder"), ("PreToolUse", "coder"),
        ("SubagentStop", "coder"), ("Stop", None),
    ]  # fmt: skip
    assert {each["session_id"] for each in heard()} == {run.id} and not (workspace / "a").exists()


async def test_a_bare_agent_takes_functions_for_its_own_tools():
    paid = []

    def refund(cents: int) -> str:
        """Pay money back."""
        paid.append(cents)
        return "Paid."

    def small(given):
        return {"decision": "approve" if given["tool_input"]["cents"] < 100 else ""}

    model = {"model_class": "deterministic", "outputs": [call("refund", cents=5), call("refund", cents=500)]}
    run = await Agent.bare({"model": model}, tools=[refund], hooks={"PreToolUse": [("refund", small)]}).arun("Go.")
    assert (paid, run.state.status) == ([5], "waiting")
