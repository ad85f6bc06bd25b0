"""What a log shows of an agent's behaviour, and how two logs differ in it.

Behaviour is what the model is sent and with which parameters, the verdicts, the results, and how each turn ends.
Prices, times, ids and the names of rules and policies are not.
"""

import difflib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from runtime.adapters.tools.filesystem.search import IGNORED_NOTE
from runtime.core.fold import Fold, rewound_to
from runtime.core.hooks.matching import matching
from runtime.core.state import OpenAction, State
from runtime.core.text import clip, join
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts, Outcome
from runtime.schemas.config import Setup
from runtime.schemas.hooks import Hook, HookAnswer
from runtime.view.wording import line

CONNECTION = "api_base", "api_key", "api_version", "base_url", "extra_headers", "num_retries", "timeout"
"""The model's arguments that say how it is reached, and not what it is asked."""
DURATION = re.compile(r"\b(\d+\.\d+ ?(s|secs?|seconds)|\d+(\.\d+)? ?ms)\b")
HINTS = re.compile(rf"\n{re.escape(IGNORED_NOTE)}.*|\sYou had not read it: read_output.*")
"""A scratch copy lacks most ignored files, so the tools say less of them there."""
ANSWERLESS = "Notification", "SessionEnd"
"""The events whose hooks cannot change a run."""
SHOWN_CHARS = 4000
NONE = "(none)"


class Slot(NamedTuple):
    """The place of an action, a request or an ending in a run. Unlike an id, it survives a change of behaviour."""

    step: int
    kind: str
    """`request`, `summary`, `question`, `ending`, or who called the action: `model`, `user` or `check`."""
    number: int


class Difference(msgspec.Struct, frozen=True, omit_defaults=True):
    """One thing that today's agent does otherwise than the recorded one."""

    step: int
    what: str
    """Such as `system prompt`, `tool refund`, `parameters`, `verdict`, `result`, `ending` or `file`."""
    before: str
    after: str
    subject: str = ""
    """The action or the file that it is about."""
    also: tuple[int, ...] = ()
    """The later steps with the very same difference."""
    seq: int = 0
    """The event of the recording at which it shows."""

    @property
    def diff(self) -> str:
        """The unified diff. That of a file is in `after` as it is."""
        if self.what == "file":
            return self.after.rstrip("\n")
        before, after = (text.split("\n") if text else [NONE] for text in (self.before, self.after))
        return "\n".join(difflib.unified_diff(before, after, "recorded", "now", n=2, lineterm=""))

    @property
    def title(self) -> str:
        """Where it is, in one line."""
        head = f"step {self.step}, {self.what}" + (f" of {line(self.subject, 200)}" if self.subject else "")
        if self.also:
            head += f" (and {len(self.also)} more like it, up to step {self.also[-1]})"
        return head

    def __str__(self) -> str:
        return "\n  ".join([f"{self.title}:", *clip(self.diff, SHOWN_CHARS).split("\n")])


