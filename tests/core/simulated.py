"""Scripted runs in the simulator, which compares every move with the reference model."""

import json

from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.messages import Call, Completion, Reply
from runtime.testing.simulator import Simulator, World, setup_of

READ = "read_file", {"path": "a.py"}
ASK = "ask_user", {"question": "Which?"}


class Script(World):
    """Each step is a list of shell commands, or of (tool, arguments)."""

    def __init__(self, *steps):
        self.steps = steps

    def reply(self, state):
        steps = self.steps[state.step] if state.step < len(self.steps) else []
        actions = [("bash", {"command": each}) if isinstance(each, str) else each for each in steps]
        return Completion(
            Reply("Text.", tuple(Call("", name, json.dumps(values)) for name, values in actions)), cost=0.5
        )

    def outcome(self, action, state):
        return Outcome(f"{state.step} " * 500, 0, files={"a.py": "hash"} if action.tool == "read_file" else {})


def begin(*steps, mode="confirm", attended=True, snapshots=False, model=(), policies=None, instant=False, **agent):
    config = {
        "agent": {"mode": mode, "system_template": "Be brief.", **agent},
        "model": {"input_price": 10, "output_price": 20, **dict(model)},
        "snapshots": {"enabled": snapshots},
    }
    run = Simulator(setup_of(config), policies, Script(*steps), attended, instant)
    run.post(ev.UserMessage("Task."))
    return run


def until(run, kind=None):
    while run.running and not (kind and isinstance(run.running[0], kind)):
        run.finish(run.running[0])
    return run


def transcript(run):
    return [(message.kind, message.text[:70]) for message in run.run.history.messages]


def logged(run, kind):
    return [event for event in run.events if isinstance(event, kind)]
