"""How well the provider's prompt cache has served a run, and which event lies behind each miss."""

from runtime.core.state import State
from runtime.schemas import events as ev
from runtime.schemas.messages import Usage
from runtime.schemas.updates import ModelCall
from runtime.view.wording import duration

LIFETIME_SECONDS = 300
"""The shortest time for which the providers keep a prefix."""
SMALLEST_TOKENS = 1024
"""They cache no shorter one."""
BLOCK_TOKENS = 256
"""They cache in blocks, so a hit may fall short by this much."""
EDITS = {
    ev.ContextCompacted: "compacted the context",
    ev.MessageDropped: "dropped a message",
    ev.PromptRendered: "changed the opening prompt",
    ev.ModelFailed: "made the request be repaired",
}


def hit_rate(usage: Usage) -> str:
    """Returns the share of the input that was read from the cache, or nothing if the provider reports no cache."""
    return f"{usage.cache_read / usage.prompt:.0%}" if usage.cache_read + usage.cache_write and usage.prompt else ""


class CacheWatch:
    """Follows a run's events, and explains each step that read less from the cache than the last one sent."""

    def __init__(self) -> None:
        self._last: dict[str, ModelCall] = {}
        """Each model's latest step."""
        self._caching: set[str] = set()
        self._causes: list[tuple[int, str]] = []
        self._model = ""

    def see(self, event: ev.Event, before: State, after: State, edited: bool) -> None:
        """Takes in an event. `edited` says that it changed what the model had been sent."""
        cause = EDITS.get(type(event), "changed the tools") if edited else ""
        if type(event) is ev.Rewound:
            cause = "rewound the run"
        elif type(event) is ev.ModelFailed and event.quirk:
            cause = EDITS[ev.ModelFailed]
        elif before.setup is not after.setup:
            for key in "model_name", "dialect", "reasoning", "cache_markers":
                if getattr(before.config.model, key) != getattr(after.config.model, key):
                    cause = f"changed model.{key}"
        if cause:
            self._causes.append((event.seq, f"event {event.seq} ({ev.tag(event)}) {cause}"))

    def miss(self, call: ModelCall) -> str:
        """Takes in a step that has its usage. Returns what it missed and why, or nothing for a hit."""
        if not (usage := call.usage):
            return ""
        last = self._last.get(call.model) or self._last.get(self._model)
        if usage.cache_read or usage.cache_write:
            self._caching.add(call.model)
        self._last[call.model], self._model = call, call.model
        if not (last and last.usage and self._caching & {call.model, last.model}):
            return ""
        due = min(last.usage.prompt, usage.prompt)
        if due < SMALLEST_TOKENS or usage.cache_read >= due - BLOCK_TOKENS:
            return ""
        why = next((cause for seq, cause in self._causes if last.seq < seq < call.seq), "")
        if not why and last.model != call.model:
            why = f"event {call.seq} (model.requested) turned to {call.model}"
        if not why and call.time - last.time > LIFETIME_SECONDS:
            why = f"event {call.seq} (model.requested) came {duration(call.time - last.time)} after the last request"
        if not why and usage.cache_read >= due / 2:  # some providers' blocks are far larger
            return ""
        return f"{due - usage.cache_read:,} tokens: {why or 'no event; the provider did not keep the prefix'}"
