"""Power loss: what was synced is there, and of the last write any part may be missing or zeros."""

from collections import Counter

import pytest

from runtime import Agent, InputError
from runtime.adapters.logs.files import FileLog, Reader
from tests.program import scripted, sh

pytestmark = pytest.mark.anyio

LOSSES = {
    "gone": lambda write, third: b"",
    "cut": lambda write, third: write[:third],
    "zeros": lambda write, third: bytes(len(write)),
    "zeros first": lambda write, third: bytes(third) + write[third:],
    "zeros between": lambda write, third: write[:third] + bytes(third) + write[2 * third :],
    "zeros last": lambda write, third: write[:-third] + bytes(third),
}


@pytest.fixture
def agent(workspace):
    tables = {"agent": {"mode": "yolo"}, "environment": {"cwd": str(workspace)}, "snapshots": {"enabled": False}}
    return Agent(scripted(sh("echo one >> ran"), sh("echo two >> ran"), "Done.", **tables))


@pytest.fixture
async def recorded(agent, workspace, home, monkeypatch):
    """The log, and for each write: what was durable before it, its bytes, and what the commands had done by then."""
    writes, write = [], FileLog._write
    (workspace / "ran").touch()

    def spy(self):
        (log,) = home.glob("runs/*/events.jsonl")
        writes.append((log.read_bytes(), bytes(self._unsynced), (workspace / "ran").read_text()))
        write(self)

    with monkeypatch.context() as patch:
        patch.setattr(FileLog, "_write", spy)
        run = await agent.arun("Task.")
    return home / "runs" / run.id / "events.jsonl", writes


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
async def test_whichever_write_is_hit_the_run_resumes_and_repeats_nothing(agent, recorded, workspace, loss):
    log, writes = recorded
    assert len(writes) > 5
    for durable, write, ran in writes:
        log.write_bytes(durable + loss(write, len(write) // 3))
        (workspace / "ran").write_text(ran)
        async with agent.resume(log.parent.name) as run:
            await run.rest()
        assert run.result == "Done." and log.read_bytes().startswith(durable)
        assert max(Counter((workspace / "ran").read_text().split()).values()) == 1
        assert Reader(log).read()[-1].seq == run.state.seq


async def test_zeros_that_a_later_write_follows_are_damage_and_hide_no_start(agent, recorded):
    log, writes = recorded
    durable, write, _ = next(each for each in writes if b'"action.started"' in each[1])
    damaged = durable + bytes(len(write)) + log.read_bytes()[len(durable + write) :]
    log.write_bytes(damaged)
    with pytest.raises(InputError, match="runtime fork"):
        await agent.resume(log.parent.name).__aenter__()
    assert log.read_bytes() == damaged
