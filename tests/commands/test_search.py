"""`list --search`."""

import pytest

from tests.in_process import cli  # noqa: F401
from tests.program import script, sh


def test_runs_are_found_by_what_was_said_and_done_in_them(cli, tmp_path):  # noqa: F811
    cli("start", "Fix the Größe (1+1)", *script(sh('echo "a b" | tr ab XY; printf "\\033[2J"'), "All mended."), "-y")
    cli("start", "Something else", *script("Nothing to do."), "--cwd", tmp_path)

    def found(text, *flags):
        return [(run["task"][:3], run["match"]["kind"]) for run in cli.json("list", "--json", "--search", text, *flags)]

    assert found("GRÖßE (1+") == [("Fix", "user")]
    assert found('echo "a b"') == [("Fix", "call")]
    assert found("x y") == [("Fix", "result")]
    assert found("mended") == [("Fix", "reply")]
    assert found("nothing to") == [] and found("nothing to", "--all") == [("Som", "reply")]
    assert found("deterministic", "--all") == []  # it is only in the settings
    shown = cli("list", "--search", "x y").stdout
    assert "result: X Y" in shown and "\x1b" not in shown
    assert "`--all` searches the rest" in cli("list", "--search", "absent").stderr
    cli("list", "--search", "", code=2)

    cli.logs()[-1].write_text("damaged\n")
    done = cli("list", "--all", "--search", "mended")
    assert "Fix the" in done.stdout and "was not searched" in done.stderr


def test_a_cluster_that_is_down_hides_no_run_of_this_machine(cli, tmp_path):  # noqa: F811
    pytest.importorskip("psycopg")
    cli("start", "A local task", *script("Done."))
    done = cli("list", env={"RUNTIME_CLUSTER": f"postgresql:///runs?host={tmp_path}"})
    assert "A local task" in done.stdout and "The cluster's runs are left out" in done.stderr
