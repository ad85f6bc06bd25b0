"""Hypothesis strategies for what a run meets: shell lines, actions, replies and outcomes."""

import json
from collections.abc import Sequence
from functools import cache

import msgspec
from hypothesis import strategies as st

from runtime.schemas.actions import Action, Outcome, ToolSpec
from runtime.schemas.messages import Call, Completion, Image, Reply, Spend, Usage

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
PATHS = "README.md", "src/app.py", "../outside.txt", "/etc/passwd", ".env", ".git/config", "runtime.toml"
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


def actions(tools: Sequence[ToolSpec] = (), commands: Sequence[str] = COMMANDS) -> st.SearchStrategy[Action]:
    """Draw well-formed calls of `bash`, and of these tools."""
    bash = shell_lines(commands).map(lambda line: Action("bash", {"command": line}))
    others = [st.builds(Action, st.just(tool.name), _arguments(tool)) for tool in tools if tool.name != "bash"]
    return st.booleans().flatmap(lambda other: st.one_of(others) if other and others else bash)


def _arguments(tool: ToolSpec) -> st.SearchStrategy[dict[str, object]]:
    by_type: dict[str, st.SearchStrategy[object]] = {
        "integer": st.integers(0, 3), "number": st.integers(0, 3), "boolean": st.booleans(), "array": st.just([]),
        "object": st.just({}),
    }  # fmt: skip
    words, properties = st.sampled_from(("alpha", "beta")), tool.parameters.get("properties", {})
    named = dict.fromkeys(tool.paths, PATHS) | {name: ("planner", *more) for name, more in tool.writes_with.items()}
    return st.fixed_dictionaries({
        name: st.sampled_from(named[name]) if name in named else by_type.get(str(properties[name].get("type")), words)
        for name in tool.parameters.get("required", ())
    })  # fmt: skip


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
