"""Fuzzes one of our parsers with atheris, which is no dependency: `pip install atheris`.

    python benchmarks/fuzz.py TARGET [SECONDS]

An input that raises anything but the parser's own refusal, breaks an assertion, or takes over 20 s or 2 GB, is saved as
a file in the current folder. Give that file in place of SECONDS to run it again.
"""

import io
import json
import random
import re
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

import anyio
import atheris
import msgspec
from anyio.abc import ByteStream

with atheris.instrument_imports(include=["runtime"]):
    from runtime.adapters.logs.codec import SEAL, Codec, encode_all, sanitized
    from runtime.adapters.models.stream import Assembler, decoded
    from runtime.adapters.network.dialer import Route
    from runtime.adapters.network.proxy import serve_client
    from runtime.adapters.snapshots.trees import encoded
    from runtime.adapters.tools.filesystem.hunks import patched
    from runtime.app.archive import Archive, Recording
    from runtime.app.attach import protocol as wire
    from runtime.app.export.bundle.importing import import_bundle
    from runtime.app.export.mini.exporting import export
    from runtime.app.export.mini.importing import import_trajectory
    from runtime.app.services import Services
    from runtime.app.travel.fork import fork
    from runtime.core import patch_format
    from runtime.core.decide import decide
    from runtime.core.fold import fold
    from runtime.core.policies import Case, Policies, confirm_policy
    from runtime.core.reducer import begin
    from runtime.core.replies import dialect
    from runtime.engine.ports import ModelError
    from runtime.errors import InputError, ToolError
    from runtime.schemas import events as ev
    from runtime.schemas.actions import Action, Facts
    from runtime.schemas.config import Config, ModelConfig, PolicyConfig, Setup
    from runtime.schemas.messages import Call, Image, Reply
    from runtime.schemas.updates import Choice

from runtime.adapters.models.failures import Refused

LOG = (Path(__file__).parents[1] / "examples/regression_suite/runs/release.run.jsonl").read_bytes()
EVENTS = Codec().read(io.BytesIO(LOG))
SETUP = begin(EVENTS[0]).setup
TEXT = Setup(Config(model=ModelConfig(dialect="text")))
BUNDLE = Path(__file__).parents[1] / "tests/bundles/format-1.zip"
with zipfile.ZipFile(BUNDLE) as golden:
    ENTRIES = {name: golden.read(name) for name in golden.namelist()}
BUNDLED_LOG = b"\n".join(map(msgspec.json.encode, Codec().read(io.BytesIO(ENTRIES["runs/0.jsonl"]))))
FILE = b"import x\n\ndef g():\n    a = 1\n\ndef f():\n    a = 1\n    b = 2\n"
ODD: list[Any] = [None, True, 0, -1, 1, 2, 10**30, 1e308, -0.5, "", " ", "\0", "\ud800", "{{", "[", [], {}, [[]], [{}]]


def _sealed(data: bytes) -> list[bytes]:
    crc, lines = 0, []
    for line in data.split(b"\n"):
        crc = crc32(line[:-1], crc)
        lines.append(line[:-1] + SEAL % crc + b"\n")
    return lines


def log(data: bytes, scratch: Path) -> None:
    """As it is, and then with good checksums, which is what lets a change reach the reducer."""
    for lines in io.BytesIO(data), _sealed(data):
        with suppress(InputError):
            if events := Codec().read(lines):
                fold(events).request()


def stream(data: bytes, scratch: Path) -> None:
    assembler = Assembler(msgspec.json.encode)
    with suppress(ModelError, Refused):
        for line in data.decode(errors="replace").split("\n"):
            assembler.add(decoded(line))
        done = assembler.finish()
        sanitized(ev.ModelResponded(1, done.reply, done.usage))


def replies(data: bytes, scratch: Path) -> None:
    """The bytes as a reply in the text dialect, and as the arguments of a call."""
    text = data.decode(errors="replace")
    with suppress(dialect.FormatError):
        assert len(dialect.parse(ev.ModelResponded(1, Reply(text)), TEXT, set())) <= 1
    reply = Reply("", (Call(text[:8], "bash", text), Call(text[:8], "bash", text)))
    with suppress(dialect.FormatError):
        first, second = dialect.parse(ev.ModelResponded(1, reply), SETUP, set())
        sent = (first.stand_in or reply.calls[0]).arguments.strip() or "{}"
        assert first != second and (first.slip or isinstance((json.loads(sent) | first.changed)["command"], str))


def rules(data: bytes, scratch: Path) -> None:
    """A rule, then a shell line. Denying more never allows more, and after "always" the same line does not ask."""
    rule, _, line = data.decode(errors="replace").partition("\n")

    def judge(grants: tuple[str, ...] = (), **policy: Any) -> Any:
        setup = Setup(Config(policy=PolicyConfig(**policy)), SETUP.tools, workspace="/project")
        return confirm_policy(Case(Action("bash", {"command": line}), Facts({}), setup, grants))

    plain = judge()
    assert judge(deny=(rule,)).decision != "allow" or plain.decision == "allow"
    assert judge(allow=(rule,)).decision != "deny"
    assert not plain.grants or judge(plain.grants).decision == "allow"


