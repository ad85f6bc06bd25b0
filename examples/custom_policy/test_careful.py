import careful
import pytest
from hypothesis import given, settings

from runtime.core.policies import Policies
from runtime.testing.laws import CONFIRM_LAWS, EXIT_LAWS, cases
from runtime.testing.runs import machine
from runtime.testing.simulator import setup_of


@pytest.mark.parametrize("law", CONFIRM_LAWS)
def test_confirm_obeys_the_laws(law):
    law(careful.confirm)


@pytest.mark.parametrize("law", EXIT_LAWS)
def test_exit_obeys_the_laws(law):
    law(careful.exit)


@given(cases(commands=["ls", "rm -r migrations", "cat migrations/0001.sql"]))
def test_nothing_reaches_the_migrations_unasked(case):
    if "migrations" in case.action.arguments.get("command", ""):
        assert careful.confirm(case).decision != "allow"


TestWholeRuns = machine(setup_of("agent.step_limit=5"), policies=Policies(careful.confirm, careful.exit)).TestCase
TestWholeRuns.settings = settings(max_examples=10, stateful_step_count=15)
