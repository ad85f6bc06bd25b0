"""Rows on no input, on one long log, on many runs, and on a run of many steps."""

import shutil

import pexpect

from tests.program import call, scripted, sh

STEPS_A_RUN = 10


def write_long(home, events):
    import inspector

    inspector.write_log(home, events)


def write_runs(home, runs):
    """Copies of one run. All but the oldest are of another folder, which is the worst case for `last`."""
    import runtime

    outputs = [sh(f"seq {step} 99 | tee lines") for step in range(STEPS_A_RUN)]
    for folder in "work", "other":
        (home / folder).mkdir()
        settings = scripted(*outputs, "Done.", agent={"mode": "yolo"}, environment={"cwd": str(home / folder)})
        run = runtime.Agent(settings).run("Count.").id
    for number in range(runs - 2):
        shutil.copytree(home / "runs" / run, home / "runs" / f"run{number}")


def nothing(bench, _):
    bench.work.mkdir()
    for line in "--help", "schema", "config show", "config set agent.step_limit 5", "config unset agent.step_limit":
        bench.run(line)
    bench.run("demo")
    bench.python("await agent.arun('Go.')")
    (bench.work / "runtime.toml").write_text("agent.step_limit = 5")
    bench.run("trust")


def long_log(bench, events):
    bench.make(write_long, events)
    step = events // 20
    for line in "list", "show last", "show long --json", "show long --state", "show long --request", "replay long":
        bench.run(line)
    bench.run("replay long -c 'policy.deny=[\"pytest *\"]'", code=1)
    for suffix in "run.jsonl", "html", "md", "atif.json", "otlp.json", "traj.json", "zip":
        bench.run(f"export long -o ../out.{suffix}")
    bench.run(f"export long -o ../out.patch --step {step}", name="export long -o ../out.patch --step HALF")
    for line in "import ../out.traj.json", "import ../out.zip", "list --search absent", "diff long", "diff long long":
        bench.run(line)
    bench.run(f"fork long --step {step}", name="fork long --step HALF")
    bench.python("(await runtime.load('long')).at().request()")
    bench.python("async with agent.fork('long', step=5): pass")
    bench.python("async with agent.resume('long', paused=True): pass")
    bench.python("await agent.replay('long')")
    bench.pages(
        "/runs/long", f"/runs/long?step={step}", f"/runs/long?step={step}&pane=diff", "/runs/long?pane=request",
        "/runs/long?pane=files&path=lines&blame=1", "/runs/long/request.json", "/runs/long/compare?with=long",
        ("/runs/long/preview", {"step": step}), ("/runs/long/fork", {"key": "benchmark", "step": step}),
    )  # fmt: skip
    bench.typing("inspect long", "pytest -q", ("q", pexpect.EOF))
    with open(bench.home / "runs/long/events.jsonl", "rb") as log:
        used = [""] * sum(b'"model.responded"' in line for line in log)
    bench.script(
        "resume long, recall",
        *used,
        call("recall", query="test_77.py"),
        "Done.",
        "Done.",
        line="resume long Go",
        needed=True,
    )
    bench.run("resume long --detach --paused", needed=True)
    bench.run("attach long", name="attach long, with no terminal")
    bench.typing("attach long", "run long", ("/cost\r", "Tokens out"), ("/detach\r", pexpect.EOF))
    bench.run("attach long --stop", needed=True)
    bench.typing(
        "resume long", "resumed",
        ("/help\r", "The mode is"), ("/cost\r", "Tokens out"), ("/context\r", "takes one out"),
        ("/output 3\r", "passed"), ("/drop 3\r", "no longer sees"), ("/tools\r", "GRANTS"),
        ("/tool disable glob\r", "is disabled"), ("/model\r", "To change it"), ("/mcp\r", "MCP"),
        ("/status\r", "Workspace"), ("/jobs\r", "No job"), ("/export ../slash.md\r", "Wrote"),
        ("/diff\r/jobs\r", "No job", "/diff"), ("/plan\r", "Now in plan"),
        ("/mode edits\r", "Now in edits"), ("/c\r", "Now in confirm"), ("/y\r", "Now in yolo"),
        ("/compact\r", "was compacted"), ("/continue\r/cost\r", "Tokens out", "/continue"), ("/u\r", "Now in human"),
        ("!expr 400 + 56\r", "456"), ("/m\r", "Enter is a new line"), (".\r/quit\r", pexpect.EOF, "/quit"),
    )  # fmt: skip
    bench.run(f"rewind long --step {step} -y --force", name="rewind long --step HALF")
    bench.run("rm long --force")


def many_runs(bench, runs):
    bench.make(write_runs, runs)
    bench.run("list --all", name="list --all, the first time", needed=True)
    for line in "list", "list --all --json", "show last", "resume last", "rm run7":
        bench.run(line)
    for line in "list --all --search absent", "list --all --search tee", "rm --older-than 30":
        bench.run(line)
    bench.pages("/", "/?search=absent", "/runs/run8", "/runs/run8/compare", "/runs/run8/compare?with=run9")
    bench.typing(
        "start", "What should be done?",
        ("/resume\r", "Count."), ("\x15/new\r", "/help for commands"), ("/resume last\r", "resumed"),
        ("/quit\r", pexpect.EOF),
    )  # fmt: skip
    bench.run("rm --all")


def many_steps(bench, steps):
    bench.work.mkdir()
    limits = {"agent": {"step_limit": 0}}
    reads = [sh(f"echo {step}") for step in range(steps)]
    bench.script("bash", *reads, **limits)
    hooks = {event: [{"hooks": [{"command": "cat > /dev/null"}]}] for event in ("PreToolUse", "PostToolUse")}
    bench.script("bash, between two hooks", *reads, hooks=hooks, **limits)
    plans = [[{"step": f"Part {step + part}", "status": "pending"} for part in range(30)] for step in range(steps)]
    bench.script("update_plan", *(call("update_plan", steps=plan) for plan in plans), **limits)
    bench.script("start --mode plan", *reads, line="start Go --mode plan", **limits)
    writes = [sh(f"echo {step} >> lines") for step in range(steps)]
    bench.script("bash, writing", *writes, needed=True, **limits)
    for line in "blame last lines", "export last -o ../out.zip", "rerun last", "import ../out.zip":
        bench.run(line)
    bench.program("Agent.bare, a policy that reads case.past", "long_run", steps, needed=True)
    bench.program("agent.replay", "replay_recorded")
    bench.program("agent.replay, live", "replay_live")
