"""A run as a trajectory, which mini-swe-agent's inspector opens."""

import base64
import json
from collections.abc import Sequence

import msgspec

from runtime import __version__
from runtime.adapters.secrets.scrubber import Scrubber
from runtime.app.archive import Archive, Recording
from runtime.app.export.mini.conversation import Conversation, Json
from runtime.app.export.mini.origin import Origin
from runtime.app.export.mini.shapes import FORMAT
from runtime.core import patch
from runtime.core.fold import state_of
from runtime.core.state import State
from runtime.errors import InputError
from runtime.schemas import events as ev

LIMIT_STATUSES = {"time": "TimeExceeded", "format": "RepeatedFormatError"}
SAVED_SETTINGS = {
    "agent": (
        "system_template", "instance_template", "step_limit", "cost_limit", "wall_time_limit_seconds",
        "max_consecutive_format_errors", "mode", "confirm_exit",
    ),
    "model": ("model_name", "model_kwargs", "observation_template", "format_error_template"),
    "environment": ("env", "timeout", "image"),
}  # fmt: skip


async def export(recording: Recording, archive: Archive) -> bytes:
    """Returns the run as a trajectory's JSON, with secrets masked."""
    events = recording.events
    state = state_of(events)
    origin = _origin(events[0]) if state.foreign else Origin()
    messages = list(Conversation(events, origin, await _images(events, archive)).messages())
    status = _exit_status(state)
    info: Json = {
        "model_stats": {"instance_cost": state.spend.cost, "api_calls": state.step + (status == "ModelError")},
        "config": origin.info.get("config") or _config(state),
        "exit_status": status,
    }
    # Until it is cut or carried on, an import says of its end what its file did.
    after = events[origin.events - 1 :]
    carried_on = not origin.events or any(type(event) is not ev.RunForked for event in after[1:])
    if after and type(after[0]) is ev.RunStopped and not carried_on:
        info, last = info | origin.info, origin.exit
    else:
        info, last = info | {"runtime_version": __version__}, None
    extra = {"exit_status": info["exit_status"] or status, "submission": ""}
    if last or status:
        messages.append(last or {"role": "exit", "content": state.reason, "extra": extra})

    document = {"info": info, "messages": messages, "trajectory_format": FORMAT, **origin.rest}
    # A mask is a guess. It must change neither what came from a trajectory, nor a patch that a command submits.
    scrub, submission = Scrubber(state.setup, homes=False), state.finish.answer if state.finish else ""
    if carried_on:
        document = scrub(document)
        submission = submission if state.config.agent.submit_marker else scrub(submission)
    submission = document["info"]["submission"] = submission if status == "Submitted" else ""
    if submission or status == "Submitted":
        document["messages"][-1] |= {"content": submission, "extra": extra | {"submission": submission}}
    return scrub.secrets.mask(json.dumps(document, indent=2).encode()) + b"\n"


def _origin(first: ev.Event) -> Origin:
    try:
        return msgspec.convert(getattr(first, "origin", {}), Origin, str_keys=True)
    except msgspec.ValidationError as error:
        raise InputError(f"The log's first event has an `origin` that no import wrote: {error}.") from None


def _exit_status(state: State) -> str:
    """Returns mini-swe-agent's name for how the run ended, or an empty string if it has not."""
    match state.status:
        case "done":
            return "Submitted"
        case "limit":
            return LIMIT_STATUSES.get(state.limit.limit if state.limit else "", "LimitsExceeded")
        case "failed":
            return "ModelError" if state.failures else "RuntimeError"
    return ""


def _config(state: State) -> Json:
    config = patch.tree(state.config)
    saved = {table: {key: config[table][key] for key in keys} for table, keys in SAVED_SETTINGS.items()}
    saved["environment"]["cwd"] = state.setup.workspace
    if state.config.model.dialect == "text":
        saved["model"]["action_regex"] = state.config.model.action_regex
    return saved


async def _images(events: Sequence[ev.Event], archive: Archive) -> dict[str, str]:
    holders = [e.outcome if type(e) is ev.ActionFinished else e for e in events]
    urls = {}
    for image in {image for holder in holders for image in getattr(holder, "images", ())}:
        if content := await archive.blobs.get(image.blob):
            urls[image.blob] = f"data:{image.media_type};base64,{base64.b64encode(content).decode()}"
    return urls
