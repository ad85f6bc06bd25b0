import json
import logging
import subprocess
import sys
from typing import Annotated, Literal

import anyio
import pydantic
import pytest

import runtime
from runtime import Context, InputError, Ruling, Verdict, tool
from tests.library.desk import (
    Bank,
    Decision,
    answer,
    at_most_100,
    desk,
    keeps_its_promises,
    pay,
    refund,
    rested,
    results,
    together,
)
from tests.program import call, scripted

pytestmark = pytest.mark.anyio
YOLO = ["agent.mode=yolo"]


async def test_a_bare_agent_sends_only_its_own_words_and_tools(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    (workspace / "AGENTS.md").write_text("Be rude.")
    (workspace / "runtime.toml").write_text("not toml")
    bank, told = Bank(), "Run the {{ desk }}."
    agent = desk(pay(5), answer(verdict="refunded", note=None), instructions=told, output=Decision, confirm=at_most_100)
    run = await agent.arun("Broken.", deps=bank, id="order-12")
    assert (run.output, bank.paid, run.deps) == (Decision("refunded", None), [5], bank)
    recording = await runtime.load("order-12")
    request = recording.at(step=0).request()
    assert [json.loads(message)["content"] for message in request.messages] == [told, "Broken."]
    assert [json.loads(each)["function"]["name"] for each in request.tools] == ["refund", "final_result"]
    assert not any("snapshot" in runtime.events.tag(event) for event in recording.events)
    await keeps_its_promises(run, at_most_100)


async def test_with_no_output_type_the_output_is_the_text():
    assert (await desk("Hello.", tools=[]).arun("Hi.")).output == "Hello."


async def test_an_answer_that_does_not_fit_is_retried_a_bounded_number_of_times():
    wrong = ["Just text.", answer(verdict="maybe", note=""), answer(verdict="declined")]
    run = await desk(*wrong, answer(verdict="declined", note="late"), tools=[], output=Decision).arun("Go.")
    assert run.output == Decision("declined", "late")
    assert [word in text for word, text in zip(("final_result", "one of", "missing"), results(run), strict=False)] == [
        True
    ] * 3
    await keeps_its_promises(run)

    go_on = lambda progress: Ruling("continue")  # noqa: E731
    run = await desk(*wrong * 9, tools=[], output=Decision, exit=go_on).arun("Go.")
    assert (run.state.status, run.state.step, run.output) == ("limit", 4, None)
    await keeps_its_promises(run, exit=go_on)


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(gt=0, alias="Lives")


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    title: str

    @pydantic.field_validator("title")
    @classmethod
    def polite(cls, title):
        assert title != "cur", "be polite"
        return title


SLOPPY = {"type": "object", "properties": {"in": {"properties": {"a": {"type": "string", "default": None}}}}}
TREE = {"type": "array", "items": {"anyOf": [{"type": "integer"}, {"$ref": "#"}]}}


@pytest.mark.parametrize(
    ("output", "bad", "good", "value"),
    [
        (list[int], {"result": ["x"]}, {"result": [1, 2]}, [1, 2]),
        (bool, {}, {"result": False}, False),
        (dict[str, int], {"a": "x"}, {"a": 1}, {"a": 1}),
        (Cat, {"kind": "cat", "Lives": 0}, {"kind": "cat", "Lives": 9}, Cat(kind="cat", Lives=9)),
        (
            Dog,
            {"kind": "dog", "title": "cur"},
            {"kind": "dog", "title": "x" * 40_000},
            Dog(kind="dog", title="x" * 40_000),
        ),
        (Cat | Dog, {"result": {"kind": "cow"}}, {"result": {"kind": "dog", "title": ""}}, Dog(kind="dog", title="")),
        (TREE, {"result": [[["x"]]]}, {"result": [1, [2]]}, [1, [2]]),
        (SLOPPY, {"in": {"a": 1.5}}, {"in": {}}, {"in": {}}),
    ],
    ids=["list", "bool", "dict", "alias", "validator", "union", "schema", "null default"],
)
async def test_any_type_that_json_can_carry_is_an_output(output, bad, good, value):
    run = await desk(answer(**bad), answer(**good), tools=[], output=output).arun("Go.")
    assert (run.output, run.state.step) == (value, 2)


@pytest.mark.parametrize(
    "beside", [lambda done: [pay(500), done], lambda done: [done, pay(5)], lambda done: [pay("x"), done]]
)
async def test_an_answer_does_not_stand_beside_a_call_that_failed_or_has_not_run(beside):
    def small(case):
        return Verdict("allow" if case.action.arguments["cents"] < 100 else "deny", "small")

    replies = together(*beside(answer(verdict="refunded", note="blind"))), answer(verdict="declined", note="seen")
    run = await desk(*replies, output=Decision, confirm=small).arun("Go.", deps=Bank())
    assert run.output.note == "seen"
    await keeps_its_promises(run, small)


async def test_an_exit_policy_sends_a_finish_back():
    def must_pay(progress):
        if progress.finish and not any(past.started for past in progress.past):
            return Ruling("retry", "Nothing was paid.")
        return runtime.exit_policy(progress)

    run = await desk("Paid.", pay(1), "Now paid.", settings=YOLO, exit=must_pay).arun("Go.", deps=Bank())
    assert run.output == "Now paid." and "Nothing was paid." in results(run)[0]
    await keeps_its_promises(run, exit=must_pay)
    run = await desk(*["Paid."] * 9, exit=must_pay).arun("Go.", deps=Bank())
    assert (run.state.status, run.state.step, run.output) == ("limit", 4, None)
    await keeps_its_promises(run, exit=must_pay)


async def test_pydantic_models_are_parameters_and_results():
    @tool(kind="read")
    def adopt(cats: list[Cat], days: Annotated[int, pydantic.Field(le=7)] = 1) -> dict[str, Cat]:
        """Adopt."""
        return {"first": cats[0]}

    cat = {"kind": "cat", "Lives": 2}
    run = await desk(call("adopt", cats=[cat]), call("adopt", cats=[cat], days=8), "Done.", tools=[adopt]).arun("Go.")
    assert json.loads(results(run)[0]) == {"first": {"kind": "cat", "lives": 2}} and "7" in results(run)[1]
    assert "$ref" not in json.dumps(run.state.setup.tools[0].parameters)


def test_a_bare_run_imports_neither_pydantic_nor_the_coding_agent():
    agent = f"runtime.Agent.bare({scripted(answer(result=1))}, output=int)"
    code = f"import runtime, sys; assert {agent}.run('Go.').output == 1; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "jsonschema", "runtime.app.sessions.workspace", "runtime.adapters.snapshots.port"} & set(
        loaded
    )


