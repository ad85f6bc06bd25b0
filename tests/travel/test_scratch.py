"""`bisect` and `rerun`, which work in scratch copies."""

import json
import shutil
import sys
import venv

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime import Agent
from runtime.adapters.environments.sandbox import bubblewrap
from runtime.app.travel.bisect import search
from tests.program import call, sh
from tests.travel.ground import carry_on, commit, look, needs_sandbox, play, play_granting, put, runtime, settings


@pytest.fixture
def no_sandbox(monkeypatch):
    monkeypatch.setattr(bubblewrap, "problem", lambda: "There is no bubblewrap.")


@pytest.fixture(params=["sandbox", "none"])
def either(request):
    needs_sandbox() if request.param == "sandbox" else request.getfixturevalue("no_sandbox")


def bisect(run, *command, flags=(), code=0):
    return json.loads(runtime("bisect", run, "--json", *flags, "--", *command, code=code))


def rerun(run, *flags, code=0):
    return json.loads(runtime("rerun", run, "--json", *flags, code=code))


@given(st.lists(st.booleans(), min_size=1, max_size=40))
def test_the_search_finds_the_first_failure_or_with_no_time_to_spare_a_true_turning_point(middle):
    failing, tried = [*middle, True], []

    async def fails(index):
        tried.append(index)
        return failing[index]

    found, _ = anyio.run(search, len(failing), fails, 0)
    assert not found if failing[0] else failing[found] and not failing[found - 1]
    assert len(tried) <= 1 + len(failing).bit_length()
    first = 0 if all(failing) else failing.index(True, failing.index(False))
    assert anyio.run(search, len(failing), fails, 999) == (first, 0)


@pytest.mark.slow
def test_bisect_shows_the_step_with_its_reasoning_command_and_diff(workspace, either):
    put(workspace, {"a": "good\n"})
    bad = sh("echo bad > a", text="Tidying.", thinking="Hmm.")
    run = play(workspace, "$ touch b", "$ cat a", bad, "$ touch c", "done")
    before = look(workspace)
    found = bisect(run, "rm -f b; grep good a")
    assert (found["step"], found["reasoning"], found["actions"]) == (3, "Hmm.\n\nTidying.", ["$ echo bad > a"])
    assert "-good\n+bad" in found["diff"] and look(workspace) == before


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["echo 2 > d/x", "mv d t; mv e d; mv t e", "chmod +x d/x", "rm -r d; ln -s e d"])
def test_each_trial_begins_with_its_own_files_whatever_the_last_did_to_the_copy(workspace, no_sandbox, harm):
    put(workspace, {"d/x": "1", "e/x": "2"})
    run = play(workspace, "$ touch a", "$ touch broken", "$ touch b", "done")
    fresh = "grep 1 d/x && test ! -x d/x -a ! -e junk && test ! -e broken"
    command = f"{fresh}; code=$?; {harm}; mkdir -p junk/.git; touch junk/f; chmod 500 junk; exit $code"
    assert bisect(run, command)["step"] == 2


@pytest.mark.slow
def test_bisect_says_when_there_is_no_such_step(workspace, no_sandbox):
    run = play(workspace, "$ touch a", "$ touch b", "$ rm a", "done")
    assert bisect(run, "true", code=1) == {"step": None}
    assert bisect(run, "false", code=1)["already"]
    assert bisect(run, "test", "-e", "a", flags=["--all"])["step"] == 3
    assert bisect(run, "test -e a", flags=["--good", 1])["step"] == 3
    assert "cannot be run" in runtime("bisect", run, "--", "no-such-program", code=2)


def test_bisect_does_not_blame_a_step_for_a_persons_edit(workspace, no_sandbox):
    run = play(workspace, "$ touch a", "first", "$ touch b", "second")
    put(workspace, {"broken": ""})
    carry_on(run, "again")
    assert bisect(run, "test ! -e broken").items() >= {"step": 2, "by": "person"}.items()


def python_project(workspace, environment):
    put(workspace, {"src/package.py": "VALUE = 1\n"})
    venv.create(environment, symlinks=True)
    site = environment / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
    put(site, {"editable.pth": f"{workspace}/src\n"})
    return play(workspace, "$ touch a", "$ echo 'VALUE = 2' > src/package.py", "$ touch b", "done")


@pytest.mark.slow
@pytest.mark.parametrize("place", [".venv", "../outside"])
def test_bisect_works_with_an_editable_install_and_refuses_without_a_sandbox(workspace, place, request):
    needs_sandbox()
    run = python_project(workspace, environment := (workspace / place).resolve())
    before, command = look(workspace), [f"{environment}/bin/python", "-c", "import package; assert package.VALUE == 1"]
    assert bisect(run, *command)["step"] == 2
    assert look(workspace) == before
    request.getfixturevalue("no_sandbox")
    assert "needs a sandbox" in runtime("bisect", run, "--", *command, code=2)


