"""The confirm policy for `web_fetch`. It shares the sandbox's allowlist, and its grants."""

from typing import NamedTuple
from urllib.parse import quote, urlsplit

from msgspec.structs import replace

from runtime.core import hosts
from runtime.core.policies.rules import glob_match, names_only, words_of
from runtime.core.policies.verdicts import Case, allowed, rule_matched, truncate
from runtime.schemas.actions import Verdict

TOOL = "web_fetch"
PORTS = {"http": 80, "https": 443}
MAX_URL_CHARS = 8000
LEGAL = "%/?:@!$&'()*+,;=[]~"


class Url(NamedTuple):
    """A URL in the parts that a request is made of, so that what is fetched is what was judged."""

    scheme: str
    destination: hosts.Destination
    target: str

    @property
    def authority(self) -> str:
        """The host, with its port unless that is the scheme's own."""
        return str(self.destination).removesuffix(f":{PORTS[self.scheme]}")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.target}"


def parse_url(text: str) -> Url:
    """Parses an HTTP or HTTPS URL, or raises `ValueError`."""
    if len(text) > MAX_URL_CHARS:
        raise ValueError(f"it has over {MAX_URL_CHARS} characters")
    parts = urlsplit(text.strip())
    if parts.scheme not in PORTS:
        raise ValueError("it must start with http:// or https://")
    if "@" in parts.netloc:
        raise ValueError("it may not hold a user name or a password")
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return Url(parts.scheme, hosts.destination(parts.netloc, PORTS[parts.scheme]), quote(target, LEGAL))


def judge_fetch(case: Case) -> Verdict:
    """Returns the verdict on a call of `web_fetch`."""
    try:
        return judge_url(parse_url(str(case.action.arguments.get("url"))), case)
    except ValueError as error:
        return Verdict("deny", "bad URL", truncate(f"the URL cannot be used: {error}", 200))


def judge_url(url: Url, case: Case) -> Verdict:
    """Returns the verdict on one request, be it the first or a redirect."""
    wanted, config = url.destination, case.setup.config
    if rule := _rule_for(wanted, case.policy.deny):
        return rule_matched("deny", rule, f"{TOOL} {wanted}")
    listed = config.sandbox.allow_hosts
    if (address := wanted.address) and not address.is_global and not hosts.lists_address(listed, address, wanted.port):
        # No answer could allow it, so nobody is asked. Where a name leads is checked as it is resolved.
        return Verdict(
            "deny", "network", f'it is a private address; only the user can add "{wanted}" to sandbox.allow_hosts'
        )
    if hosts.allows(hosts.granted(case.grants), wanted):
        return allowed(f"grant {hosts.grant_for(str(wanted))}")
    offer = (hosts.grant_for(str(wanted)),)
    if case.mode != "yolo" and (rule := _rule_for(wanted, case.policy.ask)):
        return replace(rule_matched("ask", rule, f"{TOOL} {wanted}"), grants=offer)
    if hosts.allows(listed, wanted):
        return allowed("sandbox.allow_hosts")
    if rule := _rule_for(wanted, case.policy.allow):
        return allowed(f"allow {rule}")
    # It fetches from this machine, so it must not give a container's commands a network that they lack.
    if config.sandbox.ask_hosts and case.mode == "yolo" and config.environment.environment_class == "local":
        return allowed("mode yolo")
    if case.mode == "yolo" or not config.sandbox.ask_hosts:
        return Verdict("deny", "network", f"{wanted} is not in sandbox.allow_hosts")
    return Verdict("ask", "network", f"it wants to connect to {wanted}", offer)


def _rule_for(wanted: hosts.Destination, rules: tuple[str, ...]) -> str | None:
    """Returns the first rule that names the tool alone, or with an allowlist entry that covers the destination."""
    for rule in rules:
        name, *entries = words_of(rule)
        if names_only(rule, TOOL) or (glob_match(TOOL, name) and hosts.allows(entries, wanted)):
            return rule
    return None
