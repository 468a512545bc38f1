"""This module names a message's sender as personal taste knows it: its mailing list, or else its author."""

import re
from functools import lru_cache
from ipaddress import ip_network
from typing import NamedTuple

import cython

from spamicity.mail.address import address_key
from spamicity.mail.headers import Headers
from spamicity.mail.received import Network, client_of, outside_client
from spamicity.mail.sender_patterns import LIST_PREFIX, parse_list_id

# A sender's source is the network that its mail came from, or one of these.
PROVEN = "proven"
INSIDE = "inside"  # No Received field names a public client.
UNKNOWN = "unknown"  # It has no Received field.

_MAX_VALUE_LENGTH = cython.declare(cython.int, 1000)
_MAX_HOPS = 20
_MAX_ADDRESS_LENGTH = 254  # RFC 5321, 4.5.3.1.3.
_PLAIN_ADDRESS = re.compile(rb"([\w.=-]+)(?:\+[\w.=+-]*)?(@[\w.-]*\w)")


class Sender(NamedTuple):
    """A sender is `list:LIST-ID` or an address, with the source that tells it from its forgeries."""

    name: str
    source: str


def plain_address(address: bytes) -> str:
    """Return an address in its one spelling, without a `+extension`. Return nothing if it is no address."""
    if len(address) > _MAX_ADDRESS_LENGTH:
        return ""
    if found := _PLAIN_ADDRESS.fullmatch(address):  # This is many times quicker than parsing it.
        return (found[1] + found[2]).lower().decode()
    return address_key(address) if b"@" in address else ""


def claimed_author(headers: Headers) -> str:
    """Return the From address at a glance. Only `authors.only_author` says whether it is beyond doubt."""
    return _address_in(headers.value(b"from")[-_MAX_VALUE_LENGTH:])


@lru_cache(maxsize=4096)
def _address_in(value: bytes) -> str:
    _, bracket, rest = value.rpartition(b"<")
    return plain_address(rest.partition(b">" if bracket else b" ")[0])


def claimed_list(headers: Headers) -> str:
    """Return `list:LIST-ID`, or nothing if the message names no list."""
    value = headers.value(b"list-id")
    return _list_in(value[-_MAX_VALUE_LENGTH:]) if value else ""


@lru_cache(maxsize=1024)
def _list_in(value: bytes) -> str:
    list_id = parse_list_id(value.decode("latin-1"))
    return LIST_PREFIX + list_id if list_id else ""


def public_client(headers: Headers, relays: tuple[Network, ...]) -> bytes:
    """Return the first public client. The hops that delivery adds inside the site do not change it."""
    for field in headers.named(b"received")[:_MAX_HOPS]:
        if (clause := outside_client(field, relays)) and (client := client_of(clause)):
            return client[2]
    return b""


def network_of(client: bytes) -> str:
    """Return the network of a public client: the block in which one sender's servers usually are."""
    if b":" in client:
        return str(ip_network((client.decode(), 48), strict=False))
    return client.rpartition(b".")[0].decode() + ".0/24" if client else INSIDE
