"""What the sandbox shows of the home folder and of a repository around the workspace, and what it says of failures."""

import os
import shutil
import sys
import zipfile

import pytest

from tests.environments.internet import free_port
from tests.environments.places import GIT, need, opened, out, put, refused, sh, shell, tree
from tests.program import script

pytestmark = pytest.mark.anyio


async def test_nothing_in_the_home_folder_is_shown_but_toolchains_and_what_is_listed(bubblewrap, user, monkeypatch):
    secrets = [
        ".env", "code/other/.env", ".local/share/fish/history", ".config/editor/token", ".cache/browser/cookies",
        ".cargo/credentials.toml", ".npm/_logs/debug.log", ".npmrc", ".config/pip/pip.conf", "go/src/app/.env",
        "code/other/.venv/notes", ".config/gh/hosts.yml", "share/notes",
    ]  # fmt: skip
    put(user, dict.fromkeys(secrets, "marker") | {"data/set.csv": "listed", "code/app/main.py": ""})
    folders = [".local/bin", ".cargo/bin", "bin", "code/other/bin", "code/other/.venv/bin"]
    put(user, {f"{folder}/tool": "#!/bin/sh" for folder in folders})
    monkeypatch.setenv("PATH", ":".join([*(f"{user}/{folder}" for folder in [*folders, ""]), os.environ["PATH"]]))
    shell(user, "git init -q && git add .env && ln -s ~/.env bin/data")
    tables = {"sandbox": {"readable": ["~/data", "~/absent"]}}
    async with opened(bubblewrap | {"cwd": f"{user}/code/app"}, tables=tables) as environment:
        assert await out(environment, "grep -Rsl marker ~; git show :.env 2>/dev/null; cat ~/data/*") == "listed"
        await refused(environment, f"{user}/data/set.csv")
        for command in "cat ~/.env", "cat ../other/.env | head", "cd ../other; cat $HOME/.env 2>/dev/null":
            assert "sandbox.readable" in (await sh(environment, command))[1]
        with pytest.raises(OSError, match=r"outside=true.*sandbox\.readable"):
            await environment.read(f"{user}/.env", 99)
        assert "sandbox" not in (await sh(environment, "cat ~/absent absent"))[1]


async def test_a_folder_on_path_shows_its_programs_and_no_login_beside_them(bubblewrap, user, monkeypatch):
    secrets = [
        ".acme/credentials.json", ".acme/state/token", "scripts/.env", "scripts/keys", "bin/.env", "bin/.git/config",
        ".config/app/token", "moved/share/app/token", "build/.env", ".nvm/versions/node/v22/etc/npmrc", ".rbenv/vars",
        "conda/.condarc", "conda/envs/a/conda-meta/state", ".pyenv/versions/3.12/pip.conf", "envs/a/bin/postactivate",
    ]  # fmt: skip
    folders = [".acme", "scripts", "bin", ".config", ".local/bin", "conda/bin", "envs/a/bin", "."]
    put(user, dict.fromkeys(secrets, "marker") | {"conda/conda-meta/history": "", "build/libown.so.1": "library"})
    shell(user, "ln -s moved .local && chmod +x scripts/keys && ln -s ~/scripts/keys bin/keys")
    put(user, {f"{folder}/tool{at}": f"#!/bin/sh\necho {at}" for at, folder in enumerate(folders)})
    monkeypatch.setenv("PATH", ":".join([*(f"{user}/{folder}" for folder in folders), os.environ["PATH"]]))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{user}/build")
    command = "".join(f"tool{at}; " for at in range(len(folders))) + "cat ~/build/*.so.1"
    async with opened(bubblewrap) as environment:
        assert (await sh(environment, "grep -Rsl marker ~"))[1] == ""
        assert await out(environment, command) == shell(user, command)
    async with opened(bubblewrap, tables={"sandbox": {"readable": ["~/conda/.condarc", "~/.acme"]}}) as environment:
        assert await out(environment, "cat ~/conda/.condarc ~/.acme/state/token") == "markermarker"


