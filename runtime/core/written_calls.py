"""Recognises a tool call that a model wrote as text, as happens when its server does not parse its calls."""

import re
from collections.abc import Collection

CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
MARKUP = re.compile(
    r"<(?:\w+:)?(?:tool_?calls?|function_?calls?|tool_use)>\s*(?:[{\[<`]|[\w-]+\s*[<({]|\Z)"
    r"|<function(?:=| name=)|<invoke name=|\[TOOL_(?:CALLS|REQUEST)\]\s*[\w\[{]"
    r"|<[|｜](?:python_tag|tool.call|DSML)|\bto=functions\.",
    re.IGNORECASE,
)
LAST_CHARS = 100_000


def is_written_call(text: str, tools: Collection[str]) -> bool:
    """Returns whether a text is an attempt to call a tool. An answer that quotes such markup as code is not."""
    text = text.strip()[-LAST_CHARS:]
    only_code = CODE.fullmatch(text) and text.count("```") == 2
    if MARKUP.search(text if only_code else CODE.sub("code", text)):
        return True
    name = f"(?:{'|'.join(map(re.escape, tools))})"
    as_json = rf'"(?:name|tool|function)"\s*:\s*"{name}"\s*,\s*"(?:arguments|parameters|args|input)"\s*:'
    as_python = rf"\A\[?{name}\(\w+=|^\[called {name} with "
    ends_in_it = text.rstrip("`\n ").endswith(("}", "]", ")", ">"))
    return ends_in_it and bool(re.search(f"{as_json}|{as_python}", text, re.MULTILINE))
