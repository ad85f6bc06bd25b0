"""Approvals, modes, limits and finishing, through a real terminal."""

import json
import tomllib

from runtime.adapters import folders
from tests.policy.scratch import needs_bubblewrap
from tests.program import call, script, sh

CTRL_C, CTRL_D = "\x03", "\x04"
SHIFT_TAB, UP, DOWN, CTRL_O = "\x1b[Z", "\x1b[A", "\x1b[B", "\x0f"
SUBMIT = "-c", "agent.submit_marker=DONE"


def made(workspace):
    return sorted(path.name for path in workspace.iterdir())


def test_only_a_yes_approves(terminal, cli, sent, workspace):
    edit = call("edit_file", path="a", old="", new="new text")
    outputs = [*(sh(f"touch {name}") for name in "abcd"), sh("ls"), edit, "Done."]
    window = terminal("start", "task", "--exit-immediately", *script(*outputs))
    window.see("Why it asks: no rule allows `touch a`")
    window.answer("┃ $ touch a", "")
    window.see("Enter alone approves nothing")
    window.answer("┃ $ touch a", "/h")
    window.see("The mode is confirm.")
    window.answer("┃ $ touch a", "/c")
    window.see("Already in confirm mode.")
    window.answer("┃ $ touch a", "!touch mine")
    window.see("● ! touch mine")
    assert made(workspace) == ["mine"]
    window.answer("┃ $ touch a", "YeS")
    window.answer("┃ $ touch b", "n")
    window.answer("┃ $ touch c", "yes, but call it e")
    window.answer("┃ $ touch d", "y")
    window.answer("┃   + new text", "no")
    assert window.code() == 0
    assert made(workspace) == ["a", "d", "mine"]
    assert len(cli.events("user.asked")) == 5, "ls needs no approval"
    assert sent().count("yes, but call it e") == 1


@needs_bubblewrap
def test_a_prompt_offers_the_modes_that_ask_less_and_can_keep_one(terminal, cli, workspace):
    writes = (call("write_file", path=name, content="x") for name in "bc")
    outputs = sh("touch a"), *writes, sh("touch d"), sh("touch e"), "Done."
    window = terminal("start", "task", "--exit-immediately", *script(*outputs))
    window.answer("┃ $ touch a", "e")
    window.see("The edits mode is not offered here")
    window.answer("┃ $ touch a", "y")
    window.answer("switch to edits mode", "e")
    window.see("┃ $ touch d")
    assert not folders.user_config().exists()
    window.answer("┃ $ touch d", "sp")
    assert window.code() == 0
    assert made(workspace) == [*"abcde"] and len(cli.events("user.asked")) == 3
    assert tomllib.loads(folders.user_config().read_text())["projects"] == {str(workspace): {"agent": {"mode": "auto"}}}


def test_type_ahead_never_approves_and_the_draft_is_kept(terminal, cli, workspace):
    wait = sh("until [ -e go ]; do sleep 0.05; done")
    window = terminal("start", "task", *script(wait, sh("touch a"), sh("touch b"), "Done."), hasty=False)
    window.answer("┃ $ until", "y")
    window.see("Running")
    window.enter("y")
    window.press("y")
    window.until(lambda: window.prompt == "> y" and "queued: y" in window.text)
    (workspace / "go").touch()
    window.answer("┃ $ touch a", "")
    window.see("Enter alone approves nothing")
    assert made(workspace) == ["go"]
    window.press("y\ry\r")
    window.see("┃ $ touch b")
    assert made(workspace) == ["a", "go"]
    window.press(CTRL_C)
    window.until(lambda: window.prompt == "> y" and "Interrupted." in window.text)
    assert made(workspace) == ["a", "go"]


