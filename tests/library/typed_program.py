"""A user's program, for type checkers. Each `type: ignore` marks a mistake that they must find."""

from dataclasses import dataclass
from typing import Any, Literal, assert_type

import pydantic

from runtime import Agent, Case, Context, Run, Verdict, tool


class Db:
    async def pay(self, cents: int, key: str) -> str:
        return key


@dataclass
class Decision:
    cents: int


class Escalation(pydantic.BaseModel):
    why: str


@tool(kind="execute", timeout=10, idempotent=True)
async def refund(context: Context[Db], cents: int) -> str:
    assert_type(context.deps, Db)
    return await context.deps.pay(cents, key=context.idempotency_key)


def confirm(case: Case) -> Verdict:
    assert_type(case.past[-1].approved, bool)
    return Verdict("allow" if not any(past.started for past in case.past) else "ask", "once")


async def main() -> None:
    desk = Agent.bare(model="m", instructions="Refund.", tools=[refund], output=Decision, confirm=confirm)
    assert_type((await desk.arun("Go.", deps=Db())).output, Decision | None)
    assert_type(desk.derive("agent.step_limit=1").run("Go.").output, Decision | None)
    async with desk.resume("id", answer=(True, ""), question=7, deps=Db()) as run:
        assert_type(run.output, Decision | None)
        print(run.output.cents)  # type: ignore

    checked = Agent.bare(tools=[refund], deps_type=Db, output=Escalation)
    assert_type(checked.run("Go.", deps=Db()), Run[Db, Escalation])
    checked.run("Go.", deps="a string")  # type: ignore

    assert_type(Agent.bare().run("Go.").output, str | None)
    assert_type(Agent.bare(output=list[int]).run("Go.").output, list[int] | None)
    assert_type(Agent.bare(output=Decision | Escalation).run("Go.").output, Decision | Escalation | None)
    assert_type(Agent.bare(output=Literal["yes", "no"]).run("Go.").output, Literal["yes", "no"] | None)
    assert_type(Agent.bare(output={"type": "string"}), Agent[Any, Any])
    assert_type(Agent(output=Decision).run("Go.").output, Decision | None)
    Agent.bare(tool=[refund])  # type: ignore
