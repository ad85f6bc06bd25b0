import os
import random
import shutil
import subprocess

import pytest

from runtime.adapters.tools.filesystem import listing
from tests.program import call

pytestmark = pytest.mark.anyio

PROGRAMS = ["bash", "sh", "env", "find", "grep"]


@pytest.fixture(params=["ripgrep", "grep, no repository", "busybox"])
def search(request, bench, tmp_path, workspace):
    """Runs calls with only one searcher on the PATH, and no git. It gives each result's text."""
    programs = {name: shutil.which(name) for name in PROGRAMS}
    if request.param == "ripgrep":
        programs["rg"] = shutil.which("rg")
    if request.param == "busybox":
        programs |= dict.fromkeys(["env", "find", "grep"], shutil.which("busybox"))
    if not all(programs.values()):
        pytest.skip(f"{request.param} is not installed")
    (tmp_path / "bin").mkdir()
    for name, path in programs.items():
        (tmp_path / "bin" / name).symlink_to(path)
    if "no repository" not in request.param:
        (workspace / ".git").mkdir()

    async def run(*calls):
        env = {"PATH": str(tmp_path / "bin")}
        return [outcome.error or outcome.output for outcome in await bench(*calls, environment={"env": env})]

    return run


def make(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(content))


def grep(pattern, **more):
    return call("grep", pattern=pattern, **more)


def hid(places):
    return f"\n[Some ignored paths have matches, as in {places}. Name one to search it.]"


def glob(pattern):
    return call("glob", pattern=pattern)


async def test_ignored_files_links_and_secrets_are_left_out(search, workspace, tmp_path):
    make(tmp_path, {"elsewhere/far.py": "needle\n"})
    names = ["a.py", ".github/ci.yml", "build/out.py", "src/b.py", "src/x.log", "src/keep.log", "src/gen.py", ".env"]
    make(workspace, dict.fromkeys(names, "hay\nneedle\n"))
    make(workspace, {".gitignore": "\ufeffbuild/\r\n*.log\r\n", "src/.gitignore": "!keep.log\n/gen.py\n"})
    (workspace / "door").symlink_to(tmp_path / "elsewhere")
    (workspace / "near.py").symlink_to(tmp_path / "elsewhere/far.py")
    assert await search(
        grep("needle"), grep("needle", path="src"), grep("needle", path=".env"), grep("needle", path="build"),
        glob("**/*.py"), glob("door/*"),
    ) == [
        ".github/ci.yml:2:needle\na.py:2:needle\nsrc/b.py:2:needle\nsrc/keep.log:2:needle\n"
        "[Likely secrets, searched only if `path` names one: .env]" + hid("build/"),
        "src/b.py:2:needle\nsrc/keep.log:2:needle" + hid("src/gen.py"), ".env:2:needle", "build/out.py:2:needle",
        "a.py\nsrc/b.py" + hid("build/"), "No files match.",
    ]  # fmt: skip


async def test_names_and_patterns_are_only_text(search, workspace):
    names = ["$(touch x)", "-", "-v", "it's é.txt"]
    make(workspace, dict.fromkeys(names, "--help '; touch x\n"))
    (found,) = await search(grep("--help '; touch x"))
    assert [line.split(":")[0].removeprefix("./") for line in found.split("\n")] == names
    assert not (workspace / "x").exists()


async def test_files_match_alike_however_they_were_saved(search, workspace):
    make(workspace, {"dos": "\ufeffimport os\r\n", "latin": b"caf\xe9\nimport re\n", "unix": "import io", "ü": "É\n"})
    assert await search(grep("^import [a-z]+$"), grep("IMPORT", ignore_case=True, include="{un,x}*"), grep("É")) == [
        "dos:1:import os\nlatin:2:import re\nunix:1:import io", "unix:1:import io", "ü:1:É",
    ]  # fmt: skip


async def test_a_search_that_cannot_be_made_is_not_taken_for_no_match(search, workspace):
    make(workspace, {"a": "x1\n"})
    unclosed, digit, absent, nothing = await search(grep("x[1"), grep(r"x\d"), grep("x", path="gone"), grep("y"))
    assert unclosed.startswith("The pattern cannot be used:\n")
    assert digit == "a:1:x1" or ("use" in digit and "[0-9]" in digit)
    assert "No such file" in absent and nothing == "No matches in 1 file."


async def test_a_missing_program_is_not_taken_for_an_empty_folder(search, tmp_path):
    (tmp_path / "bin/find").unlink()
    assert "find is not installed" in (await search(glob("*")))[0]


