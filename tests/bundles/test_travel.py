"""A run goes to another machine."""

import io
import json
import os
import sys
import zipfile
from pathlib import Path

import anyio
import pytest
from PIL import Image

from runtime import Agent
from runtime.adapters.snapshots.recorder import Recorder
from runtime.core.fold import state_of
from tests.program import call, sh
from tests.travel.ground import (
    carry_on,
    commit,
    events_of,
    git,
    look,
    needs_sandbox,
    play,
    put,
    runtime,
    settings,
    stored,
    texts,
)

GOLDEN = Path(__file__).with_name("format-1.zip")
TOKEN, VALUE = "ghp_" + "a1B2" * 9, "Zq8vT3mK9xW2pL7r"


def helper(*outputs):
    return {"helper": {"description": "Helps.", "model": {"model_class": "deterministic", "outputs": list(outputs)}}}


def exported(run, format):
    file = Path(os.environ["RUNTIME_HOME"]).with_name("exported")
    runtime("export", run, "-f", format, "-o", file)
    return file.read_text()


def unzipped(file):
    with zipfile.ZipFile(file) as bundle:
        return b"\n".join(map(bundle.read, bundle.namelist())).decode(errors="replace")


def broken_at_step_two(workspace):
    put(workspace, {"a": "good\n", "deep/é b": b"\0\xff", "run.sh": "true\n", "gone/x": "x"})
    (workspace / "run.sh").chmod(0o755)
    (workspace / "link").symlink_to("../outside")
    steps = "$ echo more >> a; rm -r gone; echo file > gone", "$ sed -i s/good/bad/ a", "$ echo new > b"
    return play(workspace, *steps, "done")


def test_time_travel_gives_the_same_answers_there(workspace, tmp_path, send):
    run = broken_at_step_two(workspace)

    def answers(run, into):
        for step in range(4):
            runtime("fork", run, "--step", step, "--into", into / str(step))
        asked = ["diff", run], ["diff", run, "--step", 2], ["blame", run, "a"]
        found = json.loads(runtime("bisect", run, "--json", "--", "grep -q good a"))
        return [runtime(*words) for words in asked], found, look(into), exported(run, "patch")

    last, here = look(workspace), answers(run, tmp_path / "here")
    there = send(run)
    assert answers(there, tmp_path / "there") == here
    assert here[1]["step"] == 2 and look(tmp_path / "there/3") == last and not workspace.exists()
    runtime("replay", there)


def test_a_folder_at_the_old_path_is_never_looked_at(workspace, tmp_path, send, monkeypatch):
    put(workspace, {".gitignore": "local\n", "local": "theirs"})
    there = send(broken_at_step_two(workspace))
    put(workspace, {"local": "mine", "a": "mine", ".env": f"KEY={VALUE}"})
    before, seen, watching = look(workspace), [], [True]

    def watch(event, arguments):
        if watching and event in ("open", "os.scandir", "os.listdir", "subprocess.Popen"):
            seen.extend([arguments] if str(workspace) in str(arguments[:3]) else [])

    monkeypatch.chdir(tmp_path)
    sys.addaudithook(watch)
    try:
        assert f"[run {there} imported: " in runtime("show", there)
        runtime("diff", there), runtime("blame", there, "a"), runtime("replay", there)
        for format in "html", "markdown", "log", "atif", "mini", "patch", "bundle":
            runtime("export", there, "-f", format, "--at", len(events_of(there)) - 1, "-o", tmp_path / "out")
        runtime("fork", there, "--into", tmp_path / "copy")
        monkeypatch.chdir(workspace)
        assert "after step 2." in runtime("bisect", there, "--", "test ! -e local && grep -q good a")
        assert "untrusted" in runtime("rewind", there, "--step", 1, "--yes", code=2)
        runtime("rm", there)
    finally:
        watching.clear()
    assert not seen and look(workspace) == before


