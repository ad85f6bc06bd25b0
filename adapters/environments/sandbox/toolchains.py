"""Finds the programs that the sandbox must show, though they lie in a folder that it hides."""

import glob
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from runtime.adapters.environments.sandbox.hidden import homes
from runtime.core.policies.paths import within

IN_HOME = (
    ".pyenv", ".rbenv", ".nodenv", ".goenv", ".jenv", ".rvm", ".nvm", ".fnm", ".volta", ".asdf", ".sdkman/candidates",
    ".rustup", ".cargo/env", ".ghcup", ".opam", ".rye/py", ".conda/envs", ".gem/ruby", ".tool-versions",
    ".python-version", ".nvmrc", ".dotnet/host", ".dotnet/packs", ".dotnet/sdk", ".dotnet/sdk-manifests",
    ".dotnet/shared", ".dotnet/tools/.store",
)  # fmt: skip
IN_DATA = (
    "uv/python", "uv/tools", "pipx/venvs", "mise", "fnm", "pnpm/global", "pnpm/.tools", "pnpm/nodejs", "gem/ruby",
    "virtualenvs",
)  # fmt: skip
IN_CACHE = "ms-playwright", "pypoetry/virtualenvs"
VARIABLES = (
    "PYENV_ROOT", "RBENV_ROOT", "NVM_DIR", "FNM_DIR", "VOLTA_HOME", "ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR",
    "RUSTUP_HOME", "UV_PYTHON_INSTALL_DIR", "JAVA_HOME", "GOROOT", "SSL_CERT_FILE", "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
)  # fmt: skip
"""Each names a version manager's folder, an installation, or the certificates that the user's network needs."""
WHOLE_IF = "conda-meta", "go.env", "lib/jvm.cfg"
"""A folder with one of these is an installation, and nothing else."""
BESIDE_BIN = "bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg"
"""What programs need of any other prefix. It may be a project, or `~/.local`, whose other files stay hidden."""
ONLY_PROGRAMS = "bin", "sbin", "condabin", "shims", ".bin"
"""Any other folder on `PATH` may be a project, or hold its program's login, and so is not shown whole."""
PROGRAM_STARTS = b"#!", b"\x7fELF"
LIBRARY = re.compile(r".+\.so(\.\d+)*")
MAX_PROGRAMS = 200
"""Of such a folder. Each is a mount, and bubblewrap takes only so many."""
PREFIXES = (
    ".", "*", "envs/*", "versions/*", "versions/*/envs/*", "versions/node/*", "node-versions/*/installation",
    "installs/*/*", "tools/image/node/*",
)  # fmt: skip
"""Where a version manager's folder has its installations."""
SETTINGS = (
    ".env", ".npmrc", "etc/npmrc", "pip.conf", ".condarc", "condarc", "conda-meta/state", "pkgs/urls", "pkgs/urls.txt",
    "etc/conda/activate.d/env_vars.sh", "postactivate", "bin/postactivate", "vars",
)  # fmt: skip
"""The files of an installation in which its user keeps logins and variables."""
SYSTEM = "/bin", "/sbin", "/usr/bin", "/usr/sbin"
"""They hold a thousand links, which the system's packages made."""


