"""Assembles a reply from Chat Completions chunks, whichever transport brought them."""

from typing import Any

from runtime.engine.ports import Emit, ModelError
from runtime.schemas.messages import Call, Completion, Delta, Reply, Usage


class Assembler:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._text: list[str] = []
        self._calls: dict[int, list[str]] = {}
        self._finish = ""
        self._usage: Usage | None = None

    def add(self, chunk: dict[str, Any]) -> None:
        if usage := chunk.get("usage"):
            self._usage = Usage(usage["prompt_tokens"], usage["completion_tokens"])
        for choice in chunk.get("choices") or ():
            self._finish = choice.get("finish_reason") or self._finish
            delta = choice.get("delta") or {}
            if text := delta.get("content"):
                self._text.append(text)
                self._emit(Delta("text", text))
            for piece in delta.get("tool_calls") or ():
                function = piece.get("function") or {}
                call = self._calls.setdefault(
                    piece.get("index", 0), [piece.get("id") or "", function.get("name") or ""]
                )
                call.append(function.get("arguments") or "")

    def finish(self) -> Completion:
        if not self._finish:
            raise ModelError("transient", "The stream ended before the reply did.", billed=True)
        calls = tuple(Call(call_id, name, "".join(pieces)) for call_id, name, *pieces in self._calls.values())
        return Completion(Reply("".join(self._text), calls, self._finish), self._usage)
