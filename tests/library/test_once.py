"""Money goes out once, and only as allowed: through retries, forks, subagents, deploys and interrupts."""

import math
import threading
from contextlib import nullcontext

import anyio
import pytest

import runtime
from runtime import Agent, Context, InputError, StaleAnswer, Verdict, tool
from runtime.adapters.logs import files
from runtime.core.policies import Policies
from runtime.errors import RunLocked
from runtime.testing.promises import check_log
from tests.cluster.conftest import public_folder, servers, url  # noqa: F401
from tests.library.desk import Bank, at_most_100, desk, keeps_its_promises, pay, refund, rested, together
from tests.library.test_host import Gate, database, logged, work, worker  # noqa: F401
from tests.program import call, scripted
from tests.waiting import until

pytestmark = pytest.mark.anyio
YOLO = [{"agent": {"mode": "yolo"}}]


@pytest.mark.parametrize(
    ("replies", "fates", "payments"),
    [
        ([[5], [5], [5]], ["hang", "raise", "ok"], 1),
        ([[5], [5]], ["ok", "ok"], 2),
        ([[5], [5], [5]], ["raise", "ok", "ok"], 2),
        ([[5, 5], [5]], ["raise", "ok", "ok"], 2),
        ([[5], [7], [5]], ["raise", "ok", "ok"], 2),
    ],
)
async def test_a_retry_of_a_call_that_failed_has_its_key_and_any_other_call_has_a_new_one(replies, fates, payments):
    ledger, fates = {}, list(fates)

    @tool(idempotent=True, timeout=0.01)
    async def refund(context: Context, cents: int) -> None:
        """Pay, and then perhaps lose the provider's reply."""
        ledger[context.idempotency_key] = cents
        if (fate := fates.pop(0)) == "hang":
            await anyio.sleep_forever()
        if fate == "raise":
            raise ConnectionResetError

    await desk(*(together(*map(pay, each)) for each in replies), "Done.", tools=[refund], settings=YOLO).arun("Go.")
    assert (len(ledger), fates) == (payments, [])


async def test_no_fork_of_any_moment_uses_a_yes_again():
    agent, bank = desk(pay(250), "Done.", confirm=at_most_100), Bank()
    parked = await agent.arun("Go.", deps=bank)
    done = await rested(agent.resume(parked.id, answer=(True, ""), question=parked.state.question.seq, deps=bank))
    for seq in range(parked.state.seq, done.state.seq + 1):
        await keeps_its_promises(await rested(agent.fork(done.id, seq=seq, deps=bank)), at_most_100)
    assert bank.paid == [250]


async def test_a_fork_of_a_run_that_is_approved_and_still_queued_asks_again():
    agent, bank = desk(pay(250), "Done.", confirm=at_most_100), Bank()
    async with agent.host(deps=bank) as host:
        await host.answer(
            "queued", (await host.wait(await host.submit("Go.", id="queued"))).state.question.seq, allow=True
        )
    fork = await rested(agent.fork("queued", deps=bank))
    async with agent.host(deps=bank) as host:
        await host.wait("queued")
    assert (fork.state.status, bank.paid) == ("waiting", [250])


@pytest.mark.parametrize(
    ("budget", "status", "paid"),
    [(at_most_100, "waiting", [100]), (lambda _: Verdict("allow", "any"), "done", [100, 100])],
)
async def test_a_subagent_cannot_pass_a_budget(workspace, budget, status, paid):
    def confirm(case):
        return budget(case) if case.action.tool == "refund" else runtime.confirm_policy(case)

    helper = {"description": "Helps.", "model": {"outputs": [pay(100), "Helped."]}}
    steps = pay(100), call("delegate", agent="helper", task="Pay."), "Done."
    settings = scripted(*steps, agents={"helper": helper}, environment={"cwd": str(workspace)})
    run = await Agent(settings, tools=[refund], confirm=confirm).arun("Go.", deps=(bank := Bank()))
    assert (run.state.status, bank.paid) == (status, paid)


async def test_a_call_that_hangs_times_out_by_default_unless_the_tool_lifts_that():
    @tool("read", timeout=math.inf)
    async def slow() -> str:
        """Take longer than the default."""
        await anyio.sleep(0.05)
        return "in the end"

    agent = desk(call("work"), call("slow"), "Done.", tools=[work, slow], settings=["environment.timeout=0.01"])
    run = await agent.arun("Go.", deps=Gate())
    assert [(past.outcome.ended, past.outcome.output) for past in run.past] == [("timeout", ""), ("", "in the end")]


async def test_sync_tools_that_block_leave_the_host_able_to_store_runs():
    entered, release = [], threading.Event()

    @tool("read")
    def block() -> None:
        """Block."""
        entered.append(1)
        release.wait()

    anyio.to_thread.current_default_thread_limiter().total_tokens = 2
    async with desk(call("block"), "Done.", tools=[block]).host() as host:
        try:
            with anyio.fail_after(30):
                for count in range(1, 5):
                    await host.submit("Go.")
                    await until(lambda count=count: len(entered) == count)
        finally:
            release.set()
    assert len(entered) == 4


async def test_a_message_records_who_rejected_and_its_key_makes_it_count_once(database):  # noqa: F811
    agent = desk(pay(250), pay(40), "Paid.", pay(40), "Paid again.", confirm=at_most_100)
    async with agent.host(deps=(bank := Bank()), database=database) as host:
        await host.wait(run := await host.submit("Go."))
        async with anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(lambda: host.send(run, "Pay 40.", by="ann", key="mail-1"))
        await host.wait(run)
        await host.send(run, "Pay 40.", by="ann", key="mail-1")
        past = (await host.wait(run)).past
        check_log(await logged(host, run), Policies(at_most_100, None))
    assert ([(each.approved, each.by) for each in past], bank.paid) == ([(False, "ann"), (False, "")], [40])


