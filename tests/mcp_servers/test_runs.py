"""MCP calls are ordinary actions, and servers live exactly as long as a session."""

import json
import signal

import pytest
import tomli_w

import runtime
from runtime import Agent
from runtime.adapters import folders
from runtime.adapters.mcp.names import tool_name
from runtime.core.state import child_id
from runtime.testing.promises import check_log
from tests.mcp_servers.stage import act, entry, results, served
from tests.program import alive, call, script, wait_for
from tests.waiting import until

pytestmark = pytest.mark.anyio

KEY, TOKEN = "sk-provider-0123456789", "a-token-of-the-server"


def save(servers):
    folders.user_config().parent.mkdir(exist_ok=True)
    folders.user_config().write_text(tomli_w.dumps({"mcp": servers}))


@pytest.mark.parametrize("mode", ["confirm", "edits"])
async def test_a_read_only_hint_is_no_approval_and_a_parked_call_survives_a_resume(stage, mode):
    run = await stage.run(stage.puppet(), act("it"), mode=mode)
    assert run.state.status == "waiting" and "tools/call" not in stage.notes("method")
    async with Agent().resume(run.id, answer=(True, ""), question=run.state.question.seq) as run:
        assert (await run.rest()).status == "done"
    assert results(run) == ['["act", {"do": "it"}]']
    check_log((await runtime.load(run.id)).events)


async def test_what_a_server_changes_in_the_workspace_is_in_the_runs_snapshots(stage, cli, workspace):
    run = await Agent(stage.settings(stage.puppet(), act("write")), {"snapshots": {"enabled": True}}).arun("Go.")
    cli("rewind", run.id, "--step", 0, "--yes")
    assert stage.notes("wrote") == [True] and not (workspace / "made.txt").exists()


async def test_rules_name_mcp_tools(stage):
    servers, policy = stage.puppet() | stage.puppet("t"), {"allow": ["*__act"], "deny": ["t__*"]}
    run = await stage.run(servers, act(), act(server="t"), mode="confirm", policy=policy)
    assert run.state.status == "done"
    assert ["tools/call" in stage.notes("method", name) for name in "st"] == [True, False]


async def test_a_tool_is_barred_by_its_original_name_too(stage):
    named = [("s", "a.b"), ("s", "files/delete"), ("s", "読む"), ("My Server", "act"), ("s", "x.off"), ("s", "a.c")]
    servers = stage.puppet(tools=[entry(tool) for server, tool in named if server == "s"]) | stage.puppet("My Server")
    policy = {"deny": ["s__a.b", "s__files/*", "s__読む *", "My Server__*"]}
    calls = (call(tool_name(*pair)) for pair in named)
    run = await stage.run(servers, *calls, policy=policy, tools={"disabled": ["s__x.off"]})
    assert [params["name"] for params in stage.notes("params") if "name" in params] == ["a.c"]
    assert "tools/call" not in stage.notes("method", "My Server") and not run.notices


async def test_a_rule_that_names_no_tool_is_said(stage):
    policy = {"allow": ["s__a.b", "s__*", "rm -r __pycache__"], "ask": ["s__a.b"], "deny": ["mcp__s__act"]}
    policy["ask"].append("mcp__s__a.b")
    run = await stage.run(stage.puppet(tools=[entry("a.b")]), call(tool_name("s", "a.b")), mode="edits", policy=policy)
    assert run.state.status == "waiting"
    assert [notice.split(",")[0] for notice in run.notices] == [
        "policy.allow has 's__a.b'",
        "policy.deny has 's__act'",
    ]


async def test_a_server_that_is_down_at_a_resume_keeps_its_tools_and_is_tried_again(stage):
    parked = await stage.run(stage.puppet(), act("one"), act("two"), mode="confirm")
    stage.puppet(start="exit")
    async with Agent().resume(parked.id, answer=(True, ""), question=parked.state.question.seq, attended=True) as run:
        assert (await run.rest()).setup.tools == parked.state.setup.tools
        stage.puppet()
        run.approve()
        await until(lambda: len(results(run)) == 2)
    assert "Nothing was done. The MCP server s did not start" in results(run)[0]
    assert results(run)[1] == '["act", {"do": "two"}]'