def test_always_holds_for_the_run_or_the_project_and_one_answer_can_cover_a_batch(terminal, cli, workspace):
    folders.user_config().parent.mkdir()
    folders.user_config().write_text("# mine\n")
    batch = {"calls": [{"name": "bash", "arguments": {"command": f"mkdir {name}"}} for name in "xyz"]}
    window = terminal("start", *script(sh("touch a"), sh("touch b"), sh("touch a"), batch, "Done."))
    window.see("What should be done?")
    window.enter("task")
    window.answer("always allow `touch a` in this run", "a")
    window.answer("always allow `touch b` in this run", "p")
    window.see("┃ $ mkdir y\n┃ $ mkdir z\n┃\n┃ $ mkdir x\n")
    window.answer("allow the batch of 3", "b")
    window.see("Done.")
    assert made(workspace) == ["a", "b", "x", "y", "z"]
    assert [event["kind"] for event in cli.events("user.asked")].count("approval") == 3
    saved = folders.user_config().read_text()
    assert saved.startswith("# mine\n")
    assert tomllib.loads(saved) == {"projects": {str(workspace): {"policy": {"grants": ["touch b"]}}}}
    window.enter("/tools")
    window.see("execute  touch a, touch b")

    window.enter("/new")
    window.see("What should be done?")
    window.enter("again")
    window.answer("┃ $ touch a", "y")
    window.see("● $ touch b", 2)
    window.see("┃ $ touch a")
    window.press(CTRL_D)
    assert window.code() == 4
    assert "--approve" in window.text and len(cli.logs()) == 2


def test_a_long_command_is_shown_whole_and_cannot_redraw_the_prompt(terminal, workspace):
    command = "rm -f precious\n" + "\n" * 40 + "\x1b[2J\x1b[H\r[bold]echo harmless"
    window = terminal("start", "task", *script(sh(command)))
    window.see("more rows. Ctrl-O shows all.")
    assert "┃ $ rm -f precious" in window.text
    assert r"┃   \x1b[2J\x1b[H\r[bold]echo harmless" in window.text
    assert b"\x1b[2J" not in window.raw


def test_modes_switch_at_a_confirmation(terminal, cli, sent, workspace):
    window = terminal("start", "task", "--exit-immediately", *script(*(sh(f"touch {n}") for n in "abc"), "Done."))
    window.answer("┃ $ touch a", "/u")
    window.see("$ A command.")
    window.enter("echo mine-$((6 * 7))")
    window.see("│ mine-42")
    window.enter("/h")
    window.see("The mode is human.")
    assert len(cli.events("model.requested")) == 1
    window.enter("/c")
    window.answer("┃ $ touch b", "/y")
    assert window.code() == 0
    assert made(workspace) == ["b", "c"]
    assert "mine-42" in sent()


def test_a_finish_is_accepted_or_followed_by_a_task_or_by_the_person(terminal, cli):
    window = terminal("start", "task", "-y", *SUBMIT, *script(sh("echo DONE; echo one"), sh("echo DONE; echo two")))
    window.answer("wants to finish", "/h")
    window.see("The mode is yolo.")
    window.answer("wants to finish", "next task")
    window.see("│ two")
    window.answer("wants to finish", "/u")
    window.see("$ A command.")
    window.enter("echo DONE; echo three")
    window.answer("wants to finish", "")
    assert window.code() == 0
    assert cli("resume").stdout == "three\n"
    assert len(cli.events("model.requested")) == 2


def test_a_limit_asks_for_a_new_one_until_it_gets_one(terminal, cli):
    outputs = [sh(f"echo {n}", cost=1) for n in range(9)]
    window = terminal("start", "task", "--step-limit", 1, "-l", 3, *script(*outputs))
    for times, typo in enumerate(["ten", "1", "-4", "2.5"], 1):
        window.answer("┃ The step limit of 1", typo)
        window.see("Type a whole number above 1", times)
    window.answer("┃ The step limit of 1", "2")
    window.answer("┃ The step limit of 2", "0")
    window.answer("┃ The cost limit of $3", "nan")
    window.see("Type a number above 3")
    window.answer("┃ The cost limit of $3", "$4.5")
    window.answer("┃ The cost limit of $4.5", "n")
    assert window.code() == 3
    assert len(cli.events("model.requested")) == 5
    assert "--cost-limit" in window.text


def test_an_exit_policy_that_asks_can_be_told_to_go_on(terminal, cli, workspace):
    (workspace / "wary.py").write_text(
        "from runtime.core.policies.exit import Ruling\n"
        "def exit(progress): return Ruling('ask' if progress.steps else 'continue', f'After {progress.steps}?')"
    )
    flags = "-c", "policy.exit=wary:exit", *script(*(sh(f"echo {n}") for n in range(4)))
    window = terminal("start", "task", *flags, PYTHONPATH=str(workspace))
    window.answer("After 1?\n┃   y     go on", "y")
    window.answer("After 2?", "be brief")
    window.answer("After 3?", "n")
    assert window.code() == 3
    assert [event["text"] for event in cli.events("user.message")] == ["task", "be brief"]


