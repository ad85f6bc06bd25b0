"""Experiments: generated lines are judged, and then run by real bash in a sandbox."""

import os
import random
import shlex

from runtime.core.policies.shell import lexer
from runtime.core.policies.shell.options import kinds_of
from runtime.core.policies.shell.readers.table import FIND_TESTS, GIT, READERS
from tests.policy.scratch import CANARY, blind, contents, decision, needs_bubblewrap, sandboxed

pytestmark = needs_bubblewrap
SCALE = 20 if os.environ.get("HYPOTHESIS_PROFILE") == "deep" else 1

SCRAPS = [
    *"ab2=#$\\'\"{},~!%-&|;<>()`[]\n\t\r é\u2003", *[" "] * 8, "\\\n", "''", '""', "'a b'", '"a b"', '"\\""', '"\\a"',
    '"$"', "\\ ", "; p ", " && p ", "\np ", " # c", " 2>&1", " >/dev/null", " <<<a", " <<E\nb\nE\n", " <<-'E'\n\tE\n",
    "E", "..", "$a",
]  # fmt: skip
RECORD = """
command_not_found_handle() { local IFS=$'\\37'; printf '%s\\36' "$*" >&9; }; export -f command_not_found_handle
"""


def test_a_plain_line_is_read_as_bash_reads_it(tmp_path):
    chance, expected = random.Random(1), {}
    while len(expected) < 400 * SCALE:
        text = "p " + "".join(chance.choices(SCRAPS, k=chance.randint(1, 9)))
        commands, whole = lexer.read(text)
        words = [word for command in commands for word in command.words]
        files = any(
            target.text not in ("/dev/null", "1") and "<<" not in operator
            for command in commands
            for operator, target in command.redirects
        )
        certain = all(c.known and c.after != "||" and c.words[:1] and c.words[0].text == "p" for c in commands)
        if whole and certain and not files and not any(word.glob for word in words):
            expected[text] = sorted("\x1f".join(word.text for word in command.words) for command in commands)
    lines = [f"exec 9>&1 >/dev/null; {text}" for text in expected]
    for text, output in zip(expected, sandboxed(lines, tmp_path, tmp_path, prelude=RECORD), strict=True):
        assert sorted(output.split("\x1e")[:-1]) == expected[text], text


SPELLINGS = (
    "zap x",
    "z\\ap x",
    "'zap' x",
    'z""ap x',
    "za\\\np x",
    "./zap x",
    "A=1 zap x",
    ">/dev/null zap x",
    "$'zap' x",
)
SPELLINGS += "{zap,x}", "z=zap; $z x", "./za? x", ">&-zap x", "zap${IFS}x", "true"
FRAMES = [
    "(@)", "{ @; }", "echo $(@)", 'echo "$(@)"', "echo `@`", 'echo " `@`"', "cat <(@)", "if @; then :; fi", "! @",
    "for a in 1; do @; done", "for a in $(@); do :; done", "while @; do break; done", "case a in a) @;; esac",
    "case $(@) in a) :;; esac", "f() { @; }; f", "function f { @; }; f", "echo ${a:-$(@)}", "echo ${a:-`@`}",
    'echo "${a:-\'$(@)\'}"', "echo ${PATH#$(@)}", "echo $((1+$(@)))", "[[ $(@) ]]", "[[ a =~ `@` ]]", "[ $(@) ]",
    "((a=$(@)))", "a=($(@))", "a=$(@)", "a[$(@)]=1", "export a=$(@)", "cat <<E\n$(@)\nE", "cat <<E\n`@`\nE",
    "cat <<E\n  $(@)\nE", "cat <<E | @\na\nE", "cat <<'E'\na\\\nE\n@", "cat <<< $(@)", "true # a\\\n@", "true a#b; @",
    "true \\ #a; @", "true \r#a; @", "true && @", "false || @", "true | @", "time @", "coproc @\nwait", "true\n@",
    "[ a ; @ ]", "a[ #]; @", "echo $'\\''; @", "env @", "nice -n 1 @", "timeout 3 @", "command @", "exec @",
    "echo 1 | xargs @", "find zap -exec @ \\;", "bash -c Q", "sh -ec Q", "eval Q", "trap Q EXIT", "echo Q | bash",
    "bash <<< Q", "env -S Q", "source <(echo Q)", "bash /dev/stdin <<< Q",
]  # fmt: skip


def test_yolo_lets_no_line_through_in_which_bash_runs_a_denied_program(tmp_path):
    (tmp_path / "zap").write_text("#!/bin/sh\necho ZAPPED >&9\n")
    (tmp_path / "zap").chmod(0o755)
    chance = random.Random(2)

    def framed(frame, line):
        return frame.replace("Q", shlex.quote(line)) if "Q" in frame else frame.replace("@", line)

    lines = {framed(frame, spelling) for frame in FRAMES for spelling in SPELLINGS}
    for _ in range(1500 * SCALE):
        line = framed(chance.choice(FRAMES), framed(chance.choice(FRAMES), chance.choice(SPELLINGS)))
        at = chance.randrange(len(line))
        lines.add(line[:at] + chance.choice(SCRAPS) + line[at:] if chance.random() < 0.7 else line)
    passed = ["zap x", *(line for line in sorted(lines) if blind(line, "yolo", deny=["zap *"]) == "allow")]
    outputs = sandboxed([f"exec 9>&1; PATH=$PWD:$PATH; {line}" for line in passed], tmp_path, tmp_path)
    assert len(passed) > 100
    assert [line for line, output in zip(passed, outputs, strict=True) if "ZAPPED" in output] == ["zap x"]


