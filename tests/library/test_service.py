"""The example refund desk as a real process, killed with all its runs in flight. The oracle is the shop's ledger."""

import json
import os
import random
import re
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest

from tests.cluster.conftest import public_folder, servers, url  # noqa: F401
from tests.program import call, wait_for
from tests.provider import Provider

EXAMPLE = Path(__file__).parents[2] / "examples/refund_desk"
ORDERS = {order: 25_000 if order % 2 else 4000 for order in range(100, 150)}
"""Every other one needs approval."""


class Model:
    """Refunds each order, and then answers. It holds each request until it is let go."""

    def __init__(self):
        self.asked, self.go = set(), threading.Event()

    def __call__(self, body):
        text = json.dumps(body["messages"])
        order = int(re.search(r"Order (\d+)", text)[1])
        self.asked.add(order)
        self.go.wait(120)
        if "tool_result" in text:
            return call("final_result", verdict="refunded", reply=f"Sorry about {order}.")
        return call("refund", order=order, cents=ORDERS[order])


class Service:
    """Replicas that accept on one socket, so a request that is sent during a restart waits for the next one."""

    def __init__(self, folder, env, replicas):
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{self.listener.getsockname()[1]}", timeout=120)
        self.folder, self.env = folder, os.environ | env
        self.processes = [self._spawn() for _ in range(replicas)]

    def _spawn(self):
        fd = self.listener.fileno()
        command = "-m", "uvicorn", "service:app", "--app-dir", EXAMPLE, "--fd", str(fd), "--log-level", "warning"
        return subprocess.Popen([sys.executable, *command], cwd=self.folder, env=self.env, pass_fds=[fd])

    def kill_one(self):
        victim = self.processes.pop(0)
        victim.kill(), victim.wait()
        self.processes.append(self._spawn())

    def request(self, method, path, **options):
        """Sends it again until there is a response, as a client would."""
        for _ in range(20):
            with suppress(httpx.TransportError):
                return self.client.request(method, path, **options)
        raise AssertionError(f"{path} never answered")

    def events(self, order, after=0):
        text = self.request("GET", f"/runs/order-{order}/events", headers={"last-event-id": str(after)}).text
        frames = (dict(line.split(": ", 1) for line in frame.split("\n")) for frame in text.split("\n\n") if frame)
        return [(int(frame["id"]), frame["event"], json.loads(frame["data"])) for frame in frames]

    def close(self):
        for process in self.processes:
            process.kill(), process.wait()
        self.client.close(), self.listener.close()


def refunds(folder):
    with closing(sqlite3.connect(folder / "shop.db", timeout=60)) as shop:
        return sorted(shop.execute("select order_id, cents from refunds"))


@pytest.mark.slow
@pytest.mark.parametrize("store", ["files", "postgres"])
def test_each_order_is_refunded_once_through_kills_and_repeated_requests(store, workspace, request):
    model, chance = Model(), random.Random(0)
    with Provider(then=model) as provider, ThreadPoolExecutor(16) as pool:
        env = {"ANTHROPIC_API_BASE": provider.origin, "ANTHROPIC_API_KEY": "none"}
        if store == "postgres":
            env["DATABASE_URL"] = request.getfixturevalue("url")
        with closing(Service(workspace, env, replicas=1 + (store == "postgres"))) as service:

            def submit(order):
                return service.request("PUT", f"/runs/order-{order}", json={"complaint": f"Order {order} broke."})

            def approve(question):
                answer = {"run": question["run"], "seq": question["seq"], "allow": True, "by": "ann"}
                return service.request("POST", "/answers", json=answer).status_code

            assert {response.status_code for response in pool.map(submit, [*ORDERS, *ORDERS])} == {202}
            wait_for(lambda: model.asked == set(ORDERS), 120)
            service.kill_one()
            model.go.set()
            wait_for(lambda: refunds(workspace), 120)
            service.kill_one()

            seen = dict(zip(ORDERS, pool.map(service.events, ORDERS), strict=True))
            questions = service.request("GET", "/questions").json()
            assert refunds(workspace) == [(order, cents) for order, cents in ORDERS.items() if cents == 4000]
            assert sorted(question["subject"]["arguments"]["order"] for question in questions) == [*ORDERS][1::2]

            twice = chance.sample(questions * 2, 50)
            answered = pool.map(approve, twice)
            wait_for(lambda: len(refunds(workspace)) > 25, 120)
            service.kill_one()
            codes = list(zip(twice, answered, strict=True))
            assert {code for _, code in codes} <= {202, 409}
            taken = [question["run"] for question, code in codes if code == 202]
            assert len(taken) == len(set(taken))

            for order, before in seen.items():
                *_, (_, kind, last) = before + service.events(order, after=before[-1][0])
                assert (kind, last["status"]) == ("Stop", "done")
                assert json.loads(last["answer"])["reply"] == f"Sorry about {order}."
            assert refunds(workspace) == list(ORDERS.items())
            assert service.request("GET", "/questions").json() == []


def test_the_desk_and_its_service_take_under_80_lines():
    lines = [line for name in ("desk.py", "service.py") for line in (EXAMPLE / name).read_text().splitlines()]
    assert len([line for line in lines if line]) < 80
