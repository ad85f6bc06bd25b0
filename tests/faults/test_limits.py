"""Input past a limit gets a short refusal, under a cap on memory and on processor time."""

import resource
import subprocess

import pytest

from runtime import InputError
from runtime.adapters import disk
from runtime.adapters.logs import codec
from runtime.app.config.load import explicit, load
from runtime.schemas import events as ev
from tests.program import script

START = "start", "Task.", *script("Done.")


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def refusal(cli, *arguments, **options):
    with cli.spawn(*arguments, preexec_fn=capped, stderr=subprocess.PIPE, text=True, **options) as process:
        said = process.stderr.read()
    assert process.returncode == 2 and len(said) < 500 and not cli.logs(), said
    return said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments", "limit"),
    [
        ("a.toml", (*START, "-c"), "20,000,000"),
        ("a.yaml", (*START, "-c"), "256,000"),
        ("a.jsonl", ("show",), "256,000,000"),
    ],
)
def test_a_huge_file(cli, workspace, name, arguments, limit):
    with (workspace / name).open("wb") as file:
        file.truncate(5_000_000_000)
    assert limit in refusal(cli, *arguments, name)


@pytest.mark.parametrize("arguments", [("start", *script("Done.")), (*START, "-c", "/dev/stdin")])
def test_a_pipe_that_never_ends(cli, arguments):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        assert "20,000,000" in refusal(cli, *arguments, stdin=endless.stdout)


def test_endless_secrets(cli):
    with open("/dev/zero") as endless:
        assert "1,000,000" in refusal(cli, "scrub", "--all", "--stdin", stdin=endless)


def test_a_key_of_endless_dots_in_a_cloned_project(cli, workspace):
    (workspace / "runtime.toml").write_text("a." * 1_000_000 + "a = 1")
    assert "64 levels" in refusal(cli, *START)


@pytest.mark.parametrize("depth", [70, 900, 5000])
@pytest.mark.parametrize(
    "nest", [lambda n: "a" + ".a" * n + "=1", lambda n: "a=" + "[" * n + "]" * n], ids=["keys", "arrays"]
)
def test_deep_settings(tmp_path, nest, depth):
    (tmp_path / "deep.toml").write_text(setting := f"model.model_kwargs.{nest(depth)}")
    for spec in tmp_path / "deep.toml", setting:
        with pytest.raises(InputError, match="64 levels"):
            load(explicit([spec]))


def test_a_template_that_never_ends(cli):
    loops = "{% for a in range(99999) %}" * 2 + "text " * 50 + "{% endfor %}" * 2
    assert "over 50000000" in refusal(cli, *START, "-c", f"agent.system_template={loops}")


def test_a_number_of_endless_digits(tmp_path):
    (tmp_path / "a.toml").write_text("agent.step_limit = " + "9" * 5000)
    with pytest.raises(InputError, match="not valid TOML"):
        explicit([tmp_path / "a.toml"])


def test_a_file_at_its_limit_is_read_whole(tmp_path):
    (tmp_path / "a").write_bytes(b"\xef\xbb\xbf" + "é\r\n".encode() * 500_000)
    assert disk.read_text(tmp_path / "a", 2_000_003) == "é\n" * 500_000
    with pytest.raises(InputError, match="2,000,002"):
        disk.read_text(tmp_path / "a", 2_000_002)


def test_no_line_is_written_that_could_not_be_read(monkeypatch):
    monkeypatch.setattr(codec, "MAX_LINE_BYTES", 1000)
    with pytest.raises(InputError, match="too large for a log"):
        codec.sanitized(ev.UserMessage("a" * 1000))
