"""Trajectories of every shape become runs that replay, and come back as they were."""

import base64
import json

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime import Agent
from runtime.app.export.mini import templates
from runtime.core.fold import fold, last_request, state_of
from runtime.core.prompts import compiled
from runtime.errors import InputError
from runtime.schemas import events as ev
from tests.mini.trips import MARKER, exported, gist, imported, saved
from tests.program import call, script, scripted, sh
from tests.provider import Provider

SUBMIT = f"echo {MARKER}; cat patch"
NOT_RUN = {"returncode": -1, "exception_info": "not run"}
KEY = "sk-" + "k3y" * 8


def trajectory(*messages, status="Submitted", submission="the patch\n", cost=None, older=False, **config):
    opening = [{"role": "system", "content": "Be {{ good }}.\n"}, {"role": "user", "content": "<t>\nFix it.\n</t>"}]
    ending = {"exit_status": status, "submission": submission if status == "Submitted" else ""}
    last = [{"role": "exit", "content": ending["submission"] or status, "extra": ending}] if status else []
    settings = {
        "agent": {"instance_template": "<t>\n{{task}}\n</t>\n", **config.get("agent", {})},
        "model": {"model_name": "m", "observation_template": "={{ output.output }}", **config.get("model", {})},
        "environment": {"cwd": "/testbed"},
    }
    total = sum(message.get("extra", {}).get("cost", 0) for message in messages) if cost is None else cost
    return {
        "info": {"model_stats": {"instance_cost": total}, "config": settings, **ending},
        "messages": [*opening, *messages, *([user(ending["submission"])] if older else last)],
        "trajectory_format": "mini-swe-agent-1" if older else "mini-swe-agent-1.1",
        "instance_id": "a__b-1",
    }


def calling(*commands, number=1, **extra):
    functions = [{"name": "bash", "arguments": json.dumps({"command": command})} for command in commands]
    calls = [{"id": f"c{number}_{at}", "type": "function", "function": f} for at, f in enumerate(functions)]
    actions = [{"command": command} for command in commands]
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": calls,
        "extra": {"actions": actions, "cost": 0.1, **extra},
    }


def result(output, id="c1_0", **extra):
    extra = {"raw_output": output, "returncode": 0, "exception_info": "", **extra}
    return {"role": "tool", "tool_call_id": id, "content": f"={output}", "extra": extra}


def saying(text, *commands):
    return {"role": "assistant", "content": text, "extra": {"actions": [{"command": c} for c in commands], "cost": 0.1}}


def user(text, **extra):
    return {"role": "user", "content": text} | ({"extra": extra} if extra else {})


def older(command):
    return {"role": "assistant", "content": f"Next.\n```bash\n{command}\n```"}


def response(command, id):
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hmm."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Next."}]},
        {"type": "function_call", "call_id": id, "name": "bash", "arguments": json.dumps({"command": command})},
    ]
    usage = {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 60}}
    extra = {"actions": [{"command": command}], "cost": 0.1}
    return {"object": "response", "output": output, "usage": usage, "reasoning": {"effort": "low"}, "extra": extra}


