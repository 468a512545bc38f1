"""This module makes a message's canonical form, from which both its tokens and its identity come.

It leaves out what delivery, quarantine and release add, so the copy that the milter saw and the
copy in a mailbox are the same lesson.
"""

import re
from collections.abc import Iterator
from hashlib import sha256
from io import BytesIO
from typing import IO, NamedTuple

import cython

from spamicity.mail.excerpt import MAX_BODY_BYTES, excerpt
from spamicity.mail.headers import HeaderNameTable, Headers
from spamicity.mail.received import Network, outside_client
from spamicity.mail.subject import remove_tags

MAX_HEADER_BYTES = 256 * 1024
# Later fields are left out, as each is slow to read. MTAs take this many hops for a loop (RFC 5321, 6.3).
_MAX_HOPS = cython.declare(cython.int, 200)
_MAX_SUBJECTS = cython.declare(cython.int, 10)

_BLOCK_SIZE = (
    max(MAX_HEADER_BYTES, MAX_BODY_BYTES) + 1024
)  # Small, as other threads wait while one is worked on.
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?\n*(?:From (?! *:)[^\n]*\n)?")
_ADDED_NAMES = b"""return-path delivered-to x-original-to envelope-to x-envelope-to x-envelope-from
    delivery-date x-haraka-uuid x-sieve bcc resent-bcc content-length lines status x-status x-keywords x-uid
    x-imap x-imapbase x-mozilla-status x-mozilla-status2 x-mozilla-keys x-bogosity x-spam* x-rspamd*
    x-gmail-labels x-gm-labels x-gm-thrid x-gm-msgid
""".split()
_ADDED = cython.declare(cython.int, 1)
_HOP = cython.declare(cython.int, 2)
_SUBJECT = cython.declare(cython.int, 3)
_KINDS = HeaderNameTable({**dict.fromkeys(_ADDED_NAMES, _ADDED), b"received": _HOP, b"subject": _SUBJECT})


class Site(NamedTuple):
    """A Site says what this installation adds to mail, beyond what every site does."""

    subject_tag: str | None = None
    relays: tuple[Network, ...] = ()


def canonical(message: bytes | IO[bytes], site: Site) -> bytes:
    """Return the canonical form, with LF line ends and at most MAX_HEADER_BYTES + MAX_BODY_BYTES bytes."""
    start: bytes
    file: IO[bytes] | None = None
    if isinstance(message, bytes) and len(message) <= MAX_BODY_BYTES:
        start = message.replace(b"\r", b"")
    else:
        file = BytesIO(message) if isinstance(message, bytes) else message
        start = _read_block(b"", file)
    preamble = _PREAMBLE.match(start) if start and start[0] in (0xEF, ord("\n"), ord("F")) else None
    headers = Headers(start[:MAX_HEADER_BYTES], min(preamble.end(), MAX_HEADER_BYTES) if preamble else 0)
    body_start = headers.end
    if file is not None:
        body = _read_block(start[body_start:], file)
        if len(body) > _BLOCK_SIZE or len(body.rstrip(b"\n")) > MAX_BODY_BYTES:
            body = excerpt(_blocks(body, file))
        start, body_start = body, 0
    pieces: list[bytes] = _kept_fields(headers, site)
    pieces += (b"\n", start[body_start:].strip(b"\n"), b"\n")
    return b"".join(pieces)


def _read_block(pending: bytes, file: IO[bytes]) -> bytes:
    """Extend `pending`, without CRs, until it is longer than a block or the file ends."""
    while len(pending) <= _BLOCK_SIZE and (more := file.read(_BLOCK_SIZE)):
        pending += more.replace(b"\r", b"")
    return pending


def _blocks(pending: bytes, file: IO[bytes]) -> Iterator[bytes]:
    """Yield blocks counted from the body's start, so that headers and line ends cannot shift them."""
    while len(pending) > _BLOCK_SIZE:
        yield pending[:_BLOCK_SIZE]
        pending = _read_block(pending[_BLOCK_SIZE:], file)
    yield pending.rstrip(b"\n")


@cython.cfunc
def _kept_fields(headers: Headers, site: Site) -> list[bytes]:
    """Return the fields to keep. Received fields above the first public client's are our site's own."""
    kept: list[bytes] = [b""]  # The first entry is for the public client's Received field.
    kinds: bytearray = headers.kinds(_KINDS)
    span = headers.span
    run_start: cython.int = 0
    hops: cython.int = 0
    subjects: cython.int = 0
    at: cython.int
    for at in range(len(kinds)):
        if not kinds[at] or (kinds[at] == _HOP and kept[0]):
            continue
        if run_start < at:
            kept.append(span(run_start, at))
        run_start = at + 1
        hops += kinds[at] == _HOP
        subjects += kinds[at] == _SUBJECT
        if kinds[at] == _SUBJECT and subjects <= _MAX_SUBJECTS:
            kept.append(remove_tags(span(at, at + 1), site.subject_tag))
        elif kinds[at] == _HOP and hops <= _MAX_HOPS:
            client = outside_client(span(at, at + 1), site.relays)
            kept[0] = client + b"\n" if client else b""
    if run_start < len(kinds):
        last: bytes = span(run_start, len(kinds))
        kept.append(last if last.endswith(b"\n") else last + b"\n")
    return kept


_IDENTIFYING = (b"from", b"to", b"subject", b"date", b"message-id")


def identity(content: bytes) -> bytes:
    """Return a digest of canonical content that refolding, mbox quoting and added fields do not change."""
    headers = Headers(content)
    values = [headers.value(name) for name in _IDENTIFYING]
    return sha256(b"\0".join([*values, content[headers.end :]]).translate(None, b" \t\n>")).digest()[:16]
