"""A small program that is no coding agent."""

from dataclasses import dataclass, field
from typing import Literal

from runtime import Agent, Context, Verdict, tool
from runtime.core.policies import Policies
from runtime.testing.promises import check_log
from tests.program import call, scripted


@dataclass
class Bank:
    paid: list[int] = field(default_factory=list)


@dataclass
class Decision:
    verdict: Literal["refunded", "declined"]
    note: str | None
    cents: int = 0


@tool(kind="execute")
async def refund(context: Context[Bank], cents: int) -> str:
    """Pay money back."""
    context.deps.paid.append(cents)
    return "refunded"


def at_most_100(case):
    spent = sum(
        p.action.arguments["cents"] for p in case.past if p.started and not p.approved and p.action.tool == "refund"
    )
    return Verdict("allow" if spent + case.action.arguments["cents"] <= 100 else "ask", "budget")


def pay(cents):
    return call("refund", cents=cents)


def answer(**fields):
    return call("final_result", **fields)


def together(*replies):
    return {"calls": [each for reply in replies for each in reply["calls"]]}


def desk(*outputs, settings=(), **options):
    return Agent.bare(scripted(*outputs), *settings, **{"tools": [refund]} | options)


async def rested(opening):
    async with opening as run:
        await run.rest()
    return run


async def keeps_its_promises(run, confirm=None, exit=None):
    check_log((await run.archive.read(run.id)).events, Policies(confirm, exit, report=lambda error: None))


def results(run):
    return [message.text for message in run.history.messages if message.kind in ("result", "note")]
