"""Checkouts, containers, and the patches of SWE-bench instances."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import anyio
import pytest

from runtime.adapters.environments.containers import records
from tests.batch.conftest import Repository
from tests.environments.places import OFFLINE, PODMAN, containers_of, podman
from tests.program import call, script, sh

BUGGY, FIXED = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
FIX = "sed -i 's/a - b/a + b/' calc.py; echo né >new.txt; printf '\\0\\1' >data.bin; printf 'n\\351\\n' >latin.txt"
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def instance(commit, **more):
    return {"instance_id": "owner__name-1", "problem_statement": "Fix add.", "repo": "owner/name",
            "base_commit": commit, **more}  # fmt: skip


def assert_fixes(repo, commit, patch):
    repo.git("checkout", "-q", commit)
    repo.git("apply", input=patch)
    assert repo.git("status", "--porcelain") == "M calc.py\n?? data.bin\n?? latin.txt\n?? new.txt"
    assert (repo.path / "latin.txt").read_bytes() == b"n\xe9\n" and "+    return a + b" in patch
    assert [(repo.path / name).read_text() for name in ("calc.py", "new.txt", "data.bin")] == [FIXED, "né\n", "\0\1"]


@pytest.fixture
def in_podman(home):
    yield (
        "--env",
        "podman",
        f"-cenvironment.global_args={json.dumps(PODMAN)}",
        f"-cenvironment.run_args={json.dumps(OFFLINE)}",
    )
    for folder in home.glob("containers/*"):
        anyio.run(records.remove_containers, home, folder.name)


@pytest.fixture
def published(rootfs, image, repo, tmp_path):
    """As SWE-bench builds one: the repository in /testbed, changed a little by its installation."""
    commit, root, git = repo.commit({"calc.py": BUGGY, "setup.cfg": "old\n"}), tmp_path / "root", shutil.which("git")
    shutil.copytree(rootfs, root, symlinks=True)
    shutil.copytree(repo.path, root / "testbed", dirs_exist_ok=True)
    (root / "testbed" / "setup.cfg").write_text("installed\n")
    for path in git, *re.findall(r"/\S+", subprocess.check_output(["ldd", git], text=True)):
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    subprocess.run(["tar", "-C", root, "-cf", f"{root}.tar", "."], check=True)
    podman("import", f"{root}.tar", f"{image}-instance")
    yield instance(commit, image=f"{image}-instance")
    podman("rmi", "--force", f"{image}-instance")


def test_each_task_gets_a_checkout_at_its_ref_without_the_future(batch, repo):
    first = repo.commit({"version": "1"})
    repo.git("tag", "v1")
    repo.git("update-ref", "refs/pull/1/head", repo.commit({"version": "pull"}))
    repo.git("reset", "--hard", first)
    last = repo.commit({"version": "2"})
    refs = {"v1": "1", first[:8]: "1", "trunk~1": "1", "": "2", "trunk": "2", "refs/pull/1/head": "pull"}
    batch.write(*({"id": f"at {ref}", "task": "x", "repo": str(repo.path), "ref": ref} for ref in [*refs, "absent"]))
    assert "Cannot find absent" in batch(*script(sh("echo ! >>version"), "Done."), "-y", code=1).stdout
    folders = batch.column("cwd")[:-1]
    assert [Path(folder, "version").read_text() for folder in folders] == [f"{text}!\n" for text in refs.values()]
    assert subprocess.run(["git", "-C", folders[0], "cat-file", "-e", last]).returncode
    assert subprocess.check_output(["git", "-C", folders[0], "describe", "--tags"]) == b"v1\n"
    assert not repo.git("status", "--porcelain")


def test_a_checkouts_own_settings_are_not_trusted(batch, repo):
    repo.commit({"runtime.toml": '[agent]\nmode = "yolo"\n'})
    batch.write({"id": "a", "task": "x", "repo": "owner/name"})
    assert "is not trusted" in batch(*script(sh("touch made"), "Done."), code=4).stderr
    assert not list(batch.folder.rglob("made"))


def test_git_in_a_fresh_folder_does_not_reach_the_repository_around_the_output(batch, workspace):
    around = Repository(workspace / "project")
    commit = around.commit({"file": "x"})
    batch.write("a")
    commits = sh("git -c user.name=t -c user.email=t@example.org commit --allow-empty -m Oops")
    batch.cli("batch", batch.file, "-o", around.path / "out", "-y", *script(commits, "Done."))
    assert around.git("rev-parse", "HEAD") == commit


def test_an_instance_gets_a_prediction_that_applies_whatever_the_model_committed(batch, repo):
    commit = repo.commit({"calc.py": BUGGY})
    repo.commit({"calc.py": "the future\n"})
    batch.write(instance(commit))
    flags = *script(sh(f"{FIX}; git -c user.name=t -c user.email=t@example.org commit -am Fix"), "Done."), "-y"
    batch(*flags)
    [prediction] = batch.lines("preds.jsonl")
    assert (prediction["instance_id"], prediction["model_name_or_path"]) == ("owner__name-1", "deterministic")
    (batch.folder / "preds.jsonl").unlink()
    batch(*flags)
    assert batch.lines("preds.jsonl") == [prediction]
    assert_fixes(repo, commit, prediction["model_patch"])


def test_under_the_mini_preset_the_prediction_is_the_submission(batch, repo):
    batch.write(instance(repo.commit({"calc.py": BUGGY})))
    flags = "-c", "mini", "-y", *script(sh(FIX), sh(f"{SUBMIT}; git diff calc.py"))
    batch(*flags, "--step-limit", 1, code=3)
    assert batch.patches() == {"owner__name-1": ""}
    batch(*flags, "--step-limit", 2)
    repo.git("apply", input=batch.patches()["owner__name-1"])
    assert repo.git("status", "--porcelain") == "M calc.py" and (repo.path / "calc.py").read_text() == FIXED


def test_changes_to_text_that_is_not_utf8_apply_byte_for_byte(batch, repo):
    text = b"".join(b"caf\xe9 %d\r\n" % number**3 for number in range(200))
    for name, content in {"edited": text, "gone": b"\xff\n", "moved": text[::-1]}.items():
        (repo.path / name).write_bytes(content)
    batch.write(instance(repo.commit({})))
    batch(*script(sh("echo 1 >>edited; chmod +x edited; rm gone; mv moved 'né w'; echo 2 >>'né w'"), "Done."), "-y")
    repo.git("apply", input=batch.patches()["owner__name-1"])
    files = {path.name: path.read_bytes() for path in repo.path.iterdir() if path.is_file()}
    assert files == {"edited": text + b"1\n", "né w": text[::-1] + b"2\n"}
    assert (repo.path / "edited").stat().st_mode & 0o100


def test_a_patch_that_cannot_be_written_is_a_failure_not_an_empty_prediction(batch, repo):
    batch.write(instance(repo.commit({"calc.py": BUGGY})))
    flags = *script(sh("echo x >$(printf '\\351')"), "Done."), "-y"
    assert "gave no patch. It changed a file whose name is not UTF-8" in batch(*flags, code=1).stdout
    assert batch.patches() == {}


@pytest.mark.slow
def test_a_checkout_is_mounted_in_the_tasks_container(batch, repo, image, in_podman):
    commit = repo.commit({"calc.py": BUGGY})
    batch.write(instance(commit, repo=str(repo.path), image=image))
    batch(*script(sh(f"test -f /testbed/from-image.txt && {{ {FIX}; }}"), "Done."), "-y", *in_podman)
    assert_fixes(repo, commit, batch.patches()["owner__name-1"])


@pytest.mark.slow
def test_in_an_instances_image_the_patch_holds_only_the_runs_changes_even_across_a_stop(
    batch, repo, published, in_podman
):
    batch.write(published)
    flags = *script(sh(FIX), sh("mkdir __pycache__; pwd >__pycache__/x; git add calc.py"), "Done."), "-y", *in_podman
    batch(*flags, "--step-limit", 1, code=3)
    assert containers_of(batch.column("run")[0]) == ["exited"]
    batch(*flags, "--step-limit", 3)
    assert_fixes(repo, published["base_commit"], batch.patches()["owner__name-1"])


@pytest.mark.slow
def test_an_image_that_can_give_no_patch_fails_before_the_model_is_paid(batch, image, in_podman):
    batch.write(instance("abc", image=image))
    assert "A patch needs git" in batch(*script("Done."), *in_podman, code=1).stdout
    assert batch.column("run") == [None]
    assert not list((batch.folder / "workspaces").iterdir())


def test_a_prediction_holds_a_jobs_work_and_names_the_ignored_files_that_it_lacks(batch, repo):
    commit = repo.commit({"calc.py": BUGGY, ".gitignore": "*.o\n"})
    batch.write(instance(commit))
    job = call("bash", command=f"{FIX}; touch a.o", background=True)
    batch(*script(job, call("job", id=1, action="wait"), "Done."), "-y")
    assert "a.o" in batch.column("reason")[0]
    assert_fixes(repo, commit, batch.patches()["owner__name-1"])


@pytest.mark.parametrize(("command", "named"), [(f"{FIX}; seq 99 >big", "big (it is too large"), ("touch a.o", "a.o")])
def test_a_prediction_that_would_be_incomplete_fails_its_task(batch, repo, command, named):
    batch.write(instance(repo.commit({"calc.py": BUGGY, ".gitignore": "*.o\n"})))
    batch(*script(sh(command), "Done."), "-y", "-csnapshots.max_file_bytes=99", code=1)
    assert named in batch.column("reason")[0] and batch.patches() == {}


def test_a_server_that_was_left_running_is_noted_and_fails_no_prediction(batch, repo):
    commit = repo.commit({"calc.py": BUGGY})
    batch.write(instance(commit))
    batch(*script(sh(f"{FIX}; sleep 60 &"), "Done."), "-y")
    assert "background job" in batch.column("reason")[0]
    assert_fixes(repo, commit, batch.patches()["owner__name-1"])
