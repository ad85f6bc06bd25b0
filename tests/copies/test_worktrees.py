import os

import pytest

from tests.copies.checkouts import contents, editable_project, in_worktree, needs_sandbox, repository, shell
from tests.program import call, script

MODES = [("-y",), pytest.param(("--mode", "auto"), marks=[needs_sandbox, pytest.mark.slow])]


@pytest.mark.parametrize("flags", MODES)
def test_a_worktree_has_its_own_branch_packages_and_code(cli, workspace, flags):
    editable_project(workspace)
    repository(workspace, "printf 'local/\\nbuild/\\n' >> .gitignore; printf 'local/a\\ndraft\\n' > .worktreeinclude")
    shell(workspace, "mkdir local build; touch local/a local/b build/out draft")
    before = contents(workspace)
    work = "echo 'VALUE = 2' > src/pkg/__init__.py; git commit -qam two; value > seen; echo 1 >> .venv/lib/*/*/lib*.py"
    active = {"PATH": f"{workspace}/.venv/bin:{os.environ['PATH']}"}
    said = cli("start", "-w", "fix/it", *flags, *script({"command": work}, "done"), "go", env=active).stderr
    [run] = cli.json("list", "--json")
    assert shell(run["cwd"], "cat seen; ls . local") == "value 2\n.:\nlocal\nseen\nsrc\n\nlocal:\na\n"
    assert shell(workspace, "git log --format=%s worktree-fix/it; git log --format=%s") == "two\nbase\nbase\n"
    assert contents(workspace) == before
    assert "do not come along (1 path): draft" in said and "not copied: build" in said


@pytest.mark.slow
def test_an_editable_install_outside_the_checkout_leads_to_the_worktree(cli, workspace, tmp_path):
    editable_project(workspace, tmp_path / "env")
    repository(workspace, "true")
    active = {"PATH": f"{tmp_path}/env/bin:{os.environ['PATH']}"}
    _, folder = in_worktree(cli, "echo 'VALUE = 2' > src/pkg/__init__.py; value > seen", env=active)
    assert (folder / "seen").read_text() == "value 2\n"


