"""An MCP server that does as a test says, right or wrong. It needs only the standard library, so it starts quickly.

Its first argument is a JSON file: `tools` (its list), `page` (how many at a time), `start` (what it does first),
`notes` (a file that gets its pid, and each message), `modern` (it has no handshake), `meet` (files to make and await).
A call's `do` argument names what the call does; by default it returns its name and arguments.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

ACT = {"name": "act", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def note(plan, entry):
    if "notes" in plan:
        with open(plan["notes"], "a") as notes:
            notes.write(json.dumps(entry) + "\n")


def misbehave(how, plan):
    if how == "exit":
        print("Last words.\x1b[2J", file=sys.stderr)
        sys.exit(3)
    if how == "hang":
        time.sleep(600)
    if how == "cling":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        note(plan, {"pid": subprocess.Popen(["sleep", "600"], start_new_session=True).pid})
    if how == "banner":
        print("Listening {on stdio}", flush=True)
    if how == "stderr":
        sys.stderr.write("log line\n" * 200_000)
    while how in ("noise", "endless line"):
        sys.stdout.write(("y\n" if how == "noise" else "yy") * 50_000)
    if how == "notifications":
        for _ in range(5_000):
            send(method="notifications/message", params={"level": "info", "data": "x"})
        send(method="notifications/tools/list_changed")
        plan["tools"] = [ACT, {**ACT, "name": "late"}]


def answer(plan, method, params):
    if method == "initialize" and not plan.get("modern"):
        about = {"name": "puppet", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "server/discover":
        return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    if method == "tools/list":
        tools, at, page = plan.get("tools", [ACT]), int(params.get("cursor", 0)), plan.get("page", 10_000)
        more = at + page < len(tools) or plan.get("endless")
        return {"tools": tools[at : at + page], **({"nextCursor": str(at + page)} if more else {})}
    if method == "tools/call":
        arguments = params.get("arguments", {})
        misbehave(how := arguments.get("do"), plan)
        if how == "progress":
            token = params["_meta"]["progressToken"]
            send(method="notifications/progress", params={"progressToken": token, "progress": 1, "total": 2})
        if how == "write":
            note(plan, {"wrote": Path("made.txt").write_text("made") > 0})
        if how == "environ":
            return text(json.dumps({**os.environ, "argv": sys.argv[2:], "cwd": os.getcwd()}))
        if how == "big":
            return text("start " + "x" * arguments["size"] + " end")
        if how == "half an emoji":
            return text("cut \ud83d")
        if how != "refuse":
            return arguments.get("result", text(json.dumps([params["name"], arguments])))
    return None


def main():
    plan = json.loads(Path(sys.argv[1]).read_text())
    note(plan, {"pid": os.getpid()})
    if meet := plan.get("meet"):
        Path(meet[0]).touch()
        while not Path(meet[1]).exists():
            time.sleep(0.01)
    misbehave(plan.get("start"), plan)
    for line in sys.stdin:
        note(plan, message := json.loads(line))
        params = message.get("params", {})
        if not {"id", "method"} <= message.keys() or params.get("arguments", {}).get("do") == "ignore":
            continue
        if (result := answer(plan, message["method"], params)) is None:
            send(id=message["id"], error={"code": -32601, "message": "I will not."})
        else:
            modern = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if plan.get("modern") else {}
            send(id=message["id"], result=result | modern if result else None)
        if params.get("arguments", {}).get("then") == "exit":
            os._exit(0)
    note(plan, {"closed": True})
    if plan.get("start") == "cling":
        time.sleep(600)


if __name__ == "__main__":
    main()
