"""A service's runs outlive its code. A deploy neither repeats a payment, nor keeps a permission, nor strands a run."""

import anyio
import pytest

from runtime import Agent, InputError, Ruling, tool
from runtime.testing.promises import check_log
from tests.cluster.conftest import public_folder, servers, url  # noqa: F401
from tests.library.desk import Bank, desk, pay, refund
from tests.library.test_approvals import personal
from tests.library.test_host import database, logged, work  # noqa: F401
from tests.program import scripted
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("name", "before"),
    [
        *((name, {"settings": ["agent.mode=yolo"]}) for name in ("desk", "")),
        *((name, {"settings": [{"policy": {"allow": ["refund"]}}]}) for name in ("desk", "")),
        ("desk", {"settings": [{"tools": {"disabled": ["work"]}}], "tools": [refund, work]}),
        ("desk", {"exit": lambda _: Ruling("continue")}),
        ("desk", {"hooks": {"Stop": [lambda _: None]}}),
    ],
)
async def test_what_a_deploy_takes_away_holds_for_no_hosted_run(name, before):
    async with desk("Hello.", pay(250), name=name, **before).host(deps=(bank := Bank())) as host:
        await host.wait(run := await host.submit("Hello."))
    async with desk("Hello.", pay(250), name=name).host(deps=bank) as host:
        await host.send(run, "Pay.")
        assert ((await host.wait(run)).state.status, bank.paid) == ("waiting", [])


async def test_a_mode_that_a_deploy_no_longer_names_is_not_taken_from_a_file(workspace, monkeypatch):
    def version(*settings):
        return Agent(scripted("Hello.", pay(250)), "snapshots.enabled=false", *settings, tools=[refund], name="desk")

    personal('agent.mode = "yolo"')
    async with version("agent.mode=yolo", {"environment": {"cwd": str(workspace)}}).host(deps=(bank := Bank())) as host:
        await host.wait(run := await host.submit("Hello."))
    monkeypatch.chdir(workspace.parent)
    async with version().host(deps=bank) as host:
        await host.send(run, "Pay.")
        state = (await host.wait(run)).state
    assert (state.status, state.setup.workspace, bank.paid) == ("waiting", str(workspace), [])


async def test_a_call_that_began_before_its_tool_was_idempotent_is_not_made_again():
    paid = []

    def version(idempotent):
        @tool(idempotent=idempotent)
        async def refund(cents: int) -> None:
            """Pay, and hang the first time for each sum."""
            paid.append(cents)
            if paid.count(cents) == 1:
                await anyio.sleep_forever()

        return desk(pay(5), pay(7), "Done.", tools=[refund], settings=["agent.mode=yolo"], name="desk")

    async with version(False).host(grace=0) as host:
        run = await host.submit("Go.")
        await until(lambda: paid)
    async with version(True).host(grace=0):
        await until(lambda: 7 in paid)
    async with version(True).host() as host:
        assert [past.outcome.ended for past in (await host.wait(run)).past] == ["unknown", ""]
        check_log(await logged(host, run))
    assert paid == [5, 7, 7]


@pytest.mark.parametrize("approved", [False, True])
async def test_a_run_whose_tool_is_gone_can_be_interrupted_and_then_goes_on(database, approved):  # noqa: F811
    async with desk(pay(250), "Done.", name="desk").host(deps=(bank := Bank()), database=database) as host:
        seq = (await host.wait(run := await host.submit("Go."))).state.question.seq
    async with desk(pay(250), "Done.", name="desk", tools=[]).host(database=database) as host:
        if approved:
            await host.answer(run, seq, allow=True)
            with pytest.raises(InputError, match="about to call refund"):
                await host.send(run, "Hello?")
        await host.interrupt(run)
        assert (await host.wait(run)).state.status == "interrupted"
        await host.send(run, "Never mind.")
        assert ((await host.wait(run)).output, bank.paid) == ("Done.", [])
