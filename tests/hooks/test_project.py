"""Hooks from files, through the command line: trust, bad settings, and a formatter's writes."""

import json
import shutil
from pathlib import Path

import pytest

from runtime.adapters.environments.sandbox.bubblewrap import problem
from runtime.adapters.hooks.scripts import fingerprints, runs_code
from tests.hooks.conftest import call, hook
from tests.in_process import cli  # noqa: F401
from tests.program import script
from tests.terminal.conftest import terminal  # noqa: F401


@pytest.fixture
def start(cli, tmp_path):  # noqa: F811
    def run(*replies, more=(), **options):
        outputs = json.dumps([*replies, *[{"text": "Done."}] * 2])
        model = "-c", "model.model_class=deterministic", "-c", f"model.outputs={outputs}"
        return cli("start", "-t", "Go.", "--mode", "yolo", *model, *more, **options)

    run.cli = cli
    return run


def claude(workspace, name="settings.json", **hooks):
    (workspace / ".claude").mkdir(exist_ok=True)
    (workspace / ".claude" / name).write_text(json.dumps({"model": "opus", "hooks": hooks}))


@pytest.mark.parametrize("timeout", [None, "30", 30])
def test_a_guard_holds_however_its_timeout_was_typed(start, workspace, timeout):
    claude(workspace, PreToolUse=[{"hooks": [{"type": "command", "command": "exit 2", "timeout": timeout}]}])
    start.cli("trust", "--yes")
    start({"command": "touch made"})
    assert start.cli.events("action.judged") and not (workspace / "made").exists()


def test_a_projects_hooks_need_trust_add_up_and_go_with_it(start, workspace, tmp_path):
    seen = tmp_path / "seen"
    (tmp_path / "settings").mkdir()
    own = f'[[hooks.Stop]]\nhooks = [{{ type = "command", command = "echo user >> {seen}" }}]\n'
    (tmp_path / "settings" / "config.toml").write_text(own)
    claude(workspace, Stop=[hook(f"echo shared >> {seen}")])
    claude(workspace, "settings.local.json", Stop=[hook(f"echo local >> {seen}")])

    def ran():
        words = sorted(seen.read_text().split())
        seen.unlink()
        return words

    assert "runtime trust" in start().stderr and ran() == ["user"]
    start.cli("trust")
    start()
    assert ran() == ["local", "shared", "user"]
    listed = start(more=["--lines"], input="/status\n").stdout
    assert (listed.count("(the project's)"), listed.count("(yours)"), len(ran())) == (2, 1, 3)
    start.cli("trust", "--revoke")
    assert "no longer trusted" in start.cli("resume", "last", "-t", "More.").stderr and ran() == ["user"]


def test_a_script_that_changed_since_it_was_trusted_is_not_run(start, workspace):
    (workspace / "check.sh").write_text("touch old\n")
    claude(workspace, Stop=[hook('bash "$CLAUDE_PROJECT_DIR"/check.sh')])
    assert "as they are now: check.sh" in start.cli("trust").stdout
    assert "check.sh has changed" in start({"command": "echo 'touch new' > check.sh"}).stderr
    assert "check.sh has changed" in start().stderr and not (workspace / "new").exists()
    start.cli("trust")
    start()
    assert (workspace / "new").exists()


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        ("uv run --quiet .claude/hooks/a.py --log logs/b.py >> logs/c", [".claude/hooks/a.py"]),
        ('cd "${CLAUDE_PROJECT_DIR}" && A=1 ./a; /usr/bin/python3 b.py | cat docs/TODO.md', ["a", "b.py"]),
        ('"$(git rev-parse --show-toplevel)/a.sh"\nnode b.mjs', ["a.sh", "b.mjs"]),
        ("ruff format src/a.py; ../a.sh 'open", []),
    ],
)
def test_the_scripts_of_a_command_are_those_that_it_runs(workspace, command, scripts):
    assert list(fingerprints(command, str(workspace))) == scripts


def test_a_projects_hook_runs_at_its_root_with_its_arguments_as_they_are(start, workspace):
    (workspace / ".git").mkdir(), (workspace / "sub").mkdir()
    (workspace / "say.sh").write_text('printf "%s|" "$@" > said\n')
    claude(workspace, Stop=[hook("sh", args=["${CLAUDE_PROJECT_DIR}/say.sh", "$HOME; a", ""])])
    assert "as they are now: say.sh" in start.cli("trust").stdout
    start(cwd=workspace / "sub")
    assert (workspace / "said").read_text() == "$HOME; a||"


def test_what_cannot_run_here_is_named_and_the_rest_runs(start, workspace):
    odd = [{"hooks": [{"type": "prompt", "prompt": "Done?"}, {"command": 7}, None]}, hook("true", "("), 3]
    claude(workspace, Stop=[*odd, hook("touch ran", statusMessage="Checking")], TeammateIdle=[hook("true")])
    start.cli("trust")
    said = start().stderr
    assert all(part in said for part in ("'prompt'", "TeammateIdle", "no regex")) and (workspace / "ran").exists()


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ('hooks.stop=[{"hooks": [{"command": "true"}]}]', "no such event"),
        ('hooks.Stop=[{"command": "true"}]', "unknown field `command`"),
        ('hooks.Stop=[{"hooks": [{"command": " "}]}]', "hooks.Stop"),
        ("hooks.Stop=true", "Expected `array`"),
    ],
)
def test_a_mistake_in_the_users_own_hooks_is_an_error(start, setting, said):
    assert said in start(more=("-c", setting), code=2).stderr


