"""The sandbox's proxy, its questions about hosts, and its ports, with curl as the client."""

import base64
import os
import socket
import sys

import anyio
import pytest

from runtime import Agent
from runtime.view.questions import question_of
from tests.environments.internet import fetch, free_port
from tests.environments.places import nap, need, opened, out, running, sh
from tests.program import call, script, scripted
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
def site(bubblewrap, internet):
    need("curl")
    server = internet.serve({"/": b"hello"}, "a.test", "b.test")
    server.a, server.b = f"a.test:{server.port}", f"b.test:{server.port}"
    return server


def allowing(settings, *hosts):
    return opened(settings, tables={"sandbox": {"allow_hosts": hosts}})


@pytest.fixture
def agent(site, workspace):
    def make(*steps, mode="auto", **sandbox):
        steps = [{"command": step} if isinstance(step, str) else step for step in steps]
        tables = {"agent": {"mode": mode, "confirm_exit": False}, "sandbox": {"allow_hosts": [site.listed], **sandbox}}
        environment = {"cwd": str(workspace), "environment_class": "bubblewrap"}
        return Agent(scripted(*steps, "Done.", environment=environment, **tables))

    return make


def results(run):
    return [message.text for message in run.history.messages if message.kind == "result"]


async def choose(run, kind):
    question = question_of(await run.rest())
    await run.client.answer(question, question.choice(kind))
    return question


async def test_a_listed_host_is_reached_by_tunnel_and_by_plain_http(bubblewrap, site, internet, workspace):
    (workspace / "big").write_bytes(os.urandom(3_000_000))
    async with allowing(bubblewrap, "*.test", site.listed) as environment:
        assert await out(environment, f"curl -sS -H 'Host: other.test' {site.a}") == "hello"
        assert (internet.lookups, site.requests[0][2]["Host"]) == (["a.test"], site.a)
        assert await out(environment, f"curl -sS --proxytunnel {site.a} {site.a}") == "hellohello"
        for how in "", "--proxytunnel":
            await out(environment, f"curl -sS {how} --data-binary @big {site.a} | cmp - big")
        assert await out(environment, f"curl -sS --noproxy '*' {site.listed}") == "hello"
    assert set(internet.attempts) == {("127.0.0.1", site.port)}


async def test_an_unlisted_host_is_not_even_looked_up(bubblewrap, site, internet):
    async with allowing(bubblewrap, site.a, site.listed) as environment:
        code, output = await sh(environment, f"curl -sSf {site.b} || curl -sSf --proxytunnel {site.b}")
        assert code and f"{site.b} is not in sandbox.allow_hosts" in output
        assert "hello" not in (await sh(environment, f"curl -sS {site.a} -o /dev/null --next -sS {site.b}"))[1]
    assert internet.lookups == ["a.test"]


async def test_no_connection_is_attempted_to_an_internal_address_behind_a_listed_name(bubblewrap, site, internet):
    internet.names |= {"lan.test": ["10.0.0.7", "fd00::7"], "link.test": ["169.254.7.7"], "six.test": ["::ffff:7f00:1"]}
    async with allowing(bubblewrap, "*") as environment:
        for name in site.a, "lan.test", "link.test", "six.test":
            code, output = await sh(environment, f"curl -sSf {name}")
            assert code and "leads to this machine or a private network" in output
    assert (internet.attempts, site.requests) == ([], [])


async def test_what_is_not_a_proxy_request_gets_an_error_and_harms_nothing(bubblewrap, site):
    async with allowing(bubblewrap, site.a, site.listed, "gone.test") as environment:
        for junk in r"\x16\x03\x01junk\r\n\r\n", r"GET / HTTP/1.0\r\n\r\n", r"CONNECT a..b:1 HTTP/1.0\r\n\r\n":
            talk = f"exec 3<>/dev/tcp/127.0.0.1/${{HTTP_PROXY##*:}}; printf '{junk}' >&3; head -1 <&3"
            assert " 400 " in await out(environment, talk)
        assert "gone.test:80 is allowed, but could not be reached" in (await sh(environment, "curl -sf gone.test"))[1]
        assert await out(environment, f"curl -sS {site.a}") == "hello"


