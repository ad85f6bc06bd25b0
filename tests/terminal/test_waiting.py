import os

from tests.program import script


def test_slow_work_shows_a_sign_that_is_gone_before_the_answer(terminal, workspace):
    os.mkfifo(slow := workspace / "slow.json")
    window = terminal("import", slow.name)
    window.see("Importing")
    slow.write_text("nonsense")
    assert window.code() == 2
    assert window.text.startswith("runtime: ")
    assert "Importing" not in window.text


def test_a_long_context_comes_in_pages_that_leave_no_message_out(cli):
    calls = [{"name": "glob", "arguments": {"pattern": f"{number}*"}} for number in range(210)]
    outputs = [{"calls": calls[start : start + 30]} for start in range(0, 210, 30)]
    rows = cli("start", "--lines", "-q", *script(*outputs, "Done."), input="Look.\n/context\n").stdout.splitlines()
    assert [int(row[:3]) for row in rows if row[:3].strip().isdigit()] == list(range(1, 7 * 31 + 3))
    assert sum("TOKENS" in row for row in rows) == 2
