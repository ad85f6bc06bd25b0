import re
import subprocess
import sys

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime import tool
from runtime.adapters.environments.local import Local
from runtime.adapters.tools.commands import LIVE_BYTES
from runtime.adapters.tools.output import HeadTailBuffer
from runtime.adapters.tools.toolbox import gather
from runtime.schemas import events as ev
from runtime.schemas.config import Config, EnvironmentConfig, ToolsConfig
from tests.program import alive, call, script, sh, wait_for
from tests.waiting import until

pytestmark = pytest.mark.anyio


async def test_the_output_is_raw_and_the_code_is_apart(bench):
    (outcome,) = await bench(sh("printf 'out\\r\\n'; printf 'érr' >&2; exit 3"))
    assert (outcome.output, outcome.code, outcome.error, outcome.spill) == ("out\r\nérr", 3, "", "")
    assert "".join(bench.live) == outcome.output


async def test_an_environments_error_with_no_message_is_named_by_its_type(bench, monkeypatch):
    async def run(*_):
        raise ConnectionResetError

    monkeypatch.setattr(Local, "run", run)
    (outcome,) = await bench(sh("true"))
    assert outcome.error == "The command could not be run: ConnectionResetError"


async def test_output_is_on_the_screen_while_the_command_runs_and_survives_an_interrupt(bench):
    async with bench.agent(sh("echo one; sleep 0.01; echo two; sleep 600")).start("Go.") as run:
        run.listen(bench.on_event)
        await until(lambda: "".join(bench.live) == "one\ntwo\n")
        run.interrupt()
        await run.rest()
    assert [(outcome.output, outcome.ended) for outcome in bench.outcomes] == [("one\ntwo\n", "interrupted")]


async def test_the_timeout_holds_under_a_flood_and_the_screen_is_spared(bench):
    (outcome,) = await bench(call("bash", command="yes", timeout=0.5))
    assert outcome.ended == "timeout" and "0.5 s" in outcome.error
    assert len(outcome.output) < 30_200
    (started,), (finished,) = bench.logged(ev.ActionStarted), bench.logged(ev.ActionFinished)
    assert len(bench.live) <= (finished.time - started.time) * 10 + 3
    assert max(map(len, bench.live)) < LIVE_BYTES + 100


async def test_cut_output_can_be_paged_to_its_last_byte(bench):
    small = {"tools": {"output_limit": 1000}}
    whole = "".join(f"{number} é世\n" for number in range(1, 401))
    (cut,) = await bench(sh("for n in $(seq 400); do echo $n é世; done"), **small)
    head, name, offset = re.match(r'(.*)\n\[\.\.\. .*id="(.*)", offset=(\d+)', cut.output, re.DOTALL).groups()
    assert cut.output.endswith("400 é世\n") and "\ufffd" not in cut.output
    while offset:
        (page,) = await bench.resume(call("read_output", id=name, offset=int(offset)), **small)
        text, offset = re.fullmatch(r"(.*?)(?:\n\[Bytes .*offset=(\d+)\.\])?", page.output, re.DOTALL).groups()
        head += text
    assert head == whole


async def test_the_spill_is_capped_too_and_keeps_both_ends(bench):
    (outcome,) = await bench(sh("seq 100000"), tools={"output_limit": 200, "spill_limit": 5000})
    spill = await bench.run.archive.blobs.get(outcome.spill)
    assert 5000 < len(spill) < 5100 and spill.startswith(b"1\n2\n") and spill.endswith(b"99999\n100000\n")


@pytest.mark.parametrize("tools", [{"spill_limit": 0}, {"only": ["bash"]}])
async def test_the_marker_points_at_nothing_that_the_model_cannot_reach(bench, tools):
    (outcome,) = await bench(sh("seq 1000"), tools={"output_limit": 200, **tools})
    assert "\n[... 3693 bytes left out ...]\n" in outcome.output


async def test_bytes_that_are_not_text_do_no_harm(bench, workspace):
    (workspace / "noise").write_bytes(bytes(range(256)) * 40)
    gbk, noise, names = await bench(sh(r"printf 'a\326\320b'"), sh("cat noise"), sh("seq 10000 11000 | tr '\\n' '\\0'"))
    assert gbk.output == "a\ufffd\ufffdb"
    assert "(binary data)" in noise.output and len(noise.output) < 600
    assert await bench.run.archive.blobs.get(noise.spill) == (workspace / "noise").read_bytes()
    assert names.output.count("\0") == 1001