def test_bisect_hides_the_home_from_a_bundles_code(workspace, tmp_path, send, monkeypatch):
    needs_sandbox()
    there = send(play(workspace, "$ touch a", "done", environment={"env": {"THEIRS": "1"}}))
    put(tmp_path / "me", {"diary": "private"})
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    assert "after step 1." in runtime("bisect", there, "--", 'test ! -e a -a ! -e ~/diary -a -z "$THEIRS"')


def test_a_fork_from_any_event_is_untrusted_and_goes_on_with_the_users_settings(workspace, tmp_path, send):
    first = play(workspace, "$ echo 1 > a", "$ touch theirs", "done", "done")
    carry_on(first, "Again.")  # a resume would clear a mark that stood before it
    there = send(first)
    for seq in range(1, len(events_of(there)) + 1):
        assert state_of(events_of(runtime("fork", there, "--at", seq).strip())).foreign, seq
    fork = runtime("fork", there, "--step", 1, "--into", copy := tmp_path / "copy").strip()

    async def go():
        async with Agent(settings(copy, "unused", "$ cp a mine", "done")).resume(fork) as run:
            await run.rest()

    anyio.run(go)
    assert texts(copy) == {"a": "1", "mine": "1"} and not workspace.exists()


def test_a_fork_from_before_an_outside_logs_mark_is_untrusted_too(workspace, tmp_path):
    runtime("export", play(workspace, "$ touch a", "done"), "-o", log := tmp_path / "a.run.jsonl")
    stored_copy = runtime("fork", log).strip()
    assert state_of(events_of(runtime("fork", stored_copy, "--step", 1).strip())).foreign


def test_subagents_images_and_long_outputs_come_along_and_go_with_rm(workspace, tmp_path, send):
    Image.new("RGB", (4, 4), "red").save(picture := io.BytesIO(), "PNG")
    put(workspace, {"a.png": picture.getvalue()})
    agents = helper(sh("echo helped > h"), "The helper's answer.")
    steps = call("read_file", path="a.png"), "$ seq 100000", call("delegate", agent="helper", task="Help.")
    there, home = send(play(workspace, *steps, "done", agents=agents)), tmp_path / "other home"
    again = runtime("import", send.file).split()[-1]
    assert len(os.listdir(home / "runs")) == 4
    blobs = [blob.read_bytes() for blob in (home / "blobs").iterdir()]
    assert picture.getvalue() in blobs and any(b"\n50000\n" in blob for blob in blobs)
    runtime("rm", again)
    assert "echo helped" in exported(there, "markdown") and "+helped" in runtime("diff", there)
    runtime("rm", there)
    assert [path.name for path in home.rglob("*") if path.is_file()] == ["snapshots.lock"]


def test_a_subagent_that_was_cut_off_comes_along(workspace, send):
    run = play(workspace, call("delegate", agent="helper", task="Help."), "done", agents=helper(sh("echo hi"), "Yes."))
    started = next(event.seq for event in events_of(run) if type(event).__name__ == "ActionStarted")
    assert "echo hi" in exported(send(run, "--at", started), "markdown")


