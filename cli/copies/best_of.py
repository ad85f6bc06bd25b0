"""Runs `--best-of`: opens the best of N, shows it, and lands the winner or the attempt that the user picks."""

from collections.abc import Sequence
from pathlib import Path

import anyio
from msgspec.structs import replace

from runtime.adapters import copies
from runtime.adapters.logs.files import FileStore
from runtime.adapters.tasks import first
from runtime.app.agent import Agent
from runtime.app.archive import Archive, new_id
from runtime.app.config.layers import Layer, Tree, merged
from runtime.app.config.load import explicit, load, reload
from runtime.app.copies import best_of_state
from runtime.app.copies.attempts import Attempt
from runtime.app.copies.best_of import BestOfRunner
from runtime.app.copies.best_of_state import BestOfState
from runtime.app.copies.confinement import is_sandboxed
from runtime.app.copies.continuation import continued
from runtime.app.environments import ON_THIS_MACHINE
from runtime.app.setups import NoModel, require_model
from runtime.cli.batch.host import variants_of
from runtime.cli.batch.progress import BatchProgress
from runtime.cli.confirm import can_ask
from runtime.cli.copies import comparison, merging
from runtime.cli.hints import EXIT_CODES
from runtime.cli.onboarding import firstrun
from runtime.cli.options import BatchOptions, BestOf, SessionOptions
from runtime.cli.signals import GRACE_SECONDS, stop_signals
from runtime.cli.text import out_answer, out_json, say
from runtime.cli.waiting import waiting
from runtime.core.fold import fold, state_of
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.config import Config
from runtime.view.wording import listed

UNCONFINED = (
    "The attempts run with no sandbox. Each has its own copy, but a command can reach the original by its full path."
)
PASSED_BEFORE = "The check passes before any work, so passing it does not show that the task is done."


async def start(task: ev.UserMessage | None, flags: BestOf, layers: list[Layer], options: SessionOptions) -> int:
    """Starts a run whose task goes to several attempts, and returns the exit code."""
    archive, run, variants = Archive(), new_id(), _variants(flags, options)
    if task is None:
        raise InputError('--best-of needs the task at the start: runtime start --best-of 3 "fix the failing test"')
    try:
        require_model(load(layers).config)
    except NoModel:
        own = next((each["model"] for each in variants.values() if "model" in each), None)
        found = (Layer("--best-of", {"model": own}), "") if own else firstrun.from_key()
        if found is None:
            raise
        layers = [*layers, found[0]]
        if found[1]:
            say(found[1])
    best_of_state.save(archive, _planned(run, load(layers).config, flags, variants, layers, None))
    try:
        async with Agent(*layers).start(task, id=run):
            pass  # it is closed before its first request
    except BaseException:
        if not await archive.store.has(run):
            best_of_state.close(archive, run)
        raise
    return await _run_to_end(archive, run, layers, options)


async def resume(
    name: str, message: ev.UserMessage | None, flags: BestOf, layers: list[Layer], options: SessionOptions
) -> int:
    """Carries a run on as several attempts, or resumes those that it has, and returns the exit code."""
    archive = Archive()
    recording = await archive.read(name)
    folded, unfinished = fold(recording.events), None if recording.outside else best_of_state.read(archive, name)
    state = folded.state
    if unfinished:
        _require_plain(options)
        if message or flags.models or flags.variant or flags.best_of not in (None, unfinished.size):
            raise InputError(
                f"Run {name} has an unfinished best of {unfinished.size}. `runtime resume {name}` goes on with it, and"
                f" `runtime fork {name}` gives a run without it."
            )
        if reload(state.config, layers).config.environment != state.config.environment:
            raise InputError(f"The attempts of run {name} have begun, so their workspace and environment stay.")
        planned = unfinished
    elif recording.outside or state.foreign:
        raise InputError(f"{name} is untrusted. Take it over first: runtime resume {name} --paused")
    elif not (message or (state.status != "done" and (folded.history.awaits_reply or state.actions or state.finish))):
        raise InputError(f'Run {name} has nothing left to do. Say what to attempt: runtime resume {name} "MESSAGE"')
    else:
        config = reload(state.config, layers, state.setup.sources).config
        planned = _planned(name, config, flags, _variants(flags, options), layers, message)
    with best_of_state.locked(archive, name):
        async with Agent(*layers).resume(name, paused=True) as run:  # it checks the flags, and logs them
            await run.rest()
        best_of_state.save(archive, planned)
    return await _run_to_end(archive, name, layers, options)


def _require_plain(options: SessionOptions) -> None:
    if options.detach:
        raise InputError("A best of N is several runs, so it cannot be attached to. Run it under nohup, or in tmux.")
    if options.lines or options.output:
        raise InputError("A best of N goes with neither --lines nor --output.")


def _variants(flags: BestOf, options: SessionOptions) -> dict[str, Tree]:
    """Checks the flags, and returns the settings that the attempts take in turn."""
    _require_plain(options)
    if not flags.best_of:
        raise InputError("--models and --variant go with --best-of N.")
    if flags.variant and flags.models is not None:
        raise InputError("Give --models or --variant, not both. A variant can set a model: NAME=model.model_name=MODEL")
    variants = {name: merged(explicit(own)) for name, own in variants_of(flags.variant or ()).items() if name}
    if flags.models is not None:
        if not all(names := [name.strip() for name in flags.models.split(",")]):
            raise InputError("--models takes names with commas between them.")
        variants = {name: {"model": {"model_name": name}} for name in names}
    if len(variants) > flags.best_of:
        raise InputError(f"{flags.best_of} attempts cannot try all of {listed(list(variants), 5)}. Raise --best-of.")
    return variants


