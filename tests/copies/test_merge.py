import os
import shutil

import pytest

from runtime.app.copies import merge
from tests.copies.checkouts import contents, in_worktree, repository, shell
from tests.program import call, script, sh

BASE = r"""seq 30 > a; seq 100 130 > b; printf '\0one' > bin; printf '1\r\n2\r\n3\r\n4\r\n5\r\n' > dos; ln -s a link
mkdir d; seq 200 230 > d/x; seq 300 330 > d/y; echo 1 > log; echo 'log merge=union' > .gitattributes"""
CLEAN = [
    ("sed -i 2s/.*/mine/ a", "sed -i 20s/.*/theirs/ a"),
    ("sed -i 2s/.*/mine/ b", "mv b 'b é'"),
    ("mv d/x d/z", "sed -i 2s/.*/theirs/ d/x; chmod +x d/x"),
    (r"sed -i '1s/.*/mine\r/' dos", r"sed -i '5s/.*/theirs\r/' dos"),
    ("echo mine >> log; echo same > new", "echo theirs >> log; echo same > new"),
    ("chmod +x bin", r"printf '\0two' > bin; ln -sf b link; rm d/y; mkdir d/y; echo 1 > d/y/in"),
]
CONFLICTING = [
    ("sed -i 2s/.*/mine/ a", "sed -i 2s/.*/theirs/ a"),
    ("rm b", "echo more >> b"),
    ("echo more >> d/x", "rm d/x"),
    (r"printf '\0mine' > bin; ln -sf b link", r"printf '\0theirs' > bin; ln -sf dos link"),
    (r"sed -i '3s/.*/mine\r/' dos", r"sed -i '3s/.*/theirs\r/' dos"),
    ("echo mine > new; mv d/y d/mine", "echo theirs > new; mv d/y d/theirs"),
    ("echo mine > thing", "mkdir thing; echo theirs > thing/in"),
]


@pytest.mark.parametrize(("pairs", "code"), [(CLEAN, 0), (CONFLICTING, 1)])
def test_a_merge_gives_what_git_merge_gives_and_an_undo_takes_it_back(cli, workspace, tmp_path, pairs, code):
    mine, theirs = ("; ".join(side) for side in zip(*pairs, strict=True))
    repository(workspace, BASE)
    oracle = shutil.copytree(workspace, tmp_path / "oracle", symlinks=True)
    shell(oracle, f"git switch -qc run; {theirs}; git add -A; git commit -qm t; git switch -q main")
    shell(oracle, f"{mine}; git add -A; git commit -qm m; git merge run || true")
    unmerged = set(shell(oracle, "git diff --name-only --diff-filter=U").splitlines())
    run, _ = in_worktree(cli, theirs)
    shell(workspace, f"{mine}; git add a")
    before, index = contents(workspace), (workspace / ".git/index").read_bytes()

    cli("merge", "--dry-run", code=code)
    assert contents(workspace) == before
    report = cli.json("merge", run, "--json", code=code)
    shell(oracle, "sed -i 's/^<<<<<<< HEAD/<<<<<<< yours/' a dos new; mv thing~HEAD thing~yours || true")
    assert contents(workspace) == contents(oracle)
    assert {path.replace("~yours", "~HEAD") for path in report["conflicts"]} == unmerged
    assert all(report["conflicts"].values())
    assert cli.json("merge", run, "--json")["changed"] == []
    cli("merge", run, "--undo")
    assert contents(workspace) == before and (workspace / ".git/index").read_bytes() == index
    assert "no merge to undo" in cli("merge", run, "--undo", code=2).stderr


def test_an_undo_keeps_later_edits_and_the_work_can_be_merged_again(cli, workspace):
    repository(workspace, "seq 30 > a")
    in_worktree(cli, "sed -i 2s/.*/theirs/ a; echo 1 > kept; echo 1 > gone")
    cli("merge")
    shell(workspace, "sed -i 20s/.*/later/ a; echo later >> kept")
    assert list(cli.json("merge", "--undo", "--json", code=1)["conflicts"]) == ["kept"]
    assert shell(workspace, "sed -n '2p;20p' a; cat kept; ls") == "2\nlater\n1\nlater\na\nkept\n"
    shell(workspace, "rm kept")
    cli("merge")
    assert shell(workspace, "sed -n '2p;20p' a; ls") == "theirs\nlater\na\ngone\nkept\n"