def importer(data: bytes, scratch: Path) -> None:
    async def round_trip() -> None:
        archive = Archive(Services(home=scratch / "home"))
        try:
            run = await import_trajectory(scratch / "in.traj.json", archive)
        except InputError:
            return
        recording = await archive.read(run)
        recording.at().request()
        await export(recording, archive)
        await archive.store.remove(run)

    (scratch / "in.traj.json").write_bytes(data)
    anyio.run(round_trip)


def bundle(data: bytes, scratch: Path) -> None:
    """The bytes as a zip file, or as the log or a tree of a good one. A refusal stores nothing, and the rest forks."""

    async def round_trip(folder: Path) -> None:
        archive = Archive(Services(home=folder / "home"))
        try:
            run, _ = await import_bundle(scratch / "in.run.zip", archive)
        except InputError:
            assert not archive.home.exists()
            return
        recording = await archive.read(run)
        assert not recording.native and not recording.at().state.config.environment.cwd
        with suppress(InputError):
            await fork(archive, recording, len(recording.events), folder / "copy")
        assert {path.name for path in folder.iterdir()} <= {"home", "copy"}

    (scratch / "in.run.zip").write_bytes(data)
    if not data.startswith(b"PK"):
        text, entries = data, dict(ENTRIES)
        if not data.startswith(b"{"):
            entries[f"trees/{(tree := encoded(b'tree', data)[0])}"] = data
            text = re.sub(rb'(?<="tree":")\w+', tree.encode(), BUNDLED_LOG)
        with zipfile.ZipFile(scratch / "in.run.zip", "w") as file:
            for name, content in (entries | {"runs/0.jsonl": b"".join(_sealed(text))}).items():
                file.writestr(name, content)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        anyio.run(round_trip, Path(folder))


def patch(data: bytes, scratch: Path) -> None:
    """A patch, for a fixed file. Its paths are those that the policy is shown, and only its `-` lines go."""
    text = data.decode(errors="replace")
    patch_format.from_command(text)
    with suppress(ToolError):
        for section in patch_format.parse(text):
            assert {section.path, section.move_to} - {""} <= set(patch_format.paths_of(text))
            signs = Counter(line[0] for hunk in section.hunks for line in hunk.lines)
            before, after = (Counter(re.findall(rb"[^\n]+", each)) for each in (FILE, patched(FILE, section.hunks)[0]))
            assert (before - after).total() <= signs["-"] and (after - before).total() <= signs["+"]


class Wire(ByteStream):
    """A peer that has said all that it will, and keeps what it is sent."""

    def __init__(self, said: bytes) -> None:
        self.said, self.heard = said, b""

    async def receive(self, max_bytes: int = 0) -> bytes:
        await anyio.lowlevel.checkpoint()
        piece, self.said = self.said[:50], self.said[50:]
        if not piece:
            raise anyio.EndOfStream
        return piece

    async def send(self, item: bytes) -> None:
        self.heard += item

    async def send_eof(self) -> None: ...
    async def aclose(self) -> None: ...


def proxy(data: bytes, scratch: Path) -> None:
    """A client's bytes, with no socket. What goes on is one request, which names only the host that was judged."""
    server, judged = Wire(b"HTTP/1.1 200 OK\r\nX: " + b"x" * 2000 + b"\r\nContent-Length: 0\r\n\r\n"), []

    async def connect(wanted: Any, tunnel: bool) -> Route:
        judged.append((wanted, tunnel))
        return Route(server)

    try:
        anyio.run(serve_client, Wire(data), connect)
    except* OSError:
        pass
    assert len(judged) <= 1 and (judged or not server.heard)
    if server.heard and not judged[0][1]:
        head = server.heard.partition(b"\r\n\r\n")[0].decode("latin-1").split("\r\n")
        hosts = [line[5:].strip() for line in head[1:] if line.lower().startswith("host:")]
        assert hosts == [str(judged[0][0]).removesuffix(":80")] and head[0].split(" ")[1].startswith("/")


def socket(data: bytes, scratch: Path) -> None:
    """Lines for a run's socket. Whatever inputs are let through, the run goes on, and its log still loads."""
    for length in len(EVENTS) // 2, len(EVENTS):
        run, events = fold(EVENTS[:length]), EVENTS[:length]
        for line in data.split(b"\n"):
            try:
                inputs = list(getattr(wire.decode_request(line), "inputs", ()))
                for event in inputs:
                    wire.require_user_input(event)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, InputError):
                continue
            while event := inputs.pop(0) if inputs else decide(run.state, run.history, Policies()):
                events.append(sanitized(msgspec.structs.replace(event, seq=run.state.seq + 1, time=run.state.time)))
                run.apply(events[-1])
        fold(Codec().read(io.BytesIO(encode_all(events)))).request()


