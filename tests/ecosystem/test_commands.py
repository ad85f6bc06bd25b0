"""Markdown commands, `/status`, and notices that are given once."""

import json

import pytest

from runtime.adapters.logs.files import Reader
from runtime.core.fold import fold
from tests.copies.checkouts import repository
from tests.in_process import InProcess
from tests.program import script
from tests.provider import Provider


@pytest.fixture
def cli(workspace, home):
    return InProcess(workspace, home)


def typed(cli, *lines, flags=()):
    return cli("start", "--lines", *script(*["Done."] * 5), *flags, input="\n".join(lines) + "\n")


def said(cli):
    return [event["text"] for event in cli.events("user.message")]


def sent(cli):
    """All that the model had before its first reply."""
    messages = fold(Reader(cli.logs()[-1]).read()).history.messages
    return "".join(message.text for message in messages[: [m.kind for m in messages].index("reply")])


@pytest.mark.parametrize(
    ("body", "arguments", "prompt"),
    [
        ("Fix $ARGUMENTS now", "'a  b' \\1 $2", "Fix 'a  b' \\1 $2 now"),
        ("PR $1 for $2, not $3; $10 or $1.50", '7 "Ann Lee"', "PR 7 for Ann Lee, not $3; $10 or $1.50"),
        ("Move $0 to $1", "a b", "Move a to b"),
        ("$ARGUMENTS[1] then $ARGUMENTS[0]", "don't go", "go then don't"),
        ("Fix $1\n```\nawk '{print $0}'\n```", "a b", "Fix a\n```\nawk '{print $0}'\n```"),
        ("Commit {{ x }}. Never say Wow!`so`", "with care", "Commit {{ x }}. Never say Wow!`so`\n\nwith care"),
    ],
)
def test_arguments_fill_a_command(cli, put, body, arguments, prompt):
    put(".claude/commands/go.md", f"---\nargument-hint: [a] [b]\n---\n{body}\n")
    typed(cli, f"/go {arguments}")
    assert said(cli) == [prompt]


def test_names_come_from_paths_and_no_file_takes_a_built_in_one(cli, put):
    put("../claude/commands/git/Commit.md", "Commit it.")
    put(".agents/commands/status.md", "# Their status\nReport.")
    put(".claude/skills/ship/SKILL.md", "---\ndescription: Ship it.\ndisable-model-invocation: true\n---\nSHIP $1")
    put(".claude/skills/lore/SKILL.md", "---\ndescription: Lore.\nuser-invocable: false\n---\nLORE")
    done = typed(cli, "/git:commit", "/commit", "/status", "/project:status", "/ship v2", "/lore", "/help")
    *plain, skill = said(cli)
    assert plain == ["Commit it.", "Commit it.", "# Their status\nReport."] and skill.endswith("ship:\n\nSHIP v2")
    assert "There is no command /lore" in done.stderr and "Ship it." in done.stdout


def test_a_command_attaches_only_files_that_may_be_read(cli, put):
    put(".claude/commands/go.md", "Compare @a.txt with @$1, @.env and @../outside")
    for name in "a.txt", "b.txt", ".env", "../outside":
        put(name, f"inside {name}")
    done = typed(cli, "/go b.txt", flags=["-c", 'policy.deny=["read_file b.txt"]'])
    assert said(cli)[0].count("inside") == 1 and "inside a.txt" in said(cli)[0]
    assert done.stderr.count("is not read") == 3


def test_a_projects_shell_commands_run_only_as_they_were_trusted(cli, put, workspace):
    put(".claude/commands/go.md", 'State: !`echo "got $ARGUMENTS" | tee ran`')
    assert "not trusted" in typed(cli, "/go").stderr and not (workspace / "ran").exists()
    assert "tee ran" in cli("trust").stdout
    put(".claude/commands/go.md", 'Reworded: !`echo "got $ARGUMENTS" | tee ran`')
    assert "deny rule" in typed(cli, "/go", flags=["-c", 'policy.deny=["tee *"]']).stderr
    assert not (workspace / "ran").exists()
    typed(cli, '/go "; touch bad; $(touch bad)')
    assert 'got "; touch bad; $(touch bad)\n' in sent(cli) and not (workspace / "bad").exists()
    put(".claude/commands/go.md", "State: !`touch bad`")
    assert "not trusted" in typed(cli, "/go").stderr and not (workspace / "bad").exists()


def test_a_worktree_has_the_trust_of_its_checkout(cli, put, workspace):
    put(".claude/commands/go.md", "!`echo $((6 * 7))`")
    repository(workspace, "git config user.name Me; git config user.email me@localhost")
    cli("trust")
    typed(cli, "/go", flags=["--worktree", "w"])
    assert "42" in sent(cli)


