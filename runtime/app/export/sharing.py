"""Builds the transcript that exports share: scrubbed, and with the subagents' transcripts."""

from runtime.adapters.secrets.scrubber import Scrubber
from runtime.app.archive import Archive, Recording
from runtime.core.reducer import begin
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.view.transcript import Transcript, transcript_of

SCRUBBED = "Known keys, common token shapes and home paths are masked. Other secrets are not, so read before you share."


async def shared_transcript(recording: Recording, archive: Archive) -> Transcript:
    """Returns a run's scrubbed transcript, with those of its subagents."""
    transcript = await _with_children(recording, archive, {recording.name})
    return Scrubber(begin(recording.events[0]).setup, transcript.state.setup)(transcript)


async def child_recording(child: str, archive: Archive) -> Recording | None:
    """Returns a subagent's log, or None.

    An untrusted log can name anything, so only a subagent's run in the store counts, by its whole id.
    """
    if not await archive.store.has(child):
        return None
    try:
        recording = await archive.read(child)
    except InputError:
        return None
    first = recording.events[0]
    return recording if isinstance(first, ev.RunStarted) and first.role == "subagent" else None


async def _with_children(recording: Recording, archive: Archive, seen: set[str]) -> Transcript:
    transcript = transcript_of(recording.events)
    for item in transcript.actions():
        if item.child and item.child not in seen and (child := await child_recording(item.child, archive)):
            seen.add(item.child)
            transcript.children[item.child] = await _with_children(child, archive, seen)
    return transcript
