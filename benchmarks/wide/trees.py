"""Rows on a large tree, on a checkout, on a change to many files, and on a project with much set up."""

import subprocess

from bench import PROMPT, QUIT

from tests.program import call, sh

COMMIT = "git init -q && git add -A && git -c user.name=A -c user.email=a@example.org -c gc.auto=0 commit -qm First"


def write_tree(home, files):
    import snapshots

    snapshots.grow(home / "work", files)


def write_checkout(home, files):
    write_tree(home, files)
    subprocess.run(COMMIT, shell=True, cwd=home / "work", check=True)


def write_sources(home, files):
    for number in range(files):
        (file := home / f"work/part{number // 25}/file{number}.py").parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"value_{number} = {line}\n" for line in range(50)))
    subprocess.run(COMMIT, shell=True, cwd=home / "work", check=True)


def write_project(home, files):
    """Writes skills, commands, rule files and subfolders with instructions: a quarter of the files each."""
    for number in range(files // 4):
        for path, front in [
            (f".claude/skills/skill{number}/SKILL.md", f"name: skill{number}\ndescription: Does job {number}."),
            (f".claude/commands/group{number // 50}/do{number}.md", f"description: Does job {number}."),
            (f".claude/rules/rule{number}.md", f"paths: ['part{number}/**/*.py']"),
            (f"part{number}/AGENTS.md", "title: Notes"),
        ]:
            (file := home / "work" / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"---\n{front}\n---\n" + f"Mind point {number}.\n" * 10)
    subprocess.run(COMMIT, shell=True, cwd=home / "work", check=True)


def tree(bench, files):
    bench.make(write_tree, files)
    bench.script("start, the first snapshot", sh("echo a > a"), needed=True)
    bench.script("start, two steps that write", sh("echo b > b"), sh("echo c > c"), needed=True)
    for line in "diff last", "blame last b", "bisect last -- test ! -e c", "rerun last", "fork last --into ../fork":
        bench.run(line)
    bench.run("export last -o ../out.zip")
    run = f"/runs/{bench.latest()}"
    bench.pages(f"{run}?pane=files", f"{run}?pane=files&path=b&blame=1", f"{run}?step=1&pane=diff")
    bench.run("rewind last --step 0 -y")
    bench.tool("glob", call("glob", pattern="**/file7*.txt"))
    bench.tool("grep", call("grep", pattern="abcde+f"))
    bench.configure(sh("echo d > d"), "Done.")
    bench.typing(
        "start -y", PROMPT,
        ("@file7\t", ".txt", "@file7 Tab"), ("\x15Go.\r", "Done.", "a task"), ("/diff\r", "d (new)"),
        ("/undo\r", "Rewind?"), ("y\r", "context", "y to /undo"),
        ("\x15/redo\r", "Rewind?"), ("y\r", "context", "y to /redo"), QUIT,
    )  # fmt: skip
    bench.run("import ../out.zip")


def checkout(bench, files):
    bench.make(write_checkout, files)
    bench.script("start --worktree", sh("echo a > a"), line="start Go -y --worktree one", needed=True)
    for line in "merge last --dry-run", "merge last", "merge last --undo", "rm last --force":
        bench.run(line)
    bench.script("start --best-of 3", sh("echo b > b"), line="start Go -y --best-of 3 --check 'test -e b'")


def changes(bench, files):
    """The run changes the start of every file, and the user its end."""
    bench.make(write_sources, files)
    change = "git ls-files | xargs sed -i '{}'"
    line = "start Go -y --worktree one"
    bench.script("start --worktree", sh(change.format("1i the top")), line=line, needed=True)
    subprocess.run(change.format("$a end"), shell=True, cwd=bench.work, check=True)
    run = f"/runs/{bench.latest()}"
    bench.pages(f"{run}?step=1&pane=diff", (f"{run}/preview", {"step": 0}))
    bench.typing("resume last", "resumed", ("/diff\r", "the top"))
    for line in "diff last", "export last -o ../out.zip", "merge last --dry-run", "merge last", "merge last --undo":
        bench.run(line)
    bench.run("rewind last --step 0 -y")
    sections = (f"*** Add File: new/{number}.txt\n+{number}\n" for number in range(min(files // 10, 100)))
    patch = f"*** Begin Patch\n{''.join(sections)}*** End Patch"
    bench.tool("apply_patch, up to 100 of them", call("apply_patch", patch=patch), tools={"editor": "apply_patch"})


def project(bench, files):
    bench.make(write_project, files)
    bench.run("start Go")
    bench.run("start /do7")
    bench.tool("skill", call("skill", name="skill9"))
    reads = (call("read_file", path=f"part{number}/AGENTS.md") for number in range(20))
    bench.tool("read_file, in 20 subfolders", *reads)
    bench.typing(
        "start", PROMPT,
        ("/status\r", "Workspace"), ("/help\r", "The mode is"), ("/do1", "Does job", "the menu of /do1"),
        ("\x15/do7\r", "Done."), QUIT,
    )  # fmt: skip
