import enum
import io
import json
import sys
import threading
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

import anyio
import msgspec
import pytest
from PIL import Image as Pillow

from runtime import Context, InputError, tool
from runtime.adapters.tools.tool import as_tool
from runtime.adapters.tools.toolbox import gather
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.config import Config, ToolsConfig
from runtime.schemas.messages import Delta, Image
from tests.program import call
from tests.waiting import until

pytestmark = pytest.mark.anyio


class Seat(enum.Enum):
    AISLE = "aisle"


@dataclass
class Person:
    title: str
    seat: Seat | None = None


@tool(kind="read")
def book(
    who: list[Person],
    day: date,
    cabin: Literal["first", "second"] = "second",
    bags: Annotated[int, msgspec.Meta(ge=0)] | None = None,
):
    """Book a trip.

    Args:
        who: Everyone who
            travels.
        bags (int): In all.
    """
    return {"seat": who[0].seat, "year": day.year, "cabin": cabin, "bags": bags, "file": Path("ticket")}


def test_the_schema_comes_from_the_signature_and_the_docstring():
    spec = gather(Config(), [book])["book"].spec
    assert (spec.description, spec.kind, spec.external) == ("Book a trip.", "read", True)
    properties = spec.parameters["properties"]
    assert spec.parameters["required"] == ["who", "day"] and spec.parameters["additionalProperties"] is False
    assert properties["who"]["description"] == "Everyone who travels."
    assert properties["who"]["items"]["properties"] == {
        "title": {"type": "string"}, "seat": {"type": "string", "enum": ["aisle"]},
    }  # fmt: skip
    assert properties["cabin"] == {"type": "string", "enum": ["first", "second"], "default": "second"}
    assert properties["bags"] == {"type": "integer", "minimum": 0, "description": "In all."}


def test_built_in_schemas_are_in_the_portable_subset():
    for spec in (found.spec for found in gather(Config()).values()):
        assert set(spec.parameters) == {"type", "properties", "required", "additionalProperties"}
        assert spec.description and not spec.external
        for argument in spec.parameters["properties"].values():
            assert argument["type"] in ("string", "integer", "number", "boolean", "array")
            assert set(argument) <= {"type", "description", "default", "enum", "minimum", "items"}


async def test_arguments_are_checked_and_converted_and_the_result_is_json(bench):
    who = [{"title": "Dr", "seat": "aisle"}]
    good, bad = await bench(
        call("book", who=who, day="2030-01-02", cabin=None), call("book", who=who, day="soon"),
        tools={"custom": ["tests.tools.test_own_tools:book"]},
    )  # fmt: skip
    assert json.loads(good.output) == {"seat": "aisle", "year": 2030, "cabin": "second", "bags": None, "file": "ticket"}
    assert bad.error.startswith("Bad arguments") and "$.day" in bad.error


async def test_any_function_or_method_is_a_tool_and_may_take_the_context(bench, workspace):
    class Notes:
        @tool("write", paths=["path"])
        async def note(self, path: str, context: Context):
            await context.environment.write(await context.resolve(path), b"noted")

    def plain(context: Context, words: list[str] = ["hi"]):  # noqa: B006
        context.emit(Delta("output", "working"))
        return words[0]

    assert as_tool(plain).spec.kind == as_tool(tool(plain)).spec.kind == "execute"
    noted, said = await bench(call("note", path="n"), call("plain"), own=[Notes().note, plain])
    assert (noted, said.output, (workspace / "n").read_text()) == (Outcome(), "hi", "noted")
    assert Delta("output", "working", 2) in bench.deltas


async def test_nothing_that_a_tool_does_ends_the_run(bench):
    async def in_a_group():
        async with anyio.create_task_group():
            raise KeyError("inner")

    def misbehave(how: str):
        match how:
            case "exit":
                sys.exit(3)
            case "shout":
                raise ValueError("A" * 100_000)
            case "group":
                return in_a_group()
        return {"types": Outcome(output=5), "surrogate": "a\ud800b", "long": ["x" * 100_000], "job": Outcome(job=True)}[
            how
        ]

    ways = "exit", "shout", "group", "types", "surrogate", "long", "job"
    left, loud, group, types, odd, long, _ = await bench(*(call("misbehave", how=how) for how in ways), own=[misbehave])
    assert left.error == "SystemExit: 3" and group.error == "KeyError: 'inner'" and "$.output" in types.error
    assert len(loud.error) < 4100 and len(long.output) < 30_200 and long.spill and odd.output == "a?b"


