import io
import random
import re
import subprocess
from codecs import BOM_UTF8

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image

from runtime.adapters.tools.filesystem import files, guards
from runtime.adapters.tools.filesystem.edits import edited, unified_diff
from runtime.adapters.tools.images import SENT_BYTES, SENT_SIDE
from runtime.errors import ToolError
from tests.program import call, sh

pytestmark = pytest.mark.anyio


def read(path, **more):
    return call("read_file", path=path, **more)


def write(path, content):
    return call("write_file", path=path, content=content)


def edit(path, old, new, **more):
    return call("edit_file", path=path, old=old, new=new, **more)


@pytest.mark.parametrize("content", [b"a\nb\x0c\xe2\x80\xa8c\n", BOM_UTF8 + b"a\r\nb\x0c\xe2\x80\xa8c"])
async def test_lines_are_numbered_alike_however_the_file_was_saved(bench, workspace, content):
    (workspace / "мой файл.txt").write_bytes(content)
    (outcome,) = await bench(read("мой файл.txt", offset=None))
    assert outcome.output == "1\ta\n2\tb\x0c\u2028c"


async def test_a_long_file_is_read_in_pages_that_say_how_to_go_on(bench, workspace):
    (workspace / "long").write_text("".join(f"line {number}\n" for number in range(1, 101)) + "x" * 9000)
    chosen, filled, wide, past = await bench(
        read("long", offset=7, limit=2), read("long"), read("long", offset=101), read("long", offset=102),
        tools={"output_limit": 200},
    )  # fmt: skip
    assert chosen.output == "7\tline 7\n8\tline 8\n[Lines 7-8 of 101. Go on with offset=9.]"
    assert filled.output.endswith("19\tline 19\n[Lines 1-19 of 101. Go on with offset=20.]")
    assert "8950 characters left out of this line" in wide.output
    assert past.error == "There is no line 102: the last is 101."


async def test_what_cannot_be_read_is_named(bench, workspace):
    (workspace / "empty").touch()
    (workspace / "program").write_bytes(b"\x7fELF\0\0")
    _, empty, *refused = await bench(sh("mkfifo pipe"), *map(read, ["empty", "nowhere", ".", "program", "pipe", "~/x"]))
    assert empty.output == "[The file is empty.]"
    for outcome, why in zip(refused, ["No such file", "a folder", "not UTF-8", "regular file", "~"], strict=True):
        assert why in outcome.error


async def test_a_file_past_the_size_limit_is_read_in_part_and_never_rewritten(bench, workspace, monkeypatch):
    for module in files, guards:
        monkeypatch.setattr(module, "MAX_FILE_BYTES", 10)
    (workspace / "big").write_text("one\ntwo\nthree\n")
    page, change = await bench(read("big"), edit("big", "one", "1"))
    assert page.output.startswith("1\tone\n2\ttwo\n[Only the first 10 bytes") and "over 10 bytes" in change.error
    assert (workspace / "big").read_text() == "one\ntwo\nthree\n"


async def test_a_file_is_made_and_edited_in_one_reply(bench, workspace):
    steps = (
        write("a b/ü.py", "x = 1\ny = 1\n"),
        edit("a b/ü.py", "y = 1", "y = 2"),
        edit("a b/ü.py", " = ", "=", all=True),
    )
    _, one, every = await bench({"calls": [step["calls"][0] for step in steps]})
    assert (workspace / "a b/ü.py").read_text() == "x=1\ny=2\n"
    assert one.output == "Edited a b/ü.py, at line 2."
    assert one.diff == "--- a/a b/ü.py\n+++ b/a b/ü.py\n@@ -1,2 +1,2 @@\n x = 1\n-y = 1\n+y = 2\n"
    assert every.output == "Edited 2 places in a b/ü.py, at lines 1, 2."


async def test_an_edit_keeps_the_mode_the_link_the_bom_and_the_line_endings(bench, workspace):
    script = workspace / "run.sh"
    script.write_bytes(BOM_UTF8 + b"one\r\ntwo\r\nend")
    script.chmod(0o755)
    (workspace / "link").symlink_to("run.sh")
    await bench(read("run.sh"), edit("link", "one\ntwo", "1\n2\n3"), edit("run.sh", "end", "4\n5"))
    assert script.read_bytes() == BOM_UTF8 + b"1\r\n2\r\n3\r\n4\r\n5"
    await bench.resume(write("link", "new\n"))
    assert script.read_bytes() == BOM_UTF8 + b"new\r\n"
    assert script.stat().st_mode & 0o777 == 0o755 and (workspace / "link").is_symlink()


