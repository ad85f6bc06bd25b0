"""What people really have: odd paths, a bare locale, a log that git converted, and the secrets of other programs."""

import json
import subprocess

import pytest

from runtime import Agent
from tests.program import Program, call, script, scripted, sh


@pytest.mark.slow
def test_any_path_the_c_locale_and_a_crlf_log_work_in_every_command(tmp_path, monkeypatch):
    workspace, home = tmp_path / "mön projet 日本 [a] 'b' $c", tmp_path / "дом *a:b"
    workspace.mkdir()
    for name, value in {"RUNTIME_HOME": home, "LANG": "C", "LC_ALL": "C"}.items():
        monkeypatch.setenv(name, str(value))
    cli = Program(workspace, home)
    outputs = script(sh("echo é > 'né w'"), call("write_file", path="子/ü b", content="ü\n"), "Fini ☃", "Encore ☃")
    assert cli("start", "Tâche", "-y", *outputs).stdout == "Fini ☃\n"
    (log,) = cli.logs()
    log.write_bytes(log.read_bytes().replace(b"\n", b"\r\n"))

    assert "Tâche" in cli("list").stdout
    assert "+ü" in cli("diff", "last").stdout
    assert cli("blame", "last", "né w").stdout.split() == ["step", "1", "1", "é"]
    assert cli("resume", "last", "Encore").stdout == "Encore ☃\n"
    cli("export", "last", "-o", "../é x.run.jsonl")
    assert "every decision matches" in cli("replay", "../é x.run.jsonl").stdout
    cli("fork", "last", "--into", "../cöpie 2")
    assert (tmp_path / "cöpie 2/子/ü b").read_bytes() == "ü\n".encode()
    cli("rewind", log.parent.name, "--step", 0, "--yes")
    assert not list(workspace.iterdir())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_task_on_stdin_arrives_as_it_was_written_or_not_at_all(cli, encoding):
    with cli.spawn("start", *script("Done."), stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        _, said = process.communicate("Café\r\nà côté\r\n".encode(encoding))
    tasks = [event["text"] for event in cli.events("user.message")]
    if encoding.startswith("utf-8"):
        assert (process.returncode, tasks) == (0, ["Café\nà côté"])
    else:
        assert (process.returncode, tasks) == (2, []) and b"not UTF-8" in said


def test_commands_keep_the_secrets_of_other_programs_but_no_log_does(workspace, home, monkeypatch):
    secrets = [f"marker{number}abcdefghijklmnop" for number in range(4)]
    honest = "/run/keys/file-number-1", "change-me-in-production", "api.staging.example.org"
    monkeypatch.setenv("SHOP_TOKEN", secrets[0])
    monkeypatch.setenv("SHOP_URL", f"postgres://me:{secrets[1]}@db/shop")
    (workspace / ".env").write_bytes(
        f"\ufeffDB_PASSWORD={secrets[2]}\r\nexport secret_key = '{secrets[3]}' # mine\r\n"
        f"A_SECRET={honest[0]}\nBANNER={honest[1]}\nAPI_HOST={honest[2]}\n".encode()
    )
    command = 'cat .env; echo "$SHOP_URL"; echo "$SHOP_TOKEN$DB_PASSWORD" | tee kept'
    Agent(scripted(sh(command), "Done.", agent={"mode": "yolo"}, environment={"cwd": str(workspace)})).run("Task.")
    logged = json.dumps(Program(workspace, home).events())
    assert [secret for secret in secrets if secret in logged] == []
    assert all(text in logged for text in (*honest, "[masked:DB_PASSWORD]"))
    assert (workspace / "kept").read_text() == secrets[0] + "\n"
