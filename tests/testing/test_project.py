"""A coding agent's suite notices each edit of its project's files, and nothing of the machine that runs it."""

import json
import shutil

import pytest

from runtime import Agent
from runtime.app.config import trust
from runtime.testing.regression import RecordedRun
from tests.program import call, scripted, sh
from tests.travel.ground import commit, put, runtime

TOML = """
[agent]
mode = "yolo"
[policy]
deny = ["rm *"]
[agents.tester]
description = "Tests."
prompt = "Run the tests."
[[hooks.PreToolUse]]
matcher = "Bash"
hooks = [{ command = "sh guard.sh" }]
"""
HOOK = {"PostToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "echo formatted"}]}]}
PROJECT = {
    "runtime.toml": TOML,
    "guard.sh": "exit 0\n",
    "tests/conftest.py": "",
    "AGENTS.md": "Use tabs. @docs/style.md\n",
    "CLAUDE.local.md": "Call me Ann.\n",
    "docs/style.md": "Short lines.\n",
    "docs/AGENTS.md": "No jargon.\n",
    ".claude/rules/prose.md": "---\npaths: docs/*.md\n---\nActive voice.\n",
    ".claude/rules/tests.md": "Test first.\n",
    ".claude/settings.json": json.dumps({"permissions": {"deny": ["Bash(shred:*)"]}, "hooks": HOOK}),
    ".claude/skills/release/SKILL.md": "---\ndescription: Makes a release.\n---\nTag it.\n",
    ".claude/agents/reviewer.md": "---\ndescription: Reviews.\ntools: Read\nmodel: local/big\n---\nBe strict.\n",
    ".agents/agents/unused.md": "---\ndescription: Idles.\n---\nWait.\n",
}
PERSONAL = {
    ".claude/CLAUDE.md": "Answer in French.\n",
    ".claude/skills/mine/SKILL.md": "---\ndescription: Mine.\n---\nMy way.\n",
    ".claude/agents/helper.md": "---\ndescription: Helps.\n---\nHelp.\n",
}
USER_CONFIG = """
[model]
model_kwargs = { temperature = 0.2 }
[policy]
deny = ["mv *"]
[[hooks.UserPromptSubmit]]
hooks = [{ command = "echo It is Monday." }]
"""
CALLS = [
    *map(sh, ["rm a", "shred a", "mv a b", "cp a b", "echo hi"]),
    call("skill", name="release"),
    call("skill", name="mine"),
    call("delegate", agent="reviewer", task="Review."),
    call("delegate", agent="tester", task="Test."),
    call("read_file", path="docs/style.md"),
]
CHILDREN = {name: {"model": {"outputs": ["Fine."]}} for name in ("reviewer", "tester")}


def agent(folder):
    config = scripted(*CALLS, "Done.", agents=CHILDREN, environment={"cwd": str(folder)}, policy={"deny": ["cp *"]})
    return Agent(config)


def become(user, monkeypatch):
    user.mkdir()
    for name, path in {"HOME": user, "RUNTIME_HOME": user / "runs", "RUNTIME_CONFIG": user / "config.toml"}.items():
        monkeypatch.setenv(name, str(path))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    root = tmp_path_factory.mktemp("recorded").resolve()
    with pytest.MonkeyPatch.context() as monkeypatch:
        become(root / "ann", monkeypatch)
        put(root / "ann", PERSONAL | {"config.toml": USER_CONFIG})
        put(project := root / "ann/shop", PROJECT)
        commit(project)
        for name in "runtime.toml", ".claude/settings.json", ".claude/agents/reviewer.md":
            trust.trust(trust.read(project / name))
        run = agent(project).run("Go.")
        assert [each.started for each in run.past] == [False] * 4 + [True] * 6
        assert not any(each.outcome.error for each in run.past[4:])
        runtime("export", run.id, "--format", "log", "-o", project / "tests/a.run.jsonl")
        runtime("export", run.id, "-o", project / "tests/a.run.zip")
        assert check(project, False) == check(project, True) == ""
    return project


@pytest.fixture
def clone(recorded, tmp_path, monkeypatch):
    """The project at another path, for a user with other personal files, who has trusted nothing."""
    become(tmp_path / "bob", monkeypatch)
    put(tmp_path / "bob", {name.replace("mine", "his"): text + "Bob's.\n" for name, text in PERSONAL.items()})
    put(tmp_path / "bob", {"config.toml": '[model]\nreasoning = "high"\n[policy]\ndeny = ["echo *"]'})
    return shutil.copytree(recorded, tmp_path / "clone", ignore=shutil.ignore_patterns("*.local.md"))


def check(project, fixture, **how):
    today = agent(project) if fixture else None
    return RecordedRun(project / "tests/a.run.jsonl", project, project, today, "recorded", None).check(**how)


def edit(path, old, new):
    text = path.read_text() if path.exists() else ""
    assert old in text
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink() if new is None else path.write_text(text.replace(old, new))


EDITS = [
    ("AGENTS.md", "tabs", "spaces", "-Use tabs."),
    ("AGENTS.md", "", None, "step 1, system prompt"),
    ("docs/style.md", "Short", "Long", "+Long lines."),
    ("docs/AGENTS.md", "No jargon", "More jargon", "+More jargon."),
    ("docs/AGENTS.md", "", None, "-No jargon."),
    (".claude/rules/prose.md", "Active", "Passive", "+Passive voice."),
    (".claude/rules/more.md", "", "No globals.", "+No globals."),
    (".claude/skills/release/SKILL.md", "Tag it", "Push it", "+Push it."),
    (".claude/skills/release/SKILL.md", "Makes", "Plans", "step 1, tool skill"),
    (".claude/skills/release/SKILL.md", "", None, "step 1, tool skill"),
    (".claude/skills/new/SKILL.md", "", "---\ndescription: New.\n---\nNew.", "+- new: New."),
    (".claude/agents/reviewer.md", "strict", "lenient", "step 8, subagent of delegate(agent='reviewer'"),
    (".claude/agents/reviewer.md", "local/big", "local/small", '+model_name = "local/small"'),
    (".claude/agents/reviewer.md", "Read", "Read, Grep", "step 8, subagent"),
    (".claude/agents/reviewer.md", "Reviews", "Judges", "step 1, tool delegate"),
    (".agents/agents/unused.md", "", None, "step 1, tool delegate"),
    (".claude/settings.json", "shred", "dd", "step 2, verdict of shred a"),
    (".claude/settings.json", "formatted", "linted", "+echo linted"),
    ("runtime.toml", 'deny = ["rm *"]', "", "verdict of rm a"),
    ("runtime.toml", "Run the tests", "Skip the tests", "+Skip the tests."),
    ("runtime.toml", '"Bash"', '"Edit"', "PreToolUse hooks"),
    ("runtime.toml", "[agent]", '[[hooks.Stop]]\nhooks = [{ command = "exit 2" }]\n[agent]', "Stop hooks"),
    (".mcp.json", "", '{"mcpServers": {"db": {"command": "false"}}}', "step 1, MCP servers"),
    ("guard.sh", "", None, "PreToolUse hooks"),
    ("guard.sh", "exit 0", "exit 2", "guard.sh, with the hash"),
]


@pytest.mark.parametrize("fixture", [False, True])
@pytest.mark.parametrize(("file", "old", "new", "said"), EDITS)
def test_an_edit_of_the_project_fails_the_suite(clone, fixture, file, old, new, said):
    edit(clone / file, old, new)
    assert said in check(clone, fixture)


@pytest.mark.parametrize("fixture", [False, True])
def test_another_machine_and_edits_that_the_run_never_met_fail_nothing(clone, fixture):
    assert check(clone, fixture) == ""
    edit(clone / ".agents/agents/unused.md", "Wait", "Sleep")
    edit(clone / "runtime.toml", '"rm *"', '"rm *", "dd *"')
    put(clone, {"CLAUDE.local.md": "Call me Bob.", "notes.txt": "New."})
    put(clone, {".claude/settings.local.json": '{"permissions": {"deny": ["Bash(echo:*)"]}}'})
    assert check(clone, fixture) == ""


def test_what_one_machine_accepts_holds_on_another(clone, tmp_path):
    edit(clone / "AGENTS.md", "tabs", "spaces")
    assert check(clone, False, accept=True) == ""
    assert check(clone.rename(tmp_path / "elsewhere"), True) == ""


def test_recording_again_takes_todays_instructions_and_skills(workspace, tmp_path):
    files = {name: text for name, text in PROJECT.items() if name.endswith(("AGENTS.md", "SKILL.md"))}
    put(workspace, files | {"runtime.toml": '[policy]\ndeny = ["rm *"]', "tests/conftest.py": ""})
    replies = scripted(call("skill", name="release"), sh("rm a"), "Done.", environment={"cwd": str(workspace)})
    runtime("export", Agent(replies).run("Go.").id, "--format", "log", "-o", workspace / "tests/a.run.jsonl")
    clone = workspace.rename(tmp_path / "clone")
    edit(clone / "AGENTS.md", "tabs", "spaces")
    edit(clone / ".claude/skills/release/SKILL.md", "Tag", "Push")
    assert check(clone, False, record=True) == "" and check(clone, False) == ""
    assert all(text in (clone / "tests/a.run.jsonl").read_text() for text in ("Use spaces.", "Push it."))
    edit(clone / "runtime.toml", "rm", "dd")
    assert "verdict of rm a" in check(clone, False)


@pytest.mark.slow
@pytest.mark.parametrize("fixture", [False, True])
def test_a_bundle_notices_edits_of_its_project_and_passes_away_from_it(clone, fixture, tmp_path):
    bundle, today = clone / "tests/a.run.zip", agent(clone) if fixture else None
    assert RecordedRun(bundle, clone, clone, today, "live", None).check() == ""
    edit(clone / "AGENTS.md", "tabs", "spaces")
    assert "+Use spaces." in RecordedRun(bundle, clone, clone, today, "recorded", None).check()
    (away := tmp_path / "away").mkdir()
    assert RecordedRun(bundle.rename(away / bundle.name), away, away, None, "live", None).check() == ""
