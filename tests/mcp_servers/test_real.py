"""The reference servers. Each test is skipped where its server is not installed."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.mcp_servers.stage import results, served
from tests.models.runs import ROUTES, Runs
from tests.program import call
from tests.provider import Provider

pytestmark = pytest.mark.anyio

EVERYTHING = shutil.which("mcp-server-everything")
ON_LOOPBACK = """
import net from "node:net";
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => console.log(`port ${this.address().port}`));
};
"""
"""The server has no setting for its address, and would listen on all of them."""


@pytest.fixture
def everything(request, tmp_path):
    if not EVERYTHING:
        pytest.skip("npm's @modelcontextprotocol/server-everything is not on PATH")
    if request.param == "stdio":
        yield {"command": EVERYTHING}
        return
    (preload := tmp_path / "loopback.mjs").write_text(ON_LOOPBACK)
    argv = [
        "node",
        "--import",
        preload,
        os.path.realpath(EVERYTHING),
        "sse" if request.param == "sse" else "streamableHttp",
    ]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            port = next(line.split()[1] for line in server.stdout if line.startswith("port "))
            sse = request.param == "sse"
            yield {"url": f"http://127.0.0.1:{port}/{'sse' if sse else 'mcp'}", "sse": sse}
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("everything", "route"),
    [("stdio", "messages"), ("http", "responses"), ("sse", "messages")],
    indirect=["everything"],
)
async def test_everything(everything, route, workspace):
    script = [
        call("all__echo", message="héllo"),
        call("all__get-tiny-image"),
        call("all__get-structured-content", location="Chicago"),
        call("all__get-resource-links", count=1),
        call("all__trigger-long-running-operation", duration=0.1, steps=2),
        call("all__get-resource-reference", resourceId=-1),
    ]
    runs = Runs(workspace)
    with Provider(*script, "Done.") as provider:
        assert (await runs(provider.settings(**ROUTES[route]), {"mcp": {"all": everything}})).status == "done"
    echo, image, structured, links, long, wrong = results(runs.run)
    assert echo == "Echo: héllo"
    assert "[Image 1]" in image and "iVBORw0KGgo" in json.dumps(provider.requests[-1])
    assert "temperature" in json.loads(structured)
    assert "[Link to " in links and "completed" in long and wrong.endswith("[The tool reported an error.]")
    assert any(delta.text.startswith("1/2") for delta in runs.deltas)
    assert all("it runs only as an MCP task" in notice for notice in runs.run.notices)


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("mcp_server_git"), reason="mcp-server-git is not installed")
async def test_git(workspace):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    (workspace / "new.txt").write_text("new\n")
    server, at = {"command": sys.executable, "args": ["-m", "mcp_server_git"]}, {"repo_path": str(workspace)}
    runs = Runs(workspace)
    with Provider(call("git__git_add", files=["new.txt"], **at), call("git__git_status", **at), "Done.") as provider:
        await runs(provider.settings(), {"mcp": {"git": server}})
    assert "new file:   new.txt" in results(runs.run)[1]
    assert len(served(runs.run)) >= 12 and not runs.run.notices
