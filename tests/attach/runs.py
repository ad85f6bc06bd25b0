"""What a test can see of a run from outside, with none of the product's code."""

import fcntl
import json


def is_live(log):
    with log.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def writer(log):
    return int(log.with_name("writer").read_text())


def logged(log, type):
    lines = log.read_bytes().split(b"\n")[:-1]
    return [event for event in map(json.loads, lines) if event["type"] == type]


def until_file(name):
    """A command that says it has begun, and runs until the test makes a file."""
    return f"echo $$ > {name}.pid; until [ -e {name} ]; do sleep 0.05; done; echo saw {name}"
