import codecs
import json
import random
from pathlib import Path

import pytest

from runtime.adapters.tools.filesystem.nearest import nearest
from tests.program import call, sh

pytestmark = pytest.mark.anyio


def read(path):
    return call("read_file", path=path)


def edit(path, old, new, **more):
    return call("edit_file", path=path, old=old, new=new, **more)


def patch(path, *lines):
    return call(
        "apply_patch", patch="\n".join(["*** Begin Patch", f"*** Update File: {path}", *lines, "*** End Patch"])
    )


async def test_an_exact_edit_follows_a_formatter_but_does_not_count_as_having_seen_its_work(bench, workspace):
    (workspace / "f").write_text("x=1\ny=2\nz=3\n")
    _, _, exact, again, missed, every, whole = await bench(
        read("f"), sh("sed -i 's/x=1/x = 1/' f"), edit("f", "y=2", "y=4"), edit("f", "z=3", "z=5"),
        edit("f", "x=1", "x=2"), edit("f", "=", ":", all=True), call("write_file", path="f", content="x=1\n"),
    )  # fmt: skip
    assert "those changes are kept" in exact.output and not again.error and "1\tx = 1" in missed.error
    assert all("has changed since" in outcome.error for outcome in (missed, every, whole))
    assert (workspace / "f").read_text() == "x = 1\ny=4\nz=5\n"


@pytest.mark.parametrize(
    ("content", "old", "said"),
    [
        ("It is 10\u00a0km away.\n", "10 km", "9, the file has U+00A0 NO-BREAK SPACE where yours has a space"),
        ("a\nsay(“hi”)\n", 'say("hi")', '5, the file has U+201C LEFT DOUBLE QUOTATION MARK where yours has `"`'),
        ("if x:\n\tgo(x)\n", "if x:\n    go(x)\n", "line 2, column 1, the file has a tab where yours has a space"),
        ("one() \ntwo()\n", "one()\ntwo()", "6, the file has a space where yours has the end of the line"),
        ("one()\n\ntwo()\n", "one()\ntwo()", "2\t\n"),
        ("pass\u200bword = 1\n", "password", "U+200B ZERO WIDTH SPACE"),
        ("name = 'cafe\u0301'\n", "'café'", "where yours has U+00E9"),
        ("user = pаssword\n", "password", "U+0430 CYRILLIC SMALL LETTER A"),
        ("x" * 5000 + "total = count + 1;" + "y" * 5000, "total = count - 1;", "column 5015, the file has `+`"),
        ("nothing alike\n", "def total(items):", "Read the file again"),
    ],
)  # fmt: skip
async def test_a_miss_names_the_character_that_differs(bench, workspace, content, old, said):
    (workspace / "f").write_text(content)
    (outcome,) = await bench(edit("f", old, "new"))
    assert said in outcome.error and len(outcome.error) < 600


def test_one_wrong_character_is_found_anywhere_in_real_code():
    chance, lines = random.Random(2), Path(json.decoder.__file__).read_text().split("\n")
    for _ in range(100):
        start = chance.randrange(len(lines) - 6)
        sought = lines[start : start + 6]
        if "\n".join(lines).count("\n".join(sought)) == 1 and sought[at := chance.randrange(6)]:
            column = chance.randrange(len(sought[at]))
            sought[at] = sought[at][:column] + "§" + sought[at][column + 1 :]
            assert f"At line {start + at + 1}, column {column + 1}," in nearest(lines, sought, partial=True)


def test_a_line_that_was_left_out_is_shown():
    chance, lines = random.Random(3), Path(json.decoder.__file__).read_text().split("\n")
    for _ in range(100):
        start, at = chance.randrange(len(lines) - 8), chance.randrange(1, 7)
        sought = lines[start : start + 8]
        if lines.count(sought[0]) == 1 and sought.pop(at) != sought[at]:
            assert f"\n{start + at + 1}\t{lines[start + at]}\n" in nearest(lines, sought, partial=False)


