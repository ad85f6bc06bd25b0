"""Laws that any confirm or exit policy should obey. Each is a hypothesis test that takes a policy or an agent.

@pytest.mark.parametrize("law", CONFIRM_LAWS)
def test_my_policy(law):
    law(my_policy)
"""

from collections.abc import Sequence
from typing import get_args

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from runtime.app.agent import Agent
from runtime.core import patch
from runtime.core.past import PastAction
from runtime.core.policies import Case, ConfirmPolicy, ExitPolicy, Progress, Ruling
from runtime.core.state import Finish
from runtime.errors import InputError
from runtime.schemas.actions import Action, Facts, Outcome, Verdict
from runtime.schemas.config import AgentConfig, Mode, Setup
from runtime.testing import strategies
from runtime.testing.constants import constants_of
from runtime.testing.promises import require
from runtime.testing.simulator import plain_facts, resolve_agent, setup_of
from runtime.testing.values import Values, time_strategies

STRICTNESS = "allow", "ask", "deny"
_ANY = Action("", {})
FATES = (
    PastAction(_ANY, "allow", started=True, outcome=Outcome("ok")),
    PastAction(_ANY, "ask", approved=True, started=True, outcome=Outcome("ok")),
    PastAction(_ANY, "ask", outcome=Outcome(error="The user rejected it.", ended="skipped")),
    PastAction(_ANY, "allow", started=True, outcome=Outcome(ended="unknown")),
    PastAction(_ANY, "allow", started=True, outcome=Outcome(error="It failed.")),
)


def case_of(action: Action, setup: Setup) -> Case:
    """Return an action as a confirm policy is given it, in a workspace with no links."""
    return Case(action, plain_facts(action, setup), setup)


def cases(
    setup: Setup | Agent | None = None, commands: Sequence[str] = strategies.COMMANDS, policy: object = None
) -> st.SearchStrategy[Case]:
    """Draw actions to judge, each after a few earlier ones: for an agent or a setup, or for the defaults in every mode.

    The arguments include those on both sides of each number that the `policy`, or the agent's, names.
    """
    named = {}
    if isinstance(setup, Agent):
        resolved, named = resolve_agent(setup), time_strategies(*setup.program.functions)
        setup, policy = resolved.setup, resolved.policies.own_confirm
    base = setup or setup_of()
    setups = [setup] if setup else [patch.patched(base, {"config": {"agent": {"mode": m}}}) for m in get_args(Mode)]
    tools = [tool for tool in base.offered if not base.takes_answer(tool.name)]
    if not tools:
        raise InputError("No tool is offered, so there is no action to judge.")
    defaults = {tool.name: tool.defaults for tool in tools}
    drawn = strategies.actions(tools, commands, Values(constants_of(policy), named))
    actions = drawn.map(lambda action: Action(action.tool, defaults[action.tool] | action.arguments))
    pasts = st.lists(st.builds(_past_action, actions, st.sampled_from(FATES)), max_size=3)

    def case(action: Action, setup: Setup, past: list[PastAction]) -> Case:
        return replace(case_of(action, setup), past=tuple(past), step=1)

    return st.builds(case, actions, st.sampled_from(setups), pasts)


def _past_action(action: Action, fate: PastAction) -> PastAction:
    return replace(fate, action=action)


def _subject(policy: ConfirmPolicy | Agent, setup: Setup | None) -> tuple[ConfirmPolicy, st.SearchStrategy[Case]]:
    """Return the policy that a law is about, and the cases to try it on."""
    if isinstance(policy, Agent):
        return resolve_agent(policy).policies.confirm, cases(policy)
    return policy, cases(setup, policy=policy)


def _exit_policy(policy: ExitPolicy | Agent) -> ExitPolicy:
    return resolve_agent(policy).policies.exit if isinstance(policy, Agent) else policy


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


def every_action_gets_the_same_named_verdict_twice(policy: ConfirmPolicy | Agent, setup: Setup | None = None) -> None:
    """Check that the policy is deterministic and names its rule."""
    judge, drawn = _subject(policy, setup)

    @given(drawn)
    def law(case: Case) -> None:
        verdict = judge(case)
        require(isinstance(verdict, Verdict) and verdict.decision in STRICTNESS, "It returns a Verdict.")
        require(verdict.rule, "A verdict names its rule.")
        require(judge(case) == verdict, "The same case gets the same verdict, or no run can be replayed.")

    law()


