"""Shows the user what a project's files ask for, and asks whether to trust them."""

import json

from runtime.adapters.secrets.settings import masked_settings
from runtime.app.config import trust
from runtime.app.config.layers import leaves
from runtime.cli.firstrun import ask
from runtime.errors import InputError


def readable(workspace: str) -> tuple[list[trust.ProjectFile], list[str]]:
    """Returns the project's files that there is something to trust in, and why any other cannot be read."""
    files, problems = [], []
    for path in trust.project_files(workspace):
        try:
            file = trust.read(path)
        except InputError as error:
            if path.name == trust.OWN:
                raise
            problems.append(str(error))
            continue
        if file.layer.values or path.name == trust.OWN:
            files.append(file)
    return files, problems


def shown(file: trust.ProjectFile) -> str:
    """Returns all that a file sets, a line each. Nothing is cut short, since a command's end is what it hides."""
    settings = leaves(masked_settings(file.layer.values))
    lines = (f"\n  {key} = {json.dumps(value, ensure_ascii=False, default=str)}" for key, value in settings)
    scripts = dict.fromkeys(name for named in trust.scripts_of(file).values() for name in named)
    run = f"\n  Its hooks run these scripts, which are trusted as they are now: {', '.join(scripts)}" if scripts else ""
    return f"{file.path} sets:{''.join(lines)}{run}"


def agrees() -> bool:
    """Asks whether to trust what was shown."""
    return ask("Trust all this? It can run programs as you. (y/N)", "").lower() in ("y", "yes")
