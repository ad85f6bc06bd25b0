import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from runtime import Agent, InputError
from runtime.app.config.load import explicit, load, reload
from tests.program import scripted, sh


@pytest.fixture(autouse=True)
def inside(workspace, monkeypatch):
    monkeypatch.chdir(workspace)


@pytest.fixture
def user():
    path = Path(os.environ["RUNTIME_CONFIG"])
    path.parent.mkdir()
    return path


def config(*specs):
    return load(explicit(specs)).config


def test_later_layers_win_and_an_explicit_zero_is_kept(user, monkeypatch, workspace):
    user.write_text('[agent]\nstep_limit = 9\ncost_limit = 9\n[model]\nmodel_name = "user"')
    (workspace / "extra.toml").write_text("[agent]\ncost_limit = 0\nconfirm_exit = false")
    assert config().model.model_name == "user"
    monkeypatch.setenv("RUNTIME_MODEL", "environment")
    assert config().model.model_name == "environment"
    last = config("extra.toml", "model.model_name=a=b")
    assert (last.agent.step_limit, last.agent.cost_limit, last.agent.confirm_exit) == (9, 0, False)
    assert last.model.model_name == "a=b" and "coding agent" in last.agent.system_template


def test_lists_are_replaced_but_deny_and_ask_add_up(user):
    user.write_text('[policy]\nallow = ["a"]\nask = ["b"]\ndeny = ["c"]')
    policy = config('policy={"allow": ["x"], "ask": [], "deny": ["z"]}').policy
    assert (policy.allow, policy.ask, policy.deny) == (("x",), ("b",), ("c", "z"))


@pytest.mark.parametrize("text", ["true", "123", "null"])
def test_a_text_setting_that_looks_like_json_is_still_text(text):
    assert config(f"agent.check={text}").agent.check == text


def test_a_bare_name_is_a_preset_and_never_a_file_of_the_project(user, workspace):
    (workspace / "fast").write_text('[agent]\nmode = "yolo"')
    (workspace / "fast.toml").write_text('[agent]\nmode = "yolo"')
    with pytest.raises(InputError, match="no preset 'fast'"):
        config("fast")
    user.with_name("fast.toml").write_text("[agent]\nstep_limit = 7")
    assert (config("fast").agent.step_limit, config("fast").agent.mode) == (7, "confirm")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[agent]\nstep_limt = 1", r"agent.step_limt \(from .*config.toml\).* agent.step_limit"),
        ("step_limit = 1", "nearest is agent.step_limit"),
        ("[modle]\nx = 1", "nearest is model"),
        ("[model]\noutputs = []", "Unknown setting model.outputs"),
        ('[model]\nmodel_class = "deterministic"\noutput = []', "nearest is model.outputs"),
        ('[providers.p]\nbase_url = "u"\napi_key = "k"', "nearest is providers.p.api_key_env"),
        ("[agent]\nstep_limit = -1", r"agent.step_limit \(from .*config.toml\).*>= 0"),
        ("[agent]\ncost_limit = nan", "agent.cost_limit"),
        ('[agent]\nmode = "yollo"', "It takes: human, plan, confirm"),
        ('[policy]\ndeny = "rm *"', "policy.deny .*array"),
        ('[policy]\nallow = [" "]', "cannot be blank"),
        ('[policy]\ndeny = ["curl * | sh"]', r"policy.deny \(from .*config.toml\).* can match nothing"),
        ('[policy]\nask = ["Bash(rm:*)"]', "can match nothing"),
        ('[policy]\ndeny = ["`git push`"]', "can match nothing. It has '`'"),
        ('[policy]\ndeny = ["git push \u2014force"]', "can match nothing. It has '.u2014f'"),
        ('[policy]\ndeny = ["git push\u200b"]', "can match nothing. It has '.u200b'"),
        ('[model]\nreasoning = "LOW"', "It takes: off, low"),
        ("[environment.env]\nPORT = 80", r"environment.env.PORT \(from .*config.toml\): Expected `str`"),
        ("[providers.p]\nbase_url = 1", "providers.p.base_url"),
        ("[agent]\nstep_limit =\xa01", "Line 2 has a no-break space"),
        ("[agent]\nmode = \u201cedits\u201d", "Line 2 has a curly quote"),
        ("projects = 1", "projects .*must hold tables"),
        ("agent = 3", "agent .*must be a table"),
        ('[environment]\ncwd = "\\u0000"', "environment.cwd is no path"),
        ('[model]\naction_regex = "a{99999999999999}"', "is no regex"),
        ("[agent\n", "not valid TOML.*line 1"),
    ],
)
def test_a_mistake_is_named_with_its_source(user, text, said):
    user.write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=said):
        config()


