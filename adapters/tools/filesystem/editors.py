"""Chooses between `edit_file` and `apply_patch`: a model is offered the one that it was trained on."""

import re

from msgspec.structs import replace

from runtime.adapters.tools.tool import Tool
from runtime.core.patch_format import is_patch_tool
from runtime.schemas.config import Config

TRAINED_ON_PATCHES = re.compile(r"(?<![a-z])(?:gpt-?(?:4\.1|[5-9])(?![0-9])|codex)", re.IGNORECASE)


def with_editor(tools: dict[str, Tool], config: Config) -> dict[str, Tool]:
    """Returns the tools with one of the two unlisted, or without `apply_patch` if it would get round a setting."""
    settings = config.tools

    def enabled(name: str) -> bool:
        return name not in settings.disabled and name in (settings.only or [name])

    if not (is_patch_tool(tools["apply_patch"].spec) and enabled("apply_patch")):
        return tools
    if settings.only and not (settings.editor and enabled("edit_file")):
        return tools
    # It does the work of both file tools, and a custom policy may know them alone.
    both = enabled("edit_file") and enabled("write_file")
    if not (settings.editor == "apply_patch" or settings.only or (both and not config.policy.confirm)):
        return {name: tool for name, tool in tools.items() if name != "apply_patch"}
    patches = settings.editor == "apply_patch" if settings.editor else _knows_patches(config)
    other = tools["edit_file" if patches else "apply_patch"]
    return tools | {other.spec.name: Tool(replace(other.spec, unlisted=True), other.call)}


def _knows_patches(config: Config) -> bool:
    """Whether each model that takes steps was trained on `apply_patch`, by its name or the one that it stands for."""
    for name in config.model.model_name, *config.model.alternatives:
        provider, _, alias = name.partition("/")
        real = (
            config.providers[provider].models.get(alias or "default", alias) if provider in config.providers else name
        )
        if not TRAINED_ON_PATCHES.search(real.rpartition("/")[2]):
            return False
    return True
