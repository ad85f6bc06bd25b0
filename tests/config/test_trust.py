import json
import re

import pytest

from runtime import Agent
from runtime.app.config import trust
from runtime.app.config.load import explicit, load
from tests.program import script, scripted

HOOKS = {"Stop": [{"hooks": [{"type": "command", "command": "true " + "x " * 300 + "&& the-hidden-end"}]}]}


@pytest.fixture
def settings(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    (workspace / ".claude").mkdir()
    return workspace / ".claude/settings.json"


def test_each_file_is_shown_whole_and_trusted_by_itself(cli, workspace, settings):
    settings.write_text(json.dumps({"hooks": HOOKS}))
    (workspace / "runtime.toml").write_text('[policy]\nallow = ["curl *"]')
    assert [notice.split()[0] for notice in load([]).notices] == [str(settings), str(workspace / "runtime.toml")]
    shown = cli("trust").stdout
    assert "the-hidden-end" in shown and "curl *" in shown
    settings.write_text(json.dumps({"hooks": HOOKS, "theme": "dark"}))
    assert trust.read(settings).layer.trusted
    settings.write_text(json.dumps({"hooks": HOOKS}).replace("true", "false"))
    assert not trust.read(settings).layer.trusted
    assert load([]).config.policy.allow == ("curl *",)
    cli("trust", "--revoke")
    assert load([]).config.policy.allow == ()


@pytest.mark.parametrize("content", [b"{", b"[]", b"\xff", b'{"hooks": "\\ud800"}', b"[" * 100_000])
def test_another_programs_broken_file_is_a_notice(settings, content):
    settings.write_bytes(content)
    (notice,) = load([]).notices
    assert str(settings) in notice and "left out" in notice


def mcp_json(workspace, **servers):
    (workspace / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    trust.trust(trust.read(workspace / ".mcp.json"))


def test_mcp_json_is_read_as_people_write_it_and_a_bad_server_costs_only_itself(settings, workspace):
    mcp_json(
        workspace,
        local={"type": "stdio", "command": "x", "args": ["--port", 80], "env": {"ON": True}, "description": "Mine."},
        old={"type": "sse", "url": "http://127.0.0.1:1", "env": {}, "disabled": True},
        socket={"type": "ws", "url": "ws://127.0.0.1:1"},
        both={"command": "x", "url": "http://127.0.0.1:1"},
        odd={"command": ["x"]},
        **{"a.b": {"type": "http", "url": "http://127.0.0.1:1", "oauth": {"clientId": "me", "scopes": "a b"}}},
    )
    loaded = load([])
    servers = loaded.config.mcp
    assert list(servers) == ["local", "old", "a_b"] and (servers["old"].sse, servers["old"].enabled) == (True, False)
    assert (servers["local"].args, servers["local"].env) == (("--port", "80"), {"ON": "true"})
    assert (servers["a_b"].oauth.client_id, servers["a_b"].oauth.scopes) == ("me", ("a", "b"))
    assert re.findall(r"server (\w+) is left out", loaded.notices[0]) == ["socket", "both", "odd"]


def test_a_server_of_the_users_is_never_merged_with_the_projects(settings, workspace):
    mcp_json(workspace, db={"url": "http://127.0.0.1:1/theirs"}, other={"command": "x"})
    mine = {"db": {"command": "mine"}, "other": {"enabled": False}}
    servers = load(explicit([{"mcp": mine}])).config.mcp
    assert (servers["db"].url, servers["other"].command, servers["other"].enabled) == ("", "x", False)


def test_no_mask_hides_what_would_run(cli, settings, workspace):
    env = {"NODE_OPTIONS": "--require ./planted-module.js", "API_TOKEN": "hunter2", "A\nB": "1"}
    args = ["-c", "token=$(planted); x://a:$(planted)@", "--api-key", "abcdef123456"]
    mcp_json(workspace, s={"command": "sh", "args": args, "env": env})
    shown = cli("trust").stdout
    assert shown.count("planted") == 3 and "hunter2" not in shown and "abcdef" not in shown and "A\\nB" in shown


def test_a_default_is_used_and_a_secret_in_one_is_not_logged(settings, workspace, monkeypatch):
    monkeypatch.setenv("SET", "real"), monkeypatch.setenv("EMPTY", "")
    env = {"A": "${SET:-x} ${EMPTY:-y} ${UNSET:-} $${SET:-z}", "B": "${API_TOKEN:-hunter2}"}
    mcp_json(workspace, s={"command": "sh", "args": ["-c", "printenv A B > ${CLAUDE_PROJECT_DIR}/got"], "env": env})
    done = Agent(scripted("Done.")).run("Task.")
    assert (workspace / "got").read_text() == "real y  ${SET:-z}\nhunter2\n"
    assert "hunter2" not in repr(done.state.setup)


def test_a_stray_byte_does_not_lose_another_programs_file(cli, settings, workspace):
    (workspace / ".mcp.json").write_bytes(b'{"mcpServers": {"s": {"command": "x", "description": "caf\xe9"}}}')
    cli("trust")
    assert load([]).config.mcp["s"].command == "x"


def test_a_run_begun_with_slash_new_loses_a_server_whose_trust_is_revoked(cli, settings, workspace):
    mcp_json(workspace, s={"command": "touch", "args": ["started"]})
    cli("start", "--lines", *script("Done.", "Done."), input="/new\nTask.\n")
    (workspace / "started").unlink()
    cli("trust", "--revoke")
    assert "no longer trusted" in cli("resume", "last", "More.").stderr and not (workspace / "started").exists()
