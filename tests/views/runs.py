"""Real runs for the views to show."""

import pkgutil

import runtime
from runtime.app.archive import Archive
from runtime.app.export import FORMATS
from runtime.app.travel.moments import after_step
from runtime.app.travel.rewind import rewinding
from runtime.schemas import events as ev
from tests.program import call, scripted, sh

TASK = "The median of an even count is wrong. Fix stats.py and check it."
STATS = "def median(values):\n    ordered = sorted(values)\n    return ordered[len(ordered) // 2]\n"
FIX = "    middle = len(ordered) // 2\n    return (ordered[middle] + ordered[~middle]) / 2\n"


def agent(workspace, *outputs, mode="yolo", **tables):
    tables["agent"] = {"mode": mode, "confirm_exit": False, **tables.get("agent", {})}
    tables["environment"] = {"cwd": str(workspace), **tables.get("environment", {})}
    return runtime.Agent(scripted(*outputs, **tables))


async def record(workspace, *outputs, task="Go.", **settings):
    run = await agent(workspace, *outputs, **settings).arun(task)
    return await runtime.load(run.id)


async def exported(recording, format):
    export = pkgutil.resolve_name(FORMATS[format])
    return (await export(recording, Archive())).decode()


async def eventful(workspace):
    """Nine steps in two turns: a failure, a retry, a rejection, a denial, approvals, a subagent and a rewind."""
    (workspace / "stats.py").write_text(STATS)
    steps = [
        sh("cat stats.py; ls tests", text="First a look at the code.", thinking="The tests may show the cause."),
        {"error": "The provider is overloaded.", "retry_after": 0.01},
        {"calls": [{"name": "bash", "arguments": '{"command": "ec'}], "finish_reason": "length"},
        call("read_file", path="stats.py"),
        {"text": "It takes the upper middle value, where it should average the two."}
        | call("edit_file", path="stats.py", old=STATS.split("\n", 2)[2], new=FIX),
        sh("rm -rf build", text="The build folder is stale."),
        call("delegate", agent="reviewer", task="Review the change to stats.py."),
        "Fixed: `median` now averages the two middle values.",
        sh("echo 'Fix the median' > CHANGES"),
        "CHANGES has the note.",
        "The agent fixed the median in stats.py.",
    ]
    outputs = [
        ({"text": step} if isinstance(step, str) else step)
        | {"cost": 0.01, "usage": {"input": 300, "cache_read": 900 * at, "output": 50}}
        for at, step in enumerate(steps)
    ]
    reviewer = {"description": "Reviews.", "model": {"outputs": [sh("cat stats.py"), {"text": "Sound.", "cost": 0.02}]}}
    settings = {"policy": {"deny": ["rm *"]}, "agents": {"reviewer": reviewer}, "model": {"model_name": "openai/gpt-x"}}
    async with agent(workspace, *outputs, mode="confirm", **settings).start(TASK, attended=True) as run:
        for then in ev.UserMessage("Note it in CHANGES."), ev.CompactionRequested(), None:
            while (await run.rest()).question:
                run.approve()
            if then:
                run.post(then)
    async with rewinding(Archive(), run.id) as rewind:
        await rewind.apply(await rewind.plan(after_step(rewind.events, 7)))
    return await runtime.load(run.id)
