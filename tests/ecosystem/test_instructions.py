import os
import re
import shutil
from pathlib import Path

import pytest

from runtime import Agent
from runtime.schemas import events as ev
from tests.program import call, scripted, sh


def write(path, text, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, **{"encoding": "utf-8"} | options)


def run(cwd, *outputs, **tables):
    return Agent(scripted(*outputs, "Done.", environment={"cwd": str(cwd)}, **tables)).run("Task.")


def skill_tool(done):
    return done.state.setup.tool("skill")


def test_the_users_file_comes_first_and_the_nearest_last_and_none_is_a_template(workspace, cli):
    write(Path(os.environ["RUNTIME_CONFIG"]).with_name("AGENTS.md"), "USER")
    write(workspace.parent / "AGENTS.md", "ABOVE THE REPOSITORY")
    (workspace / ".git").mkdir()
    write(workspace / "AGENTS.md", "ROOT {{ 1 / 0 }} {% raw %}")
    write(workspace / "app/AGENTS.md", "REPLACED")
    write(workspace / "app/AGENTS.override.md", "NEAREST")
    write(workspace / "other/AGENTS.md", "ELSEWHERE")
    system = run(workspace / "app").history.system
    assert system.index("USER") < system.index("ROOT {{ 1 / 0 }} {% raw %}") < system.index("NEAREST")
    assert not any(word in system for word in ("ABOVE", "REPLACED", "ELSEWHERE"))
    assert cli.logs()[-1].read_bytes().count(b"NEAREST") == 1
    shutil.rmtree(workspace / "app")
    cli("replay", "last")


def test_outside_git_only_the_workspaces_is_read(workspace):
    write(workspace / "AGENTS.md", "ABOVE")
    write(workspace / "app/AGENTS.md", "HERE")
    system = run(workspace / "app").history.system
    assert "HERE" in system and "ABOVE" not in system


@pytest.mark.parametrize("target", ["../private", ".env", ".git/config"])
def test_a_project_cannot_link_a_secret_into_the_prompt(workspace, target):
    write(workspace / target, "PRIVATE")
    (workspace / "AGENTS.md").symlink_to(target)
    done = run(workspace)
    assert "PRIVATE" not in done.history.system and "is not read" in done.notices[0]


@pytest.mark.parametrize(
    ("content", "sent", "notice"),
    [
        ("Don\u2019t, Zo\xeb".encode("cp1252"), "Don\ufffdt, Zo\ufffd", "not all UTF-8"),
        ("Zo\xeb ".encode() + b"\x81 stays", "Zo\xeb \ufffd stays", "not all UTF-8"),
        ("Zo\xeb\r\nrules".encode("utf-16"), "Zo\xeb\nrules", None),
        (b"one\0 NUL", "one NUL", None),
        (b"x" * 300_000, None, "too large"),
        (b"\x89PNG\0\0\0\0", None, "no text"),
    ],
    ids=["cp1252", "stray", "utf-16", "nul", "large", "binary"],
)
def test_no_content_of_a_file_stops_a_run(workspace, content, sent, notice):
    (workspace / "AGENTS.md").write_bytes(content)
    done = run(workspace)
    assert sent in done.history.system if sent else "AGENTS.md:" not in done.history.system
    assert [notice in text and "AGENTS.md" in text for text in done.notices] == ([True] if notice else [])


def test_claude_md_counts_where_there_is_no_agents_md(workspace, tmp_path):
    (workspace / ".git").mkdir()
    write(tmp_path / "claude/CLAUDE.md", "USER")
    write(workspace / "AGENTS.md", "ROOT")
    write(workspace / "CLAUDE.md", "SHADOWED")
    write(workspace / "app/.claude/CLAUDE.md", "NEAREST")
    write(workspace / "app/CLAUDE.local.md", "PERSONAL")
    done = run(workspace / "app")
    assert re.findall("USER|ROOT|SHADOWED|NEAREST|PERSONAL", done.history.system) == [
        "USER",
        "ROOT",
        "NEAREST",
        "PERSONAL",
    ]
    assert done.notices == []


def test_imports_are_followed_once_each_and_not_in_code(workspace):
    text = (
        "See @docs/a.md, and **@docs/my\\ b.md**. Use @types/node, me@docs/c.md, `x @docs/c.md`\n```\n@docs/c.md\n```"
    )
    write(workspace / "CLAUDE.md", text)
    write(workspace / "docs/a.md", "ONE @../CLAUDE.md @./deep.txt#part @a.md")
    write(workspace / "docs/deep.txt", "TWO")
    write(workspace / "docs/my b.md", "THREE")
    write(workspace / "docs/c.md", "QUOTED")
    done = run(workspace)
    assert re.findall("ONE|TWO|THREE|QUOTED|types/node", done.history.system) == ["types/node", "ONE", "TWO", "THREE"]
    assert done.notices == []


