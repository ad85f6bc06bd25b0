"""One module for each command. Its `command` is a function, plain or async, or a `typer.Typer` of subcommands.

`--help` imports all of them, so each imports what it needs inside its function.
"""
