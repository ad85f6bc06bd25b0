"""Who gets in."""

import http.cookiejar
import os
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from runtime.cli.web.guard import Access
from tests.program import script, sh, wait_for

pytestmark = pytest.mark.anyio

MESSAGE = {"do": "message", "key": "a" * 8, "text": "Hello."}


@pytest.mark.parametrize("query", ["", "?token=", "?token=wrong", "?token=%C3%A9"])
async def test_without_the_token_nothing_is_served_and_the_path_is_not_told(stranger, access, query):
    for path in "/", f"{access.base}/", f"{access.base}/events", f"{access.base}/static/web.js":
        response = await stranger.get(path + query)
        assert response.status_code == 401
        assert access.base not in response.text + str(response.headers)


async def test_the_token_becomes_a_cookie_that_another_port_is_not_sent(stranger, access):
    response = await stranger.get(f"/?token={access.token}")
    assert response.status_code == 303
    assert access.token not in str(response.headers)
    assert "HttpOnly" in response.headers["set-cookie"]
    jar: http.cookiejar.CookieJar = stranger.cookies.jar

    def sent_to(url):
        jar.add_cookie_header(request := urllib.request.Request(url))
        return request.has_header("Cookie")

    assert sent_to(f"http://127.0.0.1:7468{response.headers['location']}")
    assert not sent_to("http://127.0.0.1:3000/")


def test_a_new_start_keeps_the_path_and_nothing_else(home, access):
    again = Access.create(home, 7468)
    assert again.base == access.base
    assert not {again.token, again.cookie} & {access.token, access.cookie}
    assert (home / "web-path").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("host", "code"),
    [("localhost:9000", 200), ("127.0.0.1:9000", 200), ("example.test", 403), ("127.0.0.1.example.test:7468", 403)],
)
async def test_only_loopback_names_are_served_on_any_forwarded_port(web, host, code):
    del web.headers["Origin"]
    assert (await web.get("/", headers={"Host": host})).status_code == code


@pytest.mark.parametrize("origin", [None, "null", "http://127.0.0.1:3000", "http://example.test"])
async def test_a_post_must_come_from_the_page_itself(web, origin):
    del web.headers["Origin"]
    response = await web.post("/runs/x/input", json=MESSAGE, headers={"Origin": origin} if origin else {})
    assert response.status_code == 403


async def test_another_port_may_link_to_a_page_but_not_load_it(web):
    del web.headers["Origin"]
    for dest, code in ("document", 200), ("iframe", 403), ("script", 403), ("empty", 403):
        response = await web.get("/", headers={"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": dest})
        assert response.status_code == code


async def test_every_answer_has_the_strict_policy(web):
    for path in "/", "/nothing", "/runs/nothing", "/static/web.js":
        policy = (await web.get(path)).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert "img-src" not in policy


@pytest.mark.slow
def test_the_browser_is_given_a_private_file_and_ctrl_c_removes_it(cli, tmp_path):
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/draft; mv {tmp_path}/draft {tmp_path}/argv\n')
    browser.chmod(0o700)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = cli.spawn("web", "--port", 0, env=os.environ | {"BROWSER": str(browser)}, **pipes)
    try:
        link = process.stdout.readline().strip()
        wait_for((tmp_path / "argv").exists)
        argument = (tmp_path / "argv").read_text().strip()
        page = Path(urlsplit(argument).path)
        assert link.startswith("http://127.0.0.1:")
        assert link.partition("=")[2] not in argument
        assert link in page.read_text()
        assert page.stat().st_mode & 0o077 == 0
    finally:
        process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert not page.exists()


@pytest.mark.slow
def test_a_port_that_is_taken_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Cannot listen on port {port}" in cli("web", "--no-open", "--port", port, code=2).stderr


@pytest.mark.slow
def test_a_sandboxed_command_reaches_neither_the_page_nor_its_files(cli, server, home):
    probe = f"(echo > /dev/tcp/127.0.0.1/{server.port}) && echo reached; cat {home}/web-path; echo tried"
    path = (home / "web-path").read_text()
    for mode, reaches in ("auto", False), ("yolo", True):
        done = cli("start", "Go.", "--mode", mode, *script(sh(probe), "Done."), code=None)
        if done.returncode == 2:
            pytest.skip("needs a working bubblewrap")
        output = cli.events("action.finished")[0]["outcome"]["output"]
        assert ("tried" in output, "reached\n" in output, path in output) == (True, reaches, reaches)
