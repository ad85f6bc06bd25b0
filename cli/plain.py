"""A run as plain text, for pipes and for `show`."""

import textwrap
from collections.abc import Callable, Iterable

from runtime.app.archive import Archive
from runtime.core import checklist
from runtime.core.reducer import begin
from runtime.core.text import clip
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas import updates as up
from runtime.schemas.actions import Outcome, ToolSpec
from runtime.view.questions import picks
from runtime.view.updates import Updater
from runtime.view.wording import brief, count, describe, dollars, subject, visible

LIVE_OUTPUT_CHARS = 1200
SHOWN_BY_RESULT = "apply_patch", "update_plan"
"""Their arguments would only repeat their outcome, and less readably."""


class PlainRenderer:
    """Writes updates as lines. If `live`, it leaves out what the user has just typed, and cuts long outputs."""

    def __init__(self, write: Callable[[str], object], live: bool = False) -> None:
        self._write, self._live = write, live
        self._line_open, self._last, self._run = False, "", ""

    def show(self, update: up.Update) -> None:
        """Writes what an update has to say, if anything."""
        if type(update) is up.Chunk:
            if update.kind == "text" and update.text:
                self._write(visible(update.text))
                self._line_open = not update.text.endswith("\n")
            return
        if self._line_open and type(update) is up.ModelCall:
            self._line_open = False
            self._write("\n")
        if text := self._text(update):
            self._write(visible(text.rstrip("\n")) + "\n")
            self._last = text

    def _text(self, update: up.Update) -> str:
        """Returns the text for an update, or "" if it has none."""
        match update:
            case up.ActionItem(stage="started", tool=ToolSpec(name, external=False)) if name in SHOWN_BY_RESULT:
                return f"{update.action.tool} {subject(update.action)}".rstrip()
            case up.ActionItem(stage="started"):
                return self._cut(describe(brief(update.action, update.tool)))
            case up.ActionItem(stage="ended", outcome=Outcome() as outcome):
                return self._outcome(update, outcome)
            case up.ActionItem():
                return ""
            case up.ModelCall(stage="sent", summarizes=False, is_retry=False) if not self._live:
                return f"\n[step {update.step}]"
            case up.ModelCall(failure=ev.ModelFailed() as failure) if not self._live:  # live, a retry or a stop says it
                return f"[{failure.message}]"
            case up.Configured() if update.cause != "changed":
                config, is_copy = update.setup.config, update.cause == "forked"
                cause = "imported" if is_copy and update.run == self._run else update.cause  # a fork has a new id
                self._run = update.run
                return f"[run {update.run} {cause}: {config.model.model_name}, {config.agent.mode} mode]"
            case up.UserInput() if not self._live:
                return " ".join([">", update.text, *("[image]" for _ in update.images)])
            case up.Question(kind="approval") if update.subject:
                asker = f"Subagent {update.subagent} asks: " if update.subagent else ""
                action, note = asker + describe(update.subject), f"[This needs approval: {update.reason}]"
                return note if action == self._last else f"{action}\n{note}"  # a running command may ask, too
            case up.Question(kind="approval"):
                return f"[This needs approval: {update.text}]"
            case up.Question(kind="plan"):
                return f"[The plan:]\n{update.text}"
            case up.Question() if update.kind != "finish":
                offered = (f"  {key}. {choice.label}" for key, choice in picks(update).items())
                return "\n".join([f"[{update.text}]", *offered])
            case up.Answer():
                verb = "Approved" if update.allow else "Rejected"
                return f"[{verb}: {update.text}]" if update.text else f"[{verb}.]"
            case up.Stop() if update.has_task or not self._live:
                totals = f"{count(update.steps, 'step')}, {dollars(update.spend.total, update.spend.estimated)}"
                return f"[{update.status}: {totals}] {update.text}".rstrip()
            case up.Notice() if update.line:
                return f"[{self._cut(update.line)}]"
        return ""

    def _outcome(self, item: up.ActionItem, outcome: Outcome) -> str:
        if outcome.ended == "skipped":
            return f"{self._cut(describe(item.action))}\n[Not run. {outcome.error}]"
        if outcome.ended == "unknown":
            return "[The last action was cut off by a crash. The model is told that it may have run.]"
        note = outcome.error or (f"exit code {outcome.code}" if outcome.code else "")
        shown = checklist.as_text(outcome.checklist or ()) or self._cut(outcome.diff or outcome.output)
        if item.by == "user" and outcome.child:  # a review, which the user is waiting to read
            shown = outcome.output
        lines = shown.replace("\r\n", "\n").rstrip("\n").split("\n")
        return "\n".join(f"  {text}" for text in [*lines, note and f"[{note}]"] if text)

    def _cut(self, text: str) -> str:
        return clip(text, LIVE_OUTPUT_CHARS) if self._live else text


class TranscriptRenderer:
    """Renders a stored run, with each subagent's run indented where it answers."""

    def __init__(self, archive: Archive, first: ev.Event, within: frozenset[str] = frozenset()) -> None:
        self._archive, self._within, self._parts = archive, within, list[str]()
        self._updater, self._plain = Updater(begin(first)), PlainRenderer(self._parts.append)

    async def add(self, events: Iterable[ev.Event]) -> None:
        """Renders the next events."""
        for event in events:
            for update in self._updater.feed(event):
                if type(update) is up.ActionItem and update.child and update.stage == "ended":
                    await self._child(update)
                self._plain.show(update)

    async def end(self) -> None:
        """Renders the subagents that have not answered: at work, waiting for the user, or cut off by a crash."""
        for item in self._updater.actions.values():
            if item.child and item.outcome is None:
                await self._child(item)

    def take(self) -> str:
        """Returns the text that has not been taken before."""
        text = "".join(self._parts)
        self._parts.clear()
        return text

    async def _child(self, item: up.ActionItem) -> None:
        named = item.outcome and item.outcome.child  # if not, the subagent may never have started
        if item.child in self._within or not (named or await self._archive.store.has(item.child)):
            return
        try:
            events = await self._archive.store.read(item.child)
            inner = TranscriptRenderer(self._archive, events[0], self._within | {item.child})
            await inner.add(events)
            await inner.end()
            text = inner.take()
        except InputError:
            text = "[The subagent's log is missing or damaged.]\n"
        self._parts.append(textwrap.indent(text, "  | ", bool))
