"""This module unpacks a report that a user sent by forwarding mail as an attachment."""

import binascii
import re
from collections.abc import Iterator
from contextlib import suppress
from email.message import Message

from spamicity.mail.canonical import MAX_HEADER_BYTES
from spamicity.mail.headers import MAX_VALUE_LENGTH, Headers, decoded
from spamicity.util.errors import SpamicityError
from spamicity.util.text import readable

MAX_PARTS = 500
MAX_DEPTH = 10
_MAX_PARAMETERS = 50  # In one field. The `email` package takes quadratic time over them.

# Postfix gives this comment a line of its own, and a client's HELO or certificate cannot start a line.
_LOGIN = re.compile(rb"\n[ \t]+\(Authenticated sender: ([^\r\n]+)\)\r?\n[ \t]+by ")


def login_of(message: bytes) -> str | None:
    """Return the sender's SASL login. Only the topmost Received field is our MTA's, and so can be trusted."""
    head = Headers(message[:MAX_HEADER_BYTES])
    ours = next(iter(head.named(b"received")), b"")
    login = _LOGIN.search(ours)
    return readable(login[1]) if login else None


def attached_messages(message: bytes) -> list[bytes]:
    """Return the attached messages byte for byte, each with its own attachments.

    A MIME library would parse the attached messages too, and a spammer can make that take gigabytes.
    """
    attached = []
    for number, (fields, body) in enumerate(_parts(memoryview(message), "text/plain", 0)):
        if number == MAX_PARTS:
            raise SpamicityError(f"A report may have at most {MAX_PARTS} MIME parts")
        name = decoded(fields.get_filename("").encode(errors="replace")).lower()
        if fields.get_content_type() in ("message/rfc822", "message/global") or (
            name.endswith(".eml") and fields.get_content_maintype() != "multipart"
        ):
            with suppress(binascii.Error):
                attached.append(_decode(fields.get("content-transfer-encoding", "").lower(), body))
    return [each for each in attached if each.strip()]


def _parts(part: memoryview, default_type: str, depth: int) -> Iterator[tuple[Message, memoryview]]:
    """Yield the MIME fields and the body of `part`, and then those of each part of a multipart."""
    if depth > MAX_DEPTH:
        raise SpamicityError(f"A report's MIME parts may be nested at most {MAX_DEPTH} deep")
    head, fields = Headers(bytes(part[:MAX_HEADER_BYTES])), Message()
    fields.set_default_type(default_type)
    for name in "content-type", "content-disposition", "content-transfer-encoding":
        if value := head.value(name.encode()):
            fields[name] = b";".join(value[:MAX_VALUE_LENGTH].split(b";")[:_MAX_PARAMETERS]).decode("latin-1")
    blank_line = re.match(rb"\r?\n", part[head.end :])
    body = part[head.end + (blank_line.end() if blank_line else 0) :]
    yield fields, body
    kind, boundary = fields.get_content_type(), fields.get_boundary()
    if kind.startswith("multipart/") and boundary and kind != "multipart/report":  # That is a bounce.
        inner_type = "message/rfc822" if kind == "multipart/digest" else "text/plain"
        for child in _split(body, boundary.encode("latin-1", "replace")):
            yield from _parts(child, inner_type, depth + 1)


def _split(body: memoryview, boundary: bytes) -> Iterator[memoryview]:
    """The line end before a delimiter belongs to the delimiter (RFC 2046, 5.1.1)."""
    start = None
    for delimiter in re.finditer(rb"(?m)^--%b(--)?[ \t]*\r?$\n?" % re.escape(boundary), body):
        if start is not None:
            child = body[start : delimiter.start()]
            yield child[: -2 if child[-2:] == b"\r\n" else -1]
        if delimiter[1]:
            return
        start = delimiter.end()
    if start is not None:
        yield body[start:]


def _decode(encoding: str, body: memoryview) -> bytes:
    if encoding == "base64":
        return binascii.a2b_base64(body)
    return binascii.a2b_qp(body) if encoding == "quoted-printable" else bytes(body)
