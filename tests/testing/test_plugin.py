"""Recorded runs as pytest tests."""

import json
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest

from runtime import Agent, Ruling
from runtime.adapters.logs.files import Reader
from runtime.testing.regression import RecordedRun
from tests.program import call, scripted, sh
from tests.provider import Provider
from tests.testing import shop
from tests.testing.shop import Ledger, desk, record
from tests.travel.ground import play, put, runtime

RELEASED = Path(__file__).with_name("released")
CONFTEST = """
import pytest
from tests.testing import shop

@pytest.fixture
def runtime_agent():
    return shop.desk({})

@pytest.fixture
def runtime_deps():
    return shop.Ledger()
"""


def exported(run, folder):
    runtime("export", run, "--format", "log", "-o", folder / "a.run.jsonl")
    return folder / "a.run.jsonl"


def check(log, agent=None, tools="recorded", deps=None, **how):
    return RecordedRun(log, log.parent, log.parent, agent, tools, deps).check(**how)


def test_pytest_gives_each_log_the_fixtures_and_a_failure_reads_like_an_assertion(workspace):
    def pytest_(*arguments):
        plugins = "-p", "no:hypothesispytest", "-p", "no:anyio", "-o", f"pythonpath={Path(__file__).parents[2]}"
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", *plugins, *arguments], cwd=workspace, capture_output=True, text=True
        )
        return done.returncode, done.stdout

    for name, change in ("same", ""), ("changed", "instructions='Be curt.'"), ("none", None):
        (workspace / name).mkdir()
        exported(record(desk(), Ledger()), workspace / name)
        if change is not None:
            (workspace / name / "conftest.py").write_text(CONFTEST.format(change))
    code, said = pytest_("--import-mode=importlib", "-o", "runtime_tools=live")
    assert code == 1 and "1 failed, 2 passed" in said and "Traceback" not in said
    assert "step 1, system prompt" in said and "-Be kind.\n  +Be curt." in said
    assert "runtime inspect changed/a.run.jsonl --at 4" in said
    assert "none/a.run.jsonl: Only a runtime_agent fixture can test what a program gave it: refund" in said


@pytest.mark.parametrize("logged_as", ["__main__", "not_on_the_path"])
def test_a_programs_run_is_exported_without_its_policies(workspace, monkeypatch, logged_as):
    def confirm(case):
        return shop.confirm(case)

    def exit(progress):
        return Ruling("retry", "Look again.") if progress.finish and progress.steps < 4 else Ruling("continue")

    module = types.ModuleType(logged_as)
    for policy in confirm, exit:
        policy.__module__, policy.__qualname__ = logged_as, policy.__name__
        setattr(module, policy.__name__, policy)
    agent = desk(confirm=confirm, exit=exit, replies=[*shop.REPLIES, shop.REPLIES[2]])
    with monkeypatch.context() as loaded:
        loaded.setitem(sys.modules, logged_as, module)
        run = record(agent, Ledger(), task=f"Refund it, says {Path.home()}/mail.")
    log = exported(run, workspace)
    assert check(log, agent) == "" and f"{Path.home()}/mail" not in log.read_text()
    assert "step 3" in check(log, desk(confirm=confirm))


TOML = """
[agent]
instance_template = "Please: {{ task }}"
[model]
model_name = "small"
input_price = 1
model_kwargs = { temperature = 0 }
[policy]
deny = ["rm *"]
confirm = "tests.testing.test_plugin:careful"
[tools]
custom = ["tests.testing.test_plugin:greet"]
output_limit = 9000
"""


def greet(name: str) -> str:
    """Greets."""
    return f"Hello, {name}."


def careful(case):
    return shop.Verdict("deny" if "touch" in str(case.action) else "allow", "careful")


@pytest.fixture
def suite(workspace):
    (workspace / "runtime.toml").write_text(TOML)
    replies = scripted(
        sh("rm a"), sh("touch a"), call("greet", name="Ann"), "Done.", environment={"cwd": str(workspace)}
    )
    return exported(Agent(workspace / "runtime.toml", replies, "agent.mode=yolo").run("Go.").id, workspace)


def test_each_line_of_runtime_toml_that_is_deleted_counts_as_a_change(suite):
    assert check(suite) == ""
    unnoticed = []
    for line in filter(lambda line: " = " in line, TOML.splitlines()):
        suite.with_name("runtime.toml").write_text(TOML.replace(line, ""))
        if "does not replay" not in check(suite):
            unnoticed.append(line)
    assert unnoticed == ["input_price = 1"]


def test_accepted_differences_must_stay_as_they_are_and_hide_no_other(suite):
    toml, accepted = suite.with_name("runtime.toml"), suite.with_name("a.run.accepted.json")
    toml.write_text(changed := TOML.replace("Please", "Now"))
    assert check(suite, accept=True) == "" and check(suite) == ""
    assert [each["what"] for each in json.loads(accepted.read_text())] == ["messages"]
    toml.write_text(changed.replace('"rm *"', '"rm *", "greet"'))
    assert "step 3, verdict of greet(name='Ann')" in check(suite)
    toml.write_text(TOML.replace("Please", "Later"))
    assert "+Later: Go." in check(suite)
    toml.write_text(TOML)
    assert "No longer so" in check(suite)
    accepted.write_text("[1]")
    assert "Write it again with --accept-runs" in check(suite)
    assert check(suite, accept=True) == "" and not accepted.exists()


