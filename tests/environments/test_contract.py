"""What every environment promises. Opening a container is slow, so each test holds all the claims on one subject."""

import errno
import os
import stat

import anyio
import pytest

from tests.environments.places import hard_to_kill, nap, opened, out, running, sh
from tests.program import script, wait_for
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
def workspace(tmp_path):
    (folder := tmp_path.resolve() / "wörk, space: 'a' \"$b\"").mkdir()
    return folder


async def test_a_command_runs_in_the_workspace_with_its_settings_and_no_input(settings, workspace, monkeypatch):
    monkeypatch.setenv("FORWARDED", "from the user")
    monkeypatch.setenv("CDPATH", "/usr")
    settings |= {"env": {"GIVEN": "a 'b'\n$(c)"}, "forward_env": ["FORWARDED"]}
    async with opened(settings) as environment:
        assert (environment.workspace, environment.lost) == (str(workspace), "")
        command = 'pwd; echo "$GIVEN|$FORWARDED|$GIT_PAGER$CDPATH" >&2; cat; test -t 1 || echo no terminal; exit 125'
        assert await sh(environment, command) == (125, f"{workspace}\na 'b'\n$(c)|from the user|cat\nno terminal\n")
        assert await sh(environment, "printf 'a\\000'; kill -INT 0; sleep 5") == (130, "a\0")
        assert await out(environment, "yes | head -c 3000000") == "y\n" * 1_500_000

        text = "ünï 'q' $x \\n\n" * 30_000
        assert await sh(environment, f"cat >long <<'END'\n{text}END\ncat; exit 3") == (3, "")
        assert (workspace / "long").read_text() == text
        with pytest.raises(OSError, match="NUL"):
            await sh(environment, "echo a\0b")

        (workspace / "long").unlink()
        workspace.rmdir()
        with pytest.raises(OSError, match=r"The workspace .* no longer exists"):
            await sh(environment, "true")


async def test_what_is_left_in_the_background_blocks_nothing_and_lives_until_the_close(settings, workspace):
    sleep = nap()
    writer = "until [ -e go ]; do sleep 0.05; done; yes | head -c 2000000 && touch wrote"
    async with opened(settings) as environment:
        await out(environment, "true")
        assert not getattr(environment, "lingering", False)
        assert await out(environment, f"{sleep} & nohup {sleep} >/dev/null 2>&1 & ({writer}) & echo left") == "left\n"
        assert await sh(environment, "touch go; exit 7") == (7, "")
        assert not environment.shares_files or environment.lingering, "snapshots must know that it may still write"
        await until((workspace / "wrote").exists)
        await until(lambda: running(sleep) == 2)
    assert not running(sleep)


async def test_cancelling_kills_all_that_a_command_started_and_nothing_else(settings):
    sleep, other, chunks = nap(), nap(), []
    async with opened(settings) as environment:
        await out(environment, f"{other} &")
        async with anyio.create_task_group() as group:
            group.start_soon(environment.run, hard_to_kill(sleep), chunks.append)
            await until(lambda: running(sleep) == 5 and chunks)
            assert await out(environment, "echo meanwhile") == "meanwhile\n"
            group.cancel_scope.cancel()
        assert (running(sleep), running(other)) == (0, 1)
        assert b"".join(chunks) == b"started\n"

        for moment in 0, 0.002, 0.05:  # while it is still starting
            with anyio.move_on_after(moment):
                await sh(environment, sleep)
        with anyio.CancelScope() as flood:
            await environment.run("yes", lambda _: flood.cancel())
        assert flood.cancelled_caught
        assert not running(sleep)


def test_no_command_outlives_a_runtime_that_is_killed(settings, cli, flags):
    sleep = nap()
    steps = script({"command": f"nohup {sleep} >/dev/null 2>&1 &"}, {"command": hard_to_kill(sleep)})
    with cli.spawn("start", "wait", "--yolo", *steps, *flags(settings)) as process:
        try:
            wait_for(lambda: running(sleep) == 6, 30)
        finally:
            process.kill()
    wait_for(lambda: not running(sleep))


async def test_a_write_changes_the_content_and_nothing_else(settings, workspace):
    content = bytes(range(256)) * 1000
    program, linked = workspace / "run.sh", workspace / "linked"
    program.write_text("old")
    program.chmod(0o751)
    (workspace / "alias").symlink_to("run.sh")
    linked.write_text("the old content")
    os.link(linked, workspace / "twin")
    async with opened(settings) as environment:
        with program.open() as reader:
            await environment.write(f"{workspace}/alias", content)
            assert reader.read() == "old"
        await environment.write(str(linked), b"new")
        await environment.write(f"{workspace}/new/-deep/a b\n", b"")
        with pytest.raises(IsADirectoryError):
            await environment.write(f"{workspace}/new", b"x")
    assert (program.read_bytes(), stat.S_IMODE(program.stat().st_mode)) == (content, 0o751)
    assert (workspace / "alias").is_symlink()
    assert (workspace / "twin").read_text() == "new"
    assert (workspace / "new/-deep/a b\n").read_bytes() == b""
    assert sorted(os.listdir(workspace)) == ["alias", "linked", "new", "run.sh", "twin"]


async def test_only_regular_files_are_read_and_paths_resolve_as_the_system_has_it(settings, workspace):
    content = bytes(range(256)) * 1000
    (workspace / "data").write_bytes(content)
    (workspace / "a/b").mkdir(parents=True)
    os.mkfifo(workspace / "fifo")
    for name, target in {"down": "a/b", "far": f"{workspace}/down", "dangling": "no/where\n", "loop": "loop"}.items():
        (workspace / name).symlink_to(target)
    async with opened(settings) as environment:
        assert await environment.read(f"{workspace}/data", 10**15) == content
        assert await environment.read(f"{workspace}/data", 3, 257) == b"\1\2\3"
        for name, number in {
            "fifo": errno.ENXIO,
            "/dev/zero": errno.ENXIO,
            "a": errno.EISDIR,
            "x": errno.ENOENT,
        }.items():
            with pytest.raises(OSError) as refusal:
                await environment.read(str(workspace / name), 10)
            assert (refusal.value.errno, refusal.value.filename) == (number, str(workspace / name))
        with pytest.raises(OSError, match="Not a regular file"):
            await environment.write(f"{workspace}/fifo", b"x")
        with pytest.raises(OSError, match="NUL"):
            await environment.read(f"{workspace}/a\0", 1)

        paths = [f"{workspace}/{name}" for name in ("far/../c", "dangling", "x/.././/$(y) *", "down/")] + ["/"]
        assert await environment.resolve(paths) == list(map(os.path.realpath, paths))
        assert await environment.resolve([]) == []
        with pytest.raises(OSError, match="Too many levels"):
            await environment.resolve([f"{workspace}/loop/../far"])
