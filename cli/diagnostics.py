"""`-v`: a line for each event, with the time since the one before. It holds no text of the run."""

from collections.abc import Callable

import msgspec
import structlog

from runtime.core.state import State
from runtime.engine.loop import Listener
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta

NAMES = "model", "kind", "status", "limit", "tree", "digest"


def listener(show: Callable[[str], None]) -> Listener:
    renderer = structlog.processors.LogfmtRenderer(key_order=["timestamp", "event"], bool_as_flag=False)
    log = structlog.wrap_logger(structlog.ReturnLogger(), [structlog.processors.TimeStamper("iso"), renderer])
    last = 0.0

    def hear(news: ev.Event | Delta, state: State) -> None:
        nonlocal last
        if isinstance(news, Delta):
            return
        fields = msgspec.structs.asdict(news).items()
        facts = {name: value for name, value in fields if name in NAMES or isinstance(value, int | float)}
        if isinstance(news, ev.ActionJudged):
            facts |= {"decision": news.verdict.decision, "rule": news.verdict.rule}
        if isinstance(news, ev.ModelResponded) and news.usage:
            facts |= msgspec.structs.asdict(news.usage)
        waited, last = facts.pop("time") - (last or news.time), news.time
        show(log.info(ev.tag(news), run=state.run, after_ms=round(waited * 1000), **facts))

    return hear
