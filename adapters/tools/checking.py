"""Shows a program's policies each call as its tool will get it: after its types' validators and default factories."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from runtime.adapters.tools.tool import Tool, log
from runtime.core.past import PastAction
from runtime.core.policies import Case, Policies, Progress, Ruling
from runtime.errors import ToolError
from runtime.schemas.actions import Action, Verdict

RULE = "arguments"


class CheckingPolicies(Policies, frozen=True):
    """Policies that see checked arguments. A call that its tool would refuse is denied, so nobody is asked about it."""

    tools: Callable[[], Mapping[str, Tool]] = dict
    """Gives the program's tools by name."""

    def confirm(self, case: Case) -> Verdict:
        """Returns the verdict on the checked action."""
        try:
            action = _checked(case.action, self.tools())
        except ToolError as error:
            return Verdict("deny", RULE, str(error).rstrip("."))
        except Exception as error:
            log.exception("A validator of the tool %s raised.", case.action.tool)
            return Verdict("deny", RULE, f"checking its arguments raised {type(error).__name__}")
        converts = (tool := self.tools().get(action.tool)) and tool.spec.converts
        if converts and case.checked is not None:  # a default factory may give another value each time
            action = Action(action.tool, case.checked)
        verdict = super().confirm(replace(case, action=action, past=_CheckedPast(case.past, self.tools())))
        return replace(verdict, arguments=action.arguments if converts else None)

    def exit(self, progress: Progress) -> Ruling:
        """Returns the ruling on a run whose past is checked."""
        return super().exit(replace(progress, past=_CheckedPast(progress.past, self.tools())))


class _CheckedPast(Sequence[PastAction]):
    """A past whose actions are checked as they are read, so it costs nothing unless a policy looks."""

    def __init__(self, past: Sequence[PastAction], tools: Mapping[str, Tool]) -> None:
        self._past, self._tools = past, tools

    def __len__(self) -> int:
        return len(self._past)

    def __iter__(self) -> Iterator[PastAction]:
        return map(self._as_checked, self._past)

    def __getitem__(self, index: Any) -> Any:
        found = self._past[index]
        return list(map(self._as_checked, found)) if isinstance(index, slice) else self._as_checked(found)

    def __repr__(self) -> str:
        return repr(list(self))

    def _as_checked(self, past: PastAction) -> PastAction:
        if past.sent is None and (tool := self._tools.get(past.action.tool)) and tool.spec.converts:
            with suppress(Exception):  # it was refused, or the tool has changed since: it stays as it was sent
                return replace(past, action=_checked(past.action, self._tools))
        return past


def _checked(action: Action, tools: Mapping[str, Tool]) -> Action:
    tool = tools.get(action.tool)
    return Action(action.tool, tool.check(action.arguments)) if tool else action
