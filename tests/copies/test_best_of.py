import json
import os
import shutil

import pytest

from runtime.adapters.environments.sandbox import bubblewrap
from tests.copies.checkouts import contents, editable_project, needs_sandbox, repository, shell
from tests.program import call, script, sh
from tests.provider import Provider

NO_SANDBOX = "-y", "--env", "local"
EITHER = pytest.mark.parametrize(
    "how", [NO_SANDBOX, pytest.param((), marks=[needs_sandbox, pytest.mark.slow])], ids=["local", "sandbox"]
)
STALL = {"text": "thinking", "delay": 600}


def attempts(*scripts):
    """The flags for one attempt with each of these scripts."""
    variants = [f"--variant=v{number}=model.outputs={json.dumps(each)}" for number, each in enumerate(scripts, 1)]
    return "--best-of", len(scripts), *variants, *script()


def files_in_copies(home):
    return [path for path in home.glob("copies/*/*") if path.name != ".record.json"]


@EITHER
def test_the_first_to_pass_lands_and_its_conversation_goes_on(cli, workspace, home, how):
    repository(workspace, "seq 9 > a")
    shell(workspace, "sed -i s/1/uncommitted/ a; echo new > untracked")
    right = [sh("sed -i s/9/right/ a; cat untracked > b"), "won", sh("touch later"), "again"]
    flags = attempts([sh("sed -i s/9/wrong/ a"), STALL], right)
    report = cli.json("start", *flags, *how, "--check", "grep right a", "--json", "the task")
    assert report["winner"] == report["attempts"][1]["run"] and report["answer"] == "won"
    assert shell(workspace, "sed -n '1p;9p' a; cat b") == "uncommitted\nright\nnew\n"
    assert report["attempts"][0]["failure"] == "It was stopped."
    assert not files_in_copies(home) and not list(home.glob("best-of/*"))
    assert report["continued"] in cli("resume", report["run"]).stderr  # as after a kill at the very end
    assert "+right" in cli("diff", report["winner"]).stdout
    assert cli("resume", "last", "go on", "-y").stdout == "again\n" and (workspace / "later").exists()
    assert cli.events()[-1]["type"] == "run.stopped" and cli.logs()[-1].parent.name == report["continued"]
    cli("merge", "--undo")
    assert shell(workspace, "sed -n '1p;9p' a; ls") == "uncommitted\n9\na\nlater\nuntracked\n"


@EITHER
@pytest.mark.slow
def test_an_attempt_tests_its_own_code_and_cannot_change_the_original(cli, workspace, how):
    editable_project(workspace)
    repository(workspace, "echo dist >> .gitignore; mkdir dist; touch dist/old")
    before, history = contents(workspace), contents(workspace / ".git")
    work = "echo 'VALUE = 2' > src/pkg/__init__.py; echo 1 >> .venv/lib/*/*/library.py; rm -r dist && git commit -qam 2"
    check = f"value | grep 2 && {workspace}/.venv/bin/value | grep 2 && git log --oneline | grep base && test ! -e dist"
    active = {"PATH": f"{workspace}/.venv/bin:{os.environ['PATH']}"}
    said = cli("start", *attempts([sh(work), "done"]), *how, "--check", check, "the task", env=active).stderr
    assert contents(workspace) == before | {"src/pkg/__init__.py": (b"VALUE = 2\n", False)}
    assert contents(workspace / ".git") == history
    assert "before any work" not in said and "changed installed packages" in said


