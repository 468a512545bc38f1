"""The From field is read here in two ways: strictly for allow rules, and broadly for block rules."""

import re
from functools import lru_cache
from typing import TypeVar
from unicodedata import normalize

from spamicity.mail.address import MailAddress, parse_address
from spamicity.mail.headers import QUOTED, decoded, value_of, without_comments

MAX_FROM_LENGTH = 1000
MAX_AUTHORS = 16

_MAX_PART_LENGTH = 120  # Of the text on each side of an at sign.
_Item = TypeVar("_Item")

_NAME_AND_ADDRESS = re.compile(rf'(?P<name>(?:{QUOTED}|[^"<>])*+)<(?P<address>(?:{QUOTED}|[^"<>])*+)>[ ;,]*')
# The name here is that of a group.
_BARE_ADDRESS = re.compile(rf'(?P<name>(?:{QUOTED}|[^"<>:])*+:|)(?P<address>(?:{QUOTED}|[^"<>:;,])*+)[ ;,]*')
_REVERSED_LOCAL_PART = re.compile(r'(?:"[^"]*"(?=[\s<,:;.]|$)|[^\s"(),:;<>@\[\\\]])*')
_OPENING_QUOTES = re.compile(r"^(?:'|[^\w\x00-\x7f])+")
_DOMAIN = re.compile(r"(?:[\w.-]|[^\x00-\x7f\s])*")
_ASCII_DOMAIN = re.compile(r"[\w.-]*", re.ASCII)
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")


def possible_authors(fields: list[bytes]) -> list[MailAddress]:
    """Return each address that a reader could take for the author, even one in a name or a comment."""
    value = b", ".join(map(value_of, _both_ends(fields)))
    if len(value) > MAX_FROM_LENGTH:  # Padding must not hide an address.
        parts = _both_ends(value.split(b"@"))
        value = b"@".join(map(_without_middle, parts))
    shown = _INVISIBLE.sub("", normalize("NFKC", decoded(value)))
    # The obsolete syntax allows comments and spaces inside an address (RFC 5322, 4.4).
    mailboxes = " ".join((without_comments(value.decode(errors="replace")) or "").split()).split(",")
    closed_up = " ".join(re.sub(" ?([@.]) ?", r"\1", each.rpartition("<")[2]) for each in mailboxes)
    spellings = dict.fromkeys(_around_at_signs(closed_up) + _around_at_signs(shown))
    found = (_address_of(local, domain) for local, domain in _both_ends(list(spellings)))
    return list(dict.fromkeys(filter(None, found)))


def only_author(fields: list[bytes]) -> MailAddress | None:
    """Return the author if there is one From field, and every reader would see that one address in it."""
    if len(fields) != 1 or len(fields[0]) > MAX_FROM_LENGTH:
        return None
    return _only_author_in(fields[0])


@lru_cache(maxsize=4096)
def _only_author_in(field: bytes) -> MailAddress | None:
    text = without_comments(value_of(field).decode(errors="replace")) or ""
    found = _NAME_AND_ADDRESS.fullmatch(text) or _BARE_ADDRESS.fullmatch(text)
    if not found:
        return None
    address = found["address"].strip()
    # Programs disagree about source routes, encoded words in an address, and at signs outside quotes.
    if address.startswith("@") or "=?" in address:
        return None
    if "@" in re.sub(QUOTED, "", found["name"]).replace(address, ""):
        return None
    author = parse_address(address)
    return author if author and possible_authors([field]) == [author] else None


def _around_at_signs(text: str) -> list[tuple[str, str]]:
    """Return what may be a local part and a domain, for the first and the last at signs."""
    parts = text.split("@")
    pairs = []
    for at in _both_ends(list(range(1, len(parts)))):
        local = _start(_REVERSED_LOCAL_PART, parts[at - 1][::-1])[::-1]
        pairs.append((_OPENING_QUOTES.sub("", local), _start(_DOMAIN, parts[at]).rstrip(".")))
    return pairs


def _address_of(local: str, domain: str) -> MailAddress | None:
    # If the domain is not valid, a foreign quotation mark or the like may have been taken for its end.
    address = parse_address(f"{local}@{domain}") or parse_address(f"{local}@{_start(_ASCII_DOMAIN, domain)}")
    return address if address and "." in address.domain else None


def _start(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.match(text, 0, _MAX_PART_LENGTH)
    return found[0] if found else ""


def _without_middle(part: bytes) -> bytes:
    if len(part) <= 2 * _MAX_PART_LENGTH:
        return part
    return part[:_MAX_PART_LENGTH] + b" " + part[-_MAX_PART_LENGTH:]


def _both_ends(items: list[_Item]) -> list[_Item]:
    """Cut a long list to its first and last items, which are those that mail programs show."""
    half = MAX_AUTHORS // 2
    return items if len(items) <= MAX_AUTHORS else items[:half] + items[-half:]
