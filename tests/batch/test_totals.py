"""Limits on the whole batch, and rate limits."""

import json
import re
import threading
import time

import anyio
import pytest

from runtime.app.agent import Agent, Services
from runtime.app.batch.gate import Backoff, Gate
from runtime.app.batch.totals import Totals
from tests.program import call, script, scripted, sh, wait_for
from tests.provider import Answer, Call, Provider, Refusal

STEPS = [sh(f"echo {number}", cost=0.25) for number in range(3)] + [{"text": "Done.", "cost": 0.25}]


def test_the_total_cost_holds_however_many_run_at_once_and_can_be_raised(batch):
    batch.write(*"abcdefgh")
    flags = *script(*({**step, "delay": 0.02} for step in STEPS)), "-j", 6, "--total-cost-limit"
    for _ in range(2):
        assert "cost limit of $1 is reached" in batch(*flags, 1, code=3).stdout
        assert (sum(batch.column("cost")), set(batch.column("status"))) == (1, {"limit"})
    assert batch.column("run")[-1] is None
    batch(*flags, 8)
    assert (batch.column("cost"), batch.column("steps")) == ([1] * 8, [4] * 8)
    batch.cli("replay", *batch.column("run"))


def test_the_total_cost_holds_when_replies_suddenly_get_dearer(batch):
    batch.write(*"abcdefgh")
    prices = "-cmodel.input_price=0", "-cmodel.output_price=1000", "-cmodel.model_kwargs.max_tokens=1000"
    replies = script(sh("ls", cost=0), {"text": "Done.", "cost": 1, "delay": 0.2})
    batch(*replies, *prices, "-j", 8, "--total-cost-limit", 2, code=3)
    assert sum(batch.column("cost")) == 2


def greedy(limit):
    """A model whose replies are short at first, and then as long as the request and its own limit allow."""

    def answer(body):
        if not re.search("tool_|_call", json.dumps((body.get("messages") or body["input"])[-1])):
            return Answer(calls=[Call("bash", {"command": "ls"})], usage={"input": 100, "output": 10})
        allowed = [most for name, most in body.items() if name.startswith("max_") and name.endswith("tokens")]
        time.sleep(0.05)  # so that others can set out meanwhile
        return Answer("Done.", usage={"input": 100, "output": min([limit, *allowed])})

    return answer


@pytest.mark.parametrize(
    "model",
    [
        ["-m", "unlisted", "-cmodel.input_price=3", "-cmodel.output_price=75"],
        pytest.param(["-m", "claude-sonnet-4-5", "--model-class", "messages"], marks=pytest.mark.slow),
        pytest.param(["-m", "gpt-5.4", "--model-class", "responses"], marks=pytest.mark.slow),
        pytest.param(["-m", "gpt-5.4", "-cmodel.model_kwargs.max_completion_tokens=50000"], marks=pytest.mark.slow),
    ],
    ids=" ".join,
)
def test_the_total_cost_is_never_passed_however_long_replies_become(batch, model):
    batch.write(*"abcdefghijkl")
    with Provider(then=greedy(64_000)) as provider:
        flags = *model, "--base-url", provider.url.replace("//", "//me:hunter2-password@"), "-j", 8
        assert "cost limit of $2 is reached" in batch(*flags, "--total-cost-limit", 2, code=3).stdout
    assert 1.9 < sum(batch.column("cost")) <= 2
    batch.cli("replay", *filter(None, batch.column("run")))


def test_a_cost_limit_with_room_lets_requests_overlap_and_no_limit_caps_none(batch):
    together = threading.Barrier(4, timeout=60)
    batch.write(*"abcde")
    with Provider("Alone.", then=lambda _: together.wait() * "" + "Done.") as provider:
        batch("-m", "gpt-5.4", "--base-url", provider.url, "-j", 5, "--total-cost-limit", 2)
    assert all(body.get("max_output_tokens") or body.get("max_completion_tokens") for body in provider.requests)
    batch.write("f")
    with Provider("Done.") as provider:
        batch("-m", "gpt-5.4", "--base-url", provider.url, "--allow-changes")
    assert not any("max_" in name for name in provider.requests[0])