async def test_programs_on_path_are_the_same_as_outside(bubblewrap, user, tmp_path, monkeypatch):
    beside = '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/{}"\n'
    put(user, {
        "versions/v22/lib/node_modules/npm/bin/cli": beside.format("../../dependency/name"),
        "versions/v22/lib/node_modules/dependency/name": "npm ",
        "venvs/black/bin/black": beside.format("../lib/name"), "venvs/black/lib/name": "black ",
        "dotfiles/hello": "#!/bin/sh\necho hello", "dotfiles/secret": "marker",
    })  # fmt: skip
    shell(user, "mkdir -p versions/v22/bin .local/bin && ln -s ../lib/node_modules/npm/bin/cli versions/v22/bin/npm")
    shell(user, f"ln -s v22 versions/default && ln -s ~/versions/default {tmp_path}/shell")
    shell(user, "ln -s ~/venvs/black/bin/black ../../dotfiles/hello .local/bin")
    monkeypatch.setenv("PATH", f"{tmp_path}/shell/bin:{user}/.local/bin:{os.environ['PATH']}")
    command = "npm; black; hello; for name in npm black hello; do which $name; readlink -f $(which $name); done"
    async with opened(bubblewrap) as environment:
        assert await out(environment, command) == shell(user, command)
        assert (await sh(environment, "cat ~/dotfiles/secret"))[0]


@pytest.mark.parametrize("path", ["/", "/absent", "/tmp", "{tmp}/link", "{tmp}/odd", "{tmp}/linked"])
async def test_caches_can_be_written_whatever_the_home_folder_is_like(bubblewrap, user, tmp_path, monkeypatch, path):
    need("uv")
    put(tmp_path, {"odd/.cache": "a file", "odd/.config/uv/uv.toml": "[", "odd/.npmrc/a": "a folder"})
    shell(tmp_path, "ln -s ~ link && mkdir linked ~/cache ~/config && ln -s ~/cache linked/.cache")
    shell(tmp_path, "ln -s ~/config linked/.config && ln -s .npm linked/.npm")
    monkeypatch.setenv("HOME", path.format(tmp=tmp_path))
    before = tree(user)
    async with opened(bubblewrap) as environment:
        await out(environment, "mkdir -p $(uv cache dir)/new")
    assert tree(user) == before


async def test_a_link_in_the_workspace_opens_nothing(bubblewrap, workspace, user, monkeypatch):
    put(user, {"private/bin/deploy": "#!/bin/sh\necho marker"})
    shell(workspace, "mkdir -p .venv/bin && ln -s ~/private/bin/deploy .venv/bin/python && ln -s ~/private/bin bin")
    shell(user, f"git init -q other && cd other && {GIT} commit -qm marker --allow-empty && git worktree add -q ../t")
    shutil.copy(user / "t/.git", workspace)
    monkeypatch.setenv("PATH", f"{workspace}/.venv/bin:{workspace}/bin:{os.environ['PATH']}")
    async with opened(bubblewrap) as environment:
        assert "marker" not in (await sh(environment, "cat .venv/bin/python bin/deploy; git log"))[1]


async def test_settings_come_without_their_credentials(bubblewrap, repository, user):
    put(user, {
        ".gitconfig": f'[user]\nname = "Ann \\"A\\" B"\nemail = a@home.test\n[includeIf "gitdir:{repository}/"]\n'
        'path = ~/work.git\n[url "https://marker@a.test"]\ninsteadOf = a:\n[github]\ntoken = marker\n',
        "work.git": "[user]\nemail = a@work.test\n", ".config/git/ignore": "*.swp\n",
        ".npmrc": "registry=https://npm.test/\n//npm.test/:_authToken=marker\n  //b.test/:_auth=marker\n",
        ".config/pip/pip.conf": "[global]\nextra-index-url =\n  https://ann:marker@pip.test/\npassword = marker\n",
        ".cargo/config.toml": '[registries.own]\nindex = "https://cargo.test/"\ntoken = "marker"\n[env]\nA = "marker"',
        ".config/uv/uv.toml": '[[index]]\nurl = "https://marker@uv.test/"\n',
    })  # fmt: skip
    async with opened(bubblewrap) as environment:
        shown = await out(environment, "touch a.swp b; git add .; git commit -qm two; grep -rh . ~")
    assert "marker" not in shown and all(f"https://{name}.test/" in shown for name in ("npm", "pip", "cargo", "uv"))
    assert shell(repository, "git show --format='%an %ae' --name-only") == 'Ann "A" B a@work.test\n\nb\n'


