"""Resolves a name once, and keeps only the addresses that the model may reach.

Connect to an address that `checked_addresses` returns, never to the name: a second look-up may give another answer.
"""

import socket
from collections.abc import Awaitable, Callable, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import anyio

from runtime.core.hosts import Address, Destination, lists_address

Resolver = Callable[[str], Awaitable[Sequence[str]]]

HOLDS_IPV4 = ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96")
"""Mapped and NAT64 addresses, whose last 32 bits are where they lead."""
GLOBAL_UNICAST = ip_network("2000::/3")
CLOUD_INTERNAL = ip_network("168.63.129.16/32"), ip_network("192.0.0.0/24")
"""Metadata services that Python takes for global addresses."""


class Refused(OSError):
    """A destination may not be reached. The message says why, in words for the model."""


async def system_resolver(name: str) -> list[str]:
    """Returns a name's addresses, as this machine resolves it."""
    return [found[4][0] for found in await anyio.getaddrinfo(name, None, type=socket.SOCK_STREAM)]


async def checked_addresses(
    wanted: Destination, entries: Sequence[str], resolver: Resolver = system_resolver
) -> list[str]:
    """Returns the destination's addresses that are public, or are themselves among the allowlist's `entries`.

    It raises `Refused` if there is none, and `socket.gaierror` if the name does not resolve.
    """
    found = [wanted.address] if wanted.address else list(map(ip_address, await resolver(wanted.host)))
    passed = [str(address) for address in found if lists_address(entries, address, wanted.port) or is_public(address)]
    if not passed:
        raise Refused(
            f"{wanted} leads to this machine or a private network. Only the user can allow that, by adding"
            f' "{Destination(str(found[0]), wanted.port)}" to sandbox.allow_hosts.'
        )
    return list(dict.fromkeys(passed))


def is_public(address: Address) -> bool:
    """Whether an address is another machine's on the internet: not loopback, link-local, private or multicast."""
    if isinstance(address, IPv6Address):
        if any(address in network for network in HOLDS_IPV4):
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in GLOBAL_UNICAST or address.sixtofour or address.teredo:
            return False
    internal = address.is_multicast or any(address in network for network in CLOUD_INTERNAL)
    return address.is_global and not internal and not _is_own(address)


def _is_own(address: Address) -> bool:
    """Whether the address is one of this machine's, which are those that a socket can be bound to."""
    try:
        with socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET) as probe:
            probe.bind((str(address), 0))
    except OSError:
        return False
    return True
