"""The real engine against the reference model, under every mix of replies, failures, interrupts and crashes."""

from typing import get_args

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from runtime.schemas.hooks import HookEvent
from runtime.testing.runs import machine
from runtime.testing.simulator import setup_of
from tests.marks import slow

PRICED = {"input_price": 100, "output_price": 100}
CONFIGS = {
    "confirm": {"policy": {"deny": ["rm *"], "allow": ["make"]}, "model": PRICED},
    "yolo": {"agent": {"mode": "yolo", "step_limit": 3, "cost_limit": 2}, "model": PRICED},
    "text": {"agent": {"mode": "yolo", "wall_time_limit_seconds": 200}, "model": {"dialect": "text"}},
    "subagents": {
        "agents": {"coder": {"description": "Codes.", "mode": "yolo"}},
        "tools": {"only": ["bash", "delegate"]},
        "policy": {"allow": ["make", "pytest *"]},
        "model": PRICED,
    },
    "plan": {"agent": {"mode": "plan", "check": "make"}, "tools": {"only": ["bash", "delegate", "propose_plan"]}},
    "retries": {
        "agent": {"mode": "edits", "token_limit": 9000, "max_consecutive_format_errors": 2},
        "model": {"max_retries": 1, "fallbacks": ["spare"]},
        "snapshots": {"enabled": False},
    },
    "submit": {"agent": {"mode": "yolo", "submit_marker": "SUBMIT", "forgive_slips": False, "check": "make test"}},
    "hooks": {
        "policy": {"deny": ["rm *"], "allow": ["make"]},
        "tools": {"only": ["bash", "read_file", "ask_user"]},
        "hooks": {event: [{"hooks": [{"command": "true"}]}] for event in get_args(HookEvent)},
    },
    "small window": {
        "agent": {"mode": "yolo", "cost_limit": 0, "system_template": "Be brief."},
        "model": {"context_window": 1500, "alternatives": ["other"]},
        "tools": {"only": ["bash"]},
    },
}


@pytest.mark.parametrize("name", [*list(CONFIGS)[:3], *slow(*list(CONFIGS)[3:])])
def test_every_promise_holds_whatever_happens(name):
    steps = settings(stateful_step_count=25, max_examples=settings().max_examples * 2 // 5)
    run_state_machine_as_test(machine(setup_of(CONFIGS[name])), settings=steps)
