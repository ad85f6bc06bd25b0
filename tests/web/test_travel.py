"""Forks and rewinds, as the page's forms ask for them."""

import pytest
from bs4 import BeautifulSoup

from tests.program import sh

pytestmark = pytest.mark.anyio


async def previewed(web, run, **order):
    """Returns the fields that the dialog would send as it stands, and each file's position."""
    form = BeautifulSoup((await web.post(f"/runs/{run}/preview", json=order)).json()["dialog"], "html.parser")
    fields = {each["name"]: each["value"] for each in form.select("input[type=hidden]")}
    boxes = {box.parent.code.get_text(): box["value"] for box in form.select("[name=chosen]")}
    return fields | {"chosen": [box["value"] for box in form.select("[checked]")]}, boxes


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.fixture
async def run(make):
    return await make(sh("echo 1 > a"), sh("echo 2 > a; echo 2 > b; echo 2 > c"), "Done.")


async def test_a_preview_changes_nothing_and_a_rewind_only_what_is_ticked(web, run, workspace, home):
    (workspace / "c").write_text("mine\n")
    log, before = (home / "runs" / run / "events.jsonl").read_bytes(), contents(workspace)
    fields, boxes = await previewed(web, run, step=1)
    assert (home / "runs" / run / "events.jsonl").read_bytes() == log
    assert fields["chosen"] == [boxes["a"], boxes["b"]]

    assert (await web.post(f"/runs/{run}/rewind", json=fields | {"chosen": [boxes["a"]]})).is_success
    assert contents(workspace) == {"a": "1\n", "b": "2\n", "c": "mine\n"}
    assert (await web.post(f"/runs/{run}/rewind", json=fields)).status_code == 409
    assert (await web.post(f"/runs/{run}/rewind", json=(await previewed(web, run))[0])).is_success
    assert contents(workspace) == before


async def test_a_file_that_may_be_the_users_goes_back_only_if_it_is_ticked(web, run, workspace):
    for name in "bc":
        (workspace / name).write_text("mine\n")
    fields, boxes = await previewed(web, run, step=1)
    assert (await web.post(f"/runs/{run}/rewind", json=fields | {"chosen": [boxes["b"]]})).is_success
    assert contents(workspace) == {"a": "2\n", "c": "mine\n"}


async def test_a_rewind_without_its_preview_or_after_an_edit_is_refused(web, run, workspace):
    fields, _ = await previewed(web, run, step=1)
    (workspace / "b").write_text("mine\n")
    before = contents(workspace)
    for order in fields, {"step": 1, "chosen": [0, 1, 2]}:
        response = await web.post(f"/runs/{run}/rewind", json=order)
        assert (response.status_code, "nothing was rewound" in response.text) == (409, True)
    assert contents(workspace) == before


async def test_with_no_snapshots_the_conversation_alone_is_offered(web, make, workspace):
    run = await make(sh("echo 1 > a"), "Done.", snapshots={"enabled": False})
    refused, _ = await previewed(web, run, step=0)
    assert "seen" not in refused
    fields, _ = await previewed(web, run, **refused)
    assert (await web.post(f"/runs/{run}/rewind", json=fields)).is_success
    assert contents(workspace) == {"a": "1\n"}


async def test_a_fork_that_is_sent_twice_is_made_once(web, run, tmp_path, home):
    order = {"key": "k", "step": 1, "into": str(tmp_path / "copy")}
    assert (await web.post(f"/runs/{run}/fork", json=order | {"into": "relative"})).status_code == 400
    first, second = [(await web.post(f"/runs/{run}/fork", json=order)).json() for _ in range(2)]
    assert first == second
    assert len(list(home.glob("runs/*"))) == 2
    assert contents(tmp_path / "copy") == {"a": "1\n"}
