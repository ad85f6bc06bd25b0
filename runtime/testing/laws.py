"""Laws that any confirm or exit policy should obey. Each is a hypothesis test that takes the policy.

@pytest.mark.parametrize("law", CONFIRM_LAWS)
def test_my_policy(law):
    law(my_policy)
"""

from collections.abc import Sequence
from typing import get_args

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from runtime.core import patch
from runtime.core.policies import Case, ConfirmPolicy, ExitPolicy, Progress, Ruling
from runtime.core.state import Finish
from runtime.schemas.actions import Action, Facts, Verdict
from runtime.schemas.config import AgentConfig, Mode, Setup
from runtime.testing import strategies
from runtime.testing.promises import require
from runtime.testing.simulator import plain_facts, setup_of

STRICTNESS = "allow", "ask", "deny"


def case_of(action: Action, setup: Setup) -> Case:
    """Return an action as a confirm policy is given it, in a workspace with no links."""
    return Case(action, plain_facts(action, setup), setup)


def cases(setup: Setup | None = None, commands: Sequence[str] = strategies.COMMANDS) -> st.SearchStrategy[Case]:
    """Draw actions to judge: under this setup, or under the defaults in every mode."""
    base = setup or setup_of()
    setups = [setup] if setup else [patch.patched(base, {"config": {"agent": {"mode": m}}}) for m in get_args(Mode)]
    return st.builds(case_of, strategies.actions(base.offered, commands), st.sampled_from(setups))


def progresses() -> st.SearchStrategy[Progress]:
    """Draw what an exit policy is given, with small limits and totals."""
    small = st.integers(0, 6)
    config = st.builds(
        AgentConfig, step_limit=small, cost_limit=small.map(float), wall_time_limit_seconds=small.map(float),
        max_consecutive_format_errors=small, confirm_exit=st.booleans(),
    )  # fmt: skip
    finish = st.none() | st.just(Finish("Done."))
    return st.builds(Progress, config, small, small.map(float), small.map(float), small, finish)


def _no_looser(new: Verdict, old: Verdict) -> bool:
    return STRICTNESS.index(new.decision) >= STRICTNESS.index(old.decision)


def every_action_gets_the_same_named_verdict_twice(policy: ConfirmPolicy, setup: Setup | None = None) -> None:
    """Check that the policy is deterministic and names its rule."""

    @given(cases(setup))
    def law(case: Case) -> None:
        verdict = policy(case)
        require(isinstance(verdict, Verdict) and verdict.decision in STRICTNESS, "It returns a Verdict.")
        require(verdict.rule, "A verdict names its rule.")
        require(policy(case) == verdict, "The same case gets the same verdict, or no run can be replayed.")

    law()


def appending_a_command_never_loosens(policy: ConfirmPolicy, setup: Setup | None = None) -> None:
    """Check that a shell line is judged at least as strictly as each of its parts."""

    @given(cases(setup), strategies.shell_lines(), st.sampled_from((" && ", "; ", " | ", "\n")))
    def law(case: Case, other: str, joint: str) -> None:
        first = case.action.arguments.get("command", "ls")
        lines = first, other, first + joint + other
        *parts, whole = (policy(case_of(Action("bash", {"command": line}), case.setup)) for line in lines)
        require(all(_no_looser(whole, part) for part in parts), f"A line is as strict as each part: {lines[2]!r}")

    law()


def a_deny_rule_never_loosens(policy: ConfirmPolicy, setup: Setup | None = None) -> None:
    """Check that adding a deny rule loosens no verdict."""

    @given(cases(setup), st.sampled_from(strategies.COMMANDS), st.booleans())
    def law(case: Case, command: str, wide: bool) -> None:
        rules = [*case.setup.config.policy.deny, f"{command.split()[0]} *" if wide else command]
        stricter = replace(case, setup=patch.patched(case.setup, {"config": {"policy": {"deny": rules}}}))
        require(_no_looser(policy(stricter), policy(case)), "Adding a deny rule loosens nothing.")

    law()


def missing_facts_never_loosen(policy: ConfirmPolicy, setup: Setup | None = None) -> None:
    """Check that the policy allows nothing more when it has no facts."""

    @given(cases(setup))
    def law(case: Case) -> None:
        unknown, known = policy(replace(case, facts=Facts())), policy(case)
        require(unknown.decision != "allow" or known.decision == "allow", "Knowing less allows no more.")

    law()


def always_ends_the_asking(policy: ConfirmPolicy, setup: Setup | None = None) -> None:
    """Check that the grants that a verdict offers allow the same action."""

    @given(cases(setup))
    def law(case: Case) -> None:
        if grants := policy(case).grants:
            require(policy(replace(case, grants=grants)).decision == "allow", 'After "always", the same is allowed.')

    law()


def all_progress_gets_the_same_ruling_twice(policy: ExitPolicy) -> None:
    """Check that the policy is deterministic and gives its reasons."""

    @given(progresses())
    def law(progress: Progress) -> None:
        ruling = policy(progress)
        require(isinstance(ruling, Ruling) and policy(progress) == ruling, "The same progress gets the same Ruling.")
        silent = ruling.decision in ("stop", "ask", "warn") and not (ruling.reason or progress.finish)
        require(not silent, "A ruling that holds a run up gives its reason.")

    law()


def spending_more_never_frees_a_stopped_run(policy: ExitPolicy) -> None:
    """Check that more steps, cost, time or format errors lift no stop."""

    @given(progresses(), st.sampled_from(("steps", "cost", "seconds", "format_errors")))
    def law(progress: Progress, measure: str) -> None:
        rising = (replace(progress, finish=None, **{measure: amount}) for amount in (*range(12), 100, 10_000))
        held = [policy(each).decision in ("stop", "ask") for each in rising]
        require(held == sorted(held), f"More {measure} do not lift a stop.")

    law()


def a_fresh_run_may_begin(policy: ExitPolicy) -> None:
    """Check that a run that has spent nothing goes on."""

    @given(progresses())
    def law(progress: Progress) -> None:
        require(policy(Progress(progress.config)).decision == "continue", "A run that has spent nothing goes on.")

    law()


CONFIRM_LAWS = (
    every_action_gets_the_same_named_verdict_twice,
    appending_a_command_never_loosens,
    a_deny_rule_never_loosens,
    missing_facts_never_loosen,
    always_ends_the_asking,
)
EXIT_LAWS = all_progress_gets_the_same_ruling_twice, spending_more_never_frees_a_stopped_run, a_fresh_run_may_begin
