import anyio
import pytest

from runtime.app.archive import Archive
from runtime.core.fold import fold
from runtime.schemas import events as ev
from tests.program import call, script, sh

pytestmark = pytest.mark.anyio


def plan(*statuses):
    return call("update_plan", steps=[{"step": f"part {n}", "status": status} for n, status in enumerate(statuses, 1)])


async def test_the_checklist_is_the_last_good_one_and_outlives_compactions_and_a_resume(bench):
    work = [sh(f"seq {n}000 {n}900") for n in range(1, 9)]
    settings = {"model": {"context_window": 8000}, "context": {"summarize": False}}
    await bench(plan("pending", "pending"), plan("completed", "in_progress"), plan("soon"), *work, **settings)
    assert len(bench.logged(ev.ContextCompacted)) > 1
    assert bench.told.count("with update_plan.]\n[x] part 1\n[>] part 2") == 1
    await bench.resume(**settings)
    assert [each.status for each in bench.run.history.checklist] == ["completed", "in_progress"]
    await bench.resume(plan(), **settings)
    assert bench.run.history.checklist == ()


async def test_other_agents_shapes_are_taken(bench):
    await bench(
        call("update_plan", explanation="why", plan=[{"step": "a\nb", "status": "pending"}]),
        call("update_plan", todos=[{"content": "c", "status": "pending", "activeForm": "Doing c"}]),
    )
    assert [outcome.checklist[0].step for outcome in bench.outcomes] == ["a b", "c"]


def test_plain_output_shows_the_checklist_and_a_patchs_diff(cli):
    patch = call("apply_patch", patch="*** Begin Patch\n*** Add File: a\n+one\n*** End Patch")
    done = cli("start", "Go.", "-y", *script(plan("completed", "in_progress", "pending"), patch, "Done."))
    for text in done.stdout + done.stderr, cli("show", "last").stdout:
        assert "update_plan\n  [x] part 1\n  [>] part 2\n  [ ] part 3\n" in text
        assert "apply_patch a\n  --- /dev/null\n  +++ b/a\n  @@ -0,0 +1 @@\n  +one\n" in text


def test_a_rewind_takes_back_the_checklist_and_a_patch(cli, workspace):
    (workspace / "a").write_text("mine\n")
    patch = call("apply_patch", patch="*** Begin Patch\n*** Update File: a\n*** Move to: b\n+more\n*** End Patch")
    cli("start", "Go.", "-y", *script(plan("pending"), patch, plan("completed"), "Done."))
    cli("rewind", "last", "--step", "1", "--yes")
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {"a": "mine\n"}
    events = anyio.run(Archive().store.read, cli.logs()[-1].parent.name)
    assert [each.status for each in fold(events).history.checklist] == ["pending"]
