import json
import subprocess

import pytest

from tests.environments.conftest import image, rootfs  # noqa: F401
from tests.in_process import cli  # noqa: F401


class Batch:
    """The program, on one file of tasks and one output folder."""

    def __init__(self, cli):  # noqa: F811
        self.cli, self.file, self.folder = cli, cli.workspace / "tasks.jsonl", cli.workspace / "out"
        self.command = "batch", self.file, "-o", self.folder

    def write(self, *tasks):
        """A text stands for a task with that id."""
        lines = ({"id": task, "task": f"Do {task}."} if isinstance(task, str) else task for task in tasks)
        self.file.write_text("".join(json.dumps(line) + "\n" for line in lines))

    def __call__(self, *flags, **options):
        return self.cli(*self.command, *flags, **options)

    def spawn(self, *flags, **options):
        return self.cli.spawn(*self.command, *flags, **options)

    def lines(self, name="results.jsonl"):
        path = self.folder / name
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def column(self, key):
        return [line.get(key) for line in self.lines()]

    def patches(self):
        return {line["instance_id"]: line["model_patch"] for line in self.lines("preds.jsonl")}


class Repository:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True)
        self.git("init", "-q", "-b", "trunk")

    def git(self, *arguments, **options):
        argv = ["git", "-C", self.path, "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments]
        return subprocess.run(argv, check=True, capture_output=True, text=True, **options).stdout.strip()

    def commit(self, files):
        for name, text in files.items():
            (self.path / name).write_text(text)
        self.git("add", "-A")
        self.git("commit", "-qm", "A change")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def batch(cli):  # noqa: F811
    return Batch(cli)


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "hub" / "owner" / "name")


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """GitHub is a local folder, and git can reach nothing but local folders."""
    (tmp_path / "gitconfig").write_text(f'[url "{tmp_path}/hub/"]\ninsteadOf = https://github.com/\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
