"""Executes a run's recorded actions again in a scratch copy of its starting files, and finds what differs."""

import difflib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from runtime.adapters.secrets.scrubber import Scrubber
from runtime.adapters.snapshots.replica import Replica
from runtime.adapters.snapshots.restore import Attributes, obstacles, restore
from runtime.adapters.snapshots.snapshot import Snapshot, logged
from runtime.adapters.snapshots.snapshotter import Snapshotter
from runtime.adapters.snapshots.store import Change, GitStore, SnapshotMissing
from runtime.adapters.tools.search import IGNORED_NOTE
from runtime.adapters.tools.toolbox import Toolbox, gather
from runtime.app.archive import Archive, Recording, new_id
from runtime.app.config.layers import Layer
from runtime.app.config.load import load, reload
from runtime.app.policies import policies_of
from runtime.app.travel.scratch import Scratch, scratch
from runtime.app.travel.timeline import Span, live, spans
from runtime.core.policies import Case
from runtime.core.reducer import begin, reduce
from runtime.core.state import OpenAction, State
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts, Outcome
from runtime.schemas.config import Config, Setup

REPEATABLE = "bash", "job", "read_file", "write_file", "edit_file", "apply_patch", "update_plan", "grep", "glob"
"""These act only through the environment. Any other tool could reach past the copy."""
DURATION = re.compile(r"\b(\d+\.\d+ ?(s|secs?|seconds)|\d+(\.\d+)? ?ms)\b")
HINTS = re.compile(rf"\n{re.escape(IGNORED_NOTE)}.*|\sYou had not read it: read_output.*")
"""A copy lacks most ignored files and has no `read_output`, so the tools say less of them there."""


class RerunFinding(msgspec.Struct, frozen=True):
    """A difference that a rerun found, or an action that it skipped."""

    kind: Literal["result", "refused", "file", "skipped"]
    """All but `skipped` are differences."""
    detail: str
    step: int | None = None
    action: Action | None = None
    path: str | None = None


class Report(NamedTuple):
    """The result of a rerun."""

    repeated: int
    findings: list[RerunFinding]
    files_compared: bool


class RecordedAction(NamedTuple):
    """An action that was started in the recorded run."""

    item: OpenAction
    state: State
    span: Span
    outcome: Outcome | None
    writes: bool
    trusted: bool
    """It was started here, so its approval and the settings around it are the user's own."""


async def rerun(archive: Archive, recording: Recording, layers: Sequence[Layer], start: str = "") -> Report:
    """Reruns a recording's actions, and reports what differs. The folder `start` can replace its starting files."""
    store, every = archive.snapshots(), spans(recording.events)
    if every[0].after and every[0].after.remote and not start:
        raise InputError("This run's files were inside its image, so a copy of them alone cannot repeat it.")
    past_actions = list(_recorded_actions(recording, every))
    configs: dict[int, Config] = {}

    def config_of(state: State, trusted: bool) -> Config:
        if (key := id(state.config) if trusted else 0) not in configs:
            configs[key] = reload(state.config, layers, state.setup.sources).config if trusted else load(layers).config
        return configs[key]

    config = config_of(past_actions[-1].state, past_actions[-1].trusted) if past_actions else load(layers).config
    past_actions = [_moved(past, config.environment.cwd) for past in past_actions]
    first = await _temporary_snapshot(store, start, config) if start else await _first(store, every[0])
    commands = [str(value) for past in past_actions for value in past.item.action.arguments.values()]
    with closing(Replica(store, config.environment.cwd)) as replica:
        sync = FileSync(replica, None if start else first)
        async with scratch(replica, first, config, commands) as copy, ActionRunner(archive, copy, config) as runner:
            for past in past_actions:
                await sync.enter(past.span)
                if not await runner.repeat(past, config_of(past.state, past.trusted)) and past.writes:
                    sync.incomplete = True
        expected = await sync.finish()
        changes = await _file_differences(replica, expected, config) if expected else {}
    mask = runner.scrub.keys
    files = [
        RerunFinding("file", mask(await store.patch({path: changes[path]})), path=logged(path)) for path in changes
    ]
    return Report(runner.count, runner.findings + files, expected is not None)


