import re

import pytest

from runtime.schemas import events as ev
from tests.program import call, sh

pytestmark = pytest.mark.anyio


def recall(query):
    return call("recall", query=query)


def pointers(outcome):
    found = re.findall(r'id="([\w-]+)", offset=(\d+)', outcome.output)
    return [call("read_output", id=name, offset=int(offset)) for name, offset in found]


async def test_what_compaction_dropped_is_found_and_paged(bench):
    small = {"model": {"context_window": 4000}, "context": {"summarize": False}}
    filler = [sh(f"seq {start} {start + 400}") for start in range(1000, 9000, 1000)]
    await bench(sh("seq 300; echo Port $((8000 + 417))x; seq 500 600"), *filler, **small)
    assert bench.logged(ev.ContextCompacted) and "8417x" not in bench.told
    (found,) = await bench.resume(recall("port 8417X"), **small)
    assert "step 1, the result of bash" in found.output and "Port 8417x" in found.output
    (page,) = await bench.resume(*pointers(found), **small)
    assert "Port 8417x" in page.output and page.output.endswith("600\n")


async def test_the_middle_of_a_cut_output_is_searched(bench):
    _, found = await bench(sh("seq 50000 | sed 's/^/İé/'"), recall("é25000"))
    (page,) = await bench.resume(*pointers(found))
    assert "İé25000\n" in page.output[:200]


async def test_the_phrase_comes_first_then_every_word_and_recall_never_finds_itself(bench):
    say = [{"text": text, **sh("true")} for text in ("red fox", "fox is red", "red hen")]
    *_, first, again, partial, absent = await bench(*say, *map(recall, ["red fox", "red fox", "hen egg", "owl"]))
    assert re.findall(r"step (\d), you", first.output) == ["1", "2"] and again.output == first.output
    assert partial.output.startswith("Nothing has every word") and "red hen" in partial.output
    assert absent.output == "Nothing in this run has any of those words."


async def test_what_the_user_dropped_stays_out_and_what_they_rewound_is_marked(bench):
    await bench(sh("echo $((11 * 11))x"), sh("echo $((12 * 12))x"))
    first, _ = bench.logged(ev.ObservationShown)
    fork = await bench.run.archive.fork(bench.events, ev.Rewound(first.seq), ev.MessageDropped(first.seq))
    async with bench.agent(*["(spent)"] * 3, recall("121x 144x"), "Done.").resume(fork, "Go on.") as bench.run:
        await bench.run.rest()
    assert "step 2, undone by a rewind" in bench.told and "144x" in bench.told and "121x" not in bench.told


async def test_what_is_said_after_one_search_is_found_by_the_next(bench):
    absent, _, found = await bench(recall("169x"), sh("echo $((13 * 13))x"), recall("169x"))
    assert absent.output.startswith("Nothing") and found.output.count("step 2, the result of bash") == 1


async def test_a_pointer_that_leads_nowhere_says_so(bench):
    (cut,) = await bench(sh("seq 50000"))
    await bench.run.archive.blobs.remove(cut.spill)
    gone, unknown, past = await bench.resume(
        *pointers(cut), call("read_output", id="x"), call("read_output", id="event-2", offset=9)
    )
    assert "no longer stored" in gone.error and "There is no 'x'" in unknown.error and "only 3 bytes" in past.error
