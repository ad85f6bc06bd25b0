"""Kills the web server, its clients and the run at random moments, while messages and approvals are sent."""

import json
import os
import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import httpx
import pytest

from tests.attach.runs import is_live, logged, writer
from tests.program import script, sh, wait_for

pytestmark = pytest.mark.slow

ROUNDS = int(os.environ.get("WEB_KILL_ROUNDS", 9))


def post(server, run, body):
    """Returns the status, or None if there was no answer."""
    with suppress(httpx.TransportError):
        return server.http.post(f"{server.url}/runs/{run}/input", json=body).status_code


def abandon(server, run, body, seconds):
    """Opens a stream that is never read, sends the input, and drops both connections."""
    path, content = f"{urlsplit(server.url).path}/runs/{run}", json.dumps(body)
    [cookie] = server.http.cookies.jar
    head = (
        f"HTTP/1.1\r\nHost: 127.0.0.1:{server.port}\r\nOrigin: {server.origin}\r\nCookie: {cookie.name}={cookie.value}"
    )
    address = "127.0.0.1", server.port
    with socket.create_connection(address) as stream, socket.create_connection(address) as sender:
        stream.sendall(f"GET {path}/events {head}\r\n\r\n".encode())
        sender.sendall(f"POST {path}/input {head}\r\nContent-Length: {len(content)}\r\n\r\n{content}".encode())
        time.sleep(seconds)


def test_no_acknowledged_input_is_lost_and_none_is_applied_twice(cli, server, workspace):
    chance = random.Random(ROUNDS)
    outputs = [sh(f"echo {number} >> ran") for number in range(ROUNDS * 4)]
    run = cli("start", "--detach", "Go.", *script(*outputs), "-c", "agent.step_limit=0").stdout.strip()
    log, messages, approvals = cli.home / "runs" / run / "events.jsonl", ["Go."], 0

    def open_question():
        lines = log.read_bytes().split(b"\n")[:-1]
        last = next(e for e in map(json.loads, reversed(lines)) if e["type"] not in ("snapshot.taken", "hooks.called"))
        return last["seq"] if last["type"] == "user.asked" else None

    for number in range(ROUNDS):
        victim, seconds = ("server", "client", "run")[number % 3], chance.choice([0.01, 0.05, 1]) * chance.random()
        body = {"do": "message", "key": f"input-{number:04}", "text": f"Message {number}"}
        if chance.random() < 0.5 and is_live(log) and (seq := open_question()):
            body = {"do": "answer", "key": body["key"], "question": seq, "choice": "allow"}

        def times_logged(body=body):
            if body["do"] == "message":
                return [event["text"] for event in logged(log, "user.message")].count(body["text"])
            [asked] = (event for event in logged(log, "user.asked") if event["seq"] == body["question"])
            return sum(asked["action"] in event["actions"] for event in logged(log, "user.answered"))

        with ThreadPoolExecutor() as pool:
            if victim == "client":
                sending = pool.submit(abandon, server, run, body, seconds)
            else:
                sending = pool.submit(post, server, run, body)
                time.sleep(seconds)
            if victim == "server":
                server.kill()
            elif victim == "run" and is_live(log):
                os.kill(writer(log), signal.SIGKILL)
        if sending.result() == 200:
            assert times_logged() == 1
        if victim == "server":
            server.start()

        status = post(server, run, body)
        assert status == 200 or (status, body["do"]) == (409, "answer")
        assert times_logged() == 1 if status == 200 else times_logged() <= 1
        messages += [body["text"]] if body["do"] == "message" else []
        approvals += body["do"] == "answer"
        if status == 200:
            wait_for(lambda: not is_live(log) or open_question())

    assert [event["text"] for event in logged(log, "user.message")] == messages
    ran = (workspace / "ran").read_text().split() if (workspace / "ran").exists() else []
    assert len(set(ran)) == len(ran) <= approvals
