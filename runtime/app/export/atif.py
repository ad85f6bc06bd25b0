"""A run in the Agent Trajectory Interchange Format, which Harbor and Terminal-Bench read."""

from collections.abc import Iterator
from typing import Any

import msgspec

from runtime import __version__
from runtime.app.archive import Archive, Recording
from runtime.app.export.sharing import shared_transcript
from runtime.core.request import offered
from runtime.schemas.messages import Usage
from runtime.schemas.updates import ActionItem, ModelCall, Notice, UserInput
from runtime.view import captions
from runtime.view.transcript import Entry, Transcript

VERSION = "ATIF-v1.8"
Json = dict[str, Any]


async def export(recording: Recording, archive: Archive) -> bytes:
    """Returns the run as a scrubbed ATIF trajectory."""
    return (captions.pretty(_trajectory(await shared_transcript(recording, archive))) + "\n").encode()


def _trajectory(transcript: Transcript) -> Json:
    state, steps = transcript.state, list(_steps(transcript))
    counted = state.spend.usage if state.spend.usage != Usage() else None
    totals = {f"total_{name}": value for name, value in _metrics(counted, state.spend.total).items()}
    return _known(
        schema_version=VERSION,
        session_id=state.run,
        trajectory_id=state.run,
        agent=_known(
            name="runtime",
            version=__version__,
            model_name=state.config.model.model_name or None,
            tool_definitions=list(map(msgspec.Raw, offered(state))) or None,
        ),
        steps=[{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        final_metrics=totals | {"total_steps": len(steps)},
        subagent_trajectories=list(map(_trajectory, transcript.children.values())) or None,
        extra={"status": transcript.status, "reason": state.reason, "cost_estimated": state.spend.estimated},
    )


def _steps(transcript: Transcript) -> Iterator[Json]:
    yield {"timestamp": captions.when(transcript.time).isoformat(), "source": "system", "message": transcript.system}
    for entry in transcript.entries:
        if step := _step(entry, transcript):
            rewound = not isinstance(entry, Notice) and transcript.undone(entry.seq)
            extra = _known(seq=entry.seq, rewound=rewound or None, **step.pop("extra", {}))
            yield {"timestamp": captions.when(entry.time).isoformat(), **step, "extra": extra}


def _step(entry: Entry, transcript: Transcript) -> Json | None:
    """Returns an entry's ATIF step, if any. Only a step of the run is an `agent` step, so the two counts agree."""
    match entry:
        case UserInput():
            return {"source": "user", "message": entry.text, "extra": {"images_left_out": len(entry.images) or None}}
        case ActionItem():
            source = "user" if entry.by == "user" else "system"
            message = captions.call(entry.action)[0]
            return {"source": source, "message": message, "observation": {"results": [_result(entry, transcript)]}}
        case ModelCall(reply=reply) if reply and entry.is_step:
            results = [{"content": entry.rejection}] if entry.rejection else []
            results += (_result(item, transcript) for item in entry.actions)
            return _known(
                source="agent",
                model_name=entry.model,
                message=reply.text,
                reasoning_content=reply.thinking or None,
                tool_calls=list(map(_call, entry.actions)) or None,
                observation={"results": results} if results else None,
                metrics=_metrics(entry.usage, entry.cost) or None,
                extra={"step": entry.step, "rejected": bool(entry.rejection) or None},
            )
        case ModelCall():
            message = captions.heading(entry) + (f": {entry.failure.message}" if entry.failure else "")
            return {"source": "system", "message": message, "extra": _metrics(entry.usage, entry.cost)}
        case Notice(kind="note" | "retry" | "trouble" | "compaction" | "rewind"):
            message = f"{entry.title}\n{entry.text}".strip()
            return {"source": "system", "message": message, "extra": {"kind": entry.kind}}
    return None


def _call(item: ActionItem) -> Json:
    return {
        "tool_call_id": item.key,
        "function_name": item.action.tool,
        "arguments": item.action.arguments,
        "extra": _known(verdict=item.verdict, approved=item.answer and item.answer.allow),
    }


def _result(item: ActionItem, transcript: Transcript) -> Json:
    note = captions.left_out(item, transcript)
    child = (
        [{"trajectory_id": transcript.children[item.child].state.run}] if item.child in transcript.children else None
    )
    return _known(
        source_call_id=item.key if item.by == "model" else None,
        content=item.shown,
        subagent_trajectory_ref=child,
        extra=_known(result=item.result, code=item.outcome and item.outcome.code, note=note or None),
    )


def _metrics(usage: Usage | None, cost: float | None) -> Json:
    return _known(
        prompt_tokens=usage and usage.prompt,
        completion_tokens=usage and usage.output,
        cached_tokens=usage and usage.cache_read,
        cost_usd=cost,
    )


def _known(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
