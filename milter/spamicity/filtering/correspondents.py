"""This module hashes the mail that a person sends, and recognizes what comes back for it."""

import re
from collections.abc import Iterable
from functools import lru_cache

from spamicity.mail.headers import HeaderNameTable, Headers
from spamicity.mail.message_ids import keyed_hash, message_ids
from spamicity.mail.senders import plain_address

MAX_RECIPIENTS = 100  # Of one sent message. The others do not become correspondents.
MAX_QUOTED_IDS = 20
MAX_BOUNCE_BYTES = 64 * 1024
MAX_BOUNCE_ADDRESSES = 50
_MAX_REFERENCES_LENGTH = 8000

_AUTOMATIC_FIELDS = HeaderNameTable(
    dict.fromkeys(b"list-id list-post list-unsubscribe x-autoreply x-autorespond".split(), 1)
)
_AUTOMATIC_PRECEDENCES = (b"bulk", b"list", b"junk", b"auto_reply")
_ADDRESS = re.compile(rb"(?<![\w.=+-])[\w.=+-]{1,64}+@[\w.-]{0,250}\w")
_RETURNED_ID = re.compile(rb"\n[> ]{0,4}message-id:\s{0,20}<([^<>\s]{1,500})>", re.IGNORECASE)


def is_automatic(headers: Headers) -> bool:
    """Tell whether a program wrote it: an auto-reply (RFC 3834), a report (RFC 6522) or a list's mail."""
    return (
        any(headers.kinds(_AUTOMATIC_FIELDS))
        or headers.value(b"auto-submitted").lower().partition(b";")[0].strip() not in (b"", b"no")
        or headers.value(b"precedence").lower() in _AUTOMATIC_PRECEDENCES
        or headers.value(b"content-type").lower().startswith(b"multipart/report")
    )


@lru_cache(maxsize=4096)
def address_hash(key: int, address: str) -> int:
    return keyed_hash(key, b"to", address.encode())


def reply_hash(key: int, message_id: bytes, address: str) -> int:
    """Return the hash that only a reply from this address, or a bounce for it, has."""
    return keyed_hash(key, b"reply", address.encode(), message_id)


def hashes_of_sent(key: int, headers: Headers, recipients: Iterable[bytes]) -> list[int]:
    addresses = list(dict.fromkeys(filter(None, map(plain_address, recipients))))[:MAX_RECIPIENTS]
    hashes = [address_hash(key, address) for address in addresses]
    for message_id in message_ids(headers.value(b"message-id"))[:1]:
        hashes += [reply_hash(key, message_id, address) for address in addresses]
    return hashes


def quoted_ids(headers: Headers) -> list[bytes]:
    """Return the ids of the messages that it answers, the nearest first."""
    parents = message_ids(headers.value(b"in-reply-to")[:_MAX_REFERENCES_LENGTH])
    references = message_ids(headers.value(b"references")[-_MAX_REFERENCES_LENGTH:])
    return list(dict.fromkeys([*parents, *reversed(references)]))[:MAX_QUOTED_IDS]


def returned_ids(headers: Headers) -> list[bytes]:
    """Return the ids in the headers that a bounce returns in its body."""
    found = _RETURNED_ID.findall(headers.message, headers.end, headers.end + MAX_BOUNCE_BYTES)
    return found[:MAX_QUOTED_IDS]


def named_addresses(headers: Headers) -> list[str]:
    """Return the addresses in a bounce's body. Each MTA has its own way to name the one that failed."""
    found = _ADDRESS.findall(headers.message, headers.end, headers.end + MAX_BOUNCE_BYTES)
    return [plain_address(each) for each in list(dict.fromkeys(found))[:MAX_BOUNCE_ADDRESSES]]
