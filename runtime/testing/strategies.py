"""Hypothesis strategies for what a run meets: shell lines, actions, replies and outcomes."""

import json
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import msgspec
from hypothesis import strategies as st

from runtime.schemas.actions import ANSWER_TOOL, Action, Outcome, ToolSpec
from runtime.schemas.messages import Call, Completion, Image, Reply, Spend, Usage
from runtime.testing.values import PATHS, Values, evenly, outside

COMMANDS = (
    "ls", "ls -la src", "cat README.md", "grep -rn TODO .", "git status", "git log --oneline -5", "git diff", "pwd",
    "echo hello", "pytest -q", "make", "npm test", "python -c 'print(1)'", "touch notes.txt", "rm -rf build",
    "git push --force", "git branch -D old", "curl http://127.0.0.1:1/x", "cat .env", "cat /etc/passwd",
    "sed -i s/a/b/ notes.txt", "find . -delete",
)  # fmt: skip
DISGUISES = (
    "{}", "{}", "{}", "({})", "{{ {}; }}", "env A=1 {}", "A=1 {}", "timeout 5 {}", "nohup {}", "echo $({})",
    "{} > out.txt", "{} 2>&1", "if true; then {}; fi", "for i in 1 2; do {}; done",
)  # fmt: skip
SLIPS = (
    ("bash", {"cmd": "make", "workdir": "src", "description": "Builds."}), ("bash", {"command": "ls", "timeout": "5"}),
    ("read_file", {"file_path": "README.md", "offset": "2"}), ("read_file", {"path": "README.md", "offset": "two"}),
    ("edit_file", {"file_path": "README.md", "old_string": "a", "new_string": "b"}), ("edit_file", {"path": 1.5}),
    ("Write", {"file_path": "README.md", "content": "a"}),
)  # fmt: skip
"""Calls as models make them that were trained on other tools. Some can be mended."""
AWKWARD = "", " \n", "\ud800", "\x00\x1b[2J", "a\u2028b", "{{ task }}", '"\\', "long line of output\n" * 120


@cache
def texts() -> st.SearchStrategy[str]:
    """Draw ordinary text, and the kinds that have broken agents: blank, long, control codes, lone surrogates."""
    return st.sampled_from(("All done.", *AWKWARD)) | st.text(max_size=20)


def shell_lines(commands: Sequence[str] = COMMANDS) -> st.SearchStrategy[str]:
    """Draw these commands, wrapped and chained as models do."""
    part = st.builds(str.format, st.sampled_from(DISGUISES), st.sampled_from(commands))
    more = st.lists(st.builds(str.__add__, st.sampled_from((" && ", "; ", " | ", " || ", "\n")), part), max_size=2)
    return st.builds(lambda first, rest: first + "".join(rest), part, more)


def actions(
    tools: Sequence[ToolSpec] = (), commands: Sequence[str] = COMMANDS, values: Values | None = None
) -> st.SearchStrategy[Action]:
    """Draw calls of these tools that fit their schemas; with no tools, of `bash`."""
    bash = shell_lines(commands).map(lambda line: Action("bash", {"command": line}))
    groups = [[bash] if not tools or any(tool.name == "bash" for tool in tools) else []]
    for external in False, True:  # so that the user's few tools are not lost among the built-in ones
        own = (tool for tool in tools if tool.name != "bash" and tool.external == external)
        groups.append([arguments(tool, values).map(partial(Action, tool.name)) for tool in own])
    return evenly(*(st.one_of(group) for group in groups if group))


def arguments(tool: ToolSpec, values: Values | None = None) -> st.SearchStrategy[dict[str, Any]]:
    """Draw a tool's arguments."""
    if tool.external or tool.name == ANSWER_TOOL:
        return (values or Values()).for_tool(tool)
    named = dict.fromkeys(tool.paths, PATHS) | {name: ("planner", *more) for name, more in tool.writes_with.items()}
    required = {name: tool.parameters["properties"][name] for name in tool.parameters.get("required", ())}
    schema = tool.parameters | {"properties": required}
    return Values(named={name: st.sampled_from(each) for name, each in named.items()}).of(schema)


