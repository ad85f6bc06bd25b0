"""Replays a log under other settings, and explains the differences. Work on an untrusted log is bounded."""

import difflib
import os
import pickle
import resource
import signal
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from runtime.app.config.check import check_shapes, checked, flattened
from runtime.app.config.layers import ADDITIVE, Layer, Tree, merged
from runtime.app.policies import policies_of
from runtime.core import patch, prompts
from runtime.core.replay import Difference, replay
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.config import Setup

TIME_LIMIT_SECONDS = 5.0
SECONDS_PER_EVENT = 0.002
"""The processor time that an untrusted log gets is the sum of these."""
IMPORTS_NOTHING = {
    "model": {"model_class": "", "options": None},
    "environment": {"environment_class": "local", "options": None},
}
"""No decision depends on these classes, so replay does not need them to be installed."""
T = TypeVar("T")
SPARE_BYTES = 1 << 30


def differences(
    events: Sequence[ev.Event], layers: Sequence[Layer] = (), trusted: bool = False, replace_rules: bool = False
) -> list[Difference]:
    """Replays a log with the layers over its settings, and returns the decisions that differ.

    Unless the log is `trusted`, the work is bounded, and only policies that the layers name are imported.

    With `replace_rules`, a deny or ask list in the layers takes the place of the recorded one, and does not add to it.
    """
    check_shapes(layers)
    given = merged(layers).get("policy", {}) if replace_rules else {}
    dropped: Tree = {key: [] for _, key in ADDITIVE if key in given}
    if not trusted:
        dropped |= {"confirm": "", "exit": ""}

    def overlay(setup: Setup) -> Setup:
        if dropped:
            setup = patch.patched(setup, {"config": {"policy": dropped}})
        return _overlaid(setup, layers) if layers else setup

    work = partial(replay, events, lambda setup: policies_of(setup.config), overlay)
    return bounded(work, events, trusted)


def _overlaid(setup: Setup, layers: Sequence[Layer]) -> Setup:
    base = patch.tree(patch.patched(setup, {"config": IMPORTS_NOTHING}).config)
    wanted = checked([Layer("log", flattened(base)), *layers])
    new = patch.patched(setup, {"config": patch.difference(base, patch.tree(wanted))})
    model = new.config.model
    stated = {"context_window": model.context_window or None, "input_price": model.input_price}
    known = {key: value for key, value in stated.items() if value is not None}
    names = (model.model_name, *model.alternatives, *model.fallbacks)
    new = replace(new, models={name: replace(setup.model(name), **known) for name in names})
    if problem := prompts.problem(new, setup):
        raise InputError(problem)
    return new


def explain(difference: Difference) -> str:
    """Returns a difference as lines of text."""
    before, after = difference.before, difference.after
    head = f"step {difference.step}, event {difference.seq}, {difference.decision}"
    lines = [f"{head}: {difference.command}" if difference.command else head]
    if "\n" in before + after:
        changed = difflib.unified_diff(before.split("\n"), after.split("\n"), "before", "after", n=2, lineterm="")
        lines += (f"  {line}" for line in changed)
    else:
        lines += f"  before: {before}", f"  after:  {after}"
    if more := difference.also:
        steps = ", ".join(map(str, more[:10])) + (", ..." if len(more) > 10 else "")
        lines.append(f"  The same cause shows again at step {steps}.")
    return "\n".join(lines)


def bounded(work: Callable[[], T], events: Sequence[ev.Event], trusted: bool) -> T:
    """Returns the result of `work` on a log, under time and memory limits unless the log is `trusted`.

    An untrusted log's templates and patterns can be made to run for ever or to fill the memory. No check inside the
    process can stop a regex or one huge comparison, so the work is done in a fork that the kernel ends.
    """
    if trusted:
        return work()
    seconds = TIME_LIMIT_SECONDS + SECONDS_PER_EVENT * len(events)
    source, sink = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it waits on no other thread
        child = os.fork()
    if not child:
        try:
            os.close(source)
            _limit(seconds)
            with open(sink, "wb") as pipe:
                pipe.write(pickle.dumps(_attempt(work)))
        finally:
            os._exit(0)
    os.close(sink)
    try:
        with open(source, "rb") as pipe:
            sent = pipe.read()
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    try:
        outcome: T | Exception = pickle.loads(sent)
    except (EOFError, pickle.UnpicklingError):
        raise InputError(
            f"The log's own templates or patterns take over {seconds:.0f} s, or too much memory, so it is refused. "
            "`runtime show` reads it without them."
        ) from None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _limit(seconds: float) -> None:
    for number in signal.SIGPROF, signal.SIGINT:
        signal.signal(number, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    with suppress(OSError), open("/proc/self/statm") as sizes:  # only Linux has it, and only Linux holds the limit
        most = int(sizes.read().split()[0]) * resource.getpagesize() + SPARE_BYTES
        with suppress(ValueError):  # it is lower already
            resource.setrlimit(resource.RLIMIT_AS, (most, most))


def _attempt(work: Callable[[], T]) -> T | Exception:
    try:
        return work()
    except MemoryError:
        raise
    except Exception as error:
        error.add_note(traceback.format_exc())  # pickling drops the traceback
        return error
