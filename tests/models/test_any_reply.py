"""Whatever a model replies, the next request is one that providers accept."""

import json

import anyio
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.models.runs import DIRECT, ROUTES
from tests.provider import Answer, Call, Provider

texts = st.one_of(
    st.sampled_from(["", " ", "\n\n", "\x00", "\ud800", "a\udc00b", "\u2028", "\ufeff", "data: [DONE]", "<think>"]),
    st.text(st.characters(), max_size=20),
)
ids = st.one_of(st.none(), texts, st.sampled_from(["same", "call_1", "functions.bash:0", "x" * 65, "a__thought__b"]))
good = st.sampled_from(['{"command": "true"}', '{"command": "printf \'\\\\377 \\\\0\'"}', ' {"command":"echo"}\n'])
broken = st.sampled_from(
    ['{"command": "tr', "[]", "null", "{}", '{"command": 1}', '{"command": "\\ud800"}', '{"command": NaN}', "[" * 3000]
)
odd = texts.map(lambda text: json.dumps({"command": f": {text!a}", **({text: text} if len(text) > 9 else {})}))
calls = st.one_of(
    st.builds(Call, st.just("bash"), good, ids),
    st.builds(Call, st.sampled_from(["bash", "bash", "no.such tool", ""]) | texts, good | broken | odd | texts, ids),
)
answers = st.builds(
    Answer,
    text=texts,
    calls=st.lists(calls, max_size=3),
    thinking=st.just("") | texts,
    signed=st.booleans(),
    finish=st.sampled_from(["", "", "", "stop", "length", "content_filter", "unheard_of", "abort"]),
    usage=st.sampled_from([{}, None]),
    fault=st.sampled_from([""] * 8 + ["cut", "error"]),
    piece=st.sampled_from([3, 1000, 1000]),
)
HUGE = Answer("x" * 1_100_000, [Call("bash", {"command": "x" * 1_100_000})], piece=500_000)
CROWD = Answer(calls=[Call("bash", {"command": "true"}, "")] * 129, piece=100)
PATIENT = {"agent": {"max_consecutive_format_errors": 99, "stuck_limit": 0}, "tools": {"only": ["bash"]}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "turns"), [*((route, False) for route in ROUTES.values()), (DIRECT, True)], ids=[*ROUTES, "in turns"]
)
@settings(max_examples=settings().max_examples // 5)
@given(script=st.lists(answers, min_size=1, max_size=5))
@example(script=[HUGE, CROWD, Answer("So.", thinking="\ud800")])
def test_every_next_request_is_accepted(runs, route, turns, script):
    def refused():
        return [failed.event.kind for failed in runs.run.state.failures[-1:]] == ["refused"]

    async def converse():
        async with runs.open(provider.settings(**route), PATIENT) as run:
            while (run.state.status == "done" and runs.replies[-1].text != "The end.") or refused():
                await runs.say("Go on.")
            assert run.state.status == "done", run.state.reason
            assert runs.failures.count("quirk") <= turns

    with Provider(*script, then="The end.", turns=turns) as provider:
        anyio.run(converse)