def _planned(
    run: str,
    config: Config,
    flags: BestOf,
    variants: dict[str, Tree],
    layers: Sequence[Layer],
    message: ev.UserMessage | None,
) -> BestOfState:
    """Returns the best of N that the flags ask for, or raises `InputError` before anything is made."""
    for name, values in variants.items():
        own = reload(config, [Layer(f"--variant {name}", values)]).config
        if (own.environment, own.agent.mode, own.agent.check) != (
            config.environment,
            config.agent.mode,
            config.agent.check,
        ):
            raise InputError(f"--variant {name} changes the environment, the mode or the check, which attempts share.")
    unconfined = merged(layers).get("environment", {}).get("environment_class") == "local"
    return BestOfState(run, flags.best_of or 1, is_sandboxed(config, unconfined), message, variants)


async def _run_to_end(archive: Archive, run: str, layers: Sequence[Layer], options: SessionOptions) -> int:
    """Takes a saved best of N from wherever it stands to its end."""
    with best_of_state.locked(archive, run) as (batch, results):
        if (best_of := best_of_state.read(archive, run)) is None:
            raise InputError(f"The attempts of run {run} have just ended in another process.")
        runner = BestOfRunner(Agent(*layers), best_of, batch, results)
        if not options.quiet:
            say(f"Best of {best_of.size} for run {run}.")
        if not await _run_attempts(runner, options):
            say(f"The attempts are stopped. To carry on: runtime resume {run}")
            return EXIT_CODES["interrupted"]
        outcomes, check = await runner.outcomes(), runner.state.config.agent.check
        winner = next((each for each in outcomes if each.run == runner.best_of.winner), None)
        say(await comparison.table(archive, outcomes, runner.best_of, bool(check)))
        if runner.best_of.passed_before:
            say(PASSED_BEFORE)
        report: dict[str, object] = {"run": run, "attempts": list(map(comparison.as_json, outcomes)), "winner": None}
        if runner.scheduler.totals.reached() and not (winner or any(each.finished for each in outcomes)):
            say(f"Nothing has landed. To carry on: runtime resume {run} --cost-limit MORE")
            if options.json:
                out_json(report)
            return EXIT_CODES["limit"]
        async with waiting("Removing the copies"):
            await runner.clear(outcomes)
        choices = [each for each in outcomes if each.finished]
        if choices and not check and can_ask() and not options.json:
            winner = await comparison.pick(archive, outcomes)
            if winner:
                best_of_state.save(archive, replace(runner.best_of, winner=winner.run))
        if winner:
            code = await _land(archive, winner, report, options)
            copies.note_landing(FileStore(archive.home).path(run), str(report["continued"]))
        else:
            say(comparison.nothing_landed(choices or outcomes, bool(choices)))
            code = EXIT_CODES["waiting" if choices else "failed"]
        best_of_state.close(archive, run)
    if options.json:
        out_json(report)
    return code


async def _run_attempts(runner: BestOfRunner, options: SessionOptions) -> bool:
    """Prepares and runs the attempts under a live table, and returns False if a signal stopped them first."""
    interrupted, running = False, False
    with anyio.open_signal_receiver(*stop_signals()) as signals, anyio.CancelScope() as everything:

        async def stop_on_signal() -> None:
            nonlocal interrupted
            async for _ in signals:
                if interrupted or not running:
                    grace = GRACE_SECONDS if running else 0
                    everything.deadline = min(everything.deadline, anyio.current_time() + grace)
                interrupted = True
                if running:
                    runner.scheduler.stop()

        async def work() -> None:
            nonlocal running
            async with waiting("Copying the workspace"):
                await runner.prepare()
            if not runner.best_of.sandboxed and runner.state.config.environment.environment_class in ON_THIS_MACHINE:
                say(UNCONFINED)
            shown = BatchOptions(Path(), Path(), verbose=options.verbose, quiet=options.quiet)
            progress, running = BatchProgress(runner.scheduler, shown), True
            await first(lambda: runner.run(progress), progress.show)

        await first(work, stop_on_signal)
    return not interrupted


async def _land(archive: Archive, winner: Attempt, report: dict[str, object], options: SessionOptions) -> int:
    """Merges an attempt, carries its conversation into the workspace, and returns the exit code."""
    recording = await archive.read(winner.run)
    plan = await merging.merge(archive, recording, winner.copy)
    assert plan, "nobody was asked"
    run, merges = await continued(archive, recording, winner.copy), plan.record.merges
    conflicts = merges[-1].conflicts if merges else {}  # those of a merge before a kill, too
    if winner.changed_tests:
        say(f"The winner changed tests or the check's own files, so look at these: {listed(winner.changed_tests, 8)}.")
    if names := listed(winner.copy.installed, 8):
        say(f"The winner changed installed packages, in {names}. That does not land, and the check may depend on it.")
    if names := listed([path for path in winner.ignored if path not in winner.copy.installed], 8):
        say(f"The winner wrote ignored files, in {names}. They do not land, and the check may depend on them.")
    if conflicts:
        say(f"To have the run resolve the conflicts: runtime merge {winner.run} --resolve")
    say(f"To go on with its conversation: runtime resume {run}")
    answer = state_of(recording.events).answer or ""
    report |= {"winner": winner.run, "continued": run, "answer": answer, **merging.report(plan)}
    if answer and not options.json:
        out_answer(answer)
    return 1 if conflicts or plan.left else 0
