"""`format-1.jsonl` is a real run of SmolLM2-1.7B-Instruct, which was killed once. It must always load to this."""

from pathlib import Path

import pytest

import runtime
from runtime.core.fold import last_request
from runtime.testing.promises import check_log
from tests.program import scripted

GOLDEN = Path(__file__).with_name("format-1.jsonl")

pytestmark = pytest.mark.anyio


async def test_it_loads_to_the_same_run():
    recording = await runtime.load(GOLDEN)
    run = recording.at()
    assert (len(recording.events), run.state.status, run.state.step, run.state.spend.total) == (34, "done", 4, None)
    assert [message.text for message in run.history.messages] == [
        "Create a file named hello.txt that contains the word hello.",
        '```bash\necho "hello" > hello.txt\n```',
        "The command succeeded, with no output.",
        'I created the file hello.txt with the word "hello" in it.',
        "Read animal.txt with cat. Which animal does it name?",
        "```bash\ncat animal.txt\n```",
        "The command succeeded. Its output:\nThe animal is a wombat.\n",
        "The file animal.txt contains the information that the animal is a wombat.",
    ]
    assert len(last_request(recording.events).messages) == 8
    check_log(recording.events)


async def test_it_resumes(workspace):
    agent = runtime.Agent(scripted(*["unused"] * 4, "Still here.", environment={"cwd": str(workspace)}))
    async with agent.resume(str(GOLDEN), "Are you there?") as run:
        await run.rest()
    assert run.result == "Still here."
