"""One recorded run as a regression test."""

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from runtime.adapters import disk
from runtime.adapters.environments.scripts import files
from runtime.app.agent import Agent
from runtime.app.archive import Archive, Recording
from runtime.app.export.log import shareable
from runtime.app.replay.behaviour import Difference, subject_of
from runtime.app.replay.live import NoStartingFiles
from runtime.app.replay.record import record as record_again
from runtime.app.replay.replay import replay
from runtime.app.replay.source import recorded
from runtime.app.replay.suite import blind_spots, nearest_config, on_any_machine, project_layers, recorded_agent
from runtime.app.replay.today import Today
from runtime.app.services import Services
from runtime.app.travel import what_if
from runtime.core import replay as decisions
from runtime.core.reducer import begin
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev
from runtime.view.wording import count, line, visible

LISTED = 8
COUNTEREXAMPLE = "A property failed on this run."
"""The note that ends the log of a run which must not happen again."""


@dataclass
class RecordedRun:
    """A log or a bundle among the tests. It is trusted, as they are, and so is the `runtime.toml` above it."""

    log: Path
    root: Path
    started_in: Path
    """The folder in which the user will type the commands that a failure names."""
    agent: object
    tools: str
    deps: object
    notes: list[str] = field(default_factory=list)
    """What the test could not check."""

    def check(self, accept: bool = False, record: bool = False) -> str:
        """Return why the test fails, or nothing."""
        try:
            return visible(anyio.run(self._check, accept, record))
        except NoStartingFiles as error:
            return f"{error} So its shell and file tools cannot run here. Replay it with runtime_tools = recorded."
        except Failure as error:
            return visible(str(error))

    async def _check(self, accept: bool, record: bool) -> str:
        services = self.agent.services if isinstance(self.agent, Agent) else Services()
        async with recorded(services, str(self.log), str(self.root)) as (archive, recording):
            return await self._check_recording(services, archive, recording, accept, record)

    async def _check_recording(
        self, services: Services, archive: Archive, recording: Recording, accept: bool, record: bool
    ) -> str:
        if record and self._is_bundle:
            self.notes.append("A bundle is not recorded again. Make the run again, and export it.")
        elif record and _is_counterexample(recording):
            self.notes.append("A property's failure is not recorded again.")
        elif record:
            today = self._today(upgraded=True)
            events = await record_again(services, recording, today, self.tools, self.deps)
            self._write(self.log, shareable(events, today.resolve(begin(recording.events[0]).setup).policies))
            self._accepted_file.unlink(missing_ok=True)
            return ""
        replayed = await replay(archive, recording, self._today(), self.tools, self.deps)
        found = replayed.differences
        if self.agent is None:
            self.notes += blind_spots(begin(recording.events[0]).setup)
        if self.tools == "recorded" and any(_delegated(event) for event in replayed.events):
            self.notes.append("A subagent's steps are not in the log, so only its own settings are compared.")
        self.notes += (f"{line(subject_of(each.action), 80)} did not run live. {each.why}" for each in replayed.skipped)
        if _is_counterexample(recording):
            if complaint := self._still_happens(found):
                return complaint
            if not (accept or self._accepted_file.exists()):
                return ""
        if accept and found:
            self._write(self._accepted_file, msgspec.json.format(msgspec.json.encode(found)) + b"\n")
        elif accept:
            self._accepted_file.unlink(missing_ok=True)
        accepted = self._accepted(recording, found)
        self.notes += (f"It stops at step {each.step}, as was accepted." for each in found if each.what == "the rest")
        return self._report(found, accepted)

    def _still_happens(self, found: list[Difference]) -> str:
        """Return why a property's failure has not been fixed, or nothing. Another prompt fixes none."""
        if raised := [each for each in found if each.what == "policy"]:
            return f"{self.log.name} makes a policy raise.\n\n{raised[0]}"
        if any(each.what in ("call", "verdict", "question", "result", "ending") for each in found):
            return ""
        unseen = "runtime_tools = live, or " if self.tools == "recorded" else ""
        return (
            f"{self.log.name} is a run on which a property failed, and today's agent still does the same.\n\n"
            f"To see it: runtime inspect {self._typed_path}\n"
            f"If the fix is inside a tool, test it with {unseen}@example(replayed(agent, log, deps)) on the property."
        )

    @property
    def _typed_path(self) -> str:
        """The recording, as a command's argument."""
        path = shlex.quote(os.path.relpath(self.log, self.started_in))
        return f"$(runtime import {path})" if self._is_bundle else path

    def _today(self, upgraded: bool = False) -> Today:
        if self.agent is None:
            elsewhere = self._is_bundle and not nearest_config(self._above)  # it brings its project's files with it
            return recorded_agent(None if elsewhere else self._above, upgraded)
        if not isinstance(self.agent, Agent):
            raise InputError(f"The fixture runtime_agent must give a runtime.Agent, not {self.agent!r}.")
        return self.agent.today(upgraded=True) if upgraded else on_any_machine(self.agent.today())

    @property
    def _above(self) -> list[Path]:
        """The folders from the log's up to pytest's root."""
        log, root = self.log.parent.resolve() / self.log.name, self.root.resolve()
        return [folder for folder in log.parents if folder.is_relative_to(root)] or [log.parent]

    @property
    def _is_bundle(self) -> bool:
        return self.log.suffix == ".zip"

    @property
    def _accepted_file(self) -> Path:
        return self.log.with_suffix(".zip.accepted.json" if self._is_bundle else ".accepted.json")

    def _accepted(self, recording: Recording, found: list[Difference]) -> list[Difference]:
        """Return the accepted differences. Those of the first release stand for all that differs at their steps."""
        text = disk.read_text(self._accepted_file) if self._accepted_file.exists() else "[]"
        try:
            entries = msgspec.json.decode(text, type=list[dict[str, object]])
            if not any("decision" in entry for entry in entries):
                return msgspec.convert(entries, list[Difference])
            old = msgspec.convert(entries, list[decisions.Difference])
        except msgspec.DecodeError as error:
            raise InputError(
                f"Cannot read {self._accepted_file}: {error}. Write it again with --accept-runs."
            ) from None
        layers = project_layers(self._above, begin(recording.events[0]).setup)
        now = what_if.differences(recording.events, layers, trusted=True, replace_rules=True)
        still = {(each.seq, each.after) for each in now}
        steps = {max(step, 1) for each in old if (each.seq, each.after) in still for step in (each.step, *each.also)}
        steps |= {each.step - 1 for each in old if "limit" in each.after and each.step in steps}
        self.notes.append("An older release accepted its differences, so their steps are not compared: --accept-runs.")
        gone = [
            Difference(e.step, e.decision, e.before, e.after, e.command) for e in old if (e.seq, e.after) not in still
        ]
        return [each for each in found if each.step in steps] + gone

    def _report(self, found: list[Difference], accepted: list[Difference]) -> str:
        def key(difference: Difference) -> Difference:
            return replace(difference, seq=0)

        now, known = set(map(key, found)), set(map(key, accepted))
        new = [each for each in found if key(each) not in known]
        places = {(each.step, each.what, each.subject) for each in new}
        gone = [
            each for each in accepted if key(each) not in now and (each.step, each.what, each.subject) not in places
        ]
        if not (new or gone):
            return ""
        lines = [f"{self.log.name} does not replay as it was recorded.", ""]
        first, *rest = [*new, *gone]
        lines.append(str(first) if new else f"No longer so, though it was accepted: {first}")
        if rest:
            lines += ["", f"And {count(len(rest), 'more difference')}:"]
            lines += (f"  {each.title}{'' if each in new else ', which is no longer so'}" for each in rest[:LISTED])
        lines += ["", f"To open it there: runtime inspect {self._typed_path} --at {max(first.seq, 1)}"]
        again = "" if self._is_bundle else ", or pytest --record-runs to ask the model again"
        lines.append(f"If that is intended: pytest --accept-runs{again}")
        return "\n".join(lines)

    def _write(self, path: Path, content: bytes) -> None:
        try:
            files.write(str(path), content)
        except OSError as error:
            raise Failure(f"Cannot write {path}: {error.strerror}.") from None


def _is_counterexample(recording: Recording) -> bool:
    return isinstance(last := recording.events[-1], ev.Noted) and last.text == COUNTEREXAMPLE


def _delegated(event: ev.Event) -> bool:
    return isinstance(event, ev.ActionFinished) and bool(event.outcome.child)
