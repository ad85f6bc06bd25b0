"""A refund desk: the model refunds up to $100 a run by itself, and a person approves any more."""

from dataclasses import dataclass
from typing import Annotated, Literal, Protocol

from msgspec import Meta

from runtime import Agent, Case, Context, Verdict, tool


class Shop(Protocol):
    async def price(self, order: int) -> int: ...
    async def pay(self, order: int, cents: int, key: str) -> None: ...


@dataclass
class Decision:
    verdict: Literal["refunded", "declined"]
    reply: str


@tool(kind="read")
async def look_up(context: Context[Shop], order: int) -> str:
    """Find what an order cost."""
    return f"Order {order} cost {await context.deps.price(order)} cents."


@tool(kind="execute", timeout=10, idempotent=True)
async def refund(context: Context[Shop], order: int, cents: Annotated[int, Meta(gt=0)]) -> str:
    """Pay money back."""
    await context.deps.pay(order, cents, key=context.idempotency_key)
    return f"Refunded {cents} cents."


def confirm(case: Case) -> Verdict:
    if case.action.tool != "refund":
        return Verdict("allow", "reads")
    paid = sum(p.action.arguments["cents"] for p in case.past if p.action.tool == "refund" and p.started)
    return Verdict("allow" if paid + case.action.arguments["cents"] <= 10_000 else "ask", "over $100")


agent = Agent.bare(
    name="refund-desk", model="anthropic/claude-sonnet-5-5", instructions="You run the refund desk of a shop.",
    tools=[look_up, refund], deps_type=Shop, output=Decision, confirm=confirm,
)  # fmt: skip
