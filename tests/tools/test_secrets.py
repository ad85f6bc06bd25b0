import os
from itertools import pairwise
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime import Context, InputError
from runtime.adapters.secrets.keys import Secrets, key_file
from runtime.adapters.tools.output import MaskingSink
from runtime.schemas.messages import Delta
from tests.program import call, script, sh

pytestmark = pytest.mark.anyio

KEY = "sk-Zq7MARKERw9Xv4Lp0Tt8Ks"
MASK = "[masked:OPENAI_API_KEY]"


@pytest.fixture(autouse=True)
def key(monkeypatch, workspace):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    (workspace / "settings").write_text(f"key = {KEY}\nport = 1\n")


def leaks(text):
    """Any six characters of the key in a row."""
    return [piece for at in range(len(KEY) - 5) if (piece := KEY[at : at + 6]) in text]


def stored(home):
    return "".join(path.read_text(errors="replace") for path in home.rglob("*") if path.is_file())


async def test_commands_get_no_key_under_any_name_unless_it_is_forwarded(bench, monkeypatch):
    monkeypatch.setenv("ALIAS", f"Bearer {KEY}")
    key_file().parent.mkdir()
    key_file().write_text('SAVED_API_KEY = "saved"')
    lengths = sh("echo ${#OPENAI_API_KEY} ${#ALIAS} ${#SAVED_API_KEY} $OPENAI_API_KEY")
    assert (await bench(lengths))[0].output == "0 0 0\n"
    (forwarded,) = await bench(lengths, environment={"forward_env": ["OPENAI_API_KEY", "SAVED_API_KEY"]})
    assert forwarded.output == f"{len(KEY)} 0 5 {MASK}\n"


async def test_a_short_placeholder_is_left_alone(bench, monkeypatch):
    monkeypatch.setenv("OLLAMA_API_KEY", "ollama")
    assert (await bench(sh("echo ollama")))[0].output == "ollama\n"


async def test_a_key_in_a_list_of_settings_is_kept_from_the_log_and_taken_again_on_resume(bench, workspace, home):
    (workspace / "spare").write_text(KEY[::-1])
    model = {"model_kwargs": {"fallbacks": [{"model": "m", "api_key": KEY[::-1]}, {"api_key": "sh0rt"}]}}
    assert (await bench(sh("cat spare"), model=model))[0].output == "[masked:api_key]"
    assert (await bench.resume(sh("cat spare"), model=model))[0].output == "[masked:api_key]"
    assert KEY[::-1] not in stored(home) and "sh0rt" not in stored(home)
    with pytest.raises(InputError, match=r"fallbacks\[0\]\.api_key held a secret"):
        await bench.resume()


async def test_a_key_that_comes_in_two_pieces_is_masked_on_the_screen(bench):
    (outcome,) = await bench(sh("head -c 18 settings; sleep 0.2; tail -c +19 settings; printf s"))
    assert outcome.output == "".join(bench.live) == f"key = {MASK}\nport = 1\ns"


async def test_no_cut_shows_part_of_a_key(bench, workspace, home):
    def fail(context: Context, pad: int):
        context.emit(Delta("output", KEY))
        raise ValueError("." * pad + KEY * 500)

    def tell(pad: int):
        return "." * pad + KEY * 500

    calls = []
    for pad in 0, 7, 15:
        (workspace / f"keys{pad}").write_text("." * pad + KEY * 2000)
        calls += [
            sh(f"cat keys{pad}"), call("read_file", path=f"keys{pad}"), call("grep", pattern="sk", path=f"keys{pad}"),
            call("bash", command=f"cat keys{pad}", background=True), call("fail", pad=pad), call("tell", pad=pad),
            call("write_file", path=f"keys{pad}", content="gone"),
        ]  # fmt: skip
    await bench(
        *calls, call("recall", query="masked"), own=[fail, tell], tools={"output_limit": 200, "spill_limit": 999}
    )
    assert MASK in bench.told and MASK in "".join(bench.live) and list((home / "blobs").iterdir())
    assert not leaks(bench.told + "".join(bench.live) + stored(home))


async def test_a_mask_is_never_written_over_a_secret(bench, workspace):
    def save(text: str):
        (workspace / "settings").write_text(text)

    shown, *refused, around = await bench(
        call("read_file", path="settings"),
        call("write_file", path="settings", content=f"key = {MASK}\nport = 2\n"),
        call("write_file", path="copy", content=MASK),
        call("edit_file", path="settings", old="port = 1", new=f"again = {MASK}"),
        call("edit_file", path="settings", old=f"{MASK}\nport = 1", new="port = 2"),
        sh(f"echo '{MASK}' > settings"),
        call("save", text=MASK),
        call("edit_file", path="settings", old="port = 1", new="port = 2"),
        own=[save],
    )
    assert MASK in shown.output and MASK in around.diff
    assert ["stands for" in outcome.error for outcome in refused] == [True] * 6
    assert (workspace / "settings").read_text() == f"key = {KEY}\nport = 2\n" and not (workspace / "copy").exists()


async def test_a_file_that_speaks_of_masks_can_still_be_edited(bench, workspace):
    (workspace / "manual").write_text(f"You see {MASK}.\n")
    await bench(call("edit_file", path="manual", old=f"see {MASK}", new=f"get {MASK}"))
    assert (workspace / "manual").read_text() == f"You get {MASK}.\n"


def test_a_key_reaches_no_file_or_stream_of_the_program(cli, home):
    replies = sh("env; cat settings; seq 20000; cat settings"), call("grep", pattern="key"), "Done."
    quiet = ["-y", "-c", "snapshots.enabled=false", *script(*replies)]
    done = [cli("start", f"My key is {KEY}", "-v", *quiet), cli("start", "Go.", "--json", *quiet), cli("show", "last")]
    assert MASK in done[1].stdout
    assert not leaks(stored(home) + "".join(one.stdout + one.stderr for one in done))


KEYS = ["a" * 16, "a" * 16 + "b", "ab" * 8, "b" * 15 + "é"]


@given(st.lists(st.sampled_from([*KEYS, "a", "b", "é", "aaaaaaa", "."])), st.sets(st.integers(0, 200)))
def test_a_stream_is_masked_as_its_whole_would_be_wherever_it_is_split(parts, splits):
    with mock.patch.dict(os.environ, {f"K{number}_API_KEY": key for number, key in enumerate(KEYS)}):
        secrets = Secrets()
    data, passed = "".join(parts).encode(), []
    sink = MaskingSink(secrets, passed.append)
    for start, end in pairwise([0, *sorted(splits), None]):
        sink(data[start:end])
        assert len(secrets.mask(data[:end])) - len(b"".join(passed)) < 2 * max(map(len, secrets._masks))
    sink.close()
    assert "".join(piece.decode() for piece in passed) == secrets.mask(data).decode()
    assert not any(key.encode() in b"".join(passed) for key in KEYS)
