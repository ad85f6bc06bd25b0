"""`agent.host()`, on files and on PostgreSQL. The oracle is what the bank paid and what the logs hold."""

import contextvars
import errno
import gc
import os
from collections import Counter
from dataclasses import dataclass, field

import anyio
import pytest

import runtime
from runtime import Agent, Context, InputError, StaleAnswer, tool, updates
from runtime.adapters.logs.files import FileStore
from runtime.adapters.postgres.database import Database
from runtime.app import host as hosting
from runtime.app.run import Run
from runtime.core.policies import Policies
from runtime.testing.promises import check_log
from tests.cluster.conftest import public_folder, servers, url  # noqa: F401
from tests.library.desk import Bank, Decision, answer, at_most_100, desk, pay
from tests.program import call, scripted, sh
from tests.waiting import until

pytestmark = pytest.mark.anyio
REFUNDED = answer(verdict="refunded", note=None)


@pytest.fixture(params=["files", pytest.param("postgres", marks=pytest.mark.slow)])
def database(request, monkeypatch):
    monkeypatch.setattr(hosting, "SWEEP_SECONDS", 0.05)
    monkeypatch.setattr(hosting, "LONGEST_SWEEP_SECONDS", 0.2)
    return request.getfixturevalue("url") if request.param == "postgres" else ""


@dataclass
class Gate:
    """Holds each call of `work` until it is opened."""

    opened: anyio.Event = field(default_factory=anyio.Event)
    entered: list[str] = field(default_factory=list)
    inside: int = 0
    most: int = 0


@tool(kind="read")
async def work(context: Context[Gate]) -> str:
    """Work."""
    gate = context.deps
    gate.entered.append(context.state.run)
    gate.inside += 1
    gate.most = max(gate.most, gate.inside)
    try:
        await gate.opened.wait()
    finally:
        gate.inside -= 1
    return "worked"


def worker(**options):
    return desk(call("work"), "Done.", tools=[work], **options)


def two_refunds(**options):
    return desk(pay(250), pay(9999), REFUNDED, confirm=at_most_100, output=Decision, **options)


async def logged(host, run, after=0):
    return [update.event async for update in host.updates(run, after) if isinstance(update, updates.Logged)]


async def test_a_run_parks_on_its_question_and_each_answer_pays_what_it_named(database):
    bank = Bank()
    async with two_refunds().host(deps=bank, database=database) as host:
        await host.submit("It came broken.", id="order-1")
        assert (await host.wait("order-1")).state.status == "waiting"
        (first,) = await host.questions()
        assert (first.run, first.subject.arguments) == ("order-1", {"cents": 250})

        await host.answer(first.run, first.seq, allow=True, by="ann")
        await host.wait("order-1")
        with pytest.raises(StaleAnswer):
            await host.answer(first.run, first.seq, allow=True, by="ann")
        (second,) = await host.questions()
        await host.answer(second.run, second.seq, allow=False, text="Too much.", by="bob")
        run = await host.wait("order-1")

        assert (bank.paid, run.output, await host.questions()) == ([250], Decision("refunded", None), [])
        events = await logged(host, "order-1")
    assert [(e.by, e.allow) for e in events if isinstance(e, runtime.events.UserAnswered)] == [
        ("ann", True), ("bob", False),
    ]  # fmt: skip
    check_log(events, Policies(at_most_100, None))


async def test_of_the_same_requests_sent_at_once_to_two_hosts_one_counts(database):
    bank, outcomes = Bank(), Counter()

    async def approve(host, seq):
        try:
            await host.answer("order-1", seq, allow=True)
            outcomes["taken"] += 1
        except StaleAnswer:
            outcomes["stale"] += 1

    async with two_refunds().host(deps=bank, database=database) as one:
        async with two_refunds().host(deps=bank, database=database) as other:
            async with anyio.create_task_group() as group:
                for host in [one, other] * 3:
                    group.start_soon(lambda host=host: host.submit("It came broken.", id="order-1"))
            seq = (await other.wait("order-1")).state.question.seq
            async with anyio.create_task_group() as group:
                for host in [one, other] * 3:
                    group.start_soon(approve, host, seq)
            run = await one.wait("order-1")
        assert [message.text for message in run.history.messages].count("It came broken.") == 1
    assert (outcomes, bank.paid) == ({"taken": 1, "stale": 5}, [250])