def test_a_second_merge_brings_only_the_new_work(cli, workspace):
    repository(workspace, "seq 30 > a")
    _, folder = in_worktree(cli, "sed -i 2s/.*/first/ a")
    cli("merge")
    shell(workspace, "sed -i 2s/.*/reworded/ a")
    shell(folder, "sed -i 20s/.*/second/ a; git commit -qam more")
    cli("merge")
    assert shell(workspace, "sed -n '2p;20p' a") == "reworded\nsecond\n"


def test_line_ends_that_git_converts_are_no_conflict(cli, workspace):
    repository(workspace, "git config core.autocrlf true; seq 9 > a")
    _, folder = in_worktree(cli, "sed -i s/9/nine/ a")
    assert b"\r\n" in (folder / "a").read_bytes()
    shell(workspace, "sed -i s/1/one/ a")
    cli("merge")
    assert (workspace / "a").read_bytes() == b"one\n2\n3\n4\n5\n6\n7\n8\nnine\n"


@pytest.mark.slow
@pytest.mark.parametrize("then", ["finish", "undo", "finish and undo"])
def test_a_merge_that_is_cut_short_can_be_finished_or_undone(cli, workspace, monkeypatch, then):
    repository(workspace, "for name in a b c; do seq 9 > $name; done")
    in_worktree(cli, "sed -i s/5/theirs/ a b c")
    shell(workspace, "sed -i s/5/mine/ a; sed -i s/1/mine/ c")
    before = contents(workspace)
    cli("merge", code=1)
    merged, restore = contents(workspace), merge.restore
    cli("merge", "--undo")

    async def only_the_first(store, folder, changes, attributes):
        await restore(store, folder, {"a": changes["a"]}, attributes)
        raise OSError("the disk is full")

    with monkeypatch.context() as broken:
        broken.setattr(merge, "restore", only_the_first)
        assert "halfway" in cli("merge", code=1).stderr
    assert before != contents(workspace) != merged
    if "finish" in then:
        cli("merge", code=1)
        assert contents(workspace) == merged
    if "undo" in then:
        cli("merge", "--undo")
        assert contents(workspace) == before


def test_what_no_snapshot_holds_is_left_alone_and_named(cli, workspace):
    repository(workspace, "echo 1 > grows; echo 1 > mine; seq 999 | tee goes > same; echo '*.local' > .gitignore")
    flags = "-y", "-c", "snapshots.max_file_bytes=1000"
    run, _ = in_worktree(
        cli, "rm goes; seq 999 > grows; echo 2 > mine; echo out > build.local; echo 1 > ok", flags=flags
    )
    shell(workspace, "seq 999 > mine; echo more >> same")
    before = contents(workspace)
    assert set(cli.json("merge", "--json", code=1)["left"]) == {"goes", "grows", "mine"}
    assert contents(workspace) == before | {"ok": (b"1\n", False)}
    assert "goes, grows, mine" in cli("rm", run, code=2).stderr


def test_an_edited_file_stays_if_its_new_name_cannot_be_written(cli, workspace):
    repository(workspace, "seq 30 > a")
    in_worktree(cli, "mv a b")
    shell(workspace, "echo mine >> a; mkfifo b")
    assert set(cli.json("merge", "--json", code=1)["left"]) == {"a", "b"}
    shell(workspace, "grep mine a; rm b")
    cli("merge")
    assert shell(workspace, "ls; tail -1 b") == "b\nmine\n"


def test_an_ignored_file_is_merged_if_a_tool_edited_it(cli, workspace):
    repository(workspace, "echo '*.local' | tee .gitignore > .worktreeinclude; seq 9 | tee a.local > b.local")
    reads = [call("read_file", path=name) for name in ("a.local", "b.local")]
    edit = call("edit_file", path="a.local", old_string="9", new_string="nine")
    cli("start", "-w", "w", "-y", *script(*reads, edit, "done"), "the task")
    shell(workspace, "sed -i s/1/one/ a.local b.local")
    assert cli.json("merge", "--json")["changed"] == ["a.local"]
    assert shell(workspace, "sed -n '1p;9p' a.local") == "one\nnine\n"


def test_a_merge_never_writes_through_a_link(cli, workspace, tmp_path):
    repository(workspace, "mkdir d; echo 1 > d/a; echo out > .gitignore")
    in_worktree(cli, "echo 2 > d/a; echo 1 > d/b")
    shutil.move(workspace / "d", tmp_path / "elsewhere")
    os.symlink(tmp_path / "elsewhere", workspace / "d")
    cli("merge", code=1)
    assert contents(tmp_path / "elsewhere") == {"a": (b"1\n", False)}