async def test_a_tools_images_are_checked_too(bench):
    async def draw(context: Context):
        Pillow.new("RGB", (4, 4)).save(sound := io.BytesIO(), "PNG")
        blobs = [await context.archive.blobs.put(content) for content in (sound.getvalue(), b"junk")]
        return Outcome("Here.", images=tuple(Image(blob, "image/tiff") for blob in [*blobs, "missing"]))

    (outcome,) = await bench(call("draw"), own=[draw])
    assert [image.media_type for image in outcome.images] == ["image/png"] and outcome.error.count("left out") == 2


async def test_an_interrupt_does_not_wait_for_a_blocked_function(bench):
    entered, release = threading.Event(), threading.Event()

    def block():
        entered.set()
        release.wait()

    async with bench.agent(call("block"), own=[block]).start("Go.") as run:
        run.listen(bench.on_event)
        await until(entered.is_set)
        run.interrupt()
        await run.rest()
    release.set()
    assert [outcome.ended for outcome in bench.outcomes] == ["interrupted"]


async def test_reads_overlap_all_else_waits_its_turn_and_results_keep_call_order(bench):
    second_ran, seen = anyio.Event(), []

    @tool("read")
    async def look(which: str):
        if which == "first":
            await second_ran.wait()
        second_ran.set()
        seen.append(which)
        return which

    async def act():
        await anyio.sleep(0.02)
        seen.append("act")
        return "act"

    steps = call("look", which="first"), call("look", which="second"), call("act"), call("look", which="last")
    await bench({"calls": [step["calls"][0] for step in steps]}, own=[look, act])
    assert seen == ["second", "first", "act", "last"] and bench.told.split()[1:] == ["first", "second", "act", "last"]


class Tree(msgspec.Struct):
    branches: "list[Tree]"


def untyped(x): ...
def starred(*names: str): ...
def opaque(lock: threading.Thread): ...
def unresolved(x: "Nowhere"): ...  # noqa: F821
def recursive(tree: Tree): ...
def größe(): ...
def bash(): ...
@tool(kind="reads")
def misspelt(): ...
@tool("read", paths=["file"])
def pathless(): ...


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (untyped, "`x` needs a type"), (starred, "by name"), (opaque, "cannot carry a Thread"), (unresolved, "Nowhere"),
        (recursive, "contains itself"), (größe, "ASCII"), (lambda: 1, "a name"), (bash, "two tools named bash"),
        (misspelt, "read, write or execute"), (pathless, "'file'"), ("text", "must be a function"),
    ],
)  # fmt: skip
async def test_a_function_that_cannot_be_a_tool_is_refused_before_the_run_exists(bench, home, function, why):
    with pytest.raises(InputError, match=why):
        await bench(own=[function])
    assert not list(home.glob("runs/*"))


def test_settings_may_name_only_tools_that_exist():
    assert "book" in gather(Config(tools=ToolsConfig(only=("book", "git__log", "delegate", "skill"))), [book])
    with pytest.raises(InputError, match=r"tools\.disabled names 'bsh'.*bash"):
        gather(Config(tools=ToolsConfig(disabled=("bsh",))))


# ask_user


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (lambda run: run.answer(True, "Blue."), "Go.\nBlue."),
        (lambda run: run.reject("Ask Kim."), "said no: Ask Kim."),
        (lambda run: run.send("Green."), "that is their answer.\nGreen."),
    ],
)
async def test_a_question_waits_for_its_answer(bench, reply, told):
    async with bench.agent(call("ask_user", question="Colour?"), "Done.").start("Go.", attended=True) as bench.run:
        assert (await bench.run.rest()).question.text == "Colour?"
        reply(bench.run)
        assert (await bench.run.rest()).status == "done"
    assert bench.told.endswith(told)


async def test_a_question_parks_the_run_when_nobody_is_there(bench):
    bench.run = await bench.agent(call("ask_user", question="Colour?")).arun("Go.")
    assert (bench.run.state.status, bench.run.state.reason) == ("waiting", "Colour?")
    await bench.resume()
    assert [event.status for event in bench.logged(ev.RunStopped)] == ["done"] and bench.told.endswith("Go on.")
