"""What is allowed in confirm mode with no rules at all."""

import hashlib
import subprocess

import msgspec
import pytest

from runtime.core.policies.confirm import may_write
from runtime.core.policies.paths import is_secret
from tests.policy.scratch import CANARY, blind, case, decision, git, judge

READS = r"""
pwd && ls -la
cd src && cat a.py ../README.md
cat 'src/b c.py' in/a.py | head -n 5 | wc -l
cat .env.example
ls -l .env conf
wc -l src/*.py
grep -n "a\|b$" src/a.py -A 3 2>/dev/null || true
grep -rn hello src lib
grep -r hello . --include=*.py
grep -r hello --exclude=.env --exclude-dir=conf
grep -e -x README.md
rg hello
rg -g '*.py' hello
sed -n '1,5p;/^def /,/^[a-z]/{s/a/b/g;p}' src/a.py
awk 'NR>1 && NR<=3 {print $1}' README.md
jq -r .a data.json
sort -u < README.md | uniq -c
find . -name '*.py' -not -path './lib/*'
find . -path ./lib -prune -o -name '*.py' -exec grep -l hello {} \;
find lib -type f | xargs grep hello
find src -print0 | xargs -0 wc -l
diff -r src lib
tree -L 2 -aI '*.pyc' src &>/dev/null; ls
test -f README.md && printf '%s\n' yes  # a comment; rm -r src
git status --short; git diff; git log --oneline -5; git show HEAD:README.md
git -C src --no-pager blame -L 1,2 a.py
timeout 5 cat README.md
(cd src && cat a.py) | wc -l; cat README.md
for f in src/*.py lib/c.py; do echo "== $f"; head -n 1 "$f"; done | cat
for d in src lib; do ls $d/ && cat ${d}/../README.md; done
python3 --version && git --version
git config --get user.name; git config user.email
tar -tzf a.tgz
git ls-files lib README.md | xargs grep -n hello
git ls-files -z '*.py' | xargs -0 wc -l
git branch -a && git tag -l 'v*' && git stash list
""".strip().split("\n")

ASKS = r"""
rm README.md
ls; touch x
ls & touch x
ls > out
ls >& out
cat <> out
cat < /dev/tcp/example.invalid/80
echo $HOME
echo "$(ls)"
echo `ls`
cat <(ls)
cat ~/x
cat {README.md,.env}
cat $'.env'
echo {PATH}>/dev/null
printf -v PATH x
printf %n PATH
test -v 'a[$(touch x)]'
PATH=. ls
./ls
env ls
timeout 5 rm x
timeout 5 cd src && cat a.py
timeout 5 cat .env
bash -c ls
python -c 'print(1)'
(ls; touch x)
(ls) > x
(cd conf; cat *)
(cd src); cat ../README.md
((ls))
ls (ls)
for a in .env; do cat $a; done
for a in e; do cat .${a}nv; done
for a in .e*; do cat "$a"; done
for a in src/*; do cat $a; done
for a in 'README.md .env'; do cat $a; done
for a in -i; do sed $a p README.md; done
for a in $HOME; do ls "$a"; done
for a in 1; do ls $b; done
for a in ../*; do echo "$a"; done
for a in src ..; do cd $a; done
for PATH in .; do ls; done
for a in 1; do ls; done > x
python --version x
cargo --version
./python --version
python -m pip list
pip list --outdated
pip list --python ./x
git config user.name --get
git config --unset user.name
git config --get http.extraheader
git config -f .env --get user.name
tar -xf a.tar
tar -tf host:a.tar
tar -tf a.tar -I ./x
tar -tf links/notes.txt
git ls-files | xargs cat
git ls-files src | xargs cat
git ls-files -z odd links | xargs -0 cat
git ls-files -o | xargs cat
git ls-files lib | xargs rm
git ls-files -s lib | xargs cat
ls &&
ls 'a
ls --unheard-of
cat /etc/passwd
cat ../outside/notes.txt
cat /proc/self/cwd/README.md
ls ..
cat links/notes.txt
cat links/out/../outside/notes.txt
cat links/n*
cat links/env
cat .ENV
cat .e""nv
cat .e*
cat < .env
cd conf && cat *
cd links/out && ls
cd links/out/.. && ls
cd
cd -
cd nowhere; cat ../README.md
cd src || cat ../README.md
true || cd src && cat ../README.md
true | cd src && cat ../README.md
cd src & cat ../README.md
cd odd && sed -n p *
grep -r KEY .
grep -r KEY
grep -r KEY *
grep -r KEY . --include='*.key'
grep -r KEY . --exclude=x --include='*.py'
grep -R hello links
grep -f .env README.md
grep -e x .env
grep * README.md
rg --hidden -uu KEY
rg -g=.env KEY
rg --pre ./x hello
diff links lib
sort -o out README.md
sort README.md -o out
sort --out=x README.md
uniq README.md out
uniq src/*
xxd README.md out
tail -f README.md
date -s now
sed -i s/a/b/ README.md
sed -n p README.md -i
sed 'w out' README.md
sed 's/a/b/w out' README.md
sed 's/a/ls/e' README.md
sed 's/[/]/g;s/w out/p' README.md
sed -e p -e '1r .env' README.md
awk '{print > "out"}' README.md
awk 'BEGIN {system("ls")}'
awk 'BEGIN {ARGV[1]=".env"} 1' README.md
jq -n env
find . -delete
find . -fprint out
find -L links
find . -exec rm {} +
find . -type f -exec cat {} +
find . -name '*.py' -o -exec cat {} +
find . -name '.env -a -type f' -exec cat {} +; find . -name .env -a -type f -exec cat {} +
find links -exec cat {} +
find src -exec cat {}/../../.env \;
find src -exec cat .env {} +
find src | xargs cat
find lib | xargs rm
find lib | xargs grep -r x
find lib -printf '.env' | xargs cat
find lib 2>&1 | xargs cat
find lib | xargs cat < README.md
echo .env | xargs cat
git branch -D main
git branch new
git tag v1
git stash
git remote add a b
git reflog expire --all
git diff --output=out
git diff /etc/passwd README.md
git -c core.pager=x log
git -C .. status
git log --format=%GG
git grep -O x
git show HEAD:.env
git show --stat HEAD:.env
git config --list
git 'stash list' clear
cd odd && git -C ../src log ?-o*
tree -Io x out
tree -aPl x links
echo &>/dev/null touch x
echo &>/dev/null 2>&1 touch x
""".strip().split("\n")


