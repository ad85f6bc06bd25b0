"""Scrubs a log so that it still replays, to be shared or committed as a test.

Decisions hold spans and digests of the inputs, so each is made again from the scrubbed inputs.
"""

from typing import Any

from msgspec.structs import replace

from runtime.adapters.logs.codec import encode_all, sanitized
from runtime.adapters.secrets.scrubber import Scrubber
from runtime.app.archive import Archive, Recording
from runtime.app.export.remake import gist, remade
from runtime.app.travel.confined import confined
from runtime.app.travel.what_if import differences, explain, patience
from runtime.core.fold import state_of
from runtime.core.reducer import begin
from runtime.errors import Failure
from runtime.schemas import events as ev

STAND_IN_HOST = {"node": "localhost"}
INSTEAD = "Nothing was written. `--format html` needs no replay."


async def export(recording: Recording, archive: Archive) -> bytes:
    """Returns the scrubbed log, or raises `Failure` if it would not replay."""
    events, native = recording.events, recording.native
    scrub = _Hostless(begin(events[0]).setup, state_of(events).setup)

    def refuse(recorded: ev.Event, now: ev.Event | None) -> None:
        if found := differences(events, trusted=native):
            why = f"This run does not replay, so its export would not either.\n{scrub(explain(found[0]))}\n"
        else:
            why = f"Without its secrets and home paths, the run would go differently at event {recorded.seq}: "
            why += f"{gist(recorded)} would become {gist(now)}. "
        raise Failure(why + INSTEAD)

    def work() -> bytes:
        return encode_all(map(sanitized, remade(events, scrub, native, refuse)))

    return work() if native else confined(work, patience(events))


class _Hostless(Scrubber):
    """A scrubber that also replaces the host name, since a machine is often named after its owner."""

    def __call__(self, value: Any) -> Any:
        if isinstance(value, ev.RunStarted) and "node" in (platform := value.setup.platform):
            value = replace(value, setup=replace(value.setup, platform=platform | STAND_IN_HOST))
        elif isinstance(value, ev.RunResumed) and "node" in (platform := value.changes.get("platform") or {}):
            value = replace(value, changes=value.changes | {"platform": platform | STAND_IN_HOST})
        return super().__call__(value)
