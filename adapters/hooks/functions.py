"""A program's own hooks: functions that take the input as a dict, and return the output as one."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

import anyio
import msgspec
from msgspec.structs import replace

from runtime.adapters.hooks.answers import HookFailed
from runtime.errors import InputError
from runtime.schemas.config import Config
from runtime.schemas.hooks import Hook, HookEvent, HookGroup, Hooks

Function = Callable[[dict[str, Any]], Any]
Given = Mapping[str, Sequence[Function | tuple[str, Function]]]
"""For each event, its functions, each alone or after its matcher."""


class Functions:
    """The functions that a program gave, with the names by which a log knows them."""

    def __init__(self, given: Given | None = None) -> None:
        self._named: dict[str, Function] = {}
        self._groups: Hooks = {}
        for event, entries in (given or {}).items():
            if event not in get_args(HookEvent):
                raise InputError(f"hooks has the unknown event {event!r}. They are: {', '.join(get_args(HookEvent))}.")
            if not isinstance(entries, list | tuple):
                raise InputError(f"hooks[{event!r}] must be a list of functions, not {entries!r}.")
            self._groups[event] = tuple(self._group(event, entry) for entry in entries)

    def added_to(self, config: Config) -> Config:
        """Returns the settings with these functions in place of any logged ones, so that no resume drops a guard."""
        if not (config.hooks or self._groups):
            return config
        hooks: Hooks = {}
        for event in dict.fromkeys([*config.hooks, *self._groups]):
            logged = config.hooks.get(event, ())
            commands = tuple(group for group in logged if all(hook.type == "command" for hook in group.hooks))
            if commands != logged and event not in self._groups:
                raise InputError(
                    f"This run's {event} hooks include functions of the program that started it. Resume it from"
                    f" there, or go on without that event's hooks: -c 'hooks.{event}=[]'"
                )
            if groups := commands + self._groups.get(event, ()):
                hooks[event] = groups
        return replace(config, hooks=hooks)

    async def call(self, hook: Hook, given: str) -> object:
        """Returns what the hook's function makes of the JSON, or raises `HookFailed`. A plain one gets a thread."""
        function = self._named[hook.command]
        try:
            if inspect.iscoroutinefunction(function):
                result = function(msgspec.json.decode(given))
            else:
                result = await anyio.to_thread.run_sync(function, msgspec.json.decode(given), abandon_on_cancel=True)
            return msgspec.json.decode(msgspec.json.encode(await result if inspect.isawaitable(result) else result))
        except (Exception, SystemExit) as error:
            raise HookFailed(f"raised {type(error).__name__}: {error}") from None

    def _group(self, event: str, entry: object) -> HookGroup:
        match entry if isinstance(entry, tuple) else ("", entry):
            case (str(matcher), function) if callable(function):
                _require_matcher(event, matcher)
                name = getattr(function, "__name__", type(function).__name__)
                name = f"{name} #{len(self._named) + 1}" if name in self._named else name
                self._named[name] = function
                return HookGroup((Hook(name, "function", on_failure="block"),), matcher)
        raise InputError(f"hooks[{event!r}] holds {entry!r}. Give a function, or a matcher and a function as a tuple.")


def _require_matcher(event: str, matcher: str) -> None:
    try:
        re.compile("" if matcher == "*" else matcher)
    except re.error as error:
        raise InputError(f"hooks[{event!r}] has the matcher {matcher!r}, which is no regex: {error}.") from None
