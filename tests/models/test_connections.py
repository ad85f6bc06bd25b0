"""The runs that are open at once share connections, and leave none behind."""

import anyio
import pytest

from runtime import Agent
from tests.program import wait_for
from tests.provider import Provider

pytestmark = pytest.mark.anyio


async def test_a_run_uses_the_connection_and_the_window_of_another_that_is_still_open():
    with Provider(then="Done.") as provider:
        provider.pages = {"/props": {"default_generation_settings": {"n_ctx": 4096}}}
        agent = Agent.bare(provider.settings())
        async with agent.start("First.") as first:
            await first.rest()
            opened = len(provider.connections)
            later = [await agent.arun("Next.") for _ in range(3)]
            assert len(provider.connections) == opened
        assert [run.state.setup.model("fake").context_window for run in later] == [4096] * 3
        await anyio.to_thread.run_sync(wait_for, lambda: all(each.fileno() < 0 for each in provider.connections), 20)