CACHES = ".cache/uv", ".cache/pip", ".cache/pre-commit", ".cache/go-build", ".npm/_cacache", ".cargo/registry"


async def test_caches_are_usable_and_the_users_own_never_change(bubblewrap, repository, user, monkeypatch):
    monkeypatch.setenv("GOMODCACHE", f"{user}/modules")
    put(user, {f"{cache}/{name}": "mine\n" for cache in (*CACHES, "modules") for name in "ab"})
    before, each = tree(user), f"set -e; for cache in {' '.join(CACHES)} modules; do cd ~/$cache; {{}}; done"
    async with opened(bubblewrap) as environment:
        warm = await out(environment, each.format("cat a 2>/dev/null || :; echo new >a; rm -f b"))
        await out(environment, "mkdir ~/.cache/other ~/.cargo/git/db ~/.npm/_logs")
        shell(repository, "git config a.b c")  # which restarts it
        assert await out(environment, each.format("cat *")) == "new\n" * 7
    assert tree(user) == before
    if "--overlay" in shell(user, "bwrap --help"):
        assert warm == "mine\n" * 7


async def test_without_overlays_the_caches_start_empty(bubblewrap, user, tmp_path):
    put(user, {".cache/uv/a": "mine"})
    old = '#!/bin/sh\ncase "$*" in *--overlay-src*) echo "no --overlay-src" >&2; exit 1; esac; exec bwrap "$@"'
    put(tmp_path, {"old-bwrap": old})
    async with opened(bubblewrap | {"executable": f"{tmp_path}/old-bwrap"}) as environment:
        assert await out(environment, "cd ~/.cache/uv; touch b; ls") == "b\n"


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["tree", "tree/part", "main/part", "main/sub"])
async def test_a_commit_works_wherever_the_git_folder_is_but_plants_nothing_there(bubblewrap, user, folder):
    shell(user, f"git init -q lib && cd lib && touch file && git add . && {GIT} commit -qm lib")
    shell(user, "git init -q main && mkdir main/part && touch main/top main/part/file")
    shell(user / "main", f"{GIT} submodule -q add ../lib sub && git add . && {GIT} commit -qm one")
    shell(user / "main", "git worktree add -q ../tree && git worktree add -q ../third")
    git_folder = shell(user / folder, "git rev-parse --path-format=absolute --git-common-dir").strip()
    third = tree(user / "main/.git/worktrees/third")
    async with opened(bubblewrap | {"cwd": f"{user}/{folder}"}) as environment:
        work = f"git switch -qc fix && echo two >>file && git add . && {GIT} commit -qm two && git pack-refs --all"
        assert await out(environment, work) == ""
        await sh(environment, "git worktree prune")
        for name in "config", "hooks/pre-commit", "commondir", "config.worktree":
            await refused(environment, f"{git_folder}/{name}")
        await refused(environment, f"{user}/main/top")
        assert (await sh(environment, f"mv {git_folder}/hooks {git_folder}/old"))[0]
    assert shell(user / folder, "git fsck --no-dangling; git status -s; git log -1 --format=%s") == "two\n"
    assert tree(user / "main/.git/worktrees/third") == third


async def test_a_denied_file_cannot_be_read_and_git_does_not_take_it_for_deleted(bubblewrap, repository, user):
    put(repository, {"private/a": "marker", "deep/er/private/b": "marker", "c.sql": "marker", "open": "fine"})
    put(user, {"data/key": "marker"})
    shell(repository, f"git add private deep && {GIT} commit -qm two && ln -s private/a link")
    rules = ["read_file private", "read_file *.sql", f"read_file {user}/data/k*", "read_file"]
    tables = {"policy": {"deny": rules}, "sandbox": {"readable": ["~/data"]}}
    async with opened(bubblewrap, tables=tables) as environment:
        (repository / "late.sql").write_text("marker")
        await sh(environment, "chmod -R 777 private c.sql; mv deep moved; mv c.sql c; ln c.sql d")
        code, output = await sh(environment, "grep -Rh -e marker -e fine . ~/data; cat private/a")
        assert code and "marker" not in output and "fine" in output and "A deny rule hides" in output
        await out(environment, f"git add open && {GIT} commit -qam three")
    assert shell(repository, "git show --format= --name-only") == "open\n"
    assert (repository / "c.sql").read_text() == "marker"


