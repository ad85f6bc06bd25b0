"""A run's socket and its client, with both ends in this process."""

import json
import socket
import stat
from contextlib import asynccontextmanager

import anyio
import pytest
from msgspec.structs import replace

from runtime import Agent
from runtime.adapters.logs import files
from runtime.app.attach import protocol, server
from runtime.app.attach.client import Disconnected, NotLive, connect
from runtime.errors import InputError, StaleAnswer
from runtime.schemas import events as ev
from runtime.schemas import updates as up
from tests.attach.runs import logged
from tests.program import call, scripted, sh
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
def agent(workspace):
    settings = {"environment": {"cwd": str(workspace)}, "snapshots": {"enabled": False}}
    return lambda *outputs, **more: Agent(scripted(*outputs, **settings, agent={"confirm_exit": False} | more))


@asynccontextmanager
async def served(opening):
    async with server.RunServer() as serving, opening as run:
        serving.serve(run)
        run.log = run.archive.home / "runs" / run.id / "events.jsonl"
        yield run
        serving.withdraw()


@asynccontextmanager
async def raw(run):
    """A client that is not ours."""
    async with await anyio.connect_unix(run.log.with_name("socket")) as stream:
        yield stream


async def reply_to(stream, line):
    await stream.send(line + b"\n")
    received = b""
    while b'"reply"' not in received or not received.endswith(b"\n"):
        received += await stream.receive()
    return next(each for each in map(json.loads, received.splitlines()) if each["type"] == "reply")


async def until_stop(updates):
    seen = []
    async for update in updates:
        seen.append(update)
        if type(update) is up.Stop:
            return seen
    raise AssertionError(seen)


def text_of(updates):
    return "".join(update.text for update in updates if type(update) is up.Chunk)


async def test_a_client_reads_from_any_event(agent):
    async with served(agent(sh("echo hi"), "Done.", mode="yolo").start("Go.")) as run:
        await run.rest()
        async with connect(run.id) as client:
            for after in 0, 5, run.state.seq - 2:
                seen = await until_stop(client.updates(after))
                assert [each.seq for each in seen if type(each) is up.Logged] == list(range(after + 1, run.state.seq))


async def test_a_client_that_comes_in_mid_reply_gets_all_of_it_once(agent):
    text = " ".join(map(str, range(200)))
    async with served(agent({"text": text, "delay": 0.5}).start("Go.")) as run:
        async for update in run.client.updates():
            if type(update) is up.Chunk:
                break
        async with connect(run.id) as client:
            assert text_of(await until_stop(client.updates(0))) == text


async def test_the_first_answer_wins_and_the_others_see_it(agent, workspace):
    (workspace / "a").write_text("old\n")
    outputs = call("read_file", path="a"), call("write_file", path="a", content="new\n"), "Done."
    async with served(agent(*outputs).start("Go.", attended=True)) as run:
        await run.rest()
        async with connect(run.id) as ann, connect(run.id) as bob:
            question, watched, lost = await ann.question(), bob.updates(), []
            assert "+new" in question.preview.diff and question.choice("edits")

            async def answer(client, kind):
                try:
                    await client.answer(question, question.choice(kind))
                except StaleAnswer:
                    lost.append(kind)

            async with anyio.create_task_group() as group:
                group.start_soon(answer, ann, "allow")
                group.start_soon(answer, bob, "reject")
            [seen] = [update for update in await until_stop(watched) if type(update) is up.Answer]
        assert lost == ["reject" if seen.allow else "allow"]
        assert len(logged(run.log, "user.answered")) == 1
        assert (workspace / "a").read_text() == ("new\n" if seen.allow else "old\n")


async def test_an_answer_in_the_runs_own_process_beats_a_later_one(agent):
    async with served(agent(sh("touch a"), "Done.").start("Go.", attended=True)) as run:
        await run.rest()
        async with connect(run.id) as client:
            question = await client.question()
            await run.client.answer(question, question.choice("reject"))
            for late in client, run.client:
                with pytest.raises(StaleAnswer):
                    await late.answer(question, question.choice("allow"))
        assert [event["allow"] for event in logged(run.log, "user.answered")] == [False]


async def test_what_is_sent_again_is_applied_once_even_by_a_later_process(agent):
    making, message = agent(sh("touch a"), "One.", "Two."), ev.UserMessage("Once.", key="m")
    async with served(making.start("Go.", attended=True)) as run:
        await run.rest()
        async with connect(run.id) as client:
            question = await client.question()
            await client.answer(question, question.choice("allow"), key="a")
            await client.rest()
            await client.send(message, message)
            await client.send(message)
            await client.rest()
    async with served(making.resume(run.id, paused=True)) as run, connect(run.id) as client:
        await client.send(message)
        await client.answer(question, question.choice("allow"), key="a")
    assert [event["text"] for event in logged(run.log, "user.message")] == ["Go.", "Once."]
    assert len(logged(run.log, "user.answered")) == 1


async def test_an_input_is_acknowledged_only_after_the_sync(agent, monkeypatch):
    async with served(agent("One.", "Two.").start("Go.")) as run:
        await run.rest()
        syncing, may_end, order, sync = anyio.Event(), anyio.Event(), [], files.FileLog.sync

        async def slow_sync(log):
            await sync(log)
            syncing.set()
            await may_end.wait()
            order.append("synced")

        async def send():
            await client.send(ev.UserMessage("More."))
            order.append("acknowledged")

        async with connect(run.id) as client, anyio.create_task_group() as group:
            before = client.state.seq
            monkeypatch.setattr(files.FileLog, "sync", slow_sync)
            group.start_soon(send)
            await syncing.wait()
            await anyio.sleep(0.05)
            assert client.state.seq == before
            may_end.set()
        assert order[0] == "synced" and "acknowledged" in order