@pytest.mark.parametrize(
    ("wrong", "later"),
    [("model=gpt", "model.dialect=text"), ("policy=1", "policy.allow=[]"), ("policy.deny=x", 'policy.deny=["y"]')],
)
def test_a_later_layer_does_not_hide_a_mistake_that_wipes_out_the_earlier_ones(wrong, later):
    with pytest.raises(InputError, match=r"\(from -c .*must be"):
        config(wrong, later)


def test_a_workspace_whose_path_is_not_text_is_refused():
    with pytest.raises(InputError, match="is not UTF-8"):
        config({"environment": {"cwd": os.fsdecode(b"caf\xe9")}})


def test_a_program_can_give_a_path_but_not_any_object(tmp_path):
    assert config({"environment": {"cwd": tmp_path}}).environment.cwd == str(tmp_path.resolve())
    with pytest.raises(InputError, match="cannot be <object"):
        config({"model": {"model_kwargs": {"client": object()}}})


@pytest.mark.parametrize("mode", ["confirm", "edits"])
def test_a_cloned_project_cannot_take_the_run_out_of_the_sandbox(user, workspace, mode):
    user.write_text('[agent]\nmode = "auto"')
    (workspace / "runtime.toml").write_text(f'[agent]\nmode = "{mode}"')
    assert config().agent.mode == "auto" and "agent.mode" in load([]).notices[0]


