"""A log from elsewhere has good checksums, and may hold anything."""

import sys

import pytest
from msgspec.structs import replace

from runtime import InputError
from runtime.app import untrusted
from runtime.app.travel import what_if
from runtime.core import patch
from runtime.core.fold import fold
from runtime.schemas import events as ev
from runtime.schemas.messages import Call, Completion, Reply
from runtime.testing.simulator import Simulator, World, setup_of


class TwoCalls(World):
    def reply(self, state):
        calls = (Call("", "bash", '{"command": "ls"}'),) * 2
        return Completion(Reply("a" * 60, () if state.step else calls), cost=0.5)


@pytest.fixture
def run():
    run = Simulator(setup_of("agent.mode=yolo"), world=TwoCalls())
    run.post(ev.UserMessage("Task."))
    run.settle()
    return run


def under(run, **config):
    first, *rest = run.events
    return [replace(first, setup=patch.patched(first.setup, {"config": config})), *rest]


def followed_by(events, *more):
    return [*events, *(replace(event, seq=seq) for seq, event in enumerate(more, len(events) + 1))]


@pytest.mark.parametrize(
    "config",
    [
        {
            "agent": {
                "system_template": "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
            }
        },
        {"model": {"dialect": "text", "action_regex": "(a+)+b"}},
    ],
    ids=["template", "regex"],
)
def test_its_settings_cannot_stall_replay(run, config, monkeypatch):
    monkeypatch.setattr(untrusted, "TIME_LIMIT_SECONDS", 0.2)
    with pytest.raises(InputError, match="templates or patterns take over"):
        what_if.differences(under(run, **config))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a limit on memory")
def test_its_settings_cannot_fill_the_memory(run):
    (found,) = what_if.differences(under(run, agent={"system_template": "{{ task.ljust(3 * 10**9) }}"}))
    assert "agent.system_template failed: MemoryError" in found.after


@pytest.mark.parametrize(
    "forged",
    [
        ev.ContextCompacted(2, ("A summary.",)),
        ev.ContextCompacted(4, ("A summary.",), keep=(1,)),
        ev.PromptRendered(((0, 10**6),) * 1000, ()),
    ],
    ids=["a cut between a call and its result", "a call kept alone", "a text of gigabytes"],
)
def test_what_would_poison_a_resume_is_refused(run, forged):
    with pytest.raises(InputError):
        fold(followed_by(run.events, forged))


@pytest.mark.parametrize("ids", [("a", "a"), ("a", ""), ("a", "no good")])
def test_ids_that_a_provider_would_refuse_are_refused(run, ids):
    at = next(at for at, event in enumerate(run.events) if isinstance(event, ev.ActionsProposed))
    with pytest.raises(InputError, match="an id or a name that providers refuse"):
        fold(followed_by(run.events[:at], ev.ActionsProposed(tuple(map(ev.Proposal, ids)))))


def test_it_cannot_bring_credit_against_the_cost_limit(run):
    events = [replace(event, cost=-1e6) if isinstance(event, ev.ModelResponded) else event for event in run.events]
    assert fold(followed_by(events, ev.RunForked("ours", foreign=True), ev.RunResumed())).state.spend.cost == 0
