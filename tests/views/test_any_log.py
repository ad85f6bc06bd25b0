"""Every view of a simulated run, to which anything may have happened."""

from itertools import islice

import anyio
import atif
import pytest
from hypothesis import given, settings

from runtime.adapters.logs.codec import Codec
from runtime.app.archive import Recording
from runtime.app.travel.index import LogIndex
from runtime.app.travel.timeline import live
from runtime.app.travel.what_if import differences
from runtime.cli.inspector import panes
from runtime.cli.inspector.rows import entry_row, event_row
from runtime.core.fold import state_of, through_step
from runtime.schemas import events as ev
from runtime.testing.runs import logs
from runtime.view.transcript import transcript_of
from runtime.view.wording import UNSAFE
from tests.views.runs import exported


@pytest.mark.slow
@settings(max_examples=settings().max_examples // 3)
@given(logs())
def test_the_inspector_agrees_with_the_core_at_every_event(events):
    index, standing = LogIndex(Recording("run", events)), {event.seq for event in live(events)}
    steps = range(state_of(events).step + 1)
    assert [step.step for step in index.steps] == list(steps[1:])
    assert [index.end_of(step) for step in steps] == [through_step(events, step) for step in steps]
    for event in events:
        seq = event.seq
        assert index.transcript.undone(seq) == (seq not in standing)
        assert not isinstance(event, ev.ModelRequested) or index.sent(seq).digest == event.digest
        shown = [islice(pane(index, seq), 20) for pane in (panes.transcript, panes.request, panes.verdict)]
        texts = (
            text
            for lines in (*shown, [event_row(index, seq, 80), entry_row(index, seq, 80)])
            for line in lines
            for text, _ in line
        )
        assert not UNSAFE.search("".join(texts))


@pytest.mark.slow
@settings(max_examples=settings().max_examples // 3)
@given(logs())
def test_it_exports_as_valid_atif_and_as_a_log_that_replays(events):
    trajectory = atif.Trajectory.model_validate_json(anyio.run(exported, Recording("run", events), "atif"))
    assert sum(step.source == "agent" for step in trajectory.steps) == state_of(events).step
    copy = Codec().read(anyio.run(exported, Recording("run", events), "log").encode().splitlines(keepends=True))
    assert differences(copy) == []
    before, after = (
        [act.verdict and act.verdict.decision for act in transcript_of(log).actions()] for log in (events, copy)
    )
    assert before == after