@needs_sandbox
@pytest.mark.parametrize("overlays", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_in_the_sandbox_the_originals_path_leads_to_the_copy(cli, workspace, monkeypatch, overlays):
    if not overlays:
        monkeypatch.setattr(bubblewrap, "can_overlay", lambda *_: False)
    repository(workspace, "echo 1 > a; echo node_modules > .gitignore; mkdir node_modules; echo p > node_modules/p")
    shell(
        workspace, "echo SECRET | tee top.key > node_modules/deep.key; echo 'cat top.key node_modules/deep.key' > peek"
    )
    before = contents(workspace)
    replies = [
        call("write_file", path=f"{workspace}/b", content="b"),
        call("bash", command=f"echo 2 > {workspace}/a; rm {workspace}/node_modules/p", outside=True),
        sh("sh peek > c; echo 1 > runtime.toml"),
        "done",
    ]
    rule = "-c", 'policy.deny=["read_file *.key"]'
    report = cli.json("start", *attempts(replies), "-y", *rule, "--json", "the task", code=4)
    assert contents(workspace) == before
    cli("merge", report["attempts"][0]["run"])
    assert contents(workspace) == before | {"a": (b"2\n", False), "b": (b"b", False), "c": (b"", False)}


@EITHER
@pytest.mark.slow
def test_attempts_send_the_same_prefix_and_the_first_goes_ahead_to_fill_the_cache(cli, workspace, how):
    (workspace / "AGENTS.md").write_text("Be brief.")
    alone = []

    def reply(body):
        alone.append(len(provider.requests) == 1)
        return "done" if body["messages"][-1]["role"] == "tool" else sh(f"echo {body['model']} > a")

    with Provider(then=reply) as provider:
        flags = "--best-of", 3, "--models", "one,two", "--base-url", provider.url, "--cost-limit", 0, "--json"
        report = cli.json("start", *flags, *how, "the task", code=4)
    firsts = [body for body in provider.requests if body["messages"][-1]["role"] != "tool"]
    assert sorted(body["model"] for body in firsts) == ["one", "one", "two"] and alone[0]
    # With no sandbox, each is told its own path at the very end.
    shared = {json.dumps([body["tools"], body["messages"]]).partition("The workspace is now")[0] for body in firsts}
    assert len(shared) == 1 and all(part in min(shared) for part in ("the task", "Be brief."))
    assert not (workspace / "a").exists()
    cli("merge", report["attempts"][1]["run"])
    assert (workspace / "a").read_text() == "two\n"


def test_if_none_passes_nothing_lands_and_each_is_accounted_for(cli, workspace, home):
    (workspace / "a").write_text("1\n")
    flags = attempts([sh("echo 2 > a", cost=0.25), "done", "done"], [{"error": "no such model", "error_kind": "fatal"}])
    check = "--check", "echo expected 3; grep -q 3 a"
    said = cli("start", *flags, *NO_SANDBOX, *check, "--step-limit", 3, "the task", code=1).stderr
    one, two = (row for row in said.splitlines() if row.startswith(("1 ", "2 ")))
    assert all(part in one for part in ("$0.25", "a +1 -1", "The check failed: expected 3.", "step limit"))
    assert "none" in two and "no such model" in two
    assert contents(workspace) == {"a": (b"1\n", False)} and not files_in_copies(home)
    assert "+2" in cli("diff", one.split()[1]).stdout
    cli("rm", "--all")
    assert not list(home.glob("copies/*")) and not (home / "snapshots").exists()


def test_a_check_that_passes_anyway_and_a_changed_test_are_pointed_out(cli, workspace):
    shell(workspace, "mkdir tests; echo true > verify.sh; touch tests/one.py")
    flags = attempts(["nothing to do"], [sh("echo 1 | tee tests/one.py code.py; echo : > verify.sh"), "done"])
    said = cli("start", *flags, *NO_SANDBOX, "--check", "sh ./verify.sh && date > report", "the task").stderr
    assert not (workspace / "report").exists()
    assert "passes before any work" in said and "passed the check, but changed no file" in said
    assert "look at these: tests/one.py, verify.sh." in said and (workspace / "code.py").exists()


@pytest.mark.slow
def test_an_attempt_that_floods_its_copy_does_not_hold_up_the_winner(cli, workspace):
    flags = attempts([sh("touch a b c d"), "done"], [sh("touch a"), "done"])
    limit = "-c", "snapshots.max_files=3"
    report = cli.json("start", *flags, *NO_SANDBOX, *limit, "--check", "test -e a", "--json", "the task")
    assert report["winner"] == report["attempts"][1]["run"] and list(contents(workspace)) == ["a"]


@pytest.mark.slow
def test_one_cost_limit_covers_all_attempts_and_can_be_raised(cli, workspace):
    replies = [sh("echo 1 >> a", cost=1), sh("echo 2 >> a", cost=1), {"text": "done", "cost": 1}]
    flags = "--best-of", 3, *script(*replies), *NO_SANDBOX, "--check", "grep 2 a", "--json"
    report = cli.json("start", *flags, "--cost-limit", 2.5, "the task", code=3)
    assert sum(attempt["cost"] for attempt in report["attempts"]) == 3 and not contents(workspace)
    assert cli.json("resume", "--json", code=3)["attempts"] == report["attempts"]
    assert cli.json("resume", "--cost-limit", 20, "--json")["winner"] and (workspace / "a").read_text() == "1\n2\n"


@pytest.mark.slow
def test_attempts_start_from_any_step_and_a_question_is_refused(cli, workspace):
    cli("start", "-y", *script(sh("echo 1 > a", cost=2), sh("echo bad >> a"), "done"), "the task")
    assert "nothing left to do" in cli("resume", "--best-of", 2, *NO_SANDBOX, code=2).stderr
    cli("rewind", "--step", 1, "--yes")
    replies = [*["unused"] * 3, call("ask_user", question="Which?"), sh("echo good >> a", cost=0.2), "done"]
    flags = "--best-of", 2, *script(*replies), *NO_SANDBOX, "--check", "grep good a", "--json"
    assert cli.json("resume", *flags)["winner"] and (workspace / "a").read_text() == "1\ngood\n"
    cli("rewind", "--step", 0, "--yes")
    assert not contents(workspace)


@pytest.mark.slow
def test_a_winner_is_merged_with_what_the_user_did_meanwhile(cli, workspace):
    shell(workspace, "seq 9 | tee a > b")
    meanwhile = f"sed -i s/1/mine/ {workspace}/a; sed -i s/9/mine/ {workspace}/b"
    flags = attempts([sh(f"sed -i s/9/won/ a b; {meanwhile}"), "done"])
    report = cli.json("start", *flags, *NO_SANDBOX, "--check", "grep won a", "--json", "the task", code=1)
    assert list(report["conflicts"]) == ["b"] and shell(workspace, "sed -n '1p;9p' a") == "mine\nwon\n"


@pytest.mark.slow
@EITHER
@pytest.mark.parametrize("place", ["subfolder", "linked worktree", "around the home"])
def test_attempts_never_commit_in_the_users_repository(cli, workspace, tmp_path, monkeypatch, how, place):
    repository(workspace, "mkdir sub; echo 1 | tee a > sub/a; printf 'out\\n.data\\n' > .gitignore")
    shell(workspace, "git worktree add -q ../tree")
    cwd = {"subfolder": workspace / "sub", "linked worktree": tmp_path / "tree"}.get(place, workspace)
    if place == "around the home":
        monkeypatch.setenv("RUNTIME_HOME", str(workspace / ".data"))
    flags = attempts([sh("echo 2 > a; touch out; git commit -qam two"), "done"])
    assert cli.json("start", *flags, *how, "--check", "grep 2 a", "--json", "--cwd", cwd, "go")["changed"] == ["a"]
    assert shell(workspace, "git log --all --format=%s") == "base\n"


def test_what_cannot_be_a_best_of_n_is_refused_before_anything_is_made(cli, home, monkeypatch):
    def refusal(*flags):
        return cli("start", *script("done"), *flags, "the task", code=2).stderr

    assert "go with --best-of" in refusal("--models", "a,b")
    assert "Raise --best-of" in refusal("--best-of", 1, "--models", "a,b")
    assert "which attempts share" in refusal("--best-of", 2, "--variant", "x=agent.mode=yolo")
    assert "rules out" in refusal("--best-of", 2, "--mode", "plan")
    assert "The check cannot run" in refusal("--best-of", 2, *NO_SANDBOX, "--check", "x", "-c", 'policy.deny=["x"]')
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/nowhere")
    assert "needs bubblewrap" in refusal("--best-of", 2)
    assert not list(home.glob("*/*"))


@EITHER
@pytest.mark.slow
def test_an_attempt_that_leaves_the_users_work_stashed_does_not_win(cli, workspace, how):
    repository(workspace, "echo 1 | tee a b > c")
    shell(workspace, "echo mine >> a; echo mine > untracked")
    before = contents(workspace)
    forgets = [sh("git stash -u"), sh("echo 2 | tee -a a > b"), "done"]
    report = cli.json("start", *attempts(forgets), *how, "--check", "grep 2 b", "--json", "go", code=1)
    assert "uncommitted work in a, untracked" in report["attempts"][0]["failure"] and contents(workspace) == before
    pops = [sh("echo 2 | tee -a a c > b"), sh("git stash -u"), sh("git stash pop; git checkout c"), "done"]
    assert cli.json("start", *attempts(pops), *how, "--check", "grep 2 b", "--json", "go")["changed"] == ["a", "b"]
    assert "(attempt)" in cli("list").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mine", "commands", "wins"),
    [
        ("echo mine >> a", ["git stash; sed -i 1s/1/theirs/ a"], False),
        ("echo mine >> a", ["git checkout a; echo theirs >> a"], False),
        ("echo mine >> a", ["./tidy"], False),
        ("rm a", ["git stash"], False),
        (r"git config core.autocrlf true; rm a; git checkout a; printf 'mine\r\n' >> a", ["git stash"], False),
        ("echo mine >> a", ["git stash; git stash pop; sed -i 1s/1/theirs/ a"], True),
        ("echo mine >> a", ["sed -i s/mine/fixed/ a", "git stash", "git stash pop"], True),
        ("echo mine >> a", ["sed -i /mine/d a"], True),
        ("true", ["echo draft >> a", "git checkout a; echo theirs >> a"], True),
    ],
)
def test_uncommitted_work_is_followed_through_git_and_later_edits(cli, workspace, mine, commands, wins):
    repository(workspace, "seq 9 > a; echo 'git stash' > tidy; chmod +x tidy")
    shell(workspace, mine)
    before, work = contents(workspace), attempts([*map(sh, commands), sh("touch ok"), "done"])
    report = cli.json("start", *work, *NO_SANDBOX, "--check", "test -e ok", "--json", "go", code=int(not wins))
    assert ("uncommitted work in a." in report["attempts"][0]["failure"]) != wins
    assert (contents(workspace) == before) != wins


@pytest.mark.slow
def test_files_that_a_background_job_changes_under_the_check_do_not_land(cli, workspace):
    shell(workspace, "echo 1 > a")
    job = call("bash", command="until test -e checked; do sleep 0.02; done; echo 3 > a; sleep 600", background=True)
    check = "grep 2 a && touch checked && until grep 3 a; do sleep 0.02; done"
    said = cli("start", *attempts([sh("echo 2 > a"), job, "done"]), *NO_SANDBOX, "--check", check, "go", code=1).stderr
    assert "a changed while a background job ran" in said and (workspace / "a").read_text() == "1\n"


@pytest.mark.slow
def test_ignored_files_that_the_check_may_need_are_pointed_out(cli, workspace):
    shell(workspace, "printf 'made\\nreport\\n' > .gitignore")
    flags = attempts([sh("mkdir made; touch a made/ok"), "done"])
    said = cli("start", *flags, *NO_SANDBOX, "--check", "ls made/ok > report", "go").stderr
    assert "wrote ignored files, in made. They do not land" in said
