"""The `web_fetch` tool."""

from typing import TYPE_CHECKING
from urllib.parse import urljoin

import anyio

from runtime.adapters.tools.context import Context, refuse_masks
from runtime.adapters.tools.tool import tool
from runtime.core.policies.urls import Url, judge_url, parse_url
from runtime.core.policies.verdicts import Case
from runtime.core.text import clip
from runtime.errors import ToolError
from runtime.schemas.actions import Facts, Outcome

if TYPE_CHECKING:
    from runtime.adapters.network.download import Download

MAX_BYTES = 5_000_000
SECONDS = 30
MAX_REDIRECTS = 10
ERROR_PAGE_CHARS = 2000


@tool("read")
async def web_fetch(context: Context, url: str) -> Outcome:
    """Get a web page as Markdown, or other text: up to 5 MB and 30 s, no JavaScript. A new host needs approval."""
    refuse_masks(url)
    with anyio.move_on_after(SECONDS):
        return await _fetch(context, parse_url(url))
    raise ToolError(f"It timed out after {SECONDS} s.")


async def _fetch(context: Context, first: Url) -> Outcome:
    from runtime.adapters.network.addresses import Refused
    from runtime.adapters.network.download import download

    url = first
    for _ in range(MAX_REDIRECTS + 1):
        try:
            answer = await download(url, MAX_BYTES, context.state.config.sandbox.allow_hosts, _environ(context))
        except Refused as error:
            raise ToolError(str(error)) from None
        except OSError as error:
            raise ToolError(
                f"Cannot fetch from {url.destination}: {error.strerror or error or 'it timed out'}."
            ) from None
        if not answer.location:
            return await _outcome(answer, url, redirected=url != first)
        try:
            following = parse_url(urljoin(str(url), answer.location))
        except ValueError as error:
            raise ToolError(f"It redirects to {clip(answer.location, 200)!r}, and {error}.") from None
        if not _may_follow(context, first, following):
            return Outcome(f"It redirects to another host, which needs a call of its own: {following}")
        url = following
    raise ToolError(f"It redirects more than {MAX_REDIRECTS} times.")


def _environ(context: Context) -> dict[str, str]:
    """Returns the variables that may name the user's proxy."""
    return context.secrets.child_environ() | context.state.config.environment.env


def _may_follow(context: Context, first: Url, url: Url) -> bool:
    """Whether a redirect needs no question. It raises `ToolError` if it is denied."""
    state, was = context.state, first.destination
    if url.destination == was:
        return True
    verdict = judge_url(url, Case(context.item.action, Facts(), state.setup, state.grants + state.config.policy.grants))
    if verdict.decision == "deny":
        raise ToolError(f"It redirects to {clip(str(url), 200)}, which is denied: {verdict.reason}.")
    if state.config.policy.confirm:  # a custom policy sees only calls
        return False
    upgrade = was.port == 80 and url.scheme == "https" and url.destination == was._replace(port=443)
    return verdict.decision == "allow" or (upgrade and verdict.rule == "network")


async def _outcome(answer: "Download", url: Url, redirected: bool) -> Outcome:
    def convert() -> str:
        from runtime.adapters.tools.pages import as_text

        media_type = answer.headers.get_content_type() if "content-type" in answer.headers else ""
        return as_text(answer.body[:MAX_BYTES], media_type, answer.headers.get_content_charset(), str(url))

    text = await anyio.to_thread.run_sync(convert, abandon_on_cancel=True)
    if not 200 <= answer.status < 300:
        return Outcome(text[:ERROR_PAGE_CHARS], error=f"{url.authority} answered with status {answer.status}.")
    parts = [f"[Redirected to {url}]"] if redirected else []
    if len(answer.body) > MAX_BYTES:
        parts.append(f"[Only the first {MAX_BYTES:,} bytes were fetched.]")
    return Outcome("\n".join([*parts, text if text.strip() else "[The page has no text. It may need JavaScript.]"]))
