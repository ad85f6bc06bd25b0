"""A whole run as turns, steps and actions, built from its updates. The inspector and the exports read it."""

from collections.abc import Iterator, Sequence
from functools import reduce as accumulate

from msgspec import Struct
from msgspec.structs import replace

from runtime.core.fold import Fold, rewound_to
from runtime.core.reducer import reduce
from runtime.core.request import context_tokens
from runtime.core.state import State
from runtime.schemas import events as ev
from runtime.schemas.updates import ActionItem, ModelCall, Notice, Undone, UserInput
from runtime.view.caching import CacheWatch
from runtime.view.updates import Gaps, Updater

Entry = UserInput | ModelCall | ActionItem | Notice
"""An action is an entry of its own if it is the user's command or the check."""
Place = tuple[int, int | None]
"""An entry's position, and that of an action within it."""


class Transcript(Struct):
    """The latest update about each message, model call, action and notice of a run, in order."""

    state: State
    """At the end."""
    time: float
    system: str = ""
    entries: list[Entry] = []
    gaps: Gaps = Gaps()
    children: dict[str, "Transcript"] = {}
    """The subagents' transcripts, by run, once they have been looked up."""

    @property
    def status(self) -> str:
        """The run's status; or, if it has not stopped, `waiting` or `unfinished`."""
        return self.state.status or ("waiting" if self.state.question else "unfinished")

    @property
    def task(self) -> str:
        """The user's first message."""
        return next((entry.text for entry in self.entries if isinstance(entry, UserInput)), "")

    def steps(self) -> list[ModelCall]:
        """Returns the model calls that brought a reply."""
        return [entry for entry in self.entries if isinstance(entry, ModelCall) and entry.is_step]

    def actions(self) -> Iterator[ActionItem]:
        """Yields every action."""
        for entry in self.entries:
            yield from actions_of(entry)

    def turns(self) -> list[list[Entry]]:
        """Returns the entries, split at each message that opens a turn."""
        turns: list[list[Entry]] = [[]]
        for entry in self.entries:
            if isinstance(entry, UserInput) and entry.opens_turn and not all(isinstance(e, Notice) for e in turns[-1]):
                turns.append([])
            turns[-1].append(entry)
        return turns

    def undone(self, seq: int) -> bool:
        """Whether a rewind has taken that event out of the conversation."""
        return seq in self.gaps

    def at(self, place: Place) -> Entry:
        """Returns the entry or action at a place that the builder gave."""
        entry = self.entries[place[0]]
        return entry if place[1] is None else actions_of(entry)[place[1]]


class TranscriptBuilder:
    """Builds a transcript an event at a time. It can take only the rewinds that are in `events`."""

    def __init__(self, events: Sequence[ev.Event], skip: int = 0) -> None:
        """The first `skip` events give no entries, and are not to be added."""
        self.run = Fold(events[0], rewound_to(events))
        for event in events[1:skip]:
            self.run.apply(event)
        self.transcript = Transcript(self.run.state, events[0].time)
        self._updater = Updater(self.run.state)
        self._places: dict[int, Place] = {}
        self._rewinds: list[Undone] = []
        self._cache = CacheWatch()
        self._call = self._step = -1
        """The positions of the latest model call, and of the latest step."""

    def add(self, event: ev.Event) -> Place | None:
        """Takes the next event, and returns the place of what it is about."""
        transcript, entries, place = self.transcript, self.transcript.entries, None
        self.run.apply(event)
        self._cache.see(event, transcript.state, self.run.state, self.run.history.edited == event.seq)
        spend, transcript.state, transcript.system = transcript.state.spend, self.run.state, self.run.history.system
        for update in self._updater.feed(event, self.run.state):
            match update:
                case ActionItem() if update.id in self._places:
                    found = self._put_action(update)
                    place = place or found
                case ModelCall():
                    place = self._put_call(update)
                case UserInput() | ActionItem() | Notice() if not isinstance(update, Notice) or update.title:
                    place = len(entries), None
                    entries.append(update)
                    if isinstance(update, ActionItem):
                        self._places[update.id] = place
                case Undone():
                    self._rewinds.append(update)
                    transcript.gaps = Gaps(self._rewinds)
        if transcript.state.spend is not spend and self._step >= 0:
            entries[self._step] = replace(entries[self._step], spent=transcript.state.spend.cost)
        return place

    def _put_call(self, call: ModelCall) -> Place:
        entries = self.transcript.entries
        if call.stage == "sent":
            self._call = len(entries)
            entries.append(call if call.summarizes else replace(call, context=self._estimate()))
        elif isinstance(old := entries[self._call], ModelCall):
            context = call.context or old.context
            call = replace(call, seq=old.seq, time=old.time, context=context, spent=old.spent)
            miss = self._cache.miss(call) if call.stage == "replied" else old.cache_miss
            entries[self._call] = replace(call, cache_miss=miss)
        if call.stage == "replied":
            self._step = self._call
        self._places.update((action.id, (self._call, at)) for at, action in enumerate(call.actions))
        return self._call, None

    def _put_action(self, action: ActionItem) -> Place:
        position, at = place = self._places[action.id]
        entry, old = self.transcript.entries[position], self.transcript.at(place)
        action = replace(action, seq=old.seq, time=old.time, tool=None)
        if isinstance(entry, ModelCall) and at is not None:
            actions = *entry.actions[:at], action, *entry.actions[at + 1 :]
            self.transcript.entries[position] = replace(entry, actions=actions)
        else:
            self.transcript.entries[position] = action
        return place

    def _estimate(self) -> int:
        return context_tokens(self.run.state, self.run.history)


def transcript_of(events: Sequence[ev.Event]) -> Transcript:
    """Returns the transcript of a log."""
    builder = TranscriptBuilder(events)
    for event in events[1:]:
        builder.add(event)
    return builder.transcript


def excerpt_of(events: Sequence[ev.Event], first: int, last: int) -> Transcript:
    """Returns a transcript with only the entries from event `first` to `last`, in a third of the time of a whole one.

    No step may be open at either end.
    """
    builder = TranscriptBuilder(events, skip=first - 1)
    for event in events[builder.run.state.seq : last]:
        builder.add(event)
    state = accumulate(reduce, events[last:], builder.run.state)
    return replace(builder.transcript, state=state, gaps=Gaps([each for each in events if type(each) is ev.Rewound]))


def actions_of(entry: Entry) -> Sequence[ActionItem]:
    """Returns a model call's actions, or the action that the entry is."""
    if isinstance(entry, ModelCall):
        return entry.actions
    return [entry] if isinstance(entry, ActionItem) else []
