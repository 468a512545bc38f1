"""Received lines: which of them our own site wrote, and who handed the message to it."""

import re
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address

Network = IPv4Network | IPv6Network

_FROM_CLAUSE = re.compile(rb"received:\s*from\s+(\S+)([^;]*)", re.IGNORECASE)
_BY = re.compile(rb"\sby\s")
_ADDRESS = re.compile(rb"[\[(](?:IPv6:)?(\d+\.[\d.]{5,11}|[\da-fA-F]*:[\da-fA-F:.]+)[\])]")
_NAME = re.compile(rb"[(@]([\w.-]*\w)\.?\s+$")
_LONGEST_CLAUSE = 600


def client_of(received: bytes) -> tuple[bytes, bytes, bytes] | None:
    """The HELO, name and address in a Received field, if it names an address."""
    clause = _FROM_CLAUSE.match(received, 0, _LONGEST_CLAUSE)
    if not clause:
        return None
    helo, comment = clause[1], _BY.split(clause[2], 1)[0]
    # Exim writes a nameless client's address where the others write its HELO.
    address = _ADDRESS.search(comment) or _ADDRESS.match(helo)
    if not address:
        return None
    name = _NAME.search(comment, 0, address.start())
    return helo, name[1] if name else b"unknown", address[1]


def from_clause(helo: bytes, name: bytes, address: bytes) -> bytes:
    return b"Received: from %b (%b [%b])" % (helo, name, address)


def is_within(address: bytes, networks: tuple[Network, ...]) -> bool:
    try:
        return any(ip_address(address.decode()) in network for network in networks)
    except ValueError:
        return False


@lru_cache(maxsize=4096)
def is_public(address: bytes) -> bool:
    try:
        return ip_address(address.decode()).is_global
    except ValueError:
        return False
