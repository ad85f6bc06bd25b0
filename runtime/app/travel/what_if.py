"""Replays a log under other settings, and explains the differences. Work on an untrusted log is bounded."""

import difflib
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from runtime.app.config.check import check_shapes, checked, flattened
from runtime.app.config.layers import ADDITIVE, Layer, Tree, merged
from runtime.app.policies import policies_of
from runtime.app.untrusted import bounded
from runtime.core import patch, prompts
from runtime.core.replay import Difference, replay
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.config import Setup

IMPORTS_NOTHING = {
    "model": {"model_class": "", "options": None},
    "environment": {"environment_class": "local", "options": None},
}
"""No decision depends on these classes, so replay does not need them to be installed."""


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
