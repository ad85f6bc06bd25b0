"""A bad bundle is refused with its reason, and leaves nothing."""

import hashlib
import io
import warnings
import zipfile

import pytest
from msgspec.structs import replace

from runtime.adapters.logs.codec import Codec, encode_all
from runtime.adapters.logs.files import FileStore
from runtime.app.export.bundle import container
from runtime.errors import Failure
from runtime.schemas import events as ev
from tests.bundles.test_travel import GOLDEN
from tests.travel.ground import events_of, git, look, play, put, runtime


class Forged(dict):
    """The golden bundle's entries, to be changed."""

    def __init__(self, path):
        self.path = path
        with zipfile.ZipFile(GOLDEN) as bundle:
            self.update({name: bundle.read(name) for name in bundle.namelist()})

    def put(self, kind, content):
        name = hashlib.sha1(b"%b %d\0%b" % (kind.encode(), len(content), content)).hexdigest()
        self[f"{'trees' if kind == 'tree' else 'files'}/{name}"] = content
        return name

    def tree(self, *entries):
        return self.put("tree", b"".join(f"{kind} {name}\0".encode() + bytes.fromhex(to) for kind, name, to in entries))

    def snapshots(self, **changes):
        events = Codec().read(io.BytesIO(self["runs/0.jsonl"]))
        self["runs/0.jsonl"] = encode_all(replace(e, **changes) if type(e) is ev.SnapshotTaken else e for e in events)

    def write(self, *more, method=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(self.path, "w", method) as bundle, warnings.catch_warnings(action="ignore"):
            for name, content in (*self.items(), *more):
                bundle.writestr(name, content)
        return self.path


@pytest.fixture
def forged(tmp_path):
    return Forged(tmp_path / "forged.run.zip")


@pytest.fixture
def refusal(home):
    def refusal(file):
        said = runtime("import", file, code=2)
        assert not home.exists()
        return said

    return refusal


@pytest.mark.parametrize("name", ["../x", "/tmp/x", "runs/../../x", "files/" + "A" * 40, "runs/00.jsonl", "trees/"])
def test_an_entry_of_another_name(forged, refusal, name):
    assert "no entry of a bundle" in refusal(forged.write((name, b"")))


@pytest.mark.parametrize(
    "name",
    ["..", ".", ".git", ".GiT", ".git. ", "GIT~1", ".g\u200cit", ".git::$INDEX_ALLOCATION", "a\\.git", "/x", "a/b"],
)
def test_a_path_that_leads_out_or_into_git(forged, refusal, name):
    inner = forged.tree(("100644", "config", forged.put("blob", b"x")))
    forged.snapshots(tree=forged.tree(("40000", "sub", forged.tree(("40000", name, inner)))))
    assert ("no file, link or folder" if "/" in name else "holds the name") in refusal(forged.write())


@pytest.mark.parametrize("modes", [{"../x/": 0o755}, {"git~1/": 0o755}, {"tests/": 10**15}])
def test_a_bad_folder_or_mode_in_the_log(forged, refusal, modes):
    forged.snapshots(modes=modes)
    assert "bad path or mode" in refusal(forged.write())


def test_nothing_is_written_through_a_link(forged, refusal, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    link = "120000", "a", forged.put("blob", bytes(outside))
    folder = forged.tree(("100644", "x", forged.put("blob", b"x")))
    forged.snapshots(tree=forged.tree(link, ("40000", "a", folder)))
    assert "twice" in refusal(forged.write())
    forged.snapshots(tree=forged.tree(("120000", "a", forged.put("blob", b"a\0b"))))
    assert "target of a link" in refusal(forged.write())
    forged.snapshots(tree=forged.tree(link), modes={"a/made/": 0o755, "a": 0o777})
    runtime("fork", runtime("import", forged.write()).split()[-1], "--into", tmp_path / "copy")
    assert look(tmp_path / "copy") == {"a": str(outside)} and not list(outside.iterdir())


@pytest.mark.parametrize(
    ("width", "levels", "size", "why"), [(10, 30, 1, "paths"), (10, 4, 10**6, "bytes"), (1, 2000, 1, "deep")]
)
def test_a_tree_that_expands(forged, refusal, width, levels, size, why):
    kind, inner = "100644", forged.put("blob", bytes(size))
    for _ in range(levels):
        kind, inner = "40000", forged.tree(*((kind, str(name), inner) for name in range(width)))
    forged.snapshots(tree=inner)
    assert why in refusal(forged.write())


@pytest.mark.parametrize("folder", ["files", "trees", "blobs"])
def test_an_object_that_does_not_match_its_hash(forged, refusal, folder):
    forged[next(name for name in forged if name.startswith(folder))] += b"x"
    assert "does not match its hash" in refusal(forged.write())


def test_a_bundle_cannot_borrow_the_users_own_files(forged, workspace):
    put(workspace, {"mine": "private"})
    tree = next(e.tree for e in events_of(play(workspace, "$ touch a", "done")) if type(e) is ev.SnapshotTaken)
    forged.snapshots(tree=tree)
    assert "it lacks 'trees/" in runtime("import", forged.write(), code=2)


def test_a_damaged_container(forged, refusal):
    whole = GOLDEN.read_bytes()
    for size in 2, 100, len(whole) // 2, len(whole) - 1:
        forged.path.write_bytes(whole[:size])
        assert "cut short" in refusal(forged.path)
    assert "same name" in refusal(forged.write(("runs/0.jsonl", b"")))
    assert "another method" in refusal(forged.write(method=zipfile.ZIP_BZIP2))
    assert "not the log of one of its subagents" in refusal(forged.write(("runs/2.jsonl", forged["runs/0.jsonl"])))
    forged["runs/0.jsonl"] = forged["runs/0.jsonl"][:-9]
    assert "cut short" in refusal(forged.write())
    forged["bundle.json"] = b'{"format": 2, "masked": 1}'
    assert "format 2, and this version reads format 1. Upgrade" in refusal(forged.write(("new/kind", b"")))


@pytest.mark.parametrize(
    ("limit", "value", "why"),
    [
        ("MAX_ENTRIES", 5, "over 5 entries"), ("MAX_BYTES", 999, "it unpacks to over 999"),
        ("MAX_ENTRY_BYTES", 999, "entries unpacks to over 999"), ("MAX_READ_BYTES", 200, "directory is too long"),
    ],
)  # fmt: skip
def test_limits(refusal, monkeypatch, limit, value, why):
    monkeypatch.setattr(container, limit, value)
    assert why in refusal(GOLDEN)


def test_a_run_past_a_limit_is_not_exported(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(container, "MAX_BYTES", 999)
    assert "does not fit" in runtime("export", play(workspace, "done"), "-o", tmp_path / "a.run.zip", code=2)
    assert not (tmp_path / "a.run.zip").exists()


def test_an_entry_that_hides_its_size_is_not_unpacked(forged, refusal):
    forged["bundle.json"] = bytes(20_000_000)
    forged.path.write_bytes(forged.write().read_bytes().replace((20_000_000).to_bytes(4, "little"), b"\x09\0\0\0"))
    assert "bundle.json is damaged" in refusal(forged.path)


def test_a_failed_write_leaves_nothing(home, monkeypatch):
    create = FileStore.create

    async def full(self, run, events):
        if events[0].role == "main":
            raise Failure("No space.")
        await create(self, run, events)

    monkeypatch.setattr(FileStore, "create", full)
    assert "No space." in runtime("import", GOLDEN, code=1)
    assert [path.name for path in home.rglob("*") if path.is_file()] == ["snapshots.lock"]


def test_git_finds_the_imported_objects_sound(home):
    runtime("import", GOLDEN)
    [index] = home.glob("snapshots/objects/pack/*.idx")
    assert b" blob " in git(home, "--git-dir=snapshots", "verify-pack", "-v", str(index))
    git(home, "--git-dir=snapshots", "index-pack", "--strict", "--verify", str(index.with_suffix(".pack")))
