"""A run's earlier actions, as its policies see them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice
from typing import Literal, Self, overload

from msgspec import Struct

from runtime.core.state import OpenAction, State
from runtime.schemas.actions import Action, Outcome


class PastAction(Struct, frozen=True, gc=False):
    """An earlier action, and what became of it."""

    action: Action
    decision: Literal["allow", "ask", "deny"] | None = None
    """The confirm policy's. It is None for an action that was dropped before its verdict."""
    approved: bool = False
    """A person said yes to it."""
    started: bool = False
    """It may have had its effect, whatever its outcome says."""
    outcome: Outcome | None = None
    """None while it runs."""
    step: int = 0
    by: str = ""
    """Who answered the question about it, if that is known."""
    sent: Action | None = None
    """The call as the model made it, if `action` holds its converted arguments."""

    @property
    def failed(self) -> bool:
        """Whether it has ended, and not well. It may have had its effect all the same."""
        return bool(self.outcome and (self.outcome.error or self.outcome.ended or self.outcome.code))

    @classmethod
    def of(cls, item: OpenAction, step: int) -> Self:
        """Returns the record of an open action."""
        answer = item.approval if item.started else item.answer
        decision = item.verdict.decision if item.verdict else None
        approved, by = bool(answer and answer.allow), answer.by if answer else ""
        sent = None if item.checked is None else item.action
        return cls(item.subject, decision, approved, item.started, item.outcome, step, by, sent)


class Past(Sequence[PastAction]):
    """The actions so far, oldest first. It is a view of a list that only grows, so making one copies nothing."""

    def __init__(self, closed: list[PastAction], state: State, before: OpenAction | None = None) -> None:
        """Takes the closed actions, and the open ones that are ahead of `before`."""
        ahead = state.actions[: state.actions.index(before)] if before else state.actions
        self._closed, self._count = closed, len(closed)
        self._open = [PastAction.of(item, state.step) for item in ahead if not item.slip]

    def __len__(self) -> int:
        return self._count + len(self._open)

    def __iter__(self) -> Iterator[PastAction]:
        return chain(islice(self._closed, self._count), self._open)

    @overload
    def __getitem__(self, index: int) -> PastAction: ...
    @overload
    def __getitem__(self, index: slice) -> list[PastAction]: ...
    def __getitem__(self, index: int | slice) -> PastAction | list[PastAction]:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        at = range(len(self))[index]
        return self._closed[at] if at < self._count else self._open[at - self._count]

    def __repr__(self) -> str:
        return repr(list(self))


def occurrence(action: Action, step: int, past: Sequence[PastAction]) -> int:
    """Returns which of a run's identical calls this one is, from 0.

    A call that repeats one that failed in an earlier step is a retry, and gets that one's number.
    """
    succeeded, in_step = set[int](), defaultdict[int, set[int]](set)

    def take(step: int) -> int:
        number = next(free for free in count() if free not in succeeded and free not in in_step[step])
        in_step[step].add(number)
        return number

    for earlier in past:
        if earlier.started and (earlier.sent or earlier.action) == action:
            number = take(earlier.step)
            if not earlier.failed:
                succeeded.add(number)
    return take(step)
