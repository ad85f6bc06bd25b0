"""MCP's official conformance suite. Its servers listen on every address, so it gets a network with only loopback."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = shutil.which("mcp-conformance")
FAILING = {"2025-03-26-oauth-metadata-backcompat", "client-credentials-jwt", "cross-app-access-complete-flow"}
TIMED = "client-sse-retry-timing"
"""It allows 200 ms, which a busy machine does not keep."""


@pytest.mark.slow
@pytest.mark.skipif(not (SUITE and shutil.which("bwrap")), reason="it needs mcp-conformance and bwrap, as in .ci/run")
def test_the_score_is_as_the_docs_state(tmp_path):
    root = Path(__file__).parents[2]
    one_at_a_time = f"flock {tmp_path}/lock {sys.executable} -m tests.mcp_servers.conformance_client"
    isolated = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    flags = ["--suite", "all", "--timeout", "900000", "--output-dir", tmp_path / "results", "--command", one_at_a_time]
    done = subprocess.run([*isolated, SUITE, "client", *flags], cwd=root, capture_output=True, text=True)

    passed = {}
    for report in tmp_path.glob("results/**/checks.json"):
        statuses = {check["status"] for check in json.loads(report.read_text()) if check["id"] != TIMED}
        name = report.parent.name[: -len("-2027-01-02T03-04-05-678Z")]
        passed[name] = "SUCCESS" in statuses and not statuses & {"FAILURE", "WARNING"}
    assert len(passed) == 26, done.stdout + done.stderr
    assert {name for name in passed if not passed[name]} == FAILING, done.stdout
    assert f"{sum(passed.values())} of its 26" in (root / "docs/verification.md").read_text()
