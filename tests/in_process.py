"""The program in the test's own process, where a real one would prove nothing more and take far longer to start."""

import os
import subprocess
import sys
from contextlib import chdir
from tempfile import TemporaryFile
from unittest.mock import patch

import pytest

from runtime.cli.app import main
from tests.program import Program


class InProcess(Program):
    """It is for tests that are not async. `spawn` still starts a process."""

    def __call__(self, *arguments, code=0, input="", env=None, cwd=None):
        argv = ["runtime", *map(str, arguments)]
        with (
            _file() as stdin, _file() as stdout, _file() as stderr,
            chdir(cwd or self.workspace), patch.dict(os.environ, env or {}), patch("gc.freeze"),
            patch.multiple(sys, argv=argv, stdin=stdin, stdout=stdout, stderr=stderr),
        ):  # fmt: skip
            stdin.write(input), stdin.seek(0)
            with pytest.raises(SystemExit) as leaving:
                main()
            stdout.seek(0), stderr.seek(0)
            done = subprocess.CompletedProcess(argv, leaving.value.code, stdout.read(), stderr.read())
        assert code in (None, done.returncode) and "\nTraceback (most" not in f"\n{done.stderr}", done
        return done


def _file():
    return TemporaryFile("w+", encoding="utf-8")


@pytest.fixture
def cli(workspace, home):
    return InProcess(workspace, home)
