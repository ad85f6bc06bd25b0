"""`Playback`: gives today's agent a recording's inputs, in their order.

Where today's agent waits for something that the recorded one did not, it gets what keeps it closest to the recording.
So one difference does not hide the later ones.
"""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby
from typing import assert_never, cast

from msgspec.structs import replace

from runtime.adapters.secrets.scrubber import Scrubber
from runtime.app.replay.behaviour import Behaviour
from runtime.app.replay.driver import Driver, no_snapshot
from runtime.app.replay.live import LiveTools
from runtime.app.replay.results import Results
from runtime.app.replay.today import ResolvedAgent
from runtime.app.setups import changes
from runtime.core import pending
from runtime.core.reducer import AFTER_A_PAUSE, begin, reduce
from runtime.core.replay import DECISIONS
from runtime.core.state import OpenAction, SnapshotDue, State
from runtime.errors import Failure
from runtime.schemas import events as ev
from runtime.schemas.config import Setup

MAX_DETOUR = 1000
"""How many inputs in a row today's agent may need that the recording does not hold."""


class Playback:
    """One replay."""

    def __init__(
        self,
        events: Sequence[ev.Event],
        agent: Callable[[Setup, bool], ResolvedAgent],
        tools: LiveTools | None = None,
        trusted_after: int = 0,
    ) -> None:
        """`agent` gives today's agent for a recorded setup. Up to `trusted_after`, nothing is the user's own word."""
        start = events[0]
        assert isinstance(start, ev.RunStarted), "the log has been read"
        self._events, self._agent_for, self._tools, self._trusted_after = events, agent, tools, trusted_after
        self._old = begin(start)
        """The recorded run's state, before the input that is due."""
        self._workspaces: set[str] = set()
        self.errors: list[tuple[State, Exception]] = []
        """What today's policies raised, with the recorded run's state at that point."""
        self.agent = self._placed(start.setup, 1)
        mask = tools.secrets.mask if tools else bytes
        self.driver = Driver(replace(start, setup=self.agent.setup), self.agent.policies, mask)
        self.recorded, self.today = Behaviour(events), Behaviour(self.driver.events)
        self.seqs = [1]
        """For each of today's events, the recorded one at which it came."""
        self.diverged: int | None = None
        """The step whose reply today's agent did not ask for."""
        self._counterparts = {1: 1}
        self.results = Results(self.driver, events, self.recorded, self.today, tools, trusted_after)

    async def play(self) -> None:
        """Goes through the recording, to its end or to where today's agent will not go on."""
        groups = [list(group) for _, group in groupby(self._events[1:], lambda event: type(event) in DECISIONS)]
        if groups and type(groups[0][0]) in DECISIONS:
            groups.insert(0, [])
        for at in range(0, len(groups), 2):
            inputs, decisions, following = (groups[n] if n < len(groups) else [] for n in range(at, at + 3))
            for event in inputs:
                await self._input(event)
                if self.diverged is not None:
                    return
            for event in decisions:
                self._old = reduce(self._old, event)
                if isinstance(event, ev.ActionStarted):
                    await self.results.reach(event.action)
            # A crash or a fork can fall between two decisions.
            cut = not self._old.status and (not following or type(following[0]) in AFTER_A_PAUSE)
            first = self.driver.state.seq
            self.driver.decide(len(decisions) if cut else None)
            for number, event in enumerate(decisions, 1):
                last = self.driver.state.seq
                self._counterparts[event.seq] = last if event is decisions[-1] else min(first + number, last)
            self._note(decisions[0].seq if decisions else self._old.seq, self._old.seq)
        await self._catch_up()

    async def _input(self, event: ev.Event) -> None:
        """Gives today's agent a recorded input, if it has a use for it."""
        is_step = isinstance(event, ev.ModelResponded) and not (self._old.request and self._old.request.summarize)
        await self._catch_up(all_the_way=is_step)
        self.driver.time = event.time
        before, self._old = self._old, reduce(self._old, event)
        if given := await self._translated(event, before):
            self.driver.log(given)
        elif is_step:
            self.diverged = self._old.step
        self._counterparts[event.seq] = self.driver.state.seq
        self._note(event.seq, event.seq)

    async def _translated(self, event: ev.Event, before: State) -> ev.Input | None:
        """Returns a recorded input with today's numbers, or None if today's run has no place for it."""
        state = self.driver.state
        item = self._counterpart(getattr(event, "action", 0))
        match event:
            case ev.ModelResponded() | ev.ModelFailed():
                if not (state.request and self._same_request(before)):
                    return None
                if isinstance(event, ev.ModelResponded) and self._tools:
                    event = replace(event, reply=self._tools.relocated(event.reply, before.setup))
                return replace(event, request=state.request.seq)
            case ev.DeadlinePassed():
                return ev.DeadlinePassed(state.retry.seq) if state.retry else None
            case ev.FactsObserved():
                return await self.results.facts(item, event.facts) if item and item.facts is None else None
            case ev.ActionFinished() | ev.ActionPaused():
                return (
                    await self.results.of(item, self.agent, before.setup, event)
                    if item and item.stage == "running"
                    else None
                )
            case ev.HooksAnswered(seq):
                slot = self.recorded.hook_calls.get(seq)
                same = [call.seq for call in state.hooks.calls if self.today.hook_calls[call.seq] == slot]
                return await self._hooks_answer(same[0]) if same else None
            case ev.SpendFound():
                return replace(event, action=item.id) if item and item.stage == "running" else None
            case ev.JobExited(job):
                return replace(event, job=self._number(job)) if self._number(job) in state.jobs else None
            case ev.SnapshotTaken(cause=cause):
                return no_snapshot(state.snapshot_due) if state.snapshot_due and cause != "action" else None
            case ev.UserAnswered():
                numbers = tuple(map(self._number, event.actions))
                if event.seq > self._trusted_after:
                    return replace(event, actions=numbers)
                self.results.unapproved.update(numbers)
                return replace(event, actions=numbers, grants=())
            case ev.MessageDropped(seq) | ev.MessageDequeued(seq):
                return replace(event, message=self._counterparts.get(seq, 0))
            case ev.Noted() if self.agent.checkout:
                return self.agent.checkout.note(event, state.config.tools.output_limit)
            case ev.RunForked():
                return replace(event, results=())  # or a live tool would be taken to have run
            case ev.Rewound(seq):
                return ev.Rewound(self._counterparts[seq])
            case ev.RunResumed() | ev.ConfigChanged():
                adopted = event.seq > self._trusted_after and before.foreign
                if not (adopted or self._old.setup is not before.setup):
                    return event
                self.agent = self._placed(self._old.setup, event.seq)
                self.driver.engine.policies = self.agent.policies
                return replace(event, changes=changes(state.setup, self.agent.setup))
        return cast(ev.Input, event)

    async def _catch_up(self, all_the_way: bool = False) -> None:
        """Gives today's agent all that it waits for and the recorded one does not; or all, up to its next request."""
        for _ in range(MAX_DETOUR):
            waits = [effect for effect in self.driver.waits if not self._is_shared(effect, all_the_way)]
            given = await self._report(waits[0]) if waits else self._answer(all_the_way)
            if given is None:
                return
            self.driver.give(given)
            self._note(self._old.seq, self._old.seq)
        raise Failure(f"After step {self._old.step}, today's agent does not come back to the recording.")

    def _is_shared(self, effect: pending.Effect, all_the_way: bool) -> bool:
        """Whether the recorded run waits for the same effect, so that its report is still to come."""
        old = self._old
        if isinstance(effect, pending.CallModel):  # a step's reply can only come from the recording
            return not (self.driver.state.request and self.driver.state.request.summarize) or (
                not old.request or self._same_request(old)
            )
        if all_the_way:
            return False
        if isinstance(effect, pending.Perform | pending.Observe):
            item = old.action(self.recorded.ids.get(self.today.slots[effect.action], 0))
            if isinstance(effect, pending.Perform):
                return item is not None and item.stage == "running"
            return item is not None and item.stage == "proposed" and item.facts is None
        if isinstance(effect, pending.RunHooks):
            return self.today.hook_calls[effect.call] in (self.recorded.hook_calls[c.seq] for c in old.hooks.calls)
        return any(type(each) is type(effect) for each in pending.pending(old))

    def _same_request(self, old: State) -> bool:
        request = self.driver.state.request
        return bool(old.request and request and bool(old.request.summarize) == bool(request.summarize))

    async def _report(self, effect: pending.Effect) -> ev.Input:
        """Returns the report of an effect that the recording has no report for at this point."""
        match effect:
            case pending.Observe(number) | pending.Perform(number):
                item = self.driver.state.action(number)
                assert item, "it is pending"
                if isinstance(effect, pending.Observe):
                    return await self.results.facts(item)
                return await self.results.of(item, self.agent, self._old.setup)
            case pending.CallModel(seq):
                return ev.ModelFailed(seq, "fatal", "The recording holds no summary for this point.")
            case pending.Wait(retry):
                return ev.DeadlinePassed(retry)
            case pending.RunHooks(seq):
                return await self._hooks_answer(seq)
            case pending.WatchJob(job):
                return ev.JobExited(job, f"Job {job} was stopped.")
            case SnapshotDue():
                return no_snapshot(effect)
            case _:
                assert_never(effect)

    def _answer(self, all_the_way: bool) -> ev.UserAnswered | None:
        """Returns the answer to a question that the recorded user was not asked, if one is open."""
        question, asked = self.driver.state.question, self._old.question
        if question is None or (question.kind == "limit" and (self.driver.state.status or not self._old.request)):
            return None
        if asked and not all_the_way and (asked.kind, self._number(asked.action)) == (question.kind, question.action):
            return None
        if not (item := self.driver.state.action(question.action)):
            return None if self.driver.state.status else ev.UserAnswered(question.kind == "finish")
        self.results.unapproved.add(item.id)
        ran = item.stage == "proposed" and self.today.slots[item.id] in self.recorded.started
        return ev.UserAnswered(ran, (item.id,))

    async def _hooks_answer(self, call: int) -> ev.Input:
        """Returns the answer of live functions, or else the recorded one if that is trusted. No command runs."""
        state = self.driver.state
        if self._tools and (called := state.hooks.call(call)) and self._tools.can_run(called, state):
            return await self.driver.carry_out(pending.RunHooks(call), tools=self._tools)
        said = self.recorded.hook_answers.get(self.today.hook_calls[call])
        if said is None or self._old.seq <= self._trusted_after:
            return ev.HooksAnswered(call)
        return ev.HooksAnswered(call, replace(said, files={}) if self._tools else said)

    def _placed(self, recorded: Setup, seq: int) -> ResolvedAgent:
        """Returns today's agent, in the scratch copy if there is one."""
        self._workspaces.add(recorded.workspace)
        agent = self._agent_for(recorded, seq > self._trusted_after)
        agent = agent._replace(
            policies=replace(agent.policies, report=lambda error: self.errors.append((self._old, error)))
        )
        return agent._replace(setup=self._tools.placed(agent.setup)) if self._tools else agent

    @cached_property
    def scrubber(self) -> Scrubber:
        """Masks what an export would have masked in the recording."""
        return Scrubber(begin(self._events[0]).setup, replace(self.agent.setup, config=self.agent.config))

    def normalize(self, text: str) -> str:
        """Returns a text without what belongs to a machine: secrets, and the paths of the workspace and the home."""
        paths = {*self._workspaces, self.agent.setup.workspace}
        if self._tools and self._tools.files:
            paths.add(self.agent.config.environment.cwd)
        for path in sorted((path for path in paths if path.strip("/")), key=len, reverse=True):
            text = re.sub(rf"(?<![\w.-]){re.escape(path)}(?![\w-])", "$WORKSPACE", text)
        return self.scrubber.text(text)

    def _number(self, recorded: int) -> int:
        """Returns today's number of a recorded action, or 0."""
        return self.today.ids.get(self.recorded.slots[recorded], 0) if recorded in self.recorded.slots else 0

    def _counterpart(self, recorded: int) -> OpenAction | None:
        return self.driver.state.action(self._number(recorded))

    def _note(self, first: int, last: int) -> None:
        """Takes in today's new events, which stand where the recorded ones from `first` to `last` do."""
        self.seqs += (min(first + n, last) for n in range(len(self.driver.events) - len(self.seqs)))
        self.today.read(self.driver.events)
