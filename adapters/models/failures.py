"""Classifies what went wrong with an attempt, and words it for a person. All transports report in these terms."""

import json
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from runtime.adapters.models import quirks, servers, table
from runtime.adapters.models.providers import DIRECT
from runtime.adapters.models.route import Route
from runtime.adapters.network import clients
from runtime.engine.ports import ModelError
from runtime.schemas.events import FailureKind
from runtime.schemas.messages import Request

NO_CREDIT = re.compile(
    r"insufficient_quota|credit balance|spend(ing)?[ _](cap|limit)|insufficient (balance|credits)", re.I
)
BAD_KEY = re.compile(r"api[ _-]key not valid|(invalid|incorrect)[ _](x-)?api[ _-]key", re.IGNORECASE)
BAD_NAME = re.compile(r"model_not_found|(invalid|unknown|not a valid) model|model.{0,80} not (found|exist)", re.I)
BAD_IMAGE = re.compile(r"image|\bvision\b|multi-?modal|content.{0,20} must be a string", re.IGNORECASE)
STALE_REASONING = re.compile(
    r"signature|thinking`? blocks?|redacted_thinking|encrypted[ _]content|bound to a different"
    r"|\brs_\w+|reasoning_(content|details|items)",
    re.IGNORECASE,
)
NO_TOOLS = re.compile(r"not support tool|tools? (use|calling) is not supported|enable-auto-tool-choice|--jinja", re.I)
BAD_GENERATION = re.compile(r"tool_use_failed|output_parse_failed|json_validate_failed")
"""The server has refused what its own model wrote, so another try may do."""
STREAM_STATUSES = {
    "invalid_request_error": 400, "invalid_prompt": 400, "cyber_policy": 400, "content_policy_violation": 400,
    "content_filter": 400, "authentication_error": 401, "billing_error": 402, "permission_error": 403,
    "not_found_error": 404, "request_too_large": 413, "rate_limit_error": 429, "rate_limit_exceeded": 429,
}  # fmt: skip
"""The status that an error inside a stream would have had, by its code or type."""
NO_SUCH_PATH = 404, 405, 501
INVALID = 400, 404, 415, 422
TRANSIENT = 408, 409, 425
LONGEST_WAIT_SECONDS = 1e9
CLASSIFIED_CHARS = 2000
"""Some servers go on to quote the whole request, whose words say nothing of the error."""
NO_HEADERS: Mapping[str, str] = {}


class Refused(Exception):
    """An HTTP error; or, with status 200, an error inside a stream."""

    def __init__(self, status: int, body: str, headers: Mapping[str, str] = NO_HEADERS) -> None:
        self.status, self.body = status, body
        self.headers = {name.lower(): value for name, value in headers.items()}


class OutOfCredit(ModelError):
    """The account has no credit. No wait will help, but another key may."""


class UnknownModel(ModelError):
    """The server has no such model, or no such path."""

    def among(self, names: list[str], typed: str) -> ModelError:
        """Returns the error with the models that the server does list."""
        if not servers.is_missing(typed, names):
            return self
        said = str(self).partition("\n")[0]
        return ModelError("fatal", f"{said}\n{servers.listing(names, typed)}")


class RequestInfo(NamedTuple):
    """What an error message needs to know of the request that was refused."""

    route: Route
    place: str
    key_name: str
    request: Request


def refusal(refused: Refused, attempt: RequestInfo) -> ModelError:
    """Classifies a server's refusal, and returns it as a `ModelError` with advice."""
    from runtime.adapters.models.overflow import CERTAIN, is_overflow  # its patterns are slow to compile

    error = _error(refused.body)
    status, text, route = refused.status, refused.body[:CLASSIFIED_CHARS], attempt.route
    billed = status == 200
    status = _stream_status(error) if billed else status
    detail = " ".join(str(error.get("message") or text or "no reason given").split())
    for name, key in zip(route.key_names, route.keys, strict=False):  # a key may be too short for the log to mask
        detail = re.sub(rf"(?<![\w-]){re.escape(key)}(?![\w-])", f"[masked:{name}]", detail)
    said = f"{attempt.place} {'failed in mid-reply' if billed else f'answered {status}'}: {detail.rstrip('.')}."
    advice = refused.headers.get("x-should-retry")
    wait = _retry_after(refused.headers)
    wait = _retry_delay(refused.body) if wait is None else wait

    if BAD_GENERATION.fullmatch(str(error.get("code"))):
        return ModelError("transient", said, billed=True)
    if status == 402 or NO_CREDIT.search(text):
        return OutOfCredit("fatal", f"{said}\nAdd credit, or pick another model with -m.")
    if status == 429 and "Request too large" in text:  # over a whole minute's tokens, so no wait helps
        return ModelError("overflow", said)
    if status == 429 or (billed and "rate_limit" in text):
        return ModelError("fatal" if advice == "false" else "rate_limit", said, wait, billed)
    about_request = status in (*INVALID, 200, 500)
    name = re.escape(route.name.split("/")[-1])  # it may hold any word
    words = re.sub(rf"(?<![\w-]){name}(?![\w-])", "", f"{detail[:CLASSIFIED_CHARS]} {error.get('code') or ''}")
    if status == 413 or CERTAIN.search(text) or (status not in (401, 404) and is_overflow(words)):
        return ModelError("overflow", said)
    if status == 401 or BAD_KEY.search(text) or (status == 403 and not route.keys):
        return ModelError("fatal", f"{said}\n{key_advice(route, attempt.key_name)}")
    if attempt.request.images and about_request and BAD_IMAGE.search(words):
        return ModelError("bad_image", said)
    stale = status in INVALID and STALE_REASONING.search(text)
    quirk = _missing_api(status, text, attempt) or (quirks.detect(words, attempt.request) if about_request else "")
    if quirk and not (stale and quirk == "alternating_roles"):  # an error about reasoning may speak of turns too
        learned = ModelError("quirk", said, billed=billed)
        learned.quirk = quirk
        return learned
    if stale:
        return ModelError("stale_reasoning", said)
    if status == 404 or (status in INVALID and BAD_NAME.search(text)):
        return UnknownModel("fatal", f"{said}\n{name_advice(route)}")
    if about_request and attempt.request.tools and NO_TOOLS.search(words):
        return ModelError("fatal", f"{said}\nA model without tool calling needs: -c model.dialect=text")
    if advice == "true" or (advice != "false" and (status == 200 or status >= 500 or status in TRANSIENT)):
        return ModelError("transient", said, wait, billed)
    if 300 <= status < 400:  # it is not followed, since the conversation would go along
        said += f"\nIt points to {refused.headers.get('location')}. Correct the base URL."
    return ModelError("fatal", said, billed=billed)


