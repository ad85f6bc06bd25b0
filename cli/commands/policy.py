"""`runtime policy`: gives the verdict on a shell line."""

import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from runtime.cli.options import Configs, Cwd, Json, ModeName, Settings
from runtime.cli.text import out, out_json, say
from runtime.errors import InputError

JSON_FIELDS = "rule", "reason", "grants"


async def command(
    line: Annotated[str | None, typer.Argument(metavar="[COMMAND]", help="A shell line, in quotes.")] = None,
    cwd: Cwd = None,
    mode: ModeName = None,
    config: Configs = None,
    json: Json = False,
) -> None:
    """Say whether a shell command would be allowed, and why. It is not run.

    With --json and no command, it reads a JSON string per line and prints a verdict per line.
    """
    from runtime.app.config.load import load
    from runtime.app.judge import judging

    if line is None and not json:
        raise InputError("Name a command, as in: runtime policy 'git status'")
    loaded = load(Settings(config=config, mode=mode, cwd=cwd).layers())
    for notice in loaded.notices:
        say(notice)
    async with judging(loaded.config) as judge:
        for text in [line] if line is not None else _lines():
            verdict = await judge(text)
            if json:
                out_json({"verdict": verdict.decision} | {name: getattr(verdict, name) for name in JSON_FIELDS})
                continue
            out(f"{verdict.decision} ({verdict.rule})")
            if reason := verdict.reason or ("it only reads, inside the workspace" if verdict.rule == "table" else ""):
                out(f"  why: {reason}")
            for grant in verdict.grants:
                out(f"  always keeps: {grant}")


def _lines() -> Iterator[str]:
    import msgspec

    from runtime.cli.stdin import MAX_BYTES

    for number, row in enumerate(iter(lambda: sys.stdin.buffer.readline(MAX_BYTES), b""), 1):
        try:
            if text := row.decode("utf-8-sig").strip():
                yield msgspec.json.decode(text, type=str)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InputError(f'Line {number} is not a JSON string, such as "git status": {error}') from None