class Behaviour:
    """The behaviour in one log, by slot, with the recorded inputs that each action had."""

    def __init__(self, events: Sequence[ev.Event]) -> None:
        self.parts: dict[Slot, dict[str, tuple[int, str]]] = {}
        """What each slot shows, by name, with the event that shows it."""
        self.slots: dict[int, Slot] = {}
        self.ids: dict[Slot, int] = {}
        self.actions: dict[Slot, Action] = {}
        self.facts: dict[Slot, Facts] = {}
        self.outcomes: dict[Slot, Outcome] = {}
        self.started: set[Slot] = set()
        self.hook_calls: dict[int, Slot] = {}
        """By the `seq` of each call."""
        self.hook_answers: dict[Slot, HookAnswer] = {}
        self._revisited = rewound_to(events)
        self._run = Fold(events[0], self._revisited)
        self._counts: Counter[tuple[int, str]] = Counter()
        self._sent: set[tuple[int, str]] = set()
        self._sent_count, self._edited = 0, 0
        self._setup: Setup | None = None
        self._settings: dict[str, str] = {}
        self.read(events)

    def read(self, events: Sequence[ev.Event]) -> None:
        """Takes in those of the log's events that are new."""
        for event in events[self._run.state.seq :]:
            before = self._run.state
            if isinstance(event, ev.Rewound) and event.to not in self._revisited:
                self._revisited = rewound_to(events)
                self._run = Fold(events[0], self._revisited)
                for earlier in events[1 : event.seq - 1]:
                    self._run.apply(earlier)
            self._run.apply(event)
            self._see(event, before, self._run.state)

    def _see(self, event: ev.Event, before: State, state: State) -> None:
        def show(slot: Slot, what: str, text: str) -> None:
            self.parts.setdefault(slot, {})[what] = event.seq, text

        for item in state.actions if state.last_action > before.last_action else ():
            if item.id > before.last_action:
                slot = self.slots[item.id] = self._next(state.step, item.by)
                self.ids[slot], self.actions[slot] = item.id, item.action
                show(slot, "call", _call(item))
        match event:
            case ev.ModelRequested():
                slot = Slot(state.step + 1, "summary" if event.summarize else "request", len(state.failures))
                for what, text in self._request(event, state).items():
                    if what not in self.parts.get(slot, ()):
                        show(slot, what, text)
            case ev.FactsObserved(number) if number in self.slots:
                self.facts[self.slots[number]] = event.facts
            case ev.HooksCalled(name, number):
                slot = self.hook_calls[event.seq] = self._next(state.step, f"{name} {self.slots.get(number)}")
                if name not in ANSWERLESS:
                    show(slot, f"{name} hooks", "\n".join(sorted(_hook(hook) for hook, _ in matching(state, event))))
            case ev.HooksAnswered(call, said) if call in self.hook_calls:
                self.hook_answers[self.hook_calls[call]] = said
            case ev.ActionJudged(number):
                _, earlier = self.parts[self.slots[number]].get("verdict", (0, ""))
                if not earlier.endswith(decision := event.verdict.decision):  # new settings have it judged again
                    show(self.slots[number], "verdict", f"{earlier}, then {decision}" if earlier else decision)
            case ev.ActionStarted(number):
                self.started.add(slot := self.slots[number])
                if agent := _subagent(self.actions[slot], state.setup):
                    show(slot, "subagent", agent)
            case ev.ActionPaused(number):
                _, earlier = self.parts[self.slots[number]].get("question", (0, ""))
                show(self.slots[number], "question", f"{earlier}\n{event.question}".lstrip())
            case ev.ActionFinished(number, outcome):
                self.outcomes[self.slots[number]] = outcome
                notes = outcome.error, outcome.code and f"exit code {outcome.code}"
                text = outcome.output + "".join(f"\n[{note}]" for note in notes if note)
                show(self.slots[number], "result", text or "(no output)")
            case ev.ObservationShown(number) if (shown := before.action(number)) and shown.outcome:
                text = join(event.text, shown.outcome.output)
                show(self.slots[number], "observation", text)
                self._sent.add((event.seq, text))
            case ev.RunStopped(status) if status != "waiting":  # a verdict says why a run waits
                detail = f" ({before.limit.limit})" if status == "limit" and before.limit else ""
                answer = f"\n{state.answer}" if state.answer else ""
                show(self._next(state.step, "ending"), "ending", f"{status}{detail}{answer}")
            case ev.UserAsked("limit" | "finish" as kind):
                show(self._next(state.step, "question"), "question", f"The user is asked about the {kind}.")

    def _next(self, step: int, kind: str) -> Slot:
        self._counts[step, kind] += 1
        return Slot(step, kind, self._counts[step, kind])

    def _request(self, request: ev.ModelRequested, state: State) -> dict[str, str]:
        """Returns the parts of a request. Of its messages, only those count that no earlier part has shown."""
        if request.summarize:
            return {"compaction": f"{request.model} sums up {request.summarize} messages"}
        if state.setup is not self._setup:
            self._setup, self._settings = state.setup, _settings(state.setup)
        history = self._run.history
        start = self._sent_count if history.edited == self._edited else 0
        said = [(message.seq, message.text) for message in history.messages[start:] if message.kind != "reply"]
        new = [text for seq, text in said if (seq, text) not in self._sent]
        self._sent.update(said)
        self._sent_count, self._edited = len(history.messages), history.edited
        return {"model": request.model, "system prompt": history.system, **self._settings, "messages": "\n".join(new)}


def _call(item: OpenAction) -> str:
    if item.slip:
        return f"invalid: {item.cancelled.partition(chr(10))[0]}"
    return "valid" if item.by == "model" else subject_of(item.action)


def _hook(hook: Hook) -> str:
    """Returns what can be known of a hook without running it. A function's name is not behaviour."""
    scripts = "".join(f"\n  {path}, with the hash {digest[:12]}" for path, digest in sorted(hook.scripts.items()))
    return "(a function)" if hook.type == "function" else hook.command + scripts


