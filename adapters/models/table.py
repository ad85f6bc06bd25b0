"""litellm's table of models, read without importing litellm."""

import mmap
import os
import re
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeVar

import msgspec

FILE = "model_prices_and_context_window_backup.json"
NOT_MODELS = "sample_spec", "fallback_generalizations"
PRICE = "output_cost_per_token"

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


@cache
def relative(provider: str, name: str, any_family: bool) -> Row:
    """Returns a row for a model that is not listed: its nearest forerunner's, with its family's dearest prices.

    Its family is the provider's models whose names share its first word, and the most of its others. With
    `any_family`, a model that has none gets the provider's dearest prices.
    """
    listed = _read(lambda rows: {key: _decoded(rows, key) for key in _candidates(rows, provider)})
    words, version = _words(name), _version(name)

    def kinship(key: str) -> int:
        return len({*words} & {*_words(key)}) if _words(key)[:1] == words[:1] else 0

    priced = [key for key, row in listed.items() if row.get("mode") in ("chat", "responses") and row.get(PRICE)]
    nearest = max(map(kinship, priced), default=0)
    if not priced or not (nearest or any_family):
        return {}
    family = [key for key in priced if kinship(key) == nearest]
    dearest = listed[max(family, key=lambda key: listed[key][PRICE])]
    earlier = [key for key in family if nearest and _version(key) <= version]
    forerunner = listed[max(earlier, key=lambda key: (_version(key), -len(key)))] if earlier else {}
    abilities = {key: value for key, value in forerunner.items() if not _is_price(key)}
    return abilities | {key: value for key, value in dearest.items() if _is_price(key)} | {"estimated": True}


def _candidates(rows: dict[str, msgspec.Raw], provider: str) -> list[str]:
    mark = f'"{provider}'.encode()
    found = [key for key, raw in rows.items() if mark in bytes(raw)]
    return [key for key in found if provider_of(_decoded(rows, key)) == provider]


def _is_price(key: str) -> bool:
    return "cost" in key or "pricing" in key


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", name.rpartition("/")[2].lower())


def _version(name: str) -> list[int]:
    undated = re.sub(r"-?20\d\d-?\d\d-?\d\d", "", name.rpartition("/")[2])
    return [int(number) for number in re.findall(r"\d{1,9}", undated)] or [10**9]  # such as `-latest`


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
