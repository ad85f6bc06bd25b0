"""The deny and ask rules of Claude Code's settings, judged by what they stop."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime import Agent
from runtime.app.config.layers import Layer
from runtime.app.config.load import load
from tests.in_process import cli  # noqa: F401
from tests.program import call, scripted


@pytest.fixture
def permit(workspace, monkeypatch):
    monkeypatch.chdir(workspace)

    def write(path=workspace / ".claude/settings.json", hooks=None, **permissions):
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"permissions": permissions, "hooks": hooks}))

    return write


def denied(*calls, **tables):
    done = Agent(scripted(*calls, "Done.", agent={"mode": "yolo"}, **tables)).run("Task.")
    return ["the deny rule" in message.text for message in done.history.messages if message.kind == "result"]


@pytest.mark.parametrize(
    ("rule", "stopped", "spared"),
    [
        ("Bash(git push:*)", "git push", "git pull"),
        ("Bash(git push --force *)", "cd a && git push --force origin", "git push origin"),
        ("Bash(git * main)", "git checkout main", "git checkout next"),
        ("Bash(git\N{NO-BREAK SPACE}rebase *)", "git rebase main", "git pull"),
        ("Bash(sudo:*)", "sudo ls", "ls"),
        ("Bash(sudo rm *)", "sudo rm a", "rm a"),
        ("Bash(rm -rf /)", "rm -rf /", "rm -rf /tmp/a"),
        ("Bash(rm -rf ~)", "rm -rf ~", "rm -rf build"),
        ("Bash(rm -rf $HOME)", "rm -rf $HOME", "rm -rf build"),
        ("Bash(mkfs*)", "mkfs.ext4 a", "mkdir a"),
        ("Bash(grep *)", "ls | grep a", "ls"),
        ("Bash(bash -c:*)", "bash -c ls", "ls"),
        ("Bash(eval *)", "eval ls", "ls"),
        ("Bash(./deploy.sh:*)", "./deploy.sh now", "./build.sh"),
        ("Bash", "ls", ""),
        ("Read(./.env.*)", "cat .env.local", "cat env.md"),
    ],
)
def test_a_rule_for_commands_holds_with_no_trust(cli, permit, rule, stopped, spared):  # noqa: F811
    permit(deny=[rule], allow=["Bash(*)"])
    lines = "".join(json.dumps(line) + "\n" for line in (stopped, spared))
    verdicts = cli("policy", "--json", "--mode", "yolo", input=lines).stdout.splitlines()
    assert [json.loads(line)["verdict"] for line in verdicts] == ["deny", "allow"]
    assert load([]).config.policy.allow == () and load([]).notices == []


@pytest.mark.parametrize(
    ("pattern", "stopped", "spared"),
    [
        ("./secrets/**", ["secrets/a", "secrets/b/c"], "secrets.md"),
        ("**/*.pem", ["a.pem", "b/c.pem"], "pem"),
        ("/src/**/gen/*.ts", ["src/gen/a.ts", "src/b/c/gen/a.ts"], "src/regen/a.ts"),
        ("my docs/", ["my docs/a"], "docs/a"),
        ("/{workspace}/a", ["a"], "b/a"),
        ("~/workspace/a/**", ["a/b"], "c/workspace/a/b"),
    ],
)
def test_paths_are_read_as_gitignore_has_them(permit, workspace, monkeypatch, pattern, stopped, spared):
    monkeypatch.setenv("HOME", str(workspace.parent))
    permit(deny=[f"{tool}({pattern.format(workspace=workspace)})" for tool in ("Read", "Edit")])
    paths = [*stopped, spared]
    calls = [
        *(call("write_file", path=path, content="") for path in paths),
        *(call("read_file", path=p) for p in paths),
    ]
    assert denied(*calls) == [*[True] * len(stopped), False] * 2
    assert [path for path in paths if (workspace / path).exists()] == [spared]


def test_denying_a_program_leaves_the_tool_of_its_name(permit):
    permit(deny=["Bash(grep:*)", "Bash", "Glob"])
    assert denied(call("grep", pattern="a"), call("glob", pattern="a")) == [False, True]


def test_the_rules_of_the_user_and_of_the_root_hold_in_a_subfolder(permit, workspace, tmp_path):
    for folder in ".git", "app":
        (workspace / folder).mkdir()
    permit(deny=["Read(/app/data/**)"])
    permit(workspace / "app/.claude/settings.json", deny=["Read(local)"])
    permit(tmp_path / "claude/settings.json", deny=["Read(mine)"])
    reads = (call("read_file", path=path) for path in ("data/a", "local", "mine", "other"))
    assert denied(*reads, environment={"cwd": str(workspace / "app")}) == [True, True, True, False]


def test_what_has_no_equivalent_is_named_and_costs_no_other_rule(permit):
    odd = [
        "Bash(curl * | sh)",
        "Bash(* -rf *)",
        "Bash(A=1 x)",
        "Bash(echo 'a)",
        "Read(a[12])",
        "Agent(Plan)",
        "NotebookEdit",
        3,
    ]
    good = ["mcp__db", "mcp__git_hub__merge_pr", "WebFetch(domain:example.org)"]
    permit(deny=[*odd, *good], ask="Bash(git commit:*)", hooks={"Stop": 1})
    loaded = load([])
    assert loaded.config.policy.deny == ("db__*", "git_hub__merge_pr", "web_fetch example.org")
    assert loaded.config.policy.ask == ("git commit *",)
    [notice] = loaded.notices
    assert ", ".join(map(str, odd)) in notice and "mcp__" not in notice


def test_a_repeated_key_loses_no_rule(permit, workspace):
    permit()
    (workspace / ".claude/settings.json").write_text(
        '{"permissions": {"deny": ["Bash(a)"], "deny": ["Bash(b)"]}, "permissions": {"deny": ["Bash(c)"]}}'
    )
    assert load([]).config.policy.deny == ("a", "b", "c")


@pytest.mark.parametrize(
    ("name", "encoding"), [("caf\xe9", "cp1252"), ("cafe\u0301", "utf-8"), ("caf\xe9", "utf-8-sig")]
)
def test_an_accent_is_matched_however_it_was_saved(permit, workspace, name, encoding):
    permit()
    (workspace / ".claude/settings.json").write_text(f'{{"permissions": {{"deny": ["Read({name}/**)"]}}}}', encoding)
    reads = (call("read_file", path=path) for path in ("caf\xe9/a", "cafe\u0301/a", "tea/a"))
    assert denied(*reads) == [True, True, False]


PIECES = st.lists(st.sampled_from([*"*/ .:'\"\\|;>()~#=$a", "**", "domain:", "grep", "\0", "\n"]), max_size=6).map(
    "".join
)


@given(st.lists(st.tuples(st.sampled_from(["Bash", "Read", "Edit", "WebFetch", "mcp__a"]), PIECES), max_size=20))
def test_no_rule_keeps_a_run_from_starting(permit, rules):
    permit(deny=[f"{tool}({pattern})" for tool, pattern in rules])
    assert not any("left out" in notice for notice in load([]).notices)


@pytest.mark.parametrize("kind", ["deny", "ask"])
@pytest.mark.parametrize(
    ("rule", "stopped", "spared"),
    [
        ("git push:*", ["git push", "git -C a push origin"], "git pull"),
        ("rm:*", ["rm a"], "rmdir a"),
        ("npm run test:*", ["npm run test:unit", "npm run test"], "npm run testing"),
        ("npm run test:**", ["npm run test:unit"], "npm run test"),
        ("git push origin :*", ["git push origin :old"], "git push origin main"),
        ("read_file private:*", ["cat private/a"], "cat public"),
    ],
)
def test_a_rule_of_ours_in_claude_codes_form_holds_in_both_readings(cli, kind, rule, stopped, spared):  # noqa: F811
    lines = "".join(json.dumps(line) + "\n" for line in (*stopped, spared))
    flags = "-c", f"policy.{kind}={json.dumps([rule])}", "-c", f"policy.allow={json.dumps([*stopped, spared])}"
    verdicts = cli("policy", "--json", *flags, input=lines).stdout.splitlines()
    assert [json.loads(line)["verdict"] for line in verdicts] == [kind] * len(stopped) + ["allow"]


def test_claude_codes_name_for_a_tool_denies_ours_but_allows_nothing(permit):
    calls = call("write_file", path="a", content=""), call("glob", pattern="*")
    assert denied(*calls, policy={"deny": ["Write"]}) == [True, False]
    rules = "git push:*", "Write"
    assert load([Layer("mine", {"policy": {"allow": rules}})]).config.policy.allow == rules
