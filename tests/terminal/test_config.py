"""`runtime config`, and the first run."""

import codecs
import json
import tomllib

import pytest

from runtime.adapters import folders
from runtime.adapters.secrets import keys
from runtime.app.config import edit
from runtime.errors import InputError

KEY = "sk-" + "x1" * 20
WRITTEN = '# Mine.\n[agent]\nmode = "edits"  # I trust it\n\n[model]  # the cheap one\nmodel_kwargs = { seed = 1 }\n'


@pytest.fixture
def config():
    folders.user_config().parent.mkdir()
    return folders.user_config()


def test_an_edit_keeps_comments_line_endings_the_mode_and_a_link(config, tmp_path):
    def saved(text):
        return codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()

    real = tmp_path / "dotfile.toml"
    real.write_bytes(saved(WRITTEN))
    real.chmod(0o644)
    config.symlink_to(real)
    edit.put({("agent", "mode"): "yolo", ("model", "model_kwargs", "seed"): 2})
    assert real.read_bytes() == saved(WRITTEN.replace("edits", "yolo").replace("1", "2"))
    assert config.is_symlink() and real.stat().st_mode & 0o777 == 0o644
    edit.put({("model", "model_kwargs", "api_key"): KEY})
    assert real.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "text",
    ["", WRITTEN, 'projects = { "/a.b" = { policy = { allow = ["ls"] } } }', 'projects."/c".agent.mode = "yolo"'],
)
def test_grants_add_up_however_the_file_is_laid_out(config, text):
    config.write_text(text)
    edit.save_grants("/a.b", ["one"])
    edit.save_grants("/a.b", ["one", 'say "two"'])
    assert tomllib.loads(config.read_text())["projects"]["/a.b"]["policy"]["grants"] == ["one", 'say "two"']


@pytest.mark.parametrize(
    ("key", "value"),
    [("agent.mdoe", "yolo"), ("agent.mode", "fast"), ("agent.mode.x", 1), ("a b", 1), ("policy.deny", [None])],
)
def test_a_bad_setting_changes_nothing(config, key, value):
    config.write_text(WRITTEN)
    with pytest.raises(InputError):
        edit.put({edit.parse_key(key): value})
    assert config.read_text() == WRITTEN


def test_show_gives_each_source_and_hides_keys(cli, config):
    cli("config", "set", "agent.check", "true")
    cli("config", "set", "model.model_kwargs.api_key", KEY)
    cli("config", "set", "OPENAI_API_KEY", input=KEY + "2\n")
    done = cli("config", "show", "--json", "-c", "agent.step_limit=0", env={"RUNTIME_MODEL": "m"})
    shown = json.loads(done.stdout)
    assert shown["agent.check"] == {"value": "true", "source": str(config)}
    assert shown["agent.step_limit"] == {"value": 0, "source": "-c agent.step_limit"}
    assert [shown[key]["source"] for key in ("model.model_name", "agent.mode", "OPENAI_API_KEY")] == [
        "RUNTIME_MODEL", "default", str(keys.key_file()),
    ]  # fmt: skip
    assert KEY not in done.stdout + cli("config", "show").stdout
    assert keys.saved_keys() == {"OPENAI_API_KEY": KEY + "2"}


def test_the_first_run_asks_for_a_model_and_then_opens_the_prompt(terminal):
    window = terminal("start")
    window.answer("Number:", "99")
    window.see("Type a number from 1")
    window.see("Number:", times=2)  # or the answer would be echoed ahead of the question
    window.answer("Number:", "8")
    window.answer("URL [", "http://127.0.0.1:9/v1")
    window.answer("name on that server", "tiny")
    window.see("Its key")
    window.enter(KEY)
    window.see("confirm · local/tiny")
    assert KEY.encode() not in window.raw
    saved = tomllib.loads(folders.user_config().read_text())
    assert saved["providers"] == {"local": {"base_url": "http://127.0.0.1:9/v1", "api_key_env": "LOCAL_API_KEY"}}
    assert keys.saved_keys() == {"LOCAL_API_KEY": KEY} and keys.key_file().stat().st_mode & 0o777 == 0o600


def test_ctrl_c_in_the_set_up_saves_nothing(terminal):
    window = terminal("start")
    window.answer("Number:", "1")
    window.see("Model [")
    window.press("\x03")
    assert window.code() == 130 and not folders.user_config().exists()


def test_choosing_a_provider_forgets_the_local_server(cli, config):
    config.write_text('[model]\nbase_url = "http://127.0.0.1:9/v1"\n')
    assert "That is no key" in cli("config", "setup", input=f"1\n\nWhat is this?\n{KEY}\n").stderr
    assert tomllib.loads(config.read_text()) == {"model": {"model_name": "anthropic/claude-sonnet-5-6"}}
    assert keys.saved_keys() == {"ANTHROPIC_API_KEY": KEY}


def test_the_shell_completes_commands(cli):
    env = {"_RUNTIME_COMPLETE": "complete_bash", "COMP_WORDS": "runtime resu", "COMP_CWORD": "1"}
    assert cli(env=env).stdout.split() == ["resume"]
    assert cli(env=env | {"COMP_WORDS": "runtime start --mode y", "COMP_CWORD": "3"}).stdout.split() == ["yolo"]
