"""Whatever a model or a tool says is drawn as text, within the width, and once."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from runtime.cli.terminal import asking, diffs, markdown
from runtime.cli.terminal.markdown import Markdown
from runtime.cli.terminal.paint import ansi
from runtime.cli.terminal.view import View
from runtime.core.state import OpenAction, State
from runtime.schemas import events as ev
from runtime.schemas import updates as up
from runtime.schemas.actions import Action, Outcome, Verdict
from runtime.schemas.config import Config, Setup
from runtime.schemas.messages import Reply, Spend
from runtime.view.questions import question_of
from runtime.view.updates import Updater
from runtime.view.wording import UNSAFE, visible

STYLE = re.compile(r"\x1b\[[\d;]+m")
TRICKS = [
    "\x1b[2J", "\x1b[", "\x1b]8;;x\x07", "\x9b", "\r", "\n", "\n\n", "\r\n", "\t", "\x01", "\x08",
    "\u202e", "\x00", "[bold]", "[/]", "<b>", "</kbd>", "&#27;", "&#x202e;", "```", "```python\n", "```c\n/*", '"""',
    "|a|b|\n|-|-|\n", "|", "**", "_", "`", "~~", "[a](b)", "![a](", "# ", "- ", "> ", "1. ",
    " " * 50, "中", "👩‍💻", "e\u0301", "\\", "@@ -1 +1 @@\n",
]  # fmt: skip
MARKS = [
    "\n", "\n", "\n\n", " ", "  ", "    ", "- ", "1. ", "> ", ">" * 30, "# ", "\n```\n", "\n  ```\n", "\n> ```\n",
    "|", "\n|-|\n", "\n-|-\n", "\\", "---", "*", "**", "_", "`x", "[", "](a://b)",
]  # fmt: skip
hostile = st.lists(st.sampled_from(TRICKS) | st.text(max_size=8), max_size=25).map("".join)
widths = st.integers(30, 120)
STATE = State(run="r", setup=Setup(Config()))


def drawn(*pieces, width=60):
    stream = Markdown()
    return [row for piece in pieces for row in stream.feed(piece, width)] + stream.close(width)


def plain(text):
    return [row.plain.rstrip() for row in drawn(text)]


def approval(action, why="", diff=""):
    item = OpenAction(1, action, verdict=Verdict("ask", "", why, (why,)))
    state = replace(STATE, actions=(item, OpenAction(2, action)), question=ev.UserAsked("approval", why, 1))
    return replace(question_of(state), preview=up.Preview("", diff))


def check(rows, width):
    for row in rows:
        text = STYLE.sub("", ansi(row))
        assert not UNSAFE.search(text) and "\n" not in text and "\t" not in text
        assert text == row.plain and row.cell_len <= width


@given(hostile, hostile, widths, st.sampled_from(["bash", "edit_file", "write_file", "\x1b[H"]))
def test_no_text_reaches_the_screen_as_a_control_code_or_runs_over_the_edge(one, two, width, tool):
    rows = []
    view = View(rows.extend, lambda: width)
    action = Action(tool, {"command": one, "path": two, "old": one, "new": two, "content": one})
    running = replace(STATE, actions=(OpenAction(1, action, stage="running"),))
    at = {"seq": 1, "time": 0}
    for kind, text in ("thinking", one), ("text", one), ("text", two):
        view.show(up.Chunk(kind, text, **at))
        view.show(up.Output(1, two, **at))
        rows += view.live(running)
    for outcome in Outcome(one, 1, two), Outcome(diff="@@ -1 +1 @@\n" + two):
        for by in "model", "user":
            view.show(up.ActionItem("ended", 1, action, by, "", None, outcome=outcome, **at))
    updater = Updater(STATE)
    for event in (
        ev.ModelRequested("m", ""), ev.ModelFailed(1, "fatal", one, partial=two), ev.UserMessage(one),
        ev.JobExited(1, two), ev.RunStopped("failed", two),
    ):  # fmt: skip
        for update in updater.feed(event, STATE):
            view.show(update)
    asked = approval(action, two, "--- a/a.py\n+++ b/a.py\n@@ -1,9 +1,9 @@\n-" + one + "\n+" + two)
    card = asking.card(asked, width, 19)
    rows += card.rows + card.overflow + asking.choices(asked, width, card.density, 1) + asking.whole(asked, width)
    check(rows, width)


@given(hostile, widths)
def test_an_approval_shows_every_character_of_the_command(command, width):
    card = asking.card(replace(approval(Action("bash", {"command": command})), later=()), width, 12)
    shown = [row.plain for row in card.overflow or card.rows[:-1]]
    joined = "".join(("" if row[2] == "↪" else "\n") + row[4:] for row in shown)[1:]
    assert joined == visible(command).expandtabs(4)


@given(st.integers(1, 60), st.integers(0, 30), st.integers(8, 45), st.integers(45, 120))
def test_what_is_asked_about_is_on_screen_below_the_later_calls(lines, later, height, width):
    command = "\n".join(f"echo {number}" for number in range(lines))
    asked = approval(Action("bash", {"command": command}), why=command)
    asked = replace(asked, later=(Action("write_file", {"path": "other", "content": "text\n" * 9}),) * later)
    card = asking.card(asked, width, height)
    rows = [row.plain for row in card.rows + asking.choices(asked, width, card.density)]
    assert len(rows) <= height and not any("text" in row for row in rows)
    assert not any("write_file" in row for row in rows[rows.index("┃ $ echo 0") :])
    assert any("Ctrl-O" in row for row in rows) == (sum(bool(re.match(r"┃ . echo \d+$", row)) for row in rows) < lines)


