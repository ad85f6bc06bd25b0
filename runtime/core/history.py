"""The second fold: what grows with a run. Like the reducer's, its meaning is frozen with the log format."""

import copy
import zlib
from collections import deque
from itertools import takewhile
from typing import Literal

import msgspec
from msgspec.structs import replace

from runtime.core.past import PastAction
from runtime.core.replies.dialect import PORTABLE_ID, PORTABLE_NAME
from runtime.core.state import OpenAction, State
from runtime.core.text import clip, join
from runtime.core.tokens import message_tokens
from runtime.core.wire import Wire
from runtime.errors import IllegalEvent
from runtime.schemas import events as ev
from runtime.schemas.actions import POLICY_FAILED, Action, Outcome, PlanStep
from runtime.schemas.config import Setup
from runtime.schemas.hooks import HookAnswer
from runtime.schemas.messages import Call, Image, Message

MID_STEP = {
    ev.ModelRequested,
    ev.ModelResponded,
    ev.FactsObserved,
    ev.ActionJudged,
    ev.ActionStarted,
    ev.ActionFinished,
}
"""Most events are these, and they leave the history as it is, so it is not shown them."""
TRACES_KEPT = 128
FAILED_CHECK = Action("check", {})
DROPPED = "[The user took this out of the context.]"
NO_ROOM_FOR_IMAGES = "\n[The images are left out to save room.]"
REFUSED_IMAGE = "[The image is left out: the model refused it.]"


class Trace(msgspec.Struct, frozen=True, gc=False):
    """One action of the model's with its result, or a failed check, for telling a loop from progress."""

    step: int
    action: Action
    fingerprint: int


