"""What a command says about a run as it leaves: the exit code, and what to type next."""

from runtime.adapters import copies
from runtime.cli.options import LIMIT_FLAGS, SessionOptions
from runtime.cli.text import out, out_json
from runtime.core.state import State
from runtime.view.questions import picks, question_of
from runtime.view.wording import visible

EXIT_CODES = {"done": 0, "failed": 1, "limit": 3, "waiting": 4, "interrupted": 130, None: 130}


def announce(run: str, options: SessionOptions) -> None:
    """Prints the id of a run that goes on without this command."""
    if options.json:
        out_json({"id": run})
    else:
        out(run)


def attach_hint(state: State) -> str:
    """Returns the commands for a run that goes on without this terminal."""
    return f"The run goes on. To join it: runtime attach {state.run}\n{merge_hint(state)}".rstrip()


def merge_hint(state: State) -> str:
    """Returns the command that merges a run's worktree, or "" if it has none."""
    copy = copies.find(state.config.environment.cwd)
    return f"To bring its changes into your checkout: runtime merge {state.run}" if copy and copy.branch else ""


def resume_hint(state: State, attended: bool) -> str:
    """Returns the command that resumes or answers a run, or "" if there is no need."""
    resume = f"runtime resume {state.run}"
    if state.status == "done" and not attended:
        return ""
    if state.question and state.action(state.question.action) and state.status == "waiting":
        if (asked := question_of(state)) and asked.kind == "question":
            offers = [f"{resume} {key}  # {visible(choice.label)}" for key, choice in picks(asked).items()]
            return "To answer: " + "\n       or: ".join([*offers, f'{resume} "ANSWER"'])
        approve, reject = (
            f"{resume} {flag} --question {state.question.seq}" for flag in ("--approve", '--reject "WHY"')
        )
        if state.question.kind == "plan":
            return f"To build it:      {approve} --mode edits\nTo keep planning: {reject}"
        return f"To allow it:  {approve}\nTo reject it: {reject}"
    flag = LIMIT_FLAGS.get(state.limit.limit if state.limit else "")
    return f"To carry on: {resume}" + (f" {flag} MORE" if flag else "")