async def test_git_adds_all_but_the_denied_and_the_ignored(bubblewrap, repository, user):
    put(repository, dict.fromkeys(["a.sql", "db/[b] *.sql", "private/c", "db/open", "d.swp"], "text"))
    put(user, {".config/git/ignore": "*.swp"})
    tables = {"policy": {"deny": ["read_file *.sql", "read_file private"]}}
    async with opened(bubblewrap, tables=tables) as environment:
        (repository / "late.sql").write_text("text")
        assert await out(environment, f"git add -A && {GIT} commit -qm two && git clean -fd") == ""
    assert shell(repository, "git show --format= --name-only") == "db/open\n"
    assert shell(repository, "git status -s").count("??") == 4


async def test_the_hint_stages_all_but_a_tracked_denied_file(bubblewrap, repository):
    put(repository, {"part/new": "text"})
    settings = bubblewrap | {"cwd": f"{repository}/part"}
    async with opened(settings, tables={"policy": {"deny": ["read_file file"]}}) as environment:
        advice = (await sh(environment, "git add -A"))[1].partition("the rest: ")[2].partition(".")[0]
        await out(environment, advice.replace("PATH", "file"))
    assert shell(repository, "git status -s") == "A  part/new\n"


async def test_a_failure_that_the_sandbox_caused_says_so_and_no_other_does(bubblewrap, repository):
    need("curl")
    async with opened(bubblewrap) as environment:
        for command, hint in {
            "git config a.b c": "protects git's config",
            "touch /usr/new": "lets only the workspace",
            f"curl -sS 127.0.0.1:{free_port()}": "loopback is private",
        }.items():
            assert hint in (await sh(environment, command))[1]
        for command in "false", "cat absent", "no-such-program", "echo Read-only file system", "ls ~ /tmp /absent":
            assert "sandbox" not in (await sh(environment, command))[1]


@pytest.mark.slow
async def test_the_hint_finishes_an_install_into_an_activated_environment(bubblewrap, workspace, user, monkeypatch):
    pytest.importorskip("pip")
    shell(workspace, f"{sys.executable} -m venv --without-pip .venv")
    with zipfile.ZipFile(workspace / "hi-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("hi.py", "def main(): print('hi')")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: hi\nVersion: 1", "WHEEL": "Wheel-Version: 1.0", "RECORD": "",
            "entry_points.txt": "[console_scripts]\nhi = hi:main",
        }.items():  # fmt: skip
            wheel.writestr(f"hi-1.dist-info/{name}", text)
    monkeypatch.setenv("PATH", f"{workspace}/.venv/bin:{os.environ['PATH']}")
    install = f"{sys.executable} -m pip --python .venv install -q --disable-pip-version-check --no-index -f . hi"
    async with opened(bubblewrap) as environment:
        assert "--ignore-installed" in (await sh(environment, install))[1]
        await sh(environment, f"{install} --ignore-installed", outside=True)
        assert await out(environment, "hi") == "hi\n"


def test_the_secrets_of_the_rest_of_a_monorepo_are_masked(bubblewrap, cli, repository):
    show = "cat ../.env ../api/.env"
    put(
        repository, {".env": "TOKEN=made1up2value3for4top\n", "api/.env": "KEY=made5up6value7for8api", "web/show": show}
    )
    cli("start", "go", "--mode", "auto", *script({"command": "sh show"}, "Done."), cwd=repository / "web")
    assert cli.events("action.finished")[0]["outcome"]["output"] == "TOKEN=[masked:TOKEN]\nKEY=[masked:KEY]"


def test_the_users_own_command_runs_on_the_host(bubblewrap, cli, repository):
    cli("start", "--lines", "--mode", "auto", *script(), input="!git config user.name Typed\n", code=None)
    assert shell(repository, "git config user.name") == "Typed\n"
