"""What the inspector lays over a run: a line to type in, and the list of keys."""

from collections.abc import Sequence
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.keys import format_key
from textual.screen import ModalScreen
from textual.widgets import Input, Static


class Prompt(ModalScreen[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "dismiss", priority=True)]

    def __init__(self, placeholder: str, max_length: int = 0) -> None:
        super().__init__()
        self._input = Input(placeholder=placeholder, max_length=max_length, compact=True)

    def compose(self) -> ComposeResult:
        yield self._input

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)


class Help(ModalScreen[None]):
    def __init__(self, bindings: Sequence[Binding]) -> None:
        super().__init__()
        self._keys: dict[str, list[str]] = {}
        for binding in bindings:
            self._keys.setdefault(binding.description, []).append(" ".join(map(format_key, binding.key.split(","))))

    def compose(self) -> ComposeResult:
        lines = [
            Content.assemble((f"{', '.join(keys):21}", "$text-primary"), what) for what, keys in self._keys.items()
        ]
        yield VerticalScroll(Static(Content("\n").join(lines)))

    def on_key(self, event: events.Key) -> None:
        if event.key not in ("up", "down", "pageup", "pagedown"):
            event.stop()
            self.dismiss()
