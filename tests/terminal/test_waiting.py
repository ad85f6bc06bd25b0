import json
import os
import signal
import subprocess

import pytest

from tests.mcp_servers.stage import Stage
from tests.program import alive, script


def test_slow_work_shows_a_sign_that_is_gone_before_the_answer(terminal, workspace):
    os.mkfifo(slow := workspace / "slow.json")
    window = terminal("import", slow.name)
    window.see("Importing")
    slow.write_text("nonsense")
    assert window.code() == 2
    assert window.text.startswith("runtime: ")
    assert "Importing" not in window.text


@pytest.mark.slow
def test_a_long_context_comes_in_pages_that_leave_no_message_out(cli):
    calls = [{"name": "glob", "arguments": {"pattern": f"{number}*"}} for number in range(210)]
    outputs = [{"calls": calls[start : start + 30]} for start in range(0, 210, 30)]
    rows = cli("start", "--lines", "-q", *script(*outputs, "Done."), input="Look.\n/context\n").stdout.splitlines()
    assert [int(row[:3]) for row in rows if row[:3].strip().isdigit()] == list(range(1, 7 * 31 + 3))
    assert sum("TOKENS" in row for row in rows) == 2


@pytest.mark.slow
def test_a_server_that_hangs_is_named_and_can_be_skipped_at_the_start_and_at_the_prompt(terminal, tmp_path, workspace):
    stage = Stage(tmp_path, workspace)
    servers = stage.puppet(start="hang", settings={"start_timeout": 600})
    window = terminal("start", f"-cmcp={json.dumps(servers)}", *script("Done."))
    for times, key in enumerate(["\x03", "\x03", "\x1b"], 1):
        window.see("Waiting for the MCP server s, for 600 s at most. Ctrl-C skips it.")
        window.press(key)
        window.see("you did not wait for it", times)
        window.until(lambda: "Waiting for" not in window.text)
        window.enter("/mcp restart s" if times < 3 else "task")
    window.see("Done.")
    window.until(lambda: not any(map(alive, stage.notes("pid"))))


def test_with_no_terminal_such_a_server_is_named_at_once(cli, tmp_path, workspace):
    servers = Stage(tmp_path, workspace).puppet(start="hang", settings={"start_timeout": 600})
    with cli.spawn("start", "task", f"-cmcp={json.dumps(servers)}", *script(), stderr=subprocess.PIPE) as process:
        first = process.stderr.readline()
        process.send_signal(signal.SIGINT)
    assert (first, process.returncode) == (b"Waiting for the MCP server s, for 600 s at most.\n", 130)