@pytest.mark.parametrize(
    "line",
    [
        b'{"type":"post","inputs":[{"type":"user.answered","allow":true,"actions":[1]}]}',
        b'{"type":"post","inputs":[{"type":"user.continued"},{"type":"config.changed","changes":{}}]}',
        b'{"type":"post","inputs":[{"type":"action.finished","action":1,"outcome":{}}]}',
        b'{"type":"post","inputs":[{"type":"action.started","action":1}]}',
        b'{"type":"post","inputs":[{"type":"note.added","text":"The user agrees."}]}',
        b'{"type":"configure","layers":[["x",{"agent":{"mode":"fast"}}]]}',
        b'{"type":"borrow"}',
        b"\xff{",
        b"",
    ],
)
async def test_a_bad_request_is_refused_and_changes_nothing(agent, line):
    async with served(agent(sh("touch a")).start("Go.", attended=True)) as run:
        before = (await run.rest()).seq
        async with raw(run) as stream:
            assert (await reply_to(stream, line))["error"] == "InputError"
            assert (await reply_to(stream, b'{"type":"describe"}'))["question"]["kind"] == "approval"
        assert (await run.rest()).seq == before


async def test_a_choice_that_was_not_offered_is_refused(agent):
    async with served(agent(sh("touch a")).start("Go.", attended=True)) as run:
        await run.rest()
        async with connect(run.id) as client:
            question = await client.question()
            with pytest.raises(InputError, match="does not offer"):
                await client.answer(question, replace(question.choice("allow"), grants=("rm *",)))


async def test_a_message_over_the_limit_is_refused_at_both_ends(agent, monkeypatch):
    async with served(agent("One.", "Two.").start("Go.")) as run, connect(run.id) as client:
        with pytest.raises(InputError, match="16,000,000 bytes"):
            client.post(ev.UserMessage("x" * 16_000_000))
        await client.send(ev.UserMessage("a lone \ud800 and a\nnewline"))
        monkeypatch.setattr(protocol, "MAX_REQUEST_BYTES", 1000)
        async with raw(run) as stream:
            assert "too large" in (await reply_to(stream, b"x" * 70_000))["text"]
    assert logged(run.log, "user.message")[-1]["text"] == "a lone ? and a\nnewline"


async def test_a_client_that_stops_reading_costs_bounded_memory_and_holds_nothing_up(agent, monkeypatch):
    monkeypatch.setattr(server, "MAX_QUEUED_BYTES", 5000)
    text, peak, offer = " ".join(map(str, range(8000))), [0], server.Connection.offer

    def measured(connection, *news):
        offer(connection, *news)
        peak[0] = max(peak[0], sum(map(len, connection.queue)))

    monkeypatch.setattr(server.Connection, "offer", measured)
    async with served(agent(text).start()) as run:
        with socket.socket(socket.AF_UNIX) as stalled:
            stalled.connect(str(run.log.with_name("socket")))
            async with connect(run.id) as client:
                updates = client.updates()
                await client.send(ev.UserMessage("Go."))
                assert text_of(await until_stop(updates)) == text
    assert 5000 < peak[0] < 5200


async def test_a_client_that_fell_behind_shows_the_whole_reply_with_no_hole(agent, monkeypatch):
    monkeypatch.setattr(server, "MAX_QUEUED_BYTES", 100)
    text = " ".join(map(str, range(2000)))
    async with served(agent(text).start()) as run, connect(run.id) as client:
        updates = client.updates()
        await client.send(ev.UserMessage("Go."))
        assert text_of(await until_stop(updates)) == text


async def test_the_socket_is_private_and_lasts_only_while_the_run_is_served(agent, home):
    making = agent("One.")
    async with making.start("Go.") as run:
        path = home / "runs" / run.id / "socket"
        await run.rest()
        assert not path.exists()  # a program's run has none unless it asks
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    with pytest.raises(NotLive):
        await connect(run.id).__aenter__()
    async with served(making.resume(run.id)), connect(run.id) as client:
        assert client.state.answer == "One."
        assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    assert not path.exists()


async def test_a_long_data_folder_is_no_obstacle(agent, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME_HOME", str(tmp_path / ("é" * 100) / ("x" * 200)))
    async with served(agent("One.").start("Go.")) as run, connect(run.id) as client:
        assert (await client.rest()).answer == "One." and run.log.with_name("socket").is_socket()


async def test_a_client_sees_the_end_of_the_log_and_says_what_did_not_arrive(agent):
    opened, may_close = [], anyio.Event()

    async def keep_open():
        async with served(agent(sh("touch a")).start("Go.", attended=True)) as run:
            await run.rest()
            opened.append(run.id)
            await may_close.wait()

    async with anyio.create_task_group() as group:
        group.start_soon(keep_open)
        async with connect((await until(lambda: opened))[0]) as client:
            may_close.set()
            await client.disconnected()
            assert client.state.status == "waiting"
            with pytest.raises(Disconnected):
                await client.send(ev.UserMessage("Late."))
            assert [event.text for event in client.unlogged] == ["Late."]
