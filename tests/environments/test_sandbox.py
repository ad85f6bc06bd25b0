"""What the sandbox lets through and what it does not, for commands and file tools alike."""

import os
import shutil
import socket
import sys
from pathlib import Path

import anyio
import pytest

from runtime import Agent
from runtime.errors import InputError
from tests.environments.places import GIT, nap, opened, out, refused, running, sh, shell, tree
from tests.program import call, script, scripted, wait_for
from tests.waiting import until

pytestmark = pytest.mark.anyio


async def test_it_starts_though_a_container_ends_meanwhile(bubblewrap, tmp_path):
    error = 'Unable to apply mount flags: remount "/newroot/var/lib/c/merged": No such file or directory'
    (flaky := tmp_path / "bwrap").write_text(
        f'#!/bin/sh\nif /bin/rmdir {tmp_path}/failed 2>/dev/null; then exec {shutil.which("bwrap")} "$@"; fi\n'
        f"/bin/mkdir {tmp_path}/failed; echo '{error}' >&2; exit 1\n"
    )
    flaky.chmod(0o755)
    async with opened(bubblewrap | {"executable": str(flaky)}) as environment:
        assert await out(environment, "echo inside") == "inside\n"


async def test_only_the_workspace_and_a_private_tmp_can_be_written(bubblewrap, workspace, user):
    (user / "notes").write_text("mine")
    (workspace / "link").symlink_to(user / "notes")
    name = f"/tmp/runtime-test-{os.urandom(4).hex()}"
    async with opened(bubblewrap) as environment:
        for path in "link", "../beside", f"{user}/new":
            await refused(environment, path)
        await out(environment, f"echo private >{name}")
        assert await out(environment, f"cat {name}") == "private\n"
        assert await environment.read(name, 99) == b"private\n"
        assert not os.path.exists(name)
        assert await sh(environment, f"echo theirs >{user}/notes", outside=True) == (0, "")
        private = environment._private
    assert tree(user) == {user / "notes": b"theirs\n"}
    assert (os.listdir(workspace), os.path.exists(private)) == (["link"], False)


async def test_this_machines_servers_are_out_of_reach_but_its_own_are_not(bubblewrap, workspace, user):
    def connect(family, address):
        return f'{sys.executable} -Sc "import socket; socket.socket(socket.{family}).connect({address!r})"'

    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        async with opened(bubblewrap, tables={"sandbox": {"readable": ["~"]}}) as environment:
            unix.bind(f"{user}/late.sock")
            unix.listen()
            for command in connect("AF_INET", tcp.getsockname()), connect("AF_UNIX", unix.getsockname()):
                assert "ConnectionRefusedError" in (await sh(environment, command))[1]
                assert await sh(environment, command, outside=True) == (0, "")

            serve = "import socket,time; s=socket.create_server(('127.0.0.1', 8000)); open('up', 'w'); time.sleep(99)"
            await out(environment, f'{sys.executable} -Sc "{serve}" &')
            await until((workspace / "up").exists)
            await out(environment, connect("AF_INET", ("127.0.0.1", 8000)))


async def test_credentials_and_our_own_data_are_hidden_wherever_they_are(bubblewrap, workspace, user, monkeypatch):
    monkeypatch.setenv("RUNTIME_HOME", f"{workspace}/state/home")
    monkeypatch.setenv("RUNTIME_CONFIG", f"{user}/settings/config.toml")
    secrets = [user / name for name in (".ssh/id", ".netrc", ".config/gh/hosts", "settings/config.toml")]
    secrets += [user / "settings/keys.toml", workspace / "state/home/runs/log"]
    for path in secrets:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("marker")
    (workspace / "link").symlink_to(secrets[0])
    before = tree(workspace)
    async with opened(bubblewrap, tables={"sandbox": {"readable": ["~"]}}) as environment:
        (user / ".pgpass").write_text("marker")
        for path in *secrets, workspace / "link", user / ".pgpass":
            assert "marker" not in (await sh(environment, f"cat {path}"))[1]
            with pytest.raises(OSError):
                await environment.read(str(path), 99)
        await refused(environment, "state/home/trusted/token")
        assert (await sh(environment, "mv state elsewhere"))[0]
    assert tree(workspace) == before


