"""Assembles a reply from Chat Completions chunks, whichever transport brought them."""

import json
from collections import defaultdict
from typing import Any

from runtime.adapters.models.failures import Refused
from runtime.adapters.models.reasoning import ProviderFields, as_text, joined
from runtime.core.replies.endings import ending
from runtime.engine.ports import Emit, ModelError
from runtime.schemas.messages import Call, Completion, Delta, Reply, Usage

MAX_REPLY_CHARS = 8_000_000
MAX_TOKENS = 10**12
OWN_FIELDS = frozenset({"role", "content", "refusal", "tool_calls", "function_call", "annotations", "channel", "index"})
OWN_CALL_FIELDS = frozenset({"index", "id", "type", "function"})


class _OpenCall:
    def __init__(self) -> None:
        self.id, self.name = "", ""
        self.arguments: list[str] = []
        self.fields = ProviderFields()

    def continues(self, call_id: str, name: str, arguments: str) -> bool:
        """Returns whether a piece belongs to this call.

        Some servers give every call the same index, or none; others repeat the id and the name in each piece.
        """
        if not (name and self.name):
            return True
        if name != self.name or (call_id and call_id != self.id):
            return False
        opens = arguments.startswith("{") or not (arguments or call_id)
        return not (opens and self._is_whole())

    def whole(self) -> Call:
        call_id = self.id.partition("__thought__")[0]  # litellm adds Gemini's signature, which the fields hold too
        return Call(joined([call_id]), joined([self.name]), joined(self.arguments), self.fields.whole())

    def _is_whole(self) -> bool:
        ends = bool(self.arguments) and self.arguments[-1].rstrip().endswith("}")
        return ends and not isinstance(decoded("".join(self.arguments)), str)


class Assembler:
    """Builds one reply from a stream's chunks, and emits its text as it arrives."""

    def __init__(self, emit: Emit) -> None:
        self.finish_reason = ""
        self.cost: object = None
        """What the provider says that it charged."""
        self._emit = emit
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._fields = ProviderFields()
        self._calls: list[_OpenCall] = []
        self._open: dict[object, _OpenCall] = {}
        self._tokens: dict[str, int] = defaultdict(int)
        self.chars = 0

    def add(self, chunk: Any) -> bool:
        """Takes a chunk, and returns whether it brought the reply any further, which a keep-alive does not.

        An API's reader may add `progress`, for characters that it passes on later, and `closed`, for a proper end.
        """
        before = self.chars
        try:
            if chunk.get("error") or chunk.get("object") == "error":
                raise Refused(200, json.dumps(chunk))
            self.chars += int(chunk.get("progress", 0))
            if chunk.get("closed") and self.chars and not self.finish_reason:
                self._choice({"finish_reason": "stop"})
            if usage := chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage"):
                self._count(usage)
            for choice in chunk.get("choices") or ():
                if not choice.get("index"):
                    self._choice(choice)
        except (AttributeError, TypeError, ValueError):
            raise malformed(chunk) from None
        if self.chars > MAX_REPLY_CHARS:
            raise ModelError("transient", f"The reply went on for over {MAX_REPLY_CHARS} characters.", billed=True)
        return self.chars > before

    def finish(self) -> Completion:
        """Returns the completion, or raises `ModelError` if the stream ended early."""
        if not self.finish_reason:
            what = "ended before the reply did" if self.chars else "was empty"
            raise ModelError("transient", f"The model's stream {what}.", billed=True)
        calls = tuple(call.whole() for call in self._calls)
        fields = self._fields.whole(held=("thought_signatures",) if any(call.opaque for call in calls) else ())
        reason = "length" if ending(self.finish_reason) == "length" else self.finish_reason
        if self._refusal:  # OpenAI gives it a field of its own, and ends the reply as usual
            reason, fields = "refusal", fields | {"refusal": joined(self._refusal)}
        return Completion(Reply(joined(self._text), calls, reason, fields), self._usage())

    def _choice(self, choice: dict[str, Any]) -> None:
        delta = choice.get("delta") or choice.get("message") or {}
        if isinstance(parts := delta.get("content"), list):  # Mistral's reasoning is among them
            delta = {"reasoning_content": "".join([as_text(part.get("thinking")) for part in parts])} | delta
        if refusal := as_text(delta.get("refusal")):
            self._refusal.append(refusal)
            self.chars += len(refusal)
        before = self._fields.chars
        if not delta.keys() <= OWN_FIELDS and (thought := self._fields.add(delta, OWN_FIELDS)):
            self._emit(Delta("thinking", joined([thought])))
        self.chars += self._fields.chars - before
        if text := as_text(delta.get("content")):
            self._text.append(text)
            self.chars += len(text)
            self._emit(Delta("text", joined([text])))
        for piece in delta.get("tool_calls") or ():
            self._call(piece)
        if function := delta.get("function_call"):  # the form that `tool_calls` replaced
            self._call({"function": function})
        if (reason := choice.get("finish_reason")) == "error":
            raise Refused(200, json.dumps({"error": choice.get("error") or "The provider gave no reason."}))
        if ending(str(native := choice.get("native_finish_reason") or "")) in ("refused", "malformed"):
            reason = native  # OpenRouter may call it `stop`
        if reason and ending(self.finish_reason) == "whole":  # a good ending does not undo a bad one
            self.chars += not self.finish_reason
            self.finish_reason = joined([str(reason)])

    def _call(self, piece: dict[str, Any]) -> None:
        function = piece.get("function") or {}
        call_id, name = str(piece.get("id") or ""), str(function.get("name") or "")
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        call = self._open.get(piece.get("index"))
        if call is None or not call.continues(call_id, name, arguments):
            call = self._open[piece.get("index")] = _OpenCall()
            self._calls.append(call)
            self.chars += 1 + len(name)
        call.id, call.name = call.id or call_id, call.name or name
        if arguments:
            call.arguments.append(arguments)
            self.chars += len(arguments)
        call.fields.add(piece, OWN_CALL_FIELDS)

    def _count(self, usage: dict[str, Any]) -> None:
        """Records token counts.

        Counts may come in parts, or again and again. The last is right: Gemini's first count of a prompt is too high.
        """
        for name, value in (usage | (usage.get("prompt_tokens_details") or {})).items():
            if isinstance(value, int | float) and 0 < value < MAX_TOKENS:
                self._tokens[name] = int(value)
        self.cost = usage.get("cost", self.cost)

    def _usage(self) -> Usage | None:
        tokens = self._tokens
        if not (prompt := tokens["prompt_tokens"]):
            return None
        read = min(tokens["cached_tokens"] or tokens["prompt_cache_hit_tokens"], prompt)
        written = min(tokens["cache_write_tokens"] or tokens["cache_creation_input_tokens"], prompt - read)
        # xAI and Gemini count reasoning in the total alone.
        return Usage(
            prompt - read - written, max(tokens["completion_tokens"], tokens["total_tokens"] - prompt), read, written
        )


def malformed(chunk: Any) -> ModelError:
    """Returns the error for a chunk that is not of its API's form."""
    return ModelError("transient", f"The stream holds a malformed chunk: {chunk!r}", billed=True)


def decoded(data: str) -> Any:
    """Parses JSON, and returns any other text as it is.

    msgspec would refuse half a surrogate pair, which is what a chunk may end in.
    """
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return data
