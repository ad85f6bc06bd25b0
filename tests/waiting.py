"""Waiting for a condition in an async test. `tests.program.wait_for` is the blocking kind."""

import anyio


async def until(condition):
    with anyio.fail_after(60):
        while not (value := condition()):
            await anyio.sleep(0.005)
    return value
