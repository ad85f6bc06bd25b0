"""Replay under other rules."""

from runtime import Agent
from runtime.adapters.logs.files import Reader
from runtime.app.config.load import explicit
from runtime.app.travel.what_if import differences
from tests.program import scripted, sh


def test_rules_add_to_the_recorded_ones_unless_they_replace_them(workspace, home):
    settings = {"agent": {"mode": "yolo"}, "policy": {"deny": ["touch", "rm"]}, "environment": {"cwd": str(workspace)}}
    run = Agent(scripted(sh("touch a"), sh("rm a"), sh("ls"), "Done.", **settings)).run("Go.")
    events = Reader(home / "runs" / run.id / "events.jsonl").read()

    def changed(*specs, **options):
        found = differences(events, explicit(specs), trusted=True, **options)
        return [(each.command, each.after.split()[0]) for each in found]

    assert changed('policy.deny=["rm", "ls"]') == [("ls", "deny")]
    assert changed('policy.deny=["rm", "ls"]', replace_rules=True) == [("touch a", "allow"), ("ls", "deny")]
    assert changed("policy.ask=[]", replace_rules=True) == []
