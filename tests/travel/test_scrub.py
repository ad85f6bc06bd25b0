"""`runtime scrub`, which takes secrets out of what is stored."""

import json
import re
import sys

import anyio
import pytest
from msgspec.structs import replace

from runtime import Agent, Verdict
from runtime.adapters import disk
from runtime.adapters.logs.codec import encode_all
from runtime.adapters.logs.files import FileStore
from runtime.app.archive import Archive
from runtime.core.fold import last_request
from runtime.core.patch import patched
from runtime.schemas import events as ev
from tests.program import call, sh
from tests.travel.ground import carry_on, events_of, heard, play, put, runtime, settings, stored, texts

BODY = "Zx81Qw7Lm3Np5Rt9Vb2Yc4Hd6Jf0Kg8SaE1uIo7T"
TOKEN = f"ghp_{BODY}"


def scrub(*arguments, **options):
    return json.loads(runtime("scrub", *arguments, "--yes", "--json", **options))


def test_a_secret_leaves_the_run_and_its_kin_which_still_replay_and_resume(workspace, home, cli):
    put(workspace, {"token": f"{TOKEN}\n", "other": "0"})
    (workspace / "empty").mkdir()
    helper = {"helper": {"description": "Helps.", "model": {"outputs": [sh("cat token"), f"It is {TOKEN}"]}}}
    long = "$ cat token; seq 9999; cat token; seq 9999; echo 1 > other"
    run = play(workspace, long, call("delegate", agent="helper", task="Look."), "first", "second", agents=helper)
    fork, unrelated = runtime("fork", run, "--step", 1).strip(), play(workspace / "empty", "done")
    with open(home / "runs" / run / "events.jsonl", "a") as log:
        log.write(f'{{"type":"user.message","text":"{TOKEN[:-1]}')
    put(home, {"history.jsonl": f'"use {TOKEN}"\n"hello"\n'})
    runtime("list", "--all")
    assert "token" in runtime("scrub", run, code=2) and TOKEN in stored(home)

    report = scrub(run)
    assert len(report["scrubbed"]) == 3 and {run, fork} < set(report["scrubbed"]) and not report["in_other_runs"]
    assert BODY[:20] not in stored(home) and '"hello"' in stored(home)
    assert [log.parent.name for log in cli.logs()[-3:]] == [fork, unrelated, run]
    runtime("replay", *report["scrubbed"])
    [spill] = re.findall(r"output-(\w+)", heard(run)[2])
    [blob] = (home / "blobs").iterdir()
    assert blob.name.startswith(spill) and blob.read_text().count("[masked:token]") == 2
    assert scrub(run)["scrubbed"] == []

    assert carry_on(run, "again").finish.answer == "second"
    runtime("rewind", run, "--step", 0, "--yes")
    assert texts(workspace) == {"token": TOKEN, "other": "0"}


def test_a_scrub_that_is_cut_short_loses_no_stored_output(workspace, home, monkeypatch):
    def stop_at_log(path, content, write=disk.write_private):
        sys.exit(9) if path.name == "events.jsonl" else write(path, content)

    run = play(workspace, f"$ seq 9999; echo {TOKEN}; seq 9999", "done")
    with monkeypatch.context() as patch:
        patch.setattr(disk, "write_private", stop_at_log)
        runtime("scrub", run, "--yes", code=9)
    assert scrub(run)["scrubbed"] == [run] and BODY not in stored(home)
    [spill] = re.findall(r"output-(\w+)", heard(run)[2])
    [blob] = (home / "blobs").glob(f"{spill}*")
    assert "[masked:token]" in blob.read_text()


def test_a_secret_of_any_shape_can_be_given_on_stdin(workspace, home):
    run = play(workspace, call("write_file", path="a", content='sésame "ouvre"'), "$ cat a", "done")
    assert scrub(run)["scrubbed"] == []
    assert "6 characters" in runtime("scrub", run, "--stdin", input="abc\n", code=2)
    assert scrub(run, "--stdin", input='\ufeffsésame "ouvre"\r\n\r\n')["scrubbed"] == [run]
    assert "ouvre" not in stored(home)
    runtime("replay", run)
    assert "holding a secret" in runtime("rewind", run, "--step", 0, "--yes")
    assert list(texts(workspace)) == ["a"]


def test_a_value_that_a_label_gives_away_goes_everywhere_unless_it_is_a_mere_word(workspace, home):
    run = play(workspace, "$ echo PASSWORD=hunter22x SECRET=postgres", "Log in to postgres with hunter22x.")
    scrub(run)
    assert heard(run)[-1] == "Log in to postgres with [masked:secret]." and "hunter22x" not in stored(home)


