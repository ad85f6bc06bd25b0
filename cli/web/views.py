"""What a run's page shows: the moment that its URL names, as the values that the templates draw."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import quote, urlencode

import anyio
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from runtime.adapters import folders
from runtime.adapters.environments.local import Local
from runtime.adapters.environments.protocol import Site
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.tools.filesystem.previews import preview
from runtime.app.environments import ON_THIS_MACHINE
from runtime.app.travel.index import LogIndex
from runtime.app.travel.moments import active_rewinds
from runtime.cli.web.runs import NotFound, StoredRun
from runtime.core.state import State
from runtime.schemas.updates import ModelCall, Preview, Question
from runtime.view import captions
from runtime.view.questions import EDITORS, question_of, with_modes
from runtime.view.transcript import Entry, Transcript

STEPS_SHOWN = 20
TIMELINE_COLUMNS = 160


class Address(Struct, frozen=True):
    """The query of a run's URL."""

    step: Annotated[int, Meta(ge=0)] | None = None
    """None is now, which moves on with the run."""
    pane: Literal["", "diff", "files", "request"] = ""
    path: str = ""
    blame: bool = False
    shown: Annotated[int, Meta(ge=1)] = STEPS_SHOWN

    def link(self, **changes: Any) -> str:
        """Returns the query of this address, with some changes."""
        fields, defaults = asdict(replace(self, **changes)), asdict(Address())
        given = {name: value for name, value in fields.items() if value != defaults[name]}
        return f"?{urlencode(given, quote_via=quote, safe='/')}" if given else ""


class Bar(NamedTuple):
    """One column of the timeline: a step, or several of a long run."""

    height: int
    """From 1 to 8."""
    tone: str


@dataclass
class RunView:
    """A run at an address."""

    stored: StoredRun
    address: Address
    transcript: Transcript
    index: LogIndex | None
    live: bool
    """A process has the run open."""
    offered: Question | None = None
    """A question as that process offers it, with all its choices and its preview."""
    preview: Preview | None = None
    """What the write that a parked run asks about would do."""

    async def load_preview(self) -> None:
        """Reads the files that a parked run's question is about, if they are on this machine."""
        config, asked = self.transcript.state.config, None if self.live or self.read_only else self.question
        if (
            asked
            and asked.subject
            and asked.subject.tool in EDITORS
            and config.environment.environment_class in ON_THIS_MACHINE
        ):
            secrets = await anyio.to_thread.run_sync(Secrets, config)
            await secrets.refresh()
            files = Local(Site(self.stored.id, config, {}, folders.home()))
            self.preview = await preview(asked.subject, files, config.policy, secrets.mask)

    @property
    def step(self) -> int:
        """The step that is shown."""
        return self.transcript.state.step if self.address.step is None else self.address.step

    @property
    def read_only(self) -> str:
        """Why the page takes no input, if it takes none."""
        return self.stored.why_read_only(self.transcript.state)

    @property
    def working(self) -> bool:
        """Whether the run is under way, and waits for nobody."""
        return self.live and not (self.transcript.state.status or self.transcript.state.question)

    @property
    def status(self) -> str:
        """The run's status, in a word."""
        state = self.transcript.state
        if self.stored.damage:
            return "damaged"
        if self.stored.continued_as:
            return "landed"
        if state.status:
            return captions.status(self.transcript)
        if state.question:
            return "waiting"
        if self.live:
            return "running"
        return "queued" if state.role == "hosted" or self.stored.on_cluster else "crashed"

    @property
    def question(self) -> Question | None:
        """The question to show. A message answers a proposal to finish."""
        asked = question_of(self.transcript.state)
        if asked is None or asked.kind == "finish":
            return None
        if self.live:
            return self.offered if self.offered and self.offered.seq == asked.seq else asked
        parked = parked_question(self.transcript.state)
        return parked and replace(parked, preview=self.preview)

    @property
    def can_undo(self) -> bool:
        """Whether the last thing that happened to the run is a rewind that can be reversed."""
        state = self.transcript.state
        return bool(state.reason == "rewound" or state.rewinding) and bool(active_rewinds(self.stored.recording.events))

    def entries(self) -> list[Entry]:
        """Returns the conversation's last steps up to the one that is shown."""
        entries, steps = self.transcript.entries, self.transcript.steps()
        count = bisect_right(steps, self.step, key=lambda call: call.step)

        def after(call: ModelCall) -> int:
            return bisect_right(entries, call.seq, key=lambda entry: entry.seq)

        start = after(steps[count - self.address.shown - 1]) if count > self.address.shown else 0
        if self.address.step is None:
            shown = entries[start:]
            return [each for each in shown if not (type(each) is ModelCall and each.stage == "sent" and self.live)]
        if count:
            return entries[start : after(steps[count - 1])]
        return entries[: next((at for at, each in enumerate(entries) if type(each) is ModelCall), len(entries))]

    def bars(self) -> list[Bar]:
        """Returns the timeline: each step's context size, coloured by what it did."""
        if not (self.index and (steps := self.index.steps)):
            return []
        width, top = min(TIMELINE_COLUMNS, len(steps)), max(step.context for step in steps) or 1
        bars = []
        for at in range(width):
            group = steps[at * len(steps) // width : (at + 1) * len(steps) // width]
            tone = "plain"
            if all(self.transcript.undone(step.seq) for step in group):
                tone = "rewound"
            elif any(step.troubled for step in group):
                tone = "bad"
            elif any(step.step in self.index.changed for step in group):
                tone = "changed"
            bars.append(Bar(1 + round(7 * max(step.context for step in group) / top), tone))
        return bars


def parked_question(state: State) -> Question | None:
    """Returns the question that a run with no process waits on. Only a process can tell whether auto mode works."""
    if (asked := question_of(state)) is None or not asked.action:
        return None
    return with_modes(asked, state, sandbox_works=False) if asked.kind in ("approval", "plan") else asked


def require_step(transcript: Transcript, step: int | None) -> None:
    """Raises `NotFound` if the run has no such step."""
    if step is not None and not 0 <= step <= transcript.state.step:
        raise NotFound(f"There is no step {step}: the run has {transcript.state.step}.")
