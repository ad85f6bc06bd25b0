"""The certificates and the proxy that a URL is reached with, and what it means when it cannot be."""

import os
import ssl
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from ipaddress import ip_address, ip_network
from typing import Literal, Self
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from runtime import __version__

LOOPBACK = "127.0.0.1", "localhost", "::1"
CERTIFICATE_VARIABLES = "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"
CONNECT_SECONDS = 15.0
KEEP_ALIVE_SECONDS = 120.0

Stage = Literal["certificate", "proxy", "refused", "connecting", "reading"]


class Disconnected(Exception):
    """A connection that failed, and the stage at which it did."""

    def __init__(self, stage: Stage, why: str) -> None:
        super().__init__(stage, why)
        self.stage, self.why = stage, why

    @classmethod
    def of(cls, error: BaseException) -> Self:
        """Classifies an error of any HTTP library's."""
        chain = list(causes(error))
        names = {type(cause).__name__ for cause in chain}
        why = next((str(cause) for cause in reversed(chain) if str(cause)), type(error).__name__).rstrip(".")
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in chain):
            return cls("certificate", why)
        if "ProxyError" in names or any(type(cause).__module__.startswith("socksio") for cause in chain):
            return cls("proxy", why)
        if not any(name.startswith(("ConnectError", "ConnectTimeout", "ClientConnector")) for name in names):
            return cls("reading", why)
        if any(isinstance(cause, ConnectionRefusedError) for cause in chain):
            return cls("refused", "connection refused")
        return cls("connecting", why)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields the error, and those that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        grouped = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = grouped or error.__cause__ or error.__context__


def http_client(url: str) -> httpx2.AsyncClient:
    """Returns an HTTP client for one server. It follows no redirect."""
    proxy = proxy_for(url)
    return httpx2.AsyncClient(
        headers={"user-agent": f"runtime/{__version__}"},
        verify=tls(url),
        proxy=httpx2.Proxy(proxy, ssl_context=tls(proxy) if proxy.startswith("https") else None) if proxy else None,
        trust_env=False,
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
        limits=httpx2.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS),
    )


def proxy_for(url: str) -> str:
    """Returns the proxy that applies to a URL, if one does. A proxy's loopback is not ours, so none applies to that."""
    parts = urlsplit(url)
    if parts.hostname in LOOPBACK:
        return ""
    proxies = getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return ""
    if exempts(proxies.get("no", ""), parts.hostname or ""):
        return ""
    return proxy.replace("socks://", "socks5://") if "://" in proxy else f"http://{proxy}"


def exempts(no_proxy: str, host: str) -> bool:
    """Returns whether `no_proxy` covers a host by a wildcard or an address range, which urllib does not read."""
    return any(_covers(entry.strip(), host) for entry in no_proxy.split(","))


def _covers(entry: str, host: str) -> bool:
    if entry.startswith("*"):
        return host.endswith(entry[1:].lower())
    try:
        return ip_address(host) in ip_network(entry, strict=False)
    except ValueError:
        return False


def tls(url: str) -> ssl.SSLContext:
    """Returns the TLS context for a URL. Certificates are slow to load, so plain HTTP gets one that trusts nobody."""
    if not url.lower().startswith("https"):
        return _trusting_nobody()
    return _trusting(tuple(filter(None, map(os.environ.get, CERTIFICATE_VARIABLES))))


@cache
def _trusting_nobody() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@cache
def _trusting(paths: tuple[str, ...]) -> ssl.SSLContext:
    """Returns a context that trusts the system's certificates, and those at these paths."""
    context = httpx2.create_ssl_context(trust_env=False)
    for path in dict.fromkeys(os.pathsep.join(paths).split(os.pathsep)):
        with suppress(OSError):  # it may be left over from another program, and not be needed
            context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
    return context


def certificate_advice() -> str:
    """Returns what to do about a certificate that is not trusted."""
    named = [f"{name} is {os.environ[name]}." for name in CERTIFICATE_VARIABLES if os.environ.get(name)]
    cure = "If your company or the server has its own certificate authority, set SSL_CERT_FILE to its PEM file."
    return " ".join([cure, *named])
