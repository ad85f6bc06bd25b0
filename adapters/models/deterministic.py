"""A scripted model, for tests and demos. The nth request of a run gets the nth output, even across a resume."""

from typing import Any

import anyio
import msgspec

from runtime.adapters.models.route import Route
from runtime.engine.ports import Emit, ModelError
from runtime.schemas import events as ev
from runtime.schemas.config import Amount
from runtime.schemas.messages import Call, Completion, Delta, Reply, Request, Usage

PIECE_CHARS = 16


class ScriptedCall(msgspec.Struct, forbid_unknown_fields=True):
    """A tool call in a scripted reply."""

    name: str
    """The tool."""
    arguments: dict[str, Any] | str = {}
    """Its arguments. A string is sent as it is, so it can be broken JSON."""
    id: str = ""
    """The call's id. If empty, one is made."""


class ScriptedOutput(msgspec.Struct, forbid_unknown_fields=True):
    """One entry of `model.outputs`: a reply, or a failure."""

    text: str = ""
    """What the model says."""
    thinking: str = ""
    """Its reasoning."""
    command: str = ""
    """Short for one call of `bash`, in the run's dialect."""
    calls: tuple[ScriptedCall, ...] = ()
    """Its tool calls."""
    finish_reason: str = ""
    """Such as `length`."""
    cost: Amount | None = None
    """In USD, in place of `cost_per_call`."""
    usage: Usage | None = None
    """Tokens, as `input`, `output`, `cache_read` and `cache_write`."""
    delay: Amount = 0.0
    """Seconds that it takes, spread over the text."""
    error: str = ""
    """If set, the attempt fails with this message, after any text."""
    error_kind: ev.FailureKind = "transient"
    """The kind of that failure."""
    retry_after: Amount | None = None
    """The seconds that the failure asks to wait."""


class Deterministic:
    """The model that replays `model.outputs`."""

    class Options(msgspec.Struct):
        """The settings of this model."""

        outputs: tuple[str | ScriptedOutput, ...] = ()
        """The replies, in order. A string is a reply with only that text."""
        cost_per_call: Amount = 0.0
        """USD for each reply."""

    def __init__(self, route: Route) -> None:
        self._options = msgspec.convert(route.config.options, self.Options)
        self._dialect = route.config.dialect

    async def complete(self, request: Request, emit: Emit) -> Completion:
        """Streams and returns the output for this request's number."""
        outputs = self._options.outputs
        if request.number >= len(outputs):
            raise ModelError("fatal", f"The scripted model has run out: model.outputs has {len(outputs)} replies.")
        scripted = outputs[request.number]
        output = ScriptedOutput(scripted) if isinstance(scripted, str) else scripted
        text, calls = output.text, list(output.calls)
        if output.command and self._dialect == "text":
            text = f"{text}\n```bash\n{output.command}\n```".lstrip()
        elif output.command:
            calls.insert(0, ScriptedCall("bash", {"command": output.command}))

        if output.thinking:
            emit(Delta("thinking", output.thinking))
        pieces = [text[at : at + PIECE_CHARS] for at in range(0, len(text), PIECE_CHARS)] or [""]
        for piece in pieces:
            await anyio.sleep(output.delay / len(pieces))
            emit(Delta("text", piece))
        if output.error:
            raise ModelError(output.error_kind, output.error, output.retry_after)
        reply = Reply(
            text, tuple(Call(call.id, call.name, _json(call.arguments)) for call in calls),
            output.finish_reason or ("tool_calls" if calls else "stop"),
            {"reasoning_content": output.thinking} if output.thinking else {},
        )  # fmt: skip
        return Completion(reply, output.usage, self._options.cost_per_call if output.cost is None else output.cost)


def _json(arguments: dict[str, Any] | str) -> str:
    return arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