def test_no_secret_travels_wherever_and_whenever_it_was(workspace, tmp_path, send):
    only_once, in_child, in_output = "Hx7kQ2mW9zR4tY6u", "glpat-" + "x9Y8" * 6, "npm_" + "k3J4" * 9
    put(workspace, {
        "app.py": f"token = '{TOKEN}'\nconnect(PASSWORD=self.password, SECRET=a.B_C)\n",
        "deploy.sh": f"DB_PASSWORD={VALUE}\n",
        "notes": f"use {VALUE}\n", "blob.bin": f"\0{TOKEN}", f"{TOKEN}.txt": "", "id_rsa": "unshaped",
        "private/plan": "denied words", "asked.txt": "asked words", "seed": in_output,
    })  # fmt: skip
    steps = (
        call("write_file", path=".env", content=f"COOKIE={only_once}\n"), "$ cut -d= -f2 .env > copy", "$ rm .env",
        call("edit_file", path="app.py", old_string="token =", new_string="key ="), "$ seq 50000; cat seed; seq 50000",
        call("delegate", agent="helper", task="Help."), "done",
    )  # fmt: skip
    policy = {"deny": ["read_file private"], "ask": ["read_file asked.txt"]}
    there = send(play(workspace, *steps, policy=policy, agents=helper(sh(f"echo {in_child} > t; rm t"), "Yes.")))
    sent = unzipped(send.file) + stored(tmp_path / "other home") + send.said
    assert "\n49999\n" in sent and "> t; rm t" in sent
    for secret in TOKEN, VALUE, only_once, in_child, in_output, "unshaped", "denied words", "asked words":
        assert secret not in sent
    for path in ".env", "id_rsa", "private/plan", "asked.txt", "blob.bin":
        assert f"Left out: {path}: " in send.said
    assert "Masked in: app.py" in send.said and "Left out: .env" in runtime("diff", there, "--step", 1)
    assert "+key = '[masked:" in runtime("diff", there) and "=self.password, SECRET=a.B_C" in runtime(
        "blame", there, "app.py"
    )
    runtime("fork", there, "--into", tmp_path / "copy")
    assert set(look(tmp_path / "copy")) == {"app.py", "deploy.sh", "notes", "seed", "copy"}
    runtime("replay", there)


@pytest.mark.parametrize("gone", [False, True])
def test_ignored_files_stay_behind_even_if_a_tool_touched_them(workspace, tmp_path, monkeypatch, gone):
    def late(self, due, state, handled, writers, take=Recorder.take):  # as if the read had beaten the first snapshot
        return take(self, due, state, {*handled, str(workspace / "old.local")}, writers)

    monkeypatch.setattr(Recorder, "take", late)
    put(workspace, {".gitignore": "*.local\n", "old.local": "a\nunsaid", "kept.local": "tracked", "b.local": "unsaid"})
    commit(workspace), git(workspace, "add", "-f", "kept.local")
    edit = call("edit_file", path="old.local", old_string="a\n", new_string="b\n")
    steps = call("read_file", path="old.local", limit=1), edit, call("write_file", path="new.local", content="x")
    run = play(workspace, *steps, "$ rm .gitignore", "done")
    if gone:
        workspace.rename(tmp_path / "moved")
    said = runtime("export", run, "-o", tmp_path / "a.run.zip")
    runtime("fork", runtime("import", tmp_path / "a.run.zip").split()[-1], "--into", tmp_path / "copy")
    assert set(look(tmp_path / "copy")) == {"kept.local"}
    assert all(f"Left out: {name}.local: it is ignored" in said for name in ("old", "new", "b"))


def test_todays_deny_rules_count_too(workspace, send):
    put(workspace, {"payroll": "salaries", "git~1/x": ""})
    run = play(workspace, "$ touch a", "done")
    put(Path(os.environ["RUNTIME_CONFIG"]).parent, {"config.toml": '[policy]\ndeny = ["read_file payroll"]'})
    send(run)
    assert "salaries" not in unzipped(send.file) and "Left out: git~1/x" in send.said


def test_a_rewound_run_travels(workspace, tmp_path, send):
    put(workspace, {".env": "A=1"})
    run = play(workspace, "$ echo 1 > a", "$ echo 2 > a", "done")
    runtime("rewind", run, "--step", 1, "--yes")
    diff, there = runtime("diff", run), send(run)
    assert runtime("diff", there) == diff
    runtime("fork", there, "--into", tmp_path / "copy")
    assert texts(tmp_path / "copy") == {"a": "1"}


def test_the_first_format_still_opens(tmp_path):
    run = runtime("import", GOLDEN).split()[-1]
    assert "-    return a - b\n+    return a + b" in runtime("diff", run)
    assert "It subtracts." in exported(run, "markdown")
    runtime("fork", run, "--step", 0, "--into", tmp_path / "copy")
    assert set(look(tmp_path / "copy")) == {"calc.py", "link", "tests/check.sh"}
