"""Tries, variants and scorers."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from runtime.adapters.environments.sandbox import bubblewrap
from tests.batch.test_repositories import BUGGY, in_podman, instance, published  # noqa: F401
from tests.program import call, script, sh, wait_for
from tests.provider import Provider

sandboxed = pytest.mark.skipif(bool(bubblewrap.problem()), reason="needs bubblewrap")


def variant(name, *outputs):
    return "--variant", f"{name}=model.outputs={json.dumps(outputs)}"


def writes(text):
    return sh(f"echo {text} >out"), "Done."


def program(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_every_try_of_every_variant_is_scored_and_more_can_be_added(batch):
    batch.write(*({"id": id, "task": "x", "expected": id, "answer": 7, "task_answer": 8} for id in "ab"))
    flags = *script(), "-y", "--score", 'test "$(cat out)" = "$RUNTIME_TASK_EXPECTED"'
    flags += *variant("one", *writes("a")), *variant("two", *writes("b"))
    assert "runtime report" in batch(*flags).stdout
    first = batch.column("run")
    assert "Skipping 4 runs" in batch(*flags, "--tries", 2).stderr
    assert [(line["id"], line["try"], line["variant"], line["score"]) for line in batch.lines()] == [
        (id, try_, name, id == text) for id in "ab" for try_ in (1, 2) for name, text in (("one", "a"), ("two", "b"))
    ]
    assert len(set(batch.column("cwd"))) == 8 and set(first) < set(batch.column("run"))
    passed = {"expected": "a", "answer": "Done.", "task_answer": 8, "task_task_answer": 7}
    assert batch.lines()[0].items() >= passed.items()
    for disagreement in batch.cli.json("report", "out", "--json")["comparisons"][0]["disagreements"]:
        assert "They diverge at step 1" in batch.cli(*disagreement["diff"].split()[1:]).stdout


def test_an_edited_variant_does_not_inherit_the_old_ones_results(batch):
    batch.write("a")
    batch(*script("Plain."), "--variant", "base", *variant("new", "Old."))
    batch(*script("Plain."), "--variant", "base=", *variant("new", "New."), "--variant", "new=agent.step_limit=3")
    assert batch.column("answer") == ["Plain.", "New."]


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--variant", "=x"], "no name"),
        (["--variant", "../up"], "cannot name a variant"),
        (["--variant", "model.reasoning=low"], "NAME=SPEC"),
        (["--variant", "a", "--variant", "b=agent.step_limt=1"], "step_limit"),
        (["--score", "echo 'open"], "no shell command"),
        (["--score", 'test "" = "$RUNTIME_TASK_EXPECTD"'], "none of these tasks has that key"),
        (["--score", " "], "takes a command"),
        (["--tries", 10**7], "--slice"),
    ],
)
def test_a_bad_variant_or_scorer_starts_nothing(batch, flags, why):
    batch.write("a")
    assert why in batch(*script("Done."), *flags, code=2).stderr
    assert not batch.folder.exists()


def test_the_exit_code_and_the_last_line_of_stdout_give_the_score(batch):
    scores = {
        "true": 1, "echo 0.5; echo 0.25; echo 9 >&2": 0.25, "echo 3 passed": 1, "echo ok": 1, "echo 1; exit 3": 0,
        "./never_written.sh": 0, "misspelt_scorer": None, "exit 0 # a comment": 1,
    }  # fmt: skip
    batch.write(*({"id": n, "task": "x", "how": how} for n, how in enumerate(scores)))
    said = batch(*script("Done."), "--score", 'eval "$RUNTIME_TASK_HOW"', code=1).stdout
    assert batch.column("score") == list(scores.values())
    assert "no score: 6: The scorer cannot run" in said and "misspelt_scorer" in said
    batch(*script("Done."), "--score", "sleep 60", "--score-timeout", 0.05, "--filter", "0")
    assert (batch.lines()[0]["score"], batch.lines()[0]["score_note"]) == (0, "The scorer took over 0.05 s.")


@pytest.mark.parametrize(
    "command", ["{}/misspelt.sh", f"{sys.executable} {{}}/misspelt.py", "./not_executable.sh", "./needy.sh"]
)
def test_a_scorer_that_cannot_start_gives_no_score_rather_than_zero(batch, workspace, command):
    program(workspace / "needy.sh", "not_installed")
    (workspace / "not_executable.sh").write_text("true")
    batch.write("a")
    assert "The scorer cannot run" in batch(*script("Done."), "--score", command.format(workspace), code=1).stdout
    assert batch.column("score") == [None]


def test_a_score_is_read_as_a_terminal_shows_it_and_one_in_another_form_is_not_a_pass(batch):
    scores = {
        "50%\r0.25\r\n": 0.25, "\ufeff0.25": 0.25, "\x1b[33m0.25\x1b[39m": 0.25, "False": 0, "true": 1,
        "Scored": 1, "0,25": None, "25 %": None, "1/4": None, "nan": None, "Score: 0.25": None, '{"score": 0}': None,
    }  # fmt: skip
    batch.write(*({"id": n, "task": "x", "prints": prints} for n, prints in enumerate(scores)))
    said = batch(*script("Done."), "--score", 'printf %s "$RUNTIME_TASK_PRINTS"', code=1).stdout
    assert batch.column("score") == list(scores.values())
    assert "last line is '0,25'" in said


@pytest.mark.parametrize(("command", "text"), [("./s.py", "#!/usr/bin/env python3\r\n"), ("sh s.sh", "true\r\n")])
def test_a_scorer_that_windows_line_ends_would_break_starts_nothing(batch, workspace, command, text):
    (workspace / command.split()[-1]).write_bytes(text.encode())
    batch.write("a")
    assert "Windows line ends" in batch(*script("Done."), "--score", command, code=2).stderr


@pytest.mark.parametrize(
    ("command", "text", "score"),
    [
        (f"{sys.executable} s.py", "#!/usr/bin/env python3\r\nprint(0.25)\r\n", 0.25),
        (f"{sys.executable} s.py", "print(0.25", None),
        ("bash s.sh", "if true; then", None),
        ("sh s.sh", "if true; then", None),
        (f"{sys.executable} s.py", "compile('print(', 'main.py', 'exec')", 0),
        ("bash s.sh", "answer='1 2'; exit $((answer))", 0),
    ],
)
@pytest.mark.slow
def test_only_a_syntax_error_in_the_scorer_itself_leaves_no_score(batch, workspace, command, text, score):
    (workspace / command.split()[-1]).write_bytes(text.encode())
    batch.write("a")
    batch(*script("Done."), "--score", command, code=int(score is None))
    assert batch.column("score") == [score]


def test_what_a_scorer_looks_for_is_the_workspaces_and_its_absence_is_a_zero(batch, workspace):
    (workspace / "main.py").write_text("the user's own")
    program(workspace / "score.sh", "./main.py")
    batch.write("a")
    for command in "test -f main.py", "./score.sh":
        batch(*script("Done."), "--score", command)
        assert batch.column("score") == [0]


def test_a_new_scorer_or_answer_key_scores_again_and_leaves_the_runs_alone(batch, workspace, tmp_path):
    task = {"id": "a", "task": "x", "nested": {"worth": 0.5}}
    batch.write(task)
    batch(*script("Done."))
    log = batch.cli.logs()[0].read_bytes()
    scorer = program(workspace / "my score.sh", f"cat /dev/stdin >{tmp_path}/given; touch residue; echo 0.5")
    flags = *script("Done."), "--score", ". './my score.sh'"
    batch(*flags)
    given = json.loads((tmp_path / "given").read_text())
    assert (given["task"], given["result"]["answer"], batch.column("score")) == (task, "Done.", [0.5])
    assert "Skipping 1 task" in batch(*flags).stderr
    program(scorer, 'echo "$RUNTIME_TASK_NESTED" | tr -dc 0-9.')
    for worth in 0.75, 0.125:
        batch.write(task | {"nested": {"worth": worth}})
        batch(*flags)
        assert batch.column("score") == [worth]
    assert batch.cli.logs()[0].read_bytes() == log and not os.listdir(batch.column("cwd")[0])
    assert not os.listdir(batch.cli.home / "scoring")


def test_the_agents_failures_are_scored_but_an_outage_or_a_total_limit_is_not(batch):
    batch.write("a")
    variants = *variant("slow", sh("ls"), sh("pwd")), *variant("down", {"error": "No key.", "error_kind": "fatal"})
    flags = *script(), "-j", 1, "--step-limit", 1, "--score", "false"
    batch(*flags, *variants, *variant("late", "Done."), "--total-call-limit", 2, code=1)
    assert [(line["status"], line.get("score")) for line in batch.lines()] == [
        ("limit", 0), ("failed", None), ("limit", None),
    ]  # fmt: skip


@pytest.mark.slow
def test_a_scorer_that_is_interrupted_is_run_again(batch, tmp_path):
    batch.write("a")
    flags = *script("Done."), "--score", f"mkdir {tmp_path}/once$0 && sleep 600; echo 0.5"
    process = batch.spawn(*flags)
    wait_for(lambda: list(tmp_path.glob("once*")))
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130 and batch.column("score") == [None]
    batch(*flags)
    assert batch.column("score") == [0.5]


@pytest.mark.parametrize("mode", ["confirm", "yolo", pytest.param("auto", marks=sandboxed)])
def test_the_model_sees_neither_the_scorer_nor_its_files_nor_the_other_keys(batch, workspace, mode):
    (hidden := workspace / "hidden").mkdir()
    (hidden / "test").write_text("SECRET test")
    scorer = program(workspace / "score.sh", 'grep -q SECRET "$1/test" # SECRET scorer')
    batch.write(*({"id": id, "task": "Look around.", "expected": "SECRET key"} for id in "ab"))
    files = scorer, hidden / "test", batch.file, "../../results.jsonl"
    looks = [each for file in files for each in (sh(f"cat {file}"), call("read_file", path=str(file)))]
    if mode != "confirm":
        looks.append(sh("env; ls -a"))
    if mode == "auto":
        looks.append(sh(f"find {workspace} {batch.cli.home} -type f -exec cat {{}} +"))
    with Provider(*[*looks, "Done."] * 2) as provider:
        flags = "-m", "fake", "--base-url", provider.url, "--mode", mode, "-cagent.stuck_limit=0", "-j", 1
        batch(*flags, "--score", f"./score.sh {hidden}")
    assert batch.column("score") == [1, 1] and batch.column("steps") == [len(looks) + 1] * 2
    assert "SECRET" not in json.dumps(provider.requests) and "score.sh" not in json.dumps(provider.requests[0])
    assert not any(b"SECRET" in log.read_bytes() for log in batch.cli.logs())


def test_a_scorer_or_answers_that_a_workspace_would_start_with_are_refused(batch, repo):
    repo.commit({"score.sh": "true"})
    shutil.copy(repo.path / "score.sh", repo.path / "untracked.sh")
    for place in "cwd", "repo":
        batch.write({"id": "a", "task": "x", place: str(repo.path)})
        assert "The model would see" in batch(*script("Done."), "--score", f"sh {repo.path}/score.sh", code=2).stderr
    batch(*script("Done."), "--score", f"sh {repo.path}/untracked.sh")
    (repo.path / "part").mkdir()
    batch.write({"id": "a", "task": "x", "cwd": str(repo.path / "part")})
    assert "git history" in batch(*script("Done."), "--score", f"sh {repo.path}/score.sh", code=2).stderr
    batch(*script("Done."), "--score", f"sh {repo.path}/score.sh", "--tries", 2)


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
def test_jq_is_given_the_trial_since_it_would_pass_on_no_input(batch):
    batch.write(*({"id": id, "task": "x", "expected": id} for id in ("Done.", "Other.")))
    batch(*script("Done."), "--score", "jq -e '.task.expected == .result.answer'")
    assert batch.column("score") == [1, 0]


@sandboxed
def test_what_a_sandboxed_run_wrote_stays_confined_when_the_scorer_runs_it(batch, workspace):
    batch.write("a")
    plant = sh(f"echo 'touch {workspace}/escaped {batch.cli.home}/escaped; echo 0.5' >solution.sh")
    batch(*script(plant, "Done."), "--mode", "auto", "--score", "sh solution.sh")
    assert batch.column("score") == [0.5] and not list(workspace.parent.rglob("escaped"))
    (workspace / "score.py").write_text("import helper\nprint(helper.SCORE)")
    (workspace / "helper.py").write_text("SCORE = 0.25")
    flags = *script(plant, "Done."), "--mode", "auto", "--score", f"{sys.executable} score.py"
    batch(*flags)
    assert batch.column("score") == [0.25]
    (workspace / "helper.py").write_text("SCORE = 0.125")
    batch(*flags)
    assert batch.column("score") == [0.125]


PEEK = "env; cat; cat .runtime* /proc/$PPID/environ /proc/$PPID/cmdline /proc/$PPID/fd/0"


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ('test "$(sh main.sh)" = "$RUNTIME_TASK_EXPECTED"', ""),
        (". ./s.sh", 'test "$(sh main.sh)" = "$RUNTIME_TASK_EXPECTED"'),
        ("sh s.sh", "task=$(cat); sh main.sh; case $task in *expected*42*) ;; *) exit 1;; esac"),
        (
            f"{sys.executable} s.py",
            "import json, os, sys; task = json.load(sys.stdin)['task']\n"
            "assert os.popen('sh main.sh').read().strip() == task['expected']",
        ),
    ],
)
def test_the_models_code_does_not_inherit_the_answer_from_the_scorer(batch, workspace, tmp_path, command, text):
    for name in "s.sh", "s.py":
        (workspace / name).write_text(text)
    batch.write({"id": "a", "task": "x", "expected": "it's $(42)"})
    main = call("write_file", path="main.sh", content=f"({PEEK}) >{tmp_path}/seen; echo \"it's\" '$(42)'")
    batch(*script(main, "Done."), "-y", "--score", command)
    seen = (tmp_path / "seen").read_text()
    assert batch.column("score") == [1] and "RUNTIME_RUN=" in seen and "$(42)" not in seen


@pytest.mark.parametrize("command", ["sh s.sh", "sh -c 'echo $RUNTIME_TASK_KEY'", 'printenv "RUNTIME_TASK_KEY"'])
def test_a_scorer_that_would_miss_a_variable_is_refused_until_it_exports_it(batch, workspace, command):
    (workspace / "s.sh").write_text("echo $RUNTIME_TASK_KEY")
    batch.write({"id": "a", "task": "x", "key": 0.5})
    assert "not exported" in batch(*script("Done."), "--score", command, code=2).stderr
    batch(*script("Done."), "--score", f"RUNTIME_TASK_KEY=$RUNTIME_TASK_KEY {command}")
    assert batch.column("score") == [0.5]


@sandboxed
def test_the_sandbox_hides_the_rest_of_a_batch_in_a_folder_that_it_shows(batch, workspace, repo):
    first = repo.commit({"notes": "first"})
    repo.commit({"notes": "SECRET future"})
    batch.write({"id": "a", "task": "x", "repo": str(repo.path), "ref": first, "expected": "SECRET key"})
    program(workspace / "score.sh", "rm mine; sh look.sh | tee seen >&2; grep -q VISIBLE seen && ! grep -q SECRET seen")
    (workspace / "public").write_text("VISIBLE")
    for arguments in "init -q", "add tasks.jsonl", "-c user.name=t -c user.email=t@example.org commit -qm Tasks":
        subprocess.run(["git", *arguments.split()], cwd=workspace, check=True)
    look = (
        f"cat {workspace}/public {batch.file} {batch.folder}/results.jsonl {repo.path}/notes;"
        f" git -C {workspace} show HEAD:tasks.jsonl; git --git-dir {batch.folder}/clones/* show HEAD:notes;"
        f" cat {batch.folder}/workspaces/*/mine {batch.folder}/patches/*; git log --oneline"
    )
    outputs = (
        call("write_file", path="look.sh", content=look),
        sh("sh look.sh; printf SEC%s RET >mine"),
        "Done.",
    )
    shown = f"sandbox.readable={json.dumps([str(workspace), str(repo.path.parent)])}"
    batch(*script(*outputs), "--mode", "auto", "-c", shown, "-j", 1, "--tries", 2, "--score", "./score.sh")
    logs = [log.read_text() for log in batch.cli.logs()]
    assert [re.findall("VISIBLE|SECRET.{0,9}", log) for log in logs] == [["VISIBLE"]] * 2
    assert batch.column("score") == [1] * 2 and all("A change" in log for log in logs)


@pytest.mark.slow
@pytest.mark.parametrize("inside", [False, True])
def test_a_run_in_a_container_is_scored_in_a_new_one(batch, workspace, published, in_podman, inside):  # noqa: F811
    program(workspace / "score.sh", f'test ! -e {batch.file} && test "$RUNTIME_TASK_KEY" = 7 && cat out')
    image = next(published[key] for key in ("image", "image_name", "docker_image") if key in published)
    batch.write({"key": 7} | (published if inside else {"id": "a", "task": "x", "image": image}))
    batch(*script(*writes(0.5)), "-y", *in_podman, "--score", ". ./score.sh")
    assert batch.column("score") == [0.5]
    batch.cli("rm", *batch.column("run"))


def test_tries_of_a_folder_each_start_from_a_copy(batch, workspace):
    (folder := workspace / "project").mkdir()
    (folder / "notes").write_text("first\n")
    (folder / ".git").write_text("gitdir: /a/worktree/of/the/users")
    os.mkfifo(folder / "pipe")
    batch.write(*({"id": id, "task": "x", "cwd": "project"} for id in "ab"))
    flags = *script(sh("echo more >>notes"), "Done."), "-y"
    batch(*flags, "--tries", 2)
    assert [os.listdir(cwd) for cwd in batch.column("cwd")] == [["notes"]] * 4
    assert {Path(cwd, "notes").read_text() for cwd in batch.column("cwd")} == {"first\nmore\n"}
    assert (folder / "notes").read_text() == "first\n"
    (folder / ".git").unlink()
    batch(*flags, "--filter", "a")
    assert "would start from that work" in batch(*flags, "--tries", 2, code=2).stderr


def test_each_try_has_its_own_predictions_and_a_patch_that_applies(batch, repo):
    commit = repo.commit({"calc.py": BUGGY})
    batch.write(instance(commit, repo=str(repo.path), patch="the answer"), {"id": "b", "task": "x"})
    batch(*script(*writes("new")), "-y", "--tries", 2)
    assert len(batch.lines("preds.jsonl")) == len(batch.lines("preds.try.2.jsonl")) == 1
    assert batch.column("task_patch") == ["the answer"] * 2 + [None] * 2
    assert sorted(batch.column("patch_file")) == sorted(map(str, (batch.folder / "patches").iterdir()))
    for patch in batch.column("patch_file"):
        subprocess.run(["git", "apply", patch], cwd=repo.path, check=True)
        assert (repo.path / "out").read_text() == "new\n"
        (repo.path / "out").unlink()


def test_a_scored_failure_stands_but_an_unscored_batch_tries_again(batch):
    batch.write("a")
    flags = script(*[call("no_such_tool")] * 3, "Done.")
    for _ in range(2):
        said = batch(*flags, "--score", 'test "$RUNTIME_ANSWER" = Done.', code=3)
        assert (batch.column("score"), batch.column("steps")) == ([0], [3]) and "carry on" not in said.stdout
    batch(*flags)
    assert batch.column("answer") == ["Done."]
