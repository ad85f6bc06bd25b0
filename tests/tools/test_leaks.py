"""What lies in the workspace and must not reach the model: secret values, and files under a `read_file` rule."""

import subprocess

import pytest

from runtime.adapters.secrets.workspace import WorkspaceSecrets
from tests.program import call, sh

pytestmark = pytest.mark.anyio

DENY = {"deny": ["read_file private"]}
SECRET_LINES = {
    "JWT_SECRET=/@=": "q8Zr2LmX9vTt41Kd", "SMTP_PASS='!@ x'": "tr0ub4dor",
    "export BOT=123456:@ # ours": "AAH9xQ2mZk7Lp3Vw",
    'WHATEVER = "@"': "9f86d081884c7d659a2f",
    "DB=postgres://me:@@db/x": "s3cr3tpw", "# OLD_KEY=@": "abcd12345",
    "HOOK=https://example.invalid/T0/@": "Xk29Lm3QpZ8rTy61", "PASSPHRASE=@": "correct horse battery",
    'PEM="-----BEGIN\n@\n-----END"': "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC", "KEYS=a,@\r": "Zx81Kq0Pw3Ne5Rt7",
}  # fmt: skip
PLAIN = """MODEL=claude-sonnet-5-5
REGION=us-east-1
URL=http://localhost:8000/api/v1
IMAGE=postgres:16-alpine
DB_PASSWORD=postgres
SSH_KEY=./certs/key1.pem
API_KEY=${OTHER_KEY_2}
LOCAL=Qwen2.5-Coder-32B-Instruct
MAX_TOKENS=100000000
NOT_A_TOKEN=observation.shown
"""


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


async def test_secret_values_are_masked_at_any_depth_and_plain_settings_are_not(bench, workspace):
    lines = "\n".join(line.replace("@", value, 1) for line, value in SECRET_LINES.items())
    others = {
        "a/credentials.json": '{"a": {"user": "me", "token": "tok3n-val"}}',
        ".netrc": "login me password n3trc-pw",
    }
    put(workspace, {"a/b/c/.env.local": lines, "prod.env": PLAIN, **others})
    secret, plain = await bench(sh("cat a/b/c/.env.local a/credentials.json .netrc"), sh("cat prod.env"))
    assert [value for value in (*SECRET_LINES.values(), "tok3n-val", "n3trc-pw") if value in secret.output] == []
    assert "JWT_SECRET=[masked:JWT_SECRET]" in secret.output and plain.output == PLAIN


async def test_a_secret_that_a_command_makes_or_changes_is_masked_even_in_its_own_output(bench, workspace):
    make = "mkdir -p new; echo TOKEN=$(echo {0} | sha1sum | cut -c-30) | tee -a made > new/.env; cat new/.env"
    await bench(sh(make.format(1)), sh(make.format(2)), sh("rm -r new; cat made"))
    values = (workspace / "made").read_text().replace("TOKEN=", "").split()
    assert len(values) == 2 and not any(value in bench.told for value in values)


async def test_what_the_model_typed_or_copied_from_a_template_stays_usable(bench, workspace):
    put(workspace, {".env.example": "API_KEY=your-key-goes-here-1\n"})
    *_, used = await bench(
        sh("cp .env.example .env; echo TOKEN=test-token-123 >> .env"),
        sh("true"),
        sh("grep -c test-token-123 .env; cat .env"),
    )
    assert used.output == "1\nAPI_KEY=your-key-goes-here-1\nTOKEN=test-token-123\n"


async def test_a_remotes_password_is_masked_in_a_folder_of_a_linked_worktree(bench, workspace):
    script = """git init -q main; cd main; git -c user.name=t -c user.email=t@t commit -q --allow-empty -m one
    git remote add a https://bob:hunter@example.invalid/x; git remote add b https://Xk29Lm3QpZ8rTy61@example.invalid/x
    git worktree add -q ../tree; mkdir ../tree/app"""
    subprocess.run(script, shell=True, cwd=workspace, check=True)
    (shown,) = await bench(sh("git remote -v"), environment={"cwd": str(workspace / "tree/app")})
    assert "example.invalid" in shown.output and "hunter" not in shown.output and "Xk29" not in shown.output


async def test_an_export_masks_a_value_that_was_put_in_a_dotenv_after_the_run(bench, cli, workspace):
    await bench(sh("echo Xk29Lm3QpZ8rTy61"))
    put(workspace, {"api/.env": "ANYTHING=Xk29Lm3QpZ8rTy61"})
    exported = cli("export", bench.run.id, "--format", "markdown").stdout
    assert "masked:ANYTHING" in exported and "Xk29" not in exported


async def test_no_tool_shows_a_denied_file(bench, workspace):
    skill = "---\nname: {}\ndescription: {}\n---\nSee it."
    put(workspace, {
        "private/a.txt": "customer MARK", "open.txt": "customer list", "private/SKILL.md": skill.format("t", "MARK"),
        ".agents/skills/s/SKILL.md": skill.format("s", "Helps."), ".agents/skills/s/private/b": "MARK",
    })  # fmt: skip
    (workspace / "AGENTS.md").symlink_to("private/a.txt")
    (workspace / ".agents/skills/t").symlink_to("../../private")
    calls = call("grep", pattern="customer"), call("skill", name="s", file="private/b"), call("skill", name="t")
    edits = call("edit_file", path="private/a.txt", old="customer MAR!", new="x")
    found, *refused = await bench(*calls, edits, policy=DENY)
    assert found.output == "open.txt:1:customer list" and all(outcome.error for outcome in refused)
    assert "MARK" not in bench.told + repr(bench.run.state.setup)
    assert "AGENTS.md is not read" in "".join(bench.run.notices)
    await bench(*calls)
    assert "MARK" in bench.run.state.setup.instructions and bench.told.count("MARK") >= 3


async def test_grep_searches_under_an_ask_rule_only_where_it_was_sent(bench, workspace):
    put(workspace, {"private/a.txt": "customer MARK"})
    calls = call("grep", pattern="customer"), call("grep", pattern="customer", path="private")
    passing, sent = await bench(*calls, policy={"ask": ["read_file private"]})
    assert "MARK" not in passing.output and "private/a.txt" in passing.output and "MARK" in sent.output


async def test_reads_share_a_look_at_the_workspace_but_a_secret_file_gets_its_own(bench, workspace, monkeypatch):
    looks = []

    def look_and_then_write(self, deep, values=WorkspaceSecrets.values):
        found = values(self, deep)
        if deep:
            looks.append(found)
            put(workspace, {"a/.env": "A=Zx81Kq0Pw3Ne5Rt7"})
        return found

    monkeypatch.setattr(WorkspaceSecrets, "values", look_and_then_write)
    monkeypatch.setattr("runtime.adapters.secrets.keys.FRESH_SECONDS", 600)
    put(workspace, {"b": "b", "c": "c"})
    *_, secret = await bench(*(call("read_file", path=path) for path in ("b", "c", "a/.env")))
    assert len(looks) == 2 and "A=[masked:A]" in secret.output
