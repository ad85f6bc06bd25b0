import json
import os
import random
import re
import shutil
import subprocess
from codecs import BOM_UTF8
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime.adapters.environments.scripts import files
from runtime.adapters.tools.filesystem.hunks import patched
from runtime.core.patch_format import from_command, parse
from runtime.errors import ToolError
from runtime.schemas import events as ev
from runtime.view.diffs import files_of
from tests.program import call, sh

pytestmark = pytest.mark.anyio


def wrapped(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


def patch(*lines):
    return call("apply_patch", patch=wrapped(*lines))


def update(path, old="old", new="new"):
    return f"*** Update File: {path}\n@@\n-{old}\n+{new}"


def applied(content, *lines):
    (section,) = parse(wrapped("*** Update File: f", *lines))
    return patched(content, section.hunks)


def make(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(content))


def tree(folder):
    """Every file's bytes and mode, and every folder."""
    return {
        str(path.relative_to(folder)): path.is_file() and (path.read_bytes(), path.stat().st_mode)
        for path in folder.rglob("*")
    }


@pytest.mark.parametrize("header", ["numbered", "bare"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_gits_hunks_for_real_code_give_the_file_that_git_compared(tmp_path, header, newline):
    chance = random.Random(1)
    for source in chance.sample(sorted(Path(json.__file__).parents[1].glob("[a-c]*.py")), 12):
        before = source.read_text().split("\n")[:400]
        after = list(before)
        for _ in range(6):
            at = chance.choice([0, len(after) - 1, *chance.choices(range(len(after)), k=4)])
            after[at : at + chance.randrange(4)] = chance.sample(["new = 1", "", "-- é", "+", "@@", "*** x"], 2)
        make(tmp_path, {"a": "\n".join(before), "b": "\n".join(after)})
        size = "-U8" if header == "bare" else f"-U{chance.randrange(4)}"
        diff = subprocess.run(["git", "diff", "--no-index", size, "a", "b"], cwd=tmp_path, capture_output=True).stdout
        hunks = diff[diff.index(b"\n@@") + 1 : -1].decode()
        hunks = re.sub(r"(?m)^@@.*", "@@", hunks) if header == "bare" else hunks
        assert applied(newline.join(before).encode(), hunks)[0] == newline.join(after).encode(), source


@pytest.mark.parametrize(
    ("before", "hunks", "after"),
    [
        ("f\n x\ng\n x\n", "@@ g\n- x\n+ y", "f\n x\ng\n y\n"),
        ("A\n f\n  x\nB\n f\n  x\n", "@@ B\n@@  f\n-  x\n+  y", "A\n f\n  x\nB\n f\n  y\n"),
        ("def f(a):\n x\ndef g(a):\n x\n", "@@ def g\n- x\n+ y", "def f(a):\n x\ndef g(a):\n y\n"),
        ("f\n x\ng\n x\n", "@@ g\n g\n- x\n+ y", "f\n x\ng\n y\n"),
        ("A\nx\n.\ny\n", "@@ A\n-x\n+1\n@@ A\n-y\n+2", "A\n1\n.\n2\n"),
        ("x\n.\ny\n", "-x\n+1\n .\n@@\n .\n-y\n+2", "1\n.\n2\n"),
        ("x\n.\nx\n", "-x\n+y\n*** End of File", "x\n.\ny\n"),
        ("a\nb\n", "@@ a\n+new", "a\nnew\nb\n"),
        ("a\r\nb", "@@\n+new", "a\r\nb\r\nnew"),
        ("", "+new", "new\n"),
        ("a\n\nb\n", " a\n\n-b\n+c\n\n", "a\n\nc\n"),
        ("a  \n“b”\u00a0–\nc\n", ' a\n "b" -\n-c\n+d', "a  \n“b”\u00a0–\nd\n"),
        (" x\nx\n", "-x\n+y", " x\ny\n"),
        ("\ufeffa\r\nb\nc\r\n", "-a\n+1\n b\n+2\n-c\n+3", "\ufeff1\r\nb\n2\n3\r\n"),
        ("a\x0cb\u2028c\nd\n", " a\x0cb\u2028c\n-d\n+e", "a\x0cb\u2028c\ne\n"),
        ("caf\udce9\nx\n", " caf\ufffd\n-x\n+y", "caf\udce9\ny\n"),
    ],
)
def test_a_hunk_goes_where_it_was_meant_to_and_other_lines_keep_their_bytes(before, hunks, after):
    assert applied(os.fsencode(before), hunks)[0] == os.fsencode(after)


def test_a_doubtful_place_is_reported_and_a_wrong_order_refused():
    assert applied(b"x\n.\nx\n", "-x\n+y")[1] == ["A hunk fits at lines 1, 3, and was applied at line 1."]
    assert "differs in indentation" in applied(b"\tx\n", "-x\n+y")[1][0]
    with pytest.raises(ToolError, match="at line 1, but it must come after line 3"):
        applied(b"a\nb\nc\n", "-c\n+1\n@@\n-a\n+2")


@pytest.mark.parametrize(
    "text",
    [
        "```diff\n{begin}\n{one}\n{two}\n{end}\n```\n", "{begin}\n{one}\n{two}\n+{end}",
        "{begin}\n{one}\n{two}\n{end}\n{end}", "{begin}\n{one}\n{end}\n\n{begin}\n{two}\n{end}",
        "{begin}\n{one}\n{end}\n{two}\n{end}",
        "{begin}\n*** Update File: f\n--- a/f\n+++ b/f\n@@\n-old\n+new\n{two}\n{end}",
    ],
)  # fmt: skip
def test_a_slip_in_a_patchs_frame_is_overlooked_but_not_a_missing_end(text):
    one, two = update("f"), "*** Add File: g\n+*** End Patch\n+last"
    text = text.format(begin="*** Begin Patch", end="*** End Patch", one=one, two=two)
    changed, added = parse(text)
    assert (changed.path, [hunk.lines for hunk in changed.hunks]) == ("f", [("-old", "+new")])
    assert (added.path, added.content) == ("g", "*** End Patch\nlast\n")
    with pytest.raises(ToolError, match=r"A patch (starts|ends) with"):
        parse(text.partition("st\n")[0])


PIECES = ["*** Update File: f", "*** Add File: f", "*** Move to: g", "*** End of File", "@@", "@@ a", "@@ -1,0 +2 @@"]


@given(st.lists(st.sampled_from([*PIECES, "", " a", "-a", "+a", "-b", "+", "\\ No newline", "?"])), st.text("ab\r\n"))
def test_any_patch_applies_or_is_refused_in_words(lines, content):
    try:
        for section in parse(wrapped("*** Update File: f", *lines)):
            after, _ = patched(content.encode(), section.hunks)
            signs = [line[0] for hunk in section.hunks for line in hunk.lines]
            assert after.count(b"a") <= content.count("a") + signs.count("+")
    except ToolError as error:
        assert str(error).endswith(".")


async def test_a_patch_adds_changes_moves_and_deletes_and_its_diff_is_one_that_git_applies(bench, workspace, tmp_path):
    make(workspace, {"keep": "a\n-- a/x\nb", "gone": "unread\n", "run.sh": BOM_UTF8 + b"old\r\nend\r\n"})
    (workspace / "run.sh").chmod(0o751)
    shutil.copytree(workspace, tmp_path / "copy")
    first, moved = await bench(
        patch("*** Add File: new/é f", "+one", "", "+two", update("keep", "-- a/x", "++ b/x"), "*** Delete File: gone"),
        patch("*** Update File: run.sh", "*** Move to: bin/go.sh", "-old", "+new", "*** Add File: run.sh", "+stub"),
    )
    assert first.output.startswith("Success. Updated the following files:\nA new/é f\nM keep\nD gone\n")
    subprocess.run(["git", "apply"], input=first.diff.encode(), cwd=tmp_path / "copy", check=True)
    now, expected = tree(workspace), tree(tmp_path / "copy")
    assert now.pop("bin/go.sh") == (BOM_UTF8 + b"new\r\nend\r\n", 0o100751) and now.pop("run.sh")[0] == b"stub\n"
    assert now | {"run.sh": 0} == expected | {"run.sh": 0, "bin": False}
    titles = [file.title for file in files_of(first.diff + moved.diff)]
    assert titles == ["new/é f (new)", "keep", "gone (deleted)", "run.sh → bin/go.sh", "run.sh (new)"]
    (kept,) = await bench.resume(call("read_output", id=re.search('id="(.*)"', first.output)[1]))
    assert kept.output == "==> gone <==\nunread\n"


@pytest.mark.parametrize(
    ("section", "why"),
    [
        (
            update("b", "old line", "x"),
            "b: A hunk's context and - lines are not in the file. The nearest text is:\n1\t",
        ),
        (update("src/b"), "No such file: src/b. Did you mean b?"),
        ("*** Update File: b\n*** Move to: a", "a exists"),
        ("*** Delete File: link", "is a link"),
        ("*** Delete File: .env", "only copy of some secrets"),
        ("*** Update File: .env\n*** Move to: public", "may not be read freely"),
        ("*** Add File: c\n+[masked:KEY]", "stands for a secret"),
        ("*** Add File: c\nno sign", "must start with +"),
        ("*** Add File: new/x/y\n+under a file", "No file was changed"),
        ("*** Add File: b/c\n+x", "Not a directory"),
    ],
)
async def test_one_bad_section_leaves_every_file_as_it_was(bench, workspace, section, why):
    make(workspace, {"a": "old\n", "b": "old lines\n", ".env": "A=1\n"})
    (workspace / "link").symlink_to("b")
    before = tree(workspace)
    (outcome,) = await bench(patch(update("a"), "*** Add File: new/x", "+x", section))
    assert why in outcome.error and tree(workspace) == before


@pytest.mark.parametrize("failing", ["a", "made", "moved", "z"])
async def test_a_write_that_fails_midway_is_rolled_back(bench, workspace, monkeypatch, failing):
    make(workspace, dict.fromkeys(["a", "b", "c", "z"], "old\n"))
    before, write = tree(workspace), files.write

    def full(path, content):
        if path.endswith(f"/{failing}"):
            raise files.failure(28, path)
        write(path, content)

    monkeypatch.setattr(files, "write", full)
    move = "*** Update File: c\n*** Move to: d/e/moved\n-old\n+new"
    (outcome,) = await bench(patch(update("a"), "*** Delete File: b", "*** Add File: d/made", "+x", move, update("z")))
    assert "No space left" in outcome.error and outcome.error.endswith("No file was changed.")
    assert tree(workspace) == before


async def test_a_file_that_changed_unseen_takes_only_exact_hunks_and_is_not_deleted(bench, workspace):
    *_, loose, exact, deleted = await bench(
        call("write_file", path="f", content="x=1\nold\n"), sh("printf '  x = 1\\nold\\n' > f"),
        patch(update("f", "x = 1", "x = 2")), patch(update("f")), patch("*** Delete File: f"),
    )  # fmt: skip
    assert "has changed since" in loose.error and "has changed since" in deleted.error and not exact.error
    assert (workspace / "f").read_text() == "  x = 1\nnew\n"


async def test_a_restricted_file_is_neither_quoted_nor_shown(bench, workspace):
    make(workspace, {"private/f": "old\nthe crown jewels\n"})
    misses = patch(update("private/f", "the crown jewel")), call("edit_file", path="private/f", old="crown j-", new="")
    await bench(*misses, patch(update("private/f")), *misses, policy={"deny": ["read_file private"]})
    assert (workspace / "private/f").read_text().startswith("new") and "jewels" not in str(bench.events)


@pytest.mark.parametrize(
    ("sections", "settings", "decision"),
    [
        ([update("a"), update("src/b")], {"mode": "edits"}, "allow"),
        ([update("a"), "*** Add File: ../out\n+x"], {"mode": "edits"}, "ask"),
        (["*** Update File: a\n*** Move to: door/a"], {"mode": "edits"}, "ask"),
        (["*** Update File: a\n*** Move to: .git/hooks/pre-commit"], {"mode": "edits"}, "ask"),
        (["*** Update File: a\n*** Move to: x.lock"], {"mode": "yolo", "deny": ["write_file *.lock"]}, "deny"),
        (["*** Update File: src/b\n*** Move to: c"], {"mode": "yolo", "deny": ["write_file src"]}, "deny"),
        ([update("a"), "*** Delete File: src/b"], {"mode": "yolo", "deny": ["edit_file src"]}, "deny"),
        ([update("src/b")], {"allow": ["edit_file src/*"]}, "allow"),
        ([update("src/b"), update("a")], {"allow": ["edit_file src/*"]}, "ask"),
        (["*** Delete File: src/b"], {"allow": ["edit_file src/*", "write_file src/*"]}, "ask"),
        (["*** Delete File: src/b"], {"allow": ["apply_patch src/*"]}, "allow"),
        ([update("a")], {"mode": "yolo", "read_only": True}, "deny"),
    ],
)
@pytest.mark.parametrize("shell", [False, True])
async def test_every_path_is_judged(bench, workspace, sections, settings, decision, shell):
    make(workspace, {"a": "old\n", "src/b": "old\n"})
    (workspace / "door").symlink_to("..")
    before, policy = tree(workspace / "src"), {key: value for key, value in settings.items() if key != "mode"}
    reply = call("bash", command=f"apply_patch <<'EOF'\n{wrapped(*sections)}\nEOF") if shell else patch(*sections)
    agent = bench.agent(reply, "Done.", agent={"mode": settings.get("mode", "confirm")}, policy=policy)
    async with agent.start("Go.") as run:
        run.listen(bench.on_event)
        await run.rest()
    assert [event.verdict.decision for event in bench.logged(ev.ActionJudged)] == [decision]
    assert decision == "allow" or (tree(workspace / "src"), (workspace / "a").read_text()) == (before, "old\n")


@pytest.mark.parametrize("then", [" && ", "; ", "\n"])
async def test_a_here_document_is_a_patch_in_its_folder(bench, workspace, then):
    make(workspace, {"a b/c/f": "old\n"})
    command = f"cd c{then}applypatch <<EOF\n{wrapped(update('f', new='$HOME `id`'))}\nEOF\n"
    (outcome,) = await bench(call("bash", cmd=command, workdir="a b"))
    assert outcome.output.endswith("M a b/c/f") and (workspace / "a b/c/f").read_text() == "$HOME `id`\n"


@pytest.mark.parametrize(
    "command",
    [
        "apply_patch <<E\n{}\nE\nmake", "apply_patch <<E\n{}\nE\ncat <<E\nE", "cat <<E\n{}\nE", "cd a && <<E\n{}\nE",
        "cd $X && apply_patch <<E\n{}\nE", "cd ~ && apply_patch <<E\n{}\nE", "make; apply_patch <<E\n{}\nE",
    ],
)  # fmt: skip
def test_a_command_that_does_more_stays_a_command(command):
    assert from_command(command.format(wrapped(update("f")))) is None


@pytest.mark.parametrize(
    ("model", "tools", "offered", "accepted"),
    [
        ("openai/gpt-5.5", {}, "apply_patch", "edit_file apply_patch"),
        ("gpt-4.1-mini", {}, "apply_patch", "edit_file apply_patch"),
        ("gpt-4o", {}, "edit_file", "edit_file apply_patch"),
        ("groq/openai/gpt-oss-120b", {}, "edit_file", "edit_file apply_patch"),
        ("claude-sonnet-5-5", {"editor": "apply_patch"}, "apply_patch", "edit_file apply_patch"),
        ("gpt-5", {"editor": "edit_file"}, "edit_file", "edit_file apply_patch"),
        ("gpt-5", {"disabled": ["apply_patch"]}, "edit_file", "edit_file"),
        ("gpt-5", {"disabled": ["write_file"]}, "edit_file", "edit_file"),
        ("gpt-5", {"disabled": ["edit_file"]}, "", ""),
        ("gpt-5", {"only": ["edit_file"]}, "edit_file", "edit_file"),
        ("claude-sonnet-5-5", {"only": ["apply_patch"]}, "apply_patch", "apply_patch"),
    ],
)
async def test_a_model_is_offered_the_editor_that_it_knows(bench, model, tools, offered, accepted):
    await bench(model={"model_name": model}, tools=tools)
    setup = bench.run.state.setup
    for specs, expected in (setup.offered, offered), (setup.accepted, accepted):
        assert [spec.name for spec in specs if spec.name in ("edit_file", "apply_patch")] == expected.split()


async def test_a_programs_own_tools_take_the_place_of_the_newer_built_in_ones(bench):
    def apply_patch(patch: str) -> str:
        return "mine"

    def web_fetch(url: str) -> str:
        return "mine too"

    outcomes = await bench(call("apply_patch", patch="x"), call("web_fetch", url="x"), own=[apply_patch, web_fetch])
    assert [outcome.output for outcome in outcomes] == ["mine", "mine too"]


async def test_a_custom_policy_meets_no_patch_unless_it_is_asked_for(bench):
    for tools, expected in ({}, False), ({"editor": "apply_patch"}, True):
        await bench(policy={"confirm": "runtime.core.policies:confirm_policy"}, tools=tools)
        assert bool(bench.run.state.setup.tool("apply_patch")) == expected


async def test_the_unlisted_editor_is_accepted_where_slips_are_not(bench, workspace):
    make(workspace, {"a": "old\n"})
    await bench(patch(update("a")), agent={"forgive_slips": False})
    assert (workspace / "a").read_text() == "new\n"
