import pytest

from runtime import Agent
from runtime.adapters.tools.filesystem import search
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta
from tests.program import scripted


class Bench:
    """Real runs of the scripted model in the workspace, with what they logged and showed."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.events, self.deltas = [], []

    def agent(self, *replies, own=(), **tables):
        tables = {"snapshots": {"enabled": False}, **tables}
        tables["agent"] = {"mode": "yolo", "confirm_exit": False, "stuck_limit": 0, **tables.get("agent", {})}
        tables["environment"] = {"cwd": str(self.workspace), **tables.get("environment", {})}
        return Agent(scripted(*replies, **tables), tools=own)

    def on_event(self, news, _):
        (self.deltas if isinstance(news, Delta) else self.events).append(news)

    async def __call__(self, *replies, **settings):
        """The outcome of each action, in call order."""
        self.events.clear()
        async with self.agent(*replies, "Done.", **settings).start("Go.") as self.run:
            self.run.listen(self.on_event)
            state = await self.run.rest()
        assert state.status == "done", state.reason
        assert not self.logged(ev.ReplyRejected)
        return self.outcomes

    async def resume(self, *replies, **settings):
        """The same, for more steps of the last run."""
        self.events.clear()
        spent = ["(spent)"] * self.run.state.answered
        async with self.agent(*spent, *replies, "Done.", **settings).resume(self.run.id, "Go on.") as self.run:
            self.run.listen(self.on_event)
            await self.run.rest()
        return self.outcomes

    def logged(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def outcomes(self):
        return [event.outcome for event in sorted(self.logged(ev.ActionFinished), key=lambda event: event.action)]

    @property
    def live(self):
        return [delta.text for delta in self.deltas if delta.kind == "output"]

    @property
    def told(self):
        """All that the model reads."""
        return "\n".join(message.text for message in self.run.history.messages if message.kind != "reply")


@pytest.fixture
def bench(workspace, monkeypatch):
    for name in "IGNORED_SECONDS", "IGNORED_SECONDS_IF_EMPTY":  # or a busy machine would change what a search says
        monkeypatch.setattr(search, name, 60)
    return Bench(workspace)