async def test_a_file_that_changed_since_it_was_read_is_not_written_until_it_is_read_again(bench, workspace):
    notes = workspace / "notes"
    notes.write_text("mine\n")
    await bench(read("notes"))
    notes.write_text("mine\nthe user's\n")
    refused = await bench.resume(write("./notes", "stale\n"), edit(str(notes), "e", "stale", all=True))
    assert ["has changed since you last read it" in outcome.error for outcome in refused] == [True, True]
    await bench.resume(read("notes"), sh("touch notes"), edit("notes", "mine", "fresh"))
    assert notes.read_text() == "fresh\nthe user's\n"


async def test_a_change_by_the_models_own_command_counts_but_a_deletion_does_not(bench, workspace):
    outcomes = await bench(write("f", "a\n"), sh("echo b >> f"), write("f", "c\n"), sh("rm f"), write("f", "d\n"))
    assert "has changed" in outcomes[2].error and (workspace / "f").read_text() == "d\n"


async def test_a_folders_name_does_not_become_a_file(bench, workspace):
    (outcome,) = await bench(write("docs/", ""))
    assert "names a folder" in outcome.error and not (workspace / "docs").exists()


async def test_overwriting_an_unread_file_keeps_what_it_held_or_is_refused_if_that_is_secret(bench, workspace):
    for name in "notes", ".env":
        (workspace / name).write_text(f"only copy of {name}\n")
    notes, secret = await bench(write("notes", "new\n"), write(".env", "new\n"))
    assert "Read it first" in secret.error and not (secret.spill or secret.diff)
    assert (workspace / ".env").read_text() == "only copy of .env\n"
    (old,) = await bench.resume(call("read_output", id=re.search('id="(.*)"', notes.output)[1]))
    assert old.output == "only copy of notes\n"


async def test_a_link_that_is_turned_while_the_user_is_asked_is_not_followed(bench, workspace):
    (workspace / "link").symlink_to("inside")
    async with bench.agent(write("link", "x"), "Done.", agent={"mode": "confirm"}).start("Go.", attended=True) as run:
        run.listen(bench.on_event)
        await run.rest()
        (workspace / "link").unlink()
        (workspace / "link").symlink_to("../outside")
        run.approve()
        await run.rest()
    assert "leads somewhere else" in bench.outcomes[0].error and not (workspace / "../outside").exists()


def test_an_edit_cannot_blow_a_file_up():
    with pytest.raises(ToolError, match="would grow past"):
        edited(b"a" * 10_000, "a", "b" * 900_000, every=True)


async def test_another_encoding_is_never_damaged(bench, workspace):
    (workspace / "latin").write_bytes(b"caf\xe9 = 1\n")
    shown, fine, mixed, lossy = await bench(
        read("latin"), edit("latin", "= 1", "= 2"), edit("latin", "2", "é"), write("latin", "caf\ufffd = 3\n")
    )
    assert shown.output == "1\tcaf\ufffd = 1" and not fine.error
    assert "not UTF-8" in mixed.error and "not UTF-8" in lossy.error
    assert (workspace / "latin").read_bytes() == b"caf\xe9 = 2\n"


@pytest.mark.parametrize(
    ("old", "advice"),
    [
        ("x", "3 times, on lines 1, 2, 3"),
        ("aa", "2 times, on line 3"),
        ("if x:\n    go(x)", "only in whitespace"),
        ("1\tif x:", "line numbers"),
        ("", "is empty"),
        ("new", "are the same"),
    ],
)
def test_an_edit_that_cannot_be_made_says_what_to_do(old, advice):
    with pytest.raises(ToolError, match=advice):
        edited(b"if x:\n\tgo(x)\nx = aaa\n", old, "new")


PIECES = st.lists(st.sampled_from([b"\n", b"\r\n", b"\r", BOM_UTF8, b"\t", b"\0", b"\xff"]) | st.binary(max_size=4))
LINES = st.lists(st.text(" \tab\\$1.*", max_size=4), min_size=1, max_size=4)


