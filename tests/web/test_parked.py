"""A run with no process takes the same answers as a live one."""

import pytest
from bs4 import BeautifulSoup

from tests.attach.runs import is_live, logged
from tests.program import call, sh, wait_for

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

WRITES = [call("write_file", path=name, content="x") for name in "ab"]
BATCH = {"calls": [call("bash", command=f"touch {name}")["calls"][0] for name in "ab"]}
HELPER = {"description": "Helps.", "model": {"outputs": [sh("touch a b"), sh("touch a b"), "Made."]}}


async def form_of(web, run, choice):
    card = BeautifulSoup((await web.get(f"/runs/{run}")).text, "html.parser").select_one(".asking")
    assert card.select_one(f"button[value={choice}]")
    return {"do": "answer", "key": "k" * 8, "question": card.select_one("[name=question]")["value"], "choice": choice}


@pytest.mark.parametrize(
    ("choice", "mode", "outputs"),
    [
        ("always", "confirm", [sh("touch a b"), sh("touch a b")]),
        ("project", "confirm", [sh("touch a b"), sh("touch a b")]),
        ("always", "confirm", [call("delegate", agent="helper", task="Make them.")]),
        ("batch", "confirm", [BATCH]),
        ("edits", "confirm", WRITES),
        ("edits", "plan", [call("propose_plan", plan="Write both."), *WRITES]),
    ],
)
async def test_one_answer_covers_the_later_actions_too(web, make, home, workspace, choice, mode, outputs):
    run = await make(*outputs, "Done.", mode=mode, agents={"helper": HELPER})
    log, form = home / "runs" / run / "events.jsonl", await form_of(web, run, choice)
    response = await web.post(f"/runs/{run}/input", json=form)
    assert response.status_code == 200, response.text
    wait_for(lambda: not is_live(log))
    assert logged(log, "run.stopped")[-1]["status"] == "done"
    assert sorted(path.name for path in workspace.iterdir()) == ["a", "b"]

    before = log.read_bytes()
    assert (await web.post(f"/runs/{run}/input", json=form | {"key": "another-tab"})).status_code == 409
    assert log.read_bytes() == before
