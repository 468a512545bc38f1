"""The one form of a message that feeds both its tokens and its identity.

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
# Later ones are left out, as each is slow to read. MTAs take more hops than this for a loop.
_MAX_HOPS = cython.declare(cython.int, 200)
_MAX_SUBJECTS = cython.declare(cython.int, 10)

_BLOCK = max(MAX_HEADER_BYTES, MAX_BODY_BYTES) + 1024  # Small, as other threads wait while one is worked on.
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?\n*(?:From (?! *:)[^\n]*\n)?")
_ADDED_NAMES = b"""return-path delivered-to x-original-to envelope-to x-envelope-to x-envelope-from
    delivery-date x-haraka-uuid x-sieve bcc resent-bcc content-length lines status x-status x-keywords x-uid
    x-imap x-imapbase x-mozilla-status x-mozilla-status2 x-mozilla-keys x-bogosity x-spam* x-rspamd*
""".split()
_ADDED = cython.declare(cython.int, 1)
_HOP = cython.declare(cython.int, 2)
_SUBJECT = cython.declare(cython.int, 3)
_KINDS = HeaderNameTable({**dict.fromkeys(_ADDED_NAMES, _ADDED), b"received": _HOP, b"subject": _SUBJECT})


class Site(NamedTuple):
    """What this installation adds to mail, beyond what every site does."""

    subject_tag: str | None = None
    relays: tuple[Network, ...] = ()


def canonical(message: bytes | IO[bytes], site: Site) -> bytes:
    """LF line ends, and at most MAX_HEADER_BYTES + MAX_BODY_BYTES bytes whatever the message's size."""
    start: bytes
    file: IO[bytes] | None = None
    if isinstance(message, bytes) and len(message) <= MAX_BODY_BYTES:
        start = message.replace(b"\r", b"")
    else:
        file = BytesIO(message) if isinstance(message, bytes) else message
        start = _filled(b"", file)
    preamble = _PREAMBLE.match(start) if start and start[0] in (0xEF, ord("\n"), ord("F")) else None
    head = Headers(start[:MAX_HEADER_BYTES], min(preamble.end(), MAX_HEADER_BYTES) if preamble else 0)
    body_start: cython.Py_ssize_t = head.end
    if file is not None:
        body = _filled(start[body_start:], file)
        if len(body) > _BLOCK or len(body.rstrip(b"\n")) > MAX_BODY_BYTES:
            body = excerpt(_blocks(body, file))
        start, body_start = body, 0
    pieces: list[bytes] = _kept(head, site)
    pieces += (b"\n", _without_blank_ends(start, body_start, len(start)), b"\n")
    return b"".join(pieces)


@cython.cfunc
def _without_blank_ends(raw: cython.p_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> bytes:
    while start < end and raw[start] == 10:
        start += 1
    while start < end and raw[end - 1] == 10:
        end -= 1
    return raw[start:end]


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
def _kept(head: Headers, site: Site) -> list[bytes]:
    """Received lines count from the first public client on: those above it are our site's own."""
    kept: list[bytes] = [b""]  # The border's place.
    kinds: bytearray = head.kinds(_KINDS)
    span = head.span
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
            border = outside_client(span(at, at + 1), site.relays)
            kept[0] = border + b"\n" if border else b""
    if run_start < len(kinds):
        last: bytes = span(run_start, len(kinds))
        kept.append(last if last.endswith(b"\n") else last + b"\n")
    return kept


_IDENTIFYING = (b"from", b"to", b"subject", b"date", b"message-id")


def identity(content: bytes) -> bytes:
    """Of canonical content. Refolding, mbox quoting and fields added on the way do not change it."""
    head = Headers(content)
    values = [head.value(name) for name in _IDENTIFYING]
    return sha256(b"\0".join([*values, content[head.end :]]).translate(None, b" \t\n>")).digest()[:16]
