"""`-c mini`, with a scripted model and a real shell."""

import json

import pytest

from runtime import Agent
from tests.mini.trips import MARKER, exported, gist, imported, saved
from tests.program import script, scripted, sh
from tests.provider import Provider

SUBMIT = sh(f"echo {MARKER}; echo done")
one_dialect = pytest.mark.parametrize("mini", ["tools"], indirect=True)


@pytest.fixture(params=["tools", "text"])
def mini(request, workspace):
    """Runs the preset in each dialect, and gives the run as a trajectory."""

    def run(*outputs, model=None, timeout=30, **agent):
        settings = scripted(
            *outputs, agent={"mode": "yolo", **agent}, model={"dialect": request.param, **(model or {})},
            environment={"cwd": str(workspace), "timeout": timeout}, snapshots={"enabled": False},
        )  # fmt: skip
        return exported(Agent("mini", settings).run("The task.").id)

    return run


def ending(trajectory):
    return trajectory["info"]["exit_status"], trajectory["info"]["model_stats"]["api_calls"]


def observations(trajectory):
    return [message for message in trajectory["messages"] if "raw_output" in message.get("extra", {})]


def test_the_marker_submits_the_rest_of_the_output_with_its_final_newline(mini):
    trajectory = mini(sh(f"printf '\\n  {MARKER} \\n one\\n\\ntwo\\n'"))
    assert ending(trajectory) == ("Submitted", 1)
    assert trajectory["info"]["submission"] == trajectory["messages"][-1]["content"] == " one\n\ntwo\n"


def test_the_marker_counts_only_as_the_first_line_of_a_command_that_succeeds(mini):
    near_misses = f"echo x; echo {MARKER}", f"echo {MARKER}; exit 1", f"echo {MARKER}!", f": {MARKER}"
    assert ending(mini(*map(sh, near_misses), SUBMIT)) == ("Submitted", 5)


def test_a_step_limit_of_one_allows_one_call(mini):
    assert ending(mini(sh("true"), SUBMIT, step_limit=1)) == ("LimitsExceeded", 1)


def test_the_call_that_crosses_the_cost_limit_completes(mini):
    trajectory = mini(sh("echo a", cost=0.4), sh("echo b", cost=0.4), SUBMIT, cost_limit=0.5)
    assert ending(trajectory) == ("LimitsExceeded", 2)
    assert [message["extra"]["raw_output"] for message in observations(trajectory)] == ["a\n", "b\n"]


@one_dialect
def test_the_time_limit_lets_the_running_command_finish(mini):
    trajectory = mini(sh("sleep 1.1; echo late"), SUBMIT, wall_time_limit_seconds=1)
    assert ending(trajectory) == ("TimeExceeded", 1)
    assert observations(trajectory)[0]["extra"]["raw_output"] == "late\n"


@one_dialect
def test_a_timeout_is_one_observation_with_the_output_so_far_and_the_run_goes_on(mini):
    trajectory = mini(sh("echo so far; sleep 60"), SUBMIT, timeout=1)
    [observation] = observations(trajectory)
    assert "timed out" in observation["content"] and "so far" in observation["content"]
    assert observation["extra"]["returncode"] == -1
    assert ending(trajectory) == ("Submitted", 2)


def test_own_templates_make_the_first_two_messages(mini):
    messages = mini(SUBMIT, system_template="Be brief.", instance_template="<{{ task }}>")["messages"]
    assert messages[:2] == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "<The task.>"}]


def test_templates_read_the_calls_the_cost_and_the_time(mini):
    template = "{{ n_model_calls }} {{ model_cost }} {{ elapsed_seconds is integer }} {{ wall_time_limit_seconds }}"
    model = {"observation_template": template, "cost_per_call": 0.25}
    trajectory = mini(sh("true"), sh("true"), SUBMIT, model=model, wall_time_limit_seconds=600)
    assert [message["content"] for message in observations(trajectory)] == ["1 0.25 True 600", "2 0.5 True 600"]


def test_a_run_of_two_steps_has_six_messages_and_the_submitting_command_has_no_observation(mini):
    messages = mini(sh("echo a"), SUBMIT)["messages"]
    answer = "tool" if messages[2].get("tool_calls") else "user"
    assert [message["role"] for message in messages] == ["system", "user", "assistant", answer, "assistant", "exit"]
    assert [type(messages[at]["extra"]["timestamp"]) for at in (2, 4)] == [float, float]


