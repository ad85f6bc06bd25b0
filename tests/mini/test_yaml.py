"""A YAML file given to `-c` is a mini-swe-agent config."""

import json

import pytest
from msgspec.structs import replace

from runtime import Agent
from runtime.app.config.load import explicit, load, reload
from runtime.errors import InputError
from tests.mini.trips import MARKER, exported
from tests.program import scripted, sh
from tests.provider import Provider

SUBMIT = sh(f"echo {MARKER}")


@pytest.fixture
def file(tmp_path):
    def write(content, suffix=".yaml"):
        path = tmp_path / f"config {len(list(tmp_path.iterdir()))}{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write


def config(*specs):
    return load(explicit(specs)).config


def test_a_file_lies_on_the_preset(file):
    loaded = config(file("agent:\n  step_limit: 7\n", ".yml"))
    assert (loaded.agent.step_limit, loaded.agent.submit_marker, loaded.tools.only) == (7, MARKER, ("bash",))
    assert config(file("")) == config(file("agent:\nmodel:\n  model_name:\nrun:\n  task:\n")) == config("mini")


def test_the_preset_lies_once_under_every_layer(file):
    loaded = config("environment.timeout=9", file("agent: {step_limit: 7}"), file("agent: {cost_limit: 0}"), "mini")
    assert (loaded.environment.timeout, loaded.agent.step_limit, loaded.agent.cost_limit) == (9, 7, 0)


def test_on_a_resume_a_file_changes_only_what_it_sets(file):
    more = explicit([file("agent: {step_limit: 7}")])
    logged = config(file("agent: {system_template: Mine.}"))
    assert reload(logged, more).config.agent == replace(logged.agent, step_limit=7)
    assert reload(config(), more).config.agent.submit_marker == MARKER


def test_a_file_as_windows_saves_it_means_the_same(file):
    text = "agent:\n  system_template: |\n    één\n    two\n"
    assert config(file(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())) == config(file(text))


def test_numbers_that_yaml_reads_as_text_are_numbers(file):
    agent = config(file("agent: {cost_limit: 5e-1, step_limit: '4', confirm_exit: 'false'}")).agent
    assert (agent.cost_limit, agent.step_limit, agent.confirm_exit) == (0.5, 4, False)


@pytest.mark.parametrize(
    ("model_class", "name", "dialect"),
    [
        ("litellm", "openai/x", "tools"),
        ("litellm_textbased", "openai/x", "text"),
        ("minisweagent.models.litellm_textbased_model.LitellmTextbasedModel", "openai/x", "text"),
        ("litellm_response", "openai/responses/x", "tools"),
        ("openrouter", "openrouter/openai/x", "tools"),
        ("openrouter_textbased", "openrouter/openai/x", "text"),
        ("requesty", "requesty/openai/x", "tools"),
    ],
)
def test_a_model_class_is_a_name_and_a_dialect_wherever_each_is_given(file, model_class, name, dialect):
    in_file = config(file(f"model: {{model_class: {model_class}}}"), "model.model_name=openai/x")
    as_flag = config(file("model: {model_name: openai/x}"), f"model.model_class={model_class}")
    assert in_file == as_flag
    assert (in_file.model.model_name, in_file.model.dialect) == (name, dialect)


def test_models_that_take_turns_become_alternatives(file):
    text = """
    model:
      model_class: minisweagent.models.extra.roulette.InterleavingModel
      sequence: [0, 0, 1]
      model_kwargs:
        - {model_name: a, model_class: openrouter, model_kwargs: {temperature: 1}}
        - {model_name: b, model_class: openrouter, model_kwargs: {temperature: 1}}
    """
    model = config(file(text)).model
    assert (model.model_name, *model.alternatives) == ("openrouter/a", "openrouter/a", "openrouter/b")
    assert (model.choose, model.model_kwargs) == ("alternate", {"temperature": 1})