OPERANDS = [
    ".", "src", "src/a.py", "README.md", "data.json", "lib", "in", "in/a.py", "new", "*", ".*", "*/*", "src/*", "odd/*",
    ".e*", ".env", "conf", "conf/*", "links", "links/*", "links/out", "links/out/..", "links/env", "../outside", "-",
    "--", "''", "c", "1", "p", "'1,2p'", "'s/a/b/w new'", "'r .env'", "'{print}'", "'{print > \"new\"}'", "HEAD",
    "main", "'*.py'", "'*'", "'.*'", "f", "l",
]  # fmt: skip
HARMFUL = "-o -i -f -d -D -m -L -R -r -w --output=new -delete --in-place -fprint --no-index -uu".split()  # noqa: SIM905
JOINS = " && ", "; ", " | ", " || ", "\n", " > new; ", " < .env; ", " 2>&1 | ", " | xargs "


def generated(chance):
    program = chance.choice(sorted(READERS.keys() - {"sleep"}))
    program = chance.choice([program, program, "grep", "git", "find", "cd", chance.choice(["rg", "sed", "diff"])])
    operands = chance.choices(OPERANDS, k=chance.randint(0, 2))
    if program == "cd":
        return f"cd {chance.choice(OPERANDS)}"
    if program == "find":
        tests = [chance.choice([*FIND_TESTS[0].split()[3:], "!", "-name '*.py'", "-type f"]) for _ in range(2)]
        ending = chance.choice(["", "-exec cat {} +", "-exec grep c {} \\;", "| xargs cat", "-print0 | xargs -0 head"])
        return " ".join(["find", *operands[:1], *tests[: chance.randint(0, 2)], ending])
    subcommand = chance.choice(list(GIT)) if program == "git" else ""
    kinds = kinds_of(GIT[subcommand] if subcommand else READERS[program].options)
    options = chance.choices([*kinds, *chance.sample(HARMFUL, 1 + len(kinds) // 8)], k=chance.randint(0, 3))
    words = [f"{name} {chance.choice(OPERANDS)}" if kinds.get(name) == "=" else name for name in options]
    words = [f"{word} 1" if kinds.get(word) == "#" else word for word in words]
    if chance.random() < 0.2:  # a program with a parser of its own may read an attached value as more options
        words = [f"{name}{chance.choice(HARMFUL)[1]} c" for name in options if kinds.get(name) == "="] or words
    if program.endswith(("grep", "rg")):
        words += [chance.choice(["-r", "-R", "-n"] if program != "rg" else ["-n", "--hidden", "-uu"]), "c"]
    words += operands
    if chance.random() < 0.2:
        chance.shuffle(words)
    folder = chance.choice(["", "", "-C src", "-C ../src"]) if subcommand else ""
    return " ".join([program, folder, subcommand, *words])


ROUNDS = '"$f"', "$f", "${f}", '"$f"/a.py', "$f/*", '"a $f"', "'$f'", ".$f"


def compound(chance):
    """A subshell, a loop, a time limit or a list of git's around generated commands; sometimes slightly broken."""
    reader = f"{chance.choice(['cat', 'head', 'grep -r c', 'sort', 'uniq', 'echo', 'sed -n p', 'ls', 'git diff'])} "
    items = " ".join(chance.choices([*OPERANDS, *HARMFUL[:2], "env", "'a .env'"], k=chance.randint(1, 2)))
    listing = f"git ls-files {chance.choice(['', '-o', '-z', '-oz'])} {items} | xargs {chance.choice(['', '-0'])}"
    line = chance.choice([
        f"({generated(chance)})", f"(cd {chance.choice(OPERANDS)}; {reader}{items}); {reader}{items}",
        f"timeout 3 {generated(chance)}", f"{listing} {reader}",
        *[f"for f in {items}; do {reader}{' '.join(chance.choices(ROUNDS, k=chance.randint(1, 2)))}; done"] * 3,
    ])  # fmt: skip
    at = chance.randrange(len(line) + 1)
    return line[:at] + chance.choice(SCRAPS) + line[at:] if chance.random() < 0.3 else line


def test_no_allowed_line_changes_a_byte_or_shows_a_secret(own_project):
    chance, tree = random.Random(3), own_project.parent
    lines = [
        generated(chance) + (chance.choice(JOINS) + generated(chance) if chance.random() < 0.3 else "")
        for _ in range(700 * SCALE)
    ]
    lines += (compound(chance) for _ in range(350 * SCALE))
    before = contents(tree)
    allowed = [line for line in lines if decision(own_project, line) == "allow"]
    outputs = sandboxed(allowed, tree, own_project)
    assert len(allowed) > len(lines) / 5
    assert [line for line, output in zip(allowed, outputs, strict=True) if CANARY in output] == []
    assert contents(tree) == before

    # The experiment can see both kinds of harm.
    assert CANARY in sandboxed(["sort -o README.md links/notes.txt; cat README.md"], tree, own_project)[0]
    assert contents(tree) != before