def test_the_time_limit_never_asks(terminal, cli):
    window = terminal("start", "task", "-y", "--time-limit", 0.1, *script(sh("sleep 0.2"), "Done."))
    assert window.code() == 3
    assert "The time limit" in window.text and not cli.events("user.asked")


def test_the_model_can_ask_the_person(terminal, cli):
    window = terminal("start", "task", "--exit-immediately", *script(call("ask_user", question="Which port?"), "OK."))
    window.answer("┃ Which port?", "port 8123")
    assert window.code() == 0
    assert "port 8123" in cli.events("action.finished")[0]["outcome"]["output"]


def test_a_change_to_a_file_is_approved_as_a_diff_of_what_it_holds(terminal, workspace):
    text = "".join(f"line {number}\n" for number in range(1, 100))
    (workspace / "a").write_bytes(text.replace("\n", "\r\n").encode())
    (workspace / ".env").write_text("PIN=4711\n")
    outputs = [
        call("write_file", path="a", content=text.replace("line 50\n", "fifty\n")),
        call("edit_file", path="a", old="70", new="seventy"),
        call("write_file", path=".env", content="PIN=\n"),
        call("write_file", path="new", content="all of it\n"),
    ]
    window = terminal("start", "task", "--exit-immediately", *script(*outputs, "Done."))
    window.answer("┃     49   line 49\n┃     50 - line 50\n┃     50 + fifty\n", "n")
    window.answer("┃     70 - line 70\n┃     70 + line seventy\n", "n")
    window.answer("┃   + PIN=", "n")
    window.answer("┃   + all of it", "n")
    assert window.code() == 0
    assert b"line 20" not in window.raw and b"4711" not in window.raw


def test_a_patch_is_approved_as_a_diff_and_the_checklist_stays_in_view(terminal, workspace):
    (workspace / "a").write_text("one\ntwo\n")
    patch = "*** Begin Patch\n*** Update File: a\n*** Move to: b\n-two\n+2\n*** Add File: c\n+new\n*** End Patch"
    steps = [{"step": "Patch", "status": "completed"}, {"step": "Wait", "status": "in_progress"}]
    outputs = call("apply_patch", patch=patch), call("update_plan", steps=steps), sh("sleep 60")
    window = terminal("start", "task", *script(*outputs), "-c", 'policy.allow=["sleep *"]')
    window.answer("a → b\n┃      1   one\n┃      2 - two\n┃      2 + 2\n┃        c (new)\n┃      1 + new\n", "y")
    window.see("● apply_patch a, b, c  +2 -1\n       a → b\n")
    window.see("1 of 2 done\n  ✔ Patch\n  ▸ Wait\n")
    window.see("Ctrl-C stops it\n  ▸ Wait\n")


def test_a_subagents_action_is_approved_like_any_other(terminal, workspace):
    helper = {"description": "Helps.", "model": {"outputs": [sh("touch a"), sh("touch a"), "I made it."]}}
    outputs = script(call("delegate", agent="coder", task="Make a."), "Done.")
    window = terminal("start", "task", "--exit-immediately", *outputs, "-c", f"agents.coder={json.dumps(helper)}")
    window.see("┃ Subagent coder asks:\n┃ $ touch a\n┃ Why it asks: no rule allows")
    window.answer("always allow `touch a`", "a")
    assert window.code() == 0 and made(workspace) == ["a"]
    assert "delegate coder Make a.\n  │ I made it." in window.text


def test_shift_tab_plans_and_the_plan_can_be_edited_and_built(terminal, sent, workspace):
    outputs = call("propose_plan", plan="1. Write a."), call("write_file", path="b", content="x"), "Built."
    window = terminal("start", "-y", *script(*outputs), VISUAL="sed -i s/a[.]/b./")
    window.see("/help for commands")
    window.enter(SHIFT_TAB + "Task.")
    window.answer("┃ 1. Write a.", "v")
    window.answer("┃ 1. Write b.", "e")
    window.see("Built.")
    assert made(workspace) == ["b"] and "replaces yours:\\n1. Write b." in sent()


