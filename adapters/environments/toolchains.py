"""Finds the programs that the sandbox must show, though they lie in a folder that it hides."""

import glob
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress

from runtime.adapters.environments.hidden import homes
from runtime.core.policies.paths import within

IN_HOME = (
    ".pyenv", ".rbenv", ".nodenv", ".goenv", ".jenv", ".rvm", ".nvm", ".fnm", ".volta", ".asdf", ".sdkman/candidates",
    ".rustup", ".cargo/env", ".ghcup", ".opam", ".rye/py", ".conda/envs", ".gem/ruby", ".tool-versions",
    ".python-version", ".nvmrc",
)  # fmt: skip
IN_DATA = "uv/python", "uv/tools", "pipx/venvs", "mise", "fnm", "pnpm/global", "gem/ruby", "virtualenvs"
IN_CACHE = "ms-playwright", "pypoetry/virtualenvs"
VARIABLES = (
    "PYENV_ROOT", "RBENV_ROOT", "NVM_DIR", "FNM_DIR", "VOLTA_HOME", "ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR",
    "RUSTUP_HOME", "UV_PYTHON_INSTALL_DIR", "JAVA_HOME", "GOROOT", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
)  # fmt: skip
"""Each names a version manager's folder, an installation, or the certificates that the user's network needs."""
WHOLE_IF = "conda-meta", "go.env", "lib/jvm.cfg"
"""A folder with one of these is an installation, and nothing else."""
BESIDE_BIN = "bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg"
"""What programs need of any other prefix. It may be a project, or `~/.local`, whose other files stay hidden."""
SYSTEM = "/bin", "/sbin", "/usr/bin", "/usr/sbin"
"""They hold a thousand links, which the system's packages made."""


def toolchains(environ: Mapping[str, str], workspace: str) -> Iterator[str]:
    """Yields the paths to show: this Python, the version managers, and what `PATH` leads to."""
    home = os.path.expanduser("~")
    data = environ.get("XDG_DATA_HOME") or f"{home}/.local/share"
    cache = environ.get("XDG_CACHE_HOME") or f"{home}/.cache"
    for folder, names in (home, IN_HOME), (data, IN_DATA), (cache, IN_CACHE):
        yield from (f"{folder}/{name}" for name in names)
    yield from (path for name in VARIABLES for path in environ.get(name, "").split(":") if os.path.isabs(path))

    folders = [f"{sys.base_prefix}/bin", f"{sys.prefix}/bin", *environ.get("PATH", "").split(":")]
    yield os.path.realpath(sys.executable)
    folders += _base_pythons(workspace)
    seen = set(SYSTEM)
    for folder in folders:  # it grows
        if folder in seen or not os.path.isabs(folder) or within(os.path.normpath(folder), workspace):
            continue  # a link in the workspace may have come with the clone, and lead anywhere
        seen.add(folder)
        yield from _installation(folder)
        for link in _linked_programs(folder):
            yield link
            target = os.path.realpath(link)
            before, packages, _ = target.partition("/node_modules/")
            if packages:
                yield f"{before}/node_modules"
            elif os.path.basename(os.path.dirname(target)) == "bin":
                folders.append(os.path.dirname(target))


def _installation(folder: str) -> Iterator[str]:
    """Yields a folder of programs, with what they need from beside it."""
    yield folder
    prefix, name = os.path.split(os.path.realpath(folder))
    if name == ".bin" and os.path.basename(prefix) == "node_modules":
        yield prefix
    elif name in ("bin", "condabin"):
        yield from (f"{prefix}/{part}" for part in BESIDE_BIN)
        if os.path.basename(prefix) != ".local" and prefix not in homes():  # these hold every program's data
            is_whole = any(os.path.exists(f"{prefix}/{marker}") for marker in WHOLE_IF)
            yield prefix if is_whole else f"{prefix}/share"


def _linked_programs(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        links = [entry.path for entry in entries if entry.is_symlink()]
        return [link for link in links if os.path.isfile(link) and os.access(link, os.X_OK)]
    return []


def _base_pythons(workspace: str) -> Iterator[str]:
    """Yields the `bin` of each Python installation from which a virtual environment in the workspace was made."""
    for name in ".venv", "venv":
        real = os.path.dirname(os.path.realpath(f"{workspace}/{name}/bin/python"))
        if os.path.basename(real) == "bin" and glob.glob("../lib/python3*/os.py", root_dir=real):
            yield real
