"""Recognises a tool call that a model wrote as text, as happens when its server does not parse its calls."""

import re
from collections.abc import Collection

CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
MARKUP = re.compile(
    r"<(?:\w+:)?(?:tool_?calls?|function_?calls?|tool_use)>\s*(?:[{\[<`]|[\w-]+\s*[<({]|\Z)"
    r"|<function(?:=| name=)|<invoke name=|\[TOOL_(?:CALLS|REQUEST)\]\s*[\w\[{]"
    r"|<[|｜](?:python_tag|tool.call|DSML|action_start|START_ACTION)|\bto=functions\.|<start_function_call>"
    r"|\bfunctools\[\{",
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
    named = rf'"(?:name|tool|tool_name|function|action)"\s*:\s*"(?:functions\.)?{name}"'
    given = r'"(?:arguments|parameters|args|input|action_input)"\s*:'
    as_json = rf"{named}\s*,\s*{given}|\A(?:```\w*\s*)?\{{\s*{given}.*{named}"
    as_tag = rf"</{name}>\Z"
    as_python = rf"\A\[?{name}\((?:\w+=|\{{)|^```tool_(?:code|call)\n[^`]*`+\Z|^\[called {name} with "
    ends_in_it = text.rstrip("`\n ").endswith(("}", "]", ")", ">"))
    return ends_in_it and bool(re.search(f"{as_json}|{as_tag}|{as_python}", text, re.MULTILINE | re.DOTALL))
