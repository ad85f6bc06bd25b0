"""Programs that use the library, each run as a row: `python programs.py FUNCTION SIZE`."""

import sys
from dataclasses import dataclass

import anyio

import runtime
from runtime import Agent, Verdict, tool


@dataclass
class Decision:
    refunded: bool


@tool(kind="execute")
async def refund(cents: int) -> str:
    """Pay money back."""
    return "Refunded."


def confirm(case):
    if case.action.tool != "refund":
        return Verdict("allow", "harmless")
    paid = sum(p.action.arguments["cents"] for p in case.past if p.action.tool == "refund" and p.started)
    return Verdict("allow" if paid + case.action.arguments["cents"] <= 1_000_000 else "ask", "over the cap")


def desk(steps=1, cents=1):
    """Returns an agent whose model asks for so many refunds, and then answers."""
    calls = [{"name": "refund", "arguments": {"cents": cents + step}} for step in range(steps)]
    calls.append({"name": "final_result", "arguments": {"refunded": True}})
    model = {"model_class": "deterministic", "outputs": [{"calls": [call]} for call in calls]}
    settings = {"model": model, "agent": {"step_limit": 0}}
    return Agent.bare(settings, name="desk", tools=[refund], output=Decision, confirm=confirm)


def asking_desk():
    return desk(cents=2_000_000)


async def long_run(steps):
    assert (await desk(steps).arun("Refund each.", id="desk")).output.refunded


async def replay_recorded(_):
    assert not (await desk().replay("desk")).differences


async def replay_live(_):
    assert not (await desk().replay("desk", tools="live")).differences


async def evaluate(runs):
    tasks = [{"id": f"t{number}", "task": "Refund it."} for number in range(runs // 4)]
    variants = {"one": [], "two": desk(2)}
    report = await runtime.evaluate(
        desk(), tasks, score=lambda trial: trial.output.refunded, tries=2, variants=variants
    )
    assert report.variants["two"].mean == 1


async def park(runs):
    async with asking_desk().host() as host:
        for run in [await host.submit("It came broken.") for _ in range(runs)]:
            assert (await host.wait(run)).state.status == "waiting"


async def open_host(_):
    async with asking_desk().host():
        pass


async def questions(_):
    async with asking_desk().host() as host:
        assert await host.questions()


async def hosted_runs(_):
    async with asking_desk().host() as host:
        assert await host.runs("waiting")


async def answer(count):
    async with asking_desk().host() as host:
        for question in (await host.questions())[:count]:
            await host.answer(question.run, question.seq, allow=True)
            assert [update async for update in host.updates(question.run)]


async def stored_runs(_):
    assert await runtime.runs()


async def properties(examples):
    from hypothesis import given, settings

    from runtime.testing.runs import agent_runs

    @settings(max_examples=examples, deadline=None, database=None, derandomize=True)
    @given(agent_runs(desk()))
    def nothing_starts_unjudged(run):
        assert all(past.decision for past in run.past if past.started)

    await anyio.to_thread.run_sync(nothing_starts_unjudged)


if __name__ == "__main__":
    anyio.run(globals()[sys.argv[1]], int(sys.argv[2]))
