"""What-if replay, which makes each decision of a log again."""

import pytest

from runtime import Agent
from runtime.adapters.logs.files import Reader
from runtime.app.config.load import explicit
from runtime.app.travel.what_if import differences
from tests.program import scripted, sh


@pytest.fixture
def log(workspace, home):
    outputs = sh("echo one"), sh("touch a", cost=1), sh("rm a"), sh("touch b"), "Done."
    run = Agent(scripted(*outputs, agent={"mode": "yolo"}, environment={"cwd": str(workspace)})).run("Task.")
    return home / "runs" / run.id / "events.jsonl"


def what_if(log, *settings):
    return differences(Reader(log).read(), explicit(settings))


def test_each_changed_verdict_is_listed_and_nothing_follows_from_it(log):
    found = what_if(log, 'policy.deny=["touch *"]')
    assert [(d.step, d.command, d.before.split()[0], d.after.split()[0]) for d in found] == [
        (2, "touch a", "allow", "deny"),
        (4, "touch b", "allow", "deny"),
    ]


@pytest.mark.parametrize(
    ("setting", "step", "after", "also"),
    [
        ("agent.step_limit=2", 3, "limit=steps", (4, 5)),
        ("agent.cost_limit=0.5", 3, "limit=cost", (4, 5)),
        ("agent.system_template=Be brief.", 0, "Be brief.", ()),
        ("model.observation_template=<{{ output.output }}>", 1, "<one\n>", (2, 3, 4)),
        ("model.model_name=another", 1, "model=another", (2, 3, 4, 5)),
        ("agent.check=make", 5, "check.requested", ()),
    ],
)
def test_one_cause_is_reported_once(log, setting, step, after, also):
    (found,) = what_if(log, setting)
    assert (found.step, found.also) == (step, also) and after in found.after


def test_settings_that_change_no_decision_report_nothing(log):
    assert what_if(log, "agent.step_limit=50", 'policy.deny=["curl *"]', "environment.timeout=5") == []


def test_replay_takes_a_folder_shows_a_diff_and_has_no_effects(cli, log, workspace, home):
    (workspace / "b").unlink()
    before = log.read_bytes()
    assert "every decision matches" in cli("replay", home).stdout
    said = cli("replay", home, "-c", "model.observation_template=<{{ output.output }}>", code=1).stdout
    assert "step 1" in said and "echo one" in said and "-one\n" in said and "+<one\n" in said
    (home / "damaged.run.jsonl").write_bytes(before.replace(b"Done.", b"Gone."))
    (report,) = cli.json("replay", home, "-c", 'policy.deny=["rm *"]', "--json", code=2)
    assert [difference["command"] for difference in report["differences"]] == ["rm a"]
    assert list(workspace.iterdir()) == [] and log.read_bytes() == before
