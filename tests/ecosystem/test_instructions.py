import os
import shutil
from pathlib import Path

import pytest

from runtime import Agent, InputError
from tests.program import call, scripted


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))


def write(path, text, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, **{"encoding": "utf-8"} | options)


def run(cwd, *outputs):
    return Agent(scripted(*outputs, "Done.", environment={"cwd": str(cwd)})).run("Task.")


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


def test_a_file_that_cannot_be_used_is_named(workspace):
    write(workspace / "AGENTS.md", "Rules.", encoding="utf-16")
    with pytest.raises(InputError, match=r"AGENTS.md is not UTF-8"):
        run(workspace)
    write(workspace / "AGENTS.md", "x" * 300_000)
    with pytest.raises(InputError, match=r"AGENTS.md is too large"):
        run(workspace)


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
    assert ["broken" in done.notices[0], "Two skills" in done.notices[1]] == [True, True]
