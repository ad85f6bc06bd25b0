"""Resolves a short name, an entry point's name or an import path to a class or a function."""

import pkgutil
from importlib.util import find_spec
from typing import Any

from runtime.errors import Failure, InputError

MOVED = {"runtime.adapters.config.mini.shell:bash": "runtime.adapters.tools.mini:bash"}
"""Import paths that logs of format 1 hold, and where each leads now."""


def load(name: str, what: str, built_in: dict[str, str] | None = None, protocol: type | None = None) -> Any:
    """Imports the class or function that `name` stands for, and checks that it has the methods of `protocol`.

    `what` is the kind of thing, such as `model`. Packages add theirs to the entry point group `runtime.models`.
    """
    name = MOVED.get(name, name)
    path = (built_in or {}).get(name) or (name if "." in name or ":" in name else _entry_point(name, what, built_in))
    try:
        found = pkgutil.resolve_name(path if ":" in path else ":".join(path.rsplit(".", 1)))
    except Failure:  # such as an extra that says how to install it
        raise
    except Exception as error:  # importing runs the module's code
        raise InputError(f"Cannot load the {what} {name!r}: {type(error).__name__}: {error}") from error
    if not callable(found):
        raise InputError(f"The {what} {name!r} is not a class or a function.")
    wanted = [method for method, value in vars(protocol or object).items() if callable(value) and method[0] != "_"]
    if missing := [method for method in wanted if not callable(getattr(found, method, None))]:
        raise InputError(f"The {what} {name!r} lacks the method {', '.join(missing)}.")
    return found


def _entry_point(name: str, what: str, built_in: dict[str, str] | None) -> str:
    from importlib.metadata import entry_points

    installed = {point.name: point.value for point in entry_points(group=f"runtime.{what}s")}
    if name not in installed:
        known = "".join(f"{known}, " for known in [*(built_in or {}), *installed])
        raise InputError(
            f"There is no {what} {name!r}. Use {known and known + 'or '}an import path like package.module:Name."
        )
    return installed[name]


def require_extra(extra: str, feature: str, *packages: str) -> None:
    """Raises `InputError` unless an optional extra is installed.

    `packages` are the top-level import names that the extra brings. None of them is imported.
    """
    if not all(map(find_spec, packages)):
        raise missing_extra(extra, feature)


def missing_extra(extra: str, feature: str) -> InputError:
    """Returns the error that says how to install an extra."""
    return InputError(
        f"{feature} needs the `{extra}` extra. In runtime's folder, add it the way that you installed runtime:\n"
        f"  scripts/setup {extra}\n"
        f"  pipx install --force '.[{extra}]'\n"
        f"  pip install '.[{extra}]'"
    )
