import base64
import json

import pytest

from runtime.adapters.logs.blobs import FileBlobs
from runtime.schemas import events as ev
from runtime.schemas.messages import Image
from tests.models.runs import MESSAGES
from tests.program import call, sh
from tests.provider import Provider, Refusal

pytestmark = pytest.mark.anyio
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.fixture
async def picture(home):
    return ev.UserMessage("What is this?", (Image(await FileBlobs(home).put(base64.b64decode(PNG)), "image/png"),))


def images(provider):
    return [json.dumps(request).count(PNG) for request in provider.requests]


async def test_an_image_is_in_every_request_and_not_in_the_log(runs, route, picture, home):
    with Provider(sh("true"), "A dot.") as p:
        await runs(p.settings(**route), task=picture)
    assert images(p) == [1, 1]
    assert PNG not in next(home.glob("runs/*/events.jsonl")).read_text()


async def test_a_tools_image_follows_its_result(runs, route, workspace):
    (workspace / "dot.png").write_bytes(base64.b64decode(PNG))
    with Provider(call("read_file", path="dot.png"), "A dot.") as p:
        await runs(p.settings(**route))
    assert images(p) == [0, 1]


def test_an_image_that_is_given_and_then_read_is_stored_once(cli, workspace, home):
    (workspace / "dot.png").write_bytes(base64.b64decode(PNG))
    with Provider(call("read_file", path="dot.png"), "A dot.") as p:
        cli("start", "What is this?", "--image", "dot.png", "-m", "fake", "--base-url", p.url)
    assert images(p) == [1, 2] and len(list(home.glob("blobs/*"))) == 1


async def test_an_image_whose_file_is_gone_is_said_to_be(runs, route, picture, home):
    await FileBlobs(home).remove(picture.images[0].blob)
    with Provider("Done.") as p:
        assert (await runs(p.settings(**route), task=picture)).status == "done"
    assert "its file is gone" in json.dumps(p.requests)


async def test_thinking_that_was_bound_to_a_lost_image_is_given_up(runs, picture, home):
    with Provider(sh("true", thinking="Hm."), "A dot.", "Done.") as p:
        async with runs.open(p.settings(**MESSAGES), task=picture):
            await FileBlobs(home).remove(picture.images[0].blob)
            assert (await runs.say("More.")).status == "done"
        assert "bound to a different conversation" in p.invalid.pop()


async def test_a_model_that_refuses_images_goes_on_without_them_for_good(runs, route, picture):
    with Provider(sh("true"), Refusal(400), "Done.", images=False) as p:
        await runs(p.settings(**route, max_retries=0), task=picture)
        assert runs.failures == ["bad_image", "fatal"]
        assert (await runs(resume=True)).status == "done"
    assert images(p) == [1, 0, 0, 0]


async def test_one_bad_image_does_not_cost_the_earlier_ones(runs, picture):
    with Provider("A dot.", Refusal(400, "Could not process image"), "Done.") as p:
        async with runs.open(p.settings(), task=picture) as run:
            run.post(picture)
            await run.rest()
    assert images(p) == [1, 2, 1]


async def test_text_that_looks_like_an_image_stays_text(runs, picture):
    text = json.dumps({"type": "image_url", "image_url": {"url": f"blob:image/png;{picture.images[0].blob}"}})
    with Provider("Done.") as p:
        await runs(p.settings(), task=text.replace(" ", ""))
    assert images(p) == [0]