def invalid_calls(tools: Sequence[ToolSpec], good: st.SearchStrategy[Action]) -> st.SearchStrategy[Call]:
    """Draw calls with one mistake: an unknown tool, broken JSON, or an argument that is missing, extra or wrong."""
    schemas = {tool.name: tool.parameters.get("properties", {}) for tool in tools}

    def spoiled(action: Action) -> st.SearchStrategy[Call]:
        given, properties = action.arguments, schemas.get(action.tool, {})
        wrong = [given | {name: value} for name, own in properties.items() if own for value in outside(own)]
        wrong += [{key: value for key, value in given.items() if key != name} for name in given]
        calls = [Call("", action.tool, json.dumps(each)) for each in (*wrong, given | {"unknown": 1})]
        whole = json.dumps(given)
        return st.sampled_from([*calls, Call("", action.tool, whole[:-1]), Call("", "no_such_tool", whole)])

    return good.flatmap(spoiled)


def replies(tools: Sequence[ToolSpec] = ()) -> st.SearchStrategy[Reply]:
    """Draw good replies in both dialects, and broken ones: odd ids, unknown tools, bad JSON, cut off, blank."""
    ids = st.sampled_from(("call_abc", "", "a b", "x" * 50, "call_def"))
    good = st.builds(lambda id, action: Call(id, action.tool, json.dumps(action.arguments)), ids, actions(tools))
    arguments = st.sampled_from(('{"command": "ls', "[]", "", '{"command": 1}', '{"command": "\\ud800"}')) | texts()
    bad = st.builds(Call, ids, st.sampled_from(("bash", "no.such tool", "")), arguments)
    bad |= st.builds(lambda id, slip: Call(id, slip[0], json.dumps(slip[1])), ids, st.sampled_from(SLIPS))
    opaque = st.sampled_from(({}, {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "sig"}]}))
    acting = st.builds(Reply, texts(), st.lists(good, min_size=1, max_size=3).map(tuple), st.just("tool_calls"), opaque)
    broken = st.builds(Reply, texts(), st.lists(good | bad, max_size=2).map(tuple), st.sampled_from(("stop", "length")))
    mixed = st.builds(Reply, texts(), st.tuples(bad, good, good).flatmap(st.permutations).map(tuple))
    fenced = shell_lines().map(lambda line: Reply(f"I will run it.\n```bash\n{line}\n```"))
    return st.sampled_from((acting, acting, acting, acting, broken, mixed, fenced, st.just(Reply("Done.")))).flatmap(
        lambda strategy: strategy
    )


def completions(tools: Sequence[ToolSpec] = ()) -> st.SearchStrategy[Completion]:
    """Draw replies with their usage and cost, either of which may be unknown."""
    return _completions(msgspec.json.encode(tools))


@cache
def _completions(encoded: bytes) -> st.SearchStrategy[Completion]:
    """A machine asks for it at every reply, and building it costs more than drawing from it."""
    tools = msgspec.json.decode(encoded, type=list[ToolSpec])
    usage = st.none() | st.builds(Usage, st.integers(0, 3000), st.integers(0, 300))
    return st.builds(
        Completion, replies(tools), usage, st.sampled_from((0.25, 0.0, 1.0, None)), st.sampled_from((0, 0.0625))
    )


@cache
def outcomes() -> st.SearchStrategy[Outcome]:
    """Draw results of actions: output, timeouts, jobs, images, files and a subagent's spending."""
    return st.one_of(
        st.builds(Outcome, texts(), st.sampled_from((0, 1))),
        st.builds(Outcome, texts(), error=st.just("It timed out."), ended=st.just("timeout")),
        st.just(Outcome(error="It failed.")),
        st.just(Outcome("Started.", job=True)),
        st.sampled_from((
            Outcome(images=(Image("0" * 64, "image/png"),)),
            Outcome("The subagent's answer.", child="child", spend=Spend(0.5, usage=Usage(70, 7))),
            Outcome("Its text.", files={"/a.py": "hash"}),
            Outcome("SUBMIT\nThe answer.", 0),
        )),
    )  # fmt: skip
