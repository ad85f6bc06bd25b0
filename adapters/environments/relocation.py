"""Points what leads to a checkout at its copy: editable installs, shebangs, links and environment variables.

Otherwise the tests that run in a worktree would import the original's code, and pass or fail for the wrong reason.
"""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from runtime.adapters.copies import Copy, moved

SITES = "import site; print(*site.getsitepackages(), site.getusersitepackages(), sep='\\n')"
FINDERS = "*.pth", "*.egg-link", "*editable*.py"
"""The files through which pip, uv, Poetry, Hatch, PDM and Meson make an install editable."""
MOST_SCRIPT_BYTES, MOST_SHEBANG_BYTES = 1 << 20, 127
PYTHON_SECONDS = 10


def rewritten(text: str, copy: Copy, shell: bool = False) -> str:
    """Returns a text in which each mention of the origin names the copy. In `shell` code, it is quoted if need be."""

    def replacement(found: re.Match[str]) -> str:
        before = text[: found.start()].rpartition("\n")[2]
        is_bare = shell and not (before.count("'") % 2 or before.count('"') % 2)
        return found[1] or (shlex.quote(copy.folder) if is_bare else copy.folder)

    copies = copy.place.parent
    spared = re.escape(f"{copies}/") if copies.is_relative_to(copy.origin) else "(?!)"  # they may lie in the origin
    pattern = rf"(?<![\w.-])(?:({spared})|{re.escape(copy.origin)}(?![\w.-]))"
    return re.sub(pattern, replacement, text)


def link_target(link: str, copy: Copy) -> str:
    """Returns what the copy of one of the origin's links must hold, to lead to the same file or to its copy."""
    target = os.readlink(link)
    leads_to = os.path.normpath(os.path.join(os.path.dirname(link), target))
    if (inside := moved(leads_to, copy.origin, copy.folder)) == leads_to:
        return target if os.path.isabs(target) else leads_to
    return inside if os.path.isabs(target) else target


def relocate(installation: Path, copy: Copy) -> None:
    """Rewrites the scripts and editable installs of a virtual environment or a `node_modules` in the copy."""
    scripts = [*installation.glob("bin/*"), *installation.glob(".bin/*")]
    for file in *scripts, *_finders(installation.glob("lib/python*/site-packages")):
        is_own = file.resolve() == file and file.is_file()  # a link may lead to the original
        if is_own and file.stat().st_size <= MOST_SCRIPT_BYTES and b"\0" not in (content := file.read_bytes()):
            text = os.fsdecode(content)
            if (new := rewritten(text, copy, shell=file.stem == "activate")) != text:
                mode = file.stat().st_mode
                file.unlink()
                file.write_bytes(os.fsencode(_with_usable_shebang(new, copy)))
                file.chmod(mode)


def redirected(environ: Mapping[str, str], copy: Copy) -> dict[str, str]:
    """Returns the variables that differ for commands in a copy."""
    own = {name: rewritten(value, copy) for name, value in environ.items() if not name.startswith("RUNTIME_")}
    own |= python_path(own, copy)
    if not copy.branch:  # or git, in an attempt with no repository, would find one that the copies lie in
        own["GIT_CEILING_DIRECTORIES"] = str(copy.place)
    return {name: value for name, value in own.items() if value != environ.get(name)}


def python_path(environ: Mapping[str, str], copy: Copy) -> dict[str, str]:
    """Returns a `PYTHONPATH` that gets ahead of the origin's editable installs outside the copy, if there are any."""
    files = _finders(_outside_sites(environ.get("PATH", os.defpath), copy))
    roots = list(dict.fromkeys(root for file in files for root in _import_roots(file, copy)))
    return {"PYTHONPATH": os.pathsep.join(filter(None, [environ.get("PYTHONPATH"), *roots]))} if roots else {}


def _with_usable_shebang(script: str, copy: Copy) -> str:
    """Starts a Python script through `sh` if its interpreter's path is too long for the kernel, or has a space."""
    first, _, rest = script.partition("\n")
    if not first.startswith(f"#!{copy.folder}/") or (" " not in copy.folder and len(first) <= MOST_SHEBANG_BYTES):
        return script
    program, _, arguments = first.removeprefix(f"#!{copy.folder}").partition(" ")
    if "python" not in os.path.basename(program):
        return script
    return f"#!/bin/sh\n'''exec' {shlex.quote(copy.folder + program)} {arguments} \"$0\" \"$@\"\n' '''\n{rest}"


def _finders(sites: Iterable[Path]) -> list[Path]:
    return [file for site in sites for pattern in FINDERS for file in sorted(site.glob(pattern))]


def _outside_sites(path: str, copy: Copy) -> Iterator[Path]:
    """Yields the site-packages of the Pythons that commands will find, but for the copy's own.

    No Python in the copy is started, since that would run what a sandboxed command has put there.
    """
    for name in ".venv", "venv":
        if os.path.islink(link := Path(copy.folder, name)):
            yield from link.glob("lib/python*/site-packages")
    outside = [entry for entry in path.split(os.pathsep) if os.path.isabs(entry) and not entry.startswith(copy.folder)]
    pythons = filter(None, (shutil.which(name, path=os.pathsep.join(outside)) for name in ("python3", "python")))
    for python in {os.path.dirname(found): found for found in pythons}.values():
        with suppress(OSError, subprocess.TimeoutExpired):
            argv = [python, "-I", "-c", SITES]
            done = subprocess.run(argv, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=PYTHON_SECONDS)
            yield from map(Path, os.fsdecode(done.stdout).splitlines())


def _import_roots(finder: Path, copy: Copy) -> Iterator[str]:
    """Yields the copy's folders that stand for those from which an editable install imports."""
    with suppress(OSError):
        text = os.fsdecode(finder.read_bytes())
        named = re.findall(r"""['"](/[^'"\n]+)['"]""", text) if finder.suffix == ".py" else text.splitlines()
        for path in named:
            if (inside := moved(path, copy.origin, copy.folder)) != path:
                yield os.path.dirname(inside) if finder.suffix == ".py" and path != copy.origin else inside
