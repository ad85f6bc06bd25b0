"""The manual's links lead somewhere, and the program takes the command lines that it shows."""

import re
import shlex
from functools import cache
from itertools import takewhile
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

from runtime.cli.parser import build

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
COMMAND = re.compile(r"(?:^(?:\$ |scripts/|\w+=\S+ )?|\| |\$\()runtime (.+)", re.M)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@cache
def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def anchors(page):
    """As GitHub makes them."""
    titles = [tokens(page)[at + 1].content for at, token in enumerate(tokens(page)) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@cache
def program():
    return typer.main.get_command(build([]))


def command_lines(page):
    """The arguments of each, and whether they must be complete: prose may name a command alone."""
    for token in tokens(page):
        if token.type == "code_inline" or (token.type == "fence" and token.info in ("", "sh", "console", "text")):
            for line in COMMAND.findall(token.content.replace("\\\n", " ")):
                if token.type == "code_inline":  # a synopsis, with its options and placeholders
                    line = re.sub(r"\b(N|SEQ|MORE)\b", "1", re.sub(r"[][]|\| (?=-)", "", line))
                words = shlex.shlex(line, posix=True, punctuation_chars=True)
                words.whitespace_split = True
                yield list(takewhile(lambda word: word.strip("|&;<>()"), words)), token.type == "fence"


def parse(words, complete):
    command = program()
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        command, words = command.commands[words[0]], words[1:]
    if complete:
        command.make_context("runtime", words)
    else:
        command.make_parser(command.context_class(command)).parse_args(words)


@each_page
def test_every_relative_link_and_anchor_resolves(page):
    links = [link for token in tokens(page) if (link := token.attrs.get("href") or token.attrs.get("src"))]
    for link in links:
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / (path or page.name)
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


@each_page
def test_every_command_line_parses(page):
    for words, complete in command_lines(page):
        print("runtime", *words)
        parse(words, complete)


def test_the_readme_leads_to_every_page():
    links = {token.attrs.get("href") for token in tokens(ROOT / "README.md")}
    assert {str(page.relative_to(ROOT)) for page in PAGES} - links == {"README.md"}


def test_the_architecture_names_the_folders_that_there_are():
    layers = (ROOT / "docs/architecture.md").read_text().partition("## Layers")[2].partition("\n## ")[0]
    for layer in "cli", "runtime/app", "adapters", "runtime/core":
        (row,) = re.findall(rf"^\| `{layer}/` \|(.*)", layers, re.M)
        assert set(re.findall(r"`(\w+)/`", row)) == {init.parent.name for init in ROOT.glob(f"{layer}/*/__init__.py")}


def test_the_readme_has_command_lines_to_check():
    assert (["rewind", "last", "--step", "3"], True) in command_lines(ROOT / "README.md")
