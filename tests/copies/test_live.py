"""A best of N and a merge in a process of their own: killed, interrupted, and at a terminal."""

import json
import signal

import pytest

from tests.attach.runs import is_live, until_file
from tests.copies.checkouts import contents, in_worktree, repository, shell
from tests.copies.test_best_of import NO_SANDBOX, attempts, files_in_copies
from tests.program import Program, sh, wait_for
from tests.terminal.conftest import terminal  # noqa: F401

pytestmark = pytest.mark.slow
FILES = "for n in $(seq 100); do seq 9 > f$n; done"
WORK = "sed -i s/9/won/ f*"
MOMENTS = {
    "copying": lambda home, _: list(home.glob("copies/*-2/*/f1")),
    "working": lambda home, _: any(b"action.started" in log.read_bytes() for log in home.glob("runs/*-*/events.jsonl")),
    "won": lambda home, _: any(b'"winner":""' not in file.read_bytes() for file in home.glob("best-of/*/*.json")),
    "merging": lambda _, workspace: "won" in (workspace / "f1").read_text(),
}


@pytest.fixture
def program(workspace, home):
    return Program(workspace, home)


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_best_of_n_that_is_killed_resumes_and_lands_once(cli, program, workspace, home, moment):
    shell(workspace, FILES)
    wanted = {path: (content.replace(b"9", b"won"), mode) for path, (content, mode) in contents(workspace).items()}
    flags = attempts([sh("echo lost > f1"), {"delay": 600}], [sh(WORK), sh(WORK), "done"])
    with program.spawn("start", *flags, *NO_SANDBOX, "--check", "grep won f1", "the task") as process:
        wait_for(lambda: process.poll() is not None or MOMENTS[moment](home, workspace))
        process.kill()
    assert cli("resume").stdout == "done\n"
    assert contents(workspace) == wanted and not files_in_copies(home)
    cli("merge", "--undo")
    assert {content for content, _ in contents(workspace).values()} == {b"1\n2\n3\n4\n5\n6\n7\n8\n9\n"}


def test_a_merge_that_is_killed_is_finished_by_the_next(cli, program, workspace):
    repository(workspace, FILES)
    in_worktree(cli, WORK)
    shell(workspace, "sed -i s/9/mine/ f*")
    with program.spawn("merge") as process:
        wait_for(lambda: "won" in (workspace / "f1").read_text())
        process.kill()
    program("merge", code=None)  # it has nothing left to do if the kill came late
    assert {content.count(b"<<<<<<<") for content, _ in contents(workspace).values()} == {1}


def test_an_interrupt_keeps_the_attempts_and_nothing_else_can_take_them_meanwhile(cli, program, workspace, home):
    flags = attempts([sh("touch a; sleep 600"), "done"])
    with program.spawn("start", *flags, *NO_SANDBOX, "--check", "test -e a", "go") as one:
        wait_for(lambda: list(home.glob("copies/*-1/*/a")))
        [run] = (folder.name for folder in home.glob("best-of/*"))
        assert all("another process" in cli(command, run, code=2).stderr for command in ("resume", "rm"))
        one.send_signal(signal.SIGINT)
    assert one.returncode == 130 and not contents(workspace)
    assert json.loads(cli("resume", "--json").stdout)["changed"] == ["a"]


def test_with_no_check_a_person_watches_and_then_picks_from_the_diffs(terminal, workspace, tmp_path):  # noqa: F811
    wait = f"until test -e {tmp_path}/go; do sleep 0.05; done"
    window = terminal("start", *attempts([sh("echo one > a"), "first"], [sh(f"echo two > a; {wait}"), "second"]),
                      *NO_SANDBOX, "the task")  # fmt: skip
    window.see("1 running, 1 done")
    window.see("$ echo two > a")
    (tmp_path / "go").touch()
    window.see("Which one lands?")
    assert "+one" in window.text and "+two" in window.text
    window.press("2\r")
    assert window.code() == 0 and (workspace / "a").read_text() == "two\n"


def test_at_a_terminal_a_merge_asks_first_and_offers_to_resolve(cli, terminal, workspace):  # noqa: F811
    repository(workspace, "echo 1 > a")
    in_worktree(cli, "echo theirs > a", flags=("-y", "--exit-immediately"), then=[sh("echo both > a"), "resolved"])
    shell(workspace, "echo mine > a")
    window = terminal("merge")
    window.see("Merge? [y/N]")
    assert (workspace / "a").read_text() == "mine\n"
    window.press("y\r")
    window.see("resolve the conflicts?")
    window.press("y\r")
    assert window.code() == 0 and (workspace / "a").read_text() == "both\n"


def test_a_run_that_resolves_conflicts_can_be_detached(cli, terminal, workspace):  # noqa: F811
    repository(workspace, "echo 1 > a")
    in_worktree(cli, "echo theirs > a", then=[sh(f"{until_file('go')}; echo both > a"), "resolved"])
    shell(workspace, "echo mine > a")
    window = terminal("merge", "--resolve", "--yes")
    try:
        wait_for((workspace / "go.pid").exists)
        window.see("Ctrl-C stops it")
        window.enter("/detach")
        assert window.code() == 0
    finally:
        (workspace / "go").touch()
    wait_for(lambda: not any(map(is_live, cli.logs())))
    assert (workspace / "a").read_text() == "both\n"
