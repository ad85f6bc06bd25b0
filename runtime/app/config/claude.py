"""Reads the settings that a project keeps for Claude Code as layers."""

from runtime.app.config.layers import Layer
from runtime.app.config.sources import from_json


def from_settings(source: str, text: str) -> Layer:
    """Parses `.claude/settings.json`. Only its hooks are taken, so no other change to it needs trust again."""
    settings = from_json(source, text).values
    hooks = None if settings.get("disableAllHooks") is True else settings.get("hooks")
    return Layer(source, {"hooks": hooks} if hooks else {})
