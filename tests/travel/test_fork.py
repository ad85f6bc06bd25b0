import json
import shutil

from runtime.core.fold import state_of
from runtime.schemas import events as ev
from tests.travel.ground import carry_on, events_of, heard, look, play, play_granting, put, runtime


def state(run):
    return state_of(events_of(run))


def test_a_fork_at_any_event_has_files_and_loads_and_the_parent_is_untouched(workspace, tmp_path, cli):
    parent = play(workspace, "$ echo 1 > a", "$ echo 2 > a", "done")
    log, events, files = cli.logs()[0].read_bytes(), events_of(parent), {}
    for event in events:
        if isinstance(event, ev.SnapshotTaken) and event.cause == "action" and not event.activity.writers:
            files = {"a": (b"%d\n" % event.step, False)}
        fork = runtime("fork", parent, "--at", event.seq, "--into", tmp_path / str(event.seq)).strip()
        assert look(tmp_path / str(event.seq)) == files, event
        assert state(fork).forked_from == (parent, event.seq)
    assert cli.logs()[0].read_bytes() == log


def test_a_fork_carries_the_snapshot_of_its_step_not_that_of_today(workspace):
    parent = play(workspace, "$ echo 1 > a", "$ echo 2 > a", "done")
    assert "+1\n" in runtime("diff", runtime("fork", parent, "--step", 1).strip())


def test_into_works_in_the_new_folder_tells_the_model_and_drops_grants(workspace, tmp_path):
    parent, copy = play_granting(workspace), tmp_path / "new place"
    assert state(runtime("fork", parent, "--step", 1).strip()).grants == ("touch *",)
    fork = runtime("fork", parent, "--step", 1, "--into", copy).strip()
    assert carry_on(fork).status == "waiting" and set(look(copy)) == {"a"}
    assert carry_on(fork, answer=(True, "")).status == "done" and set(look(copy)) == {"a", "b"}
    assert str(copy) in "".join(heard(fork))


def test_a_parked_question_can_be_answered_both_ways(workspace):
    parent = play(workspace, "$ touch a", "done", agent={})
    carry_on(runtime("fork", parent).strip(), answer=(False, "no"))
    assert look(workspace) == {}
    carry_on(runtime("fork", parent).strip(), answer=(True, ""))
    assert set(look(workspace)) == {"a"}


def test_a_fork_takes_other_settings_and_a_slip_in_them_leaves_nothing(workspace):
    parent = play(workspace, "$ true", "done")
    runtime("fork", parent, "-c", "agent.nonsense=1", code=2)
    assert len(json.loads(runtime("list", "--all", "--json"))) == 1
    fork = runtime("fork", parent, "--step", 1, "-m", "other", "-c", 'model.outputs=["", "otherwise"]').strip()
    end = carry_on(fork)
    assert (end.config.model.model_name, end.finish.answer) == ("other", "otherwise")
    assert "They diverge at step 2" in (said := runtime("diff", parent, fork)) and "otherwise" in said


def test_the_good_part_of_a_damaged_log_is_saved(workspace, cli):
    play(workspace, "$ touch a", "done")
    lines = cli.logs()[0].read_bytes().splitlines(keepends=True)
    cli.logs()[0].write_bytes(b"".join([*lines[:9], b"garbage\n", *lines[10:]]))
    assert "--at 9" in runtime("fork", cli.logs()[0], code=2)
    assert state(runtime("fork", cli.logs()[0], "--at", 9).strip()).forked_from[1] == 9


def test_a_fork_of_an_untrusted_log_is_foreign_and_cannot_rewind_files(workspace, cli, tmp_path):
    play(workspace, "$ touch a", "done")
    fork = runtime("fork", shutil.copy(cli.logs()[0], tmp_path / "theirs.jsonl")).strip()
    assert state(fork).foreign
    assert "untrusted" in runtime("rewind", fork, "--step", 0, "--yes", code=2)


def test_into_overwrites_nothing_and_a_missing_snapshot_leaves_no_folder(workspace, home, tmp_path):
    put(workspace, {"a": "x"})
    parent = play(workspace, "done")
    assert "not empty" in runtime("fork", parent, "--into", workspace, code=2)
    shutil.rmtree(home / "snapshots")
    assert "missing" in runtime("fork", parent, "--into", tmp_path / "copy", code=2)
    assert not (tmp_path / "copy").exists()
