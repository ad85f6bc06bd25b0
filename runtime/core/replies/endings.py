"""Classifies the reason that a provider gives for a reply's end. Only a known good ending is an answer."""

from typing import Literal

Ending = Literal["whole", "length", "overflow", "refused", "malformed", "broken", "unknown"]

WITH_CALLS = "tool_calls", "tool_call", "tool_use", "function_call"
REASONS: dict[Ending, str] = {
    "whole": "stop end_turn stop_sequence eos eos_token complete completed " + " ".join(WITH_CALLS),
    "length": "length max_tokens max_output_tokens",
    "overflow": "model_context_window_exceeded model_length context_length_exceeded",
    "refused": (
        "refusal content_filter content_filtered guardrail_intervened sensitive error_toxic safety image_safety"
        " recitation blocklist prohibited_content spii model_armor language"
    ),
    "malformed": (
        "malformed_function_call malformed_response malformed_tool_use malformed_model_output unexpected_tool_call"
        " too_many_tool_calls schema_enforcement_failed"
    ),
    "broken": "error network_error insufficient_system_resource abort aborted cancelled timeout",
}
_ENDINGS = {reason: kind for kind, reasons in REASONS.items() for reason in reasons.split()}


def ending(finish_reason: str) -> Ending:
    """Returns what a finish reason means. A model class that gives none has returned a whole reply."""
    return _ENDINGS.get(finish_reason.lower(), "unknown") if finish_reason else "whole"
