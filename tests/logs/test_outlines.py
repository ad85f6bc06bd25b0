import os
import shutil

import pytest

from runtime import Agent
from runtime.adapters.logs import files
from runtime.app.archive import Archive
from runtime.app.travel.removal import remove
from tests.program import scripted, sh

pytestmark = pytest.mark.anyio


@pytest.fixture
def agent(workspace):
    outputs = sh("seq 100000 | tee numbers"), "Done.", "Done again."
    return Agent(scripted(*outputs, agent={"mode": "yolo"}, environment={"cwd": str(workspace)}))


@pytest.fixture
async def log(agent, home):
    """It has been listed once."""
    run = await agent.arun("Count.")
    await listed()
    return home / "runs" / run.id / "events.jsonl"


async def listed():
    return [(run.id, run.status, run.steps) async for run in Archive().summaries()]


async def test_a_log_that_has_not_changed_is_not_read_again(log, monkeypatch):
    monkeypatch.delattr(files.Reader, "read")
    assert await listed() == [(log.parent.name, "done", 2)]
    assert log.with_suffix(".jsonl.outline").stat().st_mode & 0o777 == 0o600


async def test_the_list_follows_a_run_that_goes_on(log, agent):
    async with agent.resume(log.parent.name, "More.") as run:
        await run.rest()
    assert await listed() == [(run.id, "done", 3)]


async def test_whether_a_run_has_crashed_is_never_remembered(log):
    run = log.parent.name
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:2]))
    writer, _ = await Archive().store.open(run)
    assert await listed() == [(run, "running", 0)]
    await writer.close()
    assert await listed() == [(run, "crashed", 0)]


async def test_damage_that_keeps_the_size_and_the_time_of_a_log_is_seen(log):
    before = log.stat()
    log.write_bytes(log.read_bytes().replace(b"Count.", b"Mount."))
    while log.stat().st_ctime_ns == before.st_ctime_ns or log.stat().st_mtime_ns != before.st_mtime_ns:
        os.utime(log, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await listed() == [(log.parent.name, "damaged", 0)]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:99]),
        lambda path: path.write_bytes(path.read_bytes().replace(b'"done"', b'"gone"')),
        lambda path: (path.unlink(), path.mkdir()),
    ],
    ids=["deleted", "torn", "changed", "unwritable"],
)
async def test_an_outline_is_never_needed(log, spoil):
    spoil(log.with_suffix(".jsonl.outline"))
    assert await listed() == [(log.parent.name, "done", 2)]


async def test_deleting_a_run_keeps_what_a_listed_copy_refers_to(log, home):
    shutil.copytree(log.parent, home / "runs" / "copy")
    assert {run for run, *_ in await listed()} == {log.parent.name, "copy"}
    archive, outline = Archive(), await Archive().outline("copy")
    await remove(archive, [log.parent.name])
    assert outline.blobs == set(os.listdir(home / "blobs")) != set()
    assert outline.trees == archive.snapshots().kept("copy") != set()
    await remove(archive, ["copy"])
    assert os.listdir(home / "blobs") == os.listdir(home / "runs") == []
