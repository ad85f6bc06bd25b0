import pytest
from hypothesis import given
from msgspec.structs import replace

from runtime import Agent, InputError, Progress, Ruling, exit_policy
from runtime.core.history import FAILED_CHECK, Trace
from runtime.core.policies import Policies
from runtime.schemas.actions import Action
from runtime.schemas.config import AgentConfig
from runtime.testing.laws import EXIT_LAWS, progresses
from tests.program import scripted, sh


@pytest.mark.parametrize("law", EXIT_LAWS)
def test_the_exit_policy_obeys_the_laws(law):
    law(exit_policy)


@given(progresses())
def test_a_request_is_barred_exactly_when_a_limit_is_reached(progress):
    progress, config = replace(progress, finish=None), progress.config
    pairs = [
        (config.step_limit, progress.steps),
        (config.cost_limit, progress.cost),
        (config.wall_time_limit_seconds, progress.seconds),
    ]
    reached = any(limit and used >= limit for limit, used in pairs)
    garbled = 0 < config.max_consecutive_format_errors <= progress.format_errors
    assert (exit_policy(progress).decision != "continue") == (reached or garbled)
    assert (Policies(own_exit=lambda _: Ruling("continue")).exit(progress).decision != "continue") == reached


def test_the_time_limit_never_asks():
    config = AgentConfig(step_limit=1, wall_time_limit_seconds=1)
    assert exit_policy(Progress(config, steps=5, seconds=5)).decision == "stop"
    assert exit_policy(Progress(config, steps=5)).decision == "ask"


def ruling(*commands, jobs=0):
    traces = tuple(Trace(n, Action("bash", {"command": c}), hash(c)) for n, c in enumerate(commands))
    return exit_policy(Progress(AgentConfig(), traces=traces, jobs=jobs)).decision


@pytest.mark.parametrize("cycle", [["ls"], ["read", "edit"], ["read", "edit", "test"], ["a", "b", "a", "c"]])
def test_a_loop_is_warned_of_and_then_stopped(cycle):
    rulings = [ruling("first", *cycle * rounds) for rounds in range(1, 6)]
    assert rulings == ["continue", "continue", "warn", "warn", "stop"]


def test_polling_is_not_stuck():
    assert ruling(*["sleep 5; curl localhost/status"] * 9) == "continue"
    assert ruling(*["sleep 5", "cat status"] * 9) == "continue"
    assert ruling(*["cat status"] * 9, jobs=1) == "continue"
    waits = tuple(Trace(n, Action("job", {"id": 1, "action": "wait"}), 0) for n in range(50))
    assert [exit_policy(Progress(AgentConfig(), traces=waits, jobs=n)).decision for n in (1, 0)] == ["continue", "stop"]


def test_a_job_that_runs_all_day_does_not_excuse_a_loop():
    assert ruling(*["read", "edit"] * 15, jobs=1) == "stop"


def run(workspace, *outputs, **agent):
    return Agent(scripted(*outputs, agent={"mode": "yolo", **agent}, environment={"cwd": str(workspace)})).run("task")


def test_the_same_call_with_new_results_is_progress(workspace):
    assert run(workspace, *[sh("echo x >> n; wc -l n")] * 8, "Done.").result == "Done."


def test_a_stuck_run_tells_the_model_before_it_stops(workspace):
    done = run(workspace, *[sh("echo same")] * 9)
    assert (done.state.status, done.state.step, done.state.limit.limit) == ("limit", 5, "stuck")
    assert sum("Try another way" in message.text for message in done.history.messages) == 2


def test_a_model_that_only_reads_the_same_things_again_after_each_compaction_is_stuck(workspace):
    def reading(numbers):
        tables = {"agent": {"mode": "yolo"}, "environment": {"cwd": str(workspace)}, "context": {"summarize": False}}
        replies = [sh(f"seq {number}000 {number}400") for number in numbers]
        return Agent(scripted(*replies, "Done.", **tables), "model.context_window=5000").run("task")

    stuck = reading([1, 2, 3, 4, 5, 6] * 6)
    assert "the context has filled 5 times with nothing new" in stuck.state.reason
    assert reading(range(1, stuck.state.step + 5)).result == "Done."


@pytest.mark.parametrize("usage", [{"input": 700, "cache_read": 200, "output": 100}, None])
def test_a_token_limit_holds_with_no_price_and_even_with_no_count(workspace, usage):
    done = run(workspace, *[sh(f"echo {n}", usage=usage) for n in range(9)], token_limit=2500)
    assert (done.state.status, done.state.limit.limit) == ("limit", "tokens")
    assert done.state.step == 3 if usage else done.state.step <= 3


def test_a_finish_stands_only_once_the_check_passes(workspace):
    done = run(workspace, "Too soon.", sh("touch fixed"), "Now.", check="echo checking; test -f fixed")
    assert done.result == "Now."
    told = done.history.messages[2].text
    assert "did not pass" in told and "checking\n" in told
    assert done.history.messages[-1].text == "Now."


def test_a_model_that_only_insists_on_finishing_is_stuck(workspace):
    done = run(workspace, *["Done."] * 9, check="echo $RANDOM; sleep 0; false")
    assert (done.state.step, done.state.limit.limit) == (5, "stuck")


def test_a_model_that_works_between_failed_checks_is_not_stuck():
    fixes = [(Trace(2 * n, Action("edit_file", {}), n + 1), Trace(2 * n + 1, FAILED_CHECK, 0)) for n in range(9)]
    assert exit_policy(Progress(AgentConfig(), traces=sum(fixes, ()))).decision == "continue"


@pytest.mark.anyio
async def test_a_yes_to_a_users_exit_policy_lets_one_step_go(workspace):
    settings = scripted(sh("echo 1"), sh("echo 2"), "Done.", environment={"cwd": str(workspace)})
    agent = Agent(settings, exit=lambda progress: Ruling("ask" if progress.steps else "continue", "Go on?"))
    async with agent.start("task", attended=True) as run:
        assert (await run.rest()).question.text == "Go on?"
        run.approve()
        assert ((await run.rest()).question.text, run.state.step) == ("Go on?", 2)
        run.reject()
        assert (await run.rest()).status == "limit"


@pytest.mark.parametrize("returned", [None, "stop", Ruling("halt"), Ruling("check"), Ruling("stop", 3)])
def test_a_policy_that_returns_no_ruling_is_named(returned):
    with pytest.raises(InputError, match=r"must return a runtime\.Ruling"):
        Policies(own_exit=lambda _: returned).exit(Progress(AgentConfig()))
