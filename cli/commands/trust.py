"""`runtime trust`: trusts a project's config file."""

from typing import Annotated

import typer

from runtime.cli.options import Cwd
from runtime.cli.text import out
from runtime.errors import InputError
from runtime.view.wording import line


def command(
    cwd: Cwd = None, revoke: Annotated[bool, typer.Option("--revoke", help="Stop trusting it.")] = False
) -> None:
    """Trust this project's runtime.toml, as it is now."""
    from runtime.adapters import disk, folders
    from runtime.adapters.secrets.settings import masked_settings
    from runtime.app.config import layers, sources, trust

    path = trust.project_file(folders.real(cwd or "."))
    if revoke:
        trust.distrust(path)
        return out(f"{path} is no longer trusted.")
    if not path.is_file():
        raise InputError(f"There is no {path} to trust.")
    text = disk.read_text(path)
    settings = layers.leaves(masked_settings(sources.from_toml(str(path), text).values))
    trust.trust(path, text)
    listing = "".join(f"\n  {key} = {line(repr(value), 200)}" for key, value in settings)
    return out(f"{path} is trusted until it changes. It sets:{listing}")