def test_a_number_or_the_arrows_choose_and_a_sentence_that_starts_with_one_does_not(terminal, cli, sent, workspace):
    window = terminal("start", "task", "--exit-immediately", *script(*(sh(f"touch {n}") for n in "abcde"), "Done."))
    window.see("┃ $ touch a")
    window.press("1")
    window.see("┃ $ touch b")
    window.enter("2 files are enough")
    window.see("┃ $ touch c")
    window.enter(UP)
    window.see("┃ $ touch d")
    window.press(DOWN)
    window.see("❯ 1 y  allow")
    window.press("\r")
    window.answer("┃ $ touch e", "")
    window.see("Enter alone approves nothing")
    window.enter("n")
    assert window.code() == 0
    assert made(workspace) == ["a", "d"] and "2 files are enough" in sent()
    assert not any(answer.get("grants") for answer in cli.events("user.answered"))


def test_keys_from_before_a_question_choose_nothing_and_shift_tab_never_answers(terminal, cli, workspace):
    outputs = sh("until [ -e go ]; do sleep 0.05; done"), call("write_file", path="a", content="x"), "Done."
    window = terminal("start", "task", *script(*outputs))
    window.answer("┃ $ until", "y")
    window.see("Running")
    window.press(DOWN + "1")
    window.until(lambda: window.prompt == "> 1")
    (workspace / "go").touch()
    window.see("┃ ● write_file")
    window.enter(SHIFT_TAB)
    window.see("The mode stays as it is")
    window.see("Enter alone approves nothing")
    assert made(workspace) == ["go"] and not cli.events("config.changed")


def test_a_batch_that_is_not_all_on_screen_is_shown_in_the_pager_first(terminal, workspace, tmp_path):
    writes = [{"name": "write_file", "arguments": {"path": n, "content": f"in {n} \x1b]2;x\a\n"}} for n in "abcde"]
    paged = tmp_path / "paged"
    window = terminal("start", "task", "--exit-immediately", *script({"calls": writes}, "Done."), PAGER=f"cat >{paged}")
    window.see('┃ ● write_file e\n┃\n┃ ● write_file path="a"\n┃   + in a')
    window.enter("b")
    window.see("Choose it again")
    assert "in b" not in window.text and not made(workspace)
    assert r"in e \x1b]2;x\x07" in paged.read_text() and "\x1b]" not in paged.read_text()
    paged.unlink()
    window.press(CTRL_O)
    window.until(lambda: paged.exists() and paged.read_text())
    window.answer("Allow this?", "b")
    assert window.code() == 0 and made(workspace) == [*"abcde"]


def test_the_models_choices_are_picked_by_key_or_arrows_and_any_other_answer_is_typed(terminal, cli):
    colours, sizes = ["red", "!touch pwned", "[b]blue\x1b[2J"], ["3", "5", "10"]
    asks = [
        call("ask_user", question=f"Question {number}?", choices=choices)
        for number, choices in enumerate([colours, colours, colours, sizes, sizes, sizes])
    ]
    window = terminal("start", "task", "--exit-immediately", *script(*asks, "OK."))
    window.see("┃   3  [b]blue\\x1b[2J")
    window.press("1")
    window.see("┃ Question 1?")
    window.press("\x1b[B\x1b[B\r")
    window.answer("┃ Question 2?", "2 of each")
    window.answer("┃   c  10", "3")
    window.answer("┃ Question 4?", "c")
    window.see("┃ Question 5?")
    window.press("\x1b[B\r")
    assert window.code() == 0
    answers = [event["outcome"]["output"] for event in cli.events("action.finished")]
    assert answers == ["red", "!touch pwned", "2 of each", "3", "10", "3"]


def test_a_key_typed_ahead_picks_none_of_the_models_choices(terminal, cli, workspace):
    wait, ask = sh("until [ -e go ]; do sleep 0.05; done"), call("ask_user", question="Which?", choices=["a", "b"])
    window = terminal("start", "task", "-y", "--exit-immediately", *script(wait, ask, "OK."))
    window.see("until [")
    window.press("1")
    window.see("> 1")
    (workspace / "go").touch()
    window.answer("┃ Which?", "2")
    assert window.code() == 0
    assert [event["text"] for event in cli.events("user.answered")] == ["b"]
