"""Which destinations an allowlist covers, and which addresses pass. Nothing here opens a connection."""

import pytest

from runtime.adapters.network.addresses import Refused, checked_addresses
from runtime.core.hosts import allows, destination, entry_for, parse_entry

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("entry", "covered", "others"),
    [
        ("Example.test", "example.test:1 EXAMPLE.test.:443", "a.example.test:1 xexample.test:1 example.test.x:1"),
        ("*.example.test", "a.example.test:1 a.b.example.test:2", "example.test:1 xexample.test:1"),
        ("example.test:443", "example.test:443", "example.test:80 example.test:4430"),
        ("bücher.test", "xn--bcher-kva.test:1", "bucher.test:1"),
        ("[0:0::1]:80", "[::1]:80", "[::1]:81 127.0.0.1:80"),
        ("*:443", "a.test:443", "a.test:22"),
    ],
)
def test_an_entry_covers_what_it_names_and_no_more(entry, covered, others):
    assert [text for text in f"{covered} {others}".split() if allows([entry], destination(text))] == covered.split()


@pytest.mark.parametrize(
    "text",
    ["", "https://a.test", "a.test/x", "a b", "a..test", "a:0", "a:65536", "u@a.test", "a.*.test", "*a.test", "::1",
     "127.1", "2130706433", "0x7f000001", "*.0.0.1", "a.test\n", "a\x1b[2J.test", "@other", "x" * 64],
)  # fmt: skip
def test_what_is_no_host_is_refused(text):
    with pytest.raises(ValueError):
        parse_entry(text)


def test_a_question_offers_the_registries_together_and_any_other_host_alone():
    offered = entry_for(destination("crates.io:443"))
    assert allows([offered], destination("sum.golang.org:443")) and not allows([offered], destination("crates.io:22"))
    assert entry_for(destination("Example.test", 80)) == "example.test:80"


def answering(*addresses):
    async def resolver(name):
        return addresses

    return resolver


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "127.9.9.9", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1",
     "224.0.0.1", "255.255.255.255", "::1", "::", "fe80::1", "fd00::1", "fec0::1", "ff0e::1", "::ffff:10.0.0.1",
     "::10.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::1"],
)  # fmt: skip
async def test_an_internal_address_passes_only_if_it_is_itself_listed(address):
    wanted, literal = destination("a.test:80"), f"[{address}]" if ":" in address else address
    with pytest.raises(Refused, match=r"sandbox\.allow_hosts"):
        await checked_addresses(wanted, ["a.test", "*", f"{literal}:81"], answering(address))
    assert len(await checked_addresses(wanted, [f"{literal}:80"], answering(address))) == 1


async def test_of_a_mixed_answer_only_the_public_addresses_are_kept():
    resolver = answering("10.0.0.1", "93.184.216.34", "::1", "2606:2800::1")
    assert await checked_addresses(destination("a.test:80"), [], resolver) == ["93.184.216.34", "2606:2800::1"]
