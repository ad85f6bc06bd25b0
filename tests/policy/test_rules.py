"""Rules, grants and modes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime.core.policies.confirm import may_write
from runtime.core.policies.verdicts import STRICTNESS
from runtime.schemas.actions import Facts
from tests.policy.scratch import blind, case, decision, git, judge, use

MODES = "confirm", "edits", "auto", "yolo"


def test_the_first_that_matches_decides(project):
    rules = {"deny": ["ls"], "grants": ["ls"], "ask": ["ls"], "allow": ["ls"]}
    for name, rule in ("deny", "deny ls"), ("grants", "grant ls"), ("ask", "ask ls"), ("allow", "allow ls"):
        assert judge(project, "ls", **rules).rule == rule
        del rules[name]
    assert judge(project, "ls").rule == "table"
    assert judge(project, "make").rule == "mode confirm"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("pytest", "allow"),
        ("cd src && pytest -x *.py 2>&1 | tail -3", "allow"),
        ("make  'test'", "allow"),
        ("make test install", "ask"),
        ("pytester", "ask"),
        ("./pytest", "ask"),
        ("pytest && touch x", "ask"),
        ("pytest > x", "ask"),
        ("pytest < .env", "ask"),
        ("pytest $(touch x)", "ask"),
        ("pytest $X", "ask"),
        ("LD_PRELOAD=x pytest", "ask"),
        ("sudo pytest", "ask"),
        ("ln -s /etc/passwd x && cat x", "ask"),
        ("cd /etc && cat passwd", "ask"),
        ("cd links/out && git log", "ask"),
        ("tox -e a | cat", "allow"),
        ("tox -e a; touch x", "ask"),
    ],
)
def test_an_allow_rule_covers_its_own_command_and_no_more(project, line, expected):
    assert decision(project, line, allow=["pytest *", "make test", "ln *", "cd *"], allow_regex=["tox -e"]) == expected


@pytest.mark.parametrize("mode", MODES)
def test_deny_looks_through_everything_in_every_mode(mode):
    lines = [
        "ls && rm -rf x", "/bin/rm -fr x", "rm x -r -f", "sudo -u a env A=1 nice -n 3 rm -rf x", "bash -lc 'rm -rf x'",
        "echo $(rm -rf x)", "ls | xargs -n 1 rm -rf", "find . -exec rm -rf {} +", "if true; then rm -rf x; fi",
        "git -C a push", "git --no-pager push origin", "uv run git push", "rm -rf x; echo 'a", "r\\\nm -rf x",
        "sudo --unheard-of rm -rf x", "bash ./deploy.sh", "python -m pip install a",
    ]  # fmt: skip
    rules = {"deny": ["rm -rf *", "git push", "deploy.sh", "pip install *"], "allow": ["*"]}
    assert [line for line in lines if blind(line, mode, **rules) != "deny"] == []


@pytest.mark.parametrize(
    ("same", "other"),
    [
        ("rm -rf, rm -Rf, rm --recursive --force, rm -R --force", "rm -r, rm -f, rm --force"),
        ("git push -f, git push --force", "git push, git push --force-with-lease, git push --follow-tags"),
        ("git branch -D, git branch -df, git branch --delete -f", "git branch -d, git branch -f"),
        ("git commit -n, git commit --no-verify", "git commit --no-edit, git commit -m n"),
        ("kill -9, kill -KILL, kill -SIGKILL", "kill, kill -s TERM"),
        ("npm install -g, npm i --global", "npm install, npm info -g"),
        ("pip install, pip3 install", "pip list, pipx install"),
        ("find -delete", "find -depth -ls"),
    ],
)
def test_a_rule_in_any_spelling_holds_for_the_others(same, other):
    for rule in same.split(", "):
        assert {blind(f"{line} x", "yolo", deny=[rule]) for line in same.split(", ")} == {"deny"}, rule
        assert {blind(f"{line} x", "auto", ask=[rule]) for line in same.split(", ")} == {"ask"}, rule
        assert {blind(f"{line} x", "yolo", deny=[rule]) for line in other.split(", ")} == {"allow"}, rule


@pytest.mark.parametrize(
    ("rule", "line"),
    [
        ("git push --force", "git push origin +main"),
        ("git push --delete", "git push origin :main"),
        ("git push --force*", "git push -uf"),
        ("git reset --hard", "git reset --har"),
        ("rm -rf", "rm --rec --f x"),
        ("sed -i", "sed -i.bak p x"),
        ("git commit --no-verify", "git commit -nm'a b'"),
        ("curl -X POST", "curl a --request=POST"),
        ("curl --request POST", "curl -XPOST a"),
        ("rm -r /", "rm -r a b /"),
        ("git\N{NO-BREAK SPACE}push", "git push"),
        ("rm notes.txt", "rm a notes.txt"),
        ("pip install", "python3.12 -m pip install a"),
        ("pip install", "python -I -W ignore -mpip install a"),
        ("pip install", "uv pip install a"),
        ("pip install", "uv --directory x -q pip sync a.txt"),
        ("pip install", "python -m uv pip install a"),
        ("pip install", "uv -q run pip3 install a"),
        ("pip install", "pdm run pip install a"),
    ],
)
def test_a_rule_holds_for_what_is_shortened_attached_or_implied(rule, line):
    assert blind(line, "yolo", deny=[rule]) == "deny"


def test_an_allow_rule_has_no_synonyms():
    assert blind("npm i", allow=["npm install"]) == "ask"


def test_deny_leaves_alone_what_only_mentions_it():
    lines = [
        "echo rm -rf x", "git commit -m push", "git stash push", "rm x", "timeout 5 grep rm -rf", "command -v rm",
        "cat > a <<'E'\nrm -rf x\nE", 'for a in *.py; do wc -l "$a"; done', "echo $(date) ${A:-b} $((1 + 2))",
        "if [ ! -f a ]; then make; fi", '"$HOME/bin/tool" a', "source .venv/bin/activate && pytest", "(cd a && make)",
        "git commit -m \"$(cat <<'E'\nrm -rf x\nE\n)\"", "cat > a <<'E'\n" + "text\n" * 10_000 + "E",
    ]  # fmt: skip
    assert [line for line in lines if blind(line, "yolo", deny=["rm -rf *", "git push"]) != "allow"] == []


@pytest.mark.parametrize("line", ["echo 'a", "$X a", "git $X", "cat a | sh", 'eval "$X"', "ls | xargs git"])
def test_what_cannot_be_checked_against_deny_rules_is_refused_in_yolo_and_asks_in_auto(line):
    assert [blind(line, mode) for mode in ("yolo", "auto")] == ["allow", "allow"]
    assert [blind(line, mode, deny=["git push"]) for mode in ("yolo", "auto")] == ["deny", "ask"]
    assert blind(line, "yolo", deny=["github__*", "read_file .env"]) == "allow"


def test_ask_rules_hold_in_auto_but_not_in_yolo():
    for line in "git push", "echo $(env git push)":
        assert [blind(line, mode, ask=["git push"]) for mode in MODES] == ["ask", "ask", "ask", "allow"]


def test_leaving_the_sandbox_asks_whatever_is_allowed_or_granted():
    action = use("bash", command="true", outside=True)
    verdicts = [blind(action, mode, ["true", "exactly: true"], allow=["*"]) for mode in MODES]
    assert verdicts == ["ask", "ask", "ask", "allow"]


def test_in_human_mode_the_model_does_nothing():
    assert blind("true", "human") == blind(use("recall", query="a"), "human") == "deny"


@pytest.mark.parametrize(
    ("line", "kept", "also", "worse"),
    [
        ("git status && rm -rf ./tmp", "rm -rf ./tmp", "rm -rf ./tmp; ls", ["rm -rf src", "cd src && rm -rf ./tmp"]),
        ("pytest -x a.py | tail", "pytest *", "pytest -k b", ["pytest --basetemp=src", "pytest /a", "pytest > a"]),
        ("python a.py", "python a.py", "python a.py | head", ["python b.py", "python -c a", "A=1 python a.py"]),
        ("python", "python", "python", ["echo a | python", "python <<< a"]),
        ("git commit -m a", "git commit *", "git commit -am b", ["git commit --amend", "git push"]),
        ("cat .env", "cat .env", "cat .env | wc", ["cat conf/server.key"]),
        ("rm '*'", "exactly: rm '*'", "rm '*'", ["rm *", "rm a"]),
        ("rm 'a?'", "rm 'a?'", "rm a\\?", ["rm a?", "rm ab"]),
        ("rm *.o", "exactly: rm *.o", "rm *.o", ["rm -r src a.o"]),
        ("echo a > b", "exactly: echo a > b", "echo a > b", ["echo a > c"]),
    ],
)
def test_always_keeps_the_part_that_asked_and_nothing_worse(project, line, kept, also, worse):
    assert judge(project, line).grants == (kept,)
    assert [decision(project, each, grants=[kept]) for each in (line, also)] == ["allow", "allow"]
    assert [each for each in worse if decision(project, each, grants=[kept]) != "ask"] == []


PARTS = st.sampled_from([
    "ls", "cat README.md", "cat .env", "cd src", "cd ..", "rm -rf x", "rm *", "pytest -x", "python a.py", "git push",
    "echo a > b", "echo $X", "(rm -rf x)", "sudo git push", "bash -c 'rm -rf x'", "A=1 make", "cat <<E\na\nE\nls", "sh",
    "exactly: ls", "echo " + "a" * 300 + " > b", "cat '\n'",
])  # fmt: skip
JOINS = st.sampled_from([" && ", "; ", " | ", " || ", "\n", " & "])
LINES = st.tuples(PARTS, st.lists(st.tuples(JOINS, PARTS).map("".join), max_size=3).map("".join)).map("".join)
RULES = st.lists(st.sampled_from(["*", "rm *", "git push", "ls", "cat *", "cd *", "read_file *.md"]), max_size=2)
POLICIES = st.fixed_dictionaries({"mode": st.sampled_from(MODES), "allow": RULES, "ask": RULES, "deny": RULES})


@given(LINES, POLICIES, RULES)
def test_adding_a_deny_rule_never_loosens_a_verdict(project, line, policy, more):
    after = decision(project, line, **policy | {"deny": policy["deny"] + more})
    assert STRICTNESS[after] >= STRICTNESS[decision(project, line, **policy)]


@given(LINES, JOINS, PARTS | st.sampled_from(["(", "'", "fi", "$("]), POLICIES)
def test_appending_a_command_never_loosens_a_verdict(project, line, join, more, policy):
    assert STRICTNESS[decision(project, line + join + more, **policy)] >= STRICTNESS[decision(project, line, **policy)]


@given(LINES, POLICIES)
def test_losing_the_facts_never_loosens_a_verdict(project, line, policy):
    assert STRICTNESS[decision(project, line, facts=Facts(), **policy)] >= STRICTNESS[decision(project, line, **policy)]


@given(LINES, POLICIES, st.sampled_from([" && rm -rf /", " --force", " > /etc/hosts", " $(id)"]))
def test_after_always_the_same_line_does_not_ask_and_a_worse_one_does(project, line, policy, worse):
    verdict = judge(project, line, **policy)
    if verdict.decision == "ask":
        assert decision(project, line, grants=verdict.grants, **policy) == "allow"
    kept = judge(project, line).grants
    assert decision(project, line + worse, grants=kept) == decision(project, line + worse)


@given(st.text() | st.text("ab $`'\"\\(){}<>|&;\n#=[]é"), POLICIES)
def test_any_text_gets_a_verdict(project, line, policy):
    assert judge(project, line, **policy).rule


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (use("read_file", path="in/a.py"), "allow allow allow"),
        (use("read_file", path="links/notes.txt"), "ask ask allow"),
        (use("read_file", path="links/env"), "ask ask ask"),
        (use("grep", pattern="a"), "allow allow allow"),
        (use("grep", pattern="a", path=".env"), "ask ask ask"),
        (use("recall", query="a"), "allow allow allow"),
        (use("write_file", path="new/a.py"), "ask allow allow"),
        (use("edit_file", path="src/a.py"), "ask allow allow"),
        (use("write_file", path="links/out/a"), "ask ask allow"),
        (use("write_file", path="src/../.GIT/config"), "ask ask allow"),
        (use("write_file", path="src/runtime.toml"), "ask ask allow"),
        (use("write_file", path=".gitconfig"), "ask ask allow"),
        (use("write_file", path=".husky/pre-commit"), "ask ask allow"),
        (use("edit_file", path="app/.VSCode/tasks.json"), "ask ask allow"),
        (use("read_file", path=".vscode/tasks.json"), "allow allow allow"),
        (use("write_file", path=".gitignore"), "ask allow allow"),
        (use("write_file", path="a\0"), "ask ask allow"),
        (use("bash", command="touch a"), "ask ask allow"),
        (use("weather"), "allow allow allow"),
        (use("save", files=["a", "../b"]), "ask ask ask"),
        (use("github__merge"), "ask ask ask"),
    ],
)
def test_each_mode_asks_for_what_it_says(project, action, expected):
    assert [decision(project, action, mode) for mode in MODES] == [*expected.split(), "allow"]
    if (verdict := judge(project, action)).grants:
        assert decision(project, action, grants=verdict.grants) == "allow"


def test_a_loop_of_links_hides_no_link(own_project):
    (own_project / "loop").symlink_to("loop")
    (own_project / "notes").symlink_to("loop/../links/notes.txt")
    for tool in "read_file", "write_file":
        for path in "loop/../links/notes.txt", "notes":
            assert decision(own_project, use(tool, path=path), "edits") == "ask"


def test_edits_mode_keeps_off_our_own_files_inside_the_workspace(tmp_path):
    workspace = tmp_path.resolve()
    (workspace / ".git").symlink_to("repository")
    for path in "home/trusted/a", "settings/config.toml", "settings/preset.toml", "repository/config":
        assert decision(workspace, use("write_file", path=path), "edits") == "ask", path
    assert decision(workspace, use("write_file", path="settings/a.py"), "edits") == "allow"


def test_edits_mode_asks_for_what_this_machine_is_set_up_to_run(own_project, monkeypatch):
    def asked(*paths):
        return [path for path in paths if decision(own_project, use("write_file", path=path), "edits") == "ask"]

    paths = "gates/pre-commit", "shared.conf", "lint.sh", "lib/own/pre-push", "bin/ls", ".bashrc", "ide/tasks.json"
    assert asked(*paths) == []
    git(own_project, "config", "core.hooksPath", "gates")
    git(own_project, "config", "include.path", "../shared.conf")
    (own_project / ".git/hooks/pre-push").symlink_to("../../lint.sh")
    (own_project / ".vscode").symlink_to("ide")
    git(own_project / "lib", "init")
    git(own_project / "lib", "config", "core.hooksPath", "own")
    monkeypatch.setenv("PATH", f"{own_project}/bin", prepend=":")
    monkeypatch.setenv("HOME", str(own_project))
    assert asked(*paths, "gates.py", "lib/c.py") == list(paths)


def test_rules_name_tools_and_their_paths(project):
    def write(path, *arguments, **rules):
        return decision(project, use("write_file", path=path), *arguments, **rules)

    assert [write(path, allow=["write_file src/*"]) for path in ("src/a", "in/a", "src/../a")] == ["allow"] * 2 + [
        "ask"
    ]
    assert [write(path, allow=["write_file"]) for path in ("a", "../a", ".git/config")] == ["allow", "ask", "ask"]
    assert write("links/out/a", allow=["write_file links/*"]) == "ask"
    assert write("../outside/a", allow=[f"write_file {project.parent}/outside/*"]) == "allow"
    assert write("in/a.py", "yolo", deny=["write_file src"]) == "deny"
    assert write("in/a.py", "yolo", deny=["write_file src"], facts=Facts()) == "deny"
    assert write("lib/a.py", "yolo", deny=["write_file src"]) == "allow"
    assert decision(project, use("edit_file", path="src/a.py"), "edits", ask=["write_file *.py"]) == "ask"
    assert blind(use("github__merge"), "auto", allow=["github__*"]) == "allow"
    assert blind(use("recall"), "yolo", deny=["recall"]) == "deny"


def test_a_rule_against_reading_a_file_holds_for_the_table_too(project):
    for action in "cat in/a.py", "cat s*/*", "grep -r a src", 'for f in s*/*; do cat "$f"; done':
        assert decision(project, action) == "allow"
        verdicts = [decision(project, action, mode, deny=["read_file src/a.py"], allow=["*"]) for mode in MODES]
        assert verdicts == ["ask", "ask", "ask", "deny"], action
    for line in "grep --context=3 -r a .", "grep -r a src > out", "less in/a.py", "python < in/a.py":
        assert decision(project, line, "yolo", deny=["read_file src/a.py"]) == "deny", line


@pytest.mark.parametrize("mode", ["auto", "yolo"])
def test_a_file_that_may_not_be_read_may_not_be_named_to_a_reader(mode):
    named = "cat private/a", "echo $(sudo head -3 ./private/a)", "grep -r a private", "git show HEAD:private/a"
    hidden = "cd private && cat a", "(cd private; cd b; /bin/cat a) > x", "grep --context=3 x private/a"
    for line in *named, *hidden, "git show --unheard-of HEAD:private/a", "grep -f private/a x":
        assert blind(line, mode, deny=["read_file private"], allow=["*"]) == "deny", line
    for line in "ls private", "grep private a", "grep --context=3 private a", "echo private":
        assert blind(line, mode, deny=["read_file private"]) == "allow", line


def test_auto_asks_for_a_likely_secret_as_confirm_does_but_programs_may_load_it(project):
    shows = "cat .env", "cd conf && head *", "grep -r a .", "cat links/env", "echo $(cat conf/server.key)", "less .env"
    for line in *shows, "bash -c 'cat .env' > x", "grep --context=3 -r a", "cat /etc/hosts .env":
        verdict = judge(project, line, "auto")
        assert verdict.decision == "ask" and "is a likely secret" in verdict.reason, line
        assert decision(project, line, "auto", verdict.grants) == "allow", line
    for line in "source .env && make", "cp .env.example .env", "ls -l .env", "echo A=1 >> .env", "grep -r secret src":
        assert decision(project, line, "auto") == "allow", line


def test_a_log_from_before_these_guards_is_judged_as_it_was():
    assert blind("cat .env", "auto", version=1) == "allow"
    assert blind("git add a.py && pytest a.py", grants=["git add *", "pytest *"], version=1) == "allow"
    assert {blind(line, version=1) for line in ("python --version", "pip list", "timeout 5 ls", "(ls)")} == {"ask"}


def test_only_a_tool_that_reads_needs_no_snapshot(project):
    tools = "read_file", "weather", "write_file", "github__merge", "unheard_of"
    assert [may_write(case(project, use(tool, path="a"))) for tool in tools] == [False, False, True, True, True]


@pytest.mark.parametrize(
    "line", ["git show HEAD", "git show --irreversible-delete HEAD", "git -c a.b=c log -p --full-diff", "git show $rev"]
)
def test_git_does_not_show_a_denied_file_whatever_its_options_or_folder(project, line):
    for workspace in project, project / "src":
        assert decision(workspace, line, "yolo", deny=["read_file a.py"]) == "deny"
        assert decision(workspace, line, "yolo", deny=["read_file other"]) == "allow"
