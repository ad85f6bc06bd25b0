"""The mode and the model of a thread, as an editor's pickers show them."""

from dataclasses import dataclass

from acp import schema

from runtime.cli.chat import Choices
from runtime.cli.slash.settings import MODES
from runtime.view.wording import visible

SETTINGS = {"mode": ("agent", "mode"), "model": ("model", "model_name")}
"""The table and the key that each picker sets."""


@dataclass
class Pickers:
    """The current mode and model, and the models on offer."""

    mode: str
    model: str
    models: Choices

    @property
    def values(self) -> dict[str, str]:
        """Each picker's current value."""
        return {"mode": self.mode, "model": self.model}

    def modes(self) -> schema.SessionModeState:
        """Returns the modes, for an editor that has no config options."""
        modes = [schema.SessionMode(id=id, name=id.capitalize(), description=about) for id, about in self._modes()]
        return schema.SessionModeState(current_mode_id=self.mode, available_modes=modes)

    def options(self) -> list[schema.SessionConfigOptionSelect | schema.SessionConfigOptionBoolean]:
        """Returns both pickers. An editor that reads these ignores `modes`."""
        self.models.setdefault(self.model, "")
        option = schema.SessionConfigSelectOption
        modes = [option(value=id, name=id.capitalize(), description=about) for id, about in self._modes()]
        models = [option(value=id, name=visible(id), description=visible(about)) for id, about in self.models.items()]
        select = schema.SessionConfigOptionSelect
        return [
            select(id="mode", name="Mode", category="mode", current_value=self.mode, options=modes),
            select(id="model", name="Model", category="model", current_value=self.model, options=models),
        ]

    def _modes(self) -> list[tuple[str, str]]:
        """Returns the modes on offer. An editor has its own terminal, so human mode is one only for a run in it."""
        return [(mode, about) for mode, about in MODES.items() if mode != "human" or mode == self.mode]
