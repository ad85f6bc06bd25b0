"""`diff`, `blame` and the patch export."""

import json
import shutil

import pytest

from tests.program import call
from tests.travel.ground import carry_on, commit, git, look, play, play_meddling, put, runtime


def test_git_apply_takes_the_patch_and_gives_the_same_files(workspace, tmp_path):
    put(workspace, {"gone": "x\n", "crlf": b"a\r\nb\r\n", "ü ber": "no newline", "moved": "y\n" * 9, "bin": b"\0\1"})
    start = shutil.copytree(workspace, tmp_path / "start")
    commands = [
        "$ rm gone; printf 'c\\r\\n' >> crlf; echo more >> 'ü ber'; mkdir d; mv moved d/moved",
        "$ printf '\\0\\377' >> bin; touch empty; ln -s crlf link; chmod +x crlf; printf '\\351\\n' > latin",
    ]
    run = play(workspace, *commands, "done")
    runtime("export", run, "-o", tmp_path / "all.patch")
    git(start, "apply", tmp_path / "all.patch")
    assert look(start) == look(workspace)
    runtime("export", run, "--step", 1, "-o", tmp_path / "one.patch")
    assert b"d/moved" in (patch := (tmp_path / "one.patch").read_bytes()) and b"link" not in patch


def test_the_patch_of_a_run_in_a_subfolder_applies_there(workspace, tmp_path):
    put(workspace, {"app/a": "1\n"})
    commit(workspace)
    runtime("export", play(workspace / "app", "$ echo 2 > a", "done"), "-o", tmp_path / "a.patch")
    git(workspace, "checkout", ".")
    git(workspace / "app", "apply", tmp_path / "a.patch")
    assert (workspace / "app" / "a").read_text() == "2\n"


def test_a_diff_holds_the_runs_own_work_and_not_what_was_rewound(workspace):
    run = play(workspace, "$ touch a", "first", "$ touch b", "$ touch c", "second")
    put(workspace, {"mine": "x"})
    carry_on(run, "again")
    assert json.loads(runtime("diff", run, "--json"))["files"] == ["a", "b", "c"]
    assert json.loads(runtime("diff", run, "--step", 3, "--json"))["files"] == ["b"]
    runtime("rewind", run, "--step", 3, "--yes")
    assert json.loads(runtime("diff", run, "--json"))["files"] == ["a", "b"]


def test_in_a_step_of_file_tools_alone_any_other_change_is_the_persons(workspace):
    put(workspace, {"gone": "x"})
    run = play_meddling(
        workspace,
        lambda: (workspace / "gone").rename(workspace / "mine"),
        call("write_file", path="a", content="x"),
        "done",
    )
    assert json.loads(runtime("diff", run, "--json"))["files"] == ["a"]
    assert runtime("blame", run, "mine").startswith("you")
    runtime("rewind", run, "--yes")
    assert list(look(workspace)) == ["mine"]


def test_a_file_that_is_merely_no_longer_ignored_is_no_change(workspace):
    put(workspace, {".gitignore": "secret\n", "secret": "x"})
    assert json.loads(runtime("diff", play(workspace, "$ rm .gitignore", "done"), "--json"))["files"] == [".gitignore"]


@pytest.mark.parametrize("form", ["known-{}", "ghp_{}", "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----"])
def test_no_key_is_shown_or_exported_and_control_codes_stay_text(workspace, monkeypatch, tmp_path, form):
    monkeypatch.setenv("OPENAI_API_KEY", f"known-{(key := 'a1' * 20)}")
    put(tmp_path, {"source": f"{form.format(key)}\n\x1b[2J\n"})
    run = play(workspace, f"$ cp {tmp_path}/source a", "done")
    for said in runtime("diff", run), runtime("blame", run, "a"):
        assert key not in said and "\x1b" not in said and "[2J" in said and "[masked:" in said
    for leaking in run, play(workspace, "$ printf '\\0' | cat - a > binary", "done"):
        assert "API key" in runtime("export", leaking, "-f", "patch", code=2)


def test_equal_runs_do_not_part(workspace):
    one, other = (play(workspace, "$ echo 1 > a", "done") for _ in range(2))
    assert json.loads(runtime("diff", one, other, "--json")) == {"divergence": None, "files": [], "diff": ""}
    third = play(workspace, "$ echo 2 > a", "done")
    assert "They diverge at step 1" in (said := runtime("diff", one, third)) and "-1\n+2" in said


def test_blame_names_the_step_of_each_line_through_edits_and_rewinds(workspace):
    put(workspace, {"f": "old\ndropped\nkept\n"})
    run = play(workspace, "$ sed -i '1i top' f", "$ sed -i /dropped/d f; echo end >> f", "first", "$ echo x > f", "end")
    put(workspace, {"f": "top\nold\nmine\nkept\nend\n"})
    carry_on(run, "again")
    runtime("rewind", run, "--step", 3, "--yes")
    assert [(row["text"], row["by"], row["step"]) for row in json.loads(runtime("blame", run, "f", "--json"))] == [
        ("top", "agent", 1), ("old", "start", None), ("mine", "person", None), ("kept", "start", None),
        ("end", "agent", 2),
    ]  # fmt: skip
    assert "no file" in runtime("blame", run, "nothing", code=2)
