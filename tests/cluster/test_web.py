"""A cluster's run in `runtime web`."""

import re

import pytest

from tests.program import sh
from tests.web.site import Server

pytestmark = pytest.mark.slow


def test_a_clusters_run_is_shown_with_its_files_and_is_answered_elsewhere(fleet, cli, batch):
    fleet.worker()
    cli(*batch([sh("echo made > file"), "Done."], "--mode", "yolo"))
    server = Server(cli)
    try:
        [run] = re.findall(r'id="run-([^"]+)"', server.http.get(f"{server.url}/").text)
        assert "is the cluster&#39;s" in server.http.get(f"{server.url}/runs/{run}").text
        assert "+made" in server.http.get(f"{server.url}/runs/{run}?step=1&pane=diff").text
        message = {"do": "message", "key": "k" * 8, "text": "More."}
        assert "runtime resume" in server.http.post(f"{server.url}/runs/{run}/input", json=message).text
    finally:
        server.kill()
