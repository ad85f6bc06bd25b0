import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import runtime
from runtime.adapters.secrets.scrubber import Scrubber
from runtime.app.archive import Recording
from runtime.app.travel.what_if import differences
from runtime.core.fold import last_request
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev
from runtime.schemas.config import Config, Setup
from runtime.schemas.messages import Call
from runtime.view.transcript import transcript_of
from tests.program import call, sh
from tests.views.runs import agent, exported, record

pytestmark = pytest.mark.anyio

BODY = "Zx81Qw7Lm3Np5Rt9Vb2Yc4Hd6Jf0Kg8SaE1uIo7T"
PREFIXES = "sk- sk-ant-api03- sk-proj- ghp_ github_pat_ glpat- hf_ gsk_ xai- AIza xoxb-1- sk_live_ npm_ ya29."
TOKENS = [prefix + BODY for prefix in PREFIXES.split()] + ["AKIA" + BODY[:16].upper(), f"eyJ{BODY}.eyJ{BODY}.{BODY}"]
BEGIN, END = (f"-----{edge} OPENSSH " + "PRIVATE KEY-----" for edge in ("BEGIN", "END"))
KEY = f"{BEGIN}\n{BODY * 2}\n{BODY * 2}\nAbc=\n{END}"


@pytest.fixture
def scrub(monkeypatch):
    monkeypatch.setenv("HOME", "/root")
    return Scrubber(Setup(Config(), workspace="/Users/ada/code"))


@pytest.mark.parametrize("around", ["{}", "key: '{}',", "a\\n{}\\n", "\x1b[01;31m\x1b[K{}\x1b[m", "?key={}&b=1"])
def test_a_token_of_a_known_shape_is_masked_wherever_it_stands(scrub, around):
    assert {scrub(around.format(token)) for token in TOKENS} == {around.format("[masked:token]")}


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        (f"a\n{KEY}\nb", "a\n[masked:private-key]\nb"),
        (json.dumps({"key": KEY}), '{"key": "[masked:private-key]"}'),
        ("\n".join(f"{at}\t{part}" for at, part in enumerate(KEY.split("\n"))), "0\t[masked:private-key]"),
        (f"{BEGIN}\n{BODY * 2}\n{BODY[:9]}", "[masked:private-key]"),
        (f"[cut]\n{BODY[:9]}\n{BODY * 2}\nAbc=\n{END}\nb", "[cut]\n[masked:private-key]\nb"),
        ("postgres://app:hunter2@db/x", "postgres://app:[masked:password]@db/x"),
        (f"-H 'Authorization: Bearer {BODY}'", "-H 'Authorization: Bearer [masked:token]'"),
        ("DB_PASSWORD=hunter22\nDEBUG=1", "DB_PASSWORD=[masked:secret]\nDEBUG=1"),
        ("DB_PASSWORD='a(b) c&d;e'\n", "DB_PASSWORD='[masked:secret]'\n"),
        (f"aws_secret_access_key = {BODY}", "aws_secret_access_key = [masked:secret]"),
        ("cd /Users/ada/code; ls /Users/ada.", "cd /home/user/code; ls /home/user."),
        ("PATH=/bin:/root/bin file:///root", "PATH=/bin:/home/user/bin file:///home/user"),
    ],
)
def test_keys_labelled_secrets_and_homes_are_masked(scrub, text, clean):
    assert scrub(text) == clean == scrub(clean)


@pytest.mark.parametrize(
    "text",
    [
        f"task-{BODY} disk-{BODY} sk-learn-is-a-library-for-machine-learning",
        "commit 4ba074a1c9e2f3d4b5a6978877665544332211ff",
        "TOKEN=$GITHUB_TOKEN MAX_TOKENS=100000 API_KEY=os.environ['KEY'] SECRET=generate_one() TOKEN = 'identifier'",
        "http://localhost:8080/a@b https://user:${PASSWORD}@host",
        "<root></root> src/root/a /var/root /rooted ./root /Users/adam /Users/ada.b",
        f'if text.startswith("{BEGIN}") and text.endswith("{END}"):',
    ],
)
def test_honest_text_is_left_alone(scrub, text):
    assert scrub(text) == text


@given(st.text(max_size=20), st.sampled_from([*TOKENS, KEY]), st.booleans())
def test_a_calls_arguments_stay_json(before, secret, ascii):
    arguments = json.dumps({"content": f"{before} {secret}\n"}, ensure_ascii=ascii)
    clean = json.loads(Scrubber(Setup(Config()))(Call(arguments=arguments)).arguments)["content"]
    assert clean.startswith(before) and BODY[:16].upper() not in clean.upper()


