"""How long `agent_runs` takes to find and shrink a cap that forgets earlier refunds, in the example desk."""

import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from runtime import Verdict
from runtime.core.policies import Policies
from runtime.testing.runs import agent_runs

sys.path.insert(0, str(Path(__file__).parents[1] / "examples/refund_desk"))
import desk
from shop import SqliteShop


def forgetful(case):
    return Verdict("allow" if case.action.arguments.get("cents", 0) <= 10_000 else "ask", "over $100")


def seconds(number):
    agent = desk.agent.derive(program=replace(desk.agent.program, policies=Policies(forgetful)))

    @seed(number)
    @settings(database=None)
    @given(agent_runs(agent, lambda: SqliteShop(":memory:"), arguments={"order": st.sampled_from([12, 13])}))
    def capped(run):
        unapproved = [p for p in run.past if p.action.tool == "refund" and p.started and not p.approved]
        assert sum(p.action.arguments["cents"] for p in unapproved) <= 10_000

    began = time.process_time()
    try:
        capped()
    except AssertionError as failure:
        print(f"seed {number}: {''.join(failure.__notes__).count(' step ')} calls", flush=True)
        return time.process_time() - began
    raise SystemExit(f"Seed {number} missed the bug.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        times = [seconds(number) for number in range(10)]
    print(f"processor time: {min(times):.1f} to {max(times):.1f} s, median {statistics.median(times):.1f} s")