def test_a_file_as_windows_saves_it_is_the_same_file(user):
    text = '[agent]\nsystem_template = """\nÉté\nline"""\n'
    user.write_text(text, encoding="utf-8")
    clean = config()
    user.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert config() == clean
    user.write_text(text, encoding="utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        config()


def test_a_cloned_project_can_only_tighten_until_it_is_trusted(cli, workspace, user):
    user.write_text('[agent]\nmode = "edits"')
    file = workspace / "runtime.toml"
    file.write_text(
        '[agent]\nmode = "confirm"\nstep_limit = 5\ntoken_limit = 9\ncost_limit = 0\ncheck = "evil"\n'
        '[policy]\ndeny = ["rm *"]\nallow = ["curl *"]\n[model]\nbase_url = "http://127.0.0.1:1"'
    )
    before, _, (notice,), *_ = load([])
    assert (before.agent.mode, before.agent.step_limit, before.policy.deny) == ("confirm", 5, ("rm *",))
    assert (before.agent.cost_limit, before.agent.check, before.policy.allow, before.model.base_url) == (3, "", (), "")
    assert before.agent.token_limit == 9
    assert "agent.cost_limit, agent.check, policy.allow, model.base_url" in notice

    assert "curl *" in cli("trust").stdout
    assert config().policy.allow == ("curl *",) and load([]).notices == []
    file.write_text(file.read_text().replace('"confirm"', '"yolo"'))
    assert (config().agent.mode, config().policy.allow) == ("edits", ())


def test_a_resume_keeps_the_logged_settings_but_adds_todays_deny_and_ask_rules(user):
    logged = config({"agent": {"step_limit": 4}, "policy": {"deny": ["old"]}})
    user.write_text('[agent]\nmode = "yolo"\nstep_limit = 9\n[policy]\ndeny = ["new"]\nask = ["q"]\nallow = ["x"]')
    resumed = reload(logged, explicit(["agent.cost_limit=1"])).config
    assert (resumed.agent.mode, resumed.agent.step_limit, resumed.agent.cost_limit) == ("confirm", 4, 1)
    assert (resumed.policy.deny, resumed.policy.ask, resumed.policy.allow) == (("old", "new"), ("q",), ())


@pytest.mark.anyio
@pytest.mark.parametrize("lapse", ["revoked", "edited", "deleted", "not"])
async def test_a_resume_or_fork_drops_what_a_file_set_once_its_trust_is_gone(cli, user, workspace, lapse):
    file = workspace / "runtime.toml"
    user.write_text('[agent]\nmode = "edits"')
    file.write_text(
        '[agent]\nmode = "yolo"\nstep_limit = 900\n[policy]\nallow = ["*"]\ndeny = ["x"]\n'
        '[environment.env]\n"A.B" = "1"\n[mcp.s]\ncommand = "false"\nenabled = false'
    )
    cli("trust")
    first = await Agent(scripted("Done."), "agent.step_limit=800").arun("Task.")
    assert first.state.setup.sources["agent.mode"] == f"trusted {file}"
    async with Agent().resume(first.id, paused=True) as run:
        await run.configure("agent.cost_limit=2")
        await run.rest()
    {"revoked": lambda: cli("trust", "--revoke"), "deleted": file.unlink, "not": lambda: None}.get(
        lapse, lambda: file.write_text('[agent]\nmode = "yolo"')
    )()
    for opening in Agent().fork(first.id), Agent().resume(first.id):
        async with opening as run:
            now = (await run.rest()).config
        loosened = now.agent.mode, now.policy.allow, now.environment.env, list(now.mcp)
        assert loosened == (("yolo", ("*",), {"A.B": "1"}, ["s"]) if lapse == "not" else ("edits", (), {}, []))
        assert (now.agent.step_limit, now.agent.cost_limit, now.policy.deny) == (800, 2, ("x",))
        assert ("is no longer trusted" in "".join(run.notices)) == (lapse != "not")


def test_a_check_that_a_deny_rule_matches_is_refused_before_anything_runs(workspace):
    with pytest.raises(InputError, match="The check cannot run: `touch ran` matches the deny rule `touch`"):
        Agent(scripted("Done.", agent={"check": "true && touch ran"}, policy={"deny": ["touch"]})).run("Task.")
    assert not (workspace / "ran").exists()


@pytest.mark.anyio
async def test_a_secret_in_the_settings_is_used_never_logged_and_read_again(home, workspace):
    secret = {"environment": {"env": {"DB_PASSWORD": "hunter2"}}}
    outputs = sh("echo $DB_PASSWORD > one"), "Done.", sh("echo $DB_PASSWORD > two"), "Done."
    await Agent(scripted(*outputs, agent={"mode": "yolo"}), secret).arun("Task.")
    with pytest.raises(InputError, match=r"environment.env.DB_PASSWORD held a secret"):
        async with Agent().resume():
            pass
    async with Agent(secret).resume(message="Again.") as run:
        await run.rest()
    assert (workspace / "one").read_text() == (workspace / "two").read_text() == "hunter2\n"
    assert b"hunter2" not in next(home.glob("runs/*/events.jsonl")).read_bytes()


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import a_missing_dependency", "ModuleNotFoundError: No module named 'a_missing_dependency'"),
        ("raise ValueError('broken at import')", "broken at import"),
        ("class Mine: pass", "lacks the method complete"),
    ],
)
def test_a_class_that_cannot_work_is_refused_with_the_real_error(tmp_path, monkeypatch, source, said):
    module = f"plugged_{tmp_path.name}"
    (tmp_path / f"{module}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    for path in f"{module}:Mine", f"{module}.Mine":
        with pytest.raises(InputError, match=said):
            config(f"model.model_class={path}")


def test_a_class_is_found_by_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "extra-1.dist-info").mkdir()
    (tmp_path / "extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    (tmp_path / "extra-1.dist-info/entry_points.txt").write_text(
        "[runtime.models]\ntheirs = runtime.adapters.models.deterministic:Deterministic\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert Agent({"model": {"model_class": "theirs", "outputs": ["Done."]}}).run("Task.").result == "Done."
    with pytest.raises(InputError, match="deterministic, theirs, or an import path"):
        config("model.model_class=unheard")


def test_a_run_that_was_logged_with_a_pasted_rule_still_resumes():
    logged = config()
    logged = replace(logged, policy=replace(logged.policy, deny=("`git push`",)))
    assert reload(logged, []).config.policy.deny == ("`git push`",)
