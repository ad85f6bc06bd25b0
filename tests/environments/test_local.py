"""What this machine promises beyond the contract."""

import errno
import os
import resource
import signal
import sys

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime.adapters.environments.containers.remote import ExitCodeParser
from runtime.adapters.environments.processes import PYTHON, SCRIPTS, SPARE_MONITORS, Processes, Supervisor
from runtime.adapters.environments.scripts import files
from tests.environments.places import nap, opened, out, running, sh
from tests.program import alive
from tests.waiting import until

pytestmark = pytest.mark.anyio
linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")


async def test_it_is_real_bash_and_a_signal_gives_the_shells_code(local):
    async with opened(local) as environment:
        assert await out(environment, "[[ -n $BASH_VERSION ]] && cat <(echo {1..3})") == "1 2 3\n"
        assert await sh(environment, "kill -TERM $$") == (143, "")
        assert (await sh(environment, "exec </dev/tty"))[0]


async def test_a_cancelled_command_may_clean_up_first(local, workspace):
    async with opened(local) as environment:
        with anyio.CancelScope() as scope:
            await environment.run(f"trap '>cleaned; exit' TERM; {nap()} & echo ready; wait", lambda _: scope.cancel())
    assert (workspace / "cleaned").exists()


@linux
async def test_killing_a_guard_or_the_keeper_frees_no_command_and_breaks_no_later_one(local):
    sleep = nap()
    async with opened(local) as environment:
        with pytest.raises(OSError, match="was killed"):
            await sh(environment, f"setsid {sleep} & sleep 0.1; kill -KILL $PPID; {sleep}")
        await until(lambda: not running(sleep))
        supervisor = Supervisor.shared().process
        supervisor.kill()
        supervisor.wait()
        assert await out(environment, "echo back") == "back\n"


@linux
async def test_a_guard_serves_the_next_command_unless_it_is_dead_or_has_something_left_below_it(local):
    look = "echo $PPID; pwd; ls /dev/fd"
    async with opened(local) as environment:
        first = await out(environment, f"{look}; cd /; exec 7</dev/null")
        assert await out(environment, look) == first
        os.kill(guard := int(first.split()[0]), signal.SIGKILL)
        await until(lambda: not alive(guard))
        occupied = await out(environment, f"echo $PPID; {nap()} &")
        assert await out(environment, "echo $PPID") != occupied


async def test_many_commands_at_once_keep_their_own_output_and_leak_no_descriptor(local):
    async def echo(number):
        assert await out(environment, f"echo {number}") == f"{number}\n"

    async with opened(local) as environment:
        await echo(0)
        before = len(os.listdir("/dev/fd"))
        async with anyio.create_task_group() as group:
            for number in range(100):
                group.start_soon(echo, number)
        assert len(os.listdir("/dev/fd")) <= before + SPARE_MONITORS


@pytest.mark.parametrize("hard_link", [False, True])
def test_a_write_that_finds_no_room_leaves_the_old_file_and_no_draft(workspace, hard_link):
    (path := workspace / "file").write_text("old")
    if hard_link:
        os.link(path, workspace.parent / "twin")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        with pytest.raises(OSError) as failure:
            files.write(str(path), bytes(2 * 10**6))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (failure.value.errno, path.read_text(), os.listdir(workspace)) == (errno.EFBIG, "old", ["file"])


@linux
@pytest.mark.skipif(os.getuid() != 0, reason="only root can write another user's file")
def test_a_write_keeps_the_owner_the_attributes_and_the_setuid_bit(workspace):
    (path := workspace / "file").write_text("old")
    os.chown(path, 1234, 5678)
    os.setxattr(path, "user.note", b"kept")
    path.chmod(0o4750)
    files.write(str(path), b"new")
    status = path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (1234, 5678, 0o4750)
    assert os.getxattr(path, "user.note") == b"kept"


@given(st.lists(st.sampled_from([b"\0", b"\x0012", b"1", b"x"])).map(b"".join), st.integers(1, 9))
def test_the_end_of_a_remote_command_is_found_however_its_output_is_cut(output, size):
    chunks, stream = [], output + b"\x00123 42from the background"
    ending = ExitCodeParser("123", chunks.append)
    for at in range(0, len(stream), size):
        ending.feed(stream[at : at + size])
    assert (b"".join(chunks), ending.code) == (output, 42)


@pytest.mark.parametrize(
    "breakage", ["sys.modules['select'] = None", "import subprocess; del subprocess.Popen"], ids=["start", "spawn"]
)
async def test_a_supervisor_that_crashes_is_reported_with_its_own_error(breakage):
    script = f"import sys; {breakage}; exec(open({SCRIPTS + '/supervisor.py'!r}).read())"
    supervisor = Supervisor([*PYTHON, "-c", script])
    with pytest.raises(OSError, match=r"supervisor failed .*(import of select halted|no attribute 'Popen')"):
        await Processes({}, supervisor).capture(["/bin/sh", "-c", "true"])
    supervisor.close()
    supervisor.process.wait()


@linux
async def test_a_command_has_a_session_of_its_own_and_ignores_no_signal(local):
    async with opened(local) as environment:
        pid, session = (await out(environment, "echo $$; ps -o sid= -p $$; :")).split()
        assert pid == session
        assert int(await out(environment, "sed -n 's/^SigIgn:.//p' /proc/self/status"), 16) & 0x7FFFFFFF == 0
