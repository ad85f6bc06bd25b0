"""An async, event-sourced agent runtime. Names load on first use, so importing this costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runtime.adapters.agent import Agent as Agent
    from runtime.adapters.run import Run as Run
    from runtime.errors import Failure as Failure
    from runtime.errors import InputError as InputError

__version__ = "0.1.0"

_HOMES = {"Agent": "adapters.agent", "Run": "adapters.run", "Failure": "errors", "InputError": "errors"}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'runtime' has no attribute {name!r}")
    return getattr(import_module(f"runtime.{_HOMES[name]}"), name)
