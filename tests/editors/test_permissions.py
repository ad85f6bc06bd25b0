import json

import pytest
from acp import RequestError

from tests.editors.editor import logged, opened, statuses
from tests.program import call, script, sh
from tests.waiting import until

pytestmark = pytest.mark.anyio


async def test_once_always_and_reject(workspace, home):
    outputs = sh("touch a"), sh("rm a"), sh("touch b"), sh("touch b"), "Done."
    async with opened(workspace, *script(*outputs)) as editor:
        run = await editor.new()
        editor.answers += "yes", "no", "always"
        assert await editor.say("Go") == "end_turn"
        assert [asked["toolCall"]["title"] for asked in editor.asked()] == ["touch a", "rm a", "touch b"]
        kinds = [option["kind"] for option in editor.asked()[0]["options"] if "auto" not in option["optionId"]]
        assert kinds == ["allow_once", "allow_always", "allow_always", "reject_once"]
        assert [each["status"] for each in editor.calls()] == ["completed", "failed", "completed", "completed"]
    assert sorted(path.name for path in workspace.iterdir()) == ["a", "b"]
    assert [bool(answer.get("grants")) for answer in logged(home, run, "user.answered")[:3]] == [False, False, True]


@pytest.mark.parametrize(("answer", "prompts"), [("edits", 2), ("edits-project", 1)])
async def test_an_edit_offers_edits_mode_for_the_session_or_the_project(workspace, answer, prompts):
    async with opened(
        workspace, *script(*(call("write_file", path=name, content="x") for name in "ab"), "Done.")
    ) as editor:
        editor.answers += answer, answer
        for _ in range(2):
            await editor.new()
            assert await editor.say("Go") == "end_turn"
        assert len(editor.asked()) == prompts and (workspace / "b").exists()


async def test_a_rule_kept_for_the_project_holds_in_the_next_session(workspace):
    async with opened(workspace, *script(sh("touch a"), "Done.")) as editor:
        editor.answers.append("project")
        for _ in range(2):
            await editor.new()
            assert await editor.say("Go") == "end_turn"
        assert len(editor.asked()) == 1


async def test_a_request_shows_all_of_what_will_run_and_what_a_write_replaces(workspace):
    (workspace / "a").write_text("precious\n")
    long = "echo " + "x" * 500 + "\ntouch \u202ehidden"
    outputs = (
        call("write_file", path="a", content="new\n"),
        call("edit_file", path="a", old="p", new="\u202e"),
        sh(long),
    )
    async with opened(workspace, *script(*outputs, "Done.")) as editor:
        await editor.new()
        editor.answers += ["no"] * 3
        await editor.say("Go")
        write, edit, command = (asked["toolCall"]["content"] for asked in editor.asked())
    assert write[0] == {"type": "diff", "path": f"{workspace}/a", "oldText": "precious\n", "newText": "new\n"}
    assert "\\u202e" in edit[1]["content"]["text"]
    assert long.replace("\u202e", "\\u202e") in command[0]["content"]["text"]


async def test_nothing_runs_without_a_yes(workspace):
    async with opened(workspace, *script(sh("touch a"), sh("touch a"), sh("touch a"))) as editor:
        run = await editor.new()
        editor.answers += None, "y", RequestError(-32601, "Method not found")
        assert await editor.say("Go") == "cancelled"
        with pytest.raises(RequestError, match="not offered"):
            await editor.say("Again")
        with pytest.raises(RequestError, match="could not ask"):
            await editor.say("/continue")
        assert await statuses() == {run: "waiting"}
        turn = editor.begin("yes")
        await until(lambda: len(editor.asked()) == 4)
        await editor.agent.cancel(session_id=run)
        assert await turn == "cancelled"
    assert not (workspace / "a").exists()


async def test_a_new_mode_judges_the_waiting_action_again_and_sets_nothing_going(workspace, home):
    async with opened(workspace, "-y", *script(sh("touch a"), "Done.")) as editor:
        run = await editor.new()
        await editor.agent.set_session_mode(session_id=run, mode_id="confirm")
        with pytest.raises(RequestError, match="no mode"):
            await editor.agent.set_session_mode(session_id=run, mode_id="reckless")
        turn = editor.begin("Go")
        await until(editor.asked)
        await editor.agent.set_session_mode(session_id=run, mode_id="edits")
        await until(lambda: len(editor.asked()) == 2)
        await editor.agent.set_session_mode(session_id=run, mode_id="yolo")
        assert await turn == "end_turn" and (workspace / "a").exists()
        await editor.agent.set_session_mode(session_id=run, mode_id="confirm")
        assert logged(home, run)[-1]["type"] == "config.changed"


async def test_a_subagents_questions_reach_the_editor(workspace, home):
    outputs = [sh("touch made"), sh("touch made"), call("ask_user", question="Which name?"), "Made."]
    worker = {"description": "Works.", "model": {"model_class": "deterministic", "outputs": outputs}}
    flags = script(call("delegate", agent="worker", task="Make it"), "Done.")
    async with opened(workspace, "-c", f"agents.worker={json.dumps(worker)}", *flags) as editor:
        await editor.new()
        editor.answers.append("always")
        assert await editor.say("Go") == "end_turn"
        [asked] = editor.asked()
        assert "Subagent worker asks: $ touch made" in asked["toolCall"]["content"][0]["content"]["text"]
        offered = [option["optionId"] for option in asked["options"] if "auto" not in option["optionId"]]
        assert offered == ["yes", "always", "project", "no"]
        assert editor.said() == "Subagent worker asks: Which name?" and (workspace / "made").exists()
        await editor.say("Any")
        [delegate] = editor.calls()
        assert (delegate["status"], delegate["title"]) == ("completed", "delegate worker Make it")


async def test_a_patch_is_a_diff_for_each_file_and_a_checklist_is_the_plan(workspace):
    for name in "ab":
        (workspace / name).write_text("one\ntwo\n")
    patch = "*** Begin Patch\n*** Update File: a\n*** Move to: c\n-two\n+2\n*** Delete File: b\n*** End Patch"
    outputs = call("update_plan", steps=[{"step": "Tidy", "status": "in_progress"}]), call("apply_patch", patch=patch)
    async with opened(workspace, *script(*outputs, "Done.")) as editor:
        await editor.new()
        editor.answers.append("yes")
        await editor.say("Go")
        for shown in editor.asked()[0]["toolCall"], editor.calls()[1]:
            moved, deleted, names, *_ = shown["content"]
            assert (moved["path"], moved["oldText"], moved["newText"]) == (f"{workspace}/c", "one\ntwo\n", "one\n2\n")
            assert (deleted["path"], deleted["newText"]) == (f"{workspace}/b", "")
            assert "a → c\nb (deleted)" in names["content"]["text"]
        assert editor.updates("plan")[0]["entries"] == [
            {"content": "Tidy", "priority": "medium", "status": "in_progress"}
        ]


async def test_a_plan_is_a_permission_that_switches_the_mode(workspace):
    plan = call("propose_plan", plan="1. Write a.")
    async with opened(workspace, *script(plan, plan, call("write_file", path="a", content="x"), "Built.")) as editor:
        await editor.agent.set_session_mode(session_id=await editor.new(), mode_id="plan")
        editor.answers += "no", "edits"
        assert await editor.say("Go") == "end_turn" and (workspace / "a").exists()
        _, asked = editor.asked()
        assert asked["toolCall"]["kind"] == "switch_mode"
        assert asked["toolCall"]["content"][0]["content"]["text"] == "1. Write a."
        assert [update["currentModeId"] for update in editor.updates("current_mode_update")] == ["plan", "edits"]
