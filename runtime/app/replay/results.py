"""`Results`: what comes of each action in a replay, from the recording or from a live tool."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from runtime.app.replay.behaviour import Behaviour, Slot
from runtime.app.replay.driver import Driver
from runtime.app.replay.live import CONFINED, LiveTools
from runtime.app.replay.today import ResolvedAgent
from runtime.app.travel.timeline import live
from runtime.core import pending
from runtime.core.policies import Case
from runtime.core.state import OpenAction
from runtime.errors import ToolError
from runtime.schemas import events as ev
from runtime.schemas.actions import ANSWER_TOOL, Action, Facts, Outcome
from runtime.schemas.config import Setup

NEVER_RAN = Outcome(error="It did not run when this was recorded, so there is no result.")
CUT_SHORT = "It was cut short when it was recorded."
NO_CONTEXT: Any = None


class Skipped(NamedTuple):
    """An action that a live replay did not run. Its recorded result stood in."""

    step: int
    action: Action
    why: str
    refused: bool = False
    """Today's policy does not let it run."""


class Results:
    """Answers a replay's actions. Only one that ran in the recording, and that today's policy lets run, runs live."""

    def __init__(
        self,
        driver: Driver,
        events: Sequence[ev.Event],
        recorded: Behaviour,
        today: Behaviour,
        tools: LiveTools | None,
        trusted_after: int,
    ) -> None:
        self._driver, self._recorded, self._today = driver, recorded, today
        self._tools, self._trusted_after = tools, trusted_after
        self.repeated: list[Slot] = []
        self.skipped: dict[Slot, Skipped] = {}
        self.unapproved: set[int] = set()
        """Today's actions that were let through to stay with the recording, and not by a yes of the user's own."""
        self.undone = {event.action for event in events if isinstance(event, ev.ActionStarted)}
        self.undone -= {event.action for event in live(events) if isinstance(event, ev.ActionStarted)}
        """The recorded actions that a rewind has undone."""

    async def facts(self, item: OpenAction, recorded: Facts | None = None) -> ev.Input:
        """Returns the facts about an action: from the scratch copy if there is one, or else from the recording."""
        if not (self._tools and self._tools.files):
            return ev.FactsObserved(item.id, recorded or self._recorded.facts.get(self._today.slots[item.id], Facts()))
        await self.reach(self._recorded.ids.get(self._today.slots[item.id], 0))
        return await self._driver.carry_out(pending.Observe(item.id), tools=self._tools)

    async def of(
        self,
        item: OpenAction,
        agent: ResolvedAgent,
        then: Setup,
        recorded: ev.ActionFinished | ev.ActionPaused | None = None,
    ) -> ev.Input:
        """Returns what comes of an action: live if it may be, and otherwise as it was recorded."""
        tools, slot = self._tools, self._today.slots[item.id]
        recorded = recorded or ev.ActionFinished(0, self._recorded.outcomes.get(slot, NEVER_RAN))
        stands = replace(recorded, action=item.id)
        if item.action.tool == ANSWER_TOOL and (answer := agent.tools.get(ANSWER_TOOL)):
            try:  # it only checks the answer, so it runs in every replay
                return ev.ActionFinished(
                    item.id, msgspec.convert(await answer(NO_CONTEXT, item.action.arguments), Outcome)
                )
            except ToolError as error:
                return ev.ActionFinished(item.id, Outcome(error=str(error)))
        if loaded := agent.skill_result(item.action):
            return ev.ActionFinished(item.id, loaded)
        if tools is None and (problem := _schema_error(item.action, then, agent.setup)):
            return ev.ActionFinished(item.id, Outcome(error=f"The call does not fit today's schema: {problem}"))
        if tools is None or slot not in self._recorded.started or self._recorded.ids[slot] in self.undone:
            return stands
        await self.reach(self._recorded.ids[slot])
        outcome = self._recorded.outcomes.get(slot)
        why = tools.obstacle(item.action) if outcome and outcome.ended != "interrupted" else CUT_SHORT
        if not why and (refusal := self._refusal(item, slot)):
            self.skipped[slot] = Skipped(slot.step, item.action, refusal, refused=True)
            return stands
        if tools.files and item.writes and (why or item.action.tool not in CONFINED):
            tools.files.incomplete = True
        if why:
            self.skipped[slot] = Skipped(slot.step, item.action, why)
            return stands
        self.repeated += [slot] if slot not in self.repeated[-1:] else []
        return await self._driver.carry_out(pending.Perform(item.id), tools=tools)

    def _refusal(self, item: OpenAction, slot: Slot) -> str:
        """Returns why an action that the engine has started has no consent of the user's own, or nothing."""
        verdict, state = item.verdict, self._driver.state
        unjudged = item.by != "model" and self._recorded.parts[slot]["call"][0] <= self._trusted_after
        if unjudged:
            verdict = self._driver.engine.policies.confirm(
                Case(item.action, item.facts or Facts(), state.setup, state.config.policy.grants)
            )
        if verdict is None or verdict.decision == "allow" or not (unjudged or item.id in self.unapproved):
            return ""
        why = verdict.reason or verdict.rule
        return f"It is denied: {why}." if verdict.decision == "deny" else f"It needs an approval of your own: {why}."

    async def reach(self, action: int) -> None:
        """Brings the scratch copy to where a recorded action found it."""
        if self._tools and self._tools.files and action not in self.undone:
            await self._tools.files.reach(action)


def _schema_error(action: Action, recorded: Setup, today: Setup) -> str:
    """Returns why a call that fitted its recorded schema does not fit today's. The core checks only a part of one."""
    old, new = recorded.tool(action.tool), today.tool(action.tool)
    if not (old and new) or old.parameters == new.parameters:
        return ""
    from jsonschema import Draft202012Validator as Validator
    from referencing import Registry

    given = {name: value for name, value in action.arguments.items() if value is not None}
    before, after = (
        [
            error.message
            for error in Validator(
                tool.parameters, registry=Registry(), format_checker=Validator.FORMAT_CHECKER
            ).iter_errors(given)
        ]
        for tool in (old, new)
    )
    return after[0] if after and not before else ""
