"""`RunClient`, `Update` and `Services`, as a front end or a program uses them."""

import pytest
from msgspec.structs import replace

import runtime
from runtime import Agent, Services, StaleAnswer
from runtime import events as ev
from runtime import updates as up
from runtime.schemas.actions import Facts
from tests.program import call, script, scripted, sh

pytestmark = pytest.mark.anyio
KEY = "sk-test-0123456789abcdef0123456789"


def agent(workspace, *outputs, services=None, **tables):
    return Agent(scripted(*outputs, environment={"cwd": str(workspace)}, **tables), services=services)


async def question(client, after=0):
    return await anext(update async for update in client.updates(after) if isinstance(update, up.Question))


def helper(*outputs):
    return {"helper": {"description": "Helps.", "model": {"outputs": list(outputs)}}}


async def test_a_question_arrives_with_its_subject_preview_and_choices(workspace):
    (workspace / "a.txt").write_text("old\n")
    async with agent(workspace, call("write_file", path="a.txt", content="new\n")).start("Go.", attended=True) as run:
        asked = await question(run.client)
        assert asked.seq == run.state.question.seq and asked.subject.arguments["content"] == "new\n"
        assert asked.preview.before == "old\n" and asked.preview.diff.endswith("-old\n+new\n")
        kinds = [choice.kind for choice in asked.choices if choice.kind != "auto"]  # that one needs a sandbox
        assert kinds == ["allow", "always", "project", "edits", "reject"]


async def test_a_likely_secret_is_not_previewed(workspace):
    (workspace / ".env").write_text("A=b\n")
    async with agent(workspace, call("write_file", path=".env", content="")).start("Go.", attended=True) as run:
        assert (await question(run.client)).preview is None


async def test_an_answer_counts_only_for_the_question_that_it_names(workspace):
    async with agent(workspace, sh("touch a"), sh("touch b"), "Done.").start("Go.", attended=True) as run:
        first = await question(run.client)
        await run.client.answer(first, first.choice("allow"))
        second = await question(run.client, first.seq)
        with pytest.raises(StaleAnswer):
            await run.client.answer(first, first.choice("allow"))
        with pytest.raises(runtime.InputError, match="does not offer"):
            await run.client.answer(second, replace(second.choice("always"), grants=("rm *",)))
        await run.rest()
    assert [path.name for path in workspace.iterdir()] == ["a"] and not run.state.grants


async def test_a_reader_that_joins_at_any_event_gets_what_one_that_stayed_got_from_there(workspace):
    async def logged(updates):
        return [(type(each), each.seq) async for each in updates if not isinstance(each, up.Output | up.Chunk)]

    async with agent(workspace, sh("echo one"), sh("false"), "Done.", agent={"mode": "yolo"}).start("Go.") as run:
        live = run.client.updates()
        await run.rest()
    whole = await logged(live)
    assert [seq for kind, seq in whole if kind is up.Logged] == list(range(1, run.state.seq + 1))
    for after in range(run.state.seq + 1):
        assert await logged(run.client.updates(after)) == [each for each in whole if each[1] > after]


@pytest.mark.parametrize("depth", [1, 2])
async def test_always_keeps_the_rule_of_a_subagents_action(workspace, depth):
    work = [sh("touch a"), sh("touch a"), "Touched."]
    agents = helper(*work)
    if depth == 2:
        agents = {"inner": helper(*work)["helper"]} | helper(call("delegate", agent="inner", task="Touch."), "Passed.")
    parent = agent(
        workspace, call("delegate", agent="helper", task="Touch."), sh("touch a"), "Done.",
        agents=agents, delegation={"max_depth": depth}, agent={"confirm_exit": False},
    )  # fmt: skip
    async with parent.start("Go.", attended=True) as run:
        assert (await question(run.client)).subject.arguments == {"command": "touch a"}
        await run.rest()
        run.approve(always=True)
        await run.rest()
    assert run.state.grants == ("touch a",) and run.result == "Done."


def test_show_does_not_print_a_summary_as_a_reply(cli):
    flags = script(sh("echo one"), sh("echo two"), "First answer.", "THE SUMMARY", "Second answer.")
    cli("start", "--lines", "-y", *flags, input="Go.\n/compact\nMore.\n")
    assert any(event.get("summarize") for event in cli.events("model.requested"))
    shown = cli("show").stdout
    assert "THE SUMMARY" not in shown and "compacted" in shown and "Second answer." in shown


class MemoryStore:
    """A program's own log store, which knows nothing of secrets."""

    repaired = ""

    def __init__(self):
        self.logs = {}

    async def create(self, run, events):
        self.logs[run] = list(events)

    async def open(self, run):
        self.append = self.logs[run].append
        return self, list(self.logs[run])

    async def read(self, run, upto=None):
        return self.logs[run][:upto]

    async def has(self, run):
        return run in self.logs

    async def runs(self):
        return list(self.logs)

    def tail(self, run):
        raise NotImplementedError

    async def sync(self):
        pass

    async def close(self):
        pass


async def test_a_programs_own_store_holds_the_run_and_is_never_given_a_secret(workspace, home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    store = MemoryStore()
    own = agent(workspace, sh("touch a"), "Done.", services=Services(store=store))
    parked = await own.arun(f"Use {KEY} \ud800.")
    async with own.resume(parked.id, f"Again {KEY}.") as run:
        await run.rest()
    assert run.result == "Done." and not (home / "runs").exists()
    texts = [event.text for event in (await runtime.load(run.id, store=store)).events if type(event) is ev.UserMessage]
    assert texts == ["Use [masked:OPENAI_API_KEY] ?.", "Again [masked:OPENAI_API_KEY]."]


async def test_middleware_wraps_the_model_in_order_and_a_fact_providers_findings_are_logged(workspace):
    order = []

    def named(name):
        class Wrapper:
            def __init__(self, inner):
                self.inner = inner

            async def complete(self, *arguments):
                order.append(name)
                return await self.inner.complete(*arguments)

        return Wrapper

    async def facts(action, setup, environment):
        return Facts(flags=(action.tool,))

    services = Services(middleware=(named("inner"), named("outer")), facts=facts)
    run = await agent(workspace, sh("touch a"), services=services).arun("Go.")
    assert order == ["outer", "inner"] and run.state.actions[0].facts.flags == ("bash",)
