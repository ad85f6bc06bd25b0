"""litellm's table of models, read without importing litellm."""

import mmap
import os
import re
from collections.abc import Callable, Iterable
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeVar

import msgspec

FILE = "model_prices_and_context_window_backup.json"
NOT_MODELS = "sample_spec", "fallback_generalizations"
PRICES = "input_cost_per_token", "output_cost_per_token"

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
    words, version = _words(name), _version(name)
    first = words[0] if words else "\0"
    listed = {key: row for key, row in _priced(provider, first).items() if _words(key)[:1] == [first]}
    if not listed:
        return _estimate({}, _priced(provider, "").values()) if any_family else {}
    kinship = {key: len({*words} & {*_words(key)}) for key in listed}
    family = {key: row for key, row in listed.items() if kinship[key] == max(kinship.values())}
    earlier = [key for key in family if _version(key) <= version]
    forerunner = family[max(earlier, key=lambda key: (_version(key), -len(key)))] if earlier else {}
    return _estimate(forerunner, family.values())


def _priced(provider: str, word: str) -> dict[str, Row]:
    """Returns the rows of a provider's chat models that have a price, and this word in their name."""
    rows = _read(lambda rows: {key: _decoded(rows, key) for key in rows if word in key.lower()})
    own = {key: row for key, row in rows.items() if provider_of(row) == provider}
    return {
        key: row for key, row in own.items() if row.get("mode") in ("chat", "responses") and all(map(row.get, PRICES))
    }


def _estimate(forerunner: Row, family: Iterable[Row]) -> Row:
    dearest = max(family, key=lambda row: [row[key] for key in PRICES], default={})
    abilities = {key: value for key, value in forerunner.items() if not _is_price(key)}
    prices = {key: value for key, value in dearest.items() if _is_price(key)}
    return abilities | prices | {"estimated": True} if prices else {}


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
