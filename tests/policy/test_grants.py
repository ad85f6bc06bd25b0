"""What a grant covers: the next run of the same tests, and nothing that the user did not see."""

import subprocess

import pytest

from tests.policy.scratch import decision, git, judge


@pytest.mark.parametrize(
    ("runner", "first", "next", "worse"),
    [
        (".venv/bin/pytest", "-q src/a.py", "-k b lib/c.py::test", "--basetemp=src"),
        (".venv/bin/python -m pytest", "-q src/a.py", "-x", "-p evil"),
        ("poetry run python3.12 -m pytest", "", "lib", "../outside"),
        ("npm test", "-- a.test.js", "-- -t 'b c' b.test.js", "--script-shell=./x"),
        ("npm run test", "", "-- --runInBand", "-- --config=x.js"),
        ("python -m unittest", "-v tests.a", "-k b tests.c", "discover -s ../outside"),
        ("npx vitest", "run a.test.ts", "run -t b", "init browser"),
        ("yarn jest", "a", "b", "--outputFile=README.md"),
        ("go test", "-run TestA ./...", "-count=1 -race -v -run=B ./lib", "-exec ./x"),
        ("cargo test", "a -- --nocapture", "-p b -- --exact c", "-- --logfile README.md"),
    ],
)
def test_always_covers_the_same_runner_with_other_tests(project, runner, first, next, worse):
    grants = judge(project, f"{runner} {first}").grants
    assert grants == (f"{runner} *",)
    for start in "", "timeout 60 ", "cd src && ":
        assert decision(project, f"{start}{runner} {next}", grants=grants) == "allow"
    for line in f"{runner} {worse}", f"./other/{runner}", f"{runner} links/out", f"cd links/out && {runner}":
        assert decision(project, line, grants=grants, allow=["cd *"]) == "ask", line


def test_a_grant_holds_after_a_virtual_environment_is_activated(project):
    grants = judge(project, "source .venv/bin/activate && pytest src").grants
    assert decision(project, "source .venv/bin/activate && pytest lib", grants=grants) == "allow"


@pytest.mark.parametrize("line", ["git add .", "git add -A", "git add deep", "git add 'd*'", "cd src && git add -A"])
def test_git_add_is_granted_unless_git_would_stage_a_secret(own_project, line):
    (own_project / "deep/er").mkdir(parents=True)
    (own_project / "deep/a.py").touch()
    assert decision(own_project, line, grants=["git add *"]) == "allow", "the ignored secrets do not count"
    (own_project / "deep/er/id_rsa").touch()
    assert "deep/er/id_rsa is a likely secret" in judge(own_project, line, grants=["git add *"]).reason
    assert decision(own_project, "git add src && git add -u", grants=["git add *"]) == "allow"
    subprocess.run(line, shell=True, cwd=own_project, check=True)
    assert b"id_rsa" in subprocess.check_output(["git", "ls-files"], cwd=own_project)


@pytest.mark.parametrize("line", [
    "git add *", "git add -f src", "git add . > log", "git add --verbose src", "git -C src add .", "/usr/bin/git add .",
    "uv run git add .", "git stage src",
])  # fmt: skip
def test_no_other_grant_stages_a_secret_that_came_later(own_project, line):
    grants = judge(own_project, line).grants
    (own_project / "src/id_rsa").touch()
    again = judge(own_project, line, grants=grants)
    assert again.decision == "ask" and decision(own_project, line, grants=again.grants) == "allow"


def test_git_commit_is_granted_unless_it_would_stage_a_changed_secret(own_project):
    git(own_project, "add", "-f", ".env")
    git(own_project, "commit", "-m", "second")
    assert decision(own_project, "git commit -am x", grants=["git commit *"]) == "allow"
    (own_project / ".env").write_text("changed")
    for line in "git commit -am x", "git -C src commit -a --no-verify -m x":
        assert decision(own_project, line, grants=["git commit *", line]) == "ask"


def test_a_cd_elsewhere_is_granted_only_with_its_line(project):
    assert judge(project, "cd ../outside && pytest").grants == ("exactly: cd ../outside && pytest",)
    assert decision(project, "cd ../outside && git commit -m x", grants=["cd ../outside", "git commit *"]) == "ask"


@pytest.mark.parametrize("line", ["rm -r out/a", "cat .env out/a", "echo a > out/a", "pytest out", "cd out && rm a"])
def test_a_link_does_not_lead_a_grant_out_of_the_workspace(own_project, line):
    grants = judge(own_project, line).grants
    assert decision(own_project, line, grants=grants) == "allow"
    (own_project / "out").symlink_to("../outside")
    again = judge(own_project, line, grants=grants)
    assert again.decision == "ask" and "→" in again.grants[0]
    assert decision(own_project, line, grants=again.grants) == "allow"


def test_pip_may_list_unless_it_would_load_code_from_the_workspace(own_project, monkeypatch):
    prefix = own_project.parent / "venv"
    for folder in "bin", "lib/python3/site-packages":
        (prefix / folder).mkdir(parents=True)
    (prefix / "bin/pip").write_text(f"#!{prefix}/bin/python\n")
    (prefix / "bin/pip").chmod(0o755)
    monkeypatch.setenv("PATH", f"{prefix}/bin", prepend=":")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    assert decision(own_project, "pip list | grep a; pip show a; pip --version") == "allow"
    assert decision(own_project.parent, "pip list") == "ask"
    (prefix / "lib/python3/site-packages/editable.pth").write_text(f"{own_project}/src\n")
    assert decision(own_project, "pip list") == "ask"
