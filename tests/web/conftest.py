import httpx
import pytest

import runtime
from runtime.app.archive import Archive
from runtime.cli.web.app import application
from runtime.cli.web.guard import Access
from tests.attach.conftest import no_run_outlives_its_test  # noqa: F401
from tests.program import scripted
from tests.web.site import Server

ORIGIN = "http://127.0.0.1:7468"


@pytest.fixture
def access(home):
    return Access.create(home, 7468)


@pytest.fixture
async def stranger(access):
    """A client of the site, in this process, that has not signed in."""
    transport = httpx.ASGITransport(application(Archive(), access, lambda: False))
    async with httpx.AsyncClient(transport=transport, base_url=ORIGIN) as client:
        yield client


@pytest.fixture
async def web(stranger, access):
    stranger.base_url = ORIGIN + (await stranger.get(f"/?token={access.token}")).headers["location"]
    stranger.headers["Origin"] = ORIGIN
    return stranger


@pytest.fixture
def make(workspace):
    async def make(*outputs, task="Go.", mode="yolo", **tables):
        settings = scripted(*outputs, agent={"mode": mode}, environment={"cwd": str(workspace)}, **tables)
        return (await runtime.Agent(settings).arun(task)).id

    return make


@pytest.fixture
def server(cli):
    server = Server(cli)
    yield server
    server.kill()
