import os


def test_slow_work_shows_a_sign_that_is_gone_before_the_answer(terminal, workspace):
    os.mkfifo(slow := workspace / "slow.json")
    window = terminal("import", slow.name)
    window.see("Importing")
    slow.write_text("nonsense")
    assert window.code() == 2
    assert window.text.startswith("runtime: ")
    assert "Importing" not in window.text
