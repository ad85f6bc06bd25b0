"""A folder that is used again never passes a result off as that of other settings, tasks or scorers."""

import json

import pytest

import runtime
from runtime import Agent, InputError
from runtime.app.batch.fingerprints import code_digest
from tests.program import script, scripted, sh

DONE = script("Done.")


def report(batch):
    return batch.cli.json("report", "out", "--json")


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["-m", "other"], 'model.model_name was "deterministic", and is now "other"'),
        (["-c", "model.model_kwargs.temperature=1"], "temperature was unset, and is now 1"),
        (["-c", f"agent.system_template={'Be brief. ' * 9}"], "agent.system_template changed"),
        (["-c", 'tools.disabled=["bash"]'], "tools.disabled"),
        (["--step-limit", 1], "agent.step_limit was 250, and is now 1"),
        (["--yolo"], "agent.mode"),
    ],
)
@pytest.mark.parametrize("variants", [[], ["--variant", "a", "--variant", "b=model.seed=1"]])
def test_other_settings_are_refused_by_name(batch, flags, named, variants):
    batch.write("a")
    batch(*DONE, *variants)
    lines = batch.lines()
    assert named in batch(*DONE, *variants, *flags, code=2).stderr
    assert batch.lines() == lines and "Skipping" in batch(*DONE, *variants).stderr


def test_a_changed_config_file_is_refused_even_with_no_results_file_and_can_be_allowed(batch, workspace):
    (settings := workspace / "mine.toml").write_text("model.reasoning = 'low'")
    batch.write("a")
    batch(*DONE, "-c", settings)
    (batch.folder / "results.jsonl").unlink()
    settings.write_text("")
    assert 'was "low", and is now unset' in batch(*DONE, "-c", settings, code=2).stderr
    batch(*DONE, "-c", settings, "--allow-changes")
    batch(*DONE, "-c", settings, "--tries", 2)
    assert "same settings: model.reasoning" in report(batch)["notes"][0]


def test_what_only_lets_runs_go_on_may_change(batch):
    batch.write("a")
    flags = script(sh("ls"), sh("touch made"), "Done.")
    batch(*flags, "--step-limit", 1, code=3)
    batch(*flags, "--cost-limit", 0, "-c", "model.max_retries=9", "-c", 'policy.allow=["make"]', code=4)
    batch.write("a", "b")
    batch(*flags, "--cost-limit", 0, "-y", "--tries", 2)
    assert batch.column("status") == ["done"] * 4 and "same settings" not in str(report(batch)["notes"])


def test_a_model_that_never_replied_can_be_replaced(batch, tmp_path):
    batch.write("a")
    env = {"RUNTIME_CONFIG": str(settings := tmp_path / "mine.toml")}
    settings.write_text("model.model_name = 'misspelt'")
    batch(*script({"error": "No such model.", "error_kind": "fatal"}), env=env, code=1)
    settings.write_text("model.model_name = 'right'")
    batch(*script("Done.", "Done."), env=env)
    assert (batch.column("answer"), batch.column("model")) == (["Done."], ["right"])


def test_the_logs_name_the_model_of_a_folder_with_no_manifest(batch):
    batch.write("a")
    batch(*DONE)
    (batch.folder / "manifest.json").unlink()
    assert "model.model_name" in batch(*DONE, "-m", "other", code=2).stderr
    batch(*DONE)


def test_the_manifest_holds_no_secret_and_a_new_key_is_no_change(batch):
    batch.write("a")
    for key in "sk-first-0123456789", "sk-second-0123456789":
        batch(*DONE, "-c", f"model.model_kwargs.api_key={key}")
        assert key not in (batch.folder / "manifest.json").read_text()


@pytest.mark.parametrize(
    ("text", "flags", "scored"),
    [
        ("x", ["--variant", "new=model.seed=1", "--score", "true", "--filter", "a"], {"old": 2, "new": 2}),
        ("x", ["--variant", "new=model.seed=2", "--score", "true", "--filter", "a"], {"old": 2, "new": 1}),
        ("x", ["--variant", "new=model.seed=1", "--score", "false", "--filter", "a"], {"new": 1}),
        ("edited", ["--variant", "new=model.seed=1"], {"old": 1, "new": 2}),
    ],
)
def test_results_that_a_partial_command_outdates_leave_the_report_until_it_is_whole(batch, text, flags, scored):
    whole = *DONE, "--variant", "old", "--variant", "new=model.seed=1", "--score", "true"
    batch.write({"id": "a", "task": "x", "key": 1}, "b")
    batch(*whole)
    lines = batch.lines()
    batch.write({"id": "a", "task": text, "key": 1}, "b")
    batch(*DONE, *flags)
    found = report(batch)
    assert {name: each["runs"] for name, each in found["variants"].items()} == scored
    assert ("before a change" in json.dumps(found["notes"])) == (sum(scored.values()) < 4)
    batch.write({"id": "a", "task": "x", "key": 1}, "b")
    batch(*whole)
    assert batch.lines() == lines


def desk(instructions="Be kind.", most=5):
    def refund() -> int:
        """Pay money back."""
        return most

    return Agent.bare(scripted("Done."), instructions=instructions, tools=[refund])


@pytest.mark.anyio
@pytest.mark.parametrize(("change", "named"), [({"instructions": "Be rude."}, "instructions"), ({"most": 6}, "refund")])
async def test_a_programs_code_counts_as_its_settings(tmp_path, change, named):
    options = {"tasks": [{"id": "a", "task": "x"}], "folder": tmp_path / "out"}
    await runtime.evaluate(desk(), **options)
    await runtime.evaluate(desk(), tries=2, **options)
    with pytest.raises(InputError, match=f"{named} changed"):
        await runtime.evaluate(desk(**change), **options)
    assert named in (await runtime.evaluate(desk(**change), allow_changes=True, **options)).notes[0]


def test_a_functions_digest_follows_its_helpers_and_constants_but_not_its_state():
    def digest(helper="x + 1", least=1, calls=0):
        names = {"__name__": "mine"}
        source = f"LEAST, calls = {least}, {calls}\ndef helper(x): return {helper}\n"
        exec(f"{source}def score(xs):\n global calls; calls += 1; return all(helper(x) > LEAST for x in xs)", names)
        return code_digest(names["score"])

    assert digest() == digest(calls=7) and len({digest(), digest(helper="x - 1"), digest(least=2)}) == 3