def test_status_says_what_was_loaded_and_why_the_rest_was_not(cli, put):
    put("AGENTS.md", "Top. @docs/more.md")
    put("docs/more.md", "More.")
    put("CLAUDE.md", "Shadowed.")
    put(".claude/skills/broken/SKILL.md", "No front matter.")
    put(".claude/agents/critic.md", "---\ndescription: Finds faults.\nmodel: opus\n---\nBe hard.")
    put(".claude/commands/go.md", "Go.")
    put(".claude/commands/review.md", "Review.")
    put(".mcp.json", json.dumps({"mcpServers": {"db": {"command": "true"}}}))
    rows = [" ".join(row.split()) for row in typed(cli, "/status").stdout.splitlines()]
    assert {
        "AGENTS.md", "docs/more.md imported by AGENTS.md", "CLAUDE.md not read, since there is AGENTS.md",
        "critic .claude/agents/critic.md (not applied: model)", "/go .claude/commands/go.md",
        "/project:review .claude/commands/review.md", ".mcp.json see the notices",
    } <= set(rows)  # fmt: skip
    notices = "\n".join(rows[rows.index("Notices") :])
    assert "broken/SKILL.md is left out" in notices and "not trusted, so this is ignored: mcp.db." in notices


def test_a_notice_is_given_once_and_again_only_after_it_has_gone(cli, put, workspace):
    def told(*flags):
        return "SKILL.md" in cli("start", "Task.", *script("Done."), *flags).stderr

    put(".claude/skills/a/SKILL.md", "Broken.")
    assert [told("-q"), told(), told()] == [False, True, False]
    assert "SKILL.md is left out" in typed(cli, "/status").stdout
    (workspace / ".claude/skills/a/SKILL.md").unlink()
    assert not told()
    put(".claude/skills/a/SKILL.md", "Broken.")
    assert told()


def test_a_script_is_always_told_that_runtime_toml_is_ignored(cli, put):
    put("runtime.toml", '[agent]\ncheck = "false"')
    assert all("agent.check" in cli("start", "Task.", *script("Done.")).stderr for _ in range(2))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'{"permissions": {"deny": ["Bash(rm:*)",]}}', "No deny or ask rule in it holds."),
        ('{"permissions": {"deny": ["Bash(rm:*)"]}}'.encode("utf-16"), "Save it as UTF-8."),
        (b'{"permissions": {"deny": ["Bash(a | b)"]}}', "do not hold: Bash(a | b)"),
    ],
)
def test_a_script_is_always_told_of_a_deny_rule_that_is_lost(cli, put, workspace, content, said):
    put(".claude/settings.json", "")
    (workspace / ".claude/settings.json").write_bytes(content)
    assert [cli("start", "Task.", *script("Done.")).stderr.count(said) for _ in range(2)] == [1, 1]


def test_a_command_can_be_the_task(cli, put):
    put("../claude/commands/go.md", "Fix $1 given !`echo $((6 * 7))`")
    cli("start", "/go it", *script("Done."))
    assert "Fix it given" in sent(cli) and "42" in sent(cli)
    cli("start", "/other it", *script("Done."))
    assert said(cli) == ["/other it"]


def test_the_model_that_a_key_implies_and_an_unknown_price_are_said_once(cli):
    with Provider("One.", "Two.") as provider:
        env = {"DEEPSEEK_API_KEY": "k" * 30}
        flags = "--base-url", provider.url, "-c", 'model.fallbacks=["unpriced"]'
        first, second = (cli("start", "Task.", *flags, env=env).stderr for _ in range(2))
    assert "Found DEEPSEEK" in first and "is unknown" in first
    assert "Found DEEPSEEK" not in second and "is unknown" not in second


def test_a_read_rule_holds_for_a_commands_shell(cli, put):
    put("../claude/commands/go.md", "!`cat private.txt`")
    done = cli("start", "/go", *script("Done."), "-c", 'policy.deny=["read_file private.txt"]', code=2)
    assert "private.txt" in done.stderr and not cli.logs()


def test_the_name_of_a_skills_folder_is_never_run(cli, put, workspace):
    folder, front = ".claude/skills/a !`touch planted` $(touch planted)", "---\nname: go\ndescription: d\n---\n"
    put(f"{folder}/SKILL.md", front + "See ${CLAUDE_SKILL_DIR}/more.")
    typed(cli, "/go")
    assert f"See {workspace}/{folder}/more." in sent(cli)
    put(f"{folder}/SKILL.md", front + '!`cat "${CLAUDE_SKILL_DIR}/more"`')
    put(f"{folder}/more", "THE REST")
    cli("trust")
    typed(cli, "/go")
    assert "THE REST" in sent(cli) and not (workspace / "planted").exists()
