import os
import signal
import subprocess
import sys

import anyio
import pytest

import runtime
from runtime import Agent, Ruling, Verdict, events
from tests.program import alive, call, scripted, sh

pytestmark = pytest.mark.anyio


def agent(workspace, *outputs, mode="confirm", **options):
    return Agent(scripted(*outputs, agent={"mode": mode}, environment={"cwd": str(workspace)}), **options)


def test_plain_functions_are_tools_and_policies_and_nothing_is_printed_or_installed(workspace, capfd):
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)]
    run = agent(
        workspace, call("add", a=2, b=3), sh("touch never"), tools=[add],
        confirm=lambda case: Verdict("allow", "mine"),
        exit=lambda progress: Ruling("stop", "One is enough.") if progress.steps else Ruling("continue"),
    ).run("Task.")  # fmt: skip
    assert (run.state.status, run.state.reason, run.history.messages[-1].text) == ("limit", "One is enough.", "5")
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)]
    assert capfd.readouterr() == ("", "")


def test_deny_rules_hold_under_a_users_policy(workspace):
    settings = scripted(sh("touch a"), "Done.", policy={"deny": ["touch *"]}, environment={"cwd": str(workspace)})
    assert Agent(settings, confirm=lambda case: Verdict("allow", "mine")).run("Task.").result == "Done."
    assert not (workspace / "a").exists()


async def test_a_program_streams_every_event_and_answers_the_questions(workspace):
    seen = []
    async with agent(workspace, sh("touch a"), sh("touch a"), sh("rm a"), "Done.").start("Task.", attended=True) as run:
        async for event in run.events():
            seen.append(event)
            if isinstance(event, events.UserAsked):
                run.reject("Keep it.") if "rm" in event.text else run.approve(always=True)
    assert run.result == "Done." and (workspace / "a").exists()
    assert [event.kind for event in seen if isinstance(event, events.UserAsked)] == ["approval", "approval", "finish"]
    assert seen == (await runtime.load(run.id)).events


async def test_any_moment_can_be_looked_at_and_forked(workspace):
    first = agent(workspace, sh("echo one"), sh("echo two"), "Done.")
    recording = await runtime.load((await first.arun("Task.")).id)
    assert [message.text for message in recording.at(step=1).history.messages] == ["Task.", "", "one\n"]
    assert recording.at(seq=2).state.step == 0
    async with agent(workspace, "unused", "Another way.").fork(recording.name, step=1) as fork:
        await fork.rest()
    assert fork.result == "Another way." and fork.state.forked_from[0] == recording.name
    assert (await runtime.load(recording.name)).events == recording.events


async def test_runs_in_one_process_share_nothing(tmp_path):
    done = {}

    async def one(number):
        (tmp_path / str(number)).mkdir()
        settings = {"environment": {"env": {"MINE": str(number)}}}
        outputs = sh("echo $MINE > mine; cat mine"), f"Done {number}."
        tables = {"agent": {"mode": "yolo"}, "environment": {"cwd": str(tmp_path / str(number))}}
        done[number] = await Agent(scripted(*outputs, **tables), settings).arun("Task.")

    async with anyio.create_task_group() as group:
        for number in range(10):
            group.start_soon(one, number)
    assert all((run.result, run.history.messages[2].text) == (f"Done {n}.", f"{n}\n") for n, run in done.items())
    assert "MINE" not in os.environ


async def test_cancelling_kills_the_command_and_leaves_a_log_that_resumes(workspace):
    slow = agent(workspace, sh("echo $$ > part; mv part pid; sleep 600"), "Done.", mode="yolo")
    async with anyio.create_task_group() as group:
        group.start_soon(slow.arun, "Task.")
        while not (workspace / "pid").exists():
            await anyio.sleep(0.01)
        group.cancel_scope.cancel()
    assert not alive(int((workspace / "pid").read_text()))
    async with slow.resume() as run:
        await run.rest()
    assert run.result == "Done." and "may have run" in run.history.messages[2].text


async def test_an_error_in_the_program_or_its_policy_arrives_as_itself(workspace):
    with pytest.raises(ZeroDivisionError):
        async with agent(workspace, "Done.").start("Task."):
            raise ZeroDivisionError
    with pytest.raises(KeyError):
        await agent(workspace, sh("ls"), confirm=lambda case: {}["missing"]).arun("Task.")


async def test_a_refused_change_of_settings_changes_nothing(workspace):
    async with agent(workspace, "Done.").start() as run:
        with pytest.raises(runtime.InputError, match="undefined"):
            await run.configure("agent.system_template={{ nope }}")
        run.send("Task.")
        await run.rest()
    assert run.result == "Done."


def test_it_works_in_a_project_with_its_own_schemas_adapters_and_cli(workspace):
    for name in "schemas", "adapters", "cli":
        (workspace / name).mkdir()
        (workspace / name / "__init__.py").write_text("MINE = True")
    (workspace / "main.py").write_text(
        "import adapters, cli, runtime, schemas\n"
        f"print(runtime.Agent({scripted('Done.')}).run('Task.').result, adapters.MINE, cli.MINE, schemas.MINE)"
    )
    assert subprocess.check_output([sys.executable, "main.py"], cwd=workspace) == b"Done. True True True\n"


async def test_a_message_to_a_closed_run_is_refused_and_waiting_on_it_ends(workspace):
    run = await agent(workspace, "Done.").arun("Task.")
    with pytest.raises(runtime.InputError, match="is closed"):
        run.send("More.")
    run.interrupt()
    with anyio.fail_after(60):
        assert (await run.rest()).status == "done"


def always_ask(case):
    return Verdict("ask", "mine")


async def test_a_programs_policy_is_never_dropped_by_a_resume(workspace):
    run = await agent(workspace, sh("ls"), sh("touch a"), mode="yolo", confirm=always_ask).arun("Task.")
    async with Agent().resume(run.id, answer=(True, ""), question=run.state.question.seq) as run:
        assert (await run.rest()).status == "waiting"

    run = await agent(workspace, sh("ls"), "Done.", mode="yolo", confirm=lambda case: always_ask(case)).arun("Task.")
    with pytest.raises(runtime.InputError, match="a function of the program that started it"):
        async with Agent().resume(run.id):
            pass
    async with Agent("policy.confirm=").resume(run.id) as run:
        assert (await run.rest()).status == "done"


async def test_changes_of_settings_that_are_made_at_once_both_hold(workspace):
    async with agent(workspace, "Done.").start("Task.") as run:
        async with anyio.create_task_group() as group:
            group.start_soon(run.configure, "agent.step_limit=7", "environment.timeout=9")
            group.start_soon(run.configure, "agent.cost_limit=8")
        await run.configure("agent.step_limit=7", "agent.cost_limit=3")
        limits = (await run.rest()).config.agent
    assert (limits.step_limit, limits.cost_limit) == (7, 3)


async def test_a_new_run_never_replaces_one_of_the_same_id(workspace):
    first = await agent(workspace, "Done.").arun("The first.")
    with pytest.raises(runtime.InputError, match="already a run"):
        async with agent(workspace).start("The second.", id=first.id):
            pass
    assert (await runtime.load(first.id)).at().state.title == "The first."
