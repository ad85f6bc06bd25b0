"""What every store promises, and what fencing adds to that."""

import hashlib
import signal
from functools import cache

import anyio
import pytest

from runtime import Agent, InputError, Services
from runtime.adapters.logs.blobs import FileBlobs
from runtime.adapters.logs.files import FileStore
from runtime.adapters.postgres import snapshots
from runtime.adapters.postgres.database import Database, Unreachable
from runtime.adapters.postgres.leases import TURN, Fenced, Lease
from runtime.adapters.postgres.store import PostgresBlobs, PostgresStore
from runtime.adapters.snapshots.snapshotter import Snapshotter
from runtime.adapters.snapshots.store import EMPTY, SnapshotMissing
from runtime.app.archive import stamped
from runtime.app.batch.jobs import BatchJob
from runtime.app.batch.tasks import Task
from runtime.app.cluster.orders import Order, place, withdraw
from runtime.core.fold import fold
from runtime.schemas import events as ev
from runtime.schemas.config import Config, Setup, SnapshotsConfig
from tests.program import scripted, sh

pytestmark = pytest.mark.anyio


@cache
def opening(run):
    return stamped([ev.RunStarted(ev.FORMAT, run, Setup(Config())), ev.UserMessage("naïve \u2028 \0 日本")])


def appended(log, event):
    log.append(event)
    return event


def note(text, after=2):
    return stamped([ev.Noted(text)], after)[0]


async def leased(database, attempt=1, turn=1):
    await place(database, Order(BatchJob(Task("id", "Task."), "root", ""), {}), turn)
    lease = Lease(database, "root", turn * TURN + attempt)
    assert await lease.claim("a worker")
    return PostgresStore(database, lease)


@pytest.fixture(params=["files", "postgres"])
def database(request):
    return Database(request.getfixturevalue("url")) if request.param == "postgres" else None


@pytest.fixture
async def store(database, home):
    store = await leased(database) if database else FileStore(home)
    await store.create("one", opening("one"))
    return store


@pytest.fixture
def blobs(database, home):
    return PostgresBlobs(database) if database else FileBlobs(home)


async def test_a_log_reads_back_whole_or_up_to_an_event(store):
    assert await store.read("one") == opening("one")
    assert await store.read("one", upto=1) == opening("one")[:1]


@pytest.mark.parametrize("name", ["on", "two", "../one", "one\0", "%", ""])
async def test_only_what_was_made_is_there(store, name):
    assert await store.has("one") and not await store.has(name)


async def test_reading_a_missing_run_is_an_input_error(store):
    with pytest.raises(InputError, match="two"):
        await store.read("two")


async def test_an_event_is_there_once_it_is_synced_and_never_before(store):
    log, events = await store.open("one")
    first = appended(log, note("first"))
    assert await store.read("one") == events
    await log.sync()
    log.append(note("never synced", 3))
    await log.close()
    log, again = await store.open("one")
    second = appended(log, note("second", 3))
    await log.sync()
    await log.close()
    assert again == [*events, first] and await store.read("one") == [*events, first, second]


async def test_an_event_comes_back_as_it_is_stored(store):
    log, _ = await store.open("one")
    log.append(event := note("A line\u2028with ☃."))
    await log.sync()
    await log.close()
    await store.create("two", [*opening("two"), event])
    assert (await store.read("one"))[-1] == (await store.read("two"))[-1] == event


async def test_there_is_one_writer_and_its_run_cannot_be_removed(store):
    assert not await store.has_writer("one")
    log, _ = await store.open("one")
    assert await store.has_writer("one")
    for refused in store.open, store.remove:
        with pytest.raises(InputError, match="is open"):
            await refused("one")
    await log.close()
    assert not await store.has_writer("one")
    await store.remove("one")
    assert await store.runs() == []


async def test_a_tail_gives_each_event_once(store):
    tail, (log, events) = store.tail("one"), await store.open("one")
    assert await tail() == events and await tail() == []
    added = appended(log, note("more"))
    await log.sync()
    await log.close()
    assert await tail() == [added]


async def test_the_run_written_last_is_listed_first(store):
    await store.create("two", opening("two"))
    log, events = await store.open("one")
    with anyio.fail_after(30):
        while await store.runs() != ["one", "two"]:  # a file's time is coarse
            events.append(appended(log, note("more", len(events))))
            await log.sync()
    await log.close()


async def test_a_blob_is_found_by_its_content(blobs):
    content = bytes(range(256)) * 1000
    digest = hashlib.sha256(content).hexdigest()
    assert await blobs.put(content) == await blobs.put(content) == digest
    assert await blobs.get(digest) == content and await blobs.get(await blobs.put(b"")) == b""
    await blobs.remove(digest)
    await blobs.remove(digest)
    assert [await blobs.get(name) for name in (digest, "../x", "\0")] == [None] * 3


