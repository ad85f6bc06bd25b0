"""Refuses a feature whose optional packages are missing, and says how to add them."""

from importlib.util import find_spec

from runtime.errors import InputError


def require(extra: str, feature: str, *packages: str) -> None:
    """`packages` are the top-level import names that the extra brings. None of them is imported."""
    if not all(map(find_spec, packages)):
        raise missing(extra, feature)


def missing(extra: str, feature: str) -> InputError:
    return InputError(
        f"{feature} needs the `{extra}` extra. In runtime's folder, add it the way that you installed runtime:\n"
        f"  scripts/setup {extra}\n"
        f"  pipx install --force '.[{extra}]'\n"
        f"  pip install '.[{extra}]'"
    )
