"""What the tests do with trajectories: import them, export them, and compare them."""

import json
import os

import anyio

from runtime.app.archive import Archive
from runtime.app.export.mini.exporting import export
from runtime.app.export.mini.importing import import_trajectory
from runtime.core.replay import replay

MARKER = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def exported(run):
    archive = Archive()
    return json.loads(anyio.run(export, anyio.run(archive.read, run), archive))


def imported(path):
    """The new run's recording. Every import replays."""
    archive = Archive()
    recording = anyio.run(archive.read, anyio.run(import_trajectory, path, archive))
    assert replay(recording.events) == []
    return recording


def saved(folder, document):
    path = folder / f"{os.urandom(4).hex()}.traj.json"
    path.write_text(json.dumps(document))
    return path


def gist(message):
    """Who says what, whichever API's shape it is in."""
    items = message["output"] if isinstance(message.get("output"), list) else [message]
    text, calls = "", []
    for item in items:
        content = item.get("content") or item.get("output") or ""
        text += content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        calls += [(c["id"], c["function"]["name"], c["function"]["arguments"]) for c in item.get("tool_calls") or ()]
        if item.get("type") == "function_call":
            calls.append((item["call_id"], item["name"], item["arguments"]))
    role = message.get("role") or ("tool" if message.get("type") == "function_call_output" else "assistant")
    return role, text, calls, message.get("tool_call_id") or message.get("call_id")
