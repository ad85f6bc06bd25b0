"""Whatever a server lists or returns, every request stays one that providers accept."""

import base64
import io
import json

import jsonschema
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from runtime.adapters.mcp.listing import Parameters, Unusable
from runtime.adapters.mcp.names import prefix, tool_name
from runtime.schemas.messages import Delta
from tests.mcp_servers.stage import act, entry, results, served
from tests.models.runs import ROUTES, Runs
from tests.program import call
from tests.provider import Provider, rules

pytestmark = pytest.mark.anyio

TEXT = {"type": "string"}
BOMB = {f"d{n}": {"properties": {name: {"$ref": f"#/$defs/d{n + 1}"} for name in "ab"}} for n in range(40)}
ODD = [
    entry("act", description=" "),
    entry("a.b", {"type": "object", "properties": {"ids[]": {"type": "array"}}, "required": ["ids[]"]}),
    entry("a_b", {"oneOf": [{"properties": {"x": TEXT}, "required": ["x"]}, {"properties": {"y": True}}]}),
    entry("a/b", {"$ref": "#/$defs/T", "$defs": {"T": {"properties": {"next": {"$ref": "#/$defs/T"}}}}}),
    entry("読む", {"type": "object", "properties": None, "required": True}, description="cut \ud83d"),
    entry("long" * 40, description="wordy " * 10_000),
    {"name": "bare"},
    entry("act"),
    entry("scalar", TEXT),
    entry("bomb", {"$ref": "#/$defs/d0", "$defs": BOMB}),
    {"description": "No name."},
]


def picture(colour="red"):
    Image.new("RGB", (8, 8), colour).save(saved := io.BytesIO(), "PNG")
    return {"type": "image", "mimeType": "image/png", "data": base64.b64encode(saved.getvalue()).decode()}


def text(value):
    return {"type": "text", "text": value}


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
async def test_odd_tools_hundreds_of_tools_and_odd_results_suit_every_provider(stage, workspace, route):
    servers = stage.puppet(tools=ODD, page=3) | stage.puppet("My Server!", tools=[entry(f"t{n}") for n in range(300)])
    alias = Parameters(ODD[1]["inputSchema"]).schema["required"][0]
    script = [
        call(tool_name("s", "a.b"), **{alias: [1]}),
        act(result={"content": [picture(), picture() | {"data": "AAAA"}]}),
        act(result={"content": [], "isError": True}),
        act(result={"content": [text(" ")]}),
        act("half an emoji"),
    ]
    runs = Runs(workspace)
    with Provider(*script, "Done.") as provider:
        assert (await runs(provider.settings(**route), {"mcp": servers})).status == "done"
    assert all(request["tools"] == provider.requests[0]["tools"] for request in provider.requests)
    assert len(provider.requests[0]["tools"]) == 128
    assert sum(name.startswith("s__") for name in served(runs.run)) == 7
    assert results(runs.run)[0] == '["a.b", {"ids[]": [1]}]'
    assert results(runs.run)[-1] == "cut ?"
    assert picture()["data"] in json.dumps(provider.requests[-1])
    unusable, crowded = (notice for notice in runs.run.notices if "MCP" in notice)
    assert "4 tools that cannot be used: act (another has its name); scalar (" in unusable
    assert "of the 300 tools of the MCP server My Server!" in crowded


async def test_bulky_tools_leave_room_for_the_conversation_and_for_other_servers(stage):
    bulky = stage.puppet("big", tools=[entry(f"t{n}", description="x" * 3000) for n in range(50)])
    small = stage.puppet(tools=[entry(f"t{n}") for n in range(30)])
    run = await stage.run(bulky | small, model={"context_window": 16_000})
    assert run.state.status == "done"
    assert [sum(name.startswith(server) for name in served(run)) for server in ("s__", "big__")] == [30, 6]


async def test_settings_pick_among_many_tools_and_no_change_goes_past_the_limit(stage):
    many = [entry(f"t{n}") for n in range(300)]
    run = await stage.run(stage.puppet(tools=many, settings={"tools": ["t29*", "typo"]}))
    assert served(run) == ["s__t29", *(f"s__t{n}" for n in range(290, 300))]
    assert run.notices == ["mcp.s.tools names 'typo', which matches no usable tool of that server."]
    async with stage.agent(stage.puppet(tools=many), tools={"only": ["s__t299"]}).start() as run:
        await run.rest()
        assert (served(run), run.notices) == (["s__t299"], [])
        await run.configure({"tools": {"only": []}})
        assert len((await run.rest()).setup.offered) == 128


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ({"content": [text("a"), text("b")]}, "a\nb"),
        ({"content": [text("No.")], "isError": True}, "No.\n[The tool reported an error.]"),
        ({"content": [], "structuredContent": {"n": 1}}, '{"n":1}'),
        ({"content": [text('{"n": 1, "m": 2}')], "structuredContent": {"n": 1, "m": 2}}, '{"n": 1, "m": 2}'),
        ({"content": [text("a"), text("b")], "structuredContent": {"result": ["a", "b"]}}, "a\nb"),
        ({"content": [text("Found.")], "structuredContent": {"ids": [7]}}, 'Found.\n{"ids":[7]}'),
        ({"content": [{"type": "resource", "resource": {"uri": "a://b", "text": "c"}}]}, "[Resource a://b]\nc"),
        ({"content": [{"type": "resource_link", "uri": "a://b", "name": "B"}]}, "[Link to B: a://b]"),
        ({"content": [{"type": "audio", "data": "", "mimeType": "audio/wav"}]}, "[Content of type audio is left out.]"),
        ({"content": [picture() | {"data": "A"}]}, "[An image is left out: it is not base64.]"),
    ],
)
async def test_each_kind_of_result_is_shown_once(stage, result, shown):
    assert results(await stage.run(stage.puppet(), act(result=result))) == [shown]