def toolchains(environ: Mapping[str, str], workspace: str, is_shown: Callable[[str], bool]) -> Iterator[str]:
    """Yields the paths to show: this Python, the version managers, and what `PATH` leads to.

    The files of a folder that `is_shown` anyway are not opened. It may be large and slow, as Windows' are under WSL.
    """
    home = os.path.expanduser("~")
    data = environ.get("XDG_DATA_HOME") or f"{home}/.local/share"
    cache = environ.get("XDG_CACHE_HOME") or f"{home}/.cache"
    for folder, names in (home, IN_HOME), (data, IN_DATA), (cache, IN_CACHE):
        yield from (f"{folder}/{name}" for name in names)
    yield from (path for name in VARIABLES for path in environ.get(name, "").split(":") if os.path.isabs(path))
    for folder in filter(os.path.isabs, environ.get("LD_LIBRARY_PATH", "").split(":")):
        real = os.path.realpath(folder)
        yield from [folder] if is_shown(real) or os.path.basename(real).startswith("lib") else _programs(folder)

    folders = [f"{sys.base_prefix}/bin", f"{sys.prefix}/bin", *environ.get("PATH", "").split(":")]
    yield os.path.realpath(sys.executable)
    folders += _base_pythons(workspace)
    seen = set(SYSTEM)
    for folder in folders:  # it grows
        if folder in seen or not os.path.isabs(folder) or within(os.path.normpath(folder), workspace):
            continue  # a link in the workspace may have come with the clone, and lead anywhere
        seen.add(folder)
        real = os.path.realpath(folder)
        yield from [folder] if is_shown(real) and not real.endswith("/bin") else _installation(folder, data)
        for link in _linked_programs(folder):
            yield link
            target = os.path.realpath(link)
            before, packages, _ = target.partition("/node_modules/")
            if packages:
                yield f"{before}/node_modules"
            elif os.path.basename(os.path.dirname(target)) == "bin":
                folders.append(os.path.dirname(target))


def private_in(folder: str) -> Iterator[str]:
    """Yields what no program needs of a folder that `toolchains` named, and what may hold a credential."""
    name = os.path.basename(folder)
    if name in ONLY_PROGRAMS:
        paths = [f"{folder}/{entry}" for entry in glob.glob(".*", root_dir=folder)]
        yield from (path for path in paths if not _is_program(path))
    is_flat = name in (*ONLY_PROGRAMS, *BESIDE_BIN, "share", "node_modules")
    for pattern in PREFIXES[:1] if is_flat else PREFIXES:
        for prefix in glob.glob(f"{pattern}/", root_dir=folder):
            yield from filter(os.path.isfile, (os.path.normpath(f"{folder}/{prefix}{path}") for path in SETTINGS))


def _installation(folder: str, data: str) -> Iterator[str]:
    """Yields a folder's programs, with what they need from beside them. `data` is where all programs keep theirs."""
    prefix, name = os.path.split(os.path.realpath(folder))
    if name not in ONLY_PROGRAMS or os.path.join(prefix, name) in homes():
        yield from _programs(folder)
        yield from (f"{folder}/{part}" for part in BESIDE_BIN)
        return
    yield folder
    if name == ".bin" and os.path.basename(prefix) == "node_modules":
        yield prefix
    elif name in ("bin", "condabin"):
        yield from (f"{prefix}/{part}" for part in BESIDE_BIN)
        has_data = os.path.basename(prefix) == ".local" or within(os.path.realpath(data), prefix)
        if not has_data and prefix not in homes():
            is_whole = any(os.path.exists(f"{prefix}/{marker}") for marker in WHOLE_IF)
            yield prefix if is_whole else f"{prefix}/share"


def _programs(folder: str) -> list[str]:
    """Returns the programs and shared libraries in a folder."""
    paths = (f"{folder}/{name}" for name in sorted(glob.glob("*", root_dir=folder)))
    return [path for path in paths if _is_program(path) or LIBRARY.fullmatch(path)][:MAX_PROGRAMS]


def _is_program(path: str) -> bool:
    """Whether a file can be run. Its mode does not tell, since on some file systems all are executable."""
    if os.path.isfile(path) and os.access(path, os.X_OK):
        with suppress(OSError), open(path, "rb") as file:
            return file.read(4).startswith(PROGRAM_STARTS)
    return False


def _linked_programs(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        links = [entry.path for entry in entries if entry.is_symlink()]
        return [link for link in links if _is_program(link)]
    return []


def _base_pythons(workspace: str) -> Iterator[str]:
    """Yields the `bin` of each Python installation from which a virtual environment in the workspace was made."""
    for name in ".venv", "venv":
        real = os.path.dirname(os.path.realpath(f"{workspace}/{name}/bin/python"))
        if os.path.basename(real) == "bin" and glob.glob("../lib/python3*/os.py", root_dir=real):
            yield real