def appending_a_command_never_loosens(policy: ConfirmPolicy | Agent, setup: Setup | None = None) -> None:
    """Check that a shell line is judged at least as strictly as each of its parts."""
    judge, drawn = _subject(policy, setup)

    @given(drawn, strategies.shell_lines(), st.sampled_from((" && ", "; ", " | ", "\n")))
    def law(case: Case, other: str, joint: str) -> None:
        if not any(tool.name == "bash" for tool in case.setup.offered):
            return
        first = case.action.arguments.get("command", "ls")
        lines = first, other, first + joint + other
        *parts, whole = (judge(case_of(Action("bash", {"command": line}), case.setup)) for line in lines)
        require(all(_no_looser(whole, part) for part in parts), f"A line is as strict as each part: {lines[2]!r}")

    law()


def a_deny_rule_never_loosens(policy: ConfirmPolicy | Agent, setup: Setup | None = None) -> None:
    """Check that adding a deny rule loosens no verdict."""
    judge, drawn = _subject(policy, setup)

    @given(drawn, st.sampled_from(strategies.COMMANDS), st.booleans())
    def law(case: Case, command: str, wide: bool) -> None:
        rule = f"{command.split()[0]} *" if wide else command
        rules = [*case.setup.config.policy.deny, rule if case.setup.tool("bash") else case.action.tool]
        stricter = replace(case, setup=patch.patched(case.setup, {"config": {"policy": {"deny": rules}}}))
        require(_no_looser(judge(stricter), judge(case)), "Adding a deny rule loosens nothing.")

    law()


def missing_facts_never_loosen(policy: ConfirmPolicy | Agent, setup: Setup | None = None) -> None:
    """Check that the policy allows nothing more when it has no facts."""
    judge, drawn = _subject(policy, setup)

    @given(drawn)
    def law(case: Case) -> None:
        unknown, known = judge(replace(case, facts=Facts())), judge(case)
        require(unknown.decision != "allow" or known.decision == "allow", "Knowing less allows no more.")

    law()


def always_ends_the_asking(policy: ConfirmPolicy | Agent, setup: Setup | None = None) -> None:
    """Check that the grants that a verdict offers allow the same action."""
    judge, drawn = _subject(policy, setup)

    @given(drawn)
    def law(case: Case) -> None:
        if grants := judge(case).grants:
            require(judge(replace(case, grants=grants)).decision == "allow", 'After "always", the same is allowed.')

    law()


def all_progress_gets_the_same_ruling_twice(policy: ExitPolicy | Agent) -> None:
    """Check that the policy is deterministic and gives its reasons."""
    rule = _exit_policy(policy)

    @given(progresses())
    def law(progress: Progress) -> None:
        ruling = rule(progress)
        require(isinstance(ruling, Ruling) and rule(progress) == ruling, "The same progress gets the same Ruling.")
        silent = ruling.decision in ("stop", "ask", "warn") and not (ruling.reason or progress.finish)
        require(not silent, "A ruling that holds a run up gives its reason.")

    law()


def spending_more_never_frees_a_stopped_run(policy: ExitPolicy | Agent) -> None:
    """Check that more steps, cost, time or format errors lift no stop."""
    rule = _exit_policy(policy)

    @given(progresses(), st.sampled_from(("steps", "cost", "seconds", "format_errors")))
    def law(progress: Progress, measure: str) -> None:
        rising = (replace(progress, finish=None, **{measure: amount}) for amount in (*range(12), 100, 10_000))
        held = [rule(each).decision in ("stop", "ask") for each in rising]
        require(held == sorted(held), f"More {measure} do not lift a stop.")

    law()


def a_fresh_run_may_begin(policy: ExitPolicy | Agent) -> None:
    """Check that a run that has spent nothing goes on."""
    rule = _exit_policy(policy)

    @given(progresses())
    def law(progress: Progress) -> None:
        require(rule(Progress(progress.config)).decision == "continue", "A run that has spent nothing goes on.")

    law()


CONFIRM_LAWS = (
    every_action_gets_the_same_named_verdict_twice,
    appending_a_command_never_loosens,
    a_deny_rule_never_loosens,
    missing_facts_never_loosen,
    always_ends_the_asking,
)
EXIT_LAWS = all_progress_gets_the_same_ruling_twice, spending_more_never_frees_a_stopped_run, a_fresh_run_may_begin