def test_a_diff_has_syntax_colour_and_marks_only_the_words_that_changed():
    diff = "--- a/a.py\n+++ b/a.py\n@@ -1,2 +1,2 @@\n-return total + one\n-pass\n+return total + two\n+unlike it\n"
    rows = [ansi(row) for row in diffs.folded(diffs.numbered(diff), 80)]
    assert [re.findall(r"\x1b\[7;\d+m(.*?)\x1b", row) for row in rows] == [["one"], [], ["two"], []]
    assert "\x1b[35mreturn" in rows[2]


@given(hostile, st.integers(1, 9))
def test_a_reply_looks_the_same_however_it_is_cut_up(text, size):
    assert drawn(*(text[at : at + size] for at in range(0, len(text), size))) == drawn(text)


@given(st.lists(st.sampled_from([*MARKS, "Z"]), max_size=60).map("".join))
def test_no_layout_loses_or_repeats_a_word(text):
    assert "".join(plain(text)).count("Z") == text.count("Z")


@pytest.mark.parametrize(
    "text",
    [
        "[red]x[/red] <script>a</script> &amp; :smile:",
        "__init__.py, __all__ and snake_case_name",
        "2*3*4 and 2 * 3 * 4 and f(*args, **kwargs)",
        "src/**/*.py and **/*.js and **/*.ts",
        r"C:\Users\_me\*.py and \d+\.\d+ and rm \*",
        "handlers[name](event)",
        "    indented **code** a*b*c",
    ],
)
def test_what_only_looks_like_markup_stays_as_written(text):
    assert plain(text) == [text]


def test_emphasis_may_span_lines_and_a_link_shows_its_target():
    assert list(map(ansi, drawn("**a\nb** _c_ 中**文**"))) == [
        "\x1b[1ma\x1b[0m", "\x1b[1mb\x1b[0m \x1b[3mc\x1b[0m 中\x1b[1m文\x1b[0m",
    ]  # fmt: skip
    assert plain("[safe](http://elsewhere)") == ["safe (http://elsewhere)"]


def test_lists_tables_and_code_are_laid_out():
    assert plain("- " + "word " * 13) == ["• " + "word " * 10 + "word", "  word word"]
    assert plain("| a | b |\n|---|--:|\n| x | 10 |") == ["a    b", "──────", "x   10"]
    assert plain("a | b\n--|--\nx | y") == ["a   b", "─────", "x   y"]
    assert plain("x\n\n> - a\n>\n> b") == ["x", "", "│ • a", "│", "│ b"]
    assert plain("1. a\n\n   ```\n   b\n\n   c\n   ```\n2. d") == ["1. a", "", "     b", "", "     c", "", "2. d"]
    assert plain("|a|\n|-|\n|x|an extra cell|")[-1] == "|x|an extra cell|"
    assert plain("````md\n```\n# kept\n```\n````\nafter") == ["  ```", "  # kept", "  ```", "", "after"]
    inside, outside = drawn('```python\nx = """\nif\n"""\nif\n```')[1::2]
    assert (ansi(inside), ansi(outside)) == ("  \x1b[32mif\x1b[0m", "  \x1b[35mif\x1b[0m")


def test_what_is_drawn_again_stays_small_however_long_the_reply():
    lines = ("```py\n'''\n", "code\n"), ("|a|\n|-|\n", "|b|\n"), ("", "- item\n"), ("", "a line of its own\n")
    for opening, token, times in ("", "word ", 2000), ("", "x", 9000), *((*each, 250) for each in lines):
        stream = Markdown()
        final = stream.feed(opening + token * times, 80)
        assert sum(map(len, stream.pending(80))) <= 2 * markdown.LONGEST_LINE
        assert "".join(row.plain for row in final + stream.close(80)).count(token.strip("|\n- ")) == times


def test_a_footer_is_marked_as_an_estimate_only_in_the_turn_that_had_one():
    rows = []
    view = View(rows.extend, lambda: 80)
    first = replace(STATE, spend=Spend(0.5, estimated=True))
    second = replace(STATE, step=1, spend=Spend(0.75, estimated=True))
    updater, request = Updater(STATE), ev.ModelRequested("m", "")
    for event, state in (
        (request, STATE), (ev.ModelFailed(1, "interrupted", "", billed=True), first),
        (ev.RunStopped("interrupted"), first), (request, first),
        (ev.ModelResponded(2, Reply("It was not streamed."), cost=0.25), second),
        (ev.SnapshotTaken(1, "step", error="the disk is full"), second), (ev.RunStopped("done"), second),
    ):  # fmt: skip
        for update in updater.feed(event, state):
            view.show(update)
    assert [row.plain.rpartition("· ")[2].strip() for row in rows if row] == [
        "Interrupted.", "~$0.50", "It was not streamed.", "No snapshot: the disk is full", "$0.25",
    ]  # fmt: skip
