"""A run as OpenTelemetry spans in the GenAI conventions: one trace for each turn, in OTLP's JSON encoding."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any

import msgspec

from runtime import __version__
from runtime.adapters import registry
from runtime.app.archive import Archive, Recording
from runtime.app.export.sharing import shared_transcript
from runtime.schemas.messages import Reply
from runtime.schemas.updates import ActionItem, ModelCall, Notice, Stop, UserInput
from runtime.view import captions
from runtime.view.transcript import Entry, Transcript, actions_of

try:
    from opentelemetry.exporter.otlp.json.common.trace_encoder import encode_spans
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import Event, ReadableSpan
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope
    from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags
except ImportError:
    raise registry.missing_extra("otlp", "The otlp format") from None

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
"""The conventions leave messages out unless they are asked for."""
CONTENT = frozenset({
    "gen_ai.system_instructions", "gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.call.arguments",
    "gen_ai.tool.call.result",
})  # fmt: skip
PROVIDERS = {
    "azure": "azure.ai.openai", "bedrock": "aws.bedrock", "gemini": "gcp.gemini", "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai", "xai": "x_ai",
}  # fmt: skip
"""Where the conventions' name is not litellm's."""
RESOURCE = Resource({"service.name": "runtime", "service.version": __version__})
SCOPE = InstrumentationScope("runtime", __version__)


async def export(recording: Recording, archive: Archive) -> bytes:
    """Returns the run's scrubbed spans as the JSON body of an OTLP request."""
    content = os.environ.get(CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
    spans = list(_Tracer(await shared_transcript(recording, archive), content).turns(None))
    return msgspec.json.encode(encode_spans(spans).to_dict()) + b"\n"


class _Tracer:
    """Builds finished spans from a transcript, so that no sampler or limit of this process can drop any."""

    def __init__(self, transcript: Transcript, content: bool) -> None:
        self._transcript, self._content = transcript, content

    def turns(self, parent: SpanContext | None) -> Iterator[ReadableSpan]:
        transcript = self._transcript
        for number, entries in enumerate(transcript.turns(), 1):
            turn = self._context(f"turn {number}", parent)
            spans = [span for entry in entries for span in self._entry(entry, turn)]
            notices = [entry for entry in entries if isinstance(entry, Notice)]
            status = next((notice.status for notice in reversed(notices) if isinstance(notice, Stop)), "unfinished")
            times = [entry.time for entry in entries] or [transcript.time]
            inputs = [_message("user", [_text(entry.text)]) for entry in entries if isinstance(entry, UserInput)]
            attributes = {
                "gen_ai.agent.name": "runtime",
                "gen_ai.agent.id": transcript.state.run,
                "gen_ai.agent.version": __version__,
                **_model(transcript.state.config.model.model_name),
                "gen_ai.system_instructions": _json([_text(transcript.system)]),
                "gen_ai.input.messages": _json(inputs),
                "runtime.status": status,
            }
            end = max([*times, *((span.end_time or 0) / 1e9 for span in spans)])
            events = [Event(each.title, {"runtime.kind": each.kind}, _nanoseconds(each.time)) for each in notices]
            error = "failed" if status == "failed" else ""
            yield self._span("invoke_agent", "runtime", turn, parent, times[0], end, attributes, error, events)
            yield from spans

    def _entry(self, entry: Entry, turn: SpanContext) -> Iterator[ReadableSpan]:
        if isinstance(entry, ModelCall):
            yield self._chat(entry, turn)
        for item in actions_of(entry):
            yield from self._tool(item, turn)

    def _chat(self, call: ModelCall, turn: SpanContext) -> ReadableSpan:
        attributes = _model(call.model) | {
            "runtime.seq": call.seq,
            "runtime.step": call.step if call.is_step else None,
            "runtime.summary": call.summarizes or None,
            "runtime.rewound": self._transcript.undone(call.seq) or None,
            "runtime.cost": call.cost,
            "runtime.cost_estimated": call.estimated or None,
        }
        if usage := call.usage:
            attributes |= {
                "gen_ai.usage.input_tokens": usage.prompt,
                "gen_ai.usage.output_tokens": usage.output,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
                "gen_ai.usage.cache_write.input_tokens": usage.cache_write,
            }
        if reply := call.reply or (call.summary is not None and Reply(call.summary)):
            parts = [_text(text, kind) for kind, text in (("reasoning", reply.thinking), ("text", reply.text)) if text]
            parts += [
                {"type": "tool_call", "id": item.key, "name": item.action.tool, "arguments": item.action.arguments}
                for item in call.actions
            ]
            message = _message("assistant", parts) | {"finish_reason": reply.finish_reason}
            attributes["gen_ai.output.messages"] = _json([message])
            attributes["gen_ai.response.finish_reasons"] = [reply.finish_reason] if reply.finish_reason else None
        error = "" if reply else "no_reply"
        if call.failure:
            error = call.failure.kind
        context, end = self._context(f"request {call.seq}", turn), call.ended or call.time
        return self._span("chat", call.model, context, turn, call.time, end, attributes, error)

    def _tool(self, item: ActionItem, turn: SpanContext) -> Iterator[ReadableSpan]:
        attributes = {
            "gen_ai.tool.name": item.action.tool,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": item.key,
            "gen_ai.tool.call.arguments": _json(item.action.arguments),
            "gen_ai.tool.call.result": item.shown,
            "process.exit.code": item.outcome and item.outcome.code,
            "runtime.by": item.by,
            "runtime.verdict": item.verdict and item.verdict.decision,
            "runtime.approved": item.answer and item.answer.allow,
            "runtime.result": item.result,
            "runtime.note": captions.left_out(item, self._transcript) or None,
        }
        error = (item.outcome.ended or "tool_error") if item.outcome and item.failed else ""
        context, start = self._context(f"action {item.id}", turn), item.started or item.ended or item.time
        yield self._span("execute_tool", item.action.tool, context, turn, start, item.ended or start, attributes, error)
        if child := self._transcript.children.get(item.child):
            yield from _Tracer(child, self._content).turns(context)

    def _context(self, name: str, parent: SpanContext | None) -> SpanContext:
        """Returns a span's ids. They are derived from the run, so exporting it twice gives the same spans."""
        digest = hashlib.sha256(f"{self._transcript.state.run} {name}".encode()).digest()
        trace = parent.trace_id if parent else int.from_bytes(digest[:16])
        return SpanContext(trace, int.from_bytes(digest[16:24]), False, TraceFlags(TraceFlags.SAMPLED))

    def _span(
        self, operation: str, target: str, context: SpanContext, parent: SpanContext | None, start: float, end: float,
        attributes: dict[str, Any], error: str, events: list[Event] | None = None,
    ) -> ReadableSpan:  # fmt: skip
        common = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": self._transcript.state.run}
        wanted = {
            name: value
            for name, value in (common | attributes | {"error.type": error or None}).items()
            if value is not None and (self._content or name not in CONTENT)
        }
        return ReadableSpan(
            f"{operation} {target}", context, parent, RESOURCE, wanted, events or (),
            kind=SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR if error else StatusCode.UNSET),
            start_time=_nanoseconds(start), end_time=_nanoseconds(max(start, end)), instrumentation_scope=SCOPE,
        )  # fmt: skip


def _model(name: str) -> dict[str, Any]:
    provider = name.partition("/")[0] if "/" in name else "unknown"
    return {"gen_ai.provider.name": PROVIDERS.get(provider, provider), "gen_ai.request.model": name}


def _message(role: str, parts: list[dict[str, Any]]) -> dict[str, Any]:
    return {"role": role, "parts": parts}


def _text(text: str, kind: str = "text") -> dict[str, Any]:
    return {"type": kind, "content": text}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _nanoseconds(time: float) -> int:
    return round(captions.when(time).timestamp() * 1e6) * 1000
