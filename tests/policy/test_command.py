"""`runtime policy`, and the policy in a real run."""

import json

from runtime import Agent
from tests.program import call, scripted, sh


def test_it_explains_a_verdict_and_runs_nothing(cli, workspace):
    shown = cli("policy", "ls && touch '\x1b[2Ja'; touch b").stdout
    assert shown.startswith("ask (mode confirm)\n  why: no rule allows `touch '\\x1b[2Ja'`\n  always keeps: ")
    assert list(workspace.iterdir()) == []


def test_it_judges_lines_of_json_for_a_folder_that_is_not_there(cli, tmp_path):
    lines = f"cd {tmp_path}/gone && grep -r a . | head", "git diff", "cat ../a", "rm a"
    given = "\ufeff" + "".join(json.dumps(line) + "\r\n" for line in lines) + "ls\n"
    done = cli("policy", "--json", "--cwd", tmp_path / "gone", "-c", 'policy.deny=["rm *"]', input=given, code=2)
    assert [json.loads(row)["verdict"] for row in done.stdout.splitlines()] == ["allow", "allow", "ask", "deny"]
    assert "Line 5 is not a JSON string" in done.stderr


def test_a_run_sees_the_link_that_its_last_action_made(cli, workspace, tmp_path):
    (tmp_path / "private").write_text("a")
    outputs = sh("ls"), sh("ln -s ../private a"), call("read_file", path="a"), "done"
    Agent(scripted(*outputs, environment={"cwd": str(workspace)}, policy={"allow": ["ln *"]})).run("go")
    assert [event["verdict"]["rule"] for event in cli.events("action.judged")] == [
        "table",
        "allow ln *",
        "mode confirm",
    ]
    assert cli.events("run.stopped")[-1]["status"] == "waiting"
    cli("replay", "last")