LAST = calling(SUBMIT, number=9)
BAD = user("Use the tool.", interrupt_type="FormatError")
LS = calling("ls"), result("a\n")
XML = {"action_regex": "<run>(.*?)</run>"}
RESPONSES = trajectory(
    response("ls", "c1"),
    {"type": "function_call_output", "call_id": "c1", "output": "=a", "extra": {"raw_output": "a", "returncode": 0}},
    {"type": "message", **BAD, "content": [{"type": "input_text", "text": "Use the tool."}]},
    response(SUBMIT, "c2"),
)
OLDER = trajectory(
    older("ls"), user("<returncode>2</returncode>\n<output>\nno\n</output>"),
    {"role": "assistant", "content": "```bash\na\n```\n```bash\nb\n```"}, user("One at a time."),
    older("sleep 99"), user("Too slow."), older(SUBMIT), older=True, cost=0.7,
)  # fmt: skip
SHAPES = {
    "tool calls": (trajectory(*LS, BAD, LAST), "done", 3),
    "several calls": (
        trajectory(calling("a", "b"), result("1"), result("2", "c1_1"), calling("c", SUBMIT, "d", number=2)),
        "done",
        2,
    ),
    "a submission reported as not run": (
        trajectory(calling("a", SUBMIT), result("1"), result("", "c1_1", **NOT_RUN)),
        "done",
        1,
    ),
    "a timeout": (
        trajectory(calling("x"), result("so far", exception_type="TimeoutExpired", **NOT_RUN), LAST),
        "done",
        2,
    ),
    "a rejection": (
        trajectory(calling("rm a"), result("", **NOT_RUN), user("No.", interrupt_type="UserRejection"), LAST),
        "done",
        2,
    ),
    "an interruption": (trajectory(*LS, BAD, user("Wait.", interrupt_type="UserInterruption"), LAST), "done", 3),
    "the user's commands": (
        trajectory(
            user("I ran", actions=[{"command": "ls"}]),
            user("=a", raw_output="a", returncode=0),
            user("I ran", actions=[{"command": SUBMIT}]),
        ),
        "done",
        0,
    ),
    "text": (
        trajectory(
            saying("<run>ls</run>", "ls"),
            user("=a", raw_output="a", returncode=0),
            BAD,
            saying(f"<run>{SUBMIT}</run>", SUBMIT),
            model=XML,
        ),
        "done",
        3,
    ),
    "text with a rejection": (
        trajectory(
            saying("<run>rm</run>", "rm"),
            user("No.", interrupt_type="UserRejection"),
            saying(f"<run>{SUBMIT}</run>", SUBMIT),
            model=XML,
        ),
        "done",
        2,
    ),
    "text by an unknown pattern": (
        trajectory(saying(f"$ {SUBMIT}", SUBMIT), model={"action_regex": r"(?m)^\$ (.+)$"}),
        "done",
        1,
    ),
    "the Responses API": (RESPONSES, "done", 3),
    "the older format": (OLDER, "done", 4),
    "a reply that was cut, but ran": (
        trajectory(calling(SUBMIT, response={"choices": [{"finish_reason": "length"}]})),
        "done",
        1,
    ),
    "a response that is only text": (
        trajectory(user("Again.", interrupt_type="FormatError", response="<Response>", cost=0.2), LAST),
        "done",
        2,
    ),
    "a template that does not give the message": (
        trajectory(*LS, LAST, model={"observation_template": "{{ HOME }}"}),
        "done",
        2,
    ),
    "limits that were raised": (
        trajectory(*LS, BAD, BAD, LAST, agent={"step_limit": 1, "max_consecutive_format_errors": 1}),
        "done",
        4,
    ),
    "a total that leaves replies out": (trajectory(*LS, LAST, cost=0.15), "done", 2),
    "the step limit": (trajectory(*LS, status="LimitsExceeded", agent={"step_limit": 1}), "limit", 1),
    "the cost limit": (trajectory(*LS, status="LimitsExceeded", agent={"cost_limit": 0.05}), "limit", 1),
    "the time limit": (trajectory(*LS, status="TimeExceeded", agent={"wall_time_limit_seconds": 60}), "limit", 1),
    "format errors": (trajectory(BAD, BAD, status="RepeatedFormatError"), "limit", 2),
    "a provider's error": (trajectory(status="APIError"), "failed", 0),
    "an error in a command": (trajectory(calling("ls"), status="OSError"), "failed", 1),
    "a run under way": (trajectory(*LS, status=""), "interrupted", 1),
}


@pytest.mark.parametrize(("original", "status", "steps"), SHAPES.values(), ids=SHAPES)
def test_an_import_has_the_same_steps_cost_status_and_messages(original, status, steps, tmp_path):
    recording = imported(saved(tmp_path, original))
    state, info = state_of(recording.events), original["info"]
    assert (state.status, state.step, state.title, state.foreign) == (status, steps, "Fix it.", True)
    assert state.spend.total == pytest.approx(info["model_stats"]["instance_cost"])
    assert (state.finish.answer if state.finish else "") == info["submission"]

    back = exported(recording.name)
    assert (back["info"], back["instance_id"]) == (info, "a__b-1")
    said = list(map(gist, original["messages"]))
    if original is OLDER:
        said[-1] = "exit", *said[-1][1:]
    assert list(map(gist, back["messages"])) == said


MESSAGES = [message for original, _, _ in SHAPES.values() for message in original["messages"]]
STATUSES = "", "Submitted", "LimitsExceeded", "TimeExceeded", "RepeatedFormatError", "KeyError"