@pytest.mark.slow
@pytest.mark.parametrize("overlays", [True, False])
def test_bisect_has_packages_installed_later_and_ignored_files_but_cannot_change_them(
    workspace, overlays, tmp_path, monkeypatch
):
    needs_sandbox()
    if not overlays:
        older = f'#!/bin/sh\ncase "$*" in *--tmp-overlay*) exit 1;; esac\nexec {shutil.which("bwrap")} "$@"\n'
        put(tmp_path, {"bin/bwrap": older})
        (tmp_path / "bin" / "bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    put(workspace, {".gitignore": "dist/\n", "dist/out": "old", "a": "good"})
    commit(workspace)
    run = play(
        workspace, "$ mkdir -p node_modules/.cache; echo 'grep good a' > node_modules/check", "$ echo bad > a", "done"
    )
    before = look(workspace, without=())
    command = "echo x > node_modules/.cache/x && rm dist/out && git add -A && sh node_modules/check"
    assert bisect(run, command)["step"] == 2
    assert look(workspace, without=()) == before


@pytest.mark.parametrize("way", ["command", "file", "link", "variable"])
def test_without_a_sandbox_whatever_leads_to_the_real_folder_is_refused(workspace, no_sandbox, way, monkeypatch):
    if way == "file":
        put(workspace, {"test.sh": f"cd {workspace}"})
    elif way == "link":
        (workspace / "link").symlink_to(workspace / "a")
    elif way == "variable":
        monkeypatch.setenv("PYTHONPATH", str(workspace))
    run = play(workspace, "$ touch a", "done")
    command = f"rm {workspace}/a" if way == "command" else "true"
    assert "names the real folder" in runtime("bisect", run, "--", command, code=2)
    assert (workspace / "a").exists()


def test_a_rerun_of_a_faithful_run_finds_nothing_and_changes_nothing(workspace, either):
    put(workspace, {"a": "one\n"})
    edit = call("edit_file", path="a", old="one", new="two")
    timed = "$ echo took 0.$RANDOM s; pwd; cat a mine >> b"
    run = play(workspace, call("read_file", path="a"), edit, "first", call("read_file", path="mine"), timed, "second")
    put(workspace, {"mine": "between turns"})
    carry_on(run, "again")
    put(workspace, {"a": "today"})
    before = look(workspace)
    assert rerun(run) == {"run": run, "repeated": 4, "files_compared": True, "differences": [], "skipped": []}
    assert look(workspace) == before


def test_a_rerun_names_each_result_and_file_that_differs(workspace, either, monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    run = play(workspace, "$ echo same", "$ echo $COLOUR | tee a", "done")
    monkeypatch.setenv("COLOUR", "blue")
    result, file = rerun(run, code=1)["differences"]
    assert (result["step"], file["path"]) == (2, "a") and all("-red\n+blue" in one["detail"] for one in (result, file))


def test_absolute_paths_lead_into_the_copy(workspace, request):
    needs_sandbox()
    run = play(workspace, f"$ echo 1 >> {workspace}/a", call("write_file", path=f"{workspace}/b", content="x"), "done")
    (workspace / "b").unlink()
    assert rerun(run)["repeated"] == 2 and look(workspace) == {"a": (b"1\n", False)}
    request.getfixturevalue("no_sandbox")
    assert "needs a sandbox" in runtime("rerun", run, code=2)


@pytest.mark.slow
def test_approvals_hold_for_ones_own_run_but_not_for_a_log_from_elsewhere(
    workspace, either, cli, tmp_path, monkeypatch
):
    run = play_granting(workspace)
    assert rerun(run)["repeated"] == 2
    assert rerun(run, "-c", 'policy.deny=["touch b"]', code=1)["repeated"] == 1
    monkeypatch.chdir(workspace)
    theirs = shutil.copy(cli.logs()[0], tmp_path / "theirs.jsonl")
    for name in theirs, runtime("fork", theirs).strip():
        assert rerun(name, code=1)["repeated"] == 0
    assert rerun(theirs, "-y")["repeated"] == 2


def test_a_foreign_logs_yolo_is_void_and_its_starting_files_can_be_named(workspace, no_sandbox, cli, home, tmp_path):
    play(workspace, "$ touch a", "done")
    theirs = shutil.copy(cli.logs()[0], tmp_path / "theirs.jsonl")
    shutil.rmtree(home)
    assert "--cwd" in runtime("rerun", theirs, code=2)
    report = rerun(theirs, "--cwd", workspace, code=1)
    assert [one["kind"] for one in report["differences"]] == ["refused"] and not report["files_compared"]


def test_a_tool_that_could_reach_past_the_copy_is_not_repeated_but_its_files_are_there(workspace, no_sandbox):
    calls = []

    def deploy() -> str:
        """Deploys."""
        calls.append(put(workspace, {"receipt": "paid"}))
        return "ok"

    run = Agent(settings(workspace, call("deploy"), "$ cat receipt", "done"), tools=[deploy]).run("go").id
    report = rerun(run)
    assert (len(calls), report["repeated"], [one["step"] for one in report["skipped"]]) == (1, 1, [1])
    said = runtime("rerun", run)
    assert "1 action repeated, 1 skipped and not checked." in said and "no difference" not in said


def test_a_run_that_moved_is_rerun_in_one_copy_and_the_old_folder_is_safe(workspace, tmp_path, request):
    needs_sandbox()
    fork = runtime("fork", play(workspace, f"$ touch {workspace}/a", "done"), "--into", tmp_path / "new").strip()
    (workspace / "a").unlink()
    assert rerun(fork, "--cwd", tmp_path / "new")["repeated"] == 1
    request.getfixturevalue("no_sandbox")
    assert "needs a sandbox" in runtime("rerun", fork, "--cwd", tmp_path / "new", code=2)
    assert look(workspace) == {}


def test_bisect_leaves_rewound_steps_aside(workspace, no_sandbox):
    run = play(workspace, "$ touch a", "$ touch broken", "done", "$ touch broken b", "done")
    runtime("rewind", run, "--step", 1, "--yes")
    carry_on(run, "again")
    said = runtime("bisect", run, "--", "test ! -e broken")
    assert "fails after step 4" in said and said.endswith("--step 1\n")