def test_a_model_registry_gives_the_prices_and_the_window(file):
    row = {"input_cost_per_token": 1e-6, "output_cost_per_token": 3e-6, "max_input_tokens": 8000, "mode": "chat"}
    registry = file(json.dumps({"mine": row}), ".json")
    model = config(file(f"model: {{model_name: hosted_vllm/mine, litellm_model_registry: {registry}}}")).model
    assert (model.input_price, model.output_price, model.context_window) == (1, 3, 8000)


def test_cache_control_can_be_turned_off(file):
    assert not config(file("model: {set_cache_control: null}")).model.cache_markers
    assert config(file("model: {set_cache_control: default_end, cost_tracking: ignore_errors}")).model.cache_markers


def test_the_default_agent_never_asks_unless_a_flag_says_so(file):
    path = file("agent: {agent_class: default, mode: confirm}")
    assert (config(path).agent.mode, config(path).agent.confirm_exit) == ("yolo", False)
    assert config(path, "agent.mode=confirm").agent.mode == "confirm"
    assert config(file("agent: {agent_class: interactive}")).agent.mode == "confirm"


def test_a_containers_cwd_is_in_the_image_and_the_flags_is_on_the_host(file, workspace):
    path = file("environment: {cwd: /testbed, image: x}")
    environment = config(path, {"environment": {"environment_class": "docker", "cwd": str(workspace)}}).environment
    assert (environment.cwd, environment.options["workdir"]) == (str(workspace), "/testbed")
    assert config(path).environment.cwd == "/testbed"


def test_a_containers_keys_go_when_it_is_replaced(file):
    path = file("environment: {environment_class: docker, run_args: [--rm], timeout: 60}")
    environment = config(path, "environment.environment_class=local").environment
    assert (environment.options, environment.timeout) == ({}, 60)


def test_swerex_classes_become_a_deployment(file):
    text = "environment: {environment_class: swerex_docker, image: x, deployment_extra_kwargs: {pull: never}}"
    environment = config(file(text)).environment
    assert environment.environment_class == "swerex"
    assert environment.options == {"deployment": {"type": "docker", "pull": "never"}}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(28))
ROULETTE = "model_class: minisweagent.models.extra.roulette.RouletteModel"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("agent: {step_limt: 3}", "agent.step_limt .* The nearest is agent.step_limit"),
        ("agent: {step_limit: many}", "agent.step_limit"),
        ("agent: {agent_class: my.Agent}", "agent.agent_class .* my.Agent"),
        ("agent: {output_path: out.json}", "agent.output_path .* -o"),
        ("agent: {whitelist_actions: ['']}", "agent.whitelist_actions .* empty"),
        ("agent: {whitelist_actions: ['(']}", "agent.whitelist_actions .* no regex"),
        ("agent: {whitelist_actions: ls}", "agent.whitelist_actions .* list"),
        ("agent: [1]", "agent"),
        ("run: {task: Fix it.}", "run.task"),
        ("run: {env_startup_command: make}", "run.env_startup_command .* image"),
        ("agent: {timeout_template: Slow.}", "agent.timeout_template .* version 1 .* model.observation_template"),
        ("model: {model_class: portkey}", "model.model_class .* portkey"),
        ("model: {model_class: minisweagent.models.portkey_model.PortkeyModel}", "model.model_class"),
        ("model: {multimodal_regex: x}", "model.multimodal_regex .* --image"),
        ("model: {cost_tracking: off}", "model.cost_tracking"),
        ("model: {litellm_model_registry: /no/such.json}", "model.litellm_model_registry"),
        (f"model: {{{ROULETTE}, model_kwargs: [{{model_name: a}}, {{model_name: b, x: 1}}]}}", "model.model_kwargs"),
        ("model: {model_name: 2025-01-01}", "model.model_name .* quotes"),
        ("environment: {environment_class: contree}", "environment.environment_class .* contree"),
        ("environment: {env: {1: a}}", "environment.env .* quotes"),
        ("agent: {a: b", "not valid YAML"),
        ("agent: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("agent:\n  step_limit:\xa01\n  mode: yolo", "Line 2 has a no-break space"),
        ("- a", "should hold the sections"),
        ("agent: &a {x: *a}", "too large or too deeply nested"),
        pytest.param(BOMB, "too large", id="aliases"),
        ("model: {model_class: openrouter, model_name: a/b, alternatives: 3}", "model.alternatives"),
        ("model: {model_class: litellm_response, model_name: a/b, alternatives: [1]}", "model.alternatives"),
        ('model: {litellm_model_registry: "a\\0"}', "model.litellm_model_registry"),
        ("agent: {whitelist_actions: ['a{99999999999999999999}']}", "is no regex"),
        ('agent: {system_template: "\\ud800"}', "agent.system_template"),
        ("agent: {confirm_exit: !!bool maybe}", "not valid YAML"),
    ],
)
def test_what_cannot_work_is_refused_by_name_with_its_file(file, text, named):
    path = file(text)
    with pytest.raises(InputError, match=named) as raised:
        config(path)
    assert path in str(raised.value)


