"""The program: finds the command, runs it, and turns failures into a message and an exit code."""

import gc
import io
import os
import sys

YOUNG_OBJECTS = 100_000
"""The garbage collector's threshold. At Python's 700, collecting takes a good part of the time that imports do."""


def main() -> None:
    """Runs the command line, and exits with the command's code."""
    gc.set_threshold(YOUNG_OBJECTS)  # before the imports
    from runtime.cli.parser import build
    from runtime.cli.text import lost, say
    from runtime.errors import Failure

    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # it was closed, and the next file opened would take its number
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    try:
        build(sys.argv[1:2])(prog_name="runtime")
    except Failure as error:
        say(f"runtime: {error}")
        sys.exit(error.exit_code)
    except SystemExit as leaving:
        if lost:
            say(f"runtime: Cannot write to stdout: {lost[0]}.")
        sys.exit(leaving.code or len(lost))
    finally:
        gc.freeze()  # or the interpreter spends time collecting on the way out
