"""litellm's table of models, read without importing litellm."""

import mmap
import os
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeVar

import msgspec

FILE = "model_prices_and_context_window_backup.json"
NOT_MODELS = "sample_spec", "fallback_generalizations"

Row = dict[str, Any]
T = TypeVar("T")


@cache
def row(name: str) -> Row:
    """Returns a model's row, which is empty if it is not listed.

    `PROVIDER/MODEL` may be listed as `MODEL`, but only as that provider's.
    """
    name = name.replace("/responses/", "/")
    prefix, _, rest = name.partition("/")
    exact, bare = _read(lambda rows: (_decoded(rows, name), _decoded(rows, rest)))
    return exact or (bare if provider_of(bare) == prefix else {})


def provider_of(row: Row) -> str:
    """Returns the prefix that names the row's provider."""
    return str(row.get("litellm_provider", "")).removesuffix("_converse").partition("-")[0]


def nearest(name: str) -> str | None:
    """Returns the listed name that may have been meant."""
    from difflib import get_close_matches

    listed = _read(lambda rows: {key: provider_of(_decoded(rows, key)) for key in rows})
    names = [key if "/" in key or "/" not in name else f"{provider}/{key}" for key, provider in listed.items()]
    return next(iter(get_close_matches(name, names, 1, 0.8)), None)


def _decoded(rows: dict[str, msgspec.Raw], name: str) -> Row:
    found = msgspec.json.decode(rows.get(name, b"{}"), type=Row)
    return _decoded(rows, found["alias_of"]) if "alias_of" in found else found


def _read(use: Callable[[dict[str, msgspec.Raw]], T]) -> T:
    """Calls `use` with the table's rows.

    The file has megabytes, so rows stay undecoded and nothing of it is kept.
    """
    spec = find_spec("litellm")
    if not (spec and spec.origin):
        return use({})
    with open(os.path.join(os.path.dirname(spec.origin), FILE), "rb") as file:
        rows = msgspec.json.decode(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), type=dict[str, msgspec.Raw])
    for name in NOT_MODELS:
        rows.pop(name, None)
    return use(rows)
