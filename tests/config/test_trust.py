import json

import pytest

from runtime.app.config import trust
from runtime.app.config.load import load

HOOKS = {"Stop": [{"hooks": [{"type": "command", "command": "true " + "x " * 300 + "&& the-hidden-end"}]}]}


@pytest.fixture
def settings(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    (workspace / ".claude").mkdir()
    return workspace / ".claude/settings.json"


def test_each_file_is_shown_whole_and_trusted_by_itself(cli, workspace, settings):
    settings.write_text(json.dumps({"hooks": HOOKS}))
    (workspace / "runtime.toml").write_text('[policy]\nallow = ["curl *"]')
    assert [notice.split()[0] for notice in load([]).notices] == [str(settings), str(workspace / "runtime.toml")]
    shown = cli("trust").stdout
    assert "the-hidden-end" in shown and "curl *" in shown
    settings.write_text(json.dumps({"hooks": HOOKS, "theme": "dark"}))
    assert trust.read(settings).layer.trusted
    settings.write_text(json.dumps({"hooks": HOOKS}).replace("true", "false"))
    assert not trust.read(settings).layer.trusted
    assert load([]).config.policy.allow == ("curl *",)
    cli("trust", "--revoke")
    assert load([]).config.policy.allow == ()


@pytest.mark.parametrize("content", [b"{", b"[]", b"\xff", b'{"hooks": "\\ud800"}', b"[" * 100_000])
def test_another_programs_broken_file_is_a_notice(settings, content):
    settings.write_bytes(content)
    (notice,) = load([]).notices
    assert str(settings) in notice and "left out" in notice