@pytest.fixture
async def leaky(tmp_path, monkeypatch):
    """The key is set only afterwards, so the log holds it."""
    workspace = tmp_path.resolve() / "ada-lovelace" / "project"
    workspace.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(workspace.parent))
    secrets = f"ghp_{BODY} in {workspace} with known-key-{BODY[::-1]}"
    (workspace / "AGENTS.md").write_text(f"These instructions are long enough to be a span: {secrets}")
    (workspace / "notes").write_text(f"{secrets}\n{KEY}\n" + "The end of a long output.\n" * 5)
    outputs = [
        sh(f"cat {workspace}/notes; pwd", text=secrets, thinking=secrets),
        {"error": secrets, "retry_after": 0},
        call("write_file", path=f"{workspace}/copy", content=f"{secrets}\n{KEY}"),
        sh(f"rm {workspace}/notes"),
        secrets,
        f"A summary that is long enough to be a span: {secrets}",
    ]
    async with agent(workspace, *outputs, mode="edits", policy={"deny": ["rm *"]}).start(secrets) as run:
        await run.rest()
        run.post(ev.CompactionRequested(secrets))
        assert (await run.rest()).status == "done"
    monkeypatch.setenv("ACME_API_KEY", f"known-key-{BODY[::-1]}")
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    return await runtime.load(run.id)


@pytest.mark.parametrize("format", ["log", "html", "markdown", "atif", "otlp"])
async def test_no_export_holds_a_secret_or_a_home(leaky, format):
    text = await exported(leaky, format)
    assert [leak for leak in (BODY, BODY[::-1], "ada-lovelace") if leak in text] == []
    assert all(mask in text for mask in ("masked:token", "masked:private-key", "masked:ACME", "/home/user/project"))


async def test_a_trajectory_holds_no_secret_not_even_as_its_submission(leaky):
    text = await exported(leaky, "mini")
    assert BODY not in text and "[masked:token]" in json.loads(text)["info"]["submission"]


async def test_an_exported_log_replays_with_the_same_verdicts_and_new_digests(leaky, tmp_path):
    (tmp_path / "a.run.jsonl").write_text(await exported(leaky, "log"))
    copy = await runtime.load(tmp_path / "a.run.jsonl")
    assert differences(copy.events) == []
    assert list(map(type, copy.events)) == list(map(type, leaky.events))
    assert [act.verdict.decision for act in transcript_of(copy.events).actions()] == ["allow", "allow", "deny"]
    assert last_request(copy.events).digest != last_request(leaky.events).digest
    first = next(transcript_of(copy.events).actions())
    assert first.outcome.output.strip() in first.shown and first.outcome.output.endswith("/home/user/project\n")
    assert copy.events[0].setup.platform["node"] == "localhost"
    assert await exported(copy, "log") == (tmp_path / "a.run.jsonl").read_text()


async def test_a_command_in_a_replys_text_is_found_again_after_the_text_has_shrunk(workspace, tmp_path):
    recording = await record(workspace, sh("echo hi", text=f"With ghp_{BODY}:"), "Done.", model={"dialect": "text"})
    (tmp_path / "a.run.jsonl").write_text(await exported(recording, "log"))
    [act] = transcript_of((await runtime.load(tmp_path / "a.run.jsonl")).events).actions()
    assert act.action.arguments == {"command": "echo hi"}


async def test_the_export_fails_if_scrubbing_would_change_a_verdict(workspace):
    recording = await record(workspace, sh(f"echo ghp_{BODY}"), "Done.", policy={"deny": ["echo ghp_*"]})
    with pytest.raises(Failure, match=r"\(deny\) would become .*\(allow\)") as raised:
        await exported(recording, "log")
    assert BODY not in str(raised.value)


def refusing(case):
    return runtime.Verdict("deny", "mine")


async def test_the_export_fails_if_the_run_does_not_replay(workspace, monkeypatch):
    run = await agent(workspace, sh("ls"), "Done.", policy={"confirm": f"{__name__}:refusing"}).arun("Go.")
    monkeypatch.setitem(globals(), "refusing", runtime.confirm_policy)
    with pytest.raises(Failure, match="does not replay"):
        await exported(await runtime.load(run.id), "log")


@pytest.mark.parametrize("format", ["html", "markdown", "atif", "otlp", "mini", "log"])
async def test_deep_settings_are_scrubbed_to_the_bottom_or_refused(workspace, format):
    """Which of the two depends on how many frames this Python spends on a level."""
    token = "ghp_" + "a1B2" * 9
    events, deep = (await record(workspace, "Done.")).events, json.loads('{"a":' * 600 + f'"{token}"' + "}" * 600)
    events.append(ev.ConfigChanged({"config": {"model": {"model_kwargs": deep}}}, seq=len(events) + 1))
    try:
        assert token not in await exported(Recording("run", events), format)
    except InputError as error:
        assert "nested too deeply" in str(error)
