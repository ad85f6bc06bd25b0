"""What a web server sent, as text for the model: HTML as Markdown, and other text as it is."""

import re
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from runtime.errors import ToolError

HTML_TYPES = "text/html", "application/xhtml+xml"
NOT_CONTENT = "script", "style", "template", "svg", "nav", "button", "select", "iframe", "title"
LOOKS_LIKE_HTML = re.compile(rb"\s*<(?:!doctype\s+html|html)", re.IGNORECASE)
LONG_LIST = 200
LANGUAGE = re.compile(r"(?:language|lang|highlight)-([\w+-]+)")


def as_text(body: bytes, media_type: str, charset: str | None, url: str) -> str:
    """Returns a page's text, or raises `ToolError` if it has none. `media_type` is empty if the server gave none."""
    is_html = media_type in HTML_TYPES or (not media_type and bool(LOOKS_LIKE_HTML.match(body)))
    text = _decoded(body, charset, is_html)
    if "\0" in text[:8000] or media_type == "application/pdf":
        raise ToolError(f"It is {media_type or 'binary'}, not text. Download it with a command, if you need it.")
    return _markdown(text, url) if is_html else text


def _decoded(body: bytes, charset: str | None, is_html: bool) -> str:
    """Decodes by the byte order mark, the header or the page's own declaration; else as UTF-8, or Windows-1252."""
    body, marked = EncodingDetector.strip_byte_order_mark(body)
    declared = EncodingDetector.find_declared_encoding(body, is_html=is_html)
    for name in filter(None, (marked, charset, declared)):
        try:
            return body.decode("cp1252" if name in ("iso-8859-1", "us-ascii") else name, errors="replace")
        except (LookupError, ValueError):
            continue
    text = body.decode(errors="replace")
    damaged = text.count("\ufffd")
    mostly_fine = len(text) - len(text.encode("ascii", errors="ignore")) > 2 * damaged
    return text if damaged < 2 or mostly_fine else body.decode("cp1252", errors="replace")


def _markdown(html: str, url: str) -> str:
    page = BeautifulSoup(html, "html.parser")
    title = " ".join(page.title.get_text().split()) if page.title else ""
    base = page.find("base", href=True)
    url = _absolute(url, str(base["href"])) if base else url
    for tag in page.find_all(NOT_CONTENT):
        tag.extract()
    for tag in page.find_all(("a", "img", "video", "source")):
        for name in {"href", "src", "poster"} & tag.attrs.keys():
            tag[name] = _absolute(url, str(tag[name]))
    for numbered in page.find_all("ol"):
        _number_if_long(numbered)
    mains = page.find_all("main") or page.find_all(role="main")
    content = mains[0] if len(mains) == 1 and mains[0].get_text(strip=True) else page
    converter = MarkdownConverter(
        heading_style="atx", bullets="-", escape_asterisks=False, escape_underscores=False, table_infer_header=True,
        code_language_callback=_language,
    )  # fmt: skip
    try:
        text = converter.convert_soup(content)
    except RecursionError:  # old pages leave their paragraphs open, so that each lies within the last
        text = content.get_text(" ")
    return "\n\n".join(filter(None, [title and f"Title: {title}", text.strip()]))


def _number_if_long(numbered: Tag) -> None:
    """Writes a long list's numbers into its items, since markdownify would count from the top for each."""
    if len(items := numbered.find_all("li", recursive=False)) > LONG_LIST:
        start = str(numbered.get("start"))
        numbered.name = "ul"
        for number, item in enumerate(items, int(start) if start.isdecimal() and len(start) < 10 else 1):
            item.insert(0, f"{number}. ")


def _absolute(base: str, link: str) -> str:
    """Returns a link that can be fetched, or nothing for one that holds data or code, or stays on the page."""
    try:
        return "" if link.strip().lower().startswith(("data:", "javascript:", "#")) else urljoin(base, link)
    except ValueError:
        return ""


def _language(block: Tag) -> str:
    classes = (name for tag in (block, block.code) if tag for name in tag.get_attribute_list("class"))
    return next((found[1] for name in classes if (found := LANGUAGE.fullmatch(name or ""))), "")