@pytest.mark.slow
@given(st.lists(st.sampled_from(MESSAGES), max_size=8), st.sampled_from(STATUSES), st.booleans())
def test_messages_in_any_order_make_a_run_that_replays_and_exports(tmp_path, messages, status, opening):
    original = trajectory(*messages, status=status, agent={"step_limit": 2})
    del original["messages"][: 0 if opening else 2]
    recording = imported(saved(tmp_path, original))
    assert state_of(recording.events).status
    assert exported(recording.name)["info"]["exit_status"] == status


def test_the_log_holds_the_outputs_and_the_tokens_and_not_only_the_messages(tmp_path):
    events = imported(saved(tmp_path, OLDER)).events
    assert next((e.outcome.output, e.outcome.code) for e in events if type(e) is ev.ActionFinished) == ("no\n", 2)
    events = imported(saved(tmp_path, RESPONSES)).events
    reply = next(event for event in events if type(event) is ev.ModelResponded)
    assert (reply.usage.input, reply.usage.cache_read, reply.usage.output, reply.reply.thinking) == (40, 60, 7, "Hmm.")


@pytest.mark.parametrize(
    "template", ["{{task}}", "On {{ system }}: {{task}}\nGo.\n", "<a>\n{{task}}\n</a> {{ system }}"]
)
def test_the_task_is_found_with_its_own_white_space(template):
    text = compiled(template).render(task=" Fix it.\r\n\n", system="Linux")
    task, again = templates.find_task(text, template)
    assert (task, compiled(again).render(task=task)) == (" Fix it.\r\n\n", text)


def test_a_bare_list_of_messages_has_no_known_cost(tmp_path):
    state = state_of(imported(saved(tmp_path, OLDER["messages"])).events)
    assert (state.status, state.step, state.spend.total, state.finish.answer) == ("done", 4, None, "the patch\n")


def test_a_command_that_only_the_record_names_becomes_a_call(tmp_path):
    odd = calling("ls")
    odd["tool_calls"][0]["function"]["arguments"] = '{"command": ["ls"], "x": NaN}'
    events = imported(saved(tmp_path, trajectory(odd, result("\ud83d"), saying("Done.", SUBMIT)))).events
    assert [message.calls[0].arguments for message in fold(events).history.messages if message.calls] == [
        json.dumps({"command": command}, separators=(",", ":")) for command in ("ls", SUBMIT)
    ]


def test_an_image_is_stored_and_comes_back(tmp_path):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + base64.b64encode(b"png!").decode()}}
    original = trajectory(calling("cat a"), result("") | {"content": [{"type": "text", "text": "="}, image]}, LAST)
    back = exported(imported(saved(tmp_path, original)).name)
    assert [message["content"] for message in back["messages"][3:5]] == [original["messages"][3]["content"], ""]


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ 9 ** 9 ** 9 ** 9 }}",
        "{{ 'a' | center(99999999999) }}",
        "{{ 'a' " + "| tojson " * 60 + "}}",
        "{% set a = [0, 0] %}" + "{% set a = [a, a] %}" * 35 + "{{ a }}",
        "{{ ''.__class__.__mro__ }}",
        "{% if",
    ],
    ids=range(7),
)
def test_a_trajectorys_templates_and_patterns_cannot_hold_an_import_up(template, tmp_path):
    model = {"observation_template": template, "format_error_template": template, "action_regex": "((a+)+)+b"}
    original = trajectory(saying("a" * 99, "a"), user("out", raw_output="x"), BAD, status="", model=model)
    back = exported(imported(saved(tmp_path, original)).name)
    assert list(map(gist, back["messages"])) == list(map(gist, original["messages"]))


@given(
    st.lists(st.text() | st.sampled_from(["{", "{{", "%}", "{#", "\r", "\n", "\\", '"', "{% endraw %}"])).map("".join)
)
def test_any_text_can_be_made_a_template(text):
    output = "o" * 60
    assert compiled(templates.literal(text)).render() == text
    assert (
        compiled(templates.around(text + output + text, output)).render(output={"output": output})
        == text + output + text
    )