def test_a_formatters_writes_are_the_runs_and_the_model_knows_of_them(start, workspace):
    (workspace / "a.txt").write_text("one\n")
    claude(
        workspace,
        PostToolUse=[hook("tr a-z A-Z < a.txt > b; mv b a.txt; echo 1 >> count", "Edit|Write")],
        Stop=[hook("echo done > report")],
    )
    start.cli("trust")
    start(call("edit_file", path="a.txt", old="one", new="two"), call("write_file", path="a.txt", content="three\n"))
    assert (workspace / "a.txt").read_text() == "THREE\n"
    assert "+TWO" in start.cli("export", "last", "--format", "markdown").stdout
    diff = start.cli("diff", "last").stdout
    assert all(line in diff for line in ("+THREE", "+1", "+done"))
    start.cli("rewind", "last", "--step", "0", "-y")
    assert {path.name: path.read_text() for path in workspace.glob("[!.]*")} == {"a.txt": "one\n"}


@pytest.mark.parametrize("command", ["make -s check | cat", "sh .claude/check.sh"])
@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_in_edits_mode_a_hook_runs_no_edit_until_the_user_agrees(start, terminal, workspace, command):  # noqa: F811
    claude(workspace, PostToolUse=[hook(command, "Write")])
    (workspace / ".claude/check.sh").write_text("cd . && make -s check\n")
    start.cli("trust")
    writes = [call("write_file", path="Makefile", content=f"check:\n\ttouch {name}\n") for name in "abc"]
    assert command in start(writes[0], more=("--mode", "edits"), code=4).stderr
    assert not (workspace / "a").exists()
    window = terminal("start", "Go.", "--mode", "edits", *script(*writes[1:], "Both written."))
    window.answer("Allow this?", "p")
    window.see("Both written.")
    assert sorted(path.name for path in workspace.glob("[abc]")) == ["b", "c"]
    start(writes[0], more=("--mode", "edits"))
    assert (workspace / "a").exists()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("npm test", True),
        ("CI=1 timeout 60 .venv/bin/pytest -q", True),
        ("jq -r .tool_input.file_path | xargs -r npx prettier --write", True),
        ("python3 -c 'import json'", True),  # which looks in the project first
        ("if true; then go test ./...; fi", True),
        ('echo "export PATH=./bin:$PATH" >> "$CLAUDE_ENV_FILE"', True),
        ("jq -r .tool_input.file_path | xargs ruff format", False),
        ("echo Please make sure; gofmt -w . # not npm", False),
        ("cat docs/task.md >> make.log", False),
        ("sh .claude/outer.sh", True),
        ("sh tools/inner.sh", False),  # its fingerprint covers it
        ("python3 tools/guard.py", True),
        ("python3 .claude/guard.py", False),
        ("~\0/a.sh", False),
    ],
)
def test_which_hooks_run_the_projects_code(workspace, command, expected):
    for folder in workspace / "tools", workspace / ".claude":
        folder.mkdir()
        (folder / "guard.py").write_text("import json\n")
    (workspace / "tools/inner.sh").write_text("# npm is not needed\necho fine\n")
    (workspace / ".claude/outer.sh").write_text('bash "$CLAUDE_PROJECT_DIR/tools/inner.sh"\n')
    assert runs_code(command, str(workspace)) == expected


@pytest.mark.parametrize("mode", ["yolo", "auto"])
def test_a_session_start_hook_sets_the_variables_of_later_commands(start, workspace, mode):
    if mode == "auto" and problem("bwrap"):
        pytest.skip("needs bubblewrap")
    lines = 'set -eu; echo "export A=one" >> "$CLAUDE_ENV_FILE"', 'echo "export B=$CLAUDE_ENV_FILE" >> $CLAUDE_ENV_FILE'
    claude(workspace, SessionStart=list(map(hook, lines)))
    start.cli("trust")
    outside = [call("bash", command="echo [$A] > outside", outside=True)] if mode == "auto" else []
    start({"command": "echo $A $B $(stat -c %a $B) > seen"}, *outside, more=("--mode", mode), code=None)
    value, path, permissions = (workspace / "seen").read_text().split()
    assert (value, permissions, Path(path).exists()) == ("one", "600", False)
    if outside:
        start.cli("resume", "last", "--approve")
        assert (workspace / "outside").read_text() == "[]\n"


def test_a_blocked_message_is_not_the_title(start, workspace):
    claude(workspace, UserPromptSubmit=[hook("! grep -q Go || exit 2")])
    start.cli("trust")
    start(code=3)
    assert "Go." not in start.cli("list").stdout
    for text in "Second.", "Third.":
        start.cli("resume", "last", "-t", text)
    assert "Second." in start.cli("list").stdout
