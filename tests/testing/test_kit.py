"""The public test kit passes what is right, and catches what is wrong."""

import re
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import run_state_machine_as_test
from msgspec.structs import replace

from runtime import Agent, Ruling, Verdict, confirm_policy
from runtime.adapters.logs.files import Reader
from runtime.core.history import History
from runtime.core.policies import Policies
from runtime.core.transitions import turns
from runtime.schemas import events as ev
from runtime.schemas.messages import Spend
from runtime.testing import laws, reference
from runtime.testing.promises import BrokenPromise
from runtime.testing.runs import disturbed, machine
from tests.program import scripted, sh


@pytest.mark.parametrize("law", laws.CONFIRM_LAWS)
def test_the_confirm_policy_obeys_the_laws(law):
    law(confirm_policy)


@pytest.mark.slow
def test_the_laws_catch_a_policy_that_trusts_a_prefix():
    def careless(case):
        return Verdict("allow" if case.action.arguments.get("command", "").startswith("ls") else "ask", "prefix")

    with pytest.raises(BrokenPromise, match="as strict as each part"):
        laws.appending_a_command_never_loosens(careless)


def test_the_laws_catch_a_limit_that_can_be_stepped_over():
    with pytest.raises(BrokenPromise, match="More steps"):
        laws.spending_more_never_frees_a_stopped_run(lambda p: Ruling("stop" if p.steps == 3 else "continue", "Three."))


@pytest.mark.slow
def test_a_failure_shrinks_to_a_small_log_that_can_be_opened(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def fragile(case):
        raise LookupError

    with pytest.raises(LookupError) as failure:
        quick = settings(phases=[Phase.generate, Phase.shrink], stateful_step_count=6, report_multiple_bugs=False)
        run_state_machine_as_test(machine(policies=Policies(fragile)), settings=quick)
    path = re.search(r"runtime inspect (\S+)", "\n".join(failure.value.__notes__))[1]
    events = Reader(Path(path)).read()
    assert len(events) < 20 and isinstance(events[-1], ev.FactsObserved)


@pytest.mark.slow
def test_one_recording_becomes_many_runs_that_each_keep_the_promises(workspace, home):
    outputs = sh("echo one"), sh("touch a", cost=0.5), sh("rm a"), "Done."
    real = Agent(scripted(*outputs, agent={"mode": "yolo"}, environment={"cwd": str(workspace)})).run("Task.")
    ends, marks = set(), set()

    @given(st.data())
    def disturb(data):
        run = data.draw(disturbed(home / "runs" / real.id / "events.jsonl"))
        ends.add((run.state.status, run.state.finish and run.state.finish.answer))
        marks.update(map(ev.tag, run.events))

    disturb()
    assert ends == {("done", "Done."), ("limit", None)}
    assert {"action.abandoned", "action.skipped", "user.interrupted", "limit.reached"} <= marks


def test_the_reference_model_imports_only_the_schemas():
    imported = re.findall(r"^ *(?:from|import) (runtime\S*)", Path(reference.__file__).read_text(), re.MULTILINE)
    assert imported and all(name.startswith("runtime.schemas") for name in imported)


def lose_steering(patch):
    say = History._say
    patch.setattr(History, "_say", lambda self, kind, *rest: (kind == "user" and self.task) or say(self, kind, *rest))


def double_the_cost(patch):
    patch.setattr(Spend, "plus", lambda self, other, times=1, plus=Spend.plus: plus(self, other, 2 * times))


def run_on_after_an_interrupt(patch):
    interrupt = turns.interrupt
    patch.setattr(turns, "interrupt", lambda state: replace(interrupt(state), actions=state.actions))


def keep_the_grants_of_a_rejection(patch):
    answer = turns.answer

    def keeping(state, event):
        after = answer(state, event)
        return after if event.allow or after == state else replace(after, grants=state.grants + event.grants)

    patch.setattr(turns, "answer", keeping)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (lose_steering, "each once and in order|request simulated"),
        (double_the_cost, "The cost|The tokens"),
        (run_on_after_an_interrupt, "skip|cancelled|running effects"),
        (keep_the_grants_of_a_rejection, "The grants"),
    ],
)
def test_the_machine_catches_a_planted_bug(plant, complaint, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    plant(monkeypatch)
    with pytest.raises(BrokenPromise, match=complaint):
        run_state_machine_as_test(machine(), settings=settings(phases=[Phase.generate], report_multiple_bugs=False))