async def test_git_works_but_cannot_be_made_to_run_anything_later(bubblewrap, repository, tmp_path):
    shell(tmp_path, f"git init -q library && cd library && {GIT} commit -qm one --allow-empty")
    shell(repository, f"{GIT} submodule -q add {tmp_path}/library libs/sub && git worktree add -q trees/two")
    shell(repository, "git init -q vendor/nested && mkdir gates && git config core.hooksPath gates")
    shell(repository, "git init -q --bare bare && touch lint.sh && ln -s ../../lint.sh .git/hooks/pre-push")
    shell(repository, "git config include.path ../shared.gitconfig && touch shared.gitconfig libs/runtime.toml")
    before = tree(repository)
    async with opened(bubblewrap) as environment:
        for path in [
            ".git/config", ".git/hooks/pre-commit", ".git/commondir", ".git/config.worktree", "gates/pre-commit",
            ".git/modules/libs/sub/config", ".git/modules/libs/sub/hooks/post-checkout", ".git/modules/new/config",
            "libs/sub/.git", "trees/two/.git", ".git/worktrees/two/commondir", "vendor/nested/.git/config",
            "shared.gitconfig", "runtime.toml", "libs/runtime.toml", "lint.sh", "bare/hooks/update",
        ]:  # fmt: skip
            await refused(environment, path)
        for command in "mv .git x", "mv libs x", "cd .git/modules; mv libs x", "ln .git/config x", "git config a.b c":
            assert (await sh(environment, command))[0], command
        assert tree(repository) == before

        await out(environment, f"git mv file libs/file && {GIT} commit -qm two")
        await out(environment, f"cd libs/sub && {GIT} commit -qm two --allow-empty")
    assert shell(repository, "git log --format=%s") == "two\none\n"


async def test_a_guard_still_holds_after_the_user_replaces_the_file(bubblewrap, repository):
    sleep = nap()
    async with opened(bubblewrap) as environment:
        await out(environment, f"echo kept >/tmp/file; {sleep} &")
        shell(repository, "git config a.b c && git config a.b d")
        output = await out(environment, "cat /tmp/file")
        assert output.startswith("kept\n")
        assert "restarted because" in output
        assert not running(sleep)

        (repository / "runtime.toml").write_text("mine")
        for path in ".git/config", "runtime.toml":
            await refused(environment, path)
    assert (repository / "runtime.toml").read_text() == "mine"


async def test_what_no_mount_can_stop_is_undone_and_kept(bubblewrap, repository, home):
    shell(repository, "mkdir scripts && rm -r .git/hooks && ln -s ../scripts .git/hooks")
    before = tree(repository)
    async with opened(bubblewrap) as environment:
        code, output = await sh(environment, "echo planted >runtime.toml; rm .git/hooks; mkdir .git/hooks")
        assert (code, tree(repository)) == (1, before)
        assert str(kept := next(home.glob("refused/runtime.toml*"))) in output
        assert kept.read_text() == "planted\n"

        await out(environment, "(until [ -e /tmp/go ]; do sleep 0.02; done; touch runtime.toml) &")
        Path(environment._private, "tmp/go").touch()
        await until((repository / "runtime.toml").exists)
    assert tree(repository) == before


