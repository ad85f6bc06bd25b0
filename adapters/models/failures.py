"""Classifies what went wrong with an attempt, and words it for a person. Both transports report in these terms."""

import json
import re
import ssl
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from runtime.adapters.models import table
from runtime.adapters.models.route import Route
from runtime.engine.ports import ModelError

OVERFLOW = re.compile(
    r"context_length_exceeded|maximum context length|exceeds? the (available )?context (window|size|limit)"
    r"|prompt (is )?too long|input is too long|maximum allowed input length|input token count.*exceeds"
    r"|maximum prompt length|exceed context limit|reduce the length of the messages|request_too_large",
    re.IGNORECASE,
)
NO_CREDIT = re.compile(
    r"insufficient_quota|credit balance|spend(ing)?[ _](cap|limit)|insufficient (balance|credits)", re.I
)
BAD_KEY = re.compile(r"api[ _-]key not valid|(invalid|incorrect)[ _](x-)?api[ _-]key", re.IGNORECASE)
BAD_NAME = re.compile(r"model_not_found|(invalid|unknown|not a valid) model|model.{0,80} not (found|exist)", re.I)
BAD_IMAGE = re.compile(r"image|\bvision\b|multi-?modal|content.{0,20} must be a string", re.IGNORECASE)
STALE_REASONING = re.compile(
    r"signature|thinking`? blocks?|redacted_thinking|encrypted[ _]content|bound to a different"
    r"|\brs_\w+|reasoning_(content|details|items)"
    r"|messages\W.*\b(unknown|unsupported|not permitted|not allowed)|(unknown|unrecognized|unsupported).*\bmessages\W",
    re.IGNORECASE,
)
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


class RequestInfo(NamedTuple):
    """What an error message needs to know of the request that was refused."""

    route: Route
    place: str
    key_name: str
    images: bool


def refusal(refused: Refused, attempt: RequestInfo) -> ModelError:
    """Classifies a server's refusal, and returns it as a `ModelError` with advice."""
    error = _error(refused.body)
    status, text, route = refused.status, refused.body[:CLASSIFIED_CHARS], attempt.route
    billed = status == 200
    if billed and re.fullmatch(r"[45]\d\d", code := str(error.get("code"))):
        status = int(code)
    detail = " ".join(str(error.get("message") or text or "no reason given").split())
    for name, key in zip(route.key_names, route.keys, strict=False):  # a key may be too short for the log to mask
        detail = re.sub(rf"(?<![\w-]){re.escape(key)}(?![\w-])", f"[masked:{name}]", detail)
    said = f"{attempt.place} {'failed in mid-reply' if billed else f'answered {status}'}: {detail.rstrip('.')}."
    advice = refused.headers.get("x-should-retry")

    if status == 402 or NO_CREDIT.search(text):
        return OutOfCredit("fatal", f"{said}\nAdd credit, or pick another model with -m.")
    if status == 429 and "Request too large" in text:  # over a whole minute's tokens, so no wait helps
        return ModelError("overflow", said)
    if status == 429 or (billed and "rate_limit" in text):
        return ModelError("fatal" if advice == "false" else "rate_limit", said, _retry_after(refused.headers), billed)
    if status == 413 or OVERFLOW.search(text):
        return ModelError("overflow", said)
    if status == 401 or BAD_KEY.search(text) or (status == 403 and not route.keys):
        return ModelError("fatal", f"{said}\n{key_advice(route, attempt.key_name)}")
    # A model's name may hold any word, and llama.cpp refuses an image with a 500.
    about_images = BAD_IMAGE.search(detail[:CLASSIFIED_CHARS].replace(route.name.split("/")[-1], ""))
    if attempt.images and about_images and status in (*INVALID, 500):
        return ModelError("bad_image", said)
    if status in INVALID and STALE_REASONING.search(text):
        return ModelError("stale_reasoning", said)
    if status == 404 or (status in INVALID and BAD_NAME.search(text)):
        return ModelError("fatal", f"{said}\n{name_advice(route)}")
    if advice == "true" or (advice != "false" and (status == 200 or status >= 500 or status in TRANSIENT)):
        return ModelError("transient", said, _retry_after(refused.headers), billed)
    if 300 <= status < 400:  # it is not followed, since the conversation would go along
        said += f"\nIt points to {refused.headers.get('location')}. Correct the base URL."
    return ModelError("fatal", said)


def disconnection(error: BaseException, place: str, seen: bool) -> ModelError:
    """Classifies a network error, and returns it as a `ModelError`.

    A server that has been `seen` may be restarting, and a network may be down for a moment. But an address that turns
    away the first request is most likely wrong.
    """
    chain = list(causes(error))
    why = next((str(cause) for cause in reversed(chain) if str(cause)), type(error).__name__).rstrip(".")
    if not any(re.match(r"Connect(Error|Timeout)|ClientConnector", type(cause).__name__) for cause in chain):
        return ModelError("transient", f"The connection to {place} broke: {why}.", billed=True)
    refused = any(isinstance(cause, ConnectionRefusedError) for cause in chain)
    said = f"Cannot reach {place}: {'connection refused' if refused else why}."
    if seen:
        return ModelError("transient", said)
    if refused or any(isinstance(cause, ssl.SSLCertVerificationError) for cause in chain):
        return ModelError("fatal", f"{said}\nCheck the address, and that the server is running.")
    return ModelError("transient", f"{said}\nCheck the address, and your network.")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields the error, and those that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        grouped = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = grouped or error.__cause__ or error.__context__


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
    close = None if route.row else table.nearest(route.name)
    return f"Did you mean -m {close}?" if close else f"Check the model's name ({route.name}); it is PROVIDER/MODEL."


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


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    for name, per_second in ("retry-after-ms", 1000), ("retry-after", 1):
        value = headers.get(name, "").strip()
        if re.fullmatch(r"[0-9]+(\.[0-9]*)?", value):
            return min(float(value) / per_second, LONGEST_WAIT_SECONDS)
    date = parsedate_tz(headers.get("retry-after", "").strip())
    return round(max(mktime_tz(date) - time.time(), 0.0), 3) if date and 1970 <= date[0] <= 9999 else None
