"""This module reads from a Received field (RFC 5321, 4.4) who handed the message over."""

import re
from _socket import AF_INET, inet_pton  # `socket` itself is slow to import.
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address

import cython

from spamicity.mail.headers import Headers

Network = IPv4Network | IPv6Network
Client = tuple[bytes, bytes, bytes]  # HELO, name and address.

MAX_RECEIVED_LENGTH = 4000

_FROM_CLAUSE = re.compile(rb"received:\s*from\s+(\S+)(.*)", re.IGNORECASE | re.DOTALL)
_ADDRESS = re.compile(rb"[\[(](?:IPv6:)?(\d+\.[\d.]{5,11}|[\da-fA-F]*:[\da-fA-F:.]+)[\])]")
# Exim writes a nameless client's address where the others write its HELO, and then what the client claims.
_EXIM_CLAIMS = re.compile(rb"\s*\((?:port=\d+[ )]|helo=|ident=)")
# The client chooses qmail's HELO comment, and the ident string that Sendmail and qmail put before an "@".
_OTHER_CLAIMS = re.compile(rb"\((?:(?:HELO|EHLO) [^\s()]*\)|[^\s(]*@)")
_NAME = re.compile(rb"[(@]([\w.-]*\w)\.?\s+$")
# This is how most MTAs write the client. qmail's HELO comment has the same shape, but another follows it.
_NAME_AND_ADDRESS = re.compile(rb"\((?!HELO \S+ \()(?:[^\s(]+\s+){1,2}\[(?:IPv6:)?([\da-fA-F:.]+)\]")
# No other first number starts an IPv4 range that is set aside (RFC 6890).
_SPECIAL_OCTETS = frozenset((0, 10, 100, 127, 169, 172, 192, 198, 203, *range(224, 256)))
_MAX_CLAUSE_LENGTH = cython.declare(cython.int, 600)


def client_of(received: bytes) -> Client | None:
    """Return who handed the message over, if the Received field names their address."""
    return _client_in(_before_by(received))


def is_doubtful(received: bytes) -> bool:
    """Whether a client's own text may have hidden its address in the field, or may pose as that address."""
    client = client_of(received)
    if client is None and len(received) >= _MAX_CLAUSE_LENGTH:
        return True
    named = _NAME_AND_ADDRESS.findall(received, 0, MAX_RECEIVED_LENGTH)
    return len(received) > MAX_RECEIVED_LENGTH or any(not client or each != client[2] for each in named)


def real_client(headers: Headers, relays: tuple[Network, ...]) -> bytes | None:
    """Return the first client that is no relay. Only relays wrote the Received lines down to it."""
    for field in headers.named(b"received"):
        if is_doubtful(field):
            return b"unknown"  # With None, the relay's own address would count.
        client = client_of(field)
        if client is None or not is_within(client[2], relays):
            return client[2] if client else None
    return None


def outside_client(received: bytes, relays: tuple[Network, ...]) -> bytes | None:
    """Return the field's from-clause in one spelling, if it names a public client that is not our relay."""
    found = _public_client_in(_before_by(received))
    return found[1] if found and not (relays and is_within(found[0], relays)) else None


@cython.cfunc
def _before_by(field: bytes) -> bytes:
    """Cut the field before "by". Without its id and date, a client's next message hits the cache."""
    received: cython.p_uchar = field
    end: cython.int = min(len(field), _MAX_CLAUSE_LENGTH)
    words: cython.int = 0
    at: cython.int
    for at in range(10, end - 2):
        if received[at - 1] <= 32 < received[at]:
            words += 1  # The first two are "from" and the HELO, which may be any word.
            if (
                words > 2
                and received[at] == ord("b")
                and received[at + 1] == ord("y")
                and received[at + 2] <= 32
            ):
                return received[:at]
    return received[:end]


def _client_in(clause: bytes) -> Client | None:
    found = _FROM_CLAUSE.match(clause)
    if not found:
        return None
    helo, comment = found[1], found[2].partition(b";")[0]
    in_first_word = _ADDRESS.match(helo)
    if in_first_word and _EXIM_CLAIMS.match(comment):
        return helo, b"unknown", in_first_word[1]
    comment = _OTHER_CLAIMS.sub(b"(", comment)
    # In a clause that was cut short, the true address may be in the part that is gone.
    address = _ADDRESS.search(comment) or (in_first_word if len(clause) < _MAX_CLAUSE_LENGTH else None)
    if not address:
        return None
    name = _NAME.search(comment, 0, address.start())
    return helo, name[1] if name else b"unknown", address[1]


@lru_cache(maxsize=4096)
def _public_client_in(clause: bytes) -> tuple[bytes, bytes] | None:
    client = _client_in(clause)
    return (client[2], from_clause(*client)) if client and is_public(client[2]) else None


def from_clause(helo: bytes, name: bytes, address: bytes) -> bytes:
    return b"".join((b"Received: from ", helo, b" (", name, b" [", address, b"])"))


def is_within(address: bytes, networks: tuple[Network, ...]) -> bool:
    try:
        return any(ip_address(address.decode()) in network for network in networks)
    except ValueError:
        return False


def is_public(address: bytes) -> bool:
    try:
        if address.find(b":") < 0 and inet_pton(AF_INET, address.decode())[0] not in _SPECIAL_OCTETS:
            return True  # `ipaddress` is slow, and most clients are new to the cache.
        return ip_address(address.decode()).is_global
    except (ValueError, OSError):
        return False
