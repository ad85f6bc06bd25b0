"""Finds the constants that a policy or a tool names, so that the values on both sides of a limit are tried."""

import inspect
import sys
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType

MAX_ITEMS = 50
MAX_OBJECTS = 2000


def constants_of(*functions: object) -> list[object]:
    """Return the numbers, texts and dates that these functions can reach by name, through the user's own code.

    That covers globals, closures, defaults, the functions that they call, and attributes such as `self.limit`.
    """
    found: list[object] = []
    todo, holders, names = list(functions), list[object](), {"__call__"}
    seen, asked = dict[int, object](), set[tuple[int, str]]()
    roots = {getattr(each, "__module__", "") for each in functions} - {None}
    while todo and len(seen) < MAX_OBJECTS:
        if id(value := todo.pop()) not in seen:
            seen[id(value)] = value  # held, so that no id is used twice
            match value:
                case bool() | None:
                    pass
                case Enum():
                    todo.append(value.value)
                case int() | float() | str() | Decimal() | date():
                    found.append(value)
                case tuple() | list() | set() | frozenset() | dict():
                    items = [*value, *value.values()] if isinstance(value, dict) else list(value)
                    todo += items if len(value) < MAX_ITEMS else ()
                case partial():
                    todo += value.func, value.args, value.keywords
                case MethodType():
                    todo += value.__func__, value.__self__
                case FunctionType():
                    if value.__module__ in roots or _is_users(value.__module__):
                        todo += _named_by(value, names)
                case _ if not inspect.ismodule(value) or _is_users(value.__name__):
                    holders.append(value)
        if not todo:
            wanted = [(holder, name) for holder in holders for name in sorted(names) if (id(holder), name) not in asked]
            asked.update((id(holder), name) for holder, name in wanted)
            todo += (_attribute(holder, name) for holder, name in wanted)
    return found


def _is_users(module: str) -> bool:
    package = str(module).partition(".")[0]
    installed = "site-packages" in str(getattr(sys.modules.get(module), "__file__", ""))
    return not (installed or package == "runtime" or package in sys.stdlib_module_names)


def _named_by(function: FunctionType, names: set[str]) -> Iterator[object]:
    """Yield what a function's code refers to, and add the names that it uses to `names`."""
    codes = [function.__code__]
    for code in codes:  # it grows
        codes += (each for each in code.co_consts if isinstance(each, CodeType))
        names.update(code.co_names)
        yield from (each for each in code.co_consts if each is not function.__doc__ and not isinstance(each, CodeType))
        yield from (function.__globals__.get(name) for name in code.co_names)
    yield from inspect.getclosurevars(function).nonlocals.values()
    yield function.__defaults__
    yield function.__kwdefaults__


def _attribute(holder: object, name: str) -> object:
    """Return an attribute without running a property."""
    value = inspect.getattr_static(holder, name, None)
    return getattr(holder, name, None) if isinstance(value, MemberDescriptorType) else value