def test_a_private_key_goes_whole_and_so_does_a_line_of_it_alone(workspace, home):
    put(workspace, {"key": f"-----BEGIN PRIVATE KEY-----\n{BODY}\nShortEnd=\n-----END PRIVATE KEY-----\n"})
    scrub(play(workspace, "$ sed -n 2p key", "$ cat key; seq 9999; cat key; seq 9999", "done"))
    assert BODY not in stored(home) and "ShortEnd" not in stored(home)


def test_no_rewind_writes_over_or_deletes_a_file_that_was_taken_out_of_the_snapshots(workspace, home):
    put(workspace, {"a": TOKEN})
    run = play(workspace, "$ cat a; echo clean > a; touch b", "done")
    runtime("rewind", run, "--step", 0, "--yes")
    scrub(run)
    assert BODY not in stored(home)
    assert "may be yours" in runtime("rewind", run, "--undo", "--yes")
    assert texts(workspace) == {"a": TOKEN, "b": ""}


@pytest.mark.parametrize("dialect", ["tools", "text"])
def test_a_run_that_would_not_be_decided_again_keeps_its_decisions(workspace, home, dialect):
    outputs = sh(f"echo {TOKEN}; seq 99", text=f"With {TOKEN}:"), "done"
    config = settings(workspace, *outputs, agent={}, model={"dialect": dialect})
    run = Agent(config, confirm=lambda case: Verdict("allow", "mine")).run(f"{TOKEN} {'and more ' * 9}").id
    first, *rest = events_of(run)
    old = {"config": {"agent": {"instance_template": "x"}, "model": {"observation_template": "x"}}}
    first = replace(first, setup=patched(first.setup, old))  # as if an earlier version had rendered them
    FileStore(home).path(run).write_bytes(encode_all([first, *rest]))
    before = heard(run)
    assert "finds a difference" in runtime("scrub", run, "--yes")
    assert heard(run) == [text.replace(TOKEN, "[masked:token]") for text in before] and BODY not in stored(home)
    assert b"[masked:token]" in b"".join(last_request(events_of(run)).messages)


def test_what_cannot_be_reached_is_said(workspace, home, tmp_path):
    put(workspace, {"a": TOKEN})
    run, other = play(workspace, "$ cat a", "done"), play(workspace, "$ touch a", "done")
    fork = runtime("fork", run).strip()
    log, _ = anyio.run(Archive().store.open, fork)
    before = stored(home)
    assert f"{fork} is open" in runtime("scrub", run, "--yes", code=2) and stored(home).count(BODY) == before.count(
        BODY
    )
    anyio.run(log.close)
    report = scrub(run)
    assert set(report["scrubbed"]) == {run, fork} and report["in_other_runs"]
    runtime("fork", other, "--into", tmp_path / "copy")
    assert texts(tmp_path / "copy") == {"a": TOKEN}
    assert other in scrub("--all", "--stdin", input=TOKEN)["scrubbed"] and BODY not in stored(home)


def test_a_given_word_that_the_log_needs_changes_nothing(workspace, cli):
    run = play(workspace, "$ true", "done", agent={"mode": "confirm"})
    log = cli.logs()[0].read_bytes()
    assert "log itself needs" in scrub(run, "--stdin", input="confirm", code=1)["failed"][run]
    assert cli.logs()[0].read_bytes() == log


def test_a_password_that_is_also_the_workspaces_name_leaves_the_run_its_workspace(tmp_path):
    put(workspace := tmp_path / "shop2024", {"a": "PASSWORD=shop2024"})
    run = play(workspace, "$ cat a", "first", "second")
    assert "log itself needs" in scrub(run, "--stdin", input="shop2024", code=1)["failed"][run]
    assert scrub(run)["scrubbed"] == [run] and "PASSWORD=[masked:secret]" in heard(run)[2]
    assert carry_on(run, "again").finish.answer == "second"


@pytest.mark.anyio
async def test_a_writer_that_waited_for_the_lock_adds_to_the_new_log(workspace, home):
    run, store = (await Agent(settings(workspace, "done")).arun("go")).id, FileStore(home)

    async def write():
        log, events = await store.open(run)
        log.append(ev.Noted("later", seq=len(events) + 1))
        await log.sync()
        await log.close()

    held, events = await store.open(run)
    async with anyio.create_task_group() as group:
        group.start_soon(write)
        await anyio.wait_all_tasks_blocked()
        disk.write_private(store.path(run), encode_all(events))
        await held.close()
    assert (await store.read(run))[-1].text == "later"
