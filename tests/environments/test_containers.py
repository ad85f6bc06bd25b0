"""What becomes of a container between a run's stops."""

import os

import pytest

from runtime.adapters.environments.containers import records
from runtime.errors import InputError
from tests.environments.places import containers_of, made, nap, opened, out, podman, running, sh
from tests.program import script, wait_for
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
def run():
    return os.urandom(5).hex()


@pytest.mark.parametrize("kind", ["docker", "singularity"])
async def test_a_container_is_kept_from_its_first_use_until_its_run_is_removed(kind, run, request, workspace, home):
    settings = request.getfixturevalue(kind) | {"workdir": "/testbed"}
    async with opened(settings, run):
        pass
    assert not list(home.glob("containers/*"))

    async with opened(settings, run) as environment:
        assert (environment.workspace, environment.shares_files) == ("/testbed", False)
        assert await out(environment, f"cat *; echo a >/tmp/a; test ! -e {workspace}") == "from the image\n"
        await environment.write("/testbed/b", b"b\n")
    async with opened(settings, run, resumed=True) as environment:
        assert (environment.lost, await out(environment, "cat /tmp/a b")) == ("", "a\nb\n")

    await records.remove_containers(home, run)
    assert not list(home.glob("containers/*"))
    async with opened(settings, run, resumed=True) as environment:
        assert "Everything that earlier commands did in it is gone" in environment.lost
    assert kind != "docker" or containers_of(run) == []


def test_a_killed_run_finds_its_container_again_and_rm_removes_it(docker, cli, flags):
    sleep = nap()
    steps = script({"command": f"echo kept >/note; {sleep}"}, {"command": "cat /note"}, "Done.")
    with cli.spawn("start", "go", "--yolo", *steps, *flags(docker)) as process:
        wait_for(lambda: running(sleep))
        process.kill()
    cli("resume")
    assert cli.events("action.finished")[-1]["outcome"]["output"] == "kept\n"
    run = cli.logs()[-1].parent.name
    assert containers_of(run) == ["exited"]
    cli("rm", run)
    assert containers_of(run) == []


async def test_a_container_that_stops_under_a_run_is_started_again(docker, run):
    async with opened(docker, run) as environment:
        async with opened(docker | {"timeout": 5}, run) as second:
            await out(second, "echo shared >/note")
        assert containers_of(run) == ["running"]
        podman("kill", *podman("ps", "-q", "--filter", f"label=runtime.run={run}").split())
        await until(lambda: containers_of(run) == ["exited"])
        with pytest.raises(OSError, match="It is running now, with its files"):
            await sh(environment, "true")
        assert await out(environment, "cat /note") == "shared\n"


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("docker", {"image": ""}, "needs an image"),
        ("docker", {"image": "localhost/absent"}, "could not start a container from localhost/absent"),
        ("docker", {"executable": "absent"}, "Cannot find absent"),
        ("docker", {"workdir": "testbed"}, "absolute path"),
        ("singularity", {"image": "/absent.sif", "sandbox_build_retries": 1}, "Cannot make a container"),
    ],
)
async def test_bad_settings_are_named_and_leave_nothing(kind, change, message, request, home):
    with pytest.raises(InputError, match=message):
        await made(request.getfixturevalue(kind) | change).open(False)
    assert not list(home.glob("containers/*"))


@pytest.mark.parametrize(("change", "message"), [({"auth_token": "wrong"}, "answered"), ({"prot": 1}, "prot: Extra")])
async def test_a_bad_deployment_is_named_without_its_token(swerex, server, change, message):
    with pytest.raises(InputError, match=message) as refusal:
        await made(swerex | {"deployment": server | change}).open(False)
    assert server["auth_token"] not in str(refusal.value)


async def test_a_swerex_resume_knows_its_machine_and_a_flood_keeps_its_end(swerex, run):
    async with opened(swerex, run, resumed=True) as environment:
        assert "was not found" in environment.lost
    async with opened(swerex, run, resumed=True) as environment:
        assert environment.lost == ""
        code, output = await sh(environment, "head -c 40000000 /dev/zero; echo end; exit 3")
        assert (code, output[-4:], "output left out" in output) == (3, "end\n", True)