class ActionRunner(Toolbox):
    """Judges each action afresh, executes it in the copy, and compares the result."""

    def __init__(self, archive: Archive, copy: Scratch, config: Config) -> None:
        self.scrub, self.findings, self.count = Scrubber(Setup(config)), list[RerunFinding](), 0
        tools = {name: tool for name, tool in gather(Config()).items() if name in REPEATABLE}
        super().__init__(tools, lambda _: copy.environment, archive, self.scrub.secrets)
        self._workspace, self._files = copy.environment.workspace, dict[str, str]()

    async def repeat(self, past: RecordedAction, config: Config) -> bool:
        """Repeats one action. Returns False if it cannot, so that its recorded effect on the files has to stand in."""
        action, recorded = past.item.action, past.outcome

        def find(kind: Literal["result", "refused", "skipped"], detail: str) -> None:
            self.findings.append(RerunFinding(kind, detail, past.state.step, action))

        if action.tool not in self._tools or action.arguments.get("outside"):
            find("skipped", "It acts outside the copy.")
            return False
        if recorded is None or recorded.ended == "interrupted":
            find("skipped", "It was cut short when it was recorded.")
            return False
        config = replace(config, environment=replace(config.environment, cwd=self._workspace))
        setup = Setup(config, tuple(tool.spec for tool in self._tools.values()), workspace=self._workspace)
        state = replace(past.state, setup=setup)
        facts = await self.observe(action, state)
        if refusal := _refusal(past, state, facts):
            find("refused", refusal)
            return True
        outcome = await self.perform(replace(past.item, facts=facts), state, self._files, lambda _: None)
        assert isinstance(outcome, Outcome), "none of these tools asks"
        self._files |= outcome.files
        self.count += 1
        old, new = self._text(recorded, past.state.setup.workspace), self._text(outcome, self._workspace)
        if DURATION.sub("", old) != DURATION.sub("", new):
            lines = difflib.unified_diff(old.split("\n"), new.split("\n"), "recorded", "now", lineterm="")
            find("result", "\n".join(lines))
        return True

    def _text(self, outcome: Outcome, workspace: str) -> str:
        notes = outcome.error, outcome.code and f"exit code {outcome.code}"
        text = HINTS.sub("", outcome.output) + "".join(f"\n[{note}]" for note in notes if note)
        text = self.scrub.keys(text.encode(errors="replace"))
        return text.replace(workspace, "$WORKSPACE") if workspace.strip("/") else text


class FileSync:
    """Brings into the copy the changes that no repeated action makes, such as the user's between two turns."""

    def __init__(self, replica: Replica, first: Snapshot | None) -> None:
        self._store, self._folder, self._span = replica.store, replica.folder, Span(first)
        self._expected = first
        """What the copy holds if all has gone as recorded. None if that is not known."""
        self.incomplete = False
        """A writing action of this span was not repeated."""

    async def enter(self, span: Span) -> None:
        """Brings the copy to the start of a span."""
        if span is not self._span:
            await self.finish()
            await self._bring(span.before)
            self._span, self.incomplete = span, False

    async def finish(self) -> Snapshot | None:
        """Ends the current span, and returns what the copy should now hold, if that is known."""
        if self.incomplete:
            await self._bring(self._span.after)
        elif self._span.writes and self._expected:
            self._expected = self._span.after
        return self._expected

    async def _bring(self, wanted: Snapshot | None) -> None:
        held, self._expected = self._expected, self._expected and wanted
        if held and wanted and held.tree != wanted.tree:
            [changes] = await self._store.changes([(held.tree, wanted.tree)])
            for path in obstacles(self._folder, changes):
                del changes[path]
            await restore(self._store, self._folder, changes, Attributes(wanted.modes))