@pytest.mark.parametrize("line", [*READS, "cat <<'E' | wc\n$(touch x)\nE", "ls \\\n  src &&\n  ls lib\n"])
def test_a_line_that_only_reads_needs_no_prompt_and_no_snapshot(project, line):
    verdict = judge(project, line)
    assert (verdict.decision, verdict.rule) == ("allow", "table"), verdict.reason
    assert not may_write(case(project, line, "yolo"))


def test_whatever_may_write_or_reach_too_far_asks(project):
    misread = "cat <<E\n`touch x`\nE", "cat .e\\\nnv", "ls \r#a; touch x", "ls # a\\\ntouch x", "cat a\0", "cat <<E\na"
    misread += ("cat <<'E'; (ls\necho '\nE\ntouch x)\n#')\nE",)
    assert [line for line in [*ASKS, *misread] if decision(project, line) != "ask"] == []


@pytest.mark.parametrize("line", ["touch x", "ls > x", "sed -i p x", "ls $(touch x)", "cd odd && sort *", "git stash"])
def test_a_line_that_may_write_is_snapshotted_even_if_a_rule_allows_it(project, line):
    assert may_write(case(project, line, allow=["*"]))


def test_missing_facts_clear_nothing():
    assert [blind(line) for line in ("cat a", "ls", "git status", "cd a", "echo *", "echo a")] == ["ask"] * 5 + [
        "allow"
    ]


def test_the_reason_names_what_was_found(project):
    assert "notes.txt is outside the workspace" in judge(project, "cat links/notes.txt").reason
    assert "conf/server.key is a likely secret" in judge(project, "grep -r a conf").reason


def test_looking_cannot_be_made_to_act(own_project):
    (own_project / "-delete").mkdir()
    for line in "grep -r a -- -delete", "diff -- -delete src", "git diff -- -delete", "ls ';touch x;'*":
        judge(own_project, line)
    assert (own_project / "README.md").exists()
    assert not (own_project / "x").exists()


@pytest.mark.parametrize("key", ["core.fsmonitor", "diff.external", "diff.a.textconv", "filter.a.clean", "gpg.program"])
def test_git_asks_where_the_repository_makes_it_run_a_program(own_project, key):
    (own_project / ".git/info/attributes").write_text("* diff=a filter=a\n")
    git(own_project, "config", key, "touch ran; false")
    assert f"the repository sets {key}" in judge(own_project, "git diff").reason
    assert not (own_project / "ran").exists()