def seeds(target: str, scratch: Path) -> list[bytes]:
    if target == "log":
        return [b"\n".join(map(msgspec.json.encode, EVENTS))]
    if target == "bundle":
        return [BUNDLE.read_bytes(), BUNDLED_LOG, *(tree for name, tree in ENTRIES.items() if name[:5] == "trees")]
    if target == "patch":
        hunk = b"@@ def f():\n     a = 1\n-    b = 2\n+    b = 3\n*** End of File\n"
        update = b"*** Update File: a.py\n*** Move to: b.py\n" + hunk
        body = b"*** Begin Patch\n*** Add File: n\n+x\n*** Delete File: o\n%b*** End Patch" % update
        return [body, b"cd d && apply_patch <<'E'\n%b\nE" % body.replace(b"@@ def f():", b"@@ -2,2 +2,2 @@")]
    if target == "proxy":
        return [
            b"CONNECT a.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\nhello",
            b"GET http://u:p@[::1]:81/a?b HTTP/1.1\r\nHost: b.test\r\nConnection: upgrade\r\n\r\n",
            b"POST http://a.test/ HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nA: b\r\n\r\n",
        ]
    if target == "socket":
        inputs = (
            ev.UserMessage("Hi.", (Image("a", "image/png"),)), ev.UserCommand("ls"), ev.UserDelegated("a", "b"),
            ev.CompactionRequested("a"), ev.MessageDropped(2), ev.MessageQueued("a"), ev.MessageDequeued(2),
            ev.Interrupted(), ev.UserContinued(), ev.JobStopRequested(1),
        )  # fmt: skip
        requests = *(wire.Post((event,)) for event in inputs), wire.Answer(1, Choice("allow", ""), "k")
        return [b"".join(map(wire.encode, requests)).strip()]
    if target == "importer":
        said = {"system": "Hi.", "user": "Task.", "assistant": "```mswea_bash_command\nls\n```"}
        short = [{"role": role, "content": said[role]} for role in (*said, "user", "assistant")]
        whole = json.loads(anyio.run(export, Recording("", EVENTS), Archive(Services(home=scratch))))
        return [json.dumps(document).encode() for document in (whole, short)]
    if target == "stream":
        call = {"index": 0, "id": "a", "function": {"name": "bash", "arguments": "{}"}, "extra_content": {"a": "b"}}
        thought = {"thinking_blocks": [{"type": "thinking", "thinking": "Hm", "signature": "s"}], "reasoning": "Hm"}
        details = {"reasoning_details": [{"type": "reasoning.text", "text": "Hm", "index": 0}]}
        deltas = (
            thought,
            details,
            {"content": "Hi"},
            {"content": [{"type": "text", "text": "!"}]},
            {"tool_calls": [call]},
        )
        usage = {"prompt_tokens": 9, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 2}}
        last = {"choices": [{"finish_reason": "stop"}], "usage": usage}
        return ["\n".join(map(json.dumps, [*({"choices": [{"delta": each}]} for each in deltas), last])).encode()]
    return [
        b"```bash\nls\n```", b"```mswea_bash_command\nls\n```", b'{"command": "ls", "timeout": 5}',
        b"git push *\ncd a && git -C b log -p | sed -n 1p > c 2>&1", b"rm -rf *\nsudo env A=1 bash -c 'rm x' $(ls) `a`",
        b'make *\ncat <<E\n$A\nE\nfind . -name "*.py" -exec make {} +; xargs -n1 grep -r x; if a; then b; fi',
    ]  # fmt: skip


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def mutate(data: bytes, size: int, seed: int) -> bytes:
    """Most changes to bytes only break JSON, so three in four change one of its values instead."""
    chance, lines = random.Random(seed), [decoded(line) for line in data.decode(errors="replace").split("\n")]
    if seed % 4 == 0 or not all(isinstance(line, dict | list) for line in lines):
        return atheris.Mutate(data, size)
    (holder, key), (other, its) = chance.choices(list(_places(lines)), k=2)
    if (way := chance.randrange(4)) == 0:
        del holder[key]
    elif way == 1 and isinstance(holder[key], str):
        text = holder[key].encode(errors="replace")
        holder[key] = atheris.Mutate(text, len(text) + 20).decode(errors="replace")
    else:
        holder[key] = json.loads(json.dumps(other[its] if way == 2 else chance.choice(ODD)))
    return "\n".join(json.dumps(line, separators=(",", ":")) for line in lines).encode()[:size]


TARGETS: dict[str, Callable[[bytes, Path], None]] = {
    target.__name__: target for target in (log, stream, replies, rules, importer, bundle, patch, proxy, socket)
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nThe targets: {', '.join(TARGETS)}")
    name, what = sys.argv[1], (*sys.argv, "150")[2]
    with tempfile.TemporaryDirectory() as folder:
        (corpus := Path(folder, "corpus")).mkdir()
        for number, seed in enumerate(seeds(name, Path(folder))):
            (corpus / str(number)).write_bytes(seed)
        flags = [f"-max_total_time={what}", str(corpus)] if what.isdigit() else [what]
        atheris.Setup(
            [sys.argv[0], "-timeout=20", "-max_len=65536", *flags],
            lambda data: TARGETS[name](data, Path(folder)),
            custom_mutator=mutate if name in ("log", "stream", "importer", "bundle", "socket") else None,
        )
        atheris.Fuzz()