@pytest.mark.parametrize(
    ("name", "policy"),
    [
        ("../outside.md", {}), ("~/notes.md", {}), (".env", {}), (".git/config", {}), ("link.md", {}),
        ("a.md", {"deny": ["read_file a.md"]}), ("a.md", {"ask": ["read_file a.*"]}), ("a.md", {"ask": ["read_file"]}),
    ],
)  # fmt: skip
def test_an_import_brings_in_nothing_that_read_file_would_ask_about(workspace, name, policy):
    if name == "link.md":
        (workspace / name).symlink_to("../outside.md")
    write(workspace / os.path.expanduser(name), "PRIVATE")
    write(workspace / "CLAUDE.md", f"RULES @{name}")
    done = run(workspace, policy=policy)
    assert "RULES" in done.history.system and "PRIVATE" not in done.history.system
    assert "is not read" in done.notices[0]


def notes(done):
    return re.findall(
        "FOR_[A-Z]+", " ".join(message.text for message in done.history.messages if message.kind == "note")
    )


@pytest.fixture
def packages(workspace):
    for folder in "web", "web/ui", "api", "docs", "node_modules/x":
        name = "CLAUDE.md" if folder == "api" else "AGENTS.md"
        write(workspace / folder / name, f"FOR_{Path(folder).name.upper()}")
        write(workspace / folder / "a", "a")


def test_a_subfolders_instructions_follow_the_first_work_there(workspace, packages, cli):
    reads = [call("read_file", path=path)["calls"][0] for path in ("web/ui/a", "web/a", "node_modules/x/a")]
    steps = {"calls": reads}, call("read_file", path="web/ui/a"), sh("ls *"), sh("cd 'api' && true")
    done = run(workspace, *steps, agent={"mode": "yolo"})
    assert [message.kind for message in done.history.messages[:7]] == ["user", "reply", *["result"] * 3, "note", "note"]
    assert notes(done) == ["FOR_WEB", "FOR_UI", "FOR_API"] and "FOR_" not in done.history.system
    shutil.rmtree(workspace / "web")
    cli("replay", "last")


@pytest.mark.anyio
async def test_a_resume_sends_them_no_second_time_unless_they_were_compacted_away(workspace, packages):
    read, other = call("read_file", path="web/a"), [sh(f"seq {n}") for n in range(900, 904)]
    settings = {"environment": {"cwd": str(workspace)}, "agent": {"mode": "yolo"}, "context": {"summarize": False}}
    agent = Agent(scripted(read, "One.", read, *other, "Two.", read, "Three.", **settings))
    first = await agent.arun("Task.")
    async with agent.resume(first.id, "More.") as again:
        await again.rest()
        assert notes(again) == ["FOR_WEB"]
        again.client.post(ev.CompactionRequested())
        await again.rest()
        assert notes(again) == []
        again.client.post(ev.UserMessage("Again."))
        await again.rest()
        assert notes(again) == ["FOR_WEB"]


@pytest.mark.parametrize(
    "settings",
    [{"policy": {"deny": ["read_file web/AGENTS.md"]}}, {"policy": {"deny": ["read_file web/a"]}},
     {"agent": {"system_template": "A prompt that takes none."}}],
)  # fmt: skip
def test_none_are_sent_against_a_rule_or_a_prompt_that_has_no_place_for_them(workspace, packages, settings):
    assert notes(run(workspace, call("read_file", path="web/a"), **settings)) == []


def test_a_skill_is_listed_at_the_start_and_loaded_on_use(workspace):
    assert skill_tool(run(workspace)) is None
    folder = workspace / ".agents/skills/release"
    write(folder / "SKILL.md", "---\nname: release\ndescription: Cut a release.\n---\nTHE STEPS {{ x }}")
    write(folder / "references/more.md", "MORE")
    write(workspace / "private", "PRIVATE")
    files = "SKILL.md", "references/more.md", "../../../private"
    done = run(workspace, *(call("skill", name="release", file=file) for file in files))
    assert "- release: Cut a release." in skill_tool(done).description
    assert "THE STEPS" not in skill_tool(done).description + done.history.system
    body, more, outside = (message.text for message in done.history.messages if message.kind == "result")
    assert "THE STEPS {{ x }}" in body and "MORE" in more and "has no file" in outside


@pytest.mark.parametrize(
    ("front", "options"),
    [
        ("name: pdf\ndescription: Use when: a PDF is named", {}),
        ("  name: pdf\n  description: |\n    Use when: a PDF\n\n    is named", {}),
        ('name: "pdf"\ndescription: >\n  Use when: a PDF\n  is named', {}),
        ("description: 'Use when: a PDF is named'", {"encoding": "utf-8-sig", "newline": "\r\n"}),
    ],
)
def test_skills_are_read_as_people_write_them(workspace, front, options):
    write(workspace / ".claude/skills/pdf/SKILL.md", f"---\n{front}\n---\nBody.", **options)
    assert skill_tool(run(workspace)).description.endswith("\n- pdf: Use when: a PDF is named")


