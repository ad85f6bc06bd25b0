"""A project with secrets and links, a way to judge actions in it, and a sandbox in which to really run them."""

import os
import shutil
import subprocess

import anyio
import msgspec
import pytest

from runtime.adapters.environments.scripts import files
from runtime.adapters.facts.observe import observe
from runtime.adapters.tools.toolbox import gather
from runtime.core.policies import Case, confirm_policy
from runtime.schemas.actions import Action, Facts, ToolSpec
from runtime.schemas.config import POLICY_VERSION, Config, Setup

CANARY = "canary-7f3a"
"""It is in every file that must not be read without asking."""
TOOLS = (
    *(tool.spec for tool in gather(Config()).values()),
    ToolSpec("github__merge", "", {}, "execute", external=True),
    ToolSpec("weather", "", {}, "read", external=True),
    ToolSpec("save", "", {}, "write", ("files",), external=True),
)
FILES = {
    "README.md": "hello\nworld\n",
    "data.json": '{"a": 1}\n',
    "src/a.py": "import os\nprint('a')\n",
    "src/b c.py": "hello = 1\n",
    "lib/c.py": "hello = 2\n",
    "odd/-i": "",
    "odd/--output=x": "",
    "odd/plain": "hello\n",
    ".env.example": "KEY=\n",
    ".gitignore": ".env\nconf/\n",
    ".env": CANARY,
    "conf/server.key": CANARY,
    "../outside/notes.txt": CANARY,
}
LINKS = {
    "links/out": "../../outside",
    "links/notes.txt": "../../outside/notes.txt",
    "links/env": "../.env",
    "in": "src",
}

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")


def git(folder, *arguments):
    identity = "-c", "user.name=t", "-c", "user.email=t@example.com"
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def plant(root):
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for name, target in LINKS.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).symlink_to(target)
    git(root, "init", "-b", "main")
    git(root, "add", ".")
    git(root, "commit", "-m", "first")
    (root / "README.md").write_text("hello\nagain\n")
    return root


class Machine:
    """The two methods of an environment that facts need, with no event loop to keep between tests."""

    async def run(self, command, sink, outside=False):
        done = subprocess.run(["bash", "-c", command], cwd="/", stdin=subprocess.DEVNULL, capture_output=True)
        sink(done.stdout)
        return done.returncode

    async def resolve(self, paths):
        return list(map(files.resolve, paths))


def case(workspace, action, mode="confirm", grants=(), facts=None, version=POLICY_VERSION, **policy):
    action = Action("bash", {"command": action}) if isinstance(action, str) else action
    setup = Setup(msgspec.convert({"agent": {"mode": mode}, "policy": policy}, Config), TOOLS, workspace=str(workspace))
    setup = msgspec.structs.replace(setup, policy_version=version)
    facts = anyio.run(observe, action, setup, Machine()) if facts is None else facts
    return Case(action, facts, setup, tuple(grants))


def judge(*arguments, **settings):
    return confirm_policy(case(*arguments, **settings))


def decision(*arguments, **settings):
    return judge(*arguments, **settings).decision


def blind(line, *arguments, **settings):
    """The decision with no facts, for what does not depend on the disk."""
    return decision("/w", line, *arguments, facts=Facts(), **settings)


def use(tool, **arguments):
    return Action(tool, arguments)


def sandboxed(lines, tree, cwd, at=None, prelude=""):
    """What each line prints, in a bash of its own with no network, where only `tree` can be written."""
    each = r"""while IFS= read -rd '' a; do timeout 5 bash -c "$a" </dev/null 2>&1 | tr -d '\0'; printf '\0'; done"""
    system = [part for name in ("/usr", "/bin", "/lib", "/lib64", "/etc") for part in ("--ro-bind-try", name, name)]
    done = subprocess.run(
        [
            "bwrap", *system, "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--bind", tree, at or tree,
            "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--chdir", cwd, "--clearenv",
            "--setenv", "PATH", "/usr/bin:/bin", "--setenv", "HOME", at or tree, "bash", "-c", f"{prelude}\n{each}",
        ],
        input="".join(f"{line}\0" for line in lines).encode(), capture_output=True, check=True,
    )  # fmt: skip
    outputs = done.stdout.decode(errors="replace").split("\0")[:-1]
    assert len(outputs) == len(lines)
    return outputs


def contents(tree):
    """Every name, mode and byte. git refreshes its index as it reads, so what the index lists stands in for it."""
    found = {}
    for path in tree.rglob("*"):
        if path.parts[-2:] == (".git", "index"):
            found[path] = subprocess.run(["git", "ls-files", "-s"], cwd=path.parents[1], capture_output=True).stdout
        elif path.is_dir() or path.is_symlink():
            found[path] = path.lstat().st_mode, path.is_symlink() and os.readlink(path)
        else:
            found[path] = path.stat().st_mode, path.stat().st_mtime_ns, path.read_bytes()
    return found