async def test_no_more_than_the_limit_run_at_once_and_the_rest_are_stored_meanwhile(database):
    gate = Gate()
    async with worker().host(deps=gate, limit=3, database=database) as host:
        ids = [await host.submit("Go.") for _ in range(8)]
        await until(lambda: gate.inside == 3)
        assert Counter(run.status for run in await host.runs()) == {"running": 3, "queued": 5}
        gate.opened.set()
        assert [(await host.wait(run)).output for run in ids] == ["Done."] * 8
    assert (gate.most, sorted(gate.entered)) == (3, sorted(ids))


async def test_two_hosts_never_carry_on_the_same_run(database):
    gate = Gate()
    async with worker().host(deps=gate, limit=2, database=database) as one:
        ids = [await one.submit("Go.") for _ in range(6)]
        async with worker().host(deps=gate, limit=2, database=database) as other:
            await until(lambda: gate.inside == 4)
            gate.opened.set()
            logs = [await logged(other, run) for run in ids]
    assert sorted(gate.entered) == sorted(ids)
    assert [sum(isinstance(event, runtime.events.RunResumed) for event in log) for log in logs] == [1] * 6


async def test_a_reader_can_reconnect_after_any_event_and_a_live_one_misses_nothing(database):
    gate = Gate()
    async with worker().host(deps=gate, database=database) as host:
        run, live = await host.submit("Go."), []
        async for update in host.updates(run):
            if isinstance(update, updates.Logged):
                live.append(update.event)
            if isinstance(update, updates.ActionItem) and update.stage == "started":
                gate.opened.set()
        assert [event.seq for event in live] == list(range(1, len(live) + 1)) and live[-1].status == "done"
        for after in range(len(live) + 2):
            assert await logged(host, run, after) == live[after:]


async def test_leaving_lets_a_running_action_end_and_the_next_host_carries_on(database):
    gate = Gate()

    async def open_once_closed(host):
        await until(lambda: not host._is_open)
        gate.opened.set()

    async with anyio.create_task_group() as group, worker().host(deps=gate, limit=1, database=database) as host:
        await host.submit("Go.", id="first"), await host.submit("Go.", id="second")
        await until(lambda: gate.inside)
        group.start_soon(open_once_closed, host)
    assert gate.entered == ["first"]
    with pytest.raises(InputError, match="closed"):
        await host.submit("Go.")

    async with worker().host(deps=gate, database=database) as host:
        runs = [await host.wait("first"), await host.wait("second")]
    assert [[past.outcome.output for past in run.past] for run in runs] == [["worked"]] * 2
    assert gate.entered == ["first", "second"]


async def test_an_action_that_was_cut_short_is_not_run_again_and_other_agents_leave_it_alone(database):
    gate = Gate()
    async with worker(name="ours").host(deps=gate, grace=0, database=database) as host:
        await host.submit("Go.", id="cut")
        await until(lambda: gate.inside)
    async with worker(name="theirs").host(deps=gate, database=database) as host:
        assert await host.runs() == []
        for request in host.submit("Go.", id="cut"), host.send("cut", "Hello."), host.wait("cut"), logged(host, "cut"):
            with pytest.raises(InputError, match="belongs to the agent 'ours'"):
                await request
    async with worker(name="ours").host(deps=gate, database=database) as host:
        assert (await host.wait("cut")).output == "Done." and gate.entered == ["cut"]


async def test_a_message_carries_a_finished_run_on_and_holds_no_key(database, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "k3y-0123456789abcdefghij")
    async with desk("One.", "Two.").host(deps=Bank(), database=database) as host:
        run = await host.submit("Count.")
        await host.send(run, f"Go on, with {key}.")
        assert (await host.wait(run)).output == "Two." and key not in repr(await logged(host, run))


@pytest.mark.parametrize("name", ["order", "../order-1", "order-1\0", "x" * 300, "last"])
async def test_an_id_is_exact(database, name):
    async with two_refunds().host(deps=Bank(), database=database) as host:
        await host.submit("It came broken.", id="order-1")
        seq = (await host.wait("order-1")).state.question.seq
        for request in host.answer(name, seq, allow=True), host.wait(name), logged(host, name):
            with pytest.raises(InputError, match="There is no run"):
                await request
        with pytest.raises(InputError, match="True or False"):
            await host.answer("order-1", seq, allow="false")
        assert len(await host.questions()) == 1