async def test_a_resume_with_a_message_records_who_rejected():
    agent = desk(pay(250), "Done.", confirm=at_most_100)
    parked = await agent.arun("Go.", deps=Bank())
    assert (await rested(agent.resume(parked.id, "No.", by="bob", deps=Bank()))).past[0].by == "bob"


@pytest.mark.parametrize(
    ("deploy", "owns"),
    [
        ({"tools": [refund, work]}, True),
        ({"name": "desk"}, True),
        ({"instructions": "Refund kindly."}, True),
        ({"tools": [refund, work], "instructions": "Do another job."}, False),
        ({"name": "other", "instructions": "Do another job."}, False),
        ({"tools": [work]}, False),
    ],
)
async def test_an_agent_with_no_name_keeps_its_runs_through_a_deploy_and_no_other_takes_them(database, deploy, owns):  # noqa: F811
    def version(**changed):
        return desk(pay(250), "Done.", **{"confirm": at_most_100, "instructions": "Refund."} | changed)

    async with version().host(deps=Bank(), database=database) as host:
        seq = (await host.wait(await host.submit("Go.", id="order-1"))).state.question.seq
    async with version(**deploy).host(deps=(bank := Bank()), database=database) as host:
        assert len(await host.questions()) == owns
        with nullcontext() if owns else pytest.raises(InputError, match="belongs to the agent"):
            await host.answer("order-1", seq, allow=True)
            await host.wait("order-1")
    assert bank.paid == [250] * owns


async def test_an_interrupt_stops_a_running_and_a_queued_run_but_not_that_of_another_process(database):  # noqa: F811
    gate = Gate()
    async with worker().host(deps=gate, limit=1, database=database) as host:
        await host.submit("Go.", id="running")
        await until(lambda: gate.inside)
        async with worker().host(deps=gate, database=database) as other:
            with pytest.raises(RunLocked):
                await other.interrupt("running")
        await host.submit("Go.", id="queued")
        for run in "queued", "running", "running":
            await host.interrupt(run)
            assert (await host.wait(run)).state.status == "interrupted"
        assert (gate.entered, gate.inside) == (["running"], 0)
        await host.send("running", "Go on.")
        assert (await host.wait("running")).output == "Done."


async def test_an_interrupt_withdraws_a_question(database):  # noqa: F811
    async with desk(pay(250), "Done.", confirm=at_most_100).host(deps=(bank := Bank()), database=database) as host:
        seq = (await host.wait(run := await host.submit("Go."))).state.question.seq
        await host.interrupt(run)
        with pytest.raises(StaleAnswer):
            await host.answer(run, seq, allow=True)
        assert (await host.questions(), [each.status for each in await host.runs()]) == ([], ["interrupted"])
        check_log(await logged(host, run), Policies(at_most_100, None))
    assert bank.paid == []


async def test_an_error_of_one_turn_is_not_raised_to_the_readers_of_the_next():
    errors = [ZeroDivisionError()]

    def confirm(case):
        if errors:
            raise errors.pop()
        return at_most_100(case)

    async with desk(pay(5), pay(5), "Done.", confirm=confirm).host(deps=(bank := Bank())) as host:
        run = await host.submit("Go.")
        assert (await host.wait(run)).state.status == "failed"
        await host.send(run, "Again.")
        assert ((await logged(host, run))[-1].status, bank.paid) == ("done", [5])


@pytest.mark.parametrize(("stored", "asked"), [("order-a", "ORDER-A"), ("\ud55c", "\u1112\u1161\u11ab")])
async def test_ids_that_a_disk_confuses_are_not_confused(home, stored, asked):
    agent = desk(pay(250), "Done.", confirm=at_most_100)
    async with agent.host(deps=(bank := Bank())) as host:
        seq = (await host.wait(await host.submit("Go.", id=stored))).state.question.seq
        if not (home / "runs" / asked).exists():  # as on macOS
            (home / "runs" / asked).symlink_to(stored)
        resume = rested(agent.resume(asked, answer=(True, ""), question=seq, deps=bank))
        for request in host.submit("Another.", id=asked), host.answer(asked, seq, allow=True), resume:
            with pytest.raises(InputError, match="takes it for"):
                await request
    assert bank.paid == []


@pytest.mark.parametrize("hooks", [None, {"PostToolUse": [lambda _: None]}])
async def test_a_host_that_closes_leaves_every_run_for_the_next_one(monkeypatch, hooks):
    monkeypatch.setattr(files, "QUICK_SYNC_SECONDS", 600)  # as on a quick disk, where a sync is no checkpoint
    gate, agent = Gate(), worker(hooks=hooks)

    async def open_once_closed(host):
        await until(lambda: not host._is_open)
        gate.opened.set()

    async with anyio.create_task_group() as group, agent.host(deps=gate) as host:
        runs = [await host.submit("Go.") for _ in range(12)]
        await until(lambda: gate.inside == len(runs))
        group.start_soon(open_once_closed, host)
    async with agent.host(deps=gate) as host:
        assert [(await host.wait(run)).state.status for run in runs] == ["done"] * len(runs)


async def test_the_command_line_says_that_a_hosted_run_is_its_hosts(database, cli, monkeypatch):  # noqa: F811
    gate = Gate()
    async with worker().host(deps=gate, limit=1, database=database) as host:
        await host.submit("Go.", id="running")
        await until(lambda: gate.inside)
        await host.submit("Go.", id="queued")
        if database:
            monkeypatch.setenv("RUNTIME_CLUSTER", database)
        said = cli("resume" if database else "attach", "queued", code=2 if database else 1).stderr
    assert "program's host" in said
