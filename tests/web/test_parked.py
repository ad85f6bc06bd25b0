"""A run with no process takes the same answers as a live one."""

import pytest
from bs4 import BeautifulSoup

import runtime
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


@pytest.mark.parametrize("delegated", [False, True])
async def test_a_choice_of_the_models_is_a_button(web, make, home, delegated):
    ask = call("ask_user", question="Which?", choices=["red", "<b>blue</b>"])
    helper = {"description": "Helps.", "tools": ["ask_user"], "model": {"outputs": [ask, "Asked."]}}
    run = await make(
        call("delegate", agent="helper", task="Ask.") if delegated else ask, "Done.", agents={"helper": helper}
    )
    card = BeautifulSoup((await web.get(f"/runs/{run}")).text, "html.parser").select_one(".asking")
    buttons = {button.text: button["value"] for button in card.select("button[name=pick]")}
    form = {"do": "answer", "key": "k" * 8, "question": card.select_one("[name=question]")["value"]}
    assert (await web.post(f"/runs/{run}/input", json=form | {"pick": "3"})).status_code == 400
    response = await web.post(f"/runs/{run}/input", json=form | {"pick": buttons["<b>blue</b>"]})
    assert response.status_code == 200, response.text
    wait_for(lambda: not is_live(log := home / "runs" / run / "events.jsonl") and logged(log, "action.finished"))
    logs = home.glob("runs/*/events.jsonl")
    assert "<b>blue</b>" in [event["outcome"]["output"] for log in logs for event in logged(log, "action.finished")]


async def test_a_parked_edit_is_shown_as_a_diff_with_secrets_masked(web, make, workspace):
    secret = "q8Zr4Lw9Xk2Vb7Nm3Tp6Yh1D"
    (workspace / "deep").mkdir()
    (workspace / "deep/.env").write_text(f"SERVICE_TOKEN={secret}\n")
    (workspace / "a").write_text(f"{secret}\none\ntwo\n")
    run = await make(call("edit_file", path="a", old="one", new="uno"), mode="confirm")
    page = (await web.get(f"/runs/{run}")).text
    diff = BeautifulSoup(page, "html.parser").select_one(".asking .diff").text
    assert " [masked:SERVICE_TOKEN]\n-one\n+uno\n two\n" in diff and secret not in page


async def test_a_subagents_page_leads_to_its_parent_and_not_to_a_fork_of_that(web, make):
    run = await make(call("delegate", agent="helper", task="Make them."), "Done.", agents={"helper": HELPER})
    child = next(each.id for each in await runtime.runs() if each.role == "subagent")
    await web.post(f"/runs/{run}/fork", json={"key": "k", "step": 2})
    link = BeautifulSoup((await web.get(f"/runs/{child}")).text, "html.parser").select_one("#parent")["href"]
    assert (await web.get(web.base_url.join(link))).headers["location"].endswith(f"/runs/{run}")
    assert len(await runtime.runs()) == 3 and (await web.get(f"/runs/{run}/parent")).status_code == 404


async def test_a_checklist_is_shown_as_a_list(web, make):
    steps = [{"step": "Read <it>", "status": "completed"}, {"step": "Fix it", "status": "in_progress"}]
    run = await make(call("update_plan", steps=steps), "Done.")
    card = BeautifulSoup((await web.get(f"/runs/{run}")).text, "html.parser").select_one(".act")
    assert [each.text.strip() for each in card.select("pre")] == ["update_plan", "[x] Read <it>\n[>] Fix it"]
