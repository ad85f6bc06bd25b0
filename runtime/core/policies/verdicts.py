"""Verdicts that stay short in the log, and the strictest of several."""

from collections.abc import Iterable

from runtime.schemas.actions import Verdict

STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}


def brief(text: str, chars: int = 80) -> str:
    return text if len(text) <= chars else text[: chars - 1] + "…"


def strictest(verdicts: Iterable[Verdict]) -> Verdict:
    """Among allows, it is the first that needed more than the table."""
    return max(verdicts, key=lambda verdict: (STRICTNESS[verdict.decision], verdict.rule != "table"))


def allowed(rule: str) -> Verdict:
    return Verdict("allow", brief(rule))


def asked(mode: str, reason: str, grants: tuple[str, ...]) -> Verdict:
    return Verdict("ask", f"mode {mode}", brief(reason, 200), grants)


def barred(decision: str, rule: str, subject: str) -> Verdict:
    reason = f"`{brief(subject)}` matches the {decision} rule `{brief(rule)}`"
    return Verdict("deny" if decision == "deny" else "ask", brief(f"{decision} {rule}"), reason)


def unchecked(mode: str, why: str) -> Verdict:
    """For what may be under a rule, when that cannot be told. In yolo there is nobody to ask."""
    return Verdict("deny" if mode == "yolo" else "ask", "unchecked", f"{why}, so the rules cannot be checked")
