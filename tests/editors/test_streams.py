"""What the server does with input that no editor would send."""

import shlex
import subprocess

from tests.program import RUNTIME


def test_a_line_that_never_ends_is_refused_at_the_stated_size(workspace):
    line = f"cat /dev/zero | {shlex.join([*map(str, RUNTIME), 'acp'])}"
    done = subprocess.run(["bash", "-c", f"ulimit -v 2000000; {line}"], cwd=workspace, capture_output=True, timeout=60)
    assert done.returncode == 2 and b"over 100,000,000 bytes" in done.stderr and b"Traceback" not in done.stderr