async def test_the_users_own_proxy_is_used_and_its_password_stays_outside(bubblewrap, site, internet, monkeypatch):
    upstream = internet.serve({"http://far.test/x": b"plain", "/x": b"tunnelled"})
    internet.names["lan.test"] = ["10.0.0.7"]
    for name in "http_proxy", "HTTPS_PROXY":
        monkeypatch.setenv(name, f"http://ann:p%40ss@{upstream.listed}")
    monkeypatch.setenv("NO_PROXY", "near.test")
    async with allowing(bubblewrap, "far.test", "lan.test", "near.test") as environment:
        assert await out(environment, "curl -sS far.test/x; curl -sS --proxytunnel far.test/x") == "plaintunnelled"
        assert "p%40ss" not in await out(environment, "env")
        for name in "other.test", "lan.test", "near.test":
            assert (await sh(environment, f"curl -sf {name}/x"))[0]
    login = "Basic " + base64.b64encode(b"ann:p@ss").decode()
    assert [(method, path, headers["Proxy-Authorization"]) for method, path, headers in upstream.requests] == [
        ("GET", "http://far.test/x", login), ("CONNECT", "far.test:80", login), ("GET", "/x", None),
    ]  # fmt: skip


async def test_a_command_waits_for_the_answer_and_goes_on(agent, site, workspace):
    twice = f"echo ran >>count; curl -sS {site.a}; curl -sS {site.a}"
    async with agent(twice, twice, twice, f"curl -sSf {site.b}").start("go", attended=True) as run:
        question = await choose(run, "allow")
        assert site.a in question.reason and question.subject.arguments == {"command": twice}
        await choose(run, "always")
        await run.rest()
        run.reject("use the mirror")
        assert (await run.rest()).status == "done"
    assert results(run)[:3] == ["hellohello"] * 3 and "use the mirror" in results(run)[3]
    assert ((workspace / "count").read_text(), len(site.requests)) == ("ran\n" * 3, 6)


@pytest.mark.slow
async def test_a_grant_is_kept_by_a_resume_a_fork_and_a_project_and_replays(agent, site, cli):
    working = agent(f"curl -sS {site.a}", call("ask_user", question="More?"), f"curl -sS {site.a}")
    async with working.start("go", attended=True) as first:
        await choose(first, "always")
        await first.rest()
    async with working.fork(first.id, "on") as run:
        assert (await run.rest()).status == "done" and results(run)[-1] == "hello"
    async with working.resume(first.id, "on") as run:
        assert (await run.rest()).status == "done" and results(run)[-1] == "hello"
    cli("replay", first.id)

    async with agent(f"curl -sS {site.a}").start("go", attended=True) as run:
        await choose(run, "project")
        await run.rest()
    assert results(await agent(f"curl -sS {site.a}").arun("go")) == ["hello"]


@pytest.mark.slow
async def test_a_parked_command_is_never_run_again_unasked_and_its_answers_add_up(agent, site, workspace, cli):
    both = f"echo ran | tee -a count; curl -sS {site.a} {site.b}"
    working = agent(both, both, both, both)
    run = await working.arun("go")
    assert (run.state.status, site.requests) == ("waiting", [])
    for host in site.a, site.b:
        assert host in run.state.question.text
        async with working.resume(run.id, answer=(True, ""), question=run.state.question.seq) as run:
            await run.rest()
    stopped, _, whole = results(run)
    assert stopped.startswith("ran\n") and "run the same command again" in stopped and whole == "ran\nhellohello"
    assert site.a in run.state.question.text  # once was once
    assert (workspace / "count").read_text() == "ran\n" * 4
    cli("replay", run.id)


async def test_a_new_mode_at_a_parked_question_does_not_repeat_the_command(agent, site, workspace):
    working = agent(f"echo ran >>count; curl -sS {site.a}")
    run = await working.arun("go")
    async with working.derive("agent.mode=yolo").resume(run.id) as run:
        assert (await run.rest()).status == "done"
    assert ((workspace / "count").read_text(), site.requests) == ("ran\n", [])


async def test_an_interrupt_at_the_question_kills_the_command(agent, site):
    sleep = nap()
    async with agent(f"{sleep} & curl -sS {site.a}").start("go", attended=True) as run:
        await run.rest()
        await until(lambda: running(sleep))
        run.interrupt()
        assert (await run.rest()).status == "interrupted"
        await until(lambda: not running(sleep))
    assert site.requests == []


@pytest.mark.slow
async def test_a_timeout_still_holds_after_an_answer(agent, site):
    step = call("bash", command=f"curl -sS {site.a}; {nap()}", timeout=1)
    async with agent(step).start("go", attended=True) as run:
        await run.rest()
        await anyio.sleep(1.1)
        run.approve()
        await run.rest()
    assert results(run)[0].startswith("hello") and "timed out after 1 s" in results(run)[0]


