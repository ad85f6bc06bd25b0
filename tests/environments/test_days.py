"""A day's work in a Python project and in a Node project, with the real tools, and one question each."""

import base64
import hashlib
import io
import json
import os
import sys
import tarfile
import zipfile

import anyio
import pytest

from runtime import Agent
from runtime.view.questions import question_of
from tests.environments.internet import fetch, free_port
from tests.environments.places import need, put, shell, tree
from tests.program import call, scripted

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
def project(bubblewrap, user):
    """A repository in the home folder, with a pre-commit hook that the user has already fetched."""
    need("pre-commit")
    hook = [{"id": "stamp", "name": "the hook ran", "entry": "stamp", "language": "script"}]
    put(user, {
        ".gitconfig": "[user]\nname = Ann\nemail = ann@example.test\n",
        "hooks/.pre-commit-hooks.yaml": json.dumps(hook), "hooks/stamp": "#!/bin/sh\ntouch hooked\n",
        "code/app/.gitignore": ".venv\nnode_modules\nhooked\n__pycache__\n",
    })  # fmt: skip
    revision = shell(user / "hooks", "git init -q && git add . && git commit -qm hook && git rev-parse HEAD").strip()
    config = {"repos": [{"repo": f"{user}/hooks", "rev": revision, "hooks": [{"id": "stamp"}]}]}
    put(user, {"code/app/.pre-commit-config.yaml": json.dumps(config)})
    shell(user / "code/app", "git init -q && git add . && git commit -qm one && pre-commit install --install-hooks")
    return user / "code/app"


async def day(project, user, index, port, *steps):
    """Runs the steps between a new branch and a commit, and returns what the dev server showed."""
    steps = "git switch -c greeting", *steps, call("ask_user", question="Right?"), "git add -A && git commit -m Greet"
    settings = scripted(
        *({"command": step} if isinstance(step, str) else step for step in steps), "Done.",
        agent={"mode": "auto", "confirm_exit": False}, environment={"cwd": str(project)},
        sandbox={"allow_hosts": [index.listed]},
    )  # fmt: skip

    def outside():
        return {path: content for path, content in tree(user).items() if not path.is_relative_to(project)}

    before = outside()
    async with Agent(settings).start("Greet the visitor", attended=True) as run:
        question = question_of(await run.rest())
        assert f"index.test:{index.port}" in question.reason
        await run.client.answer(question, question.choice("always"))
        assert (await run.rest()).question.text == "Right?"
        while not (page := await anyio.to_thread.run_sync(fetch, port)):
            assert run.state.jobs, run.history.messages[-1].text
            await anyio.sleep(0.02)
        run.answer(True, "Yes.")
        assert (await run.rest()).status == "done"
    said = "\n".join(message.text for message in run.history.messages[2:])
    assert "[exit code" not in said and "sandbox" not in said, said
    assert shell(project, "git status -s; git log -1 --format='%an %D %s'") == "Ann HEAD -> greeting Greet\n"
    assert (project / "hooked").exists() and outside() == before
    return page


def wheel(name):
    files = {
        f"{name}.py": f"WORD = {name!r}\n",
        f"{name}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        f"{name}-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{name}-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    file = f"/{name}-1-py3-none-any.whl"
    return {f"/simple/{name}/": f'<!DOCTYPE html><a href="{file}">{file[1:]}</a>'.encode(), file: content.getvalue()}


APP = """\
import sys
from wsgiref.simple_server import make_server

import hello


def greeting():
    return "bye"


def app(_, respond):
    respond("200 OK", [])
    return [greeting().encode()]


if __name__ == "__main__":
    make_server("127.0.0.1", int(sys.argv[1]), app).serve_forever()
"""


async def test_a_day_in_a_python_project(project, user, internet):
    need("uv", "ruff")
    index, port = internet.serve(wheel("hello") | wheel("world"), "index.test"), free_port()
    url = f"http://index.test:{index.port}/simple"
    put(user, {
        ".config/uv/uv.toml": f'[[index]]\nurl = "{url}"\ndefault = true\n',
        ".config/pip/pip.conf": f"[global]\nindex-url = {url}\nextra-index-url = {url}\ntrusted-host = index.test\n",
    })  # fmt: skip
    put(project, {
        "pyproject.toml": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n', "app.py": APP,
        "test_app.py": "import unittest\n\nimport world\n\nimport app\n\n\nclass Test(unittest.TestCase):\n"
        "    def test(self):\n        assert app.greeting() + world.WORD == 'helloworld'\n",
    })  # fmt: skip
    page = await day(
        project, user, index, port,
        f"uv add --python {os.path.realpath(sys.executable)} hello",
        f"{sys.executable} -m pip --python .venv/bin/python install --disable-pip-version-check world",
        call("read_file", path="app.py"),
        call("edit_file", path="app.py", old='"bye"', new="hello.WORD"),
        "ruff check --select F .",
        "uv run python -m unittest",
        call("bash", command=f"uv run app.py {port}", background=True, ports=[port]),
    )  # fmt: skip
    assert page.endswith("\r\n\r\nhello")


def package(name, files, url, **manifest):
    manifest |= {"name": name, "version": "1.0.0"}
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for path, text in (files | {"package.json": json.dumps(manifest)}).items():
            (entry := tarfile.TarInfo(f"package/{path}")).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(content.getvalue()).digest()).decode()
    version = manifest | {"dist": {"tarball": f"{url}/{name}.tgz", "integrity": integrity}}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    return {f"/{name}": json.dumps(listing).encode(), f"/{name}.tgz": content.getvalue()}


async def test_a_day_in_a_node_project(project, user, internet):
    need("npm")
    index, port = internet.serve({}, "index.test"), free_port()
    url = f"http://index.test:{index.port}"
    linter = "#!/usr/bin/env node\nprocess.exit(+require('fs').readFileSync('app.js').includes('var '))"
    index.pages |= package("hello", {"index.js": "module.exports = 'hello'"}, url)
    index.pages |= package("lint", {"cli.js": linter}, url, bin={"lint": "cli.js"})
    put(user, {".npmrc": f"registry={url}/\naudit=false\nupdate-notifier=false\n"})
    scripts = {"lint": "lint", "test": "node --test", "dev": "node server.js"}
    put(project, {
        "package.json": json.dumps({"name": "app", "scripts": scripts}),
        "app.js": "var word = 'bye'\nmodule.exports = word\n",
        "app.test.js": "require('node:test')('greets', () => require('assert').equal(require('./app'), 'hello'))",
        "server.js": f"require('http').createServer((_, to) => to.end(require('./app'))).listen({port}, 'localhost')",
    })  # fmt: skip
    page = await day(
        project, user, index, port,
        "npm install hello lint",
        call("read_file", path="app.js"),
        call("edit_file", path="app.js", old="var word = 'bye'", new="const word = require('hello')"),
        "npm run lint",
        "npm test",
        call("bash", command="npm run dev", background=True, ports=[port]),
    )  # fmt: skip
    assert page.endswith("\r\n\r\nhello")