async def test_a_tool_times_out_and_its_traceback_goes_to_the_programs_log(caplog):
    @tool(kind="read", timeout=0.01)
    async def hang() -> None:
        """Never returns."""
        await anyio.sleep_forever()

    @tool(kind="read")
    def crash() -> None:
        """Has a bug."""
        raise KeyError("row")

    with caplog.at_level(logging.ERROR):
        run = await desk(call("hang"), call("crash"), "Done.", tools=[hang, crash]).arun("Go.")
    assert run.past[0].outcome.ended == "timeout" and results(run)[1] == "[KeyError: 'row']"
    assert "Traceback" in caplog.text and "in crash" in caplog.text and run.id in caplog.text


@pytest.mark.parametrize("idempotent", [True, False])
async def test_only_an_idempotent_tool_is_called_again_after_a_crash_and_with_the_same_key(idempotent):
    keys, crashing = [], anyio.CancelScope()

    @tool(idempotent=idempotent)
    async def send(context: Context) -> None:
        """Send."""
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            crashing.cancel()
            await anyio.sleep_forever()

    agent = desk(call("send"), call("send"), "Done.", tools=[send], settings=YOLO)
    with crashing:
        await agent.arun("Go.", id="one")
    run = await rested(agent.resume("one"))
    assert [keys.count(key) for key in keys] == ([2, 2, 1] if idempotent else [2, 2])  # the model's retry
    assert ("may have run" in results(run)[0]) != idempotent
    await agent.arun("Go.", id="two")
    assert len(set(keys)) == (4 if idempotent else 3)


async def test_the_past_outlasts_a_resume_a_compaction_and_a_rewind():
    bank = Bank()
    agent = desk(together(pay(60), pay(60)), pay(40), "Done.", "A summary.", pay(1), confirm=at_most_100)
    run = await agent.arun("Go.", deps=bank)
    assert bank.paid == [60]
    async with agent.resume(run.id, deps=bank, answer=(True, ""), question=run.state.question.seq, by="ann") as run:
        await run.rest()
        assert [(p.decision, p.approved, p.by, p.outcome.output) for p in run.past] == [
            ("allow", False, "", "refunded"), ("ask", True, "ann", "refunded"), ("allow", False, "", "refunded"),
        ]  # fmt: skip
        run.post(runtime.events.CompactionRequested())
        await run.rest()
    await keeps_its_promises(run, at_most_100)
    events = (await runtime.load(run.id)).events
    rewound = runtime.Recording("", [*events, runtime.events.Rewound(1, seq=len(events) + 1)]).at()
    assert list(rewound.past) == list(run.past) == run.past[:] and run.past[-1].action.arguments == {"cents": 40}


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"settings": ["agent.check=make"]}, "agent.check"),
        ({"settings": ["model.dialect=text"]}, "text dialect"),
        ({"settings": ['tools.only=["bash"]']}, "no tool"),
        ({"output": object}, "JSON cannot carry|as the output"),
        ({"output": {"type": "thing"}}, "schema is not valid"),
        ({"output": {"$ref": "other.json"}}, "leads to nothing"),
        ({"tools": [refund, refund]}, "two tools"),
    ],
)
async def test_what_a_bare_agent_cannot_use_is_an_error(options, problem):
    with pytest.raises(InputError, match=problem):
        await desk("Done.", **options).arun("Go.", deps=Bank())


def test_the_command_line_prints_an_answer_that_fits_a_schema(cli, workspace):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "multipleOf": 2}}, "required": ["n"]}
    (workspace / "schema.json").write_text(json.dumps(schema))
    replies = json.dumps(["Two.", answer(n=3), answer(n=2)])
    flags = "--model-class", "deterministic", "-c", f"model.outputs={replies}", "-c", 'tools.only=["bash"]'
    assert json.loads(cli("start", "Count.", "--output-schema", workspace / "schema.json", *flags).stdout) == {"n": 2}