@pytest.fixture
def released(workspace, monkeypatch):
    """A suite that the first release recorded."""
    shutil.copytree(RELEASED, workspace, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(workspace)
    yield (workspace / "suite.jsonl").rename(workspace / "a.run.jsonl")
    sys.modules.pop("shop", None)


def test_a_suite_of_the_first_release_passes_and_notices_a_deleted_rule(released):
    toml = released.with_name("runtime.toml")
    assert check(released) == "" and check(released, Agent(toml)) == ""
    toml.write_text(toml.read_text().replace('deny = ["rm *"]', ""))
    assert "step 2, verdict of rm a" in check(released) and "step 2, verdict" in check(released, Agent(toml))


def test_what_the_first_release_accepted_stays_accepted(released):
    toml = released.with_name("runtime.toml")
    released.with_name("accepted.json").rename(released.with_name("a.run.accepted.json"))
    assert "No longer so" in check(released)
    toml.write_text(toml.read_text().replace('"rm *"', '"rm *", "echo *"'))
    assert check(released) == ""
    toml.write_text(toml.read_text().replace('"rm *", ', ""))
    assert "step 2, verdict of rm a" in check(released)


def test_live_shell_tools_need_the_starting_files(released):
    assert "No snapshot here holds this run's starting files" in check(released, tools="live")


def test_live_shell_tools_do_not_need_the_recorded_workspace(workspace, tmp_path):
    put(workspace, {"a": "one\n"})
    log = exported(play(workspace, "$ echo two >> a", call("read_file", path="a"), "Done."), tmp_path)
    shutil.rmtree(workspace)
    assert check(log, tools="live") == "" and not workspace.exists()


def test_recording_again_reaches_the_server_with_todays_request_and_logs_no_key(workspace, monkeypatch):
    monkeypatch.setenv("RUNTIME_API_KEY", key := "k3y-" + "0123456789" * 3)
    log = exported(record(desk(), Ledger()), workspace)
    with Provider(call("refund", cents=70), call("final_result", verdict="refunded")) as provider:
        settings = provider.settings(model_kwargs={"temperature": 0.3})
        agent = Agent.bare(
            settings, instructions="Be curt.", tools=[shop.refund], output=shop.Decision, confirm=shop.confirm
        )
        assert check(log, agent, deps=Ledger(), record=True) == "" and check(log, agent) == ""
    assert [request["temperature"] for request in provider.requests] == [0.3, 0.3]
    assert [message["content"] for message in provider.requests[0]["messages"]] == ["Be curt.", "Refund it."]
    assert (
        key in provider.headers[0]["authorization"] and key not in log.read_text() and "Refunded 70." in log.read_text()
    )


@pytest.mark.parametrize(("tools", "paid"), [("recorded", [50]), ("live", [6000, 7000, 50])])
def test_recording_again_asks_the_model_and_gives_only_the_approvals_that_were_given(workspace, tools, paid):
    def lenient(case):
        return shop.Verdict("allow", "small") if case.action.arguments["cents"] < 100 else shop.confirm(case)

    log, ledger = exported(record(desk(), Ledger()), workspace), Ledger()
    replies = *shop.REPLIES[:2], call("refund", cents=9000), call("refund", cents=50), shop.REPLIES[2]
    agent = desk(instructions="Be curt.", replies=replies, confirm=lenient)
    assert check(log, agent, accept=True) == ""
    assert check(log, agent, tools, ledger, record=True) == "" and ledger.paid == paid
    assert [path.name for path in workspace.iterdir()] == ["a.run.jsonl"]
    assert check(log, agent, "live", Ledger()) == "" and "system prompt" in check(log, desk(confirm=lenient))


def test_a_recording_stays_as_it_was_if_the_model_fails(workspace):
    log = exported(record(desk(), Ledger()), workspace)
    before = log.read_bytes()
    said = check(log, desk(replies=[{"error": "No key.", "error_kind": "fatal"}]), deps=Ledger(), record=True)
    assert "No key." in said and log.read_bytes() == before


def test_recording_again_under_runtime_toml_leaves_the_workspace_alone(suite, workspace):
    toml = suite.with_name("runtime.toml")
    toml.write_text(TOML.replace('confirm = "tests.testing.test_plugin:careful"', ""))
    assert check(suite, record=True) == "" and not (workspace / "a").exists()
    assert sum(type(event).__name__ == "ActionStarted" for event in Reader(suite).read()) == 2
    assert check(suite) == "" and check(suite, tools="live") == ""
    toml.write_text(TOML.replace('deny = ["rm *"]', ""))
    assert "step 1, verdict of rm a" in check(suite)


def test_the_plugin_imports_nothing_of_ours_until_there_is_a_log():
    code = (
        "import sys, runtime.testing.plugin; print(sorted(m for m in sys.modules if m.startswith(('runtime', 'msg'))))"
    )
    imported = subprocess.check_output([sys.executable, "-P", "-c", code], text=True)
    assert imported == "['runtime', 'runtime.testing', 'runtime.testing.plugin']\n"


def test_the_rules_of_claude_codes_settings_count_with_the_files(workspace):
    (workspace / "runtime.toml").write_text('[policy]\ndeny = ["rm *"]')
    (settings := workspace / ".claude/settings.json").parent.mkdir()
    settings.write_text('{"permissions": {"deny": ["Bash(touch:*)"]}}')
    replies = scripted(sh("touch a"), "Done.", environment={"cwd": str(workspace)})
    log = exported(Agent(replies, "agent.mode=yolo").run("Go.").id, workspace)
    assert check(log) == ""
    settings.write_text("{}")
    assert "verdict of touch a" in check(log)
