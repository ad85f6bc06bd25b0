"""While LOOPBACK_ONLY is set, Python can neither look up nor connect to another machine. Children load it too."""

import os
import sys


def refuse(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect") and os.environ.get("LOOPBACK_ONLY"):
        address = arguments if event == "socket.getaddrinfo" else arguments[1]
        host = os.fsdecode(address[0] or "localhost") if isinstance(address, tuple) else "localhost"
        if not (host.startswith("127.") or host in ("localhost", "::1")):
            raise PermissionError(f"The tests reach only loopback, and not {host}.")


sys.addaudithook(refuse)
