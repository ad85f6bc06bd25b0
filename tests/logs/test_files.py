import io
import json
import stat

import pytest
from hypothesis import given, settings

from runtime import Agent, Failure, InputError
from runtime.adapters.logs.codec import Codec, encode_all, sanitized
from runtime.adapters.logs.files import FileStore, Reader
from runtime.app.archive import Archive, stamped
from runtime.core.fold import fold
from runtime.schemas import events as ev
from runtime.testing.runs import logs
from tests.program import scripted, sh

pytestmark = pytest.mark.anyio


@pytest.fixture
def agent(workspace):
    tables = {"agent": {"mode": "yolo"}, "environment": {"cwd": str(workspace)}, "snapshots": {"enabled": False}}
    return Agent(scripted(sh("echo naïve \u2028 日本"), "Done.", **tables))


@pytest.fixture
async def log(agent, home):
    return FileStore(home).path((await agent.arun("A task\u2028with ☃.")).id)


@settings(max_examples=20)
@given(logs())
def test_any_log_reads_back_as_it_was_written(events):
    assert Codec().read(io.BytesIO(encode_all(events))) == events


async def test_a_log_is_private_and_plain_json(log):
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
    lines = [json.loads(line) for line in log.read_bytes().split(b"\n")[:-1]]
    assert [line["seq"] for line in lines] == list(range(1, len(lines) + 1))
    assert all({"type", "time", "crc"} <= line.keys() for line in lines)


async def test_a_log_cut_at_any_byte_loads(log):
    whole = log.read_bytes()
    for cut in range(whole.index(b"\n"), len(whole)):
        events = Codec().read(io.BytesIO(whole[:cut]))
        assert len(events) == whole[: cut + 1].count(b"\n")


async def test_a_cut_log_resumes_and_takes_appends(log, agent):
    whole = log.read_bytes()
    ends = [at for at, byte in enumerate(whole) if byte == 10]
    inside_a_character = whole.rindex("日".encode()) + 1
    for cut in [inside_a_character, *ends[1:], *(end + 1 for end in ends[1:]), *(end - 9 for end in ends[2:])]:
        log.write_bytes(whole[:cut])
        async with agent.resume(log.parent.name) as run:
            await run.rest()
        assert run.result == "Done."
        assert fold(Reader(log).read()).state == run.state


@pytest.mark.parametrize("tail", [b'{"type":"user.mess', b"\0" * 500])
async def test_a_torn_tail_is_set_aside_by_a_writer_and_left_alone_by_a_reader(log, agent, tail):
    whole = log.read_bytes()
    log.write_bytes(whole + tail)
    Reader(log).read()
    assert log.read_bytes() == whole + tail
    async with agent.resume(log.parent.name) as run:
        assert "set aside" in run.notices[0]
    assert [path.read_bytes() for path in log.parent.glob("torn-*")] == [tail]


@pytest.mark.parametrize(
    "damage",
    [
        lambda lines: [*lines[:4], lines[4].replace(b'"seq":5', b'"seq":6'), *lines[5:]],
        lambda lines: [*lines[:4], *lines[5:]],
        lambda lines: [*lines[:4], lines[5], lines[4], *lines[6:]],
        lambda lines: [*lines[:4], b"\0" * 90 + b"\n", *lines[5:]],
    ],
    ids=["changed", "missing", "swapped", "zeroed"],
)
async def test_other_damage_is_refused_with_its_line_and_a_way_out(log, agent, damage):
    damaged = b"".join(damage(io.BytesIO(log.read_bytes()).readlines()))
    log.write_bytes(damaged)
    with pytest.raises(InputError, match=r"line 5 .*runtime fork .* --at 4"):
        async with agent.resume(log.parent.name):
            pass
    assert log.read_bytes() == damaged
    assert len(Reader(log).read(upto=4)) == 4
    assert [summary.status async for summary in Archive().summaries()] == ["damaged"]


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        bytes.rstrip,
        lambda data: data + b"\n",
    ],
    ids=["crlf", "bom", "no final newline", "blank last line"],
)
async def test_a_log_that_an_editor_saved_is_the_same_log(log, agent, resave):
    events = Reader(log).read()
    log.write_bytes(resave(log.read_bytes()))
    assert Reader(log).read() == events
    async with agent.resume(log.parent.name) as run:
        await run.rest()
    assert Reader(log).read()[:-1] == events


async def test_a_newer_format_is_refused_by_name(log):
    log.write_bytes(log.read_bytes().replace(b'"format":1', b'"format":7', 1))
    with pytest.raises(InputError, match="format 7"):
        Reader(log).read()


async def test_there_is_one_writer_and_any_number_of_readers(log, home):
    store, run = FileStore(home), log.parent.name
    first, events = await store.open(run)
    with pytest.raises(InputError, match=r"is open in process \d+"):
        await store.open(run)
    with pytest.raises(InputError, match="is open"):
        await store.remove(run)
    assert await store.has_writer(run) and await store.read(run) == events
    await first.close()
    assert not await store.has_writer(run)


def test_a_lone_surrogate_cannot_make_a_line_unreadable():
    event = sanitized(stamped([ev.UserMessage("a\ud800b")])[0])
    assert event.text == "a?b"


async def test_a_home_that_cannot_be_written_is_said(agent, home):
    home.write_text("a file, not a folder")
    with pytest.raises(Failure, match=r"Cannot write a new log .* RUNTIME_HOME"):
        await agent.arun("Task.")