class History:
    """The conversation as the model sees it.

    A reply joins the transcript together with its last result, so no prefix of a log has an unanswered call.
    """

    def __init__(self) -> None:
        self.system = ""
        self.opening_mode: str | None = None
        """The mode that the system prompt describes: "" for none, and None before there is a prompt."""
        self.mode = ""
        """The mode that the model was last told of, in what it still sees."""
        self.task: Message | None = None
        """The user's first message, as it was typed."""
        self.messages: list[Message] = []
        self.files: dict[str, str] = {}
        """The hash of each file when the model last saw it."""
        self.checklist: tuple[PlanStep, ...] = ()
        """The model's own plan, as it last set it."""
        self.call_ids: set[str] = set()
        self.traces: deque[Trace] = deque(maxlen=TRACES_KEPT)
        self.measured = (0, 0)
        """So many tokens did the provider count for the first so many messages."""
        self.compactions: tuple[int, ...] = ()
        """The `seq` of each since the model last replied or a person last spoke."""
        self.fruitless = 0
        """The compactions in a row between which no action brought a new result."""
        self.past: list[PastAction] = []
        """The closed actions. Copies share the list, since no rewind takes back what an action did elsewhere."""
        self.bad_answers = 0
        """The answers that did not fit their schema or were sent back, since a person last stepped in."""
        self.policy_failure = ""
        """How a custom confirm policy has failed since then, if it has."""
        self.unscreened: tuple[Message, ...] = ()
        """The user's messages that must pass their hooks before the model is sent them."""
        self._asides: set[int] = set()
        """The notes that hooks added as context, which call for no reply."""
        self._known: set[int] = set()
        """The fingerprint of each action and result since a person last spoke."""
        self._known_before = 0
        self._step: list[Message] = []
        self._held: list[Message] = []
        self._task_dropped = False
        self._edited = self._announced = 0
        self._totals = [0]
        self._wires: dict[tuple[str, bool], Wire] = {}

    def copy(self) -> "History":
        """Returns the history without the step in progress."""
        twin = copy.copy(self)
        twin.messages, twin.files, twin.call_ids = self.messages + self._held, dict(self.files), set(self.call_ids)
        twin._step, twin._held, twin._wires, twin._totals = [], [], {}, [0]
        twin.traces, twin._known = self.traces.copy(), set(self._known)
        return twin

    def rewound(self, earlier: "History", state: State) -> "History":
        """Returns the history that a rewind goes back to. The actions that were open in `state` join the past."""
        for item in state.actions:
            self._close(item, state)
        back = earlier.copy()
        back.bad_answers, back.policy_failure = 0, ""
        return back

    def everything(self) -> list[Message]:
        """Returns the transcript with the step in progress, whose calls may be unanswered. It is not for models."""
        return self.messages + self._step + self._held

    @property
    def awaits_reply(self) -> bool:
        """Whether the model has something to answer."""
        for message in reversed(self.messages):
            if message.seq not in self._asides:
                return message.kind != "reply"
        return False

    @property
    def edited(self) -> int:
        """The `seq` of the last event that changed what the model had been sent."""
        return self._edited

    def tokens_from(self, position: int) -> int:
        """Estimates the tokens of the messages from there on."""
        for message in self.messages[len(self._totals) - 1 :]:
            self._totals.append(self._totals[-1] + message_tokens(message))
        return self._totals[-1] - self._totals[position]

    def wire(self, model: str, tools: bool) -> Wire:
        """Returns the transcript as that model is sent it. Each message is encoded once."""
        if (model, tools) not in self._wires:
            self._wires[model, tools] = Wire(self.system, model, tools, bound_after=self._edited)
        wire = self._wires[model, tools]
        wire.extend(self.messages)
        return wire

    def apply(self, event: ev.Event, before: State, after: State) -> None:
        """Takes in an event, given the states around it."""
        match event:
            case ev.ActionsProposed() if before.request and before.response:
                self._reply(before.request.model, before.response, event)
            case ev.ObservationShown() if item := before.action(event.action):
                self._observation(item, event, before.step)
                self._close(item, before)
            case ev.UserMessage():
                self._say("user", event.seq, event.text, event.images)
                self.task = self.task or self._held[-1]
                self.unscreened += (self._held[-1],) if _screens(after) else ()
                self._start_afresh()
            case ev.HooksAnswered() if call := before.hooks.call(event.call):
                self._hear_hooks(event.seq, call, event.answer)
            case ev.Noted() | ev.JobExited() | ev.ModelWarned() | ev.ReplyRejected():
                self._say("note", event.seq, event.text)
                self.bad_answers += _refuses_answer(event, before)
            case ev.ModeAnnounced():
                self._say("note", event.seq, event.text)
                self.mode, self._announced = event.mode, event.seq
            case ev.PromptRendered():
                self._prompt(event, after.setup.instructions)
            case ev.ContextCompacted():
                self._compact(event, before.response.reply.text if before.response else "")
            case ev.MessageDropped():
                self._rewrite(event.seq, event.message, text=DROPPED, images=())
                self._task_dropped |= self.task is not None and self.task.seq == event.message
            case ev.ModelFailed(kind="stale_reasoning"):
                self.messages = list(map(_without_opaque, self.messages))
                self._edit(event.seq)
            case ev.ModelFailed(kind="bad_image"):
                self._drop_images(event.seq)
            case ev.ConfigChanged() | ev.RunResumed():
                self._start_afresh()
                self.unscreened = self.unscreened if _screens(after) else ()
                if _toolset(before.setup) != _toolset(after.setup):
                    self._edit(event.seq)
            case ev.UserContinued():
                self._start_afresh()
        if (self._step or self._held) and not after.in_step:
            self.messages += self._step + self._held
            self._step, self._held = [], []

    def _close(self, item: OpenAction, state: State) -> None:
        """Adds an action to the past. A slip is none: its arguments were never checked."""
        if not item.slip:
            self.past.append(PastAction.of(item, state.step))
        if state.setup.takes_answer(item.action.tool) and item.outcome and item.outcome.error:
            self.bad_answers += 1
        if item.verdict and item.verdict.rule == POLICY_FAILED:
            self.policy_failure = item.verdict.reason

    def _start_afresh(self) -> None:
        """Forgets earlier repeats and compactions, since the user has stepped in."""
        self.traces.clear()
        self.compactions, self.fruitless, self._known, self._known_before = (), 0, set(), 0
        self.bad_answers, self.policy_failure = 0, ""

    def _say(self, kind: Literal["user", "note"], seq: int, text: str, images: tuple[Image, ...] = ()) -> None:
        self._held.append(Message(kind, seq, text, images=images))

    def _hear_hooks(self, seq: int, call: ev.HooksCalled, answer: HookAnswer) -> None:
        self.unscreened = tuple(message for message in self.unscreened if message.seq != call.message)
        if call.message and answer.decision == "deny":
            # It was never sent, so the next request still extends the last.
            self.messages = [message for message in self.messages if message.seq != call.message]
            self._wires, self._totals = {}, [0]
            if self.task and self.task.seq == call.message:
                self.task = next((message for message in self.messages if message.kind == "user"), None)
        elif answer.context:
            self._say("note", seq, answer.context)
            if answer.decision != "deny":
                self._asides.add(seq)

    def _reply(self, model: str, response: ev.ModelResponded, event: ev.ActionsProposed) -> None:
        reply = response.reply
        ids = [proposal.call_id for proposal in event.actions if proposal.call_id]
        calls = reply.calls
        if [call.id for call in calls] != ids or any(proposal.stand_in for proposal in event.actions):
            calls = tuple(map(_as_kept, calls, event.actions)) if ids else ()
        if ids and not (len(set(ids)) == len(event.actions) and all(map(self._is_portable, calls))):
            raise IllegalEvent(f"event {event.seq} accepts a call with an id or a name that providers refuse")
        self.call_ids.update(ids)
        self._step.append(Message("reply", response.request, reply.text, calls, model=model, opaque=reply.opaque))
        self.compactions = ()
        if response.usage and response.usage.prompt and response.request > self._edited:
            self.measured = response.usage.prompt, len(self.messages)

    def _is_portable(self, call: Call) -> bool:
        return call.id not in self.call_ids and bool(
            PORTABLE_ID.fullmatch(call.id) and PORTABLE_NAME.fullmatch(call.name)
        )

    def _observation(self, item: OpenAction, event: ev.ObservationShown, step: int) -> None:
        outcome = item.outcome or Outcome()
        text = join(event.text, outcome.output)
        self.files.update(outcome.files)
        if outcome.checklist is not None:
            self.checklist = outcome.checklist
        if item.by == "model":
            self._step.append(Message("result", event.seq, text, call_id=item.call_id))
            fingerprint = zlib.crc32(msgspec.json.encode((item.action, outcome.output, outcome.code, outcome.error)))
            self._trace(Trace(step, item.action, fingerprint))
        elif text:
            self._say("note", event.seq, text)
            if item.by == "check":  # its output has timings, so only the model's own actions can show progress
                self._trace(Trace(step, FAILED_CHECK, 0))
        if outcome.images:  # a tool message cannot carry an image
            self._say("note", item.ended_at, f"The image from {item.action.tool}:", outcome.images)

    def _trace(self, trace: Trace) -> None:
        self.traces.append(trace)
        if trace.fingerprint not in self._known:
            self._known.add(trace.fingerprint)
            self.fruitless = 0

    def _prompt(self, event: ev.PromptRendered, instructions: str) -> None:
        system, self.opening_mode = join(event.system, instructions), event.mode
        self.mode = self.mode if self._announced else event.mode
        if system != self.system:
            self.system = system
            self._edit(event.seq)
        if self.task and not self._task_dropped:
            self._rewrite(event.seq, self.task.seq, text=join(event.task, self.task.text))

    def _compact(self, event: ev.ContextCompacted, summary: str) -> None:
        kept, keep = list(self.messages), set(event.keep)
        for at, message in enumerate(kept):
            if at in event.clip:
                text = clip(message.text, event.clip[at], event.hint)
                kept[at] = replace(message, text=text + NO_ROOM_FOR_IMAGES if message.images else text, images=())
        head = [message for at, message in enumerate(kept[: event.cut]) if at in keep]
        if any(message.calls or message.call_id for message in head) or any(m.call_id for m in kept[event.cut :][:1]):
            raise IllegalEvent(f"event {event.seq} parts a call from its result")
        text = join(event.summary, summary)
        if text:
            head.append(Message("summary", event.seq, text))
        self.messages = head + kept[event.cut :]
        if self._announced and all(message.seq != self._announced for message in self.messages):
            self.mode, self._announced = self.opening_mode or "", 0
        self.call_ids = {call.id for message in self.messages for call in message.calls}
        if not self.compactions and len(self._known) == self._known_before > 0:
            self.fruitless += 1
        self._known_before = len(self._known)
        self.compactions += (event.seq,)
        self._edit(event.seq)

    def _drop_images(self, now: int) -> None:
        """Drops the images since the last reply, which are the suspects; if there are none, drops all."""
        newest = takewhile(lambda message: message.kind != "reply", reversed(self.messages))
        for message in [m for m in newest if m.images] or [m for m in self.messages if m.images]:
            self._rewrite(now, message.seq, text=f"{message.text}\n{REFUSED_IMAGE}", images=())

    def _rewrite(self, now: int, seq: int, **changes: object) -> None:
        for messages in self.messages, self._step, self._held:
            for at, message in enumerate(messages):
                if message.seq == seq and (new := replace(message, **changes)) != message:
                    messages[at] = new
                    self._edit(now)

    def _edit(self, seq: int) -> None:
        """Notes that the next request will not extend the last, so reasoning bound to the old prefix is void."""
        self._edited, self._wires, self._totals, self.measured = seq, {}, [0], (0, 0)


def _refuses_answer(event: ev.Event, before: State) -> bool:
    """Whether a note sends a finish back, or rejects plain text where the answer has a schema."""
    if isinstance(event, ev.ReplyRejected) and before.response:
        return bool(before.config.agent.output_schema) and not before.response.reply.calls
    return isinstance(event, ev.ModelWarned) and before.finish is not None


def _as_kept(call: Call, proposal: ev.Proposal) -> Call:
    """Returns a call in a form that every provider takes back."""
    kept = proposal.stand_in or call
    return Call(proposal.call_id, kept.name, kept.arguments, call.opaque)


def _screens(state: State) -> bool:
    """Whether hooks see the user's messages before the model does."""
    return state.role != "subagent" and any(group.hooks for group in state.config.hooks.get("UserPromptSubmit", ()))


def _toolset(setup: Setup) -> object:
    """Returns what decides the tools of each model's requests. Which editor is unlisted follows from the model."""
    return [replace(tool, unlisted=False) for tool in setup.accepted], setup.config.tools.editor


def _without_opaque(message: Message) -> Message:
    return replace(message, opaque={}, calls=tuple(replace(call, opaque={}) for call in message.calls))