async def test_a_miss_quotes_no_secret(bench, workspace, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-" + "a1b2c3" * 80)
    (workspace / "f").write_text(f"connect(host, port, key='{key}')\n", encoding="utf-16")
    missed, _ = await bench(edit("f", "connect(host, port, kex=", "x"), read("f"))
    assert "key='[masked:" in missed.error and "a1b2c3" not in str(bench.events)


async def test_a_missing_path_offers_its_lookalike(bench, workspace):
    (workspace / "src/private").mkdir(parents=True)
    for name in "src/Parser.py", "src/app.tsx", "Shot 9.41\u202fAM.txt", "src/private/plans.md":
        (workspace / name).touch()
    outcomes = await bench(
        read("parser.py"), edit("src/parsre.py", "a", "b"), call("grep", pattern="x", path="src/app.js"),
        read("Shot 9.41 AM.txt"), read("plans.md"), policy={"deny": ["read_file private"]},
    )  # fmt: skip
    assert [outcome.error.partition("Did you mean ")[2] for outcome in outcomes] == [
        "src/Parser.py?", "src/Parser.py?", "src/app.tsx?",
        "Shot 9.41\u202fAM.txt (exactly 'Shot 9.41\\u202fAM.txt')?", "",
    ]  # fmt: skip


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
async def test_utf16_is_read_and_changed_in_its_own_encoding(bench, workspace, encoding):
    (workspace / "f").write_bytes("\ufeffrich==13\r\n😀\r\n".encode(encoding))
    shown, edited, _ = await bench(read("f"), edit("f", "13\n", "14\né\n"), patch("f", "-😀", "+end"))
    assert shown.output == "1\trich==13\n2\t😀" and "+rich==14" in edited.diff
    assert (workspace / "f").read_bytes() == "\ufeffrich==14\r\né\r\nend\r\n".encode(encoding)
    await bench.resume(call("write_file", path="f", content="new\n"))
    assert (workspace / "f").read_bytes() == "\ufeffnew\r\n".encode(encoding)


@pytest.mark.parametrize("content", ["a=1\n".encode("utf-16-le"), codecs.BOM_UTF16_LE + b"a\0=\x001"])
async def test_utf16_that_cannot_be_trusted_is_named_as_the_cause(bench, workspace, content):
    (workspace / "f").write_bytes(content)
    outcomes = await bench(read("f"), edit("f", "a", "b"), patch("f", "+b"))
    assert all("UTF-16" in outcome.error for outcome in outcomes) and (workspace / "f").read_bytes() == content


@pytest.fixture
def jupyter():
    return pytest.importorskip("nbformat")


@pytest.fixture
def notebook(jupyter, workspace):
    v4, picture = jupyter.v4, "iVBORw0KGgo" * 500
    outputs = [
        v4.new_output("stream", text="héllo\n"),
        v4.new_output("display_data", {"image/png": picture, "text/plain": "<Figure>"}),
        v4.new_output("error", ename="E", evalue="bad", traceback=["\x1b[0;31mE\x1b[0m: bad"]),
    ]
    cells = [
        v4.new_markdown_cell(
            f"# Title\n![](data:image/png;base64,{picture})", attachments={"a": {"image/png": picture}}
        ),
        v4.new_code_cell('name = "a"\nprint(name)', outputs=outputs, execution_count=1),
        v4.new_code_cell(""),
    ]
    jupyter.write(made := v4.new_notebook(cells=cells), workspace / "n.ipynb")
    return made


async def test_a_notebook_is_read_as_cells_without_base64(bench, notebook):
    (outcome,) = await bench(read("n.ipynb"))
    lines = [line.partition("\t")[2] for line in outcome.output.split("\n")[1:]]
    assert lines[:2] == ["# %% cell 1 (markdown)", "# Title"] and "iVBOR" not in outcome.output
    assert lines[3:] == [
        "# %% cell 2 (code)", 'name = "a"', "print(name)", "# %% output", "#> héllo", "#> <Figure>", "#> [image/png]",
        "#> E: bad", "# %% cell 3 (code)",
    ]  # fmt: skip


async def test_an_edited_notebook_is_what_jupyter_would_have_saved(bench, workspace, jupyter, notebook):
    outcomes = await bench(
        edit("n.ipynb", '"a"\nprint', '"é\\n"\n\nprint'), patch("n.ipynb", "-# Title", "+# New"),
        edit("n.ipynb", "# %% cell 3 (code)\n", "# %% new cell (code)\nx\n# %% new cell (markdown)\ny\n"),
        edit("n.ipynb", "E: bad", "fine"), edit("n.ipynb", "# %% cell 1 (markdown)\n", ""),
        call("write_file", path="n.ipynb", content="# %% cell 1 (code)\n"),
    )  # fmt: skip
    assert [bool(outcome.error) for outcome in outcomes] == [False] * 3 + [True] * 3
    ids = [cell["id"] for cell in json.loads((workspace / "n.ipynb").read_text())["cells"]]
    notebook.cells[0].source = notebook.cells[0].source.replace("Title", "New")
    notebook.cells[1].source = 'name = "é\\n"\n\nprint(name)'
    notebook.cells[2:] = jupyter.v4.new_code_cell("x", id=ids[2]), jupyter.v4.new_markdown_cell("y", id=ids[3])
    assert (workspace / "n.ipynb").read_text() == jupyter.writes(notebook) + "\n" and len(set(ids)) == 4


async def test_a_notebook_keeps_its_bom_and_line_endings(bench, workspace, notebook):
    saved = codecs.BOM_UTF8 + (workspace / "n.ipynb").read_bytes().replace(b"\n", b"\r\n")
    (workspace / "n.ipynb").write_bytes(saved)
    await bench(edit("n.ipynb", '"a"\nprint', '"b"\nprint'))
    assert (workspace / "n.ipynb").read_bytes() == saved.replace(b'\\"a\\"', b'\\"b\\"')


async def test_a_broken_notebook_is_text(bench, workspace):
    (workspace / "n.ipynb").write_text('<<<<<<< HEAD\n{"cells": []}\n')
    shown, mended = await bench(read("n.ipynb"), edit("n.ipynb", "<<<<<<< HEAD\n", ""))
    assert shown.output.startswith("1\t<<<<<<<") and not mended.error
