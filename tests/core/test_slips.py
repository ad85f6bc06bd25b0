"""A slip costs one call: what is mended, what is refused, and what becomes of the rest of the reply."""

import json
import subprocess
from dataclasses import asdict, dataclass
from typing import Literal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime import Agent, Verdict
from runtime.cli.acp import calls
from runtime.cli.terminal import cards
from runtime.core.pending import CallModel, Perform
from runtime.core.replies import dialect
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.messages import Call, Reply
from runtime.schemas.updates import ActionItem
from runtime.testing.simulator import setup_of
from runtime.view import captions
from runtime.view.questions import inputs_for, question_of
from runtime.view.updates import catch_up
from tests.core.simulated import READ, begin, until
from tests.program import scripted

EDIT = "edit_file", {"path": "a.py", "old": "a", "new": "b"}
WRITE = "write_file", {"path": "b.py", "content": "b"}


def results(run):
    return [message.text for message in run.run.history.messages if message.kind == "result"]


def reply(run, *made):
    request = until(run, CallModel).running[0]
    run.finish(request, ev.ModelResponded(request.request, Reply("", made), cost=0))
    return run


def action_of(*call):
    return until(begin([call], mode="yolo"), Perform).state.actions[0].action


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (Call("a", "read_fiel", "{}"), "Did you mean read_file?"),
        (Call("a", "functions.Bash", "{}"), "Did you mean bash?"),
        (Call("a", "exec_command", "{}"), "Did you mean bash?"),
        (Call("a", "", ""), "The tools are: bash, "),
        (Call("a", "bash", '{"command": "ls'), 'You sent: {"command": "ls'),
        (Call("a", "bash", '["ls"]'), "not a JSON object"),
        (Call("a", "bash", json.dumps({"command": "x" * 1_000_000})), "over 1000000 bytes"),
        (Call("a", "bash", "{}"), "`command` is missing.\nThe schema of bash: {"),
        (Call("a", "bash", '{"command": "ls", "timeot": 1}'), "Did you mean `timeout`?"),
        (Call("a", "bash", '{"command": "ls", "cmd": "rm x"}'), "given twice"),
        (Call("a", "bash", '{"command": "ls", "timeout": "NaN"}'), "must be of type number"),
        (Call("a", "bash", '{"command": "ls", "background": "no"}'), "must be of type boolean"),
        (Call("a", "read_file", '{"path": "a", "offset": 1.5}'), "must be of type integer"),
        (Call("a", "read_file", '{"path": "a", "limit": 0}'), "the minimum of `limit` is 1"),
        (Call("a", "job", '{"id": 1, "action": "kill"}'), "must be one of"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_call_gets_an_error_and_the_other_calls_run(call, told):
    good = Call("b", "write_file", json.dumps(WRITE[1]))
    run = reply(begin(mode="yolo"), call, good)
    assert (run.settle().status, run.performed) == ("done", [2])
    assert told in results(run)[0]
    shown = [update for update in catch_up(run.events) if type(update) is ActionItem and update.stage == "shown"]
    assert [(item.result, item.failed) for item in shown] == [("error", True), ("ok", False)]
    assert run.run.history.messages[1].calls[1] == good


@pytest.mark.parametrize(
    ("tool", "sent", "taken"),
    [
        ("bash", {"command": "ls", "description": "Lists.", "timeout": None}, {"command": "ls"}),
        ("bash", {"cmd": "ls", "workdir": "my src"}, {"command": "cd 'my src' && ls"}),
        ("bash", {"cmd": "ls", "workdir": "."}, {"command": "ls"}),
        ("bash", {"command": ["bash", "-lc", "ls | wc"], "timeout_ms": 1500}, {"command": "ls | wc", "timeout": 1.5}),
        ("bash", {"command": ["echo", "a b"], "background": "False"}, {"command": "echo 'a b'", "background": False}),
        ("bash", {"cmd": ["echo", "a b"]}, {"command": "echo 'a b'"}),
        ("read_file", {"file_path": "a", "offset": "2", "limit": 3.0}, {"path": "a", "offset": 2, "limit": 3}),
        ("read_file", {"path": "a", "limit": 5}, {"path": "a", "limit": 5, "offset": 1}),
        ("edit_file", {"filePath": "a", "oldString": "1", "newString": 2}, {"path": "a", "old": "1", "new": "2"}),
    ],
)
def test_other_agents_arguments_are_taken(tool, sent, taken):
    assert json.dumps(action_of(tool, sent).arguments, sort_keys=True) == json.dumps(taken, sort_keys=True)


@pytest.mark.parametrize("line", ["touch a", "true; touch a", "false || touch a", "true & touch a", "cat >a <<E\nx\nE"])
def test_no_part_of_a_command_runs_outside_its_cwd(line, tmp_path):
    (tmp_path / "here").mkdir()
    for folder in "here", "missing":
        subprocess.run(
            ["bash", "-c", action_of("bash", {"command": line, "cwd": folder}).arguments["command"]], cwd=tmp_path
        )
    assert list(tmp_path.rglob("a")) == [tmp_path / "here/a"]


@dataclass
class Line:
    cents: int
    times: int = 2


@pytest.mark.anyio
async def test_the_policy_the_approval_and_the_tool_get_the_same_values(workspace):
    seen = []

    def refund(lines: list[Line], fee: int = 500, dry: bool = False, to: Literal["card", "bank"] | None = None) -> None:
        """Pay money back."""
        seen.append({"lines": list(map(asdict, lines)), "fee": fee, "dry": dry, "to": to})

    def confirm(case):
        seen.append(case.action.arguments)
        return Verdict("ask", "always")

    call = {"calls": [{"name": "refund", "arguments": {"lines": '[{"cents": "20000"}]', "fee": None}}]}
    settings = scripted(call, "Done.", environment={"cwd": str(workspace)})
    async with Agent(settings, tools=[refund], confirm=confirm).start("Go.", attended=True) as run:
        await run.rest()
        seen.append((await run.client.question()).subject.arguments)
        run.approve()
        await run.rest()
    assert seen == [{"lines": [{"cents": 20000, "times": 2}], "fee": 500, "dry": False, "to": None}] * 3


def test_only_the_same_mistake_stops_a_run():
    slips = [[("nothing", {})], [("bash", {})], [("bash", {"command": "ls", "colour": 1})], [("glob", {})]]
    assert begin(*slips, *slips, ["ls"], *slips, cost_limit=0).settle().status == "done"
    state = begin(*[[("nothing", {"try": n})] if n % 2 else slips[1] for n in range(9)], cost_limit=0).settle()
    assert (state.status, state.step, state.reason) == (
        "limit",
        5,
        "3 replies with the same mistake could not be used.",
    )


def test_without_forgiveness_a_bad_call_discards_its_reply():
    run = begin([WRITE, ("bash", {"cmd": "ls"})], [("nothing", {})], [("glob", {})], mode="yolo", forgive_slips=False)
    assert (run.settle().status, run.performed, results(run)) == ("limit", [], [])


@pytest.mark.parametrize("edit", [EDIT, ("edit_file", {"path": "a.py"}), ("Edit", EDIT[1]), "denied"])
def test_after_an_edit_that_was_not_made_only_reads_go_on(edit):
    run = begin([EDIT if edit == "denied" else edit, "git commit -am x", READ, "ls", WRITE], [WRITE], mode="yolo")
    if edit == "denied":
        run.post(ev.ConfigChanged({"config": {"policy": {"deny": ["edit_file a.py"]}}}))
    elif edit is EDIT:
        until(run, Perform).finish(Perform(1), ev.ActionFinished(1, Outcome(error="No match.")))
    run.settle()
    assert [number for number in run.performed if number > 1] == [3, 4, 6]
    assert results(run)[1].startswith("Not run. An earlier edit of this reply was not made")


def test_a_failed_command_holds_nothing_back():
    run = until(begin(["make", WRITE], mode="yolo"), Perform)
    run.finish(Perform(1), ev.ActionFinished(1, Outcome(code=1)))
    assert until(run).performed == [1, 2]


@pytest.mark.parametrize(("moment", "performed"), [(CallModel, []), (Perform, [1])])
def test_a_message_skips_the_calls_that_have_not_started(moment, performed):
    run = until(begin(["make", "make install"], mode="yolo"), moment)
    run.post(ev.UserMessage("Do not install it."))
    assert (run.settle().status, run.performed) == ("done", performed)
    assert "The user sent a message" in results(run)[1]


def test_a_message_that_comes_with_an_approval_does_not_undo_it():
    run = until(begin(["make", "make install"]))
    run.post(ev.UserAnswered(True, (1, 2)), ev.UserMessage("And then stop."))
    assert until(run).performed == [1]


def test_a_batch_lists_and_covers_only_the_calls_that_can_run():
    run = until(begin(["make", ("bash", {"comand": "make clean"}), "make install"]))
    question = question_of(run.state)
    assert [action.arguments["command"] for action in question.later] == ["make install"]
    run.post(*inputs_for(question, question.choice("batch")))
    assert (run.settle().status, run.performed) == ("done", [1, 3])


SETUP = setup_of()
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
WORDS = st.sampled_from(("", "a", "1", "-1", "1.5", "1e999", "true", "null", "[1]", '["a"]', "{}", "wait", "pending"))
KEYS = st.sampled_from(("step", "status", "content"))
VALUES = st.recursive(LEAVES | WORDS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=4)


@settings(max_examples=300)
@given(st.data(), st.sampled_from(SETUP.accepted))
def test_any_call_is_a_slip_or_fits_its_schema_and_can_be_shown(data, tool):
    required = dict.fromkeys(tool.parameters.get("required", ()), WORDS | VALUES)
    others = st.sampled_from([*tool.parameters["properties"], "cmd", "file_path", "timeout_ms", "description"])
    sent = data.draw(st.fixed_dictionaries(required)) | data.draw(st.dictionaries(others, VALUES, max_size=2))
    response = ev.ModelResponded(2, Reply("", (Call("a", tool.name, json.dumps(sent)),)), seq=3)
    proposed = ev.ActionsProposed(dialect.parse(response, SETUP, set()), seq=4)
    events = [ev.RunStarted(1, "run", SETUP, seq=1), ev.ModelRequested("model", "", seq=2), response, proposed]
    (item,) = [update for update in catch_up(events) if type(update) is ActionItem]
    assert cards.ended(item, 80) and calls.proposed(item, "/").title and captions.call(item.action)[0]
    if not item.slip and item.action.tool != "update_plan":  # what its items lack is left to the tool
        jsonschema.validate(item.action.arguments, SETUP.tool(item.action.tool).parameters)


def test_an_edit_that_was_made_holds_nothing_back():
    assert until(begin([EDIT, "git commit -am x"], mode="yolo")).performed == [1, 2]


@pytest.mark.parametrize(
    ("edit", "named"),
    [(EDIT, "(edit_file of a.py)"), (("apply_patch", {"patch": "*** Begin Patch\n*** End Patch"}), "(apply_patch)")],
)
def test_the_first_edit_that_was_cut_off_is_named_and_the_users_own_command_still_runs(edit, named):
    run = until(begin([edit, WRITE, "git commit -am x"], mode="yolo"), Perform)
    run.post(ev.UserCommand("touch mine"))
    run.finish(Perform(1), ev.ActionFinished(1, Outcome(ended="timeout")))
    assert until(run).performed == [1, 4]
    assert [named in text for text in results(run)] == [False, True, True]


def test_a_message_skips_a_first_call_that_nobody_approved_but_not_the_users_own_command():
    run = until(begin(["make"], mode="yolo"), CallModel)
    run.finish(run.running[0])
    run.post(ev.UserCommand("touch mine"), ev.UserMessage("Wait."))
    assert until(run).performed == [2]


def test_a_good_reply_or_the_user_starts_the_count_of_a_mistake_afresh():
    slip = [("nothing", {})]
    assert begin(slip, slip, ["ls"], slip, slip, ["pwd"], cost_limit=0).settle().status == "done"
    run = begin(*[slip] * 5, cost_limit=0)
    assert run.settle().step == 3
    run.post(ev.UserContinued())
    assert run.settle().status == "done"


def test_a_patch_in_a_here_document_is_judged_and_run_as_a_patch():
    patch = "*** Begin Patch\n*** Add File: a.py\n+a\n*** End Patch"
    run = until(begin([f"apply_patch <<'EOF'\n{patch}\nEOF"]))
    assert question_of(run.state).subject.tool == "apply_patch"
