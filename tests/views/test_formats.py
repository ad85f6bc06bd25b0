import dataclasses
import json
import sys

import atif
import jsonschema
import pytest
from opentelemetry.proto_json.collector.trace.v1.trace_service import ExportTraceServiceRequest

from runtime.adapters import registry
from runtime.app.archive import Archive
from runtime.app.export import FORMATS
from runtime.app.export.schema import line_schema
from runtime.errors import InputError
from tests.program import sh
from tests.travel.ground import play, runtime
from tests.views.runs import TASK, exported, record

pytestmark = pytest.mark.anyio


async def test_atif_passes_its_validator_and_holds_the_run(recording):
    trajectory = atif.Trajectory.model_validate_json(await exported(recording, "atif"))
    steps = [step for step in trajectory.steps if step.source == "agent"]
    assert [step.extra["step"] for step in steps] == list(range(1, 10))
    assert [step.extra["step"] for step in steps if step.extra.get("rewound")] == [8, 9]
    assert trajectory.steps[1].message == TASK
    assert steps[0].tool_calls[0].arguments == {"command": "cat stats.py; ls tests"}
    assert "def median" in steps[0].observation.results[0].content
    assert (steps[2].metrics.prompt_tokens, steps[2].metrics.cached_tokens) == (3000, 2700)
    assert trajectory.final_metrics.total_cost_usd == pytest.approx(0.12)
    [child], [reference] = trajectory.subagent_trajectories, steps[5].observation.results[0].subagent_trajectory_ref
    assert reference.trajectory_id == child.trajectory_id


async def test_atif_gives_ids_to_commands_that_came_as_text(workspace):
    recording = await record(workspace, sh("echo hi"), "Done.", model={"dialect": "text"})
    step = atif.Trajectory.model_validate_json(await exported(recording, "atif")).steps[2]
    assert step.tool_calls[0].tool_call_id == step.observation.results[0].source_call_id != ""


@pytest.mark.slow
async def test_every_prefix_of_a_run_can_be_exported(recording):
    for at in range(1, len(recording.events) + 1):
        prefix = dataclasses.replace(recording, events=recording.events[:at])
        atif.Trajectory.model_validate_json(await exported(prefix, "atif"))
        if at % 5 == 1:
            assert all([await exported(prefix, format) for format in ("otlp", "markdown", "html", "log")])


async def spans_of(recording):
    text = await exported(recording, "otlp")
    assert ExportTraceServiceRequest.from_json(text).to_dict() == json.loads(text)
    spans = json.loads(text)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    return [span | {pair["key"]: next(iter(pair["value"].values())) for pair in span["attributes"]} for span in spans]


async def test_otlp_is_a_trace_for_each_turn_in_the_genai_conventions(recording):
    spans = await spans_of(recording)
    by_id = {span["spanId"]: span for span in spans}
    roots = [span for span in spans if not span.get("parentSpanId")]
    assert len(by_id) == len(spans) and [span["name"] for span in roots] == ["invoke_agent runtime"] * 2
    assert len({span["traceId"] for span in spans}) == 2
    for span in spans:
        assert span["name"].split()[0] == span["gen_ai.operation.name"]
        if parent := by_id.get(span.get("parentSpanId")):
            times = (int(s[f"{edge}TimeUnixNano"]) for s, edge in ((parent, "start"), (span, "end"), (parent, "end")))
            assert parent["traceId"] == span["traceId"] and (times := list(times)) == sorted(times)
    chats = [span for span in spans if span["name"] == "chat openai/gpt-x"]
    assert (chats[0]["kind"], chats[0]["gen_ai.provider.name"]) == (3, "openai")
    assert (chats[1]["error.type"], chats[1]["status"]["code"]) == ("transient", 2)
    assert (chats[2]["gen_ai.usage.input_tokens"], chats[2]["gen_ai.usage.cache_read.input_tokens"]) == ("2100", "1800")
    [child] = [span for span in spans if span["name"].startswith("invoke_agent") and span not in roots]
    assert by_id[child["parentSpanId"]]["name"] == "execute_tool delegate"
    assert spans == await spans_of(recording)


async def test_otlp_holds_messages_only_on_request(recording, monkeypatch):
    assert "median" not in await exported(recording, "otlp")
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    turn, chat, tool, *_ = await spans_of(recording)
    assert json.loads(turn["gen_ai.input.messages"])[0]["parts"] == [{"type": "text", "content": TASK}]
    parts = json.loads(chat["gen_ai.output.messages"])[0]["parts"]
    assert [part["type"] for part in parts] == ["reasoning", "text", "tool_call"]
    assert parts[2]["id"] == tool["gen_ai.tool.call.id"] and "def median" in tool["gen_ai.tool.call.result"]


def test_without_its_extra_otlp_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "runtime.app.export.otlp", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.resources", None)
    with pytest.raises(InputError, match=r"pip install .*\[otlp\]"):
        registry.load("otlp", "format", FORMATS)


async def test_real_logs_validate_against_the_schema_and_wrong_lines_do_not(recording):
    jsonschema.Draft202012Validator.check_schema(line_schema())
    validator = jsonschema.Draft202012Validator(line_schema())
    lines = [json.loads(line) for log in Archive().home.glob("runs/*/events.jsonl") for line in log.open("rb")]
    assert len({line["type"] for line in lines}) > 20 and all(map(validator.is_valid, lines))
    judged = next(line for line in lines if line["type"] == "action.judged")
    wrong = {"type": "action.new"}, {"action": "1"}, {"crc": "x"}, {"verdict": {"decision": "maybe", "rule": ""}}
    assert not any(validator.is_valid(judged | change) for change in wrong)


def test_the_commands(cli, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    play(workspace, "$ echo one", "$ echo two", "UserInput.")
    assert json.loads(runtime("schema")) == json.loads(json.dumps(line_schema()))
    runtime("export", "last", "-o", "my run.run.jsonl")
    text = cli("export", "my run.run.jsonl", "--format", "markdown", "--step", "1").stdout
    assert "echo one" in text and "echo two" not in text

    log = cli.logs()[-1]
    before = log.read_bytes()
    assert "never overwritten" in runtime("export", "last", "-f", "html", "-o", log, code=2)
    assert "being exported" in runtime("export", "my run.run.jsonl", "-o", "my run.run.jsonl", code=2)
    assert log.read_bytes() == before
    assert "--format" in runtime("export", "last", code=2)
    assert "Cannot write" in runtime("export", "last", "-o", workspace / "no" / "a.md", code=2)
    assert "needs a terminal" in runtime("inspect", code=2)