def test_a_key_in_a_trajectorys_config_does_not_reach_the_log(tmp_path, home):
    model = {"model_kwargs": {"api_key": KEY, "fallbacks": [{"api_key": "short-key"}]}}
    recording = imported(saved(tmp_path, trajectory(calling("env"), result(f"K={KEY}"), LAST, model=model)))
    log = (home / "runs" / recording.name / "events.jsonl").read_text()
    assert KEY not in log and "short-key" not in log and "K=[masked:api_key]" in log


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "which is JSON"),
        ("[" * 100_000, "which is JSON"),
        ("3", "Expected `object`"),
        ('{"steps": []}', "`messages`"),
        ('[{"content": "x"}]', "no role"),
        ('{"messages": [], "trajectory_format": "other-2"}', "other-2"),
        ('{"messages": [{"role": "user", "extra": {"cost": -1}}]}', r"messages\[0\].extra.cost"),
    ],
    ids=range(7),
)
def test_what_is_no_trajectory_is_refused_and_makes_no_run(content, cause, tmp_path, home):
    (tmp_path / "x.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        imported(tmp_path / "x.json")
    assert not list(home.glob("runs/*"))


def test_an_import_shows_replays_and_forks_and_the_fork_exports_only_its_part(cli, tmp_path):
    path = tmp_path / "één run.traj.json"
    path.write_bytes(b"\xef\xbb\xbf" + json.dumps(trajectory(*LS, LAST), indent=1).replace("\n", "\r\n").encode())
    run = cli("import", path).stdout.strip()
    assert "the patch" in cli("show", run).stdout
    cli("replay", run)
    assert "=a" in cli("replay", run, "-c", "model.observation_template=x", code=1).stdout
    part = exported(cli("fork", run, "--step", 1).stdout.strip())
    assert [message["role"] for message in part["messages"]] == ["system", "user", "assistant", "tool"]
    assert (part["info"]["exit_status"], part["info"]["model_stats"]["api_calls"]) == ("", 1)


def test_a_resumed_import_takes_its_conversation_and_not_its_settings(tmp_path, workspace):
    name = imported(saved(tmp_path, trajectory(*LS, status="APIError"))).name

    async def resume(agent):
        async with agent.resume(name) as run:
            return await run.rest()

    with Provider(sh("touch made")) as provider:
        state = anyio.run(resume, Agent(provider.settings(), {"environment": {"cwd": str(workspace)}}))
    assert [message["content"] for message in provider.requests[0]["messages"][1:4]] == ["Fix it.", None, "=a\n"]
    assert state.status == "waiting" and not (workspace / "made").exists()
    assert exported(name)["messages"][-1]["extra"]["actions"][0]["command"] == "touch made"


def test_a_run_with_other_tools_and_a_plain_answer_exports_and_imports(tmp_path, workspace):
    outputs = call("write_file", path="a", content="x"), "All done."
    run = Agent(scripted(*outputs, agent={"mode": "yolo"}, environment={"cwd": str(workspace)})).run("Go.")
    original = exported(run.id)
    recording = imported(saved(tmp_path, original))
    assert original["info"]["submission"] == state_of(recording.events).finish.answer == "All done."
    assert list(map(gist, exported(recording.name)["messages"])) == list(map(gist, original["messages"]))
    assert json.loads(last_request(recording.events).messages[2])["tool_calls"][0]["function"]["name"] == "write_file"


def test_an_export_keeps_what_was_compacted(workspace):
    outputs = *(sh(f"seq {n}000 {n}400") for n in range(1, 9)), "Done."
    settings = scripted(
        *outputs, agent={"mode": "yolo"}, model={"context_window": 4000}, context={"summarize": False},
        tools={"only": ["bash"]}, environment={"cwd": str(workspace)}, snapshots={"enabled": False},
    )  # fmt: skip
    run = Agent(settings).run("Go.")
    assert len(run.history.messages) < 18
    assert [m["content"][:4] for m in exported(run.id)["messages"] if m["role"] == "tool"] == [
        f"{n}000" for n in range(1, 9)
    ]


def test_an_export_masks_what_looks_like_a_secret_but_leaves_the_submission_as_it_is(cli, workspace):
    (workspace / "env").write_text("DB_PASSWORD=hunter2222\n")
    cli("start", "Go.", "-c", "mini", "-y", *script(sh("cat env"), sh(f"echo {MARKER}; echo +TOKEN=example")))
    text = cli("export", "last", "--format", "mini").stdout
    assert "hunter2222" not in text and json.loads(text)["info"]["submission"] == "+TOKEN=example\n"
