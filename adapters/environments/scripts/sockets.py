"""Makes a socket on the sandbox's own loopback, and hands it to the runtime over stdin, which is a Unix socket.

A socket stays in the network namespace where it was made, so the runtime can serve it from outside with no relay.
The sandbox's supervisor runs this file, so it uses only the standard library, and little of that.
"""

import _socket
import errno
import sys


def main(operation: str, port: str, *addresses: str) -> int:
    """Listens at, or connects to, the first address that works. The exit code is the last error's number."""
    code = errno.EINVAL
    for address in addresses:
        try:
            made = _socket.socket(_socket.AF_INET6 if ":" in address else _socket.AF_INET)
            if operation == "listen":
                made.bind((address, int(port)))
                made.listen(_socket.SOMAXCONN)
            else:
                made.connect((address, int(port)))
            rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, made.fileno().to_bytes(4, sys.byteorder)
            channel = _socket.socket(fileno=0)
            channel.sendmsg([b"."], [rights])
        except OSError as error:
            code = error.errno or errno.EIO
        else:
            return 0
    return code
