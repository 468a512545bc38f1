"""The one form of a message that feeds both its tokens and its identity.

It leaves out what delivery, quarantine and release add, so the copy that the milter saw and the
copy in a mailbox are the same lesson.
"""

import re
from collections.abc import Iterator
from io import BytesIO
from typing import IO, NamedTuple

import cython

from spamicity.message.excerpt import BODY_LIMIT, excerpt
from spamicity.message.fields import Field, Split, split_fields
from spamicity.message.hops import Network, outside_client
from spamicity.message.subject import untagged

HEAD_LIMIT = 256 * 1024

_BLOCK = max(HEAD_LIMIT, BODY_LIMIT) + 1024  # Small, as other threads wait while one is worked on.
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?\n*(?:From (?! *:)[^\n]*\n)?")
_ADDED_NAMES = frozenset(
    b"""return-path delivered-to x-original-to envelope-to x-envelope-to x-envelope-from delivery-date
    x-haraka-uuid x-sieve bcc resent-bcc content-length lines status x-status x-keywords x-uid x-imap
    x-imapbase x-mozilla-status x-mozilla-status2 x-mozilla-keys x-bogosity""".split()
)


class Site(NamedTuple):
    """What this installation adds to mail, beyond what every site does."""

    subject_tag: str | None = None
    relays: tuple[Network, ...] = ()


def canonical(message: bytes | IO[bytes], site: Site) -> bytes:
    """LF line ends, and at most HEAD_LIMIT + BODY_LIMIT bytes whatever the message's size."""
    return canonical_split(message, site).joined()


def canonical_split(message: bytes | IO[bytes], site: Site) -> Split:
    start: bytes
    file: IO[bytes] | None = None
    if isinstance(message, bytes) and len(message) <= BODY_LIMIT:
        start = message.replace(b"\r", b"")
    else:
        file = BytesIO(message) if isinstance(message, bytes) else message
        start = _filled(b"", file)
    preamble = _PREAMBLE.match(start)
    fields, head_end = split_fields(start[:HEAD_LIMIT], preamble.end() if preamble else 0)
    body: bytes = start[head_end:]
    if file is not None:
        body = _filled(body, file)
        if len(body) > _BLOCK or len(body.rstrip(b"\n")) > BODY_LIMIT:
            body = excerpt(_blocks(body, file))
    return Split(_head(fields, site), b"".join((b"\n", body.strip(b"\n"), b"\n")))


def _filled(pending: bytes, file: IO[bytes]) -> bytes:
    """More than a block without its CRs, unless the file ends first."""
    while len(pending) <= _BLOCK and (more := file.read(_BLOCK)):
        pending += more.replace(b"\r", b"")
    return pending


def _blocks(pending: bytes, file: IO[bytes]) -> Iterator[bytes]:
    """Counted from the body's start, so that an excerpt depends neither on headers nor on line ends."""
    while len(pending) > _BLOCK:
        yield pending[:_BLOCK]
        pending = _filled(pending[_BLOCK:], file)
    yield pending.rstrip(b"\n")


@cython.cfunc
def _head(fields: list[Field], site: Site) -> list[Field]:
    """Received lines count from the first public client on: those above it are our site's own."""
    kept: list[Field] = []
    border: bytes | None = None
    name: bytes
    field: bytes
    for each in fields:
        name, field = each
        if name in _ADDED_NAMES or (name[0] == ord("x") and name.startswith((b"x-spam", b"x-rspamd"))):
            continue
        if border is None and name == b"received":
            if border := outside_client(field, site.relays):
                kept.insert(0, (name, border + b"\n"))
        elif name == b"subject":
            if field := untagged(field, site.subject_tag):
                kept.append((name, field))
        else:
            kept.append(each if field[-1] == 10 else (name, field + b"\n"))
    return kept
