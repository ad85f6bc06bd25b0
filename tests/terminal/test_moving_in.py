"""A project's own set-up, on a terminal."""

from tests.program import script

READY, OFFER = "What should be done?", "Trust all this?"


def test_trust_is_offered_once_and_a_trusted_command_completes_and_runs(terminal, cli, workspace):
    def start():
        return terminal("start", *script("Reply."))

    def leave(window):
        window.see(READY)
        window.press("\x04")
        assert window.code() == 0

    (workspace / ".claude/commands").mkdir(parents=True)
    command = workspace / ".claude/commands/greet.md"
    command.write_text("---\ndescription: Says hello\n---\n!`touch first`")
    window = start()
    window.see("touch first")
    window.answer(OFFER, "n")
    leave(window)
    leave(window := start())
    assert OFFER not in window.text and "not trusted" not in window.text

    command.write_text("---\ndescription: Says hello\n---\n!`touch second`")
    window = start()
    window.answer(OFFER, "y")
    window.see(READY)
    window.press("/gre")
    window.see("Says hello")
    window.enter("et")
    window.see("Reply.")
    assert (workspace / "second").exists()