async def test_the_tools_are_frozen_whatever_the_server_lists_later(stage):
    async with stage.agent(stage.puppet(), act("notifications"), act("exit"), act()).start() as run:
        stage.puppet(tools=[entry("other")])
        run.send("Go.")
        await run.rest()
        await run.configure({"agent": {"mode": "confirm"}})
        await run.rest()
    assert served(run) == ["s__act"]
    assert "no longer has this tool" in results(run)[2]


async def test_a_change_of_settings_starts_and_stops_only_the_servers_that_it_names(stage):
    async with stage.agent(stage.puppet() | stage.puppet("old")).start() as run:
        await run.configure({"mcp": stage.puppet("new") | {"old": {"enabled": False}}})
        await run.rest()
        assert served(run) == ["new__act", "s__act"]
        assert [list(map(alive, stage.notes("pid", name))) for name in ("s", "old")] == [[True], [False]]


async def test_subagents_share_the_connection_and_a_read_only_one_is_denied(stage):
    helper = {"description": "Helps.", "model": {"outputs": [act("child"), "Helped."]}}
    agents = {"writer": helper, "reader": helper | {"read_only": True}}
    delegations = [call("delegate", agent=name, task="Help.") for name in agents]
    run = await stage.run(stage.puppet(), *delegations, act(), agents=agents)
    assert results((await runtime.load(child_id(run.id, 1))).at()) == ['["act", {"do": "child"}]']
    assert results(run) == ["Helped.", "Helped.", '["act", {"do": ""}]']
    assert (len(stage.notes("pid")), stage.notes("method").count("tools/call")) == (1, 2)


async def test_a_server_gets_only_the_variables_that_its_settings_name(stage, monkeypatch, workspace):
    for name, value in {"OPENAI_API_KEY": KEY, "LANG": f"C {KEY}", "OTHER": "other", "WANTED": "wanted"}.items():
        monkeypatch.setenv(name, value)
    given = {"env": {"A": "a ${WANTED} $${WANTED}", "B": "${OPENAI_API_KEY}"}, "args": ["${WANTED}"]}
    run = await stage.run(stage.puppet() | stage.puppet("t", given), act("environ"), act("environ", "t"))
    plain, told = map(json.loads, results(run))
    assert "masked" not in results(run)[0] and "OTHER" not in plain and plain["cwd"] == str(workspace)
    assert (told["A"], told["B"], told["argv"]) == ("a wanted ${WANTED}", "[masked:OPENAI_API_KEY]", ["wanted"])


@pytest.mark.parametrize(
    "settings",
    [
        {"env": {"GITHUB_PAT": TOKEN}},
        {"env": {"accessToken": TOKEN}},
        {"env": {"TOKEN": "${MINE}"}},
        {"env": {"DATABASE": f"postgres://me:{TOKEN}@db/x"}},
        {"env": {"HEADERS": f'{{"Authorization": "Bearer {TOKEN}"}}'}},
        {"args": ["--token", TOKEN]},
        {"args": [f"--api-key={TOKEN}"]},
        {"args": ["ghp_0123456789abcdefXYZ"]},
    ],
)
async def test_no_secret_of_a_server_reaches_the_log_even_if_the_server_tells_it(stage, home, monkeypatch, settings):
    monkeypatch.setenv("MINE", TOKEN)
    run = await stage.run(stage.puppet(settings=settings), act("environ"))
    log = (home / "runs" / run.id / "events.jsonl").read_text()
    assert "[masked:" in results(run)[0]
    assert TOKEN not in log and "0123456789abcdef" not in log