def test_the_run_resolves_its_conflicts_in_the_checkout(cli, workspace):
    repository(workspace, "echo 1 > a")
    run, folder = in_worktree(cli, "echo theirs > a", then=[sh("grep -v '^[<=>]' a > b; mv b a"), "resolved"])
    shell(workspace, "echo mine > a")
    assert f"runtime merge {run} --resolve" in cli("merge", code=1).stderr
    assert cli("merge", run, "--resolve").stdout == "resolved\n"
    assert f"{workspace}/a" in cli.events("user.message")[-1]["text"]
    assert (workspace / "a").read_text() == "mine\ntheirs\n" and (folder / "a").read_text() == "theirs\n"


def test_a_run_in_the_checkout_has_nothing_to_merge(cli):
    cli("start", *script("done"), "the task")
    assert "nothing to merge" in cli("merge", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("together", ["merge", "rebase", "into main"])
def test_commits_that_both_sides_have_are_no_changes_of_the_runs(cli, workspace, tmp_path, together):
    repository(workspace, r"seq 9 > f; echo '* text eol=crlf' > .gitattributes; sed -i 's/$/\r/' f; ln -s f link")
    run, folder = in_worktree(cli, "sed -i 2s/2/theirs/ f; git commit -qam t")
    shell(
        workspace, r"sed -i 2s/2/mine/ f; printf 'x\r\n' > g; chmod +x g; ln -sf g link; git add -A; git commit -qm m"
    )
    resolve = "git checkout -q --ours f; sed -i -E '2s/[a-z]+/both/' f; git add f; git commit -qm both"
    if together == "into main":
        shell(workspace, f"git merge worktree-w || true; {resolve}")
    else:
        shell(folder, f"git {together} main || true; {resolve}; git rebase --continue || true")
    shell(workspace, "git rm -q g; ln -sf f link; git commit -qam revert")
    shell(folder, "sed -i 8s/8/more/ f; git commit -qam more")
    oracle = shutil.copytree(workspace, tmp_path / "oracle", symlinks=True)
    shell(oracle, "git merge worktree-w")

    before = contents(workspace)
    for _ in range(2):
        assert cli.json("merge", run, "--json")["changed"] == ["f"]
        assert contents(workspace) == contents(oracle)
        cli("merge", run, "--undo")
        assert contents(workspace) == before


def test_a_checkout_on_an_older_commit_gets_only_the_runs_changes(cli, workspace):
    repository(workspace, "echo 1 > a")
    shell(workspace, "echo 2 > b; git add b; git commit -qm b")
    in_worktree(cli, "echo theirs > a")
    shell(workspace, "git switch -qc older HEAD~")
    assert cli.json("merge", "--json")["changed"] == ["a"]


def test_work_that_was_merged_and_then_taken_back_goes_after_the_branch_is_updated(cli, workspace):
    repository(workspace, "seq 30 > a")
    run, folder = in_worktree(cli, "sed -i 2s/.*/draft/ a")
    shell(workspace, "sed -i 20s/.*/mine/ a; git commit -qam mine")
    cli("merge", run)
    shell(folder, "git checkout -q a; git merge -q main")
    cli("merge", run)
    assert not shell(workspace, "git status --short")


def test_rm_keeps_the_runs_side_of_a_conflict_that_has_no_markers(cli, workspace):
    repository(workspace, r"printf '\0one' > bin")
    run, folder = in_worktree(cli, r"printf '\0theirs' > bin")
    shell(workspace, r"printf '\0mine' > bin")
    cli("merge", run, code=1)
    assert "its own version of bin" in cli("rm", run, code=2).stderr
    shutil.copy(folder / "bin", workspace)
    cli("rm", run)


def test_what_a_sparse_worktree_lacks_is_not_deleted(cli, workspace):
    repository(workspace, "mkdir in out; echo 1 | tee in/a > out/a")
    shell(workspace, "git sparse-checkout set in")
    _, folder = in_worktree(cli, "echo theirs > in/a")
    shell(workspace, "git sparse-checkout disable; echo 2 > out/a; git commit -qam mine")
    shell(folder, "git merge -q main; test ! -e out")
    assert cli.json("merge", "--json") | {"run": ""} == {"run": "", "changed": ["in/a"], "conflicts": {}, "left": {}}