def test_a_broken_skill_costs_only_itself_and_a_clash_is_said(workspace, tmp_path):
    write(workspace / ".agents/skills/broken/SKILL.md", "No front matter.")
    write(workspace / ".agents/skills/same/SKILL.md", "---\ndescription: The project's.\n---\n")
    write(tmp_path / "user/.agents/skills/same/SKILL.md", "---\ndescription: The user's.\n---\n")
    done = run(workspace)
    assert skill_tool(done).description.endswith("\n- same: The project's.")
    assert ["Two skills" in done.notices[0], "broken/SKILL.md" in done.notices[1]] == [True, True]


def test_skills_are_found_in_groups_and_at_home_and_some_are_for_people_only(workspace, tmp_path):
    write(tmp_path / "claude/skills/mine/SKILL.md", "---\ndescription: Mine.\n---\n")
    skills = workspace / ".claude/skills"
    write(skills / "team/web/lint/SKILL.md", "---\ndescription: Lint.\nargument-hint: [a] [b]\n---\n")
    write(skills / "team/web/lint/examples/toy/SKILL.md", "---\ndescription: An example.\n---\n")
    write(skills / "ship/SKILL.md", "---\ndescription: Use: now\ndisable-model-invocation: True # mine\n---\nDEPLOY")
    (skills / "team/loop").symlink_to("..")
    done = run(workspace, call("skill", name="ship"))
    assert skill_tool(done).description.endswith("task:\n- lint: Lint.\n- mine: Mine.") and done.notices == []
    assert "There is no skill" in done.history.messages[2].text


def test_too_many_skills_cost_only_the_farthest(workspace, tmp_path):
    for number in range(201):
        write(tmp_path / f"claude/skills/s{number}/SKILL.md", "---\ndescription: d\n---\n")
    write(workspace / ".agents/skills/near/SKILL.md", "---\ndescription: d\n---\n")
    done = run(workspace)
    assert "- near:" in skill_tool(done).description and ["2 are left out" in text for text in done.notices] == [True]


def test_rule_files_are_sent_at_the_start_or_with_the_first_work_on_their_paths(workspace, tmp_path, cli):
    rules = workspace / ".claude/rules"
    write(tmp_path / "claude/rules/mine.md", "ALWAYS_MINE")
    write(rules / "team/style.md", "---\ndescription: FRONT\n---\nALWAYS_STYLE")
    write(rules / "list.md", '---\npaths:\n  - "src/**/*.{ts,tsx}"\n  - docs/\n---\nFOR_LIST')
    write(rules / "flow.md", "---\npaths: [\"none\", '*.sql']\n---\nFOR_FLOW")
    write(rules / "plain.md", "---\npaths: **/*.go, api/**\n---\nFOR_PLAIN")
    write(rules / "odd.md", "---\npaths: " + "{a,b}" * 20 + "\n---\nFOR_ODD")
    write(workspace / "web/.claude/rules/own.md", "---\npaths: ui/*\n---\nFOR_WEB")
    paths = "lib/a.ts", "ui/a", "db/a.sql", "src/a/b.tsx", "docs/a/b", "api/a", "web/ui/a", "b.sql"
    done = run(workspace, *(call("read_file", path=path) for path in paths))
    assert re.findall(r"ALWAYS_\w+|FOR_|FRONT", done.history.system) == ["ALWAYS_MINE", "ALWAYS_STYLE"]
    assert notes(done) == ["FOR_FLOW", "FOR_LIST", "FOR_PLAIN", "FOR_WEB"] and done.notices == []
    cli("replay", "last")


def test_rule_files_bring_in_nothing_from_outside_not_even_a_name(workspace, tmp_path):
    write(tmp_path / "outside/PRIVATE.md", "PRIVATE")
    write(workspace / "web/.claude/rules/import.md", "FOR_WEB")
    (workspace / "web/.claude/rules/group").symlink_to(tmp_path / "outside")
    (workspace / "web/.claude/rules/link.md").symlink_to(tmp_path / "outside/PRIVATE.md")
    done = run(workspace, call("read_file", path="web/a"))
    assert notes(done) == ["FOR_WEB"] and "PRIVATE" not in repr(done.history.messages)


def test_a_skills_folder_cannot_be_a_link_to_secrets(workspace):
    write(workspace / "README.md", "---\ndescription: d\n---\n")
    write(workspace / ".aws/config", "PRIVATE")
    (workspace / ".aws/SKILL.md").symlink_to("../README.md")
    (workspace / ".claude/skills").mkdir(parents=True)
    (workspace / ".claude/skills/s").symlink_to("../../.aws")
    assert skill_tool(run(workspace)) is None