def test_the_total_calls_count_subagents_and_tasks_that_are_filtered_out(batch):
    batch.write("a", "b")
    flags = *script(call("delegate", agent="helper", task="Look."), "Done."), "-y", "--total-call-limit", 4
    helper = '-cagents.helper={"description": "Helps.", "model": {"outputs": [{"command": "ls"}, "Seen."]}}'
    batch(*flags, helper, "--filter", "a")
    batch(*flags, helper, "--filter", "b", code=3)
    assert {line["id"]: line["steps"] for line in batch.lines()} == {"a": 2, "b": 0}


@pytest.mark.slow
def test_the_totals_survive_a_kill_with_the_request_that_it_cut_off(batch):
    release = threading.Event()
    batch.write("a")
    with Provider(sh("ls"), lambda _: release.wait(60) and "Late.", then=lambda _: sh("pwd")) as provider:
        flags = "-m", "fake", "--base-url", provider.url, "--total-call-limit", 3
        process = batch.spawn(*flags)
        wait_for(lambda: len(provider.requests) == 2)
        process.kill()
        process.wait()
        release.set()
        batch(*flags, code=3)
        assert len(provider.requests) == 3


def test_an_unknown_price_is_not_taken_for_zero(batch):
    batch.write("a", "b", "c")
    with Provider(sh("ls"), then=Answer("Done.")) as provider:
        flags = "-m", "fake", "--base-url", provider.url, "--total-cost-limit", 5
        assert "price of fake is unknown" in batch(*flags, code=3).stdout
        assert len(provider.requests) == 1
        batch(*flags, "-cmodel.input_price=1", "-cmodel.output_price=1")


def test_a_rate_limit_fails_nothing_and_uses_up_no_calls(batch):
    batch.write("a", "b")
    refusals = [Refusal(429, "Slow down.", headers={"retry-after": "1"})] * 12
    with Provider(*refusals, then="Done.") as provider:
        flags = "-cmodel.max_retries=1", "-cmodel.max_retry_wait=0.05", "--total-call-limit", 2
        done = batch("-m", "fake", "--base-url", provider.url, *flags)
    assert batch.column("status") == ["done", "done"] and "slows down for a rate limit" in done.stderr


def test_a_rate_limit_that_never_lifts_ends_the_whole_batch_which_can_be_carried_on(batch, monkeypatch):
    monkeypatch.setattr("runtime.app.batch.gate.LONGEST_RATE_LIMIT_SECONDS", 0.05)
    batch.write(*"abcdef")
    lifted = []
    with Provider(then=lambda _: "Done." if lifted else Refusal(429, "Slow down.")) as provider:
        flags = "-m", "fake", "--base-url", provider.url, "-cmodel.max_retry_wait=0.05", "-j", 2
        said = batch(*flags, code=3).stdout
        assert "A rate limit has refused every request" in said and "run the same command again." in said
        assert batch.column("run")[2:] == [None] * 4
        lifted.append(True)
        batch(*flags)


@pytest.mark.anyio
async def test_one_runs_rate_limit_holds_back_the_others_and_a_request_that_was_held_costs_nothing(workspace):
    gate, place = Gate(Totals(), Backoff()), {"environment": {"cwd": str(workspace)}}
    limited = Agent(place, scripted({"error": "Slow down.", "error_kind": "rate_limit", "retry_after": 100}))
    other = Agent(place, scripted("Done.", model={"input_price": 1000, "output_price": 1}))
    limited, other = (agent.derive(services=Services(middleware=(gate.around,))) for agent in (limited, other))
    async with limited.start("Go.") as first:
        async for _ in first.events():
            if first.state.retry:
                break
        async with other.start("Go.") as second:
            async for _ in second.events():
                if second.state.request:
                    break
            await anyio.wait_all_tasks_blocked()
    assert (second.state.status, second.state.step, second.state.spend.cost) == ("interrupted", 0, 0)
    assert (gate.totals.calls, gate.backoff.window) == (0, 1)