async def test_a_png_with_a_damaged_optional_chunk_is_shown_without_it(stage):
    whole = base64.b64decode(picture()["data"])
    damaged = base64.b64encode(whole[:33] + b"\0\0\0\1iCCPx\0\0\0\0" + whole[33:]).decode()
    run = await stage.run(stage.puppet(), act(result={"content": [picture() | {"data": damaged}]}))
    (image,) = (image for message in run.history.messages for image in message.images)
    assert await run.archive.blobs.get(image.blob) == whole


async def test_images_are_bounded(stage):
    run = await stage.run(stage.puppet(), act(result={"content": [picture((n, 0, 0)) for n in range(9)]}))
    assert sum(len(message.images) for message in run.history.messages) == 8
    assert results(run)[0].endswith("[Image 8]\n[An image is left out: only the first 8 are shown.]")


async def test_a_huge_result_is_capped_like_any_output(stage, home):
    run = await stage.run(stage.puppet(), act("big", size=20_000_000))
    (shown,) = results(run)
    assert shown.startswith("start x") and shown.endswith("x end") and "read_output(" in shown
    assert (home / "runs" / run.id / "events.jsonl").stat().st_size < 100_000


async def test_progress_reaches_the_screen(stage):
    heard = []
    async with stage.agent(stage.puppet(), act("progress")).start("Go.") as run:
        run.listen(lambda news, _: heard.append(news))
        await run.rest()
    assert [news.text for news in heard if isinstance(news, Delta) and news.kind == "output"] == ["1/2\n"]


names = st.text(max_size=80) | st.text("a_.", max_size=5)


@given(st.sets(st.tuples(names, names), max_size=20))
def test_names_are_portable_and_never_shared(pairs):
    made = {tool_name(*pair): pair for pair in pairs}
    assert len(made) == len(pairs)
    for name, (server, _) in made.items():
        rules.name(name, 64, "tool name")
        assert {other for other, _ in pairs if name.startswith(prefix(other))} == {server}


KEYWORDS = """type properties required items prefixItems anyOf oneOf allOf $ref $defs enum const default description
additionalProperties minimum exclusiveMinimum maxLength pattern ids[] a"""
anything = st.recursive(
    st.sampled_from([None, True, False, -1, 2**70, 1.5, float("nan"), "object", "array", "int", "#", "#/$defs/a", "("]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS.split()), inner, max_size=5),
)


@given(anything, anything)
def test_any_schema_becomes_a_valid_and_portable_one_or_is_refused(root, inner):
    for given_ in root, {"properties": {"x": inner}, "$defs": {"a": root}}:
        try:
            schema = Parameters(given_).schema
        except Unusable:
            continue
        jsonschema.Draft202012Validator.check_schema(schema)
        rules.tools([("t", schema)])
        assert msgspec.json.decode(msgspec.json.encode(schema)) == schema
        assert '"$ref":' not in json.dumps(schema) and '"ids[]":' not in json.dumps(schema)


def test_a_schema_keeps_its_meaning():
    point = {"type": "object", "properties": {"$x": {"type": "number", "minimum": 0}}, "required": ["$x"]}
    parameters = Parameters({
        "allOf": [{"properties": {"at": {"$ref": "#/definitions/Point"}}, "required": ["at"]}],
        "anyOf": [
            {"properties": {"op": {"const": "get"}}, "required": ["op"]},
            {"properties": {"op": {"const": "put"}, "to": TEXT | {"format": "uri"}}, "required": ["op", "to"]},
        ],
        "definitions": {"Point": point},
    })  # fmt: skip
    (x,) = parameters.schema["properties"]["at"]["required"]
    takes = jsonschema.Draft202012Validator(parameters.schema).is_valid
    assert takes({"at": {x: 1}, "op": "get"}) and takes({"at": {x: 1}, "op": "put", "to": "a"})
    assert not any(map(takes, [{"op": "get"}, {"at": {x: 1}}, {"at": {x: -1}, "op": "get"}, {"at": {x: 1}, "op": ""}]))
    assert parameters.schema["properties"]["to"] == TEXT | {"description": "(format: uri)"}
    assert parameters.restored({"at": {x: 1}, "op": "get", "to": None}) == {"at": {"$x": 1}, "op": "get"}