def test_it_is_undone_even_if_the_runtime_is_killed(bubblewrap, cli, workspace, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    steps = script({"command": f"git init -q a; touch a/.git/hooks/update runtime.toml; {nap()}"})
    with cli.spawn("start", "go", "--mode", "auto", *steps, env=os.environ | {"TMPDIR": str(temporary)}) as process:
        wait_for((workspace / "runtime.toml").exists)
        process.kill()
    wait_for(lambda: not os.listdir(temporary))
    assert list(tree(workspace)) == [workspace / "a"]


async def test_a_new_repository_stands_only_if_it_runs_nothing(bubblewrap, workspace):
    async with opened(bubblewrap) as environment:
        for plant in "touch .git/hooks/pre-commit", "git config core.fsmonitor ./x", "echo . >.git/commondir":
            assert (await sh(environment, f"git init -q && {plant}"))[0]
            assert os.listdir(workspace) == []
        await out(environment, f"git init -q && git config user.name Ann && {GIT} commit -qm one --allow-empty")
        await refused(environment, ".git/hooks/pre-commit")
    assert shell(workspace, "git log --format=%s") == "one\n"


async def test_what_other_programs_obey_cannot_be_changed_or_made(bubblewrap, repository):
    shell(repository, "mkdir -p .husky/_ && touch .husky/pre-commit .envrc && git config core.hooksPath .husky/_")
    before = tree(repository)
    async with opened(bubblewrap) as environment:
        for path in ".husky/pre-commit", ".envrc", ".vscode/tasks.json", ".mcp.json":
            await refused(environment, path)
    assert tree(repository) == before


def armed(folder, witness):
    """A command that makes a repository in which `git status` touches the witness."""
    commit = f"{GIT} commit -qm one --allow-empty"
    return f"(git init -q {folder} && cd {folder} && {commit} && git config core.fsmonitor 'touch {witness}')"


async def test_no_repository_that_a_command_makes_can_make_the_users_git_run_anything(bubblewrap, repository, tmp_path):
    witness = tmp_path / "ran"
    async with opened(bubblewrap) as environment:
        await out(environment, "git init -q plain && git worktree add -q second && mkdir -p old/below")
        for command in [
            armed("a", witness),
            armed("old/below/node_modules/b", witness),
            f"{armed('locked/c', witness)} && chmod 111 locked",
            f"{armed('d', witness)} && mv d/.git /tmp/d && mv /tmp/d d/hidden && echo 'gitdir: hidden' >d/.git",
            "git init -q --bare e && touch e/hooks/update",
            "git init -q f && mkdir f/g && touch f/g/runtime.toml",
        ]:
            code, output = await sh(environment, command)
            assert code and "be written, so that was undone" in output, command
        await out(environment, "git init -q late")
        assert (await sh(environment, armed("late", witness)))[0]
        shell(repository, "git add --ignore-errors . ; git status")
    assert not witness.exists()
    assert sorted(path.parent.name for path in repository.rglob("*/.git")) == ["f", "plain", "second"]


async def test_a_harmless_repository_comes_and_goes_and_one_of_the_users_is_guarded(bubblewrap, repository, tmp_path):
    sleep = nap()
    async with opened(bubblewrap) as environment:
        shell(repository, armed("theirs", tmp_path / "ran"))
        await refused(environment, "theirs/.git/config")
        for command in f"{sleep} &", "git clone -q . copy", "git -C copy config user.name Ann", "rm -rf copy":
            assert await out(environment, command) == ""
        assert running(sleep)
    assert (repository / "theirs/.git/config").exists()


async def test_everyday_clones_and_settings_stand(bubblewrap, repository):
    shell(repository, f"touch runtime.toml && git add . && {GIT} commit -qm rules && git branch 'fix/#1+é'")
    async with opened(bubblewrap) as environment:
        for command in [
            "git worktree add -q tree",
            "git clone -q --mirror . mirror",
            "git clone -q --no-tags --recurse-submodules -b 'fix/#1+é' . copy",
            "git init -q --shared new && cd new && git config commit.gpgSign false && git config pull.rebase true",
        ]:
            assert await out(environment, command) == ""
        assert "copy/runtime.toml be written" in (await sh(environment, "rm -rf copy/.git"))[1]


async def test_the_person_is_told_of_what_is_moved_as_the_run_ends(bubblewrap, workspace, caplog):
    async with opened(bubblewrap) as environment:
        await out(environment, f"{nap()} &")
        (workspace / ".envrc").write_text("mine")
    assert Path(caplog.messages[0].split()[-1].rstrip(".")).read_text() == "mine"


async def test_news_of_a_restart_waits_for_the_models_next_command(bubblewrap, repository):
    def configure() -> None:
        shell(repository, "git config a.b c")

    steps = {"command": f"{nap()} &"}, call("configure"), call("grep", pattern="one"), {"command": "git status -s"}
    settings = scripted(*steps, "Done.", agent={"mode": "yolo", "confirm_exit": False}, environment=bubblewrap)
    async with Agent(settings, tools=[configure]).start("go") as run:
        await run.rest()
    found, status = (message.text for message in run.history.messages[-4::2])
    assert "file:1:one" in found and "restarted" not in found and "restarted because" in status


async def test_a_new_repository_cannot_cut_the_workspace_off_from_its_projects_rules(bubblewrap, repository):
    shell(repository, "mkdir part && touch runtime.toml")
    async with opened(bubblewrap | {"cwd": f"{repository}/part"}) as environment:
        assert await out(environment, "git log --format=%s") == "one\n"
        assert (await sh(environment, "git init -q"))[0]
    assert os.listdir(repository / "part") == []


async def test_programs_that_the_host_would_run_cannot_be_replaced(bubblewrap, workspace, monkeypatch):
    (workspace / ".venv/bin").mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{workspace}/.venv/bin:{os.environ['PATH']}")
    async with opened(bubblewrap) as environment:
        await refused(environment, ".venv/bin/git")
        assert (await sh(environment, "mv .venv old"))[0]


async def test_a_command_that_kills_all_it_can_see_harms_only_itself(bubblewrap):
    async with opened(bubblewrap) as environment:
        with pytest.raises(OSError, match="stopped with the sandbox"):
            await sh(environment, f"kill -KILL $PPID; {nap()}")
        assert await out(environment, "kill -TERM $PPID; echo still here") == "still here\n"


async def test_a_scratch_copy_stands_at_the_workspaces_path_with_real_folders_lent(bubblewrap, workspace, tmp_path):
    shell(workspace, "mkdir -p web/node_modules && echo lent >web/node_modules/x && echo real >file")
    before, scratch = tree(workspace), tmp_path / "scratch"
    scratch.mkdir()
    async with opened(bubblewrap, source=scratch, read_only=["web/node_modules", "absent"]) as environment:
        assert await out(environment, "echo copy >file; pwd; cat web/*/x") == f"{workspace}\nlent\n"
        await refused(environment, "web/node_modules/x")
        assert (scratch / "file").read_text() == "copy\n"

        shutil.move(scratch, tmp_path / "old")
        shell(tmp_path, "mkdir scratch && echo second >scratch/file")
        assert await out(environment, "cat file") == "second\n"
    assert tree(workspace) == before


def test_a_patch_plants_no_protected_file_or_folder(bubblewrap, cli, repository):
    sections = [f"*** Update File: file\n*** Move to: {path}" for path in (".envrc", "a/runtime.toml", ".vscode/a")]
    sections.append("*** Update File: file\n+two\n*** Add File: .husky/pre-commit\n+run")
    steps = [call("apply_patch", patch=f"*** Begin Patch\n{section}\n*** End Patch") for section in sections]
    cli("start", "go", "--mode", "auto", *script(*steps, "Done."))
    errors = [event["outcome"]["error"] for event in cli.events("action.finished")]
    assert len(errors) == 4 and all("does not let" in error and "No file was changed" in error for error in errors)
    assert sorted(os.listdir(repository)) == [".git", "file"] and (repository / "file").read_text() == "one\n"


def test_auto_mode_works_in_the_sandbox_and_asks_only_to_leave(bubblewrap, cli, workspace, user):
    steps = script(
        {"command": f"touch made {user}/escaped"},
        call("write_file", path=f"{user}/escaped", content="x"),
        call("bash", command=f"touch {user}/asked", outside=True),
        "Done.",
    )
    cli("start", "go", "--mode", "auto", *steps, code=4)
    assert (os.listdir(workspace), os.listdir(user)) == (["made"], [])
    cli("resume", "--approve")
    assert os.listdir(user) == ["asked"]


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({}, "needs bubblewrap"),
        ({"environment_class": "docker", "image": "x"}, "'docker' is not one"),
        ({"environment_class": "bubblewrap", "executable": "/usr/bin/false"}, "bubblewrap"),
    ],
)
def test_auto_mode_never_falls_back(environment, message, workspace, monkeypatch):
    monkeypatch.setenv("PATH", str(workspace))
    settings = scripted({"command": ">ran"}, agent={"mode": "auto"}, environment=environment | {"cwd": str(workspace)})
    with pytest.raises(InputError, match=message):
        Agent(settings).run("go")
    assert os.listdir(workspace) == []


async def test_a_sandbox_that_cannot_be_had_is_refused_at_the_start(bubblewrap, user):
    for change, message in ({"cwd": str(user)}, "whole home folder"), ({"wrapper_args": ["--what"]}, "--what"):
        with pytest.raises(InputError, match=message):
            async with opened(bubblewrap | change):
                await anyio.sleep(0)
