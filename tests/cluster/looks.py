"""Ways to look at a cluster's runs, and to hold one up."""

import json

import anyio

from runtime.app.archive import load
from runtime.schemas import events as ev
from tests.program import sh


def results(cli):
    return [json.loads(line) for line in (cli.workspace / "out" / "results.jsonl").read_text().splitlines()]


def logged(run, kind):
    return [event for event in anyio.run(load, run).events if isinstance(event, kind)]


def outputs(run):
    return [event.outcome.output for event in logged(run, ev.ActionFinished)]


def hang(flag):
    return sh(f"touch {flag}; sleep 600")
