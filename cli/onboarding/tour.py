"""`runtime demo`: a scripted model fixes a real bug, through the real program, and is killed on the way.

Then it breaks what it fixed, and the step that did it is found and undone. Last, three attempts race.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomli_w

from runtime.cli.text import say
from runtime.errors import Failure

FILES = {
    "stats.py": """\
def median(values):
    ordered = sorted(values)
    return ordered[len(ordered) // 2]
""",
    "test_stats.py": """\
import sys

from stats import median

for values, expected in ([3, 1, 2], 2), ([4, 1, 3, 2], 2.5):
    if median(values) != expected:
        sys.exit(f"FAILED: median({values}) is {median(values)}, not {expected}")
print("2 tests passed")
""",
}
TASK = "test_stats.py fails. Fix it, and note the fix in CHANGES."
FIX = """\
cat > stats.py <<'END'
def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return (ordered[middle] + ordered[~middle]) / 2
END"""
TIDY = "sed 's/sorted(values)/list(values)/' stats.py > new; mv new stats.py"
STOPPED = "The tour stopped early; the cause is above."
BREAKING_STEP = 8
PYTHON = "python -B"
RUNTIME = sys.executable, "-P", "-m", "runtime"
SCRIPT = [
    {"text": "First I will see it fail.", "command": f"{PYTHON} test_stats.py; cat stats.py"},
    {"text": "With an even count it takes the upper middle value. It should average the two.", "command": FIX},
    {
        "text": "Now the note, and a slow build.",
        "command": "echo 'Fix the median of an even count' >> CHANGES; sleep 30",
    },
    {"text": "That command may have run, so I will look before I repeat it.", "command": "cat CHANGES"},
    {"text": "The note is there, once. Now the tests.", "command": f"{PYTHON} test_stats.py"},
    {"text": "Fixed: `median` now averages the two middle values. The tests pass, and CHANGES has the note."},
    {"text": "A docstring first.", "command": 'echo \'"""Statistics."""\' | cat - stats.py > new; mv new stats.py'},
    {"text": "The values come in order, so the sort can go.", "command": TIDY},
    {"text": "And a README.", "command": "echo '# stats' > README.md"},
    {"text": "Tidied: a docstring, a README, and no needless sort."},
]
ATTEMPTS = {
    "hasty": [{"command": TIDY}, {"text": "Fixed."}, {"text": "Let me think again.", "delay": 60}],
    "slow": [{"command": "cat stats.py"}, {"text": "Let me think.", "delay": 60}],
    "careful": [{"command": FIX}, {"text": "An even count now gives the mean of the middle two.", "delay": 1}],
}


def tour() -> None:
    """Runs the tour in a temporary project."""
    project = Path(tempfile.mkdtemp(prefix="runtime-demo-")).resolve() / "project"
    for folder in project, project.with_name("race"):
        folder.mkdir()
        for name, text in FILES.items():
            (folder / name).write_text(text)
    (project.parent / "bin").mkdir()
    (project.parent / "bin" / "python").symlink_to(sys.executable)
    pace = 0.5 if sys.stderr.isatty() else 0
    outputs = [{**reply, "delay": pace} for reply in SCRIPT]
    model: dict[str, object] = {"model_class": "deterministic", "model_name": "scripted", "outputs": outputs}
    model |= {"input_price": 0, "output_price": 0}
    environment = {"env": {"PATH": f"{project.parent / 'bin'}{os.pathsep}{os.defpath}"}}
    config = project.with_name("config.toml")
    config.write_text(tomli_w.dumps({"model": model, "environment": environment, "agent": {"mode": "yolo"}}))
    # The user's own settings stay out of it, but the run is kept with their others.
    env = os.environ | {"RUNTIME_CONFIG": str(config)}
    env.pop("RUNTIME_MODEL", None)

    def runtime(*arguments: str, cwd: Path = project) -> subprocess.Popen[bytes]:
        say(f"\n$ runtime {shlex.join(arguments)}")
        return subprocess.Popen([*RUNTIME, *arguments], cwd=cwd, env=env, stdin=subprocess.DEVNULL)

    def finish(process: subprocess.Popen[bytes]) -> None:
        if process.wait():
            raise Failure(STOPPED)

    say("The model in this tour is a script, so it needs no key. The engine, the shell and the log are real.")
    say(f"The project is in {project}.")
    with runtime("start", TASK) as first:
        while first.poll() is None and not ((project / "CHANGES").exists() and (project / "CHANGES").stat().st_size):
            time.sleep(0.02)
        if first.poll() is not None:
            raise Failure(STOPPED)
        time.sleep(pace * 2)
        first.kill()
    say(f"\n$ kill -9 {first.pid}\nThe process died in the middle of a command, and the command died with it.")
    finish(runtime("list"))
    finish(runtime("resume"))
    finish(runtime("replay", "last"))
    finish(runtime("resume", "last", "Now tidy up."))
    say("\nThis time it did not run the tests, and they fail. Which step broke them?")
    finish(runtime("bisect", "last", "--", *PYTHON.split(), "test_stats.py"))
    finish(runtime("rewind", "last", "--step", str(BREAKING_STEP - 1), "--yes"))
    say(f"\n$ {PYTHON} test_stats.py")
    finish(subprocess.Popen([sys.executable, "-B", "test_stats.py"], cwd=project, stdout=sys.stderr))
    say("\nThe same bug in a fresh folder, and three attempts at once, each in a copy. The first to pass lands.")
    for name, replies in ATTEMPTS.items():
        config.with_name(f"{name}.toml").write_text(tomli_w.dumps({"model": {"outputs": replies}}))
    flags = "--best-of=3", *(f"--variant={name}={name}" for name in ATTEMPTS), "--check", f"{PYTHON} test_stats.py"
    finish(runtime("start", *flags, "Fix the median.", cwd=project.with_name("race")))
    say(f"\nTo explore the first run:\n  cd {shlex.quote(str(project))}")
    if not shutil.which("runtime"):
        say(f"  alias runtime={shlex.quote(shlex.join(RUNTIME))}")
    for hint in "inspect", "show last --step 4 --request", "blame last stats.py", "rewind last --undo":
        say(f"  runtime {hint}")