def _stream_status(error: dict[str, Any]) -> int:
    for value in (str(error.get(key)) for key in ("status_code", "code", "type")):
        if re.fullmatch(r"[45]\d\d", value):
            return int(value)
        if value in STREAM_STATUSES:
            return STREAM_STATUSES[value]
    return 200


def _missing_api(status: int, text: str, attempt: RequestInfo) -> str:
    """Returns the quirk of a gateway that has no Responses API, if this may be one."""
    route = attempt.route
    gateway = route.model_class == "responses" and route.hosted_url not in ("", DIRECT["openai"].url)
    untried = quirks.NO_RESPONSES not in attempt.request.quirks
    return quirks.NO_RESPONSES if gateway and untried and status in NO_SUCH_PATH and not BAD_NAME.search(text) else ""


def disconnection(broken: clients.Disconnected, place: str, seen: bool) -> ModelError:
    """Classifies a network error, and returns it as a `ModelError`.

    A server that has been `seen` may be restarting, and a network may be down for a moment. But an address that turns
    away the first request is most likely wrong.
    """
    if broken.stage == "reading":
        return ModelError("transient", f"The connection to {place} broke: {broken.why}.", billed=True)
    proxy = clients.proxy_for(place if "://" in place else "https://provider").rpartition("@")[2]
    said = f"Cannot reach {place}{f' through the proxy {proxy}' if proxy else ''}: {broken.why}."
    if broken.stage == "certificate":
        return ModelError("transient" if seen else "fatal", f"{said}\n{clients.certificate_advice()}")
    if seen:
        return ModelError("transient", said)
    kind: FailureKind = "transient" if broken.stage == "connecting" or broken.why.startswith("5") else "fatal"
    if proxy:
        return ModelError(kind, f"{said}\nCheck https_proxy, http_proxy and all_proxy, or add the host to no_proxy.")
    suspect = "that the server is running" if broken.stage == "refused" else "your network"
    return ModelError(kind, f"{said}\nCheck the address, and {suspect}.")


def key_advice(route: Route, key_name: str) -> str:
    """Returns what to do about a wrong or missing key."""
    if route.keys:
        return f"Check the key in {key_name}."
    if route.key_names:
        return f"Set {route.key_names[0]}, or save a key with: runtime config setup"
    return f"Name the variable that holds the key in providers.{route.provider}.api_key_env."


def name_advice(route: Route) -> str:
    """Returns what to do about an unknown model name."""
    if route.base_url:
        return f"Check the model's name ({route.name}), and the base URL, which most often ends in /v1."
    name = f"{route.provider}/{route.name}" if route.hosted_url else route.name
    close = None if route.row and not route.row.get("estimated") else table.nearest(name)
    return f"Did you mean -m {close}?" if close else f"Check the model's name ({name}); it is PROVIDER/MODEL."


def _error(body: str) -> dict[str, Any]:
    """Returns the error object, from any of the wrappings that servers put it in."""
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return {"message": title[1]} if (title := re.search(r"<title>([^<]+)", body)) else {}
    found = found[0] if isinstance(found, list) and found else found
    if isinstance(found, dict):
        found = found.get("error") or found.get("detail") or found
    if not isinstance(found, dict):
        return {"message": found}
    if isinstance(metadata := found.get("metadata"), dict) and metadata.get("raw"):  # OpenRouter's backend speaks here
        return found | {"message": f"{found.get('message')}: {metadata['raw']}"}
    return found


def _retry_delay(body: str) -> float | None:
    """Returns the wait that Gemini asks for, in its error's details."""
    found = re.search(r'"retryDelay":\s*"([0-9]+(\.[0-9]+)?)s"', body)
    return min(float(found[1]), LONGEST_WAIT_SECONDS) if found else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    for name, per_second in ("retry-after-ms", 1000), ("retry-after", 1):
        value = headers.get(name, "").strip()
        if re.fullmatch(r"[0-9]+(\.[0-9]*)?", value):
            return min(float(value) / per_second, LONGEST_WAIT_SECONDS)
    date = parsedate_tz(headers.get("retry-after", "").strip())
    return round(max(mktime_tz(date) - time.time(), 0.0), 3) if date and 1970 <= date[0] <= 9999 else None
