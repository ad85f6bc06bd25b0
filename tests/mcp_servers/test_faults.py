"""A server that fails, hangs or floods costs only its own tools."""

import logging

import pytest

from runtime import InputError
from tests.mcp_servers.stage import act, entry, results, served
from tests.program import alive
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("plan", "said"),
    [
        ({"start": "exit"}, "it exited with code 3. It wrote:\n  Last words.\\x1b[2J"),
        ({"start": "hang", "settings": {"start_timeout": 0.2}}, "not ready in 0.2 s. mcp.bad.start_timeout"),
        ({"start": "noise"}, "floods its stdout"),
        ({"start": "endless line"}, "a message of over 32,000,000 bytes"),
        ({"endless": True, "page": 1}, "over 500 pages"),
        ({"tools": [entry(f"t{n}") for n in range(2001)]}, "over 2,000 tools"),
        ({"tools": "none"}, "its answer is not valid MCP"),
        ({"settings": {"command": "npx -y it"}}, "no program `npx -y it` to run. Put its arguments in `args`."),
        ({"settings": {"env": {"A": "${NOT_SET}"}}}, "the variable NOT_SET, which is not set"),
        ({"settings": {"env": {"A": "\0"}}}, "null byte"),
    ],
)
async def test_a_server_that_does_not_start_is_said_and_the_others_work(stage, plan, said):
    async with stage.agent(stage.puppet("bad", **plan) | stage.puppet(), act()).start("Go.") as run:
        assert (await run.rest()).status == "done"
        assert not any(map(alive, stage.notes("pid", "bad")))
    (notice,) = run.notices
    assert notice.startswith("The MCP server bad did not start: ") and said in notice
    assert len(notice) < 6000
    assert served(run) == ["s__act"]
    assert results(run) == ['["act", {"do": ""}]']


@pytest.mark.parametrize("how", ["banner", "stderr", "notifications"])
async def test_a_noisy_server_still_works_and_nothing_is_printed(stage, how, capfd, caplog):
    caplog.set_level(logging.DEBUG)
    run = await stage.run(stage.puppet(start=how), act(how))
    assert results(run) == [f'["act", {{"do": "{how}"}}]']
    assert not run.notices
    assert capfd.readouterr() == ("", "")
    assert not [record for record in caplog.records if record.name.startswith(("mcp", "client"))]


@pytest.mark.parametrize(
    ("how", "said"), [("exit", "code 3. It wrote:\n  Last words."), ("noise", "floods"), ("endless line", "over 32,")]
)
async def test_a_server_lost_in_mid_call_is_started_again_and_the_call_is_not(stage, how, said):
    run = await stage.run(stage.puppet(), act(how), act("next"))
    lost, after = results(run)
    assert said in lost and "may have had some of its effects" in lost
    assert after == '["act", {"do": "next"}]'
    assert len(stage.notes("pid")) == 2
    assert stage.notes("method").count("tools/call") == 2


async def test_an_answer_just_before_an_exit_is_not_lost(stage):
    run = await stage.run(stage.puppet(), act("notifications", then="exit"))
    assert results(run) == ['["act", {"do": "notifications", "then": "exit"}]']


async def test_a_call_that_times_out_is_cancelled_and_the_server_is_kept(stage):
    run = await stage.run(stage.puppet(settings={"timeout": 1}), act("ignore"), act())
    assert "no answer in 1 s" in results(run)[0]
    assert stage.notes("method")[-3:] == ["tools/call", "notifications/cancelled", "tools/call"]
    assert len(stage.notes("pid")) == 1


async def test_an_interrupt_ends_a_call_even_if_the_server_has_stopped_reading(stage):
    calls = act("hang"), act(filler="x" * 500_000)
    async with stage.agent(stage.puppet(), *calls).start("Go.") as run:
        await until(lambda: "tools/call" in stage.notes("method"))
        run.interrupt()
        assert (await run.rest()).status == "interrupted"
        run.send("Again.")
        await until(lambda: any(item.stage == "running" for item in run.state.actions))
        run.interrupt()
        assert (await run.rest()).status == "interrupted"
    assert ["interrupted it" in text for text in results(run)] == [True, True]


async def test_errors_and_malformed_results_go_to_the_model(stage):
    run = await stage.run(stage.puppet(), act("refuse"), act(result={"content": [{"type": "smell"}]}), act(result={}))
    assert "answered with an error: I will not." in results(run)[0]
    assert "not valid MCP" in results(run)[1] and "not valid MCP" in results(run)[2]
    assert len(stage.notes("pid")) == 1


async def test_servers_start_together(stage, tmp_path):
    one, other = str(tmp_path / "one"), str(tmp_path / "other")
    run = await stage.run(stage.puppet("a", meet=[one, other]) | stage.puppet("b", meet=[other, one]))
    assert served(run) == ["a__act", "b__act"]


async def test_a_server_with_no_handshake_is_probed_and_one_with_it_is_not(stage):
    run = await stage.run(stage.puppet("new", modern=True) | stage.puppet(), act(server="new"))
    assert results(run) == ['["act", {"do": ""}]']
    assert "server/discover" not in stage.notes("method")


@pytest.mark.parametrize(
    "settings", [{}, {"command": "x", "url": "x"}, {"command": "x", "headers": {"A": "b"}}, {"url": "x", "args": ["a"]}]
)
async def test_settings_that_make_no_sense_are_refused_before_anything_starts(stage, settings):
    with pytest.raises(InputError, match=r"mcp\.bad (needs|has)"):
        await stage.run(stage.puppet() | {"bad": settings})
    assert not stage.notes("pid")
