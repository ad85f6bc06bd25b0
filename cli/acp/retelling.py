"""Brings an editor up to date with a run: first from its log, then as it goes."""

import base64
from collections.abc import Sequence

from acp import schema

from runtime.app.run import Run
from runtime.cli.acp.outbox import Outbox
from runtime.cli.acp.updates import Narrator
from runtime.core.fold import walk
from runtime.core.state import State
from runtime.engine.ports import Blobs
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta, Image
from runtime.view.builder import tell


async def retell(events: Sequence[ev.Event], blobs: Blobs, narrator: Narrator, outbox: Outbox) -> State:
    """Tells the events that the editor has not seen. A whole run is told without what a rewind took back."""
    seen = narrator.seen
    story = tell(events) if not seen and any(isinstance(event, ev.Rewound) for event in events) else None
    for event, run in zip(events, walk(events), strict=True):
        if event.seq > seen and not (story and story.undone(event.seq)):
            narrator.retell(event, run.state)
            for image in event.images if isinstance(event, ev.UserMessage) else ():
                narrator.show(schema.UserMessageChunk(content=await _shown(image, blobs), message_id=str(event.seq)))
            await outbox.flush()
    narrator.measure(run.state, run.history)
    return run.state


async def follow(run: Run, narrator: Narrator, outbox: Outbox) -> None:
    """For a run that has just been opened. Its news is held back until what happened elsewhere has been told."""
    held: list[tuple[ev.Event | Delta, State]] = []
    behind = narrator.seen < run.state.seq > 1

    def hear(news: ev.Event | Delta, state: State) -> None:
        if behind:
            held.append((news, state))
            return
        narrator.hear(news, state)
        if isinstance(news, ev.ConfigChanged | ev.RunResumed | ev.RunStarted):
            narrator.set_mode(state.config.agent.mode)
        elif isinstance(news, ev.ActionsProposed | ev.ContextCompacted | ev.RunStopped) and state.step:
            narrator.measure(run.state, run.history)

    run.listen(hear)
    if behind:
        await retell(await run.archive.store.read(run.id, run.state.seq), run.archive.blobs, narrator, outbox)
        behind = False
        for news, state in held:
            hear(news, state)


async def _shown(image: Image, blobs: Blobs) -> schema.ImageContentBlock | schema.TextContentBlock:
    if (content := await blobs.get(image.blob)) is None:
        return schema.TextContentBlock(text="[An image, which is missing.]")
    return schema.ImageContentBlock(data=base64.b64encode(content).decode(), mime_type=image.media_type)
