"""A sender pattern is an entry of an allowlist or a blocklist: an address, a domain, a list or a network."""

import re
from contextlib import suppress
from functools import cache
from ipaddress import ip_network
from typing import TYPE_CHECKING

from spamicity.mail.address import normal_domain, parse_address

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList

LIST_PREFIX = "list:"

_EXAMPLES = "user@example.org, example.org, list:dev.example.org or 192.0.2.0/24"
_LIST_ID = re.compile(
    r"[\w!#$%&'*+/=?^`{|}~-]+(?:\.[\w!#$%&'*+/=?^`{|}~-]+)+", re.ASCII
)  # RFC 2919, section 2.
_MAX_LIST_ID_LENGTH = 255


def normal_sender_pattern(pattern: str) -> str:
    """Return a pattern in its normalized spelling. Raise ValueError for one that can match nothing."""
    text = pattern.strip().lower()
    normal: object = None
    if text.startswith(LIST_PREFIX) or (text.startswith("<") and "@" not in text):
        normal = (list_id := parse_list_id(text.removeprefix(LIST_PREFIX))) and LIST_PREFIX + list_id
    elif re.fullmatch(r"[\d./]+|[\[\]\da-f.]*:[\[\]\da-f:./]*", text):
        with suppress(ValueError):
            normal = ip_network(re.sub(r"[\[\]]", "", text), strict=False)
    elif "*" not in text and "@" in text.removeprefix("@"):
        address = parse_address(text)
        normal = address and "." in address.domain and address
    elif domain := normal_domain(text.lstrip("@.")):
        # A name without a dot is meant as a top-level domain, or is a word that no address ends in.
        normal = ("." in domain or public_suffixes().is_public(domain, accept_unknown=False)) and domain
    if not normal:
        raise ValueError(f"{pattern!r} is no address or domain, list or network; write {_EXAMPLES}")
    return str(normal)


def is_network(pattern: str) -> bool:
    return "/" in pattern and "@" not in pattern and not pattern.startswith(LIST_PREFIX)


def parse_list_id(value: str) -> str | None:
    """Return the identifier in the value of a List-Id header."""
    text = value.rpartition("<")[2].partition(">")[0].strip().lower()
    return text if len(text) <= _MAX_LIST_ID_LENGTH and _LIST_ID.fullmatch(text) else None


def patterns_for(address: str) -> list[str]:
    """Return the patterns that match an address: itself, its domain, and each domain above that."""
    labels = address.rpartition("@")[2].split(".")[-10:]
    return [address, *(".".join(labels[at:]) for at in range(len(labels)))]


def specificity(pattern: str) -> int:
    """Of two patterns in one list that match a message, the one with the higher number decides."""
    if "@" in pattern:
        return 300
    return 200 if pattern.startswith(LIST_PREFIX) else 0 if is_network(pattern) else pattern.count(".") + 1


@cache
def public_suffixes() -> "PublicSuffixList":
    from publicsuffixlist import PublicSuffixList  # Few messages need the list, and it is slow to load.

    return PublicSuffixList()
