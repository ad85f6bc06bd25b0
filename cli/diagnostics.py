"""Diagnostic output: a line for each event under `-v`, and Python's log records."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from runtime.core.state import State
from runtime.engine.loop import Listener
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta

NAMES = "model", "kind", "status", "limit", "tree", "digest"


def listener(show: Callable[[str], None]) -> Listener:
    """Returns the listener for `-v`, which shows a line for each event with the time since the one before.

    A line holds no text of the run.
    """
    import structlog

    renderer = structlog.processors.LogfmtRenderer(key_order=["timestamp", "event"], bool_as_flag=False)
    log = structlog.wrap_logger(structlog.ReturnLogger(), [structlog.processors.TimeStamper("iso"), renderer])
    last = 0.0

    def on_event(news: ev.Event | Delta, state: State) -> None:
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

    return on_event


class _Handler(logging.Handler):
    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._show, self._loop = show, asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(RuntimeError):  # any thread may log, even as the loop closes
            self._loop.call_soon_threadsafe(self._show, self.format(record))


@contextmanager
def logging_to(show: Callable[[str], None], verbose: bool) -> Iterator[None]:
    """Routes log records to `show`, since they would otherwise garble the screen.

    A library's warnings appear only with `-v`: a user cannot act on them.
    """
    handler = _Handler(show)
    handler.addFilter(lambda record: verbose or record.name.startswith("runtime") or record.levelno > logging.WARNING)
    logging.root.addHandler(handler)
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        logging.root.removeHandler(handler)