def test_observations_have_the_exit_code_and_stay_in_order(mini):
    trajectory = mini(sh("echo a"), sh("echo b >&2; exit 7"), SUBMIT)
    assert [message["content"] for message in observations(trajectory)] == ["[exit code 0]\na\n", "[exit code 7]\nb\n"]


def test_a_reply_with_no_command_is_a_format_error_and_is_left_out(mini):
    trajectory = mini("All done.", SUBMIT)
    assert ending(trajectory) == ("Submitted", 2)
    assert [message["role"] for message in trajectory["messages"]] == ["system", "user", "user", "assistant", "exit"]
    assert trajectory["messages"][2]["extra"]["interrupt_type"] == "FormatError"


def test_format_errors_in_a_row_end_the_run_and_a_clean_step_resets_their_count(mini):
    assert ending(mini("a", "b", sh("true"), "c", "d", "e", SUBMIT)) == ("RepeatedFormatError", 6)


def test_malformed_replies_count_toward_calls_and_cost(mini):
    trajectory = mini(*"abcde", model={"cost_per_call": 1}, max_consecutive_format_errors=0)
    assert trajectory["info"]["model_stats"] == {"instance_cost": 3.0, "api_calls": 3}
    assert trajectory["info"]["exit_status"] == "LimitsExceeded"


def test_long_output_is_shown_as_head_and_tail_and_a_long_submission_is_whole(mini):
    whole = "".join(f"{number}\n" for number in range(1, 30001))
    trajectory = mini(sh("seq 30000"), sh(f"echo {MARKER}; seq 30000"))
    shown = observations(trajectory)[0]["content"]
    assert whole[:5000] in shown and shown.endswith(whole[-5000:]) and len(shown) < 10_200
    assert f"{len(whole) - 10_000} characters" in shown
    assert trajectory["info"]["submission"] == whole


def test_the_same_command_again_and_again_is_not_stopped(mini):
    assert ending(mini(*[sh("true")] * 7, SUBMIT)) == ("Submitted", 8)


def test_its_own_trajectory_imports_and_comes_back_the_same(mini, tmp_path):
    trajectory = mini(
        sh("echo a", thinking="Hmm."), "Oops.", sh("seq 9000; exit 2"), SUBMIT, model={"cost_per_call": 0.1}
    )
    back = exported(imported(saved(tmp_path, trajectory)).name)
    assert list(map(gist, back["messages"])) == list(map(gist, trajectory["messages"]))
    assert back["info"] == trajectory["info"]


def test_calls_after_the_one_that_submits_do_not_run_and_those_before_keep_their_output(workspace):
    commands = "echo first", SUBMIT["command"], "touch late"
    reply = {"calls": [{"name": "bash", "arguments": {"command": command}} for command in commands]}
    run = Agent("mini", scripted(reply, agent={"mode": "yolo"}, environment={"cwd": str(workspace)})).run("Go.")
    assert [message["extra"]["raw_output"] for message in observations(exported(run.id))] == ["first\n"]
    assert not (workspace / "late").exists()


def test_the_one_tool_is_bash_and_its_one_argument_the_command(workspace):
    with Provider({"calls": [{"name": "bash", "arguments": SUBMIT | {"background": True}}]}) as provider:
        settings = {"agent": {"mode": "yolo"}, "environment": {"cwd": str(workspace)}}
        run = Agent("mini", provider.settings(), settings).run("Go.")
    [tool] = provider.requests[0]["tools"]
    assert (tool["function"]["name"], list(tool["function"]["parameters"]["properties"])) == ("bash", ["command"])
    assert run.state.finish.answer == "done\n"


def test_the_program_prints_the_submission_and_writes_the_trajectory(cli, tmp_path):
    done = cli("start", "Go.", "-c", "mini", "-y", *script(SUBMIT), "-o", tmp_path / "run.traj.json")
    assert done.stdout.strip() == "done"
    assert json.loads((tmp_path / "run.traj.json").read_text())["info"]["submission"] == "done\n"
