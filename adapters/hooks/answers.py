"""Reads what one hook returned as an answer, and merges the answers of several."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec

from runtime.core.text import clip
from runtime.schemas.hooks import AFTER_WORK, GUARDS, HookAnswer

MAX_TEXT_CHARS = 10_000
MAX_NOTICE_CHARS = 2000
TAKE_PLAIN_TEXT = "SessionStart", "SubagentStart", "UserPromptSubmit"
ONLY_TOLD = "Notification", "SessionEnd"

Decision = Literal["", "allow", "ask", "deny"]
STRICTNESS: tuple[Decision, ...] = "", "allow", "ask", "deny"
DECISIONS: dict[str, Decision] = {
    "": "", "allow": "allow", "approve": "allow", "ask": "ask", "deny": "deny", "block": "deny",
}  # fmt: skip
DENIAL = re.compile(r"""(?i)["']?(permissionDecision|decision|behavior)["']?\s*:\s*["']\s*(deny|block)""")


class HookFailed(Exception):
    """A hook gave no usable answer. The text follows the hook's name in a sentence."""


class HookNotRun(HookFailed):
    """A hook could not even be started where, or as, it had to be."""


class Exit(NamedTuple):
    """How a hook's command ended."""

    code: int
    stdout: str
    stderr: str


def from_exit(event: str, ended: Exit) -> HookAnswer:
    """Returns the answer of a command, or raises `HookFailed`. Its `arguments` are still in the hook's own terms."""
    stdout, stderr = ended.stdout.strip().removeprefix("\N{BYTE ORDER MARK}"), ended.stderr.strip()
    if ended.code == 2 and event in GUARDS + AFTER_WORK:
        return HookAnswer("deny", _text(stderr or _stated_reason(event, stdout)))
    if ended.code:
        raise HookFailed(f"exited with {ended.code}{': ' + stderr if stderr else '.'}")
    try:
        return from_value(event, _printed(event, stdout))
    except HookFailed as error:
        # A guard that pastes the model's command into its JSON breaks it, for any command with a quote.
        if event in GUARDS and DENIAL.search(stdout):
            return HookAnswer("deny", _text(stdout), notices=(f"A {event} hook's denial holds, though it {error}",))
        raise


def _printed(event: str, stdout: str) -> object:
    """Returns a command's output as a JSON object or as plain text, or raises `HookFailed`."""
    if not (stdout.startswith("{") and stdout.endswith("}")):
        if event not in TAKE_PLAIN_TEXT and DENIAL.search(stdout):
            raise HookFailed("printed other text around its JSON.")
        return stdout
    try:
        return msgspec.json.decode(stdout)
    except (msgspec.DecodeError, RecursionError) as error:
        raise HookFailed(f"printed broken JSON: {error}") from None


def _stated_reason(event: str, stdout: str) -> str:
    """Returns the reason of a hook that blocked by its exit code, but explained itself on stdout."""
    with suppress(HookFailed, msgspec.DecodeError, RecursionError):
        said = from_value(event, msgspec.json.decode(stdout))
        return said.reason or "\n".join(said.notices) or stdout
    return stdout


def from_value(event: str, value: object) -> HookAnswer:
    """Returns the answer for a hook's JSON object or plain text, or raises `HookFailed`."""
    if value is None or isinstance(value, str):
        return HookAnswer(context=_text(value) if event in TAKE_PLAIN_TEXT else "")
    if not isinstance(value, dict):
        raise HookFailed(f"returned {clip(repr(value), 80)}, which is not a dict, a text or None.")
    notices = (clip(message, MAX_NOTICE_CHARS),) if (message := _text(value.get("systemMessage"))) else ()
    if event in ONLY_TOLD:
        return HookAnswer(notices=notices)
    specific = _table(value.get("hookSpecificOutput"))
    decision, reason, updated = _decision(event, value, specific)
    halt = ""
    if value.get("continue") is False:
        halt = f"A {event} hook stopped the run. {_text(value.get('stopReason'))}".strip()
    return HookAnswer(decision, reason, updated, _text(specific.get("additionalContext")), halt, notices)


def merged(answers: Sequence[HookAnswer]) -> HookAnswer:
    """Merges answers: the strictest decision wins, texts add up, and changes of the input apply in their order."""
    decision = STRICTNESS[max((STRICTNESS.index(answer.decision) for answer in answers), default=0)]
    updates = [answer.arguments for answer in answers if answer.arguments is not None]
    return HookAnswer(
        decision,
        "\n".join(dict.fromkeys(answer.reason for answer in answers if answer.reason and answer.decision == decision)),
        {key: value for update in updates for key, value in update.items()} if updates else None,
        "\n\n".join(dict.fromkeys(answer.context for answer in answers if answer.context)),
        next((answer.halt for answer in answers if answer.halt), ""),
        tuple(dict.fromkeys(notice for answer in answers for notice in answer.notices)),
    )


def _decision(event: str, output: dict[str, Any], specific: dict[str, Any]) -> tuple[Decision, str, Any]:
    """Returns the decision that counts for the event, its reason, and any new input."""
    word, reason, updated = output.get("decision"), output.get("reason"), None
    if event == "PreToolUse":
        word, updated = specific.get("permissionDecision") or word, specific.get("updatedInput")
        reason = specific.get("permissionDecisionReason") or reason
        if not word and output.get("permissionDecision") in ("ask", "deny"):  # where it is often put by mistake
            word, reason = output["permissionDecision"], output.get("permissionDecisionReason")
    elif event == "PermissionRequest" and (inner := _table(specific.get("decision"))):
        word, reason, updated = inner.get("behavior"), inner.get("message"), inner.get("updatedInput")
    if (decision := DECISIONS.get(_text(word))) is None:
        raise HookFailed(f"gave the unknown decision {clip(repr(word), 80)}.")
    if not (decision == "deny" or updated is None or isinstance(updated, dict)):
        raise HookFailed("gave an updatedInput that is not an object.")
    about_permission = event in ("PreToolUse", "PermissionRequest")
    if not (about_permission or (decision == "deny" and event in GUARDS + AFTER_WORK)):
        return "", "", None
    return decision, _text(reason), None if decision == "deny" else updated


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(value: object) -> str:
    return "" if value is None else clip(str(value).strip(), MAX_TEXT_CHARS)