async def test_the_registries_are_one_question(agent, internet, monkeypatch):
    monkeypatch.setenv("https_proxy", internet.serve({"/": b"ok"}).listed)
    command = "curl -sS --proxytunnel crates.io:443 static.crates.io:443"
    async with agent(command).start("go", attended=True) as run:
        assert "registries" in (await choose(run, "allow")).reason
        assert (await run.rest()).status == "done"
    assert results(run) == ["okok"]


@pytest.mark.parametrize("settings", [{"mode": "yolo"}, {"ask_hosts": False}])
async def test_where_nobody_is_asked_an_unlisted_host_is_refused(agent, site, settings):
    run = await agent(f"curl -sSf {site.a}", **settings).arun("go")
    assert run.state.status == "done" and "is not in sandbox.allow_hosts" in results(run)[0]


async def test_a_subagents_question_reaches_the_user(agent, site):
    helper = {"description": "Fetches.", "model": {"outputs": [{"command": f"curl -sS {site.a}"}] * 2 + ["Got it."]}}
    working = agent(call("delegate", agent="helper", task="fetch")).derive({"agents": {"helper": helper}})
    async with working.start("go", attended=True) as run:
        assert site.a in (await choose(run, "allow")).reason
        assert (await run.rest()).status == "done"
    assert len(site.requests) == 1


async def test_an_editor_is_asked_about_a_host(site, workspace):
    editors = pytest.importorskip("tests.editors.editor")
    flags = "--mode", "auto", "-c", f'sandbox.allow_hosts=["{site.listed}"]'
    steps = [{"command": f"curl -sSf {host}"} for host in (site.a, site.a, site.b)]
    async with editors.opened(workspace, *flags, *script(*steps, "Done.")) as editor:
        await editor.new()
        editor.answers += "always", "no"
        assert await editor.say("Go") == "end_turn"
    assert [f"wants to connect to {site.b}" in str(asked).replace("\\", "") for asked in editor.asked()] == [
        False,
        True,
    ]
    assert [each["status"] for each in editor.calls()] == ["completed", "completed", "failed"]


async def test_a_jobs_port_is_open_to_this_machine_for_as_long_as_it_runs(agent, workspace):
    (workspace / "index.html").write_text("the app")
    port, private = free_port(), free_port()
    serve = f"{sys.executable} -Sm http.server -b 127.0.0.1"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        steps = [
            call("bash", command=f"{serve} {private} & {serve} {port}", background=True, ports=[port]),
            call("bash", command="touch ran", background=True, ports=[taken.getsockname()[1]]),
            call("ask_user", question="Seen it?"),
            call("job", id=1, action="stop"),
        ]
        async with agent(*steps).start("go", attended=True) as run:
            await run.rest()
            while not (page := await anyio.to_thread.run_sync(fetch, port)):
                await anyio.sleep(0.02)
            assert page.endswith("the app") and fetch(private) is None
            run.answer(True, "Yes.")
            await run.rest()
            assert fetch(port) is None
    assert "is not free" in results(run)[1] and not (workspace / "ran").exists()


def test_headless_shows_a_command_once_at_its_question_about_a_host(site, cli):
    command = f"curl -sS --noproxy '' localhost:{site.port}"
    shown = cli("start", "go", "--mode", "auto", *script({"command": command}), code=None).stderr
    assert f"$ {command}\n[This needs approval: it wants to connect" in shown and shown.count(command) == 1


@pytest.mark.slow
def test_an_untrusted_project_cannot_widen_the_sandbox(site, cli, workspace, user):
    (user / "notes").write_text("marker")
    (workspace / "runtime.toml").write_text(f'[sandbox]\nallow_hosts = ["{site.listed}"]\nreadable = ["~/notes"]')
    steps = script({"command": f"curl -sS {site.listed}; cat ~/notes"}, "Done.")
    assert "sandbox.allow_hosts, sandbox.readable" in cli("start", "go", "--mode", "auto", *steps).stderr
    assert site.requests == [] and "marker" not in cli.events("action.finished")[0]["outcome"]["output"]
    cli("trust")
    cli("start", "go", "--mode", "auto", *steps)
    assert cli.events("action.finished")[0]["outcome"]["output"] == "hellomarker"
    assert "is no host" in cli("start", "go", *steps, "-c", 'sandbox.allow_hosts=["http://a.test"]', code=2).stderr
