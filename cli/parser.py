"""Builds the command line's parser from the modules in `commands/`."""

import os
from importlib import import_module
from typing import Annotated

import typer

from runtime import __version__
from runtime.cli import commands
from runtime.cli.options import blocking

FIRST = "start", "resume", "list", "show", "demo"


def build(wanted: list[str]) -> typer.Typer:
    """Returns the application: with only the wanted command if that exists, or else with all of them."""
    files = sorted(os.listdir(commands.__path__[0]))
    modules = {file[:-3].rstrip("_"): file[:-3] for file in files if file.endswith(".py") and file[0] != "_"}
    app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback(context_settings={"help_option_names": ["-h", "--help"]})(_root)
    for name in [name for name in wanted if name in modules] or dict.fromkeys([*FIRST, *modules]):
        command = import_module(f"{commands.__name__}.{modules[name]}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, short_help=_first_sentence(command.info.help))
        else:
            app.command(name, short_help=_first_sentence(command.__doc__))(blocking(command))
    return app


def _first_sentence(text: str | None) -> str:
    """Returns a command's short help. typer wraps one that it is given, but truncates one that it derives."""
    return " ".join((text or "").split()).partition(". ")[0].removesuffix(".") + "."


def _version(asked: bool) -> None:
    if asked:
        print(f"runtime {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A coding agent whose every run is a log: resume it, replay it, travel back through it."""
