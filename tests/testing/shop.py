"""A small agent whose every part can be changed, and a way to record it."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

import anyio
from msgspec import Meta

from runtime import Agent, Context, Verdict, tool
from tests.program import call, scripted

CAP = 10_000


@dataclass
class Decision:
    verdict: Literal["refunded", "declined"]


@dataclass
class Ledger:
    paid: list[int] = field(default_factory=list)


@tool(kind="execute")
async def refund(context: Context[Ledger], cents: Annotated[int, Meta(gt=0)]) -> str:
    """Pay money back."""
    context.deps.paid.append(cents)
    return f"Refunded {cents}."


def confirm(case):
    paid = sum(p.action.arguments["cents"] for p in case.past if p.started and p.action.tool == "refund")
    return Verdict("allow" if paid + case.action.arguments["cents"] <= CAP else "ask", "cap")


def forgetful(case):
    return Verdict("allow" if case.action.arguments["cents"] <= CAP else "ask", "cap")


REPLIES = call("refund", cents=6000), call("refund", cents=7000), call("final_result", verdict="refunded")


def desk(*config, replies=REPLIES, **changes):
    parts = {"model": "small", "instructions": "Be kind.", "tools": [refund], "output": Decision, "confirm": confirm}
    return Agent.bare(scripted(*replies), *config, **parts | changes)


def record(agent, deps=None, allow=True, task="Refund it."):
    """The id of a run, whose every question is answered from a new session."""

    async def go():
        run = await agent.arun(task, deps=deps)
        while question := run.state.question:
            async with agent.resume(run.id, answer=(allow, ""), question=question.seq, deps=deps) as run:
                await run.rest()
        return run.id

    return anyio.run(go)


def replay(agent, run, **how):
    return anyio.run(lambda: agent.replay(run, **how))


def changed(agent, run, **how):
    return [(each.step, each.what) for each in replay(agent, run, **how).differences]
