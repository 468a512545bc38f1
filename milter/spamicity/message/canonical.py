"""The one form of a message that feeds both its tokens and its identity.

It leaves out what delivery, quarantine and release add, so the copy that the milter saw and the
copy in a mailbox are the same lesson.
"""

import re
from collections.abc import Iterator
from io import BytesIO
from itertools import chain
from typing import IO, NamedTuple

import cython

from spamicity.message.excerpt import BODY_LIMIT, excerpt
from spamicity.message.fields import Field, split_fields
from spamicity.message.hops import Network, client_of, from_clause, is_public, is_within
from spamicity.message.subject import untagged

HEAD_LIMIT = 256 * 1024

_BLOCK = 1024 * 1024
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?\n*(?:From (?! *:)[^\n]*\n)?")
_ADDED_NAMES = frozenset(
    b"""return-path delivered-to x-original-to envelope-to x-envelope-to x-envelope-from delivery-date
    x-haraka-uuid x-sieve bcc resent-bcc content-length lines status x-status x-keywords x-uid x-imap
    x-imapbase x-mozilla-status x-mozilla-status2 x-mozilla-keys x-bogosity""".split()
)
_VERDICT_PREFIXES = (b"x-spam", b"x-rspamd")


class Site(NamedTuple):
    """What this installation adds to mail, beyond what every site does."""

    subject_tag: str | None = None
    relays: tuple[Network, ...] = ()


def canonical(message: bytes | IO[bytes], site: Site) -> bytes:
    """LF line ends, and at most HEAD_LIMIT + BODY_LIMIT bytes whatever the message's size."""
    start: bytes
    later: Iterator[bytes] | None = None
    if isinstance(message, bytes) and len(message) <= BODY_LIMIT:
        start = message.replace(b"\r", b"")
    else:
        later = _blocks(BytesIO(message) if isinstance(message, bytes) else message)
        start = next(later, b"")
    preamble = _PREAMBLE.match(start)
    fields, head_end = split_fields(start[:HEAD_LIMIT], preamble.end() if preamble else 0)
    body: bytes = start[head_end:]
    if later is not None and len(body) > BODY_LIMIT:
        body = excerpt(chain([body], later))
    return _head(fields, site) + body.strip(b"\n") + b"\n"


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Blocks of one size after CRLF became LF, so that an excerpt does not depend on line ends."""
    pending = b""
    while block := file.read(_BLOCK):
        pending += block.replace(b"\r", b"")
        if len(pending) >= _BLOCK:
            yield pending[:_BLOCK]
            pending = pending[_BLOCK:]
    yield pending


@cython.cfunc
def _head(fields: list[Field], site: Site) -> bytes:
    """Received lines count from the first public client on: those above it are our site's own."""
    kept: list[bytes] = []
    border = b""
    name: bytes
    field: bytes
    for name, field in fields:
        if name == b"received" and not border:
            client = client_of(field)
            if client and is_public(client[2]) and not is_within(client[2], site.relays):
                border = from_clause(*client) + b"\n"
        elif name not in _ADDED_NAMES and not name.startswith(_VERDICT_PREFIXES):
            if name == b"subject":
                field = untagged(field, site.subject_tag)
            kept.append(field if field.endswith(b"\n") or not field else field + b"\n")
    return border + b"".join(kept) + b"\n"
