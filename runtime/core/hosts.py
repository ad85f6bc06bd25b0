"""Host rules: how a destination is written, and which entries of an allowlist cover it.

An entry is `example.org`, `*.example.org`, an address or `*`, each with an optional `:PORT`; or `@registries`.
"""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

REGISTRIES = "@registries"
REGISTRY_HOSTS = (
    "pypi.org", "files.pythonhosted.org", "registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com",
    "crates.io", "index.crates.io", "static.crates.io", "proxy.golang.org", "sum.golang.org", "rubygems.org",
    "index.rubygems.org", "repo.maven.apache.org", "repo1.maven.org", "conda.anaconda.org",
)  # fmt: skip
GRANT_PREFIX = "network: "
AUTHORITY = re.compile(r"(?:\[(?P<bracketed>[0-9a-fA-F:.]+)\]|(?P<plain>[^:\[\]]+))(?::(?P<port>[0-9]{1,5}))?")
NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*(?!(?:[0-9]+|0x[0-9a-f]*)$)[a-z0-9_-]{1,63}")
"""The last label is no number, since resolvers read `127.1` and `0x7f000001` as addresses."""
MAX_NAME_CHARS = 253

Address = IPv4Address | IPv6Address


class Destination(NamedTuple):
    """A host and a port, in the one spelling that `destination` gives them."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def address(self) -> Address | None:
        """The host as an address, or None if it is a name."""
        try:
            return ip_address(self.host)
        except ValueError:
            return None


def destination(authority: str, default_port: int = 0) -> Destination:
    """Parses `HOST`, `HOST:PORT` or `[IPV6]:PORT`, or raises `ValueError`."""
    found = AUTHORITY.fullmatch(authority)
    if not found or not 0 < int(found["port"] or 1) < 65536:
        raise ValueError(f"{authority!r} is not a host with an optional port")
    port = int(found["port"] or default_port)
    if found["bracketed"]:
        return Destination(str(IPv6Address(found["bracketed"])), port)
    named = Destination(found["plain"].removesuffix(".").encode("idna").decode().lower(), port)
    if not (named.address or (NAME.fullmatch(named.host) and len(named.host) <= MAX_NAME_CHARS)):
        raise ValueError(f"{authority!r} is neither a host name nor an address")
    return named


def parse_entry(entry: str) -> list[Destination]:
    """Returns the patterns that an entry stands for, or raises `ValueError`. Port 0 is any port."""
    if entry == REGISTRIES:
        return [Destination(host, 443) for host in REGISTRY_HOSTS]
    if entry == "*" or entry.startswith(("*.", "*:")):
        host, port = destination(f"x{entry[1:]}")
        return [Destination(f"*{host[1:]}", port)]
    return [destination(entry)]


def allows(entries: Iterable[str], wanted: Destination) -> bool:
    """Whether an entry covers the destination. `*.example.org` covers neither `example.org` nor an address."""
    return any(
        host in (wanted.host, "*") or (host.startswith("*.") and wanted.host.endswith(host[1:]))
        for host, port in _patterns(entries)
        if port in (0, wanted.port)
    )


def lists_address(entries: Iterable[str], address: Address, port: int) -> bool:
    """Whether an entry names this very address. No name or wildcard does."""
    return any(pattern.address == address and pattern.port in (0, port) for pattern in _patterns(entries))


def entry_for(wanted: Destination) -> str:
    """Returns the entry that a question about the destination offers. The common registries are one choice."""
    return REGISTRIES if allows([REGISTRIES], wanted) else str(wanted)


def grant_for(entry: str) -> str:
    """Returns the grant that keeps an entry for a run or a project."""
    return GRANT_PREFIX + entry


def granted(grants: Iterable[str]) -> list[str]:
    """Returns the entries that these grants keep."""
    return [grant.removeprefix(GRANT_PREFIX) for grant in grants if grant.startswith(GRANT_PREFIX)]


def _patterns(entries: Iterable[str]) -> Iterable[Destination]:
    for entry in entries:
        try:
            yield from parse_entry(entry)
        except ValueError:  # settings are checked as they load, but a grant may be any text
            continue
