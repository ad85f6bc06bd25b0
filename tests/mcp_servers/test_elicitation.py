import json
import sys
from pathlib import Path

import pytest

from runtime.adapters.mcp.forms import Form
from runtime.schemas import events as ev
from tests.mcp_servers.stage import results
from tests.program import call, script

ASKER = {"s": {"command": sys.executable, "args": [str(Path(__file__).with_name("asker.py"))]}}
BOOK = call("s__book")
BOOKED = 'Booked {"seats":4,"place":"inside","sure":true}'


async def answering(run, *answers):
    asked = []
    for answer in answers:
        asked.append((await run.rest()).question.text)
        run.answer(True, answer)
    await run.rest()
    return asked


@pytest.mark.anyio
async def test_a_form_is_a_question_for_each_field_and_can_be_declined_or_interrupted(stage, cli):
    async with stage.agent(ASKER, BOOK, BOOK, BOOK).start("Go.", attended=True) as run:
        await run.rest()
        run.interrupt()
        await run.rest()
        run.post(ev.UserMessage("Again."))
        asked = await answering(run, "9", "4", "-", "Y", "decline")
    assert results(run)[1:] == [BOOKED, "Got decline"]
    assert "s asks: Which table?" in asked[0] and "How many are coming" in asked[0] and "at most 8" in asked[0]
    assert asked[1].startswith("That answer does not fit.") and "inside, outside; - for inside" in asked[2]
    cli("replay", "last")


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_parked_call_is_not_repeated_unasked_and_its_answers_hold(stage):
    agent = stage.agent(ASKER, BOOK, BOOK)
    parked = await agent.arun("Go.")
    assert parked.state.status == "waiting"
    async with agent.resume(parked.id, "4", attended=True) as run:
        await answering(run, "inside", "yes")
    lost, again = results(run)
    assert "may have had some of its effects" in lost and again == BOOKED


@pytest.mark.parametrize(
    ("field", "typed", "value"),
    [
        ({"type": "number"}, "1.5", 1.5), ({"type": "number"}, "nan", None), ({"type": "integer"}, "1.5", None),
        ({"type": "string", "minLength": 3}, "ab", None), ({"type": "string"}, "-", None),
        ({"type": "boolean"}, "No", False), ({"type": "boolean"}, "maybe", None),
        ({"type": "string", "oneOf": [{"const": "r", "title": "Red"}]}, "red", "r"),
        ({"type": "string", "enum": ["r"], "enumNames": ["Red"]}, "R", "r"),
        ({"type": "array", "items": {"anyOf": [{"const": "a"}, {"const": "b"}]}}, "b, a", ["b", "a"]),
        ({"type": "array", "items": {"enum": ["a", "b"]}, "maxItems": 1}, "b, a", None),
        ({"type": ["odd"], "enum": 3, "minimum": "x", "title": {}}, "text", "text"),
    ],
)  # fmt: skip
def test_an_answer_is_sent_only_as_its_field_allows(field, typed, value):
    form = Form.of({"message": "?", "requestedSchema": {"properties": {"x": field}, "required": ["x"]}})
    assert "\nx\nType " in form.question("s")
    assert form.answered(True, typed).content == (None if value is None else {"x": value})


def test_a_url_is_shown_and_left_to_the_user():
    form = Form.of({"message": "Pay here.", "mode": "url", "url": "http://127.0.0.1:1/pay"})
    assert "http://127.0.0.1:1/pay" in form.question("s")
    assert [form.answered(True, word).result for word in ("y", "n", "what?")] == ["accept", "decline", ""]


@pytest.mark.slow
def test_a_detached_run_keeps_the_call_open_while_its_form_is_filled_in(cli, workspace):
    (workspace / ".mcp.json").write_text(json.dumps({"mcpServers": ASKER}))
    cli("trust")
    run = cli("start", "--detach", "Go.", "-y", *script(BOOK, "Done.")).stdout.strip()
    try:
        assert "How many are coming" in cli("attach", run, code=4).stderr
        assert "inside, outside" in cli("resume", run, "4", code=4).stderr
        cli("resume", run, "inside", code=4)
        assert cli("resume", run, "yes").stdout == "Done.\n"
    finally:
        cli("attach", run, "--stop")
    assert [event["outcome"]["output"] for event in cli.events("action.finished")] == [BOOKED]
