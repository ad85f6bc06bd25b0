"""Makes a run of a trajectory file. It is untrusted: nothing that the file names is imported, run or fetched."""

import base64
import json
import re
import time
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from runtime.adapters import disk, folders
from runtime.adapters.logs.codec import sanitized
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.secrets.settings import concealed
from runtime.adapters.tools.mini import SPEC
from runtime.app.archive import Archive, new_id
from runtime.app.export.mini import templates
from runtime.app.export.mini.reenact import OBSERVATIONS, Reenactment
from runtime.app.export.mini.shapes import FORMATS, MARKER, File, Settings
from runtime.app.export.mini.trajectory import Said, Trajectory, understood
from runtime.core import patch
from runtime.errors import InputError
from runtime.schemas import config as settings
from runtime.schemas import events as ev
from runtime.schemas.actions import ToolSpec
from runtime.schemas.messages import Image

MAX_FILE_BYTES = 250_000_000
INLINE_IMAGE = re.compile(
    r"data:(image/(?:png|jpeg|gif|webp));base64,((?:[\w+/]{4})*+(?:[\w+/]{2}==|[\w+/]{3}=)?)", re.A
)


async def import_trajectory(path: Path, archive: Archive) -> str:
    """Stores a trajectory as a new run, and returns its id. If it raises `InputError`, no run was made."""
    document = _document(path)
    try:
        file = msgspec.convert(document, File, strict=False)
    except (msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{path} is not a mini-swe-agent trajectory: {error}.") from None
    if file.trajectory_format not in FORMATS:
        raise InputError(f"{path} is in the format {file.trajectory_format!r}. These are read: {', '.join(FORMATS)}.")
    if odd := [at for at, message in enumerate(file.messages) if not (message.role or message.type or message.output)]:
        raise InputError(f"{path} is not a mini-swe-agent trajectory: `$.messages[{odd[0]}]` has no role.")

    trajectory = understood(file)
    setup = _setup(trajectory, file.info.config)
    begun = next((turn.time for turn in trajectory.turns if turn.time), time.time())
    started = ev.RunStarted(ev.FORMAT, new_id(), setup, foreign=True, seq=1, time=round(begun, 3))
    run = Reenactment(started, await _store_images(trajectory, archive))
    try:
        run.play(trajectory)
    except InputError as error:
        raise InputError(f"Cannot import {path}: {error}") from None
    run.origin.keep(document)
    origin = patch.tree(run.origin)
    await archive.store.create(started.run, list(map(sanitized, [replace(started, origin=origin), *run.events[1:]])))
    return started.run


def _document(path: Path) -> Any:
    """Reads the file as plain data with its keys masked, since mini-swe-agent saves those that a config held."""
    try:
        # Python's own JSON wrote it, so it may hold NaN and lone surrogates, which no log does.
        document = json.loads(disk.read_text(path, MAX_FILE_BYTES, "a trajectory"), parse_constant=lambda _: None)
        document = {"messages": document} if isinstance(document, list) and document else document
        info = document.get("info") if isinstance(document, dict) else None
        config = info.get("config") if isinstance(info, dict) else None
        secrets = Secrets(settings.Config(model=settings.ModelConfig(options={"imported": config})))
        if isinstance(info, dict) and config:
            info["config"] = concealed(config)
        return msgspec.json.decode(secrets.mask(json.dumps(document, ensure_ascii=False).encode(errors="replace")))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a mini-swe-agent trajectory, which is JSON: {error}.") from None


def _setup(trajectory: Trajectory, saved: Settings) -> settings.Setup:
    """Returns settings that reproduce the trajectory's messages, and cuts the first message down to its task."""
    instance_template = "{{ task }}"
    if trajectory.turns and isinstance(first := trajectory.turns[0], Said):
        first.text, instance_template = templates.find_task(first.text, saved.agent.instance_template)
    accepted = [step.reply for step in trajectory.steps if step.reply and step.rejection is None]
    names = {call.name for reply in accepted for call in reply.calls}
    in_text = not names and (accepted or saved.model.action_regex or saved.agent.action_regex)

    def plain(template: str, otherwise: str) -> str:
        return template if templates.is_plain(template) else otherwise

    limits = saved.agent
    config = settings.Config(
        settings.AgentConfig(
            mode="yolo", confirm_exit=False, stuck_limit=0, submit_marker=MARKER,
            step_limit=limits.step_limit, cost_limit=limits.cost_limit,
            wall_time_limit_seconds=limits.wall_time_limit_seconds,
            max_consecutive_format_errors=limits.max_consecutive_format_errors,
            system_template=templates.literal(trajectory.system), instance_template=instance_template,
        ),
        settings.ModelConfig(
            model_name=saved.model.model_name or "unknown",
            dialect="text" if in_text else "tools", action_regex=trajectory.action_regex,
            observation_template=plain(saved.model.observation_template, OBSERVATIONS[0]),
            format_error_template=plain(saved.model.format_error_template, "{{ error }}"),
        ),
        settings.EnvironmentConfig(
            cwd=folders.real(), timeout=saved.environment.timeout or 30, image=saved.environment.image or ""
        ),
        context=settings.ContextConfig(compact=False),
        snapshots=settings.SnapshotsConfig(enabled=False),
    )  # fmt: skip
    others = (ToolSpec(name, "", {"type": "object"}, "execute") for name in sorted(names - {SPEC.name, ""}))
    return settings.Setup(config, (SPEC, *others), workspace=saved.environment.cwd or config.environment.cwd)


async def _store_images(trajectory: Trajectory, archive: Archive) -> dict[str, Image]:
    """Stores the inline images, and returns them by URL. One that is not in the file is not fetched."""
    shown = [result.shown for step in trajectory.steps for result in step.results]
    links = {link for said in (*trajectory.turns, *shown) if isinstance(said, Said) for link in said.links}
    inline = filter(None, map(INLINE_IMAGE.fullmatch, links))
    return {found[0]: Image(await archive.blobs.put(base64.urlsafe_b64decode(found[2])), found[1]) for found in inline}
