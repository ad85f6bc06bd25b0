"""A host with many parked runs: its memory and descriptors, and the time to submit, list and recover them.

python benchmarks/parked.py [RUNS] [POSTGRESQL_URL]
"""

import os
import resource
import sys
import tempfile
import time

import anyio

from runtime import Agent, Verdict, tool


@tool(kind="execute")
def refund(cents: int) -> str:
    """Pay money back."""
    return "Refunded."


async def main(count, database):
    outputs = [{"calls": [{"name": "refund", "arguments": {"cents": 25_000}}]}, "Done."]
    with tempfile.TemporaryDirectory() as home:
        settings = {"model": {"model_class": "deterministic", "outputs": outputs}}
        agent = Agent.bare(settings, tools=[refund], confirm=lambda case: Verdict("ask", "always"), home=home)
        async with agent.host(database=database) as host:
            began = time.perf_counter()
            for run in [await host.submit("It came broken.") for _ in range(count)]:
                assert (await host.wait(run)).state.status == "waiting"
            print(f"Submitted and parked: {count / (time.perf_counter() - began):,.0f} runs a second")
            for attempt in "first", "again":
                began = time.perf_counter()
                assert len(await host.questions()) == count
                print(f"All questions, {attempt}: {time.perf_counter() - began:.2f} s")
            print(f"Descriptors: {len(os.listdir('/dev/fd'))}")
        began = time.perf_counter()
        async with agent.host(database=database):
            print(f"The next host's start: {time.perf_counter() - began:.2f} s")
    print(f"Peak memory with {count:,} parked: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    anyio.run(main, int(sys.argv[1]) if sys.argv[1:] else 10_000, "".join(sys.argv[2:]))