async def test_results_are_bounded_and_in_order(search, workspace, monkeypatch):
    monkeypatch.setattr(listing, "COMMAND_BYTES", 10)
    make(workspace, {f"d{n}/f": "hit\n" * 300 for n in range(9)} | {"wide": "far" + "." * 300_000, "bin": b"\0\0far\0"})
    many, wide = await search(grep("hit"), grep("far"))
    assert many.split("\n")[-2:] == ["d3/f:100:hit", "[Only the first 1000 are shown. Narrow the search.]"]
    assert wide.startswith("wide:1:far...") and len(wide) < 520 and "bin" not in wide


async def test_globs_match_as_described_and_stay_inside(bench, workspace):
    make(workspace, dict.fromkeys(["a.ts", "src/b.tsx", "src/deep/c.ts", "src/d.js"], ""))
    patterns = (
        "*.ts",
        "./*",
        "src/*",
        "src/**/*.{ts,tsx}",
        f"{workspace}/*.ts",
        "src/deep/",
        "../*",
        "/etc/*",
        "{..,x}/*",
    )
    assert [(outcome.output or outcome.error[:26]).split("\n") for outcome in await bench(*map(glob, patterns))] == [
        ["a.ts", "src/deep/c.ts"], ["a.ts"], ["src/b.tsx", "src/d.js"], ["src/b.tsx", "src/deep/c.ts"], ["a.ts"],
        ["src/deep/c.ts"], ["A pattern must stay inside"], ["A pattern must stay inside"], ["No files match."],
    ]  # fmt: skip


async def test_the_listing_is_gits_own(search, workspace):
    chance, names = random.Random(1), ["a", "b", "ab", "a.c", ".h", "#x", "c d"]
    parts = [*names, "*", "**", "a*", "?", "*.c", "[ab]", "[!a]", "\\#x"]
    parts += ["a[!b]", "[[:alpha:]]", "[[:punct:]]*", "a\t", "[\\]a]", "a\\/b"]  # where pathspec alone differs from git
    for case in range(60):
        folders = [f"{case}", f"{case}/a", f"{case}/a/b", f"{case}/ab", f"{case}/b", f"{case}/b/a"]
        make(workspace, {f"{at}/{name}": "" for at in folders for name in names if f"{at}/{name}" not in folders})
        for at in folders[:2]:
            rules = [
                chance.choice(["", "", "!"]) + chance.choice(["", "", "/"])
                + "/".join(chance.choices(parts, k=chance.choice([1, 1, 2, 3]))) + chance.choice(["", "", "/", " "])
                for _ in range(3)
            ]  # fmt: skip
            make(workspace, {f"{at}/.gitignore": "\n".join(rules)})
    subprocess.run(["git", "init", "-q"], cwd=workspace, check=True)
    make(workspace, {".git/info/exclude": "c d\n"})
    command = ["git", "-c", "core.excludesFile=", "ls-files", "-oz", "--exclude-standard"]
    expected = sorted(subprocess.check_output(command, cwd=workspace, text=True).split("\0")[:-1])
    low, high = await search(glob("{0..29}/**"), glob("{30..59}/**"))
    assert sorted([*low.split("\n")[:-1], *high.split("\n")[:-1]]) == expected


async def test_context_lines_files_only_and_a_limit(search, workspace):
    make(workspace, {"a:1:b": "1\nhit\n3\n4\nx:9:y\n6\nhit\n8\n", "c": "hit\nhit\n", "bin": b"\0\0hit"})
    more = "[Only the first 1 are shown. Narrow the search.]"
    assert await search(
        grep("hit", context=1, include="a*"), grep("hit", context=1, limit=1), grep("hit", files_only=True),
        grep("hit", files_only=True, limit=1), grep("hit", path="c", limit=2),
    ) == [
        "a:1:b-1-1\na:1:b:2:hit\na:1:b-3-3\n--\na:1:b-6-6\na:1:b:7:hit\na:1:b-8-8",
        f"a:1:b-1-1\na:1:b:2:hit\na:1:b-3-3\n{more}", "a:1:b\nc", f"a:1:b\n{more}", "c:1:hit\nc:2:hit",
    ]  # fmt: skip


async def test_a_search_says_when_ignore_rules_hid_a_match_and_only_then(search, workspace):
    make(workspace, {".gitignore": "deps\n*.log\n.env\n", "deps/x/a.js": "far\n", "b.log": "logged\n", "c.js": "near"})
    make(workspace, {".env": "word\n", "deps/.env": "word\n"})
    assert await search(
        glob("deps/x/*.js"), glob("*.js"), glob("*.log"), glob("*.py"), glob("./*.js"), glob("b.log"),
        grep("far"), grep("logged"), grep("far", include="*.py"), grep("near"), grep("word"),
    ) == [
        "deps/x/a.js", "c.js" + hid("deps/"), "No files match." + hid("b.log"), "No files match.", "c.js",
        "b.log",
        "No matches in 2 files." + hid("deps/"), "No matches in 2 files." + hid("b.log"),
        "No matches in 0 files.", "c.js:1:near", "No matches in 2 files.",
    ]  # fmt: skip
