"""Records a run again: the real model and today's agent, with the inputs that the recorded user gave."""

import time
from collections import deque
from collections.abc import Sequence

import anyio
from msgspec.structs import replace

from runtime.adapters.models.router import Router, describe
from runtime.app.archive import Archive, Recording, new_id
from runtime.app.config.load import reload
from runtime.app.replay.behaviour import ANSWERLESS
from runtime.app.replay.driver import Driver, no_snapshot
from runtime.app.replay.live import LiveTools, live_tools
from runtime.app.replay.replay import require_mode
from runtime.app.replay.today import ResolvedAgent, Today
from runtime.app.services import Services
from runtime.app.setups import changes
from runtime.app.travel.timeline import live
from runtime.core import pending
from runtime.core.reducer import begin, reduce
from runtime.core.state import SnapshotDue
from runtime.engine.ports import Models
from runtime.errors import Failure
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Outcome
from runtime.schemas.config import Setup

NOT_RECORDED = "Nobody is here to answer, and the recording holds no answer to this."


class Script:
    """What a recorded user did, and what the recorded tools answered, apart from when."""

    def __init__(self, events: Sequence[ev.Event]) -> None:
        self.turns: deque[ev.Input | Setup] = deque()
        """The messages, commands and new settings. Each is given once the run has stopped."""
        self._answers: list[tuple[Action, ev.UserAnswered]] = []
        self._outcomes: list[tuple[Action, Outcome]] = []
        self.snapshot = next((e for e in events if isinstance(e, ev.SnapshotTaken) and e.tree), None)
        kept, state = {event.seq for event in live(events)}, begin(events[0])
        for event in events[1:]:
            before, state = state, reduce(state, event)
            match event if event.seq in kept else None:
                case ev.UserMessage() | ev.UserCommand() | ev.UserDelegated() as said:
                    self.turns.append(said)
                case ev.ConfigChanged() | ev.RunResumed() if state.config != before.config:
                    self.turns.append(state.setup)
                case ev.UserAnswered() as answer:
                    self._answers += ((item.action, answer) for item in before.actions if item.id in answer.actions)
                case ev.ActionFinished(number, outcome) if item := before.action(number):
                    self._outcomes.append((item.action, outcome))

    def answer(self, action: Action, number: int) -> ev.UserAnswered:
        """Returns the recorded answer about this very call, once. Any other call is rejected."""
        for at, (asked, answer) in enumerate(self._answers):
            if asked == action:
                del self._answers[at]
                return replace(answer, actions=(number,))
        return ev.UserAnswered(False, (number,), NOT_RECORDED)

    def outcome(self, action: Action) -> Outcome | None:
        """Returns the recorded result of this very call, once."""
        at = next((at for at, (called, _) in enumerate(self._outcomes) if called == action), None)
        return None if at is None else self._outcomes.pop(at)[1]


async def record(
    services: Services, recording: Recording, today: Today, tools: str = "recorded", deps: object = None
) -> list[ev.Event]:
    """Returns the log of a new run, or raises `Failure` if the model or a tool that it needs cannot be had.

    Unless `tools` is `live`, a call of the user's own tools that the recording holds takes its recorded result.
    """
    require_mode(tools)
    archive, start, script = Archive(services), recording.events[0], Script(recording.events)
    assert isinstance(start, ev.RunStarted), "the log has been read"
    agent = today.resolve(start.setup)
    async with live_tools(archive, recording, agent, deps) as toolbox:
        router = Router(toolbox.secrets, archive.blobs)
        models: Models = router
        for wrap in services.middleware:
            models = wrap(models)

        def setup_for(agent: ResolvedAgent) -> Setup:
            config = (
                agent.config if today.program else reload(agent.config, [], {}).config
            )  # for its keys and providers
            toolbox.secrets.learn(config, workspace=False)
            router.configure(config)
            return toolbox.placed(replace(agent.setup, models=describe(config, toolbox.secrets)))

        try:
            first = ev.RunStarted(ev.FORMAT, new_id(), setup_for(agent), start.attended, time=round(time.time(), 3))
            driver = Driver(first, agent.policies, toolbox.secrets.mask)
            while script.turns:
                if isinstance(turn := script.turns.popleft(), Setup):
                    agent = today.resolve(start.setup, turn)
                    driver.engine.policies = agent.policies
                    turn = ev.ConfigChanged(changes(driver.state.setup, setup_for(agent)))
                driver.give(turn)
                await _until_it_stops(driver, script, models, toolbox, tools == "live")
        finally:
            with anyio.CancelScope(shield=True):
                await router.close()
    return driver.events


async def _until_it_stops(driver: Driver, script: Script, models: Models, toolbox: LiveTools, live: bool) -> None:
    while True:
        state = driver.state
        if waits := driver.waits:
            report = await _report(waits[0], driver, script, models, toolbox, live)
        elif state.question and (item := state.action(state.question.action)):
            report = script.answer(item.action, item.id)
        elif state.question and not state.status:
            report = ev.UserAnswered(state.question.kind == "finish")
        elif state.status == "failed":
            raise Failure(f"The new run failed, so the recording stays as it was. {state.reason}")
        else:
            return
        driver.time = round(time.time(), 3)
        driver.give(report)


async def _report(
    effect: pending.Effect, driver: Driver, script: Script, models: Models, toolbox: LiveTools, live: bool
) -> ev.Input:
    if isinstance(effect, SnapshotDue):
        first, script.snapshot = script.snapshot, None  # the new run began with the same files
        return replace(first, step=effect.step, cause=effect.cause) if first else no_snapshot(effect)
    call = driver.state.hooks.call(effect.call) if isinstance(effect, pending.RunHooks) else None
    if call and call.event not in ANSWERLESS and not toolbox.can_run(call, driver.state):
        raise Failure(f"The agent has a {call.event} hook, which no test runs. Make the run again, and export it.")
    if isinstance(effect, pending.Perform) and (item := driver.state.action(effect.action)):
        if loaded := toolbox.skill_result(item.action):
            return ev.ActionFinished(item.id, loaded)
        why, spec = toolbox.obstacle(item.action), driver.state.setup.tool(item.action.tool)
        if (why or (spec and spec.external and not live)) and (outcome := script.outcome(item.action)):
            return ev.ActionFinished(item.id, outcome)
        if why:
            raise Failure(
                f"The model made a new call of {item.action.tool}, which cannot be run here, so the recording stays"
                " as it was. Make the run again, and export it."
            )
    return await driver.carry_out(effect, models, toolbox)