async def test_a_real_run_starts_and_resumes_on_it(store, blobs, workspace):
    config = scripted(sh("touch made"), "Done.", environment={"cwd": str(workspace)})
    agent = Agent(config, services=Services(store=store, blobs=blobs))
    parked = await agent.arun("Task.")
    async with agent.resume(parked.id, answer=(True, ""), question=parked.state.question.seq) as run:
        await run.rest()
    assert run.result == "Done." and fold(await store.read(run.id)).state == run.state


# Postgres alone


async def test_a_worker_that_was_replaced_can_write_nothing(url):
    stale = await leased(database := Database(url))
    await stale.create("one", opening("one"))
    await stale.create("child", opening("child"))
    log, events = await stale.open("one")
    heir = await leased(database, attempt=2)  # which has not even opened the log yet
    log.append(note("late"))
    lease = Lease(database, "root", TURN + 1)
    for write in log.sync(), stale.create("two", opening("two")), lease.keep_files(b""), lease.finish(b""):
        with pytest.raises(Fenced):
            await write
    with pytest.raises(InputError):
        await stale.open("child")
    assert not await lease.claim("the thawed worker")
    kept, found = await heir.open("one")
    await log.close()
    kept.append(note("mine"))
    await kept.sync()
    assert found == events and (await heir.read("one"))[-1].text == "mine"


async def test_a_takeover_reads_every_event_that_the_last_writer_was_told_is_logged(url):
    database, acknowledged = Database(url), []
    await (store := await leased(database)).create("one", opening("one"))

    async def write(log, events):
        with pytest.raises(Fenced):
            while True:
                events.append(appended(log, note("more", len(events))))
                await log.sync()
                acknowledged[:] = events

    log, events = await store.open("one")
    for attempt in range(2, 30):
        acknowledged[:] = events
        async with anyio.create_task_group() as group:
            group.start_soon(write, log, events)
            log, events = await (await leased(database, attempt)).open("one")
        assert events == acknowledged


async def test_no_attempt_at_an_earlier_turn_can_claim_a_later_one(url):
    await leased(database := Database(url))
    assert await withdraw(database, "root") == [("root", 1)]
    assert not await Lease(database, "root", TURN + 2).claim("late")
    await leased(database, turn=2)
    assert not await Lease(database, "root", TURN + 99).claim("later")


async def test_a_write_that_is_sent_twice_is_logged_once(url):
    class Stuttering(Database):
        async def __call__(self, statement, **values):
            await super().__call__(statement, **values)
            return await super().__call__(statement, **values)

    await (store := await leased(Stuttering(url))).create("one", opening("one"))
    log, events = await store.open("one")
    events.append(appended(log, note("once")))
    await log.sync()
    assert await store.read("one") == events


async def test_a_patient_writer_outlasts_a_crash_of_the_server(servers, url):
    await (store := await leased(Database(url).patient())).create("one", opening("one"))
    log, events = await store.open("one")
    servers.stop("postgres", signal.SIGQUIT)
    async with anyio.create_task_group() as group:
        try:
            with pytest.raises(Unreachable, match="RUNTIME_CLUSTER"):
                await PostgresStore(Database(url)).runs()
            events.append(appended(log, note("through the crash")))
            group.start_soon(log.sync)
        finally:
            await anyio.to_thread.run_sync(servers.start_postgres)
    assert await store.read("one") == events


async def test_a_damaged_row_is_refused_with_a_way_out(url):
    await (store := await leased(database := Database(url))).create("one", opening("one"))
    await database("update runtime.events set line = overlay(line placing 'X' from 12) where seq = 2")
    with pytest.raises(InputError, match=r"line 2 .* runtime fork one --at 1"):
        await store.read("one")


async def test_a_snapshot_ships_only_what_is_new_and_lasts_while_a_run_needs_it(url, workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "PART_BYTES", 30_000)
    database, large = Database(url), b"".join(hashlib.sha256(b"%d" % n).digest() for n in range(3000))
    here, there, later = (snapshots.SharedSnapshots(tmp_path / name, database) for name in "abc")
    camera, trees = Snapshotter(here, str(workspace)), [EMPTY]
    (workspace / "large").write_bytes(large)
    for step in range(5):
        (workspace / "small").write_text(str(step))
        trees.append((await camera.take("one", SnapshotsConfig())).tree)
        await here.ship("one", trees[-1], trees[-2])
    await here.ship("two", trees[3], EMPTY)
    [(stored,)] = await database("select sum(length(content)) from runtime.blobs")
    assert len(large) < stored < len(large) + 5000

    async def contents(store, tree):
        return [content async for content in store.contents([v.blob for v in (await store.files(tree)).values()])]

    assert await contents(there, EMPTY) == []
    assert await contents(there, trees[5]) == [large, b"4"]
    await database("delete from runtime.kept where run = 'one'")
    await snapshots.free(database)
    assert await contents(later, trees[3]) == [large, b"2"]
    with pytest.raises(SnapshotMissing):
        await later.files(trees[5])
