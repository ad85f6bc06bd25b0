import gzip
import os
import shutil
import socket
import ssl
import subprocess
import threading
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anyio
import pytest
from markdown_it import MarkdownIt

from runtime.adapters.network import addresses
from runtime.adapters.network.dialer import upstream_for
from runtime.adapters.tools import web
from runtime.adapters.tools.pages import as_text
from runtime.core.hosts import Destination
from runtime.core.policies import Case, confirm_policy
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts, ToolSpec
from runtime.schemas.config import AgentConfig, Config, EnvironmentConfig, PolicyConfig, SandboxConfig, Setup
from tests.program import call

pytestmark = pytest.mark.anyio


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(f"{self.headers['host'].partition(':')[0]} {self.path}")
        status, headers, body = self.server.pages.get(self.path, (404, {}, b"No such page."))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        try:
            self.wfile.writelines([body] if isinstance(body, bytes) else body)
        except OSError:
            return

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    """A server on loopback, to which every name under .test leads."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.pages, self.seen, self.lookups = {}, [], []
        self.address = f"127.0.0.1:{self.server_port}"

    def url(self, path, host="docs.test", scheme="http"):
        return f"{scheme}://{host}:{self.server_port}{path}"

    def fetch(self, *arguments):
        return call("web_fetch", url=self.url(*arguments))

    def settings(self, *hosts):
        return {"sandbox": {"allow_hosts": [self.address, *hosts]}}


@pytest.fixture
def site(monkeypatch):
    """No test can look a name up, or connect to anything but this server."""
    server, connect = Site(), anyio.connect_tcp

    async def resolve(name):
        server.lookups.append(name)
        if not name.endswith(".test"):
            raise socket.gaierror(-2, "Name or service not known")
        return ["127.0.0.1"]

    async def guarded(host, port, **options):
        assert f"{host}:{port}" == server.address
        return await connect(host, port, **options)

    monkeypatch.setattr(addresses, "system_resolver", resolve)
    monkeypatch.setattr(anyio, "connect_tcp", guarded)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def redirect(to):
    return 302, {"location": to}, b""


TEXT = 200, {"content-type": "text/plain"}, b"<b>plain</b>"
PAGE = """<!doctype html><meta charset=koi8-r><title>Привет</title><script>secret()</script><nav>Menu</nav>
<h1>Use a_b</h1><p>See <a href="../api?x=1">the API</a>. <img alt=logo src="data:image/png;base64,AAAA">
<pre><code class="language-py">if a &lt; b:\n    go()</code></pre>"""


async def test_a_page_comes_as_markdown_from_the_address_that_was_checked(bench, site):
    headers = {"content-type": "text/html", "content-encoding": "gzip"}
    site.pages = {"/a/b/%C3%A9%20c": (200, headers, gzip.compress(PAGE.encode("koi8-r"))), "/t": TEXT}
    page, text = await bench(site.fetch("/a/b/é c#part"), site.fetch("/t"), **site.settings())
    assert page.output == (
        f"Title: Привет\n\n# Use a_b\n\nSee [the API]({site.url('/a/api?x=1')}). ![logo]()\n\n"
        "```py\nif a < b:\n    go()\n```"
    )
    assert text.output == "<b>plain</b>"
    assert site.lookups == ["docs.test"] * 2 and site.seen[1] == "docs.test /t"


async def test_each_host_is_a_question_and_nothing_is_looked_up_before_the_answer(bench, site):
    site.pages = {"/t": TEXT}
    replies = site.fetch("/t"), site.fetch("/t"), site.fetch("/t", "other.test"), "Done."
    async with bench.agent(*replies, agent={"mode": "edits"}, **site.settings()).start("Go.", attended=True) as run:
        state = await run.rest()
        assert f"docs.test:{site.server_port}" in state.question.text and not site.lookups
        run.client.post(ev.UserAnswered(True, (1,), grants=state.actions[0].verdict.grants))
        assert "other.test" in (await run.rest()).question.text
    assert site.seen == ["docs.test /t"] * 2


async def test_each_redirect_is_judged(bench, site):
    site.pages = {"/t": TEXT, "/same": redirect("t"), "/loop": redirect("/loop"), "/file": redirect("file:///x")}
    site.pages |= {f"/{name}": redirect(site.url("/t", f"{name}.test")) for name in ("listed", "new", "denied")}
    same, listed, new, denied, file, loop = await bench(
        *map(site.fetch, ["/same", "/listed", "/new", "/denied", "/file", "/loop"]), agent={"mode": "confirm"},
        policy={"deny": ["web_fetch denied.test"]}, **site.settings("docs.test", "listed.test", "denied.test"),
    )  # fmt: skip
    assert same.output == f"[Redirected to {site.url('/t')}]\n<b>plain</b>" and listed.output.endswith("plain</b>")
    assert new.output.endswith(f"a call of its own: {site.url('/t', 'new.test')}")
    assert "denied" in denied.error and "http://" in file.error and "more than 10" in loop.error
    assert set(site.lookups) == {"docs.test", "listed.test"}


async def test_this_machine_is_not_reached_unless_its_address_is_listed(bench, site):
    hosts = "docs.test", "127.0.0.1", "127.1", "user@docs.test"
    await bench(*(site.fetch("/", host) for host in hosts), sandbox={"allow_hosts": ["*"]})
    assert bench.told.count("sandbox.allow_hosts") == 2 and bench.told.count("cannot be used") == 2
    assert not site.seen


@pytest.mark.parametrize(
    ("config", "decision"),
    [
        ({}, "ask"),
        ({"agent": AgentConfig("auto")}, "ask"),
        ({"agent": AgentConfig("yolo")}, "allow"),
        ({"agent": AgentConfig("yolo"), "environment": EnvironmentConfig("docker")}, "deny"),
        ({"agent": AgentConfig("yolo"), "policy": PolicyConfig(deny=("web_fetch",))}, "deny"),
        ({"sandbox": SandboxConfig(ask_hosts=False)}, "deny"),
        ({"sandbox": SandboxConfig(("*.docs.test",))}, "allow"),
        ({"sandbox": SandboxConfig(("docs.test", "a.docs.test:80"))}, "ask"),
        ({"sandbox": SandboxConfig(("*",)), "policy": PolicyConfig(ask=("web_fetch a.docs.test",))}, "ask"),
        ({"policy": PolicyConfig(allow=("web_fetch *.docs.test",))}, "allow"),
    ],
)
def test_the_verdict_follows_the_mode_and_the_rules(config, decision):
    setup = Setup(Config(**config), (ToolSpec("web_fetch", "", {}, "read"),))
    action = Action("web_fetch", {"url": "HTTPS://A.Docs.Test./x"})
    assert confirm_policy(Case(action, Facts(), setup)).decision == decision


async def test_size_and_time_are_bounded_and_failures_are_named(bench, site, monkeypatch):
    monkeypatch.setattr(web, "MAX_BYTES", 1000)
    site.pages = {
        "/endless": (200, {}, iter(lambda: b"x" * 4096, None)),
        "/bomb": (200, {"content-encoding": "gzip"}, gzip.compress(b"x" * 20_000_000)),
        "/binary": (200, {"content-type": "application/zip"}, b"PK\0\0"),
        "/short": (200, {"content-length": "99"}, b"half"),
        "/cut": (200, {"content-encoding": "gzip"}, gzip.compress(PAGE.encode())[:-20]),
    }
    endless, bomb, binary, short, cut, absent, unknown = await bench(
        *map(site.fetch, [*site.pages, "/absent"]), site.fetch("/", "nowhere.invalid"), **site.settings()
    )
    assert endless.output == bomb.output == "[Only the first 1,000 bytes were fetched.]\n" + "x" * 1000
    assert "application/zip" in binary.error and "not valid HTTP" in short.error and "not known" in unknown.error
    assert "cut short" in cut.error
    assert "status 404" in absent.error and absent.output == "No such page."

    monkeypatch.setattr(web, "SECONDS", 0.05)
    over = threading.Event()
    site.pages["/stalls"] = 200, {}, (b"" for _ in iter(over.wait, True))
    (stalled,) = await bench(site.fetch("/stalls"), **site.settings())
    over.set()
    assert "timed out" in stalled.error


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
async def test_a_certificate_must_be_for_the_name(bench, site, tmp_path, monkeypatch, variable):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=x"
    subprocess.run([*command.split(), "-addext", "subjectAltName=DNS:docs.test"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    site.get_request = lambda: (context.wrap_socket(site.socket.accept()[0], server_side=True), ("", 0))
    site.pages = {"/t": TEXT}
    monkeypatch.setenv(variable, str(tmp_path / "cert"))
    calls = (site.fetch("/t", host, "https") for host in ("docs.test", "other.test"))
    right, wrong = await bench(*calls, **site.settings())
    assert right.output == "<b>plain</b>" and "Hostname mismatch" in wrong.error


async def test_the_users_proxy_is_used(bench, site, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://{site.address}")
    site.pages = {"http://inner.invalid/t": TEXT}
    (outcome,) = await bench(call("web_fetch", url="http://inner.invalid/t"))
    assert outcome.output == "<b>plain</b>"


@pytest.mark.parametrize(("exempt", "host"), [("*.test", "docs.test"), ("a.test, 127.0.0.0/8", "127.0.0.1")])
def test_no_proxy_may_hold_wildcards_and_address_ranges(exempt, host):
    proxy = {"http_proxy": "http://127.0.0.2:9"}
    assert upstream_for(Destination(host, 80), False, proxy)
    assert not upstream_for(Destination(host, 80), False, proxy | {"NO_PROXY": exempt})


class Blocks(HTMLParser):
    """The text of each block of code."""

    def __init__(self, html):
        super().__init__()
        self.blocks, self._inside = [], []
        self.feed(html)

    def handle_starttag(self, tag, _):
        self._inside += [tag] if tag in ("pre", "button") else []
        self.blocks += [""] if tag == "pre" else []

    def handle_endtag(self, tag):
        self._inside = self._inside[:-1] if tag in ("pre", "button") else self._inside

    def handle_data(self, data):
        if self._inside == ["pre"]:
            self.blocks[-1] += data


REAL_PAGES = [*Path("/usr/share/doc").glob("*/api/path.html"), *Path("/usr/share/doc").glob("*/html/quick-start.html")]
REAL_PAGES += Path("/usr/lib/node_modules").glob("npm/docs/output/commands/npm-ci.html")


@pytest.mark.parametrize("path", REAL_PAGES, ids=str)
def test_a_real_manuals_code_comes_through_whole(path):
    text = as_text(path.read_bytes(), "text/html", None, "http://docs.test/")
    fenced = [token.content.split() for token in MarkdownIt().parse(text) if token.type == "fence"]
    assert fenced == [block.split() for block in Blocks(path.read_text()).blocks]


def test_a_long_numbered_list_keeps_its_numbers():
    text = as_text(b"<ol start=5>" + b"<li><b>item</b></li>" * 300, "text/html", None, "http://docs.test/")
    assert text.splitlines() == [f"- {number}. **item**" for number in range(5, 305)]


def test_a_page_that_never_closes_its_tags_keeps_its_words():
    text = as_text(b"<html>" + b"<font>caf\xe9 " * 3000, "", None, "http://docs.test/")
    assert text.split() == ["café"] * 3000
