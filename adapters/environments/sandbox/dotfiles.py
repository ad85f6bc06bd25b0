"""The user's settings for git and the package managers, reduced to the keys that hold no credential."""

import os
import re
import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from runtime.adapters import folders
from runtime.adapters.environments import repositories

GIT_KEY = re.compile(
    r"user\.(name|email|useconfigonly)|(author|committer)\.(name|email)|init\.defaultbranch|safe\.directory"
    r"|core\.(autocrlf|eol|safecrlf|quotepath|excludesfile|attributesfile|hookspath)|pull\.(rebase|ff)"
    r"|merge\.(ff|conflictstyle)|rebase\.auto\w+|filter\.lfs\.\w+"
)
GIT_PATH_KEYS = "core.excludesfile", "core.attributesfile", "core.hookspath"
NO_UPKEEP = ("gc.auto", "0"), ("maintenance.auto", "false")
"""It would fail on the other worktrees, which are read-only, and leave a log that stops the user's own."""
IGNORE_FILE = "/run/runtime-gitignore"
INDEX_KEY = re.compile(
    r"(extra[-_])?index[-_]url|find[-_]links|no[-_]index|trusted[-_]host|cert|timeout|require-virtualenv"
    r"|(@[\w.-]+:)?registry|cafile|strict-ssl|ignore-scripts|save-exact|fund|audit|update-notifier"
    r"|min-release-age|exclude-newer|url|name|default|explicit|native-tls|index|replace-with|protocol"
    r"|GO(PROXY|PRIVATE|NOPROXY|NOSUMDB|SUMDB|TOOLCHAIN)"
)
"""Where packages come from, and how they are installed."""
USER_INFO = re.compile(r"(?<=://)[^/\s]*@")


def dotfiles(environ: Mapping[str, str], workspace: str, denied: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """Returns the reduced text of each settings file by its path, and the paths that git's settings need.

    Git is made to ignore the `denied` paths, or `git add -A` would fail on them.
    """
    home = os.path.expanduser("~")
    config = environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
    cargo = environ.get("CARGO_HOME") or f"{home}/.cargo"
    texts = {}
    for path in (
        f"{config}/pip/pip.conf", f"{home}/.pip/pip.conf", f"{config}/uv/uv.toml", f"{home}/.npmrc",
        f"{cargo}/config.toml", f"{config}/go/env",
    ):  # fmt: skip
        with suppress(OSError, ValueError):
            text = Path(path).read_text(encoding="utf-8")
            reduced = tomli_w.dumps(_table(tomllib.loads(text))) if path.endswith(".toml") else _lines(text)
            texts[path] = USER_INFO.sub("", reduced)
    git = [(key, value) for key, value in repositories.global_settings(workspace) if GIT_KEY.fullmatch(key)]
    ours = list[tuple[str, str]](NO_UPKEEP)
    if denied:
        texts[IGNORE_FILE] = _ignoring(denied, dict(git).get("core.excludesfile", f"{config}/git/ignore"))
        ours.append(("core.excludesfile", IGNORE_FILE))
    texts[f"{home}/.gitconfig"] = "".join(_git_setting(key, value) for key, value in [*git, *ours])
    named = [os.path.expanduser(value) for key, value in git if key in GIT_PATH_KEYS]
    return texts, [f"{config}/git/ignore", f"{config}/git/attributes", *filter(os.path.isabs, named)]


def _ignoring(paths: Collection[str], own_file: str) -> str:
    """Returns the user's ignore file, with a line for each path that lies in a repository."""
    lines = []
    with suppress(OSError):
        lines.append(os.fsdecode(Path(os.path.expanduser(own_file)).read_bytes()))
    for path in sorted(paths):
        top = folders.down_to(os.path.dirname(path))[0]
        if os.path.exists(top / ".git"):
            lines.append("/" + re.sub(r"[][*? \\]", r"\\\g<0>", os.path.relpath(path, top)).replace("\n", "?"))
    return "".join(f"{line}\n" for line in lines)


def _lines(text: str) -> str:
    """Reduces an INI file, in which an indented line with no key continues a value."""
    kept, keeping = [], False
    for line in text.splitlines():
        if setting := re.match(r"\s*([@\w.:-]+)\s*=", line):
            keeping = bool(INDEX_KEY.fullmatch(setting[1]))
        elif not re.match(r"\s+(\w+://|/(?!/)|[\w.-]+(:\d+)?$)", line):
            keeping = bool(re.fullmatch(r"\[\w+\]\s*", line))
        if keeping:
            kept.append(f"{line}\n")
    return "".join(kept)


def _table(table: dict[str, Any]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            if inner := _table(value):
                kept[key] = inner
        elif INDEX_KEY.fullmatch(key) and isinstance(value, list):
            kept[key] = [_table(item) if isinstance(item, dict) else item for item in value]
        elif INDEX_KEY.fullmatch(key):
            kept[key] = value
    return kept


def _git_setting(key: str, value: str) -> str:
    section, _, name = key.rpartition(".")
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'[{section}]\n\t{name} = "{escaped}"\n'
