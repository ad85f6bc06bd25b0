"""The errors that are a message for a person, not a bug: each names its cause, and what to do next."""


class Failure(Exception):
    """Something outside the program went wrong, such as a full disk."""

    exit_code = 1


class InputError(Failure):
    """Flags, config or a log cannot be used. Nothing was changed."""

    exit_code = 2


class IllegalEvent(InputError):
    """An event that no run could have produced at its place in the log."""


class RunExists(InputError):
    """A new run was to have the id of one that exists."""

    def __init__(self, run: str) -> None:
        super().__init__(f"There is already a run {run}. Resume it, or give the new one another id.")


class AlreadyStopped(InputError):
    """A run was to be recovered, but it was not cut short."""


class StaleAnswer(InputError):
    """An answer to a question that is no longer open. Nothing was changed."""


class RunLocked(InputError):
    """Another process has the run open. `attachable` says that it listens for clients."""

    def __init__(self, message: str, run: str = "", attachable: bool = False) -> None:
        super().__init__(message)
        self.run, self.attachable = run, attachable


class ToolError(Exception):
    """A tool cannot do what was asked. The model is shown the message as it is."""


def first_of(error: BaseException) -> BaseException:
    """The error itself, or the first that a task group has wrapped."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