def _subagent(action: Action, setup: Setup) -> str:
    """Returns the settings of the subagent that an action starts. Its own run is in another log."""
    if not (own := action.tool == "delegate" and setup.config.agents.get(str(action.arguments.get("agent")))):
        return ""
    model = {key: own.model.get(key) for key in ("model_name", "reasoning", "dialect")}
    tools = {"tools": sorted(own.tools), "disabled_tools": sorted(own.disabled_tools), "read_only": own.read_only}
    given = {key: value for key, value in (model | tools).items() if value} | own.agent
    prompt = own.prompt or (own.prompt_hash and f"(the prompt of its file, with the hash {own.prompt_hash})")
    return f"{prompt}\n{_parameters(given | own.model.get('model_kwargs', {}))}".strip() or "(no settings of its own)"


def _parameters(given: Mapping[str, object]) -> str:
    shown = sorted(key for key, value in given.items() if key not in CONNECTION and value is not None)
    return "\n".join(f"{key} = {_json(given[key])}" for key in shown)


def _settings(setup: Setup) -> dict[str, str]:
    """Returns the parameters of a request, and the tools that it offers."""
    model = setup.config.model
    options = {} if model.model_class == "deterministic" else model.options
    parts = {"parameters": _parameters({**options, **model.model_kwargs, "reasoning": model.reasoning or None})}
    servers = {name: server.tools or ["*"] for name, server in setup.config.mcp.items() if server.enabled}
    parts["MCP servers"] = "\n".join(f"{name}: {', '.join(servers[name])}" for name in sorted(servers))
    for tool in setup.offered if model.dialect == "tools" else ():
        parts[f"tool {tool.name}"] = f"{tool.description}\n{_json(tool.parameters)}"
    return parts


def _json(value: object) -> str:
    return json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False)


def subject_of(action: Action) -> str:
    """Returns an action in one line: a command, or a call as Python would write it."""
    if action.tool == "bash" and "command" in action.arguments:
        return str(action.arguments["command"])
    return f"{action.tool}({', '.join(f'{name}={value!r}' for name, value in action.arguments.items())})"


def compare(
    recorded: Behaviour, today: Behaviour, seqs: Sequence[int], normalize: Callable[[str], str], diverged: int | None
) -> list[Difference]:
    """Returns the differences in the order in which they show, up to the step at which the runs `diverged`.

    `seqs` has the recorded event for each of today's. `normalize` takes out of a text what belongs to a machine.
    """
    found: list[tuple[Slot, Difference]] = []
    for slot in {**recorded.parts, **today.parts}:
        if diverged is None or slot.step < diverged or (slot.step, slot.kind) == (diverged, "request"):
            found += ((slot, each) for each in differences_at(slot, recorded, today, seqs, normalize))
    first: dict[object, Difference] = {}
    again: dict[object, list[int]] = {}
    for slot, difference in sorted(found, key=lambda pair: (pair[1].step, pair[1].seq, not pair[1].before)):
        cause = difference.what, difference.before, difference.after, slot if difference.subject else None
        if first.setdefault(cause, difference).step != difference.step:
            again.setdefault(cause, []).append(difference.step)
    return [replace(each, also=tuple(dict.fromkeys(again.get(cause, ())))) for cause, each in first.items()]


def differences_at(
    slot: Slot, recorded: Behaviour, today: Behaviour, seqs: Sequence[int], normalize: Callable[[str], str]
) -> Iterator[Difference]:
    """Yields the differences in one slot."""
    old, new = recorded.parts.get(slot, {}), today.parts.get(slot, {})
    if slot.kind == "request" and not (old and new):
        old, new = ({"request": (side["model"][0], f"to {side['model'][1]}")} if side else {} for side in (old, new))
    action = recorded.actions.get(slot) or today.actions.get(slot)
    timed = action is not None and action.tool in ("bash", "job")
    differing = []
    for what in {**old, **new}:
        (seq, before), (now, after) = old.get(what, (0, "")), new.get(what, (0, ""))
        if before == after or (what == "observation" and "result" in differing):
            continue
        if what == "subagent" and not (before and after):  # its verdict or its call shows why only one started it
            continue
        before, after = (normalize(HINTS.sub("", text)) for text in (before, after))
        if before != after and not (timed and DURATION.sub("", before) == DURATION.sub("", after)):
            differing.append(what)
            subject = normalize(subject_of(action)) if action else ""
            yield Difference(slot.step, what, before, after, subject, seq=seq or seqs[now - 1])
