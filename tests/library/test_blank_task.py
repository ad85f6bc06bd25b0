import pytest

from runtime import Agent, InputError
from tests.program import scripted


@pytest.mark.parametrize("task", ["", " \n"])
def test_a_blank_task_is_refused_and_makes_no_run(task, workspace, cli):
    with pytest.raises(InputError, match="blank"):
        Agent(scripted("Done.", environment={"cwd": str(workspace)})).run(task)
    assert not cli.logs()