async def test_a_command_that_cannot_start_is_an_error_for_the_model(bench):
    (nul,) = await bench(sh("echo \0"), call("bash", command="true", timeout=-1))
    assert "could not be run" in nul.error and "minimum of `timeout`" in bench.told


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_500_mb_of_output_take_under_150_mb(workspace):
    program = """
import re, runtime
model = {"model_class": "deterministic", "outputs": [{"command": "yes | head -c 500000000"}, "Done."]}
run = runtime.Agent({"model": model, "agent": {"mode": "yolo"}}).run("Go.")
assert "499970000 bytes left out" in run.history.messages[2].text
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    assert int(subprocess.check_output([sys.executable, "-c", program], cwd=workspace)) < 150_000


@given(st.lists(st.text(max_size=30)), st.integers(2, 40), st.integers(0, 40))
def test_a_cut_keeps_true_ends_and_counts_what_it_left_out(chunks, limit, more):
    ends, whole = HeadTailBuffer(limit + more), "".join(chunks).encode()
    for chunk in chunks:
        ends.add(chunk.encode())
    cut = ends.cut(limit)
    cut.decode()
    if len(whole) <= limit:
        assert cut == whole
    else:
        head, gap, tail = re.fullmatch(rb"(.*)\n\[\.\.\. (\d+) bytes left out \.\.\.\]\n(.*)", cut, re.DOTALL).groups()
        assert whole.startswith(head) and whole.endswith(tail)
        assert limit - 7 <= len(head + tail) == len(whole) - int(gap) <= limit


class Leavable:
    can_leave = True
    open = close = run = read = write = resolve = print


def test_bash_has_only_the_arguments_that_can_work():
    def arguments(**tables):
        return list(gather(Config(**tables))["bash"].spec.parameters["properties"])

    assert arguments(environment=EnvironmentConfig("tests.tools.test_bash:Leavable"))[-1] == "outside"
    assert arguments() == ["command", "timeout", "background"]
    assert arguments(tools=ToolsConfig(only=("bash",))) == ["command", "timeout"]


# Jobs


def background(command, **more):
    return call("bash", command=command, background=True, **more)


UP = sh("until [ -s pid ]; do sleep 0.01; done")


async def test_a_job_is_started_read_and_stopped(bench, workspace):
    server = background("echo ready; sleep 600 & echo $! > pid; wait")
    started, _, first, second, stopped = await bench(
        server, UP, call("job", id=1), call("job", id=1, action="wait", timeout=0.01), call("job", id=1, action="stop")
    )
    assert (started.output, started.job) == ("Started job 1.", True)
    assert first.output == "Job 1 is still running. New output:\nready\n"
    assert second.output == "Job 1 is still running. No new output."
    assert stopped.output.startswith("Job 1 was stopped.")
    assert not alive(int((workspace / "pid").read_text()))


async def test_the_output_of_a_job_that_is_waited_for_is_shown_once(bench, workspace):
    @tool(kind="read")
    def release():
        (workspace / "go").touch()

    job = background("until [ -e go ]; do sleep 0.01; done; echo $((6 * 7))x; exit 2")
    both = {"calls": call("job", id=1, action="wait")["calls"] + call("release")["calls"]}
    _, waited, _ = await bench(job, both, own=[release])
    assert waited.output == "Job 1 exited with code 2. New output:\n42x\n"
    assert [event.code for event in bench.logged(ev.JobExited)] == [2]
    assert bench.told.count("42x") == 1


async def test_a_job_outlives_the_turn_and_its_exit_reaches_the_model_unasked(bench, workspace):
    job = background("until [ -e go ]; do sleep 0.01; done; echo $((6 * 7))x")
    async with bench.agent(job, "Started.", "Seen.").start("Go.") as bench.run:
        assert (await bench.run.rest()).jobs == (1,)
        (workspace / "go").touch()
        await until(lambda: not bench.run.state.jobs)
        bench.run.send("And?")
        await bench.run.rest()
    assert "Job 1 exited with code 0." in bench.told and "42x" in bench.told


async def test_leaving_stops_jobs_and_logs_it(bench, workspace):
    await bench(background("echo $$ > pid; sleep 600"), UP)
    assert [event.text[:18] for event in bench.logged(ev.JobExited)] == ["Job 1 was stopped."]
    assert not alive(int((workspace / "pid").read_text()))


async def test_cancelling_the_program_stops_its_jobs(bench, workspace):
    with anyio.CancelScope() as scope:
        async with bench.agent(background("echo $$ > pid; sleep 600"), UP, "Done.").start("Go.") as run:
            await run.rest()
            scope.cancel()
            await anyio.sleep_forever()
    assert scope.cancelled_caught and not alive(int((workspace / "pid").read_text()))


def test_a_job_dies_with_a_killed_runtime_and_the_resumed_run_is_told(cli, workspace):
    replies = background("echo $$ > pid; sleep 600"), UP, sh("touch up; sleep 600"), call("job", id=1), "Done."
    process = cli.spawn("start", "Go.", "-y", *script(*replies))
    wait_for((workspace / "up").exists)
    process.kill()
    process.wait()
    wait_for(lambda: not alive(int((workspace / "pid").read_text())))
    cli("resume")
    assert [event["text"][:13] for event in cli.events("job.exited")] == ["Job 1 is gone"]
    assert "There is no job 1" in cli.events("action.finished")[-1]["outcome"]["error"]


async def test_a_job_obeys_its_timeout_and_one_that_floods_is_stopped(bench):
    waits = call("job", id=1, action="wait"), call("job", id=2, action="wait")
    *_, slow, flood = await bench(background("sleep 600", timeout=0.01), background("yes"), *waits)
    assert "timed out" in slow.output
    assert flood.output.startswith("Job 2 was stopped: it wrote over") and len(flood.output) < 30_400


async def test_only_so_many_jobs_run_at_once(bench):
    outcomes = await bench({"calls": background("sleep 600")["calls"] * 17})
    assert [outcome.job for outcome in outcomes] == [True] * 16 + [False]
    assert len(bench.logged(ev.JobExited)) == 16
