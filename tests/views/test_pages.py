"""The HTML and Markdown exports, with markup in every text that a run can hold."""

import shutil
import subprocess
from html.parser import HTMLParser

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from runtime.app.archive import Archive
from runtime.app.export import html, markdown
from runtime.app.export.sharing import shared_transcript
from runtime.view.transcript import Transcript
from runtime.view.wording import UNSAFE
from tests.views.runs import exported

pytestmark = pytest.mark.anyio

MARKUP = (
    "</title></style></pre></details>\"'><script>document.body.id='ran'</script><img src=x.png><blink>{{ 7 * 7 }}"
    "\x1b[2J\u202e\r\n```\n\n# heading\n![image](x.png) [link](x.html) <blink> `````\n"
)
FIXED = {"kind", "by", "status", "decision", "ended", "mode"}
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(attributes)

    def handle_data(self, data):
        self.text += data


def marked(value):
    """Markup after every text, but for those that can only be one of a few words."""
    if isinstance(value, msgspec.Struct):
        if isinstance(value, Transcript):  # its children are found by the ids in its actions
            children = {run + MARKUP: marked(child) for run, child in value.children.items()}
            return Transcript(marked(value.state), 0, marked(value.system), marked(value.entries), value.gaps, children)
        fields = {name: marked(field) for name, field in msgspec.structs.asdict(value).items() if name not in FIXED}
        return msgspec.structs.replace(value, **fields)
    if isinstance(value, dict):
        return {key: marked(item) for key, item in value.items()} | {MARKUP: MARKUP}
    if isinstance(value, list | tuple):
        return type(value)(map(marked, value))
    return value + MARKUP if isinstance(value, str) else value


@pytest.fixture
async def hostile(recording):
    return marked(await shared_transcript(recording, Archive()))


@pytest.mark.parametrize("format", ["html", "markdown"])
async def test_a_page_tells_the_whole_story(recording, format):
    source = await exported(recording, format)
    text = Page(MARKDOWN.render(source) if format == "markdown" else source).text
    told = [
        "$0.12", "at most 8,400 tokens", "You are a coding agent", "Turn 2", "The tests may show the cause.",
        "The provider is overloaded.", "The reply was rejected", "ask (mode confirm), approved by the user",
        "+    middle = len(ordered) // 2", "deny (deny rm *)", "Sound.", "Compacted", "Rewound to step 7",
    ]  # fmt: skip
    assert [words for words in told if words not in text] == []


async def test_every_link_of_the_page_leads_to_a_step_in_it(recording):
    attributes = Page(await exported(recording, "html")).attributes
    links = {value for name, value in attributes if name in ("href", "src")}
    assert len(links) == 9 and all(("id", link.removeprefix("#")) in attributes for link in links)


async def test_markup_stays_text_in_html(hostile):
    source = html.render(hostile)
    page = Page(source)
    assert not {"script", "img", "blink"} & set(page.tags) and not UNSAFE.search(source)
    assert page.text.count("<img src=x.png><blink>{{ 7 * 7 }}\\x1b[2J\\u202e\n") > 50


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
async def test_chromium_finds_no_element_that_a_text_made(hostile, tmp_path):
    source = html.render(hostile)
    (tmp_path / "page.html").write_text(source)
    offline = "--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"
    flags = "--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path / 'profile'}", *offline
    command = [CHROMIUM, *flags, "--dump-dom", (tmp_path / "page.html").as_uri()]
    page = Page(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert page.tags == Page(source).tags and ("id", "ran") not in page.attributes
    assert not {"script", "img", "blink"} & set(page.tags) and "<script>document.body.id='ran'</script>" in page.text


async def test_markup_stays_text_in_markdown(hostile):
    source = markdown.render(hostile)
    page = Page(MARKDOWN.render(source))
    assert not {"script", "img", "blink", "a"} & set(page.tags) and not UNSAFE.search(source)
    assert page.tags.count("h1") == 1 and page.text.count("![image](x.png) [link](x.html) <blink>") > 50


@given(
    st.lists(st.sampled_from([*"\\`*_[]()<>&|~#-+=:!.1a \n\t\xa0", "```", "&lt;", "\n\n"]), max_size=30).map("".join)
)
def test_prose_reads_the_same_once_markdown_is_rendered(text):
    page = Page(MARKDOWN.render(markdown.prose(text)))
    assert set(page.tags) <= {"blockquote", "p", "br", "pre", "code"} and page.text.split() == text.split()