def _recorded_actions(recording: Recording, every: list[Span]) -> Iterator[RecordedAction]:
    events = recording.events
    live_seqs = {event.seq for event in live(events)}
    outcomes = {event.action: event.outcome for event in events if isinstance(event, ev.ActionFinished)}
    marks = [event.seq for event in events if isinstance(event, ev.RunStarted | ev.RunForked) and event.foreign]
    own_from = 0 if recording.native else len(events)
    if marks and not recording.outside:
        own_from = next((event.seq for event in events[marks[-1] :] if isinstance(event, ev.RunResumed)), own_from)
    state, at = begin(events[0]), 0
    brackets: dict[int, Span] = {}
    for span in every:  # a job's exit or a subagent's steps split an action's bracket
        for write in span.writes:
            earlier = brackets.get(write.seq)
            brackets[write.seq] = Span(earlier.before, span.after, writes=span.writes) if earlier else span
    for event in events[1:]:
        state = reduce(state, event)
        if isinstance(event, ev.ActionStarted) and event.seq in live_seqs and (item := state.action(event.action)):
            while every[at].after and every[at].end < event.seq:
                at += 1
            # A snapshot that is due shows files that are already there.
            span = every[at + 1] if state.snapshot_due and every[at].after else every[at]
            span = brackets.get(event.seq, span)
            yield RecordedAction(item, state, span, outcomes.get(item.id), event.writes, event.seq > own_from)


def _moved(past: RecordedAction, workspace: str) -> RecordedAction:
    """Returns the action with its recorded workspace's path replaced, so that it leads into the copy too."""
    old, action = past.state.setup.workspace.rstrip("/"), past.item.action
    if old in ("", workspace):
        return past
    path = re.compile(rf"(?<![\w./-]){re.escape(old)}(?![\w.-])")
    arguments = {
        name: path.sub(lambda _: workspace, value) if name in ("command", "path") and isinstance(value, str) else value
        for name, value in action.arguments.items()
    }
    return past._replace(item=replace(past.item, action=Action(action.tool, arguments)))


def _refusal(past: RecordedAction, state: State, facts: Facts) -> str:
    item = past.item
    if past.trusted and item.by != "model":
        return ""
    grants = (state.grants if past.trusted else ()) + state.config.policy.grants
    case = Case(item.action, facts, state.setup, grants)
    verdict = policies_of(state.config).confirm(case)
    approved = past.trusted and item.verdict is not None and item.verdict.decision == "ask"
    if verdict.decision == "allow" or (verdict.decision == "ask" and approved):
        return ""
    why = verdict.reason or verdict.rule
    return f"It is denied: {why}." if verdict.decision == "deny" else f"It needs approval, which -y gives: {why}."


async def _first(store: GitStore, span: Span) -> Snapshot:
    try:
        if span.after is None or span.writes:
            raise SnapshotMissing
        await store.changes([(span.after.tree, span.after.tree)])
    except SnapshotMissing:
        raise InputError(
            "No snapshot here holds this run's starting files. Name a folder of them with --cwd."
        ) from None
    return span.after


async def _file_differences(replica: Replica, expected: Snapshot, config: Config) -> dict[str, Change]:
    """Returns how the copy differs from `expected`.

    Files known to match are deleted first, so that only the rest is read.
    """
    store, wanted = replica.store, await replica.store.files(expected.tree)
    for path in replica.untouched(expected, wanted):
        if os.path.basename(path) != ".gitignore":
            os.unlink(f"{replica.folder}/{path}")
            del wanted[path]
    found = await store.files((await _temporary_snapshot(store, str(replica.folder), config, wanted)).tree)
    paths = wanted.keys() | {path for path in found if not expected.why_skipped(path)}
    return {
        path: Change(wanted.get(path), found.get(path)) for path in sorted(paths) if wanted.get(path) != found.get(path)
    }


async def _temporary_snapshot(store: GitStore, folder: str, config: Config, also: Collection[str] = ()) -> Snapshot:
    """Takes a snapshot that no run keeps, so the next `rm` frees it."""
    owner = f"scratch-{new_id()}"
    try:
        with closing(Snapshotter(store, os.path.realpath(folder), shared=False)) as snapshotter:
            return await snapshotter.take(owner, config.snapshots, also)
    finally:
        store.release(owner)
