"""Short digests of values and of code, by which a batch notices a change."""

import dis
import hashlib
import inspect
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any

import msgspec

INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def digest(value: object) -> str:
    """Returns a digest of a value that is fit for JSON."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted", enc_hook=str)).hexdigest()[:12]


def code_digest(function: object) -> str:
    """Returns a digest of a function's source, with the user's own code and the numbers and strings that it names."""
    return digest(ascii(list(_sources(function, set()))))


def _sources(value: Any, seen: set[int]) -> Iterator[object]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, partial):
        yield [each for each in (*value.args, *value.keywords.items()) if _is_constant(each)]
        yield from _sources(value.func, seen)
        return
    value = inspect.unwrap(getattr(value, "__func__", value)) if _is_code(value) else type(value)
    try:
        package = (getattr(value, "__module__", None) or value.__name__).partition(".")[0]
        if package == "runtime" or inspect.getfile(value).startswith(INSTALLED):
            yield value.__name__
            return
        yield inspect.getsource(value)
    except (OSError, TypeError):  # it is built in, or was typed at a prompt
        codes = _codes(value.__code__) if inspect.isfunction(value) else ()
        yield [(code.co_code, code.co_names, list(filter(_is_constant, code.co_consts))) for code in codes]
    for named in _named_by(value) if inspect.isfunction(value) else ():
        if _is_constant(named):
            yield named
        elif _is_code(named):
            yield from _sources(named, seen)


def _named_by(function: Any) -> Iterator[object]:
    """Yields a function's defaults, and the outer variables that it reads. One that it assigns is state, not code."""
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    steps = [step for code in _codes(function.__code__) for step in dis.get_instructions(code)]
    outer = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            outer[name] = cell.cell_contents
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    read = (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"))
    yield from (outer[name] for name in read if name in outer and name not in assigned)


def _codes(code: CodeType) -> Iterator[CodeType]:
    """Yields a function's code, and that of its lambdas and comprehensions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _is_code(value: object) -> bool:
    return inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value) or isinstance(value, partial)


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if isinstance(value, tuple) else isinstance(value, str | float | int)
