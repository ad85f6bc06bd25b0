"""What the prompt says of the run: the hint in an empty line, and the status line below it."""

from rich.text import Text

from runtime.app.client import RunClient
from runtime.cli.chat import just_interrupted
from runtime.cli.slash.context import context_use
from runtime.cli.terminal.paint import styled
from runtime.cli.terminal.view import is_busy
from runtime.view.wording import count, line

MODE_STYLES = {"confirm": "green", "edits": "cyan", "auto": "cyan", "yolo": "bold red", "human": "magenta"}
LEAVING = "Ctrl-C again leaves."
MULTILINE = "Enter is a new line. Alt-Enter, Ctrl-D or a lone . sends."


def hint(run: RunClient, asking: bool) -> str:
    """`asking` says that a question is about to be shown."""
    state = run.state
    if state.config.agent.mode == "human":
        return "A command. /c or /y hands control back."
    if is_busy(state) or asking:
        return "Type to steer."
    if just_interrupted(state):
        return "What should it do instead? Enter alone goes on."
    if state.status != "done" and state.title and (state.actions or run.history.awaits_reply):
        return "Type a message, or /continue."
    return "" if state.title else "What should be done?"


def summary(run: RunClient, width: int) -> Text:
    """Where there is too little room, the model's name gives way."""
    state, mode = run.state, run.state.config.agent.mode
    jobs = [count(len(state.jobs), "job")] if state.jobs else []
    rest = " · ".join(["", f"context {context_use(run)}", *jobs, f"run {state.run}"])
    model = line(state.config.model.model_name or "no model", max(width - len(mode) - len(rest) - 5, 8))
    return styled(f"  {mode}", MODE_STYLES[mode]) + styled(f" · {model}{rest}", "dim")