@pytest.mark.slow
def test_scripts_and_links_lead_to_a_worktree_whose_path_has_a_space(cli, workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME_HOME", str(tmp_path / "Application Support"))
    editable_project(workspace)
    repository(workspace, "echo node_modules >> .gitignore")
    shell(workspace, 'mkdir node_modules; ln -s "$PWD/src" node_modules/absolute; ln -s ../src node_modules/relative')
    work = "echo 'VALUE = 2' > src/pkg/__init__.py; .venv/bin/value > seen; cat node_modules/*/pkg/*.py >> seen"
    check = f". {workspace}/.venv/bin/activate && value | grep 2"
    _, folder = in_worktree(cli, work, flags=("-y", "--check", check))
    assert (folder / "seen").read_text() == "value 2\nVALUE = 2\nVALUE = 2\n"


def test_a_worktree_has_the_trusted_settings_of_its_checkout_and_starts_in_the_same_subfolder(cli, workspace):
    repository(workspace, "mkdir sub; touch sub/a; printf '[agent]\\nmode = \"yolo\"\\n' > runtime.toml")
    cli("trust", "--yes")
    run, folder = in_worktree(cli, "touch here ../above", flags=(), cwd=workspace / "sub")
    assert folder.name == "sub" and cli.json("merge", run, "--json")["changed"] == ["above", "sub/here"]


def test_a_rule_that_names_the_checkout_holds_in_the_worktree(cli, workspace):
    repository(workspace, "echo SECRET > private")
    rule = f'policy.deny=["read_file {workspace}/private"]'
    said = cli("start", "-w", "w", "-y", "-c", rule, *script(call("read_file", path="private"), "done"), "go").stderr
    assert "denied" in said and "SECRET" not in cli.logs()[-1].read_text()
    assert "no run in" in cli("resume", "--cwd", ".", code=2).stderr


def test_rm_keeps_unmerged_work_unless_it_is_forced(cli, workspace, home):
    repository(workspace, "echo 1 > a")
    run, folder = in_worktree(cli, "echo 2 > a; git commit -qam two")
    assert "unmerged work in a" in cli("rm", run, code=2).stderr
    cli("merge")
    shell(folder, "touch by-hand")
    assert "unmerged work in by-hand" in cli("rm", "--all", code=1).stderr
    assert "worktree-w stays" in cli("rm", run, "--force").stderr
    assert not list(home.glob("copies/*")) and not (home / "snapshots").exists()
    assert shell(workspace, "git worktree list | wc -l; git show worktree-w:a").split() == ["1", "2"]


@pytest.mark.parametrize("merging", ["runtime", "git"])
@pytest.mark.slow
def test_rm_removes_a_merged_worktree_with_the_last_run_in_it(cli, workspace, merging):
    repository(workspace, "echo 1 > a")
    run, folder = in_worktree(cli, "echo 2 > a" + ("; git commit -qam two" if merging == "git" else ""))
    cli("rm", cli("fork", run).stdout.strip())
    assert folder.is_dir()
    shell(workspace, "git merge -q worktree-w") if merging == "git" else cli("merge", run)
    shell(workspace, "echo 3 > a")
    cli("rm", run)
    assert not folder.exists() and shell(workspace, "git branch") == "* main\n"


@pytest.mark.slow
def test_what_cannot_be_a_worktree_is_refused_and_leaves_nothing(cli, workspace, home):
    def refusal(name, *flags):
        return cli("start", "--worktree", name, *flags, "the task", code=2).stderr

    assert "needs a git repository" in refusal("w")
    shell(workspace, "git init -q")
    assert "has none yet" in refusal("w")
    repository(workspace, "touch a")
    shell(workspace, "git branch worktree-taken")
    assert all("cannot name a worktree" in refusal(name) for name in ("", "../up", "-x", "a b", "a.lock", "x" * 65))
    assert "already a branch" in refusal("taken")
    assert "No model is set" in refusal("w")
    assert not list(home.glob("copies/*")) and shell(workspace, "git branch") == "* main\n  worktree-taken\n"
    run, _ = in_worktree(cli)
    assert f"runtime resume {run}" in refusal("w")


@pytest.mark.parametrize(
    ("work", "said"),
    [
        ("git update-index --assume-unchanged a; echo 2 > a", "unmerged work in a"),
        ("echo 2 >> .env", "no merge takes: .env"),
        ("git switch -q --detach; git commit -q --allow-empty -m two", "on no branch"),
    ],
)
@pytest.mark.slow
def test_rm_keeps_work_that_git_status_does_not_show(cli, workspace, work, said):
    repository(workspace, "echo 1 | tee a > .env; echo .env | tee .gitignore > .worktreeinclude")
    run, folder = in_worktree(cli, work)
    assert said in cli("rm", run, code=2).stderr and folder.is_dir()


@pytest.mark.slow
def test_rm_keeps_merged_work_that_an_aborted_rebase_took_away_but_not_what_git_holds(cli, workspace):
    repository(workspace, "echo 1 | tee a > b")
    run, _ = in_worktree(cli, "echo run > b")
    shell(workspace, "git branch topic; echo main > a; git commit -qam m; git switch -q topic; echo topic > a")
    shell(workspace, "git commit -qam t; ! git rebase main")
    cli("merge", run)
    shell(workspace, "git rebase --abort; grep 1 b")
    assert "no longer has" in cli("rm", run, code=2).stderr
    cli("merge", run, "--undo")
    cli("merge", run)
    shell(workspace, "grep run b; git commit -qam b; git switch -q main")
    cli("rm", run)


@pytest.mark.slow
@pytest.mark.parametrize("flags", MODES)
def test_a_submodule_comes_along_and_merges_like_other_files(cli, workspace, tmp_path, flags):
    add = "git -c protocol.file.allow=always submodule"
    for name, line in ("inner", "seq 9 > i"), ("lib", f"seq 9 > l; {add} add -q ../inner"):
        (tmp_path / name).mkdir()
        repository(tmp_path / name, line)
    repository(workspace, f"{add} add -q {tmp_path}/lib 'my lib'; {add} update -q --init --recursive")
    shell(workspace, f"sed -i s/1/mine/ 'my lib/l'; rm -rf {tmp_path}/lib {tmp_path}/inner")
    run, _ = in_worktree(cli, "cd 'my lib'; sed -i s/9/run/ l inner/i", flags=flags)
    assert cli.json("merge", run, "--json")["changed"] == ["my lib/inner/i", "my lib/l"]
    cli("rm", run)
    assert shell(workspace, "cd 'my lib'; sed -n '1p;9p' l; git status -s") == "mine\nrun\n m inner\n M l\n"


def test_rm_does_not_miss_a_file_whose_deletion_was_merged(cli, workspace):
    repository(workspace, "echo 1 > a")
    run, folder = in_worktree(cli, "echo draft > new")
    cli("merge", run)
    (folder / "new").unlink()
    cli("merge", run)
    cli("rm", run)
    assert not folder.exists() and not (workspace / "new").exists()