async def test_nor_does_one_reach_the_log_of_a_subagent(stage, home):
    agents = {"helper": {"description": "Helps.", "model": {"outputs": [act("environ"), "Helped."]}}}
    servers = stage.puppet(settings={"env": {"GITHUB_PAT": TOKEN}})
    run = await stage.run(servers, call("delegate", agent="helper", task="Help."), agents=agents)
    log = (home / "runs" / child_id(run.id, 1) / "events.jsonl").read_text()
    assert "[masked:GITHUB_PAT]" in log and TOKEN not in log


async def test_a_resume_reads_secrets_again_and_without_them_loses_only_that_server(stage, home):
    servers = stage.puppet(settings={"env": {"ANY_NAME": TOKEN, "PASSWORD": "hunter2"}})
    run = await stage.run(servers | stage.puppet("t"))
    log = (home / "runs" / run.id / "events.jsonl").read_text()
    assert TOKEN not in log and "hunter2" not in log
    async with Agent().resume(run.id) as again:
        assert ["s did not start: its settings held a secret" in notice for notice in again.notices] == [True]
    save(stage.puppet(settings={"env": {"PASSWORD": "new"}, "args": ["--moved"]}))
    async with Agent().resume(run.id) as again:
        now = again.servers["s"].config
        assert (again.notices, now.env, now.args[-1]) == ([], {"PASSWORD": "new"}, "--moved")


async def test_leaving_tells_a_server_to_exit_and_kills_one_that_does_not(stage):
    await stage.run(stage.puppet(start="cling"))
    assert len(stage.notes("pid")) == 2 and not any(map(alive, stage.notes("pid")))


@pytest.mark.parametrize(
    ("number", "start", "code"), [(signal.SIGKILL, "cling", -9), (signal.SIGINT, "hang", 130)], ids=["kill", "starting"]
)
def test_no_server_outlives_the_program(stage, cli, number, start, code):
    save(stage.puppet(start=start, settings={"start_timeout": 600}))
    with cli.spawn("start", "Go.", "-y", *script(act("hang"))) as program:
        wait_for(lambda: stage.notes("pid") and (start == "hang" or "tools/call" in stage.notes("method")))
        program.send_signal(number)
    assert program.returncode == code
    wait_for(lambda: not any(map(alive, stage.notes("pid"))))


async def test_replay_policy_an_untrusted_project_and_the_text_dialect_start_no_server(stage, cli, workspace):
    run = await stage.run(servers := stage.puppet(), act())
    (workspace / "runtime.toml").write_text(tomli_w.dumps({"mcp": stage.puppet("project")}))
    save(servers)
    cli("replay", run.id)
    cli("policy", "ls")
    assert "text dialect" in (await stage.run(servers, model={"dialect": "text"})).notices[0]
    assert len(stage.notes("pid")) == 1
    assert served(await stage.run({})) == ["s__act"]


def test_a_run_with_no_server_never_imports_the_sdk(stage, cli):
    save(stage.puppet(settings={"enabled": False}))
    imports = cli("start", "Go.", *script("Done."), env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert " runtime.app.sessions.session\n" in imports and " mcp_types" not in imports and " mcp.client" not in imports


def test_slash_mcp_shows_each_server_and_restarts_one(stage, cli):
    odd = stage.puppet(start="banner", tools=[entry("a.b"), entry("scalar", {"type": "string"})])
    save(odd | stage.puppet("bad", start="exit") | stage.puppet("off", {"enabled": False}))
    mend = f"!echo {{}} > {stage.folder}/bad.json"
    done = cli("start", "--lines", *script(), input=f"/mcp\n/mcp s\n/mcp nope\n{mend}\n/mcp restart bad\n/tools\n")
    shown = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert shown[1:4] == [
        "bad down 0 it exited with code 3.",
        "off off -",
        "s running 1 of 2 puppet 1, protocol 2025-06-18",
    ]
    assert {"s__a_b_2e7336 a.b offered", "Listening {on stdio}", "bad__act enabled execute -"} <= set(shown)
    assert "The MCP server bad did not start" in done.stderr and "The servers are: bad, s." in done.stderr