@given(st.lists(PIECES.map(b"".join), min_size=2, max_size=4), LINES, LINES, st.sampled_from(["\n", "\r\n"]))
def test_an_edit_changes_the_named_span_and_nothing_else(surroundings, old, new, newline):
    old, new = ["<<", *old, ">>"], ["{", *new, "}"]
    assume(not any(b"<" in part or b">" in part for part in surroundings))
    before = newline.join(old).encode().join(surroundings)
    after, lines = edited(before, "\n".join(old), "\n".join(new), every=len(surroundings) > 2)
    assert after == newline.join(new).encode().join(surroundings)
    assert len(lines) == len(surroundings) - 1 and lines[0] == surroundings[0].count(b"\n") + 1


@given(st.text("ab\n", min_size=1, max_size=30), st.text("ab\n", min_size=1, max_size=3), st.text("c\n", max_size=3))
def test_a_crlf_file_is_edited_as_its_lf_twin_is(text, old, new):
    assume(old in text and old != new and "\n" in text)
    for newline in "\n", "\r\n":
        after, _ = edited(text.replace("\n", newline).encode(), old, new, every=True)
        assert after.decode() == text.replace(old, new).replace("\n", newline)


def test_a_diff_from_the_middle_of_a_long_file_applies(workspace):
    before = "".join(f"{number}\n" for number in range(100_000)).encode()
    after = before.replace(b"\n50000\n", b"\nhere\nand\n").replace(b"\n50020\n", b"\n")
    diff = unified_diff("f", "f", before, after)
    (workspace / "f").write_bytes(before)
    subprocess.run(["git", "apply"], input=diff.encode(), cwd=workspace, check=True)
    assert "@@ -49998,7 +49998,8 @@" in diff and (workspace / "f").read_bytes() == after


async def test_a_diff_is_bounded(bench):
    (outcome,) = await bench(write("f", "line\n" * 100_000))
    assert len(outcome.diff) < 21_000


# Images


def picture(format, size=(8, 8), mode="RGB", color="red", **options):
    Image.new(mode, size, color).save(saved := io.BytesIO(), format, **options)
    return saved.getvalue()


async def test_an_image_reaches_the_model_and_is_stored_once(bench, workspace, home):
    for name in "a.png", "misnamed.jpg":
        (workspace / name).write_bytes(picture("PNG"))
    first, second = await bench(read("a.png"), read("misnamed.jpg"))
    assert first.images == second.images and first.images[0].media_type == "image/png"
    assert [blob.read_bytes() for blob in (home / "blobs").iterdir()] == [picture("PNG")]
    assert sum(len(message.images) for message in bench.run.history.messages) == 2


async def test_any_sound_image_is_made_one_that_providers_take(bench, workspace):
    Image.frombytes("RGB", (1500, 1500), random.Random(0).randbytes(1500 * 1500 * 3)).save(workspace / "noise.bmp")
    sources = {
        "gif": picture("GIF"), "webp": picture("WEBP"), "wide": picture("PNG", (9000, 2)),
        "cmyk": picture("JPEG", mode="CMYK"), "deep": picture("PNG", mode="I;16", color=0x8000),
    }  # fmt: skip
    for name, content in sources.items():
        (workspace / name).write_bytes(content)
    for outcome in await bench(*map(read, ["noise.bmp", *sources])):
        content = await bench.run.archive.blobs.get(outcome.images[0].blob)
        sent = Image.open(io.BytesIO(content))
        assert outcome.images[0].media_type == Image.MIME[sent.format] in ("image/png", "image/jpeg")
        assert len(content) <= SENT_BYTES and max(sent.size) <= SENT_SIDE and sent.mode == "RGB"
    assert sent.getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize(
    "content",
    [picture("PNG")[:-20], picture("JPEG", (300, 300))[:-200], picture("PNG", (8000, 8000), "1", 0)],
    ids=["cut png", "cut jpeg", "huge"],
)
async def test_a_bad_image_never_enters_the_conversation(bench, workspace, content):
    (workspace / "bad.png").write_bytes(content)
    (outcome,) = await bench(read("bad.png"))
    assert not outcome.images and "not a usable" in outcome.error
