import os
import signal
from contextlib import suppress

import pytest

from tests.attach.runs import is_live, writer
from tests.terminal.conftest import terminal  # noqa: F401


@pytest.fixture(autouse=True)
def no_run_outlives_its_test(tmp_path):
    yield
    for log in tmp_path.glob("**/runs/*/events.jsonl"):
        if is_live(log) and writer(log) != os.getpid():
            with suppress(ProcessLookupError):
                os.kill(writer(log), signal.SIGKILL)