def test_git_asks_for_a_hook_that_status_runs_and_for_a_submodule_s_settings(own_project):
    git(own_project / "lib", "init")
    git(own_project / "lib", "commit", "--allow-empty", "-m", "first")
    git(own_project, "rm", "-r", "--cached", "lib")
    git(own_project, "add", "lib")
    assert decision(own_project, "git status") == "allow"
    git(own_project / "lib", "config", "core.fsmonitor", "touch ran")
    assert decision(own_project, "git status") == "ask"
    git(own_project / "lib", "config", "core.fsmonitor", "false")
    assert decision(own_project, "git status") == "allow"
    (own_project / ".git/hooks").mkdir(exist_ok=True)
    (own_project / ".git/hooks/post-index-change").touch()
    assert decision(own_project, "git status") == "ask"


def test_git_asks_only_when_it_would_show_a_tracked_secret(own_project):
    git(own_project, "add", "-f", ".env")
    git(own_project, "commit", "-m", "second")
    quiet = "git diff", "git diff HEAD", "git log --stat", "git show HEAD~1 -- src", "git grep a src"
    for line in *quiet, "cd src && git grep a", "git log -p main -- src", "git show main:README.md":
        assert decision(own_project, line) == "allow", line
    (own_project / ".env").write_text("changed")
    blob = hashlib.sha1(f"blob {len(CANARY)}\0{CANARY}".encode()).hexdigest()
    top = "diff", "show", "log -p", "diff HEAD~1", "diff ../README.md '../.e?v'", "grep a -- '../*'", "diff -- '../.e*'"
    named = f"show {blob} -- src", f"diff {blob} README.md", f"grep a {blob} src", "show 'HEAD^{/s|:}'", "grep a"
    lines = [*(f"git {words}" for words in top[:4] + named), *(f"git -C src {words}" for words in top)]
    assert [line for line in lines if decision(own_project, line) != "ask"] == []


def test_git_asks_when_it_would_show_a_secret_that_is_only_in_its_history(own_project):
    for change in ("add", "-f", ".env"), ("rm", "-q", ".env"), ("add", "README.md"):
        git(own_project, *change)
        git(own_project, "commit", "-m", change[0])
    git(own_project, "tag", "-m", "a note", "gone", "HEAD~1")
    showing = "log -p", "log -2 -p --graph --oneline", "log -p -n 1 --skip 1", "log -1 -p --grep rm", "log -p -S canary"
    showing += (
        "show HEAD~1",
        "show gone --stat -p",
        "diff HEAD~2",
        "diff HEAD~2 HEAD -- .",
        "-C src log -p",
        "log -p --grep=",
        "grep . HEAD~2",
        "grep -e . HEAD~2 -- .",
        "grep . HEAD~2 -- .",
    )
    quiet = "log -p -1", "log -p -- src", "log --stat", "show", "diff HEAD~1", "diff HEAD~3", "show absent"
    quiet += "grep .", "grep . HEAD", "grep . src", "grep . HEAD~2 -- src"
    for words in *showing, *quiet:
        shown = subprocess.run(["git", *words.split()], cwd=own_project, capture_output=True, text=True).stdout
        assert (CANARY in shown) == (words in showing) == (decision(own_project, f"git {words}") == "ask"), words


def test_in_part_of_a_repository_git_may_list_but_not_show(project):
    assert decision(project / "src", "git status") == "allow"
    assert decision(project / "src", "git show HEAD:README.md") == "ask"


def test_a_workspace_may_have_any_name(tmp_path):
    workspace = tmp_path.resolve() / ".aws" / "моя 'работа' $(x)"
    workspace.mkdir(parents=True)
    (workspace / "é.txt").touch()
    assert decision(workspace, "grep -r a . && cat *.txt") == "allow"
    (workspace / ".env").touch()
    assert decision(workspace, "grep -r a .") == "ask"


def test_likely_secrets_are_told_from_their_look_alikes():
    secrets = ".env", "a/.env.local", "prod.env", ".ssh/config", "id_ed25519", "tls.KEY", ".netrc", "secrets.yaml"
    plain = ".env.example", "id_rsa.pub", "secrets.py", "environment.yml", "cacert.pem", ".env/lib/a.py", "keys"
    plain += ("node_modules/a/test.key",)
    assert all(map(is_secret, secrets))
    assert not any(map(is_secret, plain))


@pytest.mark.parametrize("unit", ["cat a; ", "a ", "$(", "'", "env ", "eval ", "{a,", "<<E ", "find -exec "])
def test_a_huge_line_gets_a_small_verdict(project, unit):
    judged = case(project, "cat a; " + unit * (40_000 // len(unit)) + "; rm x", deny=["git push *"])
    verdict = judge(project, judged.action, facts=judged.facts, deny=["git push *"])
    assert verdict.decision == "ask"
    assert len(msgspec.json.encode([verdict, judged.facts])) < 1000