async def test_a_run_that_cannot_be_opened_is_reported_and_tried_again(database, caplog):
    async with two_refunds(name="desk").host(deps=Bank(), database=database) as host:
        await host.submit("It came broken.", id="order-1")
        seq = (await host.wait("order-1")).state.question.seq
    async with worker(name="desk").host(deps=Gate(), database=database) as host:  # it lacks `refund`
        await host.answer("order-1", seq, allow=True)
        with pytest.raises(InputError, match="about to call refund"):
            await host.wait("order-1")
    assert "order-1 could not be carried on" in caplog.text
    async with two_refunds(name="desk").host(deps=(bank := Bank()), database=database) as host:
        await host.wait("order-1")
    assert bank.paid == [250]


async def test_a_run_sees_the_context_variables_of_the_host_and_of_no_request():
    user, seen = contextvars.ContextVar("user"), []

    @tool(kind="read")
    async def whose() -> None:
        """Look."""
        seen.append(user.get())

    async def request(name):
        user.set(name)
        await host.wait(await host.submit("Go."))

    user.set("service")
    async with desk(call("whose"), "Done.", tools=[whose]).host(limit=1) as host, anyio.create_task_group() as group:
        for name in "ann", "bob":
            group.start_soon(request, name)
    assert seen == ["service"] * 2


async def test_a_host_outlives_an_error_while_it_looks_for_runs(monkeypatch, caplog):
    async def no_descriptors(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(hosting, "SWEEP_SECONDS", 0.01)
    async with desk("Done.").host(deps=Bank()) as host:
        monkeypatch.setattr(FileStore, "runs", no_descriptors)
        await until(lambda: "Too many open files" in caplog.text)
        assert (await host.wait(await host.submit("Go."))).output == "Done."


async def test_a_parked_run_holds_no_object_or_descriptor(home):
    async with two_refunds().host(deps=Bank()) as host:
        await host.wait(await host.submit("It came broken."))
        before = len(os.listdir("/dev/fd"))
        for run in [await host.submit("It came broken.", id=f"parked-{n}") for n in range(20)]:
            await host.wait(run)
        await until(lambda: not host._workers)  # a run is seen to have stopped just before it is closed
        gc.collect()
        assert len(os.listdir("/dev/fd")) <= before and len(await host.questions()) == 21
        assert not [each for each in gc.get_objects() if type(each) is Run and each.id.startswith("parked-")]
    assert Counter(run.status for run in await runtime.runs(home)) == {"waiting": 21}


async def test_a_coding_agent_builds_a_plan_that_was_approved_through_its_host(workspace):
    steps = call("propose_plan", plan="Touch it."), sh("touch made"), "Done."
    agent = Agent(scripted(*steps, agent={"mode": "plan"}, environment={"cwd": str(workspace)}))
    async with agent.host() as host:
        run = await host.submit("Plan it.")
        for _ in "plan", "command":
            await host.answer(run, (await host.wait(run)).state.question.seq, allow=True)
        assert (await host.wait(run)).output == "Done." and (workspace / "made").exists()


@pytest.mark.slow
async def test_a_host_that_lost_its_connections_cannot_write_over_its_successor(url, monkeypatch):  # noqa: F811
    monkeypatch.setattr(hosting, "SWEEP_SECONDS", 600)
    gate = Gate()
    async with worker().host(deps=gate, database=url) as one:
        await one.submit("Go.", id="taken")
        await until(lambda: gate.inside)
        await Database(url)("select pg_terminate_backend(pid, 60000) from pg_locks where locktype = 'advisory'")
        async with worker().host(deps=gate, database=url) as other:
            events = await logged(other, "taken")
            gate.opened.set()
            assert (await one.wait("taken")).state.seq == len(events)
            assert (await one.wait(await one.submit("Go."))).output == "Done."
    assert gate.entered.count("taken") == 1 and any(isinstance(e, runtime.events.ActionAbandoned) for e in events)


async def test_a_database_that_cannot_be_used_is_refused_at_the_start():
    with pytest.raises(InputError, match="`database` must look like"):
        async with worker().host(deps=Gate(), database="mysql://ann:secret@127.0.0.1/shop"):
            pass