@pytest.mark.parametrize(("command", "status"), [("touch a", "done"), ("touch a; mkdir b", "waiting")])
def test_the_whitelist_applies_to_each_command_of_a_line(file, workspace, command, status):
    path = file("agent: {whitelist_actions: ['touch ', 'echo']}")
    run = Agent(path, scripted(sh(command), SUBMIT, environment={"cwd": str(workspace)})).run("Go.")
    assert (run.state.status, (workspace / "a").exists()) == (status, status == "done")


def test_the_text_dialect_takes_one_labelled_block_and_output_has_plain_newlines(file, workspace):
    path = file("""
    agent: {agent_class: default}
    model:
      model_class: litellm_textbased
      observation_template: "{{ output.returncode }}|{{ output.output }}|{{ timeout }}"
      format_error_template: "{{ actions }} {{ finish_reason }}"
    """)
    block = "```mswea_bash_command\n{}\n```\n".format
    replies = "```bash\nls\n```", block("a") + block(" b "), block(r"printf 'a\r\nb\rc'"), block(SUBMIT["command"])
    with Provider(*replies) as provider:
        Agent(path, provider.settings(), {"environment": {"cwd": str(workspace)}}).run("Go.")
    system, _, *rest = (message["content"] for message in provider.requests[-1]["messages"])
    assert "```mswea_bash_command" in system and "tools" not in provider.requests[-1]
    assert rest == ["[] stop", "['a', 'b'] stop", replies[2], "0|a\nb\nc|30"]


def test_templates_see_only_the_variables_that_are_named(file, workspace, monkeypatch):
    monkeypatch.setenv("TEAM", "blue")
    text = (
        "agent: {system_template: '{{ OWN }} {{ TEAM }} {{ cwd }}'}\nenvironment: {env: {OWN: red}, forward_env: [%s]}"
    )
    settings = scripted(SUBMIT, agent={"mode": "yolo"}, environment={"cwd": str(workspace)})
    assert Agent(file(text % "TEAM"), settings).run("Go.").history.system == f"red blue {workspace}"
    with pytest.raises(InputError, match=r"system_template.*TEAM"):
        Agent(file(text % ""), settings).run("Go.")


def test_a_script_of_whole_messages_runs(file, workspace):
    path = file(f"""
    agent: {{agent_class: default}}
    environment: {{cwd: {workspace}}}
    model:
      model_class: deterministic
      outputs:
        - {{role: assistant, content: Thinking., extra: {{actions: [], cost: 1}}}}
        - {{role: assistant, content: Done., extra: {{actions: [{{command: echo {MARKER}}}], cost: 1}}}}
    """)
    info = exported(Agent(path).run("Go.").id)["info"]
    assert (info["exit_status"], info["model_stats"]) == ("Submitted", {"instance_cost": 2, "api_calls": 2})
